//! What NVRTC emits, against the host's arithmetic.

use std::fmt::Debug;

use bytemuck::Pod;

use crate::Case;
use crate::cuda::*;

pub fn cases() -> Vec<Case> {
    vec![
        case!(library_functions),
        case!(exact_floats),
        case!(directed_rounding),
        case!(integers),
        case!(dot_products),
        case!(bools),
        case!(local_memory_and_tables),
        case!(tiled_matmul),
        case!(reconvergence),
        case!(warp_exchanges),
        case!(absent_lanes_give_poison),
        case!(atomics),
        case!(cubin_then_ptx),
        case!(cubin_for_another_gpu)
            .with(&[("CUDA_EMULATOR_COMPUTE_CAPABILITY", "100")])
            .reports("it is for sm_90"),
        case!(cubin_of_other_kernels).reports("it lacks `fill`"),
        case!(old_driver).with(&[("CUDA_EMULATOR_DRIVER_VERSION", "12040")]),
        case!(unknown_instruction).reports("not emulated: the instruction `mad.hi.sat.s32`"),
        case!(malformed_ptx),
    ]
}

/// Runs the kernel `module::name` on every pair of values, and compares its rows with `expected`.
pub fn check<T: Pod + Debug, const ROWS: usize>(
    path: &str,
    values: &[T],
    expected: impl Fn(T, T) -> [T; ROWS],
    same: impl Fn(T, T) -> bool,
) {
    let [stream] = start();
    let (module, name) = path.split_once("::").unwrap();
    let (a, b): (Vec<T>, Vec<T>) =
        values.iter().flat_map(|&x| values.iter().map(move |&y| (x, y))).unzip();
    let n = a.len();
    let out = allocate(ROWS * size_of_val(&a[..]));
    let grid = [n.div_ceil(96) as u32, 1];
    let arguments = [upload(&a), upload(&b), out, n as u64];
    assert_eq!(try_launch(kernel(module, name), grid, 96, 0, stream, &arguments), CUDA_SUCCESS);
    let actual: Vec<T> = download(stream, out, ROWS * n);
    for (i, (&x, &y)) in a.iter().zip(&b).enumerate() {
        for (row, want) in expected(x, y).into_iter().enumerate() {
            let got = actual[row * n + i];
            assert!(same(got, want), "{name} row {row} of {x:?}, {y:?}: {got:?}, not {want:?}");
        }
    }
}

fn floats() -> Vec<f32> {
    let mut random = fastrand::Rng::with_seed(7);
    let special = [
        0.0,
        0.5,
        1.0,
        2.0,
        2.5,
        3.0,
        1e-40,
        1e-20,
        88.0,
        65520.0,
        123_456.0,
        3e9,
        1e30,
        f32::INFINITY,
    ];
    let ordinary = (0..40).map(|_| random.f32() * 20.0 - 10.0);
    special.into_iter().flat_map(|x| [x, -x]).chain(ordinary).chain([f32::NAN]).collect()
}

fn identical(a: f32, b: f32) -> bool {
    a.to_bits() == b.to_bits() || (a.is_nan() && b.is_nan())
}

fn library_functions() {
    let expected = |x: f32, y: f32| {
        let x = f64::from(x);
        let y = f64::from(y);
        let first = [x.exp(), x.ln(), x.tanh(), libm::erf(x), x.powf(y), x.sin(), x.cos()];
        let second = [x.tan(), x.ln_1p(), x.exp_m1(), x.atan(), x.sqrt().recip(), x.exp2()];
        std::array::from_fn::<_, 13, _>(|row| [&first[..], &second].concat()[row] as f32)
    };
    // Four units in the last place is the largest error that CUDA documents for these.
    let close = |a: f32, b: f32| identical(a, b) || a.to_bits().abs_diff(b.to_bits()) <= 4;
    check("arithmetic::functions", &floats(), expected, close);
}

fn exact_floats() {
    let flag = |condition: bool| f32::from(u8::from(condition));
    let pick = |x: f32, y: f32, least: bool| match (x.is_nan(), y.is_nan()) {
        (false, false) if x == y => {
            if x.is_sign_negative() == least {
                x
            } else {
                y
            }
        }
        _ if least => x.min(y),
        _ => x.max(y),
    };
    #[rustfmt::skip]
    let expected = |x: f32, y: f32| [
        x + y, x - y, x * y, x / y, 1.0 / x, x.mul_add(y, x), x.sqrt(),
        x.floor(), x.ceil(), x.round_ties_even(), x.trunc(), x.round(), x % y,
        x.abs(), -x, pick(x, y, true), pick(x, y, false), x.copysign(y),
        if x < y { x } else { 2.0 }, flag(x < y || x.is_nan() || y.is_nan()), flag(x.is_nan()),
        x as i32 as f32, if x.is_nan() { i64::MIN } else { x as i64 } as f32, x as u32 as f32,
        (f64::from(x) / f64::from(y) + 0.1) as f32, if x > 0.0 { x.min(1.0) } else { 0.0 },
        half::f16::from_f32(x).to_f32(),
    ];
    check("arithmetic::exact", &floats(), expected, identical);
}

fn directed_rounding() {
    // With these, `x * y + 1` is exact in double precision.
    let values: Vec<f32> =
        (1..30).map(|i| (i as f32 / 30.0 + 1.0) * if i % 2 == 0 { 1.0 } else { -1.3 }).collect();
    let expected = |x: f32, y: f32| {
        let exact = f64::from(x) * f64::from(y) + 1.0;
        let around = [(exact as f32).next_down(), exact as f32, (exact as f32).next_up()];
        let down = around.into_iter().rfind(|&x| f64::from(x) <= exact).unwrap();
        let up = around.into_iter().find(|&x| f64::from(x) >= exact).unwrap();
        [down, up, if exact > 0.0 { down } else { up }]
    };
    check("arithmetic::directed", &values, expected, identical);
    // And with these it is not.
    let tiny = |x: f32, y: f32| match x == y {
        true => [1.0, 1f32.next_up(), 1.0],
        false => [1f32.next_down(), 1.0, 1f32.next_down()],
    };
    check("arithmetic::directed", &[1e-20, -1e-20], tiny, identical);
}

fn dot_products() {
    let expected = |x: i32, y: i32| {
        let dot = |a: &[i32], b: &[i32]| 7 + a.iter().zip(b).map(|(a, b)| a * b).sum::<i32>();
        let unsigned = |x: i32| x.to_le_bytes().map(i32::from);
        let signed = |x: i32| x.to_le_bytes().map(|byte| i32::from(byte as i8));
        [
            dot(&[x & 0xffff, x >> 16 & 0xffff], &unsigned(y)),
            dot(&[(x as i16).into(), x >> 16], &unsigned(y)[2..]),
            dot(&unsigned(x), &signed(y)),
            dot(&signed(x), &signed(y)),
        ]
    };
    let mut random = fastrand::Rng::with_seed(7);
    check("arithmetic::dots", &[(); 20].map(|()| random.i32(..)), expected, |a, b| a == b);
}

fn integers() {
    let mut random = fastrand::Rng::with_seed(7);
    let special = [0, 1, 2, 3, 31, 32, 255, 40_000, 1 << 31, (1 << 31) - 1, 1 << 32, i64::MAX];
    let ordinary = (0..30).map(|_| random.i64(..) >> random.u32(..60));
    let values: Vec<i64> = special.into_iter().flat_map(|x| [x, !x]).chain(ordinary).collect();
    macro_rules! check {
        ($name:literal, $type:ty) => {{
            type T = $type;
            #[rustfmt::skip]
            let expected = |x: T, y: T| {
                let divides = y != 0 && y != !0;
                [
                    x.wrapping_add(y), x.wrapping_sub(y), x.wrapping_mul(y),
                    if divides { x / y } else { 0 }, if divides { x % y } else { 0 },
                    x / 7, x % 12, x.min(y), x.max(y), x & y, x | !y, x ^ y,
                    x << (y & 31), x >> (y & 31), (x >> 5) & 63, x as i8 as T, x as u16 as T,
                    (x as i16 / 3) as T, ((x <= y) != (x > 3)).into(), x.count_ones() as T,
                    (x as i32).leading_zeros() as T, (x as f32 * 0.5) as T,
                ]
            };
            check($name, &values.iter().map(|&x| x as T).collect::<Vec<_>>(), expected, |a, b| a == b);
        }};
    }
    check!("arithmetic::int32", i32);
    check!("arithmetic::uint32", u32);
    check!("arithmetic::int64", i64);
}

fn bools() {
    let [stream] = start();
    let a = upload(&[0u8, 1, 1, 0, 1]);
    let b = upload(&[200u8, 201, 100, 3, 130]);
    let out = allocate(10);
    assert_eq!(
        try_launch(kernel("arithmetic", "bools"), [1, 1], 8, 0, stream, &[a, b, out, 5]),
        CUDA_SUCCESS
    );
    assert_eq!(download::<u8>(stream, out, 10), [0, 1, 0, 0, 1, 0, 0, 1, 1, 1]);
}

fn local_memory_and_tables() {
    let expected =
        |x: i32, y: i32| [(y - x) & 15, [2, 3, 5, -7][x as usize % 4], [1, 3, -5][y as usize % 3]];
    check("arithmetic::tables", &Vec::from_iter(0..20), expected, |a, b| a == b);
}

fn tiled_matmul() {
    const N: usize = 128;
    let [stream] = start();
    let mut random = fastrand::Rng::with_seed(7);
    let [a, b] = [(); 2].map(|()| Vec::from_iter((0..N * N).map(|_| random.f32() - 0.5)));
    let c = allocate(4 * N * N);
    let arguments = [upload(&a), upload(&b), c, N as u64];
    assert_eq!(
        try_launch(kernel("cooperation", "matmul"), [N as u32 / 64; 2], 256, 0, stream, &arguments),
        CUDA_SUCCESS
    );
    for (i, got) in download::<f32>(stream, c, N * N).into_iter().enumerate() {
        assert_eq!(got, (0..N).fold(0.0, |sum, k| a[i / N * N + k].mul_add(b[k * N + i % N], sum)));
    }
}

fn cooperate(name: &str, blocks: u32, threads: u32, shared: u32, words: usize) -> Vec<u32> {
    let [stream] = start();
    let out = upload(&vec![0u32; words]);
    assert_eq!(
        try_launch(kernel("cooperation", name), [blocks, 1], threads, shared, stream, &[out]),
        CUDA_SUCCESS
    );
    download(stream, out, words)
}

fn reconvergence() {
    let next = |&x: &u32| (x != 1).then(|| if x % 2 == 1 { 3 * x + 1 } else { x / 2 });
    let total: usize = (1..=128).map(|x| std::iter::successors(Some(x), next).count() - 1).sum();
    assert_eq!(cooperate("collatz", 1, 128, 16, 128), [total as u32; 128]);
}

fn warp_exchanges() {
    let rows: [fn(u32) -> u32; 7] = [
        |lane| 10 * if lane < 3 { lane } else { lane - 3 },
        |lane| 10 * if lane % 8 < 5 { lane + 3 } else { lane },
        |lane| 10 * (lane / 16 * 16 + 2),
        |_| 0x4924_9249,
        |_| 1,
        |lane| 10 * ((lane + 1) % 32),
        |_| 7,
    ];
    let expected: Vec<u32> = rows.into_iter().flat_map(|row| (0..32).map(row)).collect();
    assert_eq!(cooperate("exchanges", 1, 32, 0, 224), expected);
}

fn absent_lanes_give_poison() {
    let [stream] = start();
    let out = allocate(64);
    launch("shuffle_from_absent_lane", 32, stream, &[out]);
    assert_eq!(download::<u32>(stream, out, 16), [u32::MAX; 16]);
}

fn atomics() {
    let expected = [210, 209, -209i32 as u32, 127, 105f32.to_bits(), 9, 4];
    assert_eq!(cooperate("atomics", 3, 70, 0, 7), expected);
}

fn cubin_then_ptx() {
    open(0);
    let mut cubin = image("faults.CUBIN");
    assert_eq!(load(&cubin), Err(CUDA_ERROR_NO_BINARY_FOR_GPU));
    kernel("faults", "fill");
    // The machine that it is for.
    cubin[18] = 62;
    assert_eq!(load(&cubin), Err(CUDA_ERROR_INVALID_IMAGE));
}

fn cubin_for_another_gpu() {
    open(0);
    assert_eq!(load(&image("faults.CUBIN")), Err(CUDA_ERROR_NO_BINARY_FOR_GPU));
}

fn cubin_of_other_kernels() {
    open(0);
    assert_eq!(load(&image("arithmetic.CUBIN")), Err(CUDA_ERROR_NO_BINARY_FOR_GPU));
    let module = load(&image("faults.PTX")).unwrap();
    let found = status!(cuModuleGetFunction(&mut std::ptr::null_mut(), module, c"fill".as_ptr()));
    assert_eq!(found, CUDA_ERROR_NOT_FOUND);
}

fn old_driver() {
    open(0);
    assert_eq!(load(&image("faults.PTX")), Err(CUDA_ERROR_UNSUPPORTED_PTX_VERSION));
}

fn unknown_instruction() {
    open(0);
    let text =
        String::from_utf8(image("faults.PTX")).unwrap().replace("mad.lo.s32", "mad.hi.sat.s32");
    assert_eq!(load(text.as_bytes()), Err(CUDA_ERROR_INVALID_PTX));
}

fn malformed_ptx() {
    open(0);
    assert_eq!(load(b"hello\0"), Err(CUDA_ERROR_INVALID_IMAGE));
    let text = String::from_utf8(image("faults.PTX")).unwrap();
    let cut = format!("{}\0", &text[..text.find("ret;").unwrap()]);
    let too_shared = text.replace("tile[256]", "tile[49156]");
    for text in [cut, too_shared, text.replace("sm_90", "sm_100")] {
        assert_eq!(load(text.as_bytes()), Err(CUDA_ERROR_INVALID_PTX));
    }
}

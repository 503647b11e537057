//! What NVRTC emits for doubles, halves, narrow integers and calls, against the host's arithmetic.

use half::f16;

use crate::Case;
use crate::cuda::*;
use crate::ptx::check;

pub fn cases() -> Vec<Case> {
    vec![
        case!(double_functions),
        case!(exact_doubles),
        case!(halves),
        case!(integers),
        case!(calls),
        case!(carries),
        case!(recursion).reports("not emulated: a recursive or external call of `again`"),
    ]
}

fn doubles() -> Vec<f64> {
    let mut random = fastrand::Rng::with_seed(7);
    let special = [0.0, 0.5, 1.0, 2.5, 3.0, 1e-310, 1e-20, 709.0, 3e9, 1e19, 1e300, f64::INFINITY];
    let ordinary = (0..20).map(|_| random.f64() * 20.0 - 10.0);
    special.into_iter().flat_map(|x| [x, -x]).chain(ordinary).chain([f64::NAN]).collect()
}

fn within(units: u64) -> impl Fn(f64, f64) -> bool {
    move |a, b| a.to_bits().abs_diff(b.to_bits()) <= units || (a.is_nan() && b.is_nan())
}

fn double_functions() {
    #[rustfmt::skip]
    let expected = |x: f64, y: f64| [
        x.exp(), x.ln(), x.tanh(), libm::erf(x), x.powf(y), x.sin(), x.cos(), x.atan(),
        x.tan(), y.powf(x),
    ];
    // CUDA documents two units in the last place for these, and the host may be off by one.
    check("types::double_functions", &doubles(), expected, within(3));
}

fn exact_doubles() {
    #[rustfmt::skip]
    let expected = |x: f64, y: f64| [
        x + y, x - y, x * y, x / y, 1.0 / x, x.mul_add(y, x), x.sqrt(),
        x.floor(), x.ceil(), x.round_ties_even(), x.trunc(), x % y, x.abs(), -x,
        if x < y { x } else { 2.0 }, (x as f32).into(),
        (x as i32).into(), (x as u32).into(), x as i64 as f64, x as u64 as f64,
    ];
    check("types::exact_doubles", &doubles(), expected, within(0));
}

fn halves() {
    // By search among all halves, with 2^16 standing for infinity. Ties go to even bits.
    let nearest = |x: f64| {
        let error =
            |bits: u16| (f16::from_bits(bits).to_f64().min(65_536.0) - x.abs().min(1e6)).abs();
        let best = (0..=0x7c00u16).min_by_key(|bits| (error(*bits).to_bits(), bits % 2)).unwrap();
        u64::from(best) | u64::from(x.is_sign_negative()) << 15
    };
    let tie = 1.0 + 1.0 / 2048.0f64;
    let doubles = [tie, tie.next_up(), -tie.next_down(), 3e-8, 65_519.9, 65_520.0, 1e300, 0.1];
    let values = [&doubles.map(f64::to_bits)[..], &[1, 2049, 2051, 0x7c00, 0xffff_c001]].concat();
    let expected = |x: u64, _| {
        let wide = f16::from_bits(x as u16).to_f64();
        let wide = if wide.is_nan() { 0 } else { wide.to_bits() };
        [wide, nearest(f64::from_bits(x)), nearest((x as i32).into())]
    };
    check("types::halves", &values, expected, |a, b| a == b);
}

fn integers() {
    let mut random = fastrand::Rng::with_seed(7);
    let special = [0, 1, 2, 7, 8, 16, 63, 127, 255, 32_767, 40_000, 1 << 32, i64::MAX];
    let ordinary = (0..16).map(|_| random.i64(..) >> random.u32(..60));
    let values: Vec<i64> = special.into_iter().flat_map(|x| [x, !x]).chain(ordinary).collect();
    macro_rules! check {
        ($name:literal, $type:ty) => {{
            type T = $type;
            #[rustfmt::skip]
            let expected = |x: T, y: T| {
                let (divides, by) = (y != 0 && y != !0, y as u32 % T::BITS);
                [
                    x.wrapping_add(y), x.wrapping_sub(y), x.wrapping_mul(y),
                    if divides { x / y } else { 0 }, if divides { x % y } else { 0 },
                    x / 7, x % 12, x.min(y), x.max(y), x & !y, x ^ y,
                    x << by, x >> by, if y == by as T { x >> by } else { 0 }, x.abs_diff(0) as T,
                    (x <= y).into(), (x as f32 * 0.25) as T, (x as f64 * 0.25) as T,
                ]
            };
            check($name, &values.iter().map(|&x| x as T).collect::<Vec<_>>(), expected, |a, b| a == b);
        }};
    }
    check!("types::int8", i8);
    check!("types::uint8", u8);
    check!("types::int16", i16);
    check!("types::uint16", u16);
    check!("types::uint64", u64);
}

fn calls() {
    // The sum, the two parts, and how often the counter is bumped.
    let split = |x: i32| if x & 2 == 0 { [x + 1, x, -x, (x & 1) + 1] } else { [0, 1, 2, x & 1] };
    let expected = |x: i32, y: i32| {
        let first = split(x);
        let second = split(if y > 4 { y } else { x });
        [first[0], first[1], second[2], first[3] + if y > 4 { second[3] } else { 0 }]
    };
    check("types::calls", &Vec::from_iter(0..12), expected, |a, b| a == b);
}

fn carries() {
    let expected = |x: u32, y: u32| {
        let x = i128::from(x);
        let y = i128::from(y);
        let forth = x << 32 | y;
        let back = y << 32 | x;
        let sums = [forth + back, back - forth, x * y + back];
        std::array::from_fn::<_, 9, _>(|row| (sums[row / 3] >> (32 * (row % 3))) as u32)
    };
    check("types::carries", &[0, 1, 5, 1 << 31, 0xdead_beef, u32::MAX], expected, |a, b| a == b);
}

fn recursion() {
    open(0);
    let text = b".version 7.0\n.target sm_75\n.address_size 64\n\
        .func again() { call again; ret; }\n.entry start() { call again; ret; }\0";
    assert_eq!(load(text), Err(CUDA_ERROR_INVALID_PTX));
}

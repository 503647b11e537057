//! Packs on described devices. No code runs here.

use std::fmt;
use std::sync::Arc;

use serde_json::{Value as Json, json};
use streamloom_device_api::{Code, DeviceInfo, Kernel, Parameter};
use streamloom_graph::DType::{F32, I32};
use streamloom_graph::Result;
use streamloom_kernel::{LaunchWork, Resized};

use crate::Pack;

/// A transposition in two-dimensional tiles.
fn sample() -> Json {
    json!({
        "version": 1,
        "name": "flip",
        "inputs": [{ "name": "x", "type": "float32", "shape": ["m", "n"] }],
        "outputs": [{ "name": "y", "type": "float32", "shape": ["n", "m"] }],
        "scalars": [{ "name": "k", "type": "int", "default": 3 }, { "name": "a", "type": "float", "default": 2 }],
        "variants": [{
            "name": "tiled",
            "cuda": { "text": "KEPT_APART" },
            "wgsl": { "text": "[KEPT]" },
            "tiles": [
                { "name": "tx", "covers": "n", "min": 1, "max": 1024 },
                { "name": "ty", "covers": "m", "min": 1, "max": 1024 }
            ],
            "block": ["tx", "ty"],
            "grid": ["cdiv(n, tx)", "cdiv(m, ty)"],
            "constants": [{ "name": "KEPT", "value": "block.x * k" }],
            "arguments": ["i32(-k)", "strided(x)", "i64(-m)", "y", "f32(a)"]
        }]
    })
}

/// The sample with `value` at `pointer`.
fn edited(pointer: &str, value: Json) -> Result<Pack> {
    let mut json = sample();
    let (parent, key) = pointer.rsplit_once('/').unwrap();
    match json.pointer_mut(parent).unwrap() {
        Json::Array(items) => items[key.parse::<usize>().unwrap()] = value,
        object => object[key] = value,
    }
    // SAFETY: the code never runs.
    unsafe { Pack::from_json(&json.to_string()) }
}

fn flip() -> Pack {
    edited("/version", json!(1)).unwrap()
}

fn resize(pack: &Pack, device: &DeviceInfo, [m, n]: [usize; 2]) -> Result<Resized> {
    pack.resize(device, &[(F32, vec![m, n])], &[(F32, vec![n, m])])
}

fn launch(
    pack: &Pack,
    device: &DeviceInfo,
    shape: [usize; 2],
) -> (Arc<Kernel>, [u32; 3], Vec<u32>) {
    match resize(pack, device, shape).unwrap().launches.remove(0).work {
        LaunchWork::Kernel { kernel, grid, scalars } => (kernel, grid, scalars),
        other => panic!("{other:?}"),
    }
}

#[track_caller]
fn refused<T: fmt::Debug>(outcome: Result<T>, expected: &str) {
    let message = outcome.expect_err(expected).to_string();
    assert!(message.contains(expected), "`{message}` lacks `{expected}`");
}

#[test]
fn tiles_follow_the_shape_and_the_limits() {
    let h100 = DeviceInfo::h100();
    let webgpu = DeviceInfo::webgpu();
    let greedy = edited("/variants/0/shared_bytes", json!("1024 * tx * ty")).unwrap();
    let narrow = edited("/variants/0/tiles/1/covers", json!(1)).unwrap();
    for (pack, device, shape, block, grid) in [
        (&flip(), &h100, [3, 33], [64, 4, 1], [1, 1, 1]),
        (&flip(), &h100, [5000, 5000], [32, 32, 1], [157, 157, 1]),
        (&flip(), &webgpu, [5000, 5000], [16, 16, 1], [313, 313, 1]),
        (&flip(), &h100, [2, 5000], [512, 2, 1], [10, 1, 1]),
        // The grid's height forces a tall tile.
        (&flip(), &h100, [1 << 22, 100], [8, 128, 1], [13, 1 << 15, 1]),
        (&narrow, &h100, [200_000, 2], [2, 4, 1], [1, 50_000, 1]),
        (&greedy, &h100, [100, 100], [16, 8, 1], [7, 13, 1]),
        (&greedy, &webgpu, [100, 100], [4, 4, 1], [25, 25, 1]),
    ] {
        let (kernel, solved, _) = launch(pack, device, shape);
        assert_eq!((kernel.block, solved), (block, grid), "{shape:?} on {}", device.name);
    }
    assert_eq!(launch(&greedy, &h100, [100, 100]).0.shared_bytes, 128 << 10);
    assert_eq!(launch(&greedy, &webgpu, [100, 100]).0.shared_bytes, 0);
}

#[test]
fn arguments_and_constants_are_laid_out() {
    use Parameter::{Bits32 as W, Bits64 as D, Buffer as P};
    let pack = flip().with_int("k", 5).unwrap();
    let (kernel, _, scalars) = launch(&pack, &DeviceInfo::h100(), [2, 3]);
    assert_eq!(*kernel.parameter_list(), [W, P, W, W, W, W, D, P, W]);
    assert_eq!(scalars, [-5, 2, 3, 3, 1, -2, -1, 0x4000_0000].map(i32::cast_unsigned));
    assert!(matches!(&kernel.code, Code::Cuda(source) if &**source == "KEPT_APART"));
    let (kernel, ..) = launch(&pack, &DeviceInfo::webgpu(), [2, 3]);
    assert_eq!(&**kernel.code.source().unwrap(), "[KEPT]\nconst KEPT = 20;\n");
}

#[test]
fn no_work_is_no_launch() {
    let h100 = DeviceInfo::h100();
    assert!(resize(&flip(), &h100, [0, 9]).unwrap().launches.is_empty());
    let pack = edited(
        "/outputs/0",
        json!({ "name": "y", "type": "int32", "shape": [1], "access": "atomic" }),
    )
    .unwrap();
    assert!(
        pack.resize(&h100, &[(F32, vec![0, 9])], &[(I32, vec![1])]).unwrap().launches.is_empty()
    );
}

#[test]
fn malformed_fields_are_named() {
    let updated = |from| json!({ "name": "y", "type": "float32", "shape": ["m", "n"], "access": "atomic", "from": from });
    let tiles = ["tx", "ty", "tz"]
        .map(|name| json!({ "name": name, "covers": 1, "min": 1, "max": 1 << 30 }));
    for (pointer, value, expected) in [
        ("/version", json!(2), "`version` is 2"),
        ("/version", json!("1"), "`version`: invalid type"),
        ("/name", json!(""), "`name` is empty"),
        ("/input", json!([]), "unknown field `input`"),
        ("/outputs", json!([]), "no `outputs`"),
        ("/variants", json!([]), "no `variants`"),
        ("/inputs/0/type", json!("float"), "`inputs[0].type`: `float` is not one of bool, uint8"),
        ("/inputs/0/shape/1", json!(1.5), "`inputs[0].shape[1]`: invalid type"),
        ("/inputs/0/name", json!("y"), "two things are called `y`"),
        ("/inputs/0/name", json!("a b"), "`a b` is not a name"),
        ("/outputs/0/shape/0", json!("q"), "`y`: `shape`: in `q`"),
        ("/outputs/0/shape/0", json!("n > 1"), "`n > 1` may use only"),
        ("/outputs/0/shape/0", json!("device.units"), "`device.units` is not one of"),
        ("/outputs/0/access", json!("read"), "`outputs[0].access`: unknown variant"),
        ("/outputs/0/from", json!("x"), "`from`: it needs the access"),
        ("/outputs/0", updated("w"), "there is no input `w`"),
        ("/outputs/0", updated("x"), "`x` is updated in place, so pass `y`"),
        ("/scalars/0/default", json!(0.5), "`k` takes an integer"),
        ("/variants/0/name", json!("a b"), "set `entry`"),
        ("/variants/0/when", json!("tx > 1"), "variant `tiled`: `when`: in `tx > 1`"),
        ("/variants/0/grid", json!([1, 1, 1, 1]), "`grid` has 4 axes"),
        ("/variants/0/block/0", json!("a"), "`block`: in `a`"),
        ("/variants/0/tiles/0/max", json!(48), "tile `tx`: `min` and `max`"),
        ("/variants/0/tiles", json!(tiles), "combinations"),
        ("/variants/0/ptx", json!({ "text": "" }), "cannot have `ptx`"),
        ("/variants/0/cubin", json!({ "text": "" }), "`cubin` must be a `file`"),
        ("/variants/0/cuda", json!({ "file": "k.cu" }), "not read from a file"),
        ("/variants/0/arguments/0", json!("n"), "a number needs its type"),
        ("/variants/0/arguments/0", json!("u16(n)"), "`u16` is not"),
        ("/variants/0/arguments/0", json!("f32(k)"), "no float scalar `k`"),
        ("/variants/0/arguments/0", json!("y"), "`y` is passed twice"),
        ("/variants/0/arguments", json!(["x"]), "`y` is not passed"),
    ] {
        refused(edited(pointer, value), expected);
    }
}

#[test]
fn launches_that_cannot_be_are_named() {
    let webgpu = DeviceInfo::webgpu();
    let workspace = json!([{ "name": "w", "type": "int64", "shape": ["n * 10000000"] }]);
    let variant = json!({ "name": "v", "wgsl": { "text": "" }, "block": [1], "grid": [1], "workspaces": workspace });
    for (pointer, value, expected) in [
        ("/variants/0/wgsl", json!(null), "pack `flip` has no WGSL for the wgpu backend"),
        (
            "/variants/0/when",
            json!("n > 3"),
            "no variant for the wgpu backend accepts [k = 3, m = 2, n = 3]",
        ),
        ("/variants/0/when", json!("1 / (n - k)"), "`when`: `1 / (n - k)` divides by zero"),
        (
            "/variants/0/grid/0",
            json!("n * 9223372036854775807"),
            "`grid`: `n * 9223372036854775807` overflows",
        ),
        ("/variants/0/grid/0", json!("m - n"), "`grid`: `m - n` is -1"),
        (
            "/variants/0/grid/1",
            json!(65536),
            "65536 blocks along `grid.y`, and the device allows 65535",
        ),
        ("/variants/0/grid/0", json!(0), "nothing writes `y`"),
        ("/variants/0/block", json!([32, 32]), "1024 threads in a block"),
        ("/variants/0/block", json!([1, 1, 65]), "65 threads along `block.z`"),
        ("/variants/0/block", json!([0]), "has no threads"),
        ("/variants/0/shared_bytes", json!(20000), "20000 bytes of shared memory"),
        ("/variants/0", variant, "240000000 bytes in `w`"),
        ("/variants/0/arguments/0", json!("u32(-k)"), "`-k`: -3 does not fit in u32"),
        ("/variants/0/arguments/0", json!("i32(2147483648)"), "does not fit in i32"),
        (
            "/variants/0/arguments",
            json!(["strided64(x)", "strided64(y)", "u32(n)"]),
            "17 words of scalars",
        ),
        ("/scalars/1/default", json!(1e300), "`a`: 1e300 does not fit in f32"),
        ("/scalars/0/default", json!(null), "`k` has no value"),
        ("/inputs/0/type", json!("int32"), "input `x` must be int32, not float32"),
        ("/outputs/0/shape/0", json!("m - n"), "the size `m - n` of `y` is -1"),
        ("/outputs/0/shape/0", json!("n + 1"), "output `y` is float32[4, 2], not float32[3, 2]"),
    ] {
        refused(resize(&edited(pointer, value).unwrap(), &webgpu, [2, 3]), expected);
    }
    refused(resize(&flip(), &webgpu, [1 << 13, 1 << 13]), "268435456 bytes in `x`");
    refused(flip().check(&DeviceInfo::cpu(1, 1)), "no host function");
    refused(flip().with_float("b", 1.0), "no scalar `b`");
}

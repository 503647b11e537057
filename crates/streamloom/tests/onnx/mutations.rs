//! Damaged models either run or are refused. None panics, and none trips a check of the runtime's own.

use std::panic::catch_unwind;

use streamloom::{ErrorKind, Result, Tensor};

use crate::load;
use crate::writer::{FLOAT, INT64, floats, input, integers, model, node};

/// Models that take each of their integers through `number`.
fn models(number: &mut dyn FnMut(i64) -> i64) -> [Vec<u8>; 3] {
    let mut list = |values: &[i64]| values.iter().map(|value| number(*value)).collect::<Vec<_>>();
    let windows = [
        node("Conv", "x w b", "c")
            .with_list("pads", &list(&[1, 0, 1, 1]))
            .with_list("strides", &list(&[1, 2]))
            .with_list("dilations", &list(&[1, 1]))
            .with("group", list(&[1])[0]),
        node("MaxPool", "c", "m").with_list("kernel_shape", &list(&[2, 1])),
        node("AveragePool", "m", "a")
            .with_list("kernel_shape", &list(&[2, 2]))
            .with_list("pads", &list(&[0, 1, 1, 0]))
            .with_list("strides", &list(&[2, 1]))
            .with("ceil_mode", 1),
        node("Flatten", "a", "y").with("axis", list(&[1])[0]),
    ];
    let filters = [floats("w", &list(&[4, 1, 2, 1]), &[0.5; 8]), floats("b", &[4], &[1.0; 4])];
    let views = [
        node("Pad", "x pads", "p"),
        node("Slice", "p starts ends axes steps", "s"),
        node("Tile", "s repeats", "t"),
        node("Split", "t parts", "u v").with("axis", list(&[1])[0]),
        node("Concat", "v u", "c").with("axis", list(&[-1])[0]),
        node("Reshape", "c shape", "r"),
        node("Expand", "r wider", "e"),
        node("Transpose", "e", "y").with_list("perm", &list(&[2, 0, 1])),
    ];
    let bounds: [(&str, &[i64]); 9] = [
        ("pads", &[1, 0, 0, 2]),
        ("starts", &[5]),
        ("ends", &[0]),
        ("axes", &[1]),
        ("steps", &[-2]),
        ("repeats", &[1, 2]),
        ("parts", &[2, 4]),
        ("shape", &[0, 1, -1]),
        ("wider", &[1, 2, 1]),
    ];
    let bounds = bounds.map(|(name, values)| integers(name, &list(values)));
    let text = [
        node("Range", "start limit step", "places"),
        node("Add", "x places", "i"),
        node("Gather", "table i", "g").with("axis", list(&[0])[0]),
        node("MatMul", "g table", "m"),
        node("Softmax", "m", "s").with("axis", list(&[-1])[0]),
        node("ReduceMean", "s", "r").with_list("axes", &list(&[1])),
        node("Cast", "r", "y").with("to", list(&[INT64])[0]),
    ];
    let range = [("start", 0), ("limit", 3), ("step", 1)].map(|it| integers(it.0, &list(&[it.1])));
    let table = [&range[..], &[floats("table", &list(&[3, 3]), &[0.25; 9])]].concat();
    [
        model(13, &[input("x", FLOAT, "n 1 h 4")], &filters, &windows, "y"),
        model(13, &[input("x", FLOAT, "n 4")], &bounds, &views, "y"),
        model(13, &[input("x", INT64, "n 3")], &table, &text, "y"),
    ]
}

/// Runs a model on zeros, with 3 for each symbol.
fn exercise(bytes: &[u8]) -> Result<()> {
    let session = load(bytes.to_vec())?;
    let shape = |port: &streamloom::Port| -> Vec<usize> {
        port.shape.iter().map(|size| size.constant().map_or(3, |size| size as usize)).collect()
    };
    // Planning comes first, so that the budget refuses inputs that are too large to make.
    session.plan(session.inputs().iter().map(|port| (&port.name, shape(port))))?;
    let zeros = session.inputs().iter().map(|port| {
        Ok((&port.name, Tensor::filled_by(port.dtype, shape(port), |_| Result::<()>::Ok(()))?))
    });
    session.run(zeros.collect::<Result<Vec<_>>>()?).map(drop)
}

/// Both outcomes must be common, or the damage is too light or too heavy to show anything.
fn check_all(damaged: impl Iterator<Item = (String, Vec<u8>)>) {
    let mut ran = 0;
    let mut refused = 0;
    let mut faults = Vec::new();
    for (what, bytes) in damaged {
        match catch_unwind(|| exercise(&bytes)) {
            Ok(Ok(())) => ran += 1,
            Ok(Err(error))
                if !matches!(
                    error.kind(),
                    ErrorKind::Internal | ErrorKind::Device | ErrorKind::DeviceLost
                ) =>
            {
                refused += 1
            }
            Ok(Err(error)) => faults.push(format!("{what}: {error}")),
            Err(_) => faults.push(format!("{what}: it panicked")),
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    assert!(ran > 50 && refused > 50, "{ran} ran and {refused} were refused");
}

#[test]
fn the_undamaged_models_run() {
    models(&mut |value| value).iter().for_each(|bytes| exercise(bytes).unwrap());
}

#[test]
fn any_integer_may_be_extreme() {
    let mut count = 0;
    let sound = models(&mut |value| {
        count += 1;
        value
    });
    let extremes =
        [0, -1, 1, 2, -7, 70_000, (1 << 31) - 1, 1 << 31, (1 << 32) - 1, i64::MAX, i64::MIN];
    let choices = (0..count).flat_map(|place| extremes.map(|extreme| (place, extreme)));
    check_all(choices.flat_map(|(place, extreme)| {
        let mut places = 0..;
        let damaged =
            models(&mut |value| if places.next() == Some(place) { extreme } else { value });
        let changed = damaged.into_iter().filter(|bytes| !sound.contains(bytes));
        changed.map(move |bytes| (format!("integer {place} as {extreme}"), bytes))
    }));
}

#[test]
fn any_bytes_may_change() {
    let sound = models(&mut |value| value);
    check_all((0..20_000u64).map(|seed| {
        let mut state = seed;
        let mut bytes = sound[seed as usize % sound.len()].clone();
        let mut below = |limit: usize| {
            state = state
                .wrapping_mul(6_364_136_223_846_793_005)
                .wrapping_add(1_442_695_040_888_963_407);
            (state >> 33) as usize % limit
        };
        for _ in 0..=below(2) {
            let at = below(bytes.len());
            bytes[at] = [below(256) as u8, below(8) as u8, bytes[at] ^ 1 << below(8)][below(3)];
        }
        (format!("seed {seed}"), bytes)
    }));
}

//! Convolution and pooling.

use streamloom_graph::{Dim, Reduction, Value, Window};

use super::Table;
use super::normalization::per_channel;
use crate::attributes::required;
use crate::node::{Node, fixed};
use crate::{Error, Result, invalid};

pub(super) const TABLE: Table =
    &[("AveragePool", average_pool), ("Conv", conv), ("MaxPool", max_pool)];

fn positive(value: i64, what: &str) -> Result<u32> {
    u32::try_from(value)
        .ok()
        .filter(|value| *value > 0)
        .ok_or_else(|| Error::Invalid(format!("{what} cannot be {value}")))
}

/// The windows of the given `sizes` over `x`, from the attributes that all these operators share.
fn windows(n: &mut Node, x: Value, sizes: &[i64]) -> Result<Vec<Window>> {
    let (shape, rank) = (n.shape(x), sizes.len());
    if shape.len() != rank + 2 {
        invalid!("a window of {rank} axes does not suit an input of rank {}", shape.len());
    }
    let mut list = |name: &str, len: usize, default| match n.attributes.ints(name)? {
        Some(values) if values.len() != len => {
            invalid!("`{name}` must have {len} values, not {}", values.len())
        }
        values => Ok(values.unwrap_or(vec![default; len])),
    };
    let (strides, dilations, pads) =
        (list("strides", rank, 1)?, list("dilations", rank, 1)?, list("pads", 2 * rank, 0)?);
    let mode = n.attributes.string("auto_pad")?;
    let window = |axis: usize| {
        let mut window = Window {
            size: positive(sizes[axis], "a window's size")?,
            stride: positive(strides[axis], "a stride")?,
            dilation: positive(dilations[axis], "a dilation")?,
            pads: [pads[axis].into(), pads[rank + axis].into()],
        };
        let input = &shape[axis + 2];
        let total = ((input.ceil_div(window.stride) - 1) * window.stride + window.span() - input)
            .maximum(0);
        let (less, more) = (total.floor_div(2), &total - total.floor_div(2));
        match mode.as_deref() {
            None | Some("NOTSET" | "") => {}
            Some("VALID") => window.pads = [Dim::ZERO; 2],
            Some("SAME_UPPER") => window.pads = [less, more],
            Some("SAME_LOWER") => window.pads = [more, less],
            Some(other) => invalid!("there is no `auto_pad` mode `{other}`"),
        }
        Ok(window)
    };
    (0..rank).map(window).collect()
}

fn conv(n: &mut Node) -> Result<Vec<Value>> {
    let (x, weights) = (n.input(0)?, n.input(1)?);
    let sizes = match n.attributes.ints("kernel_shape")? {
        Some(sizes) => sizes,
        None => n
            .shape(weights)
            .iter()
            .skip(2)
            .map(|size| fixed(size, "a window's size"))
            .collect::<Result<_>>()?,
    };
    let (windows, groups) =
        (windows(n, x, &sizes)?, positive(n.attributes.int("group")?.unwrap_or(1), "`group`")?);
    let y = n.g.conv(x, weights, groups, &windows)?;
    if n.optional(2).is_none() {
        return Ok(vec![y]);
    }
    let bias = per_channel(n, 2, y)?;
    Ok(vec![n.g.map([y, bias], |[y, bias]| y + bias)?])
}

/// The windows as the file pads them, and with whatever more padding `ceil_mode` takes.
fn pool_windows(n: &mut Node, x: Value) -> Result<[Vec<Window>; 2]> {
    let sizes = required("kernel_shape", n.attributes.ints("kernel_shape")?)?;
    let declared = windows(n, x, &sizes)?;
    let mut extended = declared.clone();
    if n.attributes.flag("ceil_mode", false)? {
        for (window, input) in extended.iter_mut().zip(&n.shape(x)[2..]) {
            let [before, after] = &window.pads;
            // The last window is dropped if it would start in the padding at the end.
            let last = (input + before + after - window.span()).ceil_div(window.stride);
            let last = last.minimum((input + before - 1).floor_div(window.stride));
            window.pads[1] = (last * window.stride + window.span() - input - before).maximum(0);
        }
    }
    Ok([declared, extended])
}

fn max_pool(n: &mut Node) -> Result<Vec<Value>> {
    // It concerns only the output of indices.
    n.attributes.ignore("storage_order");
    let x = n.input(0)?;
    let [_, windows] = pool_windows(n, x)?;
    Ok(vec![n.g.pool(x, Reduction::Max, &windows)?])
}

fn average_pool(n: &mut Node) -> Result<Vec<Value>> {
    let x = n.input(0)?;
    let [declared, mut windows] = pool_windows(n, x)?;
    let sum = n.g.pool(x, Reduction::Sum, &windows)?;

    // The divisor is the same pool over ones, laid wherever a tap counts.
    let mut counted = n.shape(x);
    counted[..2].fill(Dim::ONE);
    if n.attributes.flag("count_include_pad", false)? {
        for ((window, declared), size) in windows.iter_mut().zip(&declared).zip(&mut counted[2..]) {
            let after = window.pads[1].minimum(&declared.pads[1]);
            *size = &*size + &window.pads[0] + &after;
            window.pads = [Dim::ZERO, &window.pads[1] - after];
        }
    }
    if windows.iter().all(|window| window.pads == [0, 0]) {
        let taps = windows.iter().fold(Dim::ONE, |taps, window| taps * window.size);
        return Ok(vec![n.g.map([sum], |[sum]| sum / &taps)?]);
    }
    let ones = n.filled(1.0, n.g.dtype(x), &counted)?;
    let count = n.g.pool(ones, Reduction::Sum, &windows)?;
    Ok(vec![n.g.map([sum, count], |[sum, count]| sum / count)?])
}

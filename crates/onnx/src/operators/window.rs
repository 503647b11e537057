//! The attributes that describe sliding windows.

use streamloom_graph::{Builder, Dim, IndexMap, Value, Window};

use super::compose::padded;
use crate::node::{Node, fixed};
use crate::{Error, Result, invalid};

/// The attribute `auto_pad`.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Padding {
    Explicit,
    None,
    /// Enough to keep the size, with the greater half at the end.
    Upper,
    Lower,
}

impl Padding {
    pub fn of(n: &mut Node) -> Result<Self> {
        let choices = [
            ("NOTSET", Self::Explicit),
            ("", Self::Explicit),
            ("VALID", Self::None),
            ("SAME_UPPER", Self::Upper),
            ("SAME_LOWER", Self::Lower),
        ];
        n.one_of("auto_pad", &choices)
    }

    /// Divides `total` between the two ends of an axis.
    pub fn divide(self, total: &Dim) -> [Dim; 2] {
        let less = total.floor_div(2);
        let more = total - total.floor_div(2);
        if self == Self::Upper { [less, more] } else { [more, less] }
    }
}

pub(super) fn positive(value: i64, what: &str) -> Result<u32> {
    u32::try_from(value)
        .ok()
        .filter(|value| *value > 0)
        .ok_or_else(|| Error::Invalid(format!("{what} cannot be {value}")))
}

/// An attribute that has `len` values, each of which is `default` if it is absent.
pub(super) fn per_axis(n: &mut Node, name: &str, len: usize, default: i64) -> Result<Vec<i64>> {
    match n.attributes.ints(name)?.filter(|values| !values.is_empty()) {
        Some(values) if values.len() != len => {
            invalid!("`{name}` must have {len} values, not {}", values.len())
        }
        values => Ok(values.unwrap_or(vec![default; len])),
    }
}

/// The size of the window along each axis, for `weights` of `[filters, channels, taps..]`.
pub(super) fn kernel_shape(n: &mut Node, weights: Value) -> Result<Vec<i64>> {
    match n.attributes.ints("kernel_shape")? {
        Some(sizes) => Ok(sizes),
        None => n.shape(weights).iter().skip(2).map(|it| fixed(it, "a window's size")).collect(),
    }
}

/// Windows of the given `sizes`, with the attributes `strides`, `dilations` and `pads`.
pub(super) fn declared(n: &mut Node, sizes: &[i64]) -> Result<Vec<Window>> {
    let rank = sizes.len();
    let strides = per_axis(n, "strides", rank, 1)?;
    let dilations = per_axis(n, "dilations", rank, 1)?;
    let pads = per_axis(n, "pads", 2 * rank, 0)?;
    let window = |axis: usize| {
        Ok(Window {
            size: positive(sizes[axis], "a window's size")?,
            stride: positive(strides[axis], "a stride")?,
            dilation: positive(dilations[axis], "a dilation")?,
            pads: [pads[axis].into(), pads[rank + axis].into()],
        })
    };
    (0..rank).map(window).collect()
}

/// The sizes of `x` after its batch and channels, of which there must be `count`.
pub(super) fn spatial(n: &Node, x: Value, count: usize) -> Result<Vec<Dim>> {
    let shape = n.shape(x);
    if count == 0 || shape.len() != count + 2 {
        invalid!("a window of {count} axes does not suit a tensor of rank {}", shape.len());
    }
    Ok(shape[2..].to_vec())
}

/// The windows of the given `sizes` over `x`, padded as `auto_pad` says.
pub(super) fn windows(n: &mut Node, x: Value, sizes: &[i64]) -> Result<Vec<Window>> {
    let inputs = spatial(n, x, sizes.len())?;
    let mut windows = declared(n, sizes)?;
    let padding = Padding::of(n)?;
    for (window, input) in windows.iter_mut().zip(&inputs) {
        match padding {
            Padding::Explicit => {}
            Padding::None => window.pads = [Dim::ZERO; 2],
            Padding::Upper | Padding::Lower => {
                let covered = (input.ceil_div(window.stride) - 1) * window.stride + window.span();
                window.pads = padding.divide(&(covered - input).maximum(0));
            }
        }
    }
    Ok(windows)
}

/// `x`, which is `[batch, channels, spatial..]`, as `[batch, channels, windows.., taps..]`, with
/// `outside` in the padding. The windows must fit in the padded input.
pub(super) fn unfolded(
    g: &mut Builder,
    mut x: Value,
    windows: &[Window],
    outside: f64,
) -> Result<Value> {
    let mut shape = g.shape(x).to_vec();
    let rank = shape.len();
    for (axis, window) in (2..).zip(windows) {
        x = padded(g, x, axis, window.pads.clone(), outside)?;
        shape[axis] = window.count(&shape[axis]);
        shape.push(window.size.into());
    }
    let map = IndexMap::new(&shape, vec![Dim::ZERO; rank], |axis| {
        Some(match axis {
            ..2 => (axis, Dim::ONE),
            _ if axis < rank => (axis, windows[axis - 2].stride.into()),
            _ => (axis - rank + 2, windows[axis - rank].dilation.into()),
        })
    });
    Ok(g.view(x, map, shape)?)
}

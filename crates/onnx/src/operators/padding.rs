//! Growing and cropping tensors at their borders.

use streamloom_graph::{Dim, Scalar, Value};

use super::table::{Table, operator};
use crate::attributes::required;
use crate::axes::Axes;
use crate::node::Node;
use crate::{Result, invalid};

pub(super) const TABLE: Table = &[
    operator("CenterCropPad", center_crop_pad).own_types(),
    operator("Pad", pad).own_types().since(2),
];

/// What a border holds.
#[derive(Clone, Copy)]
enum Border {
    Constant(Value),
    /// The element at this function of a position and the size of the axis.
    Copied(for<'s> fn(Scalar<'s>, Scalar<'s>) -> Scalar<'s>),
}

fn pad(n: &mut Node) -> Result<Vec<Value>> {
    let mut x = n.input(0)?;
    let rank = n.shape(x).len();
    let pads = required("pads", n.list("pads", 11, 1)?)?;
    let axes = n.axes(18, 3, rank)?.map_or_else(|| Axes::first(n.g, rank, rank), Ok)?;
    if pads.len() != 2 * axes.len() {
        invalid!("it has {} pads for {} axes", pads.len(), axes.len());
    }
    let value = if n.opset < 11 { n.attributes.float("value")? } else { None };
    let border = match n.attributes.string("mode")?.as_deref() {
        None | Some("constant") => Border::Constant(match n.scalar(2)? {
            Some(value) => value,
            None => n.filled(value.unwrap_or(0.0), n.g.dtype(x), &[])?,
        }),
        Some("edge") => Border::Copied(|at, size| at.min(size - 1).max(0)),
        Some("wrap") => Border::Copied(|at, size| at % size),
        Some("reflect") => Border::Copied(|at, size| {
            let last = size - 1;
            last - (at.abs() % (last * 2) - last).abs()
        }),
        Some(other) => invalid!("there is no mode `{other}`"),
    };
    let (befores, afters) = pads.split_at(axes.len());
    let befores = axes.spread(n.g, befores, 0);
    let afters = axes.spread(n.g, afters, 0);
    for (axis, (before, after)) in befores.iter().zip(&afters).enumerate() {
        x = pad_axis(n, x, axis, [before, after], border)?;
    }
    Ok(vec![x])
}

/// Negative widths crop, before anything is copied.
fn pad_axis(
    n: &mut Node,
    x: Value,
    axis: usize,
    widths: [&Dim; 2],
    border: Border,
) -> Result<Value> {
    let mut shape = n.shape(x);
    let [start, cut] = widths.map(|width| n.g.abbreviate((width * -1).maximum(0)));
    let [before, after] = widths.map(|width| n.g.abbreviate(width.maximum(0)));
    let size = n.g.abbreviate(&shape[axis] - &start - cut);
    n.g.require_at_most(&Dim::ZERO, &size, "negative padding cannot remove more than there is")?;
    let middle = n.narrow(x, axis, &start, &size, 1)?;
    match border {
        _ if before == 0 && after == 0 => Ok(middle),
        Border::Constant(value) => {
            let [before, after] = [before, after].map(|width| {
                shape[axis] = width;
                n.g.broadcast(value, &shape)
            });
            Ok(n.g.concat(&[before?, middle, after?], axis)?)
        }
        Border::Copied(source) => {
            let len = n.g.abbreviate(&shape[axis] + widths[0] + widths[1]);
            let positions = n.g.iota(len)?;
            let sources = n.g.map([positions], |[at]| source(at - &before, at.constant(&size)))?;
            Ok(n.g.gather(middle, sources, axis)?)
        }
    }
}

fn center_crop_pad(n: &mut Node) -> Result<Vec<Value>> {
    let mut x = n.input(0)?;
    let wanted = n.required_sizes(1, "sizes")?;
    let shape = n.shape(x);
    let axes = match n.attributes.ints("axes")? {
        Some(axes) => axes.into_iter().map(Dim::from).collect::<Vec<_>>(),
        None => (0..shape.len()).map(Dim::from).collect(),
    };
    if wanted.len() != axes.len() {
        invalid!("it has {} sizes for {} axes", wanted.len(), axes.len());
    }
    let axes = Axes::new(n.g, &axes, shape.len())?;
    let flags = axes.flags(n.g);
    let wanted = axes.spread(n.g, &wanted, 0);
    let wanted: Vec<Dim> =
        (0..shape.len()).map(|axis| flags[axis].select(&wanted[axis], &shape[axis])).collect();
    let zero = Border::Constant(n.filled(0.0, n.g.dtype(x), &[])?);
    for (axis, (size, wanted)) in shape.iter().zip(&wanted).enumerate() {
        // Whether it is added or removed, an odd element goes at the end.
        let [added, removed] = [wanted - size, size - wanted].map(|it| it.maximum(0).floor_div(2));
        let before = n.g.abbreviate(added - removed);
        let after = n.g.abbreviate(wanted - size - &before);
        x = pad_axis(n, x, axis, [&before, &after], zero)?;
    }
    Ok(vec![n.g.broadcast(x, &wanted)?])
}

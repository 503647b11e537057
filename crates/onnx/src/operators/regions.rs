//! Pooling over boxes. This works out where each bin's samples lie, and a [primitive](Regions) reads them.

use streamloom_graph::{Builder, DType, Dim, Reduction, Regions, Value};

use super::compose::{counting, part, sizes_of, widened, with_unit_axes};
use super::sampling::clamped;
use super::table::{Table, operator};
use super::window::positive;
use crate::attributes::required;
use crate::node::Node;
use crate::{Result, invalid, unsupported};

pub(super) const TABLE: Table =
    &[operator("MaxRoiPool", roi_pool), operator("RoiAlign", roi_align)];

const MAX_SAMPLING_RATIO: i64 = 1 << 12;

/// The bins of every box along one axis. Each value broadcasts to `[boxes, bins, 1]`, and [`Regions`] says what
/// it means.
struct Bins {
    origin: Value,
    extent: Value,
    samples: Value,
    first: Value,
    count: Value,
}

impl Bins {
    fn table(&self, g: &mut Builder) -> Result<Value> {
        let shape = g.shape(self.origin).to_vec();
        let numbers = [self.origin, self.extent, self.samples, self.first, self.count];
        let columns = numbers.map(|it| g.broadcast(it, &shape));
        let columns = columns.into_iter().collect::<Result<Vec<_>, _>>()?;
        Ok(g.concat(&columns, 2)?)
    }
}

/// Gives `[boxes, channels, rows, columns]`, of the type of `x`. A bin that reads no sample is 0.
fn pooled(
    g: &mut Builder,
    regions: Regions,
    x: Value,
    owners: Value,
    [down, across]: [Bins; 2],
) -> Result<Value> {
    let images = g.transpose(x, &[0, 2, 3, 1])?;
    let images = widened(g, images)?;
    let tables = [down.table(g)?, across.table(g)?];
    let y = g.regions(regions, images, owners, tables)?;
    let y = g.transpose(y, &[0, 3, 1, 2])?;
    let mut placed = |numbers, order: [usize; 4]| {
        let numbers = with_unit_axes(g, numbers, 0, 1)?;
        Result::<_>::Ok(g.transpose(numbers, &order)?)
    };
    let [rows, rows_read] = [down.samples, down.count].map(|it| placed(it, [0, 2, 1, 3]));
    let [columns, columns_read] = [across.samples, across.count].map(|it| placed(it, [0, 2, 3, 1]));
    let operands = [y, rows?, columns?, rows_read?, columns_read?];
    let y = g.map(operands, |[y, rows, columns, rows_read, columns_read]| {
        let y = if regions.reduction == Reduction::Sum { y / (rows * columns) } else { y };
        rows_read.min(columns_read).greater(0).select(y, 0)
    })?;
    Ok(g.cast(y, g.dtype(x))?)
}

/// Boxes of `[count, numbers]` as `[count, numbers, 1]`, in the type that `x` is computed in.
fn coordinates(g: &mut Builder, boxes: Value, x: Value) -> Result<Value> {
    let boxes = g.cast(boxes, if g.dtype(x) == DType::F64 { DType::F64 } else { DType::F32 })?;
    with_unit_axes(g, boxes, 0, 1)
}

/// A bin has a sample in each of its pixels.
fn roi_pool(n: &mut Node) -> Result<Vec<Value>> {
    let x = n.input(0)?;
    let boxes = n.input(1)?;
    let scale = n.attributes.float("spatial_scale")?.unwrap_or(1.0);
    let bins = required("pooled_shape", n.attributes.ints("pooled_shape")?)?;
    let &[rows @ 1..=i64::MAX, columns @ 1..=i64::MAX] = &bins[..] else {
        invalid!("`pooled_shape` must be two sizes")
    };
    let g = &mut *n.g;
    let [_, _, height, width] = sizes_of(g, x, "input")?;
    let [count, five] = sizes_of(g, boxes, "boxes")?;
    g.require_equal(&five, &5.into(), "a box must have an image and 4 coordinates")?;
    let boxes = coordinates(g, boxes, x)?;
    let owners = part(g, boxes, 1, 0)?;
    let owners = g.reshape(owners, [count])?;
    let owners = g.cast(owners, DType::I32)?;

    let mut along = |coordinate: usize, size: &Dim, bins: i64| {
        let [first, last] = [coordinate, coordinate + 2].map(|at| {
            let edge = part(g, boxes, 1, at)?;
            Result::<_>::Ok(g.map([edge], |[edge]| {
                let rounded = ((edge * scale).abs() + 0.5).floor();
                edge.less(0).select(-rounded, rounded)
            })?)
        });
        let operands = [first?, last?, counting(g, bins, 1)?];
        let [start, end] = [false, true].map(|is_end| {
            g.map(operands, |[first, last, cell]| {
                let bin = (last - first + 1.0).max(1) / bins;
                let at = (cell + i64::from(is_end)).cast(bin.dtype()) * bin;
                let edge = first + if is_end { at.ceil() } else { at.floor() };
                clamped(edge, &(size + 1)).cast(bin.dtype())
            })
        });
        let origin = start?;
        let count = g.map([origin, end?], |[start, end]| end - start)?;
        // One sample to an extent of 1 puts each in the middle of a pixel.
        let one = g.map([count], |[it]| it.constant(1))?;
        let first = g.map([count], |[it]| it.constant(0))?;
        Result::<_>::Ok(Bins { origin, extent: one, samples: one, first, count })
    };
    let bins = [along(2, &height, rows)?, along(1, &width, columns)?];
    let regions = Regions { reduction: Reduction::Max, is_bilinear: false, most: None };
    Ok(vec![pooled(g, regions, x, owners, bins)?])
}

fn roi_align(n: &mut Node) -> Result<Vec<Value>> {
    let x = n.input(0)?;
    let boxes = n.input(1)?;
    let owners = n.input(2)?;
    let reduction = n.one_of("mode", &[("avg", Reduction::Sum), ("max", Reduction::Max)])?;
    let shifts = [("half_pixel", 0.5), ("output_half_pixel", 0.0)];
    let shift =
        if n.opset < 16 { 0.0 } else { n.one_of("coordinate_transformation_mode", &shifts)? };
    let [rows, columns] = ["output_height", "output_width"]
        .map(|name| positive(n.attributes.int(name)?.unwrap_or(1), "the size of its output"));
    let scale = n.attributes.float("spatial_scale")?.unwrap_or(1.0);
    let ratio = n.attributes.int("sampling_ratio")?.filter(|ratio| *ratio > 0);
    if ratio > Some(MAX_SAMPLING_RATIO) {
        unsupported!("a `sampling_ratio` over {MAX_SAMPLING_RATIO} is not supported");
    }
    let g = &mut *n.g;
    let [_, _, height, width] = sizes_of(g, x, "input")?;
    let [count, four] = sizes_of(g, boxes, "boxes")?;
    g.require_equal(&four, &4.into(), "a box must have 4 coordinates")?;
    let boxes = coordinates(g, boxes, x)?;
    let owners = g.reshape(owners, [&count])?;

    let mut along = |coordinate: usize, size: &Dim, bins: u32| {
        let [start, end] = [coordinate, coordinate + 2].map(|at| {
            let edge = part(g, boxes, 1, at)?;
            Result::<_>::Ok(g.map([edge], |[edge]| edge * scale - shift)?)
        });
        let start = start?;
        let extent = g.map([start, end?], |[start, end]| {
            (if shift == 0.0 { (end - start).max(1) } else { end - start }) / i64::from(bins)
        })?;
        let cell = counting(g, bins, 1)?;
        let origin = g.map([start, extent, cell], |[start, extent, cell]| {
            start + cell.cast(extent.dtype()) * extent
        })?;
        match ratio {
            Some(ratio) => {
                let samples = g.map([extent], |[it]| it.constant(ratio))?;
                let first = g.map([extent], |[it]| it.constant(0))?;
                Ok(Bins { origin, extent, samples, first, count: samples })
            }
            None => one_for_each_pixel(g, origin, extent, size),
        }
    };
    let bins = [along(1, &height, rows?)?, along(0, &width, columns?)?];
    let regions = Regions { reduction, is_bilinear: true, most: ratio.map(|it| it as u32) };
    Ok(vec![pooled(g, regions, x, owners, bins)?])
}

/// Bins with a sample for each pixel that they span. Those outside the image all count as 0, so only the nearest on
/// each side is read, and a box of any size costs no more than the image.
fn one_for_each_pixel(g: &mut Builder, origin: Value, extent: Value, size: &Dim) -> Result<Bins> {
    let samples = g.map([extent], |[it]| it.ceil())?;
    let first = g.map([origin, extent, samples], |[origin, extent, samples]| {
        ((-1.0 - origin) * (samples / extent) - 1.0).floor().min(samples).max(0)
    })?;
    let count = g.map([origin, extent, samples, first], |[origin, extent, samples, first]| {
        let end = ((origin.constant(size) - origin) * (samples / extent) + 1.0).ceil();
        end.min(samples) - first
    })?;
    Ok(Bins { origin, extent, samples, first, count })
}

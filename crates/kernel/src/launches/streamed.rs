//! A product of a few rows and coded weights, on a GPU. It is always one launch.

use streamloom_device_api::{DeviceClass, Dialect};
use streamloom_graph::Dim;

use super::{Launches, parts};
use crate::problem::{Kind, Problem, Product};
use crate::streaming::{BLOCKS_PER_UNIT, CHUNK, Streaming};
use crate::template::Thin;

const MOST_PARTS: u32 = 16;

pub(super) fn add(launches: &mut Launches, problem: &Problem, product: &Product) -> Option<()> {
    let (streamed, _) = self::problem(launches, problem, product, 1)?;
    launches.push_kernel(streamed);
    Some(())
}

/// The problem of that launch, and the lines of each block. Those are a multiple of `unit`, if a block
/// has room for so many.
pub(super) fn problem(
    launches: &mut Launches,
    problem: &Problem,
    product: &Product,
    unit: u32,
) -> Option<(Problem, u32)> {
    let coding = product.b.codes.as_ref()?.coding;
    let sizes = launches.sizes;
    (launches.device.class == DeviceClass::Gpu).then_some(())?;
    let rows = Thin::of(product, &problem.shape, sizes)?.rows_by_codes()?;
    let layout = &product.b.view.layout;
    let line_bytes = coding.bytes(&product.depth[0]);
    let mut distances = layout.strides.iter().chain([&layout.offset, &line_bytes]);
    let is_aligned = distances.all(|it| sizes.multiple_of(it, CHUNK));
    (is_aligned && product.b.depth_strides[0] == 1).then_some(())?;

    let depth = u32::try_from(product.depth[0].constant()?).ok()?;
    let per_chunk = CHUNK * 8 / coding.bits;
    let mut streaming = Streaming::tallest(rows, depth.div_ceil(per_chunk));
    streaming.lines_per_team = lines_per_team(launches, problem, product, streaming);
    streaming.unit = if unit <= streaming.places() { unit } else { 1 };
    let lines = streaming.lines();
    let slice = streaming.seats * per_chunk;
    let part = part_depth(launches, problem, product, streaming, depth, slice);
    let mut product = product.clone();
    if part >= depth {
        product.streaming = Some(streaming);
        return Some((Problem { kind: Kind::Product(product), ..problem.clone() }, lines));
    }
    let count = depth.div_ceil(part);
    streaming.short_part = Some(depth % part).filter(|rest| *rest > 0);
    product.streaming = Some(streaming);
    product.depth[0] = Dim::from(part) * count;
    Some((parts::joined(launches, problem, &product, count), lines))
}

fn blocks(problem: &Problem, product: &Product, streaming: Streaming) -> Dim {
    let [batch, _, n, _] = product.extents(&problem.shape);
    batch * n.ceil_div(streaming.lines())
}

/// On CUDA blocks stay tall, and parts of the depth fill the device. Elsewhere those would take a second
/// launch, so blocks get fewer lines.
fn lines_per_team(
    launches: &Launches,
    problem: &Problem,
    product: &Product,
    tallest: Streaming,
) -> u32 {
    let most = tallest.lines_per_team;
    let counts = [most, 4, 2, 1].into_iter().filter(|count| *count <= most);
    let suits = |count: &u32| {
        let blocks = blocks(problem, product, Streaming { lines_per_team: *count, ..tallest });
        launches.device.dialect == Dialect::Cuda
            || !launches.sizes.less(blocks, launches.device.limits.units_per_kernel)
    };
    launches.sizes.choose("lines", counts.clone().find(suits).unwrap_or(1), counts)
}

/// The depth of each part but the last, which is whole slices and whole blocks of codes.
fn part_depth(
    launches: &Launches,
    problem: &Problem,
    product: &Product,
    streaming: Streaming,
    depth: u32,
    slice: u32,
) -> u32 {
    let slices = depth.div_ceil(slice);
    if launches.device.dialect != Dialect::Cuda || slices == 1 {
        return depth;
    }
    let of_count = |count: u32| slices.div_ceil(count) * slice;
    let suits = |count: &u32| {
        *count == 1 || (*count <= slices && of_count(*count).is_multiple_of(product.b.cut_unit()))
    };
    let room = i64::from(BLOCKS_PER_UNIT * launches.device.limits.units_per_kernel);
    let blocks = blocks(problem, product, streaming).constant();
    let most = blocks.map_or(1, |blocks| (room / blocks.max(1)).min(MOST_PARTS.into()));
    let default = (1..=most as u32).rev().find(suits).unwrap_or(1);
    of_count(launches.sizes.choose("parts", default, [1, 2, 4, 8].into_iter().filter(suits)))
}

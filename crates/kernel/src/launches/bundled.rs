//! The launches of a [`Bundle`](crate::Bundle).
//!
//! ```text
//! few rows    [ norm > product > rotation, cache ]
//! many        [ norm ]  [ product ]  [ rotation | cache ]
//! ```

use streamloom_graph::{DType, Dim};

use super::{AbstractLaunch, Launches, streamed};
use crate::problem::{Ensemble, Kind, Problem, Product, Sequel, Steps};
use crate::template::Thin;

/// The floats of shared memory that a prelude may fill. The product needs some of its own.
const PRELUDE_FLOATS: i64 = 7 << 10;
/// Each block repeats the prelude before it starts on its weights. That is hidden only while all the blocks
/// run at once, which the plain matrix-vector product's do up to this many lines for each multiprocessor.
const LINES_PER_UNIT: u32 = 64;

pub(super) fn add(launches: &mut Launches, steps: &Steps) {
    let Steps { prelude, main, maps } = steps;
    let Some(main) = main else { return side_by_side(launches, maps) };
    if (prelude.is_some() || !maps.is_empty()) && around_product(launches, steps, main).is_some() {
        return;
    }
    prelude.iter().chain([main]).for_each(|problem| launches.add(problem));
    side_by_side(launches, maps);
}

fn side_by_side(launches: &mut Launches, maps: &[Problem]) {
    let mut maps = maps.iter().filter(|map| launches.sizes.less(0, map.stored())).cloned();
    if let Some(main) = maps.next() {
        let ensemble = Ensemble { beside: maps.collect(), ..main.into() };
        launches.all.push(AbstractLaunch::Kernel(ensemble.into()));
    }
}

/// Adds the product as one launch, which takes in the maps, and the prelude too if that pays.
fn around_product(launches: &mut Launches, steps: &Steps, main: &Problem) -> Option<()> {
    let Kind::Product(product) = &main.kind else { return None };
    let rows = Thin::of(product, &main.shape, launches.sizes)?.rows()?;
    let as_sequel = |map| Sequel::of(map, &main.shape, main.store.operand);
    let sequels: Vec<Sequel> = steps.maps.iter().map(as_sequel).collect::<Option<_>>()?;
    let width = Sequel::common_width(&sequels, 1);

    let streamed = streamed::problem(launches, main, product, width);
    let lines = streamed.as_ref().map(|(_, lines)| *lines);
    let mut ensemble =
        Ensemble::from(streamed.map_or_else(|| main.clone(), |(problem, _)| problem));
    if lines.map_or(width > 1, |lines| !lines.is_multiple_of(width)) {
        let columns = &main.shape[product.n.start];
        ensemble.counters = Some(launches.buffer(DType::U32, columns.ceil_div(width)));
    }
    ensemble.sequels = sequels;
    if let Some(prelude) = &steps.prelude {
        match prelude_pays(launches, main, product, rows, lines.is_some()) {
            true => ensemble.prelude = Some((prelude.clone(), rows)),
            false => launches.add(prelude),
        }
    }
    launches.all.push(AbstractLaunch::Kernel(ensemble.into()));
    Some(())
}

fn prelude_pays(
    launches: &Launches,
    problem: &Problem,
    product: &Product,
    rows: u32,
    is_streamed: bool,
) -> bool {
    let sizes = launches.sizes;
    let [_, _, lines, depth] = product.extents(&problem.shape);
    let at_once = Dim::from(LINES_PER_UNIT * launches.device.limits.units_per_kernel);
    let pays = is_streamed || !sizes.less(at_once, lines);
    !sizes.less(PRELUDE_FLOATS, depth * rows) && sizes.choose("prelude", pays.into(), [0, 1]) == 1
}

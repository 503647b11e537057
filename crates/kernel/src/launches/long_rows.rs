//! Reductions over rows that are too few to fill the device, or too long for its driver's loops.
//!
//! For each reduction in turn, one launch reduces stretches of the rows and another joins those, in a
//! fixed order. A last launch then has every total at hand, and is a plain map.

use streamloom_device_api::DeviceClass;
use streamloom_graph::{DType, Dim, Formula, IndexMap, Reduction, Term, TermId};

use super::Launches;
use crate::fused::{needed, reductions};
use crate::problem::{Kind, Problem};
use crate::template::rows_side_by_side;
use crate::{Leaf, View};

/// The most elements in a block's stretches.
const STRETCH: u32 = 4096;
/// The fewest elements of one block for which a single reduction gains by two launches, on a GPU and
/// elsewhere. More reductions take more launches, so each needs four times as many.
const LONG_ON_A_GPU: i64 = 1 << 14;
const LONG: i64 = 1 << 18;

/// The reductions that are finished, each with where its totals are, over the problem's space.
type Totals = Vec<(TermId, View)>;

pub(super) fn add(launches: &mut Launches, problem: &Problem, first: usize) -> Option<()> {
    let shape = &problem.shape;
    let sizes = launches.sizes;
    let all = reductions(&problem.formula);
    let is_gpu = launches.device.class == DeviceClass::Gpu;
    let rows_in_block = if is_gpu { rows_side_by_side(problem, first) } else { 1 };
    let stretch = STRETCH / rows_in_block;
    let can_split = !all.is_empty()
        && all.iter().all(|(id, ..)| problem.formula.dtype(*id).size() >= 4)
        && problem.uses().len() + all.len() <= launches.device.limits.max_bindings as usize
        && sizes.less(2 * stretch, Dim::product(&shape[first..]));
    (can_split && gains(launches, problem, first, rows_in_block)).then_some(())?;

    // A stretch is `chunk` places along `axis`, with all of the axes after it.
    let inner = |axis: usize| Dim::product(&shape[axis + 1..]);
    let axis = (first..shape.len()).find(|axis| !sizes.less(stretch, inner(*axis)))?;
    let mut chunks = (0..=stretch.ilog2()).rev().map(|power| 1 << power);
    let chunk: u32 = chunks.find(|chunk| !sizes.less(stretch, inner(axis) * *chunk))?;
    let whole = shape[axis].floor_div(chunk);
    let has_rest = !sizes.multiple_of(&shape[axis], chunk);
    let parts = [&shape[first..axis], &[&whole + i64::from(has_rest)]].concat();
    let leading = parts.len();
    let outer = &shape[..first];

    let mut totals = Totals::new();
    for (index, &(id, reduction, of)) in all.iter().enumerate() {
        let dtype = problem.formula.dtype(id);
        let partials = launches.dense(dtype, &[&parts, outer].concat());
        let reduce = |formula: &mut Formula<Leaf>, term| {
            formula.push(Term::Leaf(Leaf::Reduce(reduction, term)), dtype)
        };
        // The space is the parts, the rows, and then a stretch.
        let mut reduce_stretches = |start: &Dim, count: &Dim, len: Dim| {
            let space = [
                &shape[first..axis],
                std::slice::from_ref(count),
                outer,
                &[len],
                &shape[axis + 1..],
            ]
            .concat();
            let mut origin = vec![Dim::ZERO; shape.len()];
            origin[axis] = start * chunk;
            let map = IndexMap::new(&space, origin, |at| match at.checked_sub(leading) {
                None => Some((first + at, if at + 1 == leading { chunk.into() } else { Dim::ONE })),
                Some(at) if at < first => Some((at, Dim::ONE)),
                Some(at) => Some((axis + at - first, Dim::ONE)),
            });
            let (mut formula, term) = restate(problem, of, &map, space.len(), &totals, None);
            let result = reduce(&mut formula, term);
            let mut store = partials.clone();
            store.layout.offset = start * Dim::product(outer);
            store.layout.strides.resize(space.len(), Dim::ZERO);
            let kind = Kind::Rows { first: leading + first };
            launches.push_kernel(Problem { shape: space, kind, formula, result, store });
        };
        reduce_stretches(&Dim::ZERO, &whole, chunk.into());
        if has_rest {
            reduce_stretches(&whole, &Dim::ONE, &shape[axis] - &whole * chunk);
        }

        let space = [outer, &parts].concat();
        let mut across = partials.clone();
        across.layout.strides.rotate_left(leading);
        let join = |formula: &mut Formula<Leaf>| {
            let part = formula.push(Term::Leaf(Leaf::Load(across.clone())), dtype);
            reduce(formula, part)
        };
        let kind = Kind::Rows { first };
        let rank = space.len();
        if index + 1 == all.len() && problem.stores_once_per_row() {
            let map = IndexMap::along(&space, shape.len(), |axis| (axis < first).then_some(axis));
            let (formula, result) =
                restate(problem, problem.result, &map, rank, &totals, Some(&join));
            let store = problem.store.through(&map, rank);
            launches.push_kernel(Problem { shape: space, kind, formula, result, store });
            return Some(());
        }
        let total = launches.dense(dtype, outer);
        let mut formula = Formula::default();
        let spread = |rank| {
            let mut view = total.clone();
            view.layout.strides.resize(rank, Dim::ZERO);
            view
        };
        let result = join(&mut formula);
        launches.push_kernel(Problem { shape: space, kind, formula, result, store: spread(rank) });
        totals.push((id, spread(shape.len())));
    }
    let same = IndexMap::identity(shape);
    let (formula, result) = restate(problem, problem.result, &same, shape.len(), &totals, None);
    launches.push_kernel(Problem { kind: Kind::Pointwise, formula, result, ..problem.clone() });
    Some(())
}

fn gains(launches: &Launches, problem: &Problem, first: usize, rows_in_block: u32) -> bool {
    let limits = &launches.device.limits;
    let sizes = launches.sizes;
    let [count, len] = [&problem.shape[..first], &problem.shape[first..]].map(Dim::product);
    let reductions = reductions(&problem.formula).len();
    // No fewer than this many threads share a long row, and they pass over it for the store too.
    let lanes = if rows_in_block > 1 { 8 } else { 256 };
    let passes = reductions + 1;
    if limits
        .max_loop_trips
        .is_some_and(|trips| sizes.less(Dim::from(trips / 2) * lanes, &len * passes))
    {
        return true;
    }
    let long = if launches.device.class == DeviceClass::Gpu { LONG_ON_A_GPU } else { LONG };
    let blocks = count.ceil_div(rows_in_block);
    let units = limits.units_per_kernel;
    let default = !sizes.less(len * rows_in_block, long << (2 * (reductions - 1).min(8)))
        && !sizes.less(units, &blocks * 2);
    let others = [0, 1].into_iter().filter(|_| sizes.less(&blocks, 4 * units));
    sizes.choose("stretches", default.into(), others) == 1
}

/// Adds to a formula what stands for the reduction that has no totals yet.
type Unfinished<'a> = &'a dyn Fn(&mut Formula<Leaf>) -> TermId;

/// The formula for `target` in the space of `rank` axes from which `map` leads. It has no leaf that
/// `target` does not need, so that a launch takes no buffer that is yet to be written.
fn restate(
    problem: &Problem,
    target: TermId,
    map: &IndexMap,
    rank: usize,
    totals: &Totals,
    unfinished: Option<Unfinished>,
) -> (Formula<Leaf>, TermId) {
    let needed = needed(&problem.formula, target);
    let mut formula = Formula::default();
    let ids = formula.inline(&problem.formula, |formula, leaf, dtype: DType, ids| {
        let id = TermId(ids.len());
        let term = match (totals.iter().find(|(finished, _)| *finished == id), leaf, unfinished) {
            _ if !needed.contains(&id) => Term::Literal(Reduction::Sum.identity(dtype)),
            (Some((_, total)), ..) => Term::Leaf(Leaf::Load(total.through(map, rank))),
            (None, Leaf::Reduce(..), Some(unfinished)) => return unfinished(formula),
            _ => Term::Leaf(leaf.moved(map, rank, ids)),
        };
        formula.push(term, dtype)
    });
    (formula, ids[target.0])
}

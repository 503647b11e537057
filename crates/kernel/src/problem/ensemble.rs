//! All that one launch computes: a problem, and any others that share its launch.

use std::ops::Range;

use streamloom_graph::{Dim, IndexMap};

use super::{Kind, Problem};
use crate::{Layout, Leaf, Use};

/// The most columns that one point of a sequel may draw on, such as those of a head.
const WIDEST_UNIT: i64 = 256;

#[derive(Clone, Debug)]
pub(crate) struct Ensemble {
    pub main: Problem,
    /// Further pointwise problems, each with blocks of its own, if the main one is pointwise.
    pub beside: Vec<Problem>,
    /// If the main one is a product of few rows: what normalises them, and no fewer than they are. Every
    /// block does so for itself, and stores to shared memory in place of the operand.
    pub prelude: Option<(Problem, u32)>,
    /// What the blocks of such a product go on to, each for the columns that it has stored.
    pub sequels: Vec<Sequel>,
    /// The operand that counts the blocks which have stored, where a unit may span several.
    pub counters: Option<usize>,
}

/// A pointwise problem that reads a product's result a *unit* of columns at a time: a head that it rotates,
/// or a gate and its partner.
#[derive(Clone, Debug)]
pub(crate) struct Sequel {
    /// Its axes are those of the product's rows, then those that count units, and then the rest.
    pub problem: Problem,
    pub units: Range<usize>,
    /// The columns in a unit, and the unit of its first point.
    pub width: u32,
    pub first: u32,
}

impl From<Problem> for Ensemble {
    fn from(main: Problem) -> Self {
        Self { main, beside: Vec::new(), prelude: None, sequels: Vec::new(), counters: None }
    }
}

impl Ensemble {
    pub fn problems(&self) -> impl Iterator<Item = &Problem> {
        let prelude = self.prelude.iter().map(|(problem, _)| problem);
        let sequels = self.sequels.iter().map(|sequel| &sequel.problem);
        [&self.main].into_iter().chain(&self.beside).chain(prelude).chain(sequels)
    }

    /// The operands that the launch takes, in order.
    pub fn uses(&self) -> Vec<Use> {
        let mut uses = Vec::new();
        for own in self.problems().flat_map(Problem::uses) {
            let all = Use::of(&mut uses, own.operand);
            all.reads |= own.reads;
            all.writes |= own.writes;
            all.atomic |= own.atomic;
        }
        if let Some((prelude, _)) = &self.prelude {
            uses.retain(|it| it.operand != prelude.store.operand);
        }
        if !self.sequels.is_empty() {
            // They read only what this launch has stored.
            Use::of(&mut uses, self.main.store.operand).reads = false;
        }
        if let Some(counters) = self.counters {
            Use::of(&mut uses, counters).atomic = true;
        }
        uses
    }
}

impl Sequel {
    /// `problem` as a sequel of the product whose result has `shape`, and lies densely in `operand`.
    pub fn of(problem: &Problem, shape: &[Dim], operand: usize) -> Option<Self> {
        let mut layouts = Vec::new();
        for leaf in problem.formula.leaves() {
            match leaf {
                Leaf::Load(view) if view.operand == operand => layouts.push(&view.layout),
                Leaf::Gather { view, .. } if view.operand == operand => return None,
                _ => {}
            }
        }
        let columns = shape.last()?;
        let reads = Reads { shape: &problem.shape, layouts };
        let strides = &reads.layouts.first()?.strides;
        let (rows, span) = reads.run_of(columns, &[]);
        (span == Dim::product(shape)).then_some(())?;

        // A unit is what some axis steps over, or else all that it reads of a row.
        let others = (0..problem.shape.len()).filter(|axis| !rows.contains(axis));
        let per_row = Dim::product(others.map(|axis| &problem.shape[axis]));
        let mut widths = Vec::from_iter(strides.iter().chain([&per_row]).filter_map(Dim::constant));
        widths.retain(|width| (1..=WIDEST_UNIT).contains(width));
        widths.sort_unstable();
        widths.into_iter().find_map(|width| {
            let (units, span) = reads.run_of(&width.into(), &rows);
            let mut order = [&rows[..], &units].concat();
            let rest = Vec::from_iter((0..problem.shape.len()).filter(|it| !order.contains(it)));
            let first = reads.sole_unit(&rest, width)?;
            (first * width + span.constant()? <= columns.constant()?).then_some(())?;

            order.extend(rest);
            let moved: Vec<Dim> = order.iter().map(|axis| problem.shape[*axis].clone()).collect();
            let map = IndexMap::along(&moved, order.len(), |axis| Some(order[axis]));
            Some(Self {
                problem: problem.over(moved, &map, Kind::Pointwise),
                units: rows.len()..rows.len() + units.len(),
                width: width as u32,
                first: first as u32,
            })
        })
    }

    /// The fewest columns, a multiple of `step`, that are whole units of each of `sequels`.
    pub fn common_width(sequels: &[Self], step: u32) -> u32 {
        let is_common = |width: &u32| sequels.iter().all(|it| width.is_multiple_of(it.width));
        (step..).step_by(step as usize).find(is_common).expect("a product is a common multiple")
    }
}

/// The layouts by which a space reads one operand.
struct Reads<'a> {
    shape: &'a [Dim],
    layouts: Vec<&'a Layout>,
}

impl Reads<'_> {
    /// The axes, outermost first, that together take steps of `stride` in every layout, and the distance
    /// that they cover. None is among those that are `taken`.
    fn run_of(&self, stride: &Dim, taken: &[usize]) -> (Vec<usize>, Dim) {
        let mut axes = Vec::new();
        let mut span = stride.clone();
        while let Some(axis) = (0..self.shape.len()).find(|axis| {
            !taken.contains(axis)
                && !axes.contains(axis)
                && self.layouts.iter().all(|layout| layout.strides[*axis] == span)
        }) {
            axes.insert(0, axis);
            span = span * &self.shape[axis];
        }
        (axes, span)
    }

    /// The one unit of `width` within which these `axes` stay, in every layout. They have no more points
    /// than it has columns, so that a block's share stays small.
    fn sole_unit(&self, axes: &[usize], width: i64) -> Option<i64> {
        let points = Dim::product(axes.iter().map(|axis| &self.shape[*axis])).constant()?;
        (1..=width).contains(&points).then_some(())?;
        let unit = self.layouts[0].offset.constant()?.div_euclid(width);
        for layout in &self.layouts {
            let mut low = layout.offset.constant()?;
            let mut high = low;
            for &axis in axes {
                let last = (self.shape[axis].constant()? - 1) * layout.strides[axis].constant()?;
                low += last.min(0);
                high += last.max(0);
            }
            (low.div_euclid(width) == unit && high.div_euclid(width) == unit).then_some(())?;
        }
        (unit >= 0).then_some(unit)
    }
}

//! Lays the weights of a CPU's products out in [`Panels`], once.
//!
//! The CPU has no other kernel for coded weights or for 8-bit integers, so those always go this way. If
//! they are not constants, each run lays them out.

use std::collections::{HashMap, HashSet};

use streamloom_graph::rewrite::{OldGraph, Rewriter};
use streamloom_graph::{DType, Dim, Graph, IndexMap, Op, Panels, Result, Value};

use super::panel_filters::Filters;
use super::{copied, matrix_behind, padded};

const LINES: i64 = Panels::LINES as i64;
/// From this many lines of floats on, filling the last panel adds at most a tenth.
const FEWEST_PADDED: i64 = 10 * LINES;

pub(super) fn lay_out(graph: &Graph) -> Result<Graph> {
    let old = OldGraph::new(graph);
    let products: HashMap<usize, Vec<Matrix>> =
        (0..old.nodes().len()).filter_map(|index| Some((index, matrices(&old, index)?))).collect();
    let moved: HashSet<Matrix> = products.values().flatten().copied().collect();
    let mut laid_out = LaidOut::default();
    let mut filters = Filters::default();
    old.rewrite(|new, index| {
        let node = &old[index];
        if let Some(table) = table_of(&old, index).filter(|table| moved.contains(table)) {
            let panels = laid_out.get(new, table)?;
            return gather(&old, new, index, panels).map(Some);
        }
        if let Some(result) = filters.convolve(&old, new, index)? {
            return Ok(Some(result));
        }
        let Some(matrices) = products.get(&index) else { return Ok(None) };
        let panels = match (&node.op, node.dtype) {
            (Op::CodedMatMul(coding), _) => Panels::Codes(*coding),
            (_, DType::I32) => Panels::Bytes(Vec::new()),
            _ => Panels::Floats { windows: Vec::new(), groups: 1 },
        };
        let mut inputs = vec![new.value(old.input(index, 0))];
        for matrix in matrices {
            inputs.push(laid_out.get(new, *matrix)?);
        }
        Ok(Some(new.primitive(Op::Panels(panels), inputs, node.dtype, node.shape.clone())))
    })
}

/// An old matrix that goes into panels.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Matrix {
    node: usize,
    /// The axis with an entry for each line.
    lines: usize,
    /// The elements of a line that stay together.
    step: usize,
}

/// The matrices that node `index` wants in panels, if it is such a product.
fn matrices(old: &OldGraph, index: usize) -> Option<Vec<Matrix>> {
    let node = &old[index];
    (old.uses(index) > 0).then_some(())?;
    if let Op::CodedMatMul(_) = node.op {
        let step = |position| if position == 1 { Panels::step(DType::U8) } else { 1 };
        let matrix =
            |position| Matrix { node: old.input(index, position), lines: 0, step: step(position) };
        return Some((1..node.inputs.len()).map(matrix).collect());
    }
    (node.op == Op::MatMul).then_some(())?;
    let (source, lines) = matrix_behind(old, old.input(index, 1))?;
    let dtype = old[source].dtype;
    let is_wanted = match dtype {
        DType::I8 => true,
        DType::F32 | DType::F16 => floats_gain(old, source, lines),
        _ => false,
    };
    is_wanted.then(|| vec![Matrix { node: source, lines, step: Panels::step(dtype) }])
}

/// Whether the floats of `source` are constants that would take no more room in panels.
fn floats_gain(old: &OldGraph, source: usize, lines: usize) -> bool {
    let multiplies = |user: usize, factor: usize| {
        old[user].op == Op::MatMul
            && old.input(user, 0) != factor
            && matrix_behind(old, factor) == Some((source, lines))
    };
    let reads_panels = |user: &usize| match old[*user].op {
        Op::View(_) => {
            !old.is_root(*user) && old.users(*user).iter().all(|it| multiplies(*it, *user))
        }
        _ => multiplies(*user, source) || (lines == 0 && table_of(old, *user).is_some()),
    };
    let count = old[source].shape[lines].constant();
    matches!(&old[source].op, Op::Constant(bytes) if !bytes.is_empty())
        && count.is_some_and(|count| count % LINES == 0 || count >= FEWEST_PADDED)
        && !old.is_root(source)
        && !old.is_shared(source)
        && old.users(source).iter().all(reads_panels)
}

/// If node `index` picks whole lines of a constant matrix, as an embedding does, that matrix.
fn table_of(old: &OldGraph, index: usize) -> Option<Matrix> {
    let Op::Gather { axis: 0, .. } = old[index].op else { return None };
    let node = old.input(index, 0);
    let table = &old[node];
    let is_table = matches!(table.op, Op::Constant(_))
        && table.shape.len() == 2
        && matches!(table.dtype, DType::U8 | DType::I8 | DType::F16 | DType::F32);
    is_table.then(|| Matrix { node, lines: 0, step: Panels::step(table.dtype) })
}

/// The panels of each matrix, so that its users share them.
#[derive(Default)]
struct LaidOut(HashMap<Matrix, Value>);

impl LaidOut {
    fn get(&mut self, new: &mut Rewriter, matrix: Matrix) -> Result<Value> {
        if let Some(known) = self.0.get(&matrix) {
            return Ok(*known);
        }
        let mut value = new.value(matrix.node);
        if new[value].dtype == DType::BF16 {
            value = new.cast(value, DType::F32)?;
        }
        let lines = new.pick_axes(value, &[matrix.lines, 1 - matrix.lines])?;
        let panels = interleaved(new, lines, matrix.step)?;
        self.0.insert(matrix, panels);
        Ok(panels)
    }
}

/// `[lines, len]` as `[panels, elements]`, which is a view of one vector.
pub(super) fn interleaved(new: &mut Rewriter, lines: Value, step: usize) -> Result<Value> {
    let panels = new[lines].shape[0].ceil_div(LINES);
    let steps = new[lines].shape[1].ceil_div(step);
    let lines = padded(new, lines, 0, &panels * LINES)?;
    let lines = padded(new, lines, 1, &steps * step)?;
    let split = new.reshape(lines, [&panels, &LINES.into(), &steps, &step.into()])?;
    let ordered = new.transpose(split, &[0, 2, 1, 3])?;
    let ordered = copied(new, ordered);
    let elements = steps * LINES * step;
    let dtype = new[ordered].dtype;
    let all = new.primitive(Op::Reshape, vec![ordered], dtype, vec![&panels * &elements]);
    let shape = vec![panels, elements.clone()];
    let rows = |axis| Some((0, if axis == 0 { elements.clone() } else { Dim::ONE }));
    new.view(all, IndexMap::new(&shape, vec![Dim::ZERO], rows), shape)
}

/// The gather `index`, from the `panels` that its table has become.
fn gather(old: &OldGraph, new: &mut Rewriter, index: usize, panels: Value) -> Result<Value> {
    let node = &old[index];
    let Op::Gather { map, .. } = &node.op else { unreachable!("only a gather has a table") };
    let table = &old[old.input(index, 0)];
    let pick = |new: &mut Rewriter, vector: Value, indices: Value| {
        let op = Op::Gather { axis: 0, map: IndexMap::along(&node.shape, 1, |_| None) };
        let dtype = new[vector].dtype;
        new.primitive(op, vec![vector, indices], dtype, node.shape.clone())
    };
    // This checks the indices against the table, and counts them from its start.
    let indices = new.value(old.input(index, 1));
    let all_lines = new.iota(&table.shape[0])?;
    let lines = pick(new, all_lines, indices);

    let all_places = new.iota(&table.shape[1])?;
    let all_places = new.spread(all_places, 1, &table.shape)?;
    let places = new.view(all_places, map.clone(), node.shape.clone())?;
    let pitch = new[panels].shape[1].clone();
    let step = Panels::step(table.dtype) as i64;
    let positions = new.map([lines, places], |[line, place]| {
        let within_step = place & (step - 1);
        (line / LINES * &pitch + line % LINES * step) + (place - within_step) * LINES + within_step
    })?;
    let all = new[panels].inputs[0];
    Ok(pick(new, all, positions))
}

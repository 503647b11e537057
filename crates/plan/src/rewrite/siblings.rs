//! Makes one product of those that multiply the same input by different weights, such as a
//! transformer's queries, keys and values, or the branches of a convolutional cell.
//!
//! ```text
//! x × A + a  -> q                               .-> columns 0..n   -> q
//! x × B + b  -> k      x × [A B C] + [a b c] ---+-> columns n..2n  -> k
//! x × C + c  -> v                               '-> columns 2n..3n -> v
//! ```
//!
//! Each product brings its epilogue along. Where those differ, the column picks among them.
//!
//! Two products whose results only meet in maps, as a gate and its partner do, are merged if they may have
//! few rows. Their columns alternate, so that the block which has one also has the other.

use std::collections::HashSet;
use std::ops::Range;

use streamloom_device_api::{DeviceInfo, Dialect};
use streamloom_graph::rewrite::{OldGraph, Rewriter};
use streamloom_graph::{
    BinaryOp, DType, Dim, Formula, Graph, IndexMap, Literal, Op, Result, Term, TermId, Value,
};
use streamloom_kernel::FEW_ROWS;

use super::tensor_core_factors;

/// Each product's columns must be a multiple of this, so that all of them stay aligned.
const ALIGNMENT: i64 = 8;
/// These bound the merged kernel's source: the products in it, and the terms and the vectors of each
/// one's epilogue.
const MOST_BRANCHES: usize = 8;
const MOST_TERMS: usize = 24;
const MOST_VECTORS: usize = 2;
/// How many maps may lie between a product and where it meets its partner.
const MOST_MAPS: usize = 16;

/// How the columns of merged products lie.
#[derive(Clone, Copy, PartialEq)]
enum Order {
    OneAfterAnother,
    Alternating,
}

/// A product, with the maps that follow it and read nothing but constants for each column.
struct Branch {
    product: usize,
    columns: i64,
    /// Leaf 0 is the product, and leaf `i + 1` is `vectors[i]`.
    epilogue: Formula<usize>,
    result: TermId,
    vectors: Vec<usize>,
    /// The node that the epilogue computes.
    last: usize,
}

pub(super) fn merge(graph: &Graph, device: &DeviceInfo) -> Result<Graph> {
    let old = OldGraph::new(graph);
    let mut seen = HashSet::new();
    old.rewrite(|new, index| {
        // All the users of an input are sorted into families when its first product is met.
        if column_axis(&old, index).is_none() || !seen.insert(old.input(index, 0)) {
            return Ok(None);
        }
        let input = old.input(index, 0);
        let mut families: Vec<Vec<Branch>> = Vec::new();
        let branches =
            old.users(input).iter().filter_map(|it| Branch::of(&old, *it, input, device));
        let (stored, inlined): (Vec<_>, Vec<_>) =
            branches.partition(|branch| is_stored_anyway(&old, branch.last));
        if device.dialect == Dialect::Cuda && are_partners(&old, &inlined) {
            merge_family(&old, new, &inlined, Order::Alternating)?;
        }
        for branch in stored {
            let has_room = |family: &&mut Vec<Branch>| family.len() < MOST_BRANCHES;
            let mut recent = families.iter_mut().rev().take(MOST_BRANCHES).filter(has_room);
            match recent.find(|family| family.iter().all(|it| it.is_like(&branch, &old))) {
                Some(family) => family.push(branch),
                None => families.push(vec![branch]),
            }
        }
        for family in families.iter().filter(|family| family.len() > 1) {
            merge_family(&old, new, family, Order::OneAfterAnother)?;
        }
        Ok(None)
    })
}

/// The axis of a product's columns or a convolution's filters: in its result, and in its weights.
fn column_axis(old: &OldGraph, index: usize) -> Option<[usize; 2]> {
    match old[index].op {
        Op::MatMul => Some([old[index].shape.len() - 1; 2]),
        Op::CodedMatMul(_) => Some([old[index].shape.len() - 1, 0]),
        Op::Conv { groups: 1, .. } => Some([1, 0]),
        _ => None,
    }
}

/// The positions of the inputs that hold a product's weights: one, or the parts of coded ones.
fn weight_positions(old: &OldGraph, product: usize) -> Range<usize> {
    1..if matches!(old[product].op, Op::CodedMatMul(_)) { old[product].inputs.len() } else { 2 }
}

/// The axes of a product's weights along which they are not just repeated.
fn weight_axes(old: &OldGraph, product: usize) -> Range<usize> {
    let rank = old[old.input(product, 1)].shape.len();
    if old[product].op == Op::MatMul { rank - 2..rank } else { 0..rank }
}

/// Whether the weights at `position` are a constant that serves nothing else.
fn has_own_weights(old: &OldGraph, product: usize, position: usize) -> bool {
    let weights = old.input(product, position);
    let own = weight_axes(old, product);
    old.constant_view(weights).is_some_and(|(source, map)| {
        old.uses(weights) == 1
            && old.uses(source) == 1
            && !old.is_shared(source)
            && (0..own.start).all(|axis| map.step(axis).is_none())
            && old[weights].shape[own].iter().all(|size| size.constant().is_some())
    })
}

impl Branch {
    fn of(old: &OldGraph, product: usize, input: usize, device: &DeviceInfo) -> Option<Self> {
        let node = &old[product];
        let [axis, _] = column_axis(old, product).filter(|_| old.input(product, 0) == input)?;
        // Only where the channels lie last is a slice of the filters as good as a tensor of its own.
        let is_convolution = matches!(node.op, Op::Conv { .. });
        (!is_convolution || tensor_core_factors(node, old.nodes(), device).is_some())
            .then_some(())?;
        let columns = node.shape[axis].constant().filter(|it| *it > 0 && it % ALIGNMENT == 0)?;
        weight_positions(old, product).all(|it| has_own_weights(old, product, it)).then_some(())?;

        let mut epilogue = Formula::default();
        let result = epilogue.push(Term::Leaf(0), node.dtype);
        let mut branch =
            Self { product, columns, epilogue, result, vectors: Vec::new(), last: product };
        while let Some(longer) =
            old.sole_user(branch.last).and_then(|it| branch.through(old, it, axis))
        {
            branch = longer;
        }
        Some(branch)
    }

    /// This branch with one more node in its epilogue.
    fn through(&self, old: &OldGraph, index: usize, axis: usize) -> Option<Self> {
        let Op::Map { formula, result } = &old[index].op else { return None };
        let mut epilogue = self.epilogue.clone();
        let mut vectors = self.vectors.clone();
        let mut leaves = Vec::new();
        for input in old[index].inputs.iter().map(|input| input.index()) {
            let dtype = old[input].dtype;
            leaves.push(match old.literal(input) {
                _ if input == self.last => self.result,
                Some(value) => epilogue.push(Term::Literal(value), dtype),
                None => {
                    let (_, map) = old.constant_view(input)?;
                    let rank = old[input].shape.len();
                    (0..rank).all(|it| it == axis || map.step(it).is_none()).then_some(())?;
                    vectors.push(input);
                    epilogue.push(Term::Leaf(vectors.len()), dtype)
                }
            });
        }
        let result = epilogue.inline(formula, |_, position, _, _| leaves[*position])[result.0];
        (epilogue.terms().len() <= MOST_TERMS && vectors.len() <= MOST_VECTORS).then_some(Self {
            epilogue,
            result,
            vectors,
            last: index,
            ..*self
        })
    }

    fn is_like(&self, other: &Self, old: &OldGraph) -> bool {
        let types = |it: &Self| {
            let inputs = old[it.product].inputs.iter().map(|input| input.index());
            inputs.chain([it.last]).map(|index| old[index].dtype).collect::<Vec<_>>()
        };
        // What follows the weights is what a convolution's padding reads as.
        let padding = |it: &Self| {
            let input = old[it.product].inputs.get(weight_positions(old, it.product).end)?.index();
            Some(old.literal(input).ok_or(input))
        };
        let vector_types_agree =
            self.vectors.iter().zip(&other.vectors).all(|(a, b)| old[*a].dtype == old[*b].dtype);
        old[self.product].op == old[other.product].op
            && types(self) == types(other)
            && padding(self) == padding(other)
            && vector_types_agree
    }
}

/// Whether a value must reach memory, and may lie there with gaps. Otherwise its product could have
/// joined the kernel that uses it, and merging would save no launch.
fn is_stored_anyway(old: &OldGraph, index: usize) -> bool {
    let is_view = |user: &usize| matches!(old[*user].op, Op::View(_));
    let (views, direct): (Vec<usize>, Vec<usize>) =
        old.users(index).iter().copied().partition(is_view);
    let readers = || direct.iter().chain(views.iter().flat_map(|view| old.users(*view)));
    let addresses =
        |user: &usize| old[*user].op.is_core() && !matches!(old[*user].op, Op::Winograd(_));
    let needs_dense = |user: &usize| old[*user].op == Op::Reshape || old[*user].op.is_unfused();
    let is_root = old.is_root(index) || views.iter().any(|view| old.is_root(*view));
    let ways_seen = views.len() + usize::from(!direct.is_empty());
    !is_root && !readers().any(needs_dense) && (ways_seen > 1 || readers().any(addresses))
}

/// Whether these are two products, perhaps of few rows, whose results come to one map by way of maps alone.
fn are_partners(old: &OldGraph, branches: &[Branch]) -> bool {
    let [a, b] = branches else { return false };
    let shape = &old[a.product].shape;
    let rows = Dim::product(&shape[..shape.len() - 1]);
    let maps_after = |branch: &Branch| {
        let mut found = vec![branch.last];
        for next in 0..MOST_MAPS {
            let users = found.get(next).map_or(&[][..], |index| old.users(*index));
            found.extend(users.iter().filter(|user| matches!(old[**user].op, Op::Map { .. })));
        }
        found
    };
    let only_maps_read = |branch: &Branch| {
        let mut users = old.users(branch.last).iter();
        !old.is_root(branch.last) && users.all(|user| matches!(old[*user].op, Op::Map { .. }))
    };
    !matches!(old[a.product].op, Op::Conv { .. })
        && rows.constant().is_none_or(|rows| rows <= FEW_ROWS)
        && a.columns == b.columns
        && a.is_like(b, old)
        && branches.iter().all(only_maps_read)
        && maps_after(a).iter().any(|map| maps_after(b).contains(map))
}

impl Order {
    /// Joins `parts`, which have a column at each place along `axis`.
    fn join(self, new: &mut Rewriter, parts: &[Value], axis: usize) -> Result<Value> {
        if self == Self::OneAfterAnother {
            return new.concat(parts, axis);
        }
        let mut shape = new[parts[0]].shape.clone();
        let mut in_pairs = shape.clone();
        in_pairs.insert(axis + 1, Dim::ONE);
        let parts = parts.iter().map(|part| new.reshape(*part, &in_pairs));
        let parts = parts.collect::<Result<Vec<_>>>()?;
        let joined = new.concat(&parts, axis + 1)?;
        shape[axis] = &shape[axis] * parts.len();
        new.reshape(joined, &shape)
    }

    /// The first column of each branch, and the distance from one of its columns to the next.
    fn columns(self, family: &[Branch]) -> (Vec<i64>, i64) {
        let before = |count: usize| match self {
            Self::OneAfterAnother => family[..count].iter().map(|branch| branch.columns).sum(),
            Self::Alternating => count as i64,
        };
        let step = if self == Self::Alternating { family.len() as i64 } else { 1 };
        ((0..family.len()).map(before).collect(), step)
    }
}

fn merge_family(old: &OldGraph, new: &mut Rewriter, family: &[Branch], order: Order) -> Result<()> {
    let first = family[0].product;
    let [axis, weight_axis] = column_axis(old, first).expect("a branch starts with a product");
    let total: i64 = family.iter().map(|branch| branch.columns).sum();
    let mut shape = old[first].shape.clone();
    shape[axis] = total.into();

    let own = weight_axes(old, first);
    let mut factors = new.inputs(first);
    for position in weight_positions(old, first) {
        let parts = family.iter().map(|branch| {
            let weights = new.value(old.input(branch.product, position));
            new.pick_axes(weights, &own.clone().collect::<Vec<_>>())
        });
        let parts = parts.collect::<Result<Vec<_>>>()?;
        let joined = order.join(new, &parts, weight_axis - own.start)?;
        let mut repeated = old[old.input(first, position)].shape.clone();
        repeated[weight_axis] = total.into();
        let map = IndexMap::along(&repeated, own.len(), |axis| axis.checked_sub(own.start));
        factors[position] = new.view(joined, map, repeated)?;
    }
    let mut inputs =
        vec![new.primitive(old[first].op.clone(), factors, old[first].dtype, shape.clone())];

    for slot in 0..MOST_VECTORS {
        let Some(dtype) = family.iter().find_map(|it| Some(old[*it.vectors.get(slot)?].dtype))
        else {
            break;
        };
        let parts = family.iter().map(|branch| match branch.vectors.get(slot) {
            Some(vector) => {
                let vector = new.value(*vector);
                new.pick_axes(vector, &[axis])
            }
            None => new.filled(Literal::Int(0), dtype, &[branch.columns.into()]),
        });
        let parts = parts.collect::<Result<Vec<_>>>()?;
        let vector = order.join(new, &parts, 0)?;
        inputs.push(new.spread(vector, axis, &shape)?);
    }
    let positions = new.iota(total)?;
    inputs.push(new.spread(positions, axis, &shape)?);
    let merged =
        new.formula(inputs, |formula, leaves| joint_epilogue(family, order, formula, leaves));

    let (firsts, step) = order.columns(family);
    for (branch, first) in family.iter().zip(firsts) {
        let shape = old[branch.last].shape.clone();
        let mut start = vec![Dim::ZERO; shape.len()];
        start[axis] = first.into();
        let step_along = |own| Some((own, Dim::from(if own == axis { step } else { 1 })));
        let map = IndexMap::new(&shape, start, step_along);
        let columns = new.view(merged, map, shape)?;
        new.replace(branch.last, columns)?;
    }
    Ok(())
}

/// The last of the `leaves` is the column. Equal epilogues come down to the same terms.
fn joint_epilogue(
    family: &[Branch],
    order: Order,
    formula: &mut Formula<usize>,
    leaves: &[TermId],
) -> TermId {
    let mut joint: Option<TermId> = None;
    let (firsts, step) = order.columns(family);
    for (branch, start) in family.iter().zip(firsts) {
        let own = formula.inline(&branch.epilogue, |_, leaf, _, _| leaves[*leaf])[branch.result.0];
        joint = Some(match joint.filter(|earlier| *earlier != own) {
            Some(earlier) => {
                let mut column = leaves[leaves.len() - 1];
                if step > 1 {
                    let step = formula.push(Term::Literal(Literal::Int(step)), DType::I32);
                    column = formula.push(Term::Binary(BinaryOp::Rem, column, step), DType::I32);
                }
                let first = formula.push(Term::Literal(Literal::Int(start)), DType::I32);
                let is_earlier =
                    formula.push(Term::Binary(BinaryOp::Less, column, first), DType::Bool);
                formula.push(Term::Select(is_earlier, earlier, own), formula.dtype(own))
            }
            None => own,
        });
    }
    joint.expect("a family has branches")
}

//! Chooses what to fold.

use streamloom_graph::{Dim, Node, Op};

/// A result may have this many elements, or twice as many as its inputs. Beyond that, computing it
/// inside a kernel is cheaper than storing and reading it.
pub(crate) const SMALL: i64 = 1 << 16;
/// A constant of at most this many bytes is no weight, and so what follows from it may be larger: a
/// mask, say, or a table of positions.
const TINY_BYTES: i64 = 2048;
/// How many times larger padding may make a weight. The most that a pass asks is 8 channels for 2.
const MOST_PADDING: i64 = 4;
/// The multiply-adds that all nodes may spend while a model loads, besides a share for each constant element.
const WORK: i64 = 1 << 32;
/// What an element of any other primitive costs, in multiply-adds.
const STEP: i64 = 16;

/// What stands behind a node that can be computed while the model loads.
#[derive(Clone, Copy)]
struct Behind {
    /// The elements that computing it leaves in memory.
    elements: i64,
    /// The bytes that the device holds for it: its own if it is folded, and otherwise its inputs'.
    bytes: i64,
    /// The bytes of the largest constant that it follows from.
    largest: i64,
    is_folded: bool,
}

/// Whether each node depends only on constants, and is worth storing in their place.
///
/// One that would take more bytes than they do is not, but may still be computed on the way to one that is.
pub(crate) fn foldable(nodes: &[Node]) -> Vec<bool> {
    let mut behind: Vec<Option<Behind>> = Vec::with_capacity(nodes.len());
    // A node may be used many times over, so only the constants themselves bound what a file may ask for.
    let constants = nodes.iter().filter(|node| matches!(node.op, Op::Constant(_)));
    let held: i64 = constants.filter_map(|node| Dim::product(&node.shape).constant()).sum();
    let mut work = WORK + 32 * STEP * held;
    let is_per_block = scales_and_zeros(nodes);
    for (index, node) in nodes.iter().enumerate() {
        let inputs = behind_inputs(node, &behind);
        let len = Dim::product(&node.shape).constant().filter(|_| is_static(node, nodes));
        behind.push(len.zip(inputs).and_then(|(len, inputs)| {
            let bytes = len * node.dtype.size() as i64;
            match node.op {
                Op::Constant(_) => {
                    Some(Behind { elements: len, bytes, largest: bytes, is_folded: true })
                }
                Op::View(_) => Some(Behind { bytes: bytes.min(inputs.bytes), ..inputs }),
                _ => {
                    let cost = depth(node, nodes).saturating_mul(len);
                    if len > SMALL.max(2 * inputs.elements.min(held)) || cost > work {
                        return None;
                    }
                    work -= cost;
                    let is_padding =
                        pads(node, nodes) && (len <= SMALL || bytes / MOST_PADDING <= inputs.bytes);
                    let is_slight =
                        is_padding || is_per_block[index] || inputs.largest <= TINY_BYTES;
                    let is_folded = bytes <= inputs.bytes || is_slight;
                    let bytes = if is_folded { bytes } else { inputs.bytes };
                    Some(Behind { elements: len, bytes, largest: inputs.largest, is_folded })
                }
            }
        }));
    }
    behind.iter().map(|it| it.is_some_and(|it| it.is_folded)).collect()
}

/// Whether each node holds the scales or the zeros of coded weights, which are few beside those.
fn scales_and_zeros(nodes: &[Node]) -> Vec<bool> {
    let mut found = vec![false; nodes.len()];
    for (index, node) in nodes.iter().enumerate().rev() {
        match node.op {
            Op::CodedMatMul(_) => node.inputs[2..].iter().for_each(|it| found[it.index()] = true),
            Op::View(_) if found[index] => found[node.inputs[0].index()] = true,
            _ => {}
        }
    }
    found
}

/// What stands behind all the inputs of `node` together, each counted once.
fn behind_inputs(node: &Node, behind: &[Option<Behind>]) -> Option<Behind> {
    let mut total = Behind { elements: 0, bytes: 0, largest: 0, is_folded: true };
    let mut inputs: Vec<usize> = node.inputs.iter().map(|input| input.index()).collect();
    inputs.sort_unstable();
    for uses in inputs.chunk_by(|a, b| a == b) {
        let input = behind[uses[0]]?;
        total.elements += input.elements * uses.len() as i64;
        total.bytes = total.bytes.saturating_add(input.bytes);
        total.largest = total.largest.max(input.largest);
        total.is_folded &= input.is_folded;
    }
    Some(total)
}

/// Whether `node` joins one repeated element to something else, as a pass does to align a weight's rows.
fn pads(node: &Node, nodes: &[Node]) -> bool {
    let is_filling = |part: &Node| {
        matches!(part.op, Op::View(_)) && Dim::product(&nodes[part.inputs[0].index()].shape) == 1
    };
    matches!(node.op, Op::Concat(_)) && node.inputs.iter().any(|it| is_filling(&nodes[it.index()]))
}

fn is_static(node: &Node, nodes: &[Node]) -> bool {
    // The host multiplies by codes and by 8-bit integers only once a pass has put them in panels.
    if node.op.is_core()
        && nodes[node.inputs[node.inputs.len().min(2) - 1].index()].dtype.size() == 1
    {
        return false;
    }
    let mut symbolic = false;
    node.for_each_symbol(&mut |_| symbolic = true);
    !symbolic && !node.op.is_opaque()
}

/// What each element of a static node costs, in multiply-adds.
fn depth(node: &Node, nodes: &[Node]) -> i64 {
    let shape = |position: usize| &nodes[node.inputs[position].index()].shape;
    let depth = match &node.op {
        Op::MatMul => shape(0)[shape(0).len() - 1].clone(),
        Op::Conv { .. } => Dim::product(&shape(1)[1..]),
        Op::Pool { windows, .. } => {
            windows.iter().fold(Dim::from(STEP), |taps, window| taps * window.size)
        }
        Op::Reduce { axes, .. } => {
            axes.iter().fold(STEP.into(), |len, axis| len * &shape(0)[*axis])
        }
        _ => STEP.into(),
    };
    depth.constant().unwrap_or(i64::MAX)
}

//! Replaces parts of a graph by others that compute the same thing faster on one device.
//!
//! Each rewrite goes by structure and by kinds of shapes, after constants are folded and providers have
//! taken their nodes.

mod affine;
mod attention;
mod filters;

use bytes::Bytes;
use streamloom_device_api::DeviceInfo;
use streamloom_graph::{DType, Dim, Node, Op, Signature, Value};

/// A graph that is being rewritten. New nodes go at the end, whatever uses them.
struct Patch<'a> {
    nodes: &'a mut Vec<Node>,
    /// How many times each of the original nodes is used by one that matters, or is a root.
    uses: Vec<usize>,
    /// The first such user of each.
    users: Vec<Option<usize>>,
}

/// Rewrites what `roots` depend on, and moves those to their new positions.
pub(crate) fn rewrite(
    nodes: &mut Vec<Node>,
    roots: &mut [usize],
    signature: &Signature,
    device: &DeviceInfo,
) {
    let count = nodes.len();
    let mut patch = Patch { nodes, uses: vec![0; count], users: vec![None; count] };
    roots.iter().for_each(|root| patch.uses[*root] += 1);
    for index in (0..count).rev() {
        if patch.uses[index] > 0 {
            for input in patch.nodes[index].inputs.iter().map(|input| input.index()) {
                (patch.uses[input], patch.users[input]) = (patch.uses[input] + 1, Some(index));
            }
        }
    }
    for index in 0..count {
        match patch.nodes[index] {
            _ if patch.uses[index] == 0 => {}
            Node { op: Op::Conv { .. }, dtype: DType::F32, .. } => {
                filters::prepare(&mut patch, index, device)
            }
            Node { op: Op::MatMul, dtype: DType::F32, .. } => {
                _ = attention::fuse(&mut patch, index, signature, device)
            }
            _ => {}
        }
    }
    if nodes.len() > count {
        new_nodes_first(nodes, count, roots);
    }
}

/// New nodes are constants and views of them, so they can come before all the others.
fn new_nodes_first(nodes: &mut [Node], old: usize, roots: &mut [usize]) {
    let (count, added) = (nodes.len(), nodes.len() - old);
    nodes.rotate_right(added);
    for input in nodes.iter_mut().flat_map(|node| &mut node.inputs) {
        *input = Value::at((input.index() + added) % count);
    }
    roots.iter_mut().for_each(|root| *root += added);
}

impl Patch<'_> {
    fn input(&self, index: usize, position: usize) -> usize {
        self.nodes[index].inputs[position].index()
    }

    /// The one node that uses `index`, if it uses it once and nothing else does.
    fn sole_user(&self, index: usize) -> Option<usize> {
        self.users[index].filter(|_| self.uses[index] == 1)
    }

    /// Adds a float32 node that is named after `like`.
    fn add(&mut self, like: usize, op: Op, inputs: Vec<Value>, shape: Vec<Dim>) -> Value {
        let name = self.nodes[like].name.clone();
        self.nodes.push(Node { name, op, inputs, dtype: DType::F32, shape });
        Value::at(self.nodes.len() - 1)
    }

    fn constant(&mut self, like: usize, shape: Vec<Dim>, values: Vec<f32>) -> Value {
        self.add(like, Op::Constant(Bytes::from_owner(Floats(values))), Vec::new(), shape)
    }
}

struct Floats(Vec<f32>);

impl AsRef<[u8]> for Floats {
    fn as_ref(&self) -> &[u8] {
        bytemuck::cast_slice(&self.0)
    }
}

/// The elements of a float32 constant.
fn floats(bytes: &[u8]) -> impl ExactSizeIterator<Item = f32> {
    bytes.as_chunks().0.iter().map(|bytes| f32::from_le_bytes(*bytes))
}

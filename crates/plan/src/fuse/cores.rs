//! Which group may take in a product, convolution, pool or attention, and the maps that round its result.

use streamloom_device_api::DeviceInfo;
use streamloom_graph::{DType, IndexMap, Node, Op};
use streamloom_kernel::tensor_core_type;

use super::group::Group;

pub(super) struct Cores<'g> {
    nodes: &'g [Node],
    device: &'g DeviceInfo,
    /// For each node, the core or reduction from which it follows through float32 maps and views.
    origins: Vec<Option<usize>>,
}

impl<'g> Cores<'g> {
    pub fn new(nodes: &'g [Node], device: &'g DeviceInfo) -> Self {
        let mut origins: Vec<Option<usize>> = Vec::with_capacity(nodes.len());
        for (index, node) in nodes.iter().enumerate() {
            let wide = node.inputs.iter().filter(|input| nodes[input.index()].dtype == DType::F32);
            origins.push(match node.op {
                Op::Map { .. } | Op::View(_) => {
                    wide.filter_map(|input| origins[input.index()]).max()
                }
                Op::Reduce { .. } => Some(index),
                ref op => op.is_core().then_some(index),
            });
        }
        Self { nodes, device, origins }
    }

    /// Whether `group` has room for `core`, whose result it sees through `map`.
    pub fn has_room(&self, group: &Group, core: usize, map: &IndexMap) -> bool {
        group.core.is_none() && (group.rows.is_empty() || self.can_normalize(group, core, map))
    }

    /// A product on tensor cores can be followed by reductions along its rows, if every point is stored.
    fn can_normalize(&self, group: &Group, core: usize, map: &IndexMap) -> bool {
        let node = &self.nodes[core];
        let stored = || [0, 1].map(|at| self.nodes[node.inputs[at].index()].dtype);
        node.op == Op::MatMul
            && tensor_core_type(self.device, &stored()).is_some()
            && group.shape == node.shape
            && group.shape == self.nodes[group.source].shape
            && group.rows == [node.shape.len() - 1]
            && *map == IndexMap::identity(&node.shape)
    }

    /// Whether `index` rounds a float32 result that `group` could not take in. It then belongs to that
    /// result's kernel, so that 16 bits reach memory and not 32.
    pub fn rounds_another_kernel(&self, group: &Group, index: usize, map: &IndexMap) -> bool {
        let node = &self.nodes[index];
        match self.origins[index].filter(|_| node.dtype.is_half()) {
            None => false,
            Some(origin) if matches!(self.nodes[origin].op, Op::Reduce { .. }) => {
                group.core.is_some()
            }
            Some(core) => {
                !self.has_room(group, core, map) || map.inverse(&group.shape, &node.shape).is_none()
            }
        }
    }
}

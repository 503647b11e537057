//! A graph made ready for a device: all the work that no shape changes.

use std::any::Any;
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use streamloom_device_api::{ByteRange, DeviceInfo, SlotId};
use streamloom_graph::{Bindings, DType, Dim, Error, Graph, Op, Signature};
use streamloom_kernel::{Builtin, Lowering, Resized};
use streamloom_pack::Pack;

use crate::error::at_node;
use crate::fuse::{Body, FusedGraph, UnfusedNode, fuse};
use crate::lending::Lending;
use crate::lengths::binding_len;
use crate::{FindResident, Result, Staging, WeightSlot, Winners, weights};

#[derive(Debug)]
pub(crate) struct PreparedGraph {
    pub device: Arc<DeviceInfo>,
    pub signature: Signature,
    pub graph: FusedGraph,
    /// One for each kernel. Equal kernels, such as those of repeated layers, share their variants.
    pub kernels: Vec<PreparedKernel>,
    /// The size of each slot that outlives a run: the weights, and then one for each variable.
    pub weight_slots: Vec<u64>,
    /// The place of each buffer that lies in those, and of each variable.
    pub constants: Vec<Option<ByteRange>>,
    pub variables: Vec<ByteRange>,
    pub lending: Lending,
}

impl PreparedGraph {
    /// Fuses a graph that has been rewritten, lays out its weights, and lowers its kernels. Also returns
    /// what the weight slots must hold.
    pub fn new(
        rewritten: Graph,
        device: &DeviceInfo,
        find: FindResident,
    ) -> Result<(Self, Vec<WeightSlot>)> {
        let assigned = rewritten.assigned_variables();
        let mut graph = fuse(rewritten.nodes(), &rewritten.results(), &assigned, device);
        let mut signature = rewritten.into_signature();
        share_sizes(&mut graph, &mut signature);

        let (weights, mut constants) = weights::pack(&mut graph, &device.limits, find)?;
        let mut weight_slots: Vec<u64> = weights.iter().map(|slot| slot.bytes).collect();
        let mut variables = Vec::new();
        for variable in &signature.variables {
            let slot = SlotId(Staging::SLOTS + weight_slots.len() as u32);
            variables.push(ByteRange {
                slot,
                offset: 0,
                len: binding_len(variable.initial.as_bytes().len() as u64),
            });
            weight_slots.extend(variables.last().map(|place| place.len));
        }
        for (place, buffer) in constants.iter_mut().zip(&graph.buffers) {
            *place = place.or(buffer.variable.map(|variable| variables[variable]));
        }

        let device = Arc::new(device.clone());
        let mut alone = HashMap::new();
        let mut bundled = HashMap::new();
        let mut kernels = Vec::with_capacity(graph.kernels.len());
        for kernel in &graph.kernels {
            let prepared = match &kernel.body {
                Body::Unfused(site) => PreparedKernel::of_unfused(site, &device),
                Body::Fused(it) => shared(alone.entry(it), || Lowering::new(it, device.clone())),
                Body::Bundle(it) => {
                    shared(bundled.entry(it), || Lowering::of_bundle(it, device.clone()))
                }
            };
            kernels.push(prepared.map_err(at_node(&kernel.label))?);
        }
        let lending = Lending::of(&graph, &constants);
        Ok((
            Self { device, signature, graph, kernels, weight_slots, constants, variables, lending },
            weights,
        ))
    }
}

/// The lowering in `entry`, which `lower` makes if it is the first of its kind.
fn shared<K>(
    entry: Entry<K, Arc<Lowering>>,
    lower: impl FnOnce() -> streamloom_graph::Result<Lowering>,
) -> streamloom_graph::Result<PreparedKernel> {
    Ok(PreparedKernel::Generated(match entry {
        Entry::Occupied(known) => known.get().clone(),
        Entry::Vacant(new) => new.insert(Arc::new(lower()?)).clone(),
    }))
}

/// Makes equal sizes one object. A run in a range evaluates those of every layer, and does so with cold
/// caches, where following each one's own pointers would take most of the time.
fn share_sizes(graph: &mut FusedGraph, signature: &mut Signature) {
    let lens = graph.buffers.iter_mut().map(|buffer| &mut buffer.len);
    let parts = graph.kernels.iter_mut().flat_map(|it| it.reads.iter_mut().chain(&mut it.writes));
    let parts =
        parts.flat_map(|(_, it)| [&mut it.offset, &mut it.len, &mut it.count, &mut it.stride]);
    let ports = signature.inputs.iter_mut().chain(&mut signature.outputs);
    let sizes = lens.chain(parts).chain(ports.flat_map(|port| &mut port.shape));
    let mut seen = HashMap::new();
    for size in sizes.filter(|size| size.constant().is_none()) {
        *size = seen.entry(size.clone()).or_insert_with(|| size.clone()).clone();
    }
}

/// A kernel made ready for a device. Every kind is resized for a shape, and then launched, the same way.
#[derive(Debug)]
pub(crate) enum PreparedKernel {
    Generated(Arc<Lowering>),
    Pack(Pack, Arc<UnfusedNode>),
    Builtin(Box<Builtin>, Arc<UnfusedNode>),
}

impl PreparedKernel {
    fn of_unfused(
        site: &Arc<UnfusedNode>,
        device: &Arc<DeviceInfo>,
    ) -> streamloom_graph::Result<Self> {
        if let Op::Call(call) = &site.op {
            // The graph knows a pack only by its interface.
            let pack = (&*call.pack as &dyn Any).downcast_ref::<Pack>().ok_or_else(|| {
                Error::Unsupported(format!("kernel `{}` is not a pack", call.pack.name()))
            })?;
            pack.check(device)?;
            return Ok(Self::Pack(pack.clone(), site.clone()));
        }
        let builtin = Builtin::new(&site.op, site.inputs[0].0, device.clone())?;
        Ok(Self::Builtin(builtin.into(), site.clone()))
    }

    /// `bytes` holds the size of each operand's buffer.
    pub fn resize(
        &self,
        device: &DeviceInfo,
        bindings: &Bindings,
        bytes: &[u64],
        winners: &Winners,
    ) -> streamloom_graph::Result<Resized> {
        let sizes =
            |tensors: &[(DType, Vec<Dim>)]| -> streamloom_graph::Result<Vec<(DType, Vec<usize>)>> {
                let shape = |dims: &[Dim]| {
                    dims.iter()
                        .map(|dim| Ok(dim.eval(bindings)? as usize))
                        .collect::<streamloom_graph::Result<_>>()
                };
                tensors.iter().map(|(dtype, dims)| Ok((*dtype, shape(dims)?))).collect()
            };
        match self {
            Self::Generated(lowering) if winners.is_empty() => lowering.resize(bindings, bytes),
            Self::Generated(lowering) => {
                lowering.resize_with(bindings, bytes, winners.get(&lowering.class(bindings)?))
            }
            Self::Pack(pack, site) => {
                pack.resize(device, &sizes(&site.inputs)?, &sizes(&site.outputs)?)
            }
            Self::Builtin(builtin, site) => {
                builtin.resize(&sizes(&site.inputs)?, &sizes(&site.outputs)?[0].1)
            }
        }
    }
}

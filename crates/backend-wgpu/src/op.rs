//! wgpu's part in lowering commands: the objects that they name, and their encoding.

use streamloom_device_api::check::Signature;
use streamloom_device_api::lowering::{self, Lowering};
use streamloom_device_api::{Command, Limits, Position, Program, Resources, Result};

use crate::context::{Context, driver_error};
use crate::timer::Stamp;
use crate::{WgpuDevice, WgpuKernel, WgpuMemory, memory};

pub(crate) type Op = lowering::Op<Context>;
pub(crate) type Span = lowering::Span<WgpuMemory>;

pub(crate) struct BoundPipeline {
    pipeline: wgpu::ComputePipeline,
    bindings: wgpu::BindGroup,
}

impl Lowering for Context {
    type Memory = WgpuMemory;
    type Kernel = WgpuKernel;
    type Bound = BoundPipeline;
    type Stamp = Stamp;

    fn limits(&self) -> &Limits {
        &self.info.limits
    }

    fn check_memory(&self, memory: &WgpuMemory) -> Result<()> {
        self.owns(memory.context(), "the memory")
    }

    fn signature<'k>(&self, kernel: &'k WgpuKernel) -> Result<&'k Signature> {
        self.owns(&kernel.0.context, "a kernel")?;
        Ok(&kernel.0.signature)
    }

    fn bind(&self, kernel: &WgpuKernel, buffers: &[Span]) -> Result<BoundPipeline> {
        let entry =
            |(binding, span)| wgpu::BindGroupEntry { binding, resource: memory::binding(span) };
        let descriptor = wgpu::BindGroupDescriptor {
            label: Some(kernel.0.signature.name()),
            layout: &kernel.0.bindings,
            entries: &Vec::from_iter((0..).zip(buffers).map(entry)),
        };
        let bindings = self.catch(|| self.device.create_bind_group(&descriptor), driver_error)?;
        Ok(BoundPipeline { pipeline: kernel.0.pipeline.clone(), bindings })
    }
}

/// The commands of all of a program's streams as one list, whose order stands in for the events.
pub(crate) fn order(program: &Program) -> Result<Vec<Position>> {
    let mut order = program.issue_order()?;
    order.retain(|at| !matches!(program.command(*at), Command::Record(_) | Command::Wait(_)));
    Ok(order)
}

/// The op of each of the commands at `positions`.
pub(crate) fn lower(
    context: &Context,
    program: &Program,
    positions: &[Position],
    resources: &Resources<'_, WgpuDevice>,
) -> Result<Vec<Op>> {
    context.check()?;
    resources.check(program)?;
    positions.iter().map(|at| Op::command(context, program.command(*at), resources)).collect()
}

/// Writes `ops` into `encoder`. Consecutive dispatches share a pass.
pub(crate) fn encode<'a>(encoder: &mut wgpu::CommandEncoder, ops: impl Iterator<Item = &'a Op>) {
    let mut ops = ops.peekable();
    while let Some(op) = ops.next() {
        match op {
            Op::Dispatch(first) => {
                let mut pass = encoder.begin_compute_pass(&Default::default());
                encode_dispatch(&mut pass, first);
                while let Some(Op::Dispatch(next)) = ops.next_if(|op| matches!(op, Op::Dispatch(_)))
                {
                    encode_dispatch(&mut pass, next);
                }
            }
            Op::Copy { to: Span { len: 0, .. }, .. } | Op::FillZero(Span { len: 0, .. }) => {}
            Op::Copy { from, to } => {
                let source = from.memory.raw();
                encoder.copy_buffer_to_buffer(
                    source,
                    from.offset,
                    to.memory.raw(),
                    to.offset,
                    to.len,
                );
            }
            Op::FillZero(span) => {
                encoder.clear_buffer(span.memory.raw(), span.offset, Some(span.len))
            }
            // The edge of a pass is the one place where every adapter with timestamps takes them.
            Op::Stamp(Stamp { queries, index }) => {
                encoder.begin_compute_pass(&wgpu::ComputePassDescriptor {
                    label: None,
                    timestamp_writes: Some(wgpu::ComputePassTimestampWrites {
                        query_set: queries,
                        beginning_of_pass_write_index: None,
                        end_of_pass_write_index: Some(*index),
                    }),
                });
            }
            // wgpu places the barriers itself.
            Op::Barrier => {}
        }
    }
}

fn encode_dispatch(pass: &mut wgpu::ComputePass<'_>, dispatch: &lowering::Dispatch<Context>) {
    pass.set_pipeline(&dispatch.bound.pipeline);
    pass.set_bind_group(0, &dispatch.bound.bindings, &[]);
    if !dispatch.scalars.is_empty() {
        pass.set_immediates(0, &dispatch.scalars);
    }
    let [x, y, z] = dispatch.grid;
    pass.dispatch_workgroups(x, y, z);
}

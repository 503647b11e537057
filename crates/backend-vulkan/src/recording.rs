//! A command buffer, with the descriptor sets and the objects that its commands use.

use std::sync::Arc;

use ash::vk::{self, AccessFlags as Access, PipelineStageFlags};
use streamloom_device_api::{Memory, MemoryKind, Result};

use crate::context::Context;
use crate::memory::WIDEST_ELEMENT;
use crate::op::{Dispatch, Op, Span};
use crate::timer::Stamp;

/// It has pools of its own, so that threads record without a lock. Whoever submits it holds it
/// until that work is done.
pub(crate) struct Recording {
    pub(crate) commands: vk::CommandBuffer,
    context: Arc<Context>,
    command_pool: vk::CommandPool,
    descriptor_pool: vk::DescriptorPool,
    /// The sets and the descriptors that the pool has room for.
    room: [u32; 2],
    ops: Vec<Op>,
    /// One for each dispatch among the ops.
    sets: Vec<vk::DescriptorSet>,
}

impl Recording {
    /// One with no commands yet.
    pub(crate) fn new(context: &Arc<Context>) -> Result<Self> {
        let info = vk::CommandPoolCreateInfo::default().queue_family_index(context.physical.family);
        // SAFETY: the device has queues of this family.
        let pool = unsafe { context.device.create_command_pool(&info, None) };
        let mut recording = Self {
            commands: vk::CommandBuffer::null(),
            context: context.clone(),
            command_pool: context.outcome("vkCreateCommandPool", pool)?,
            descriptor_pool: vk::DescriptorPool::null(),
            room: [0; 2],
            ops: Vec::new(),
            sets: Vec::new(),
        };
        let info = vk::CommandBufferAllocateInfo::default()
            .command_pool(recording.command_pool)
            .command_buffer_count(1);
        // SAFETY: no other thread knows the pool.
        let buffers = unsafe { context.device.allocate_command_buffers(&info) };
        recording.commands = context.outcome("vkAllocateCommandBuffers", buffers)?[0];
        Ok(recording)
    }

    /// Forgets the commands, and keeps the pools.
    ///
    /// # Safety
    ///
    /// It is not in flight.
    pub(crate) unsafe fn cleared(mut self) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe {
            self.reset_commands()?;
            self.reset_sets()?;
        }
        self.ops.clear();
        Ok(self)
    }

    /// # Safety
    ///
    /// It is not in flight.
    unsafe fn reset_commands(&mut self) -> Result<()> {
        let device = &self.context.device;
        // SAFETY: the caller's promise.
        let reset = unsafe { device.reset_command_pool(self.command_pool, Default::default()) };
        self.context.outcome("vkResetCommandPool", reset)
    }

    /// # Safety
    ///
    /// The command buffer has been reset.
    unsafe fn reset_sets(&mut self) -> Result<()> {
        self.sets.clear();
        if self.descriptor_pool == vk::DescriptorPool::null() {
            return Ok(());
        }
        let device = &self.context.device;
        // SAFETY: only that command buffer used the sets.
        let reset =
            unsafe { device.reset_descriptor_pool(self.descriptor_pool, Default::default()) };
        self.context.outcome("vkResetDescriptorPool", reset)
    }

    /// Records `ops`, which are this device's, into a recording that is new or cleared.
    pub(crate) fn of(mut self, ops: Vec<Op>, usage: vk::CommandBufferUsageFlags) -> Result<Self> {
        self.ops = ops;
        self.bind()?;
        self.record(usage).map(|()| self)
    }

    pub(crate) fn ops(&self) -> &[Op] {
        &self.ops
    }

    /// Puts other ops at some positions, which ascend, and records them all again.
    ///
    /// # Safety
    ///
    /// It is not in flight.
    pub(crate) unsafe fn replace(
        &mut self,
        replacements: Vec<(usize, Op)>,
        usage: vk::CommandBufferUsageFlags,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.reset_commands() }?;
        let layout = |op: &Op| as_dispatch(op).map(|it| it.bound.bindings);
        let mut sets_suit = true;
        let mut replaced = Vec::new();
        for (index, op) in replacements {
            sets_suit &= layout(&op) == layout(&self.ops[index]);
            self.ops[index] = op;
            replaced.push(index);
        }
        if sets_suit {
            self.write_sets(|index| replaced.binary_search(&index).is_ok());
        } else {
            // SAFETY: the commands were reset above.
            unsafe { self.reset_sets() }?;
            self.bind()?;
        }
        self.record(usage)
    }

    /// Writes the ops into the command buffer, which has none.
    fn record(&mut self, usage: vk::CommandBufferUsageFlags) -> Result<()> {
        let context = &self.context;
        let device = &self.context.device;
        let info = vk::CommandBufferBeginInfo::default().flags(usage);
        // SAFETY: the buffer has no commands, and this call owns its pool.
        let begun = unsafe { device.begin_command_buffer(self.commands, &info) };
        context.outcome("vkBeginCommandBuffer", begun)?;
        // SAFETY: the buffer has just been begun.
        let ended = unsafe {
            self.encode(&self.sets);
            device.end_command_buffer(self.commands)
        };
        context.outcome("vkEndCommandBuffer", ended)
    }

    /// Makes a descriptor set for each dispatch. They are written once, so a replay only binds them.
    fn bind(&mut self) -> Result<()> {
        let dispatches = self.ops.iter().filter_map(as_dispatch);
        let layouts = Vec::from_iter(dispatches.clone().map(|it| it.bound.bindings));
        if layouts.is_empty() {
            return Ok(());
        }
        let descriptors: usize = dispatches.map(|it| it.buffers.len()).sum();
        self.reserve(layouts.len() as u32, descriptors.max(1) as u32)?;
        let info = vk::DescriptorSetAllocateInfo::default()
            .descriptor_pool(self.descriptor_pool)
            .set_layouts(&layouts);
        // SAFETY: this call owns the pool, and the dispatches hold the layouts.
        let sets = unsafe { self.context.device.allocate_descriptor_sets(&info) };
        self.sets = self.context.outcome("vkAllocateDescriptorSets", sets)?;
        self.write_sets(|_| true);
        Ok(())
    }

    /// Points the sets of the dispatches at some positions to their buffers. The command buffer is empty.
    fn write_sets(&mut self, is_wanted: impl Fn(usize) -> bool) {
        let dispatches =
            self.ops.iter().enumerate().filter_map(|(at, op)| Some((at, as_dispatch(op)?)));
        let mut places = Vec::new();
        for ((_, dispatch), set) in dispatches.zip(&self.sets).filter(|((at, _), _)| is_wanted(*at))
        {
            places.extend((0..).zip(&dispatch.buffers).map(|(at, span)| (*set, at, binding(span))));
        }
        let writes = Vec::from_iter(places.iter().map(|(set, binding, buffer)| {
            vk::WriteDescriptorSet::default()
                .dst_set(*set)
                .dst_binding(*binding)
                .descriptor_type(vk::DescriptorType::STORAGE_BUFFER)
                .buffer_info(std::slice::from_ref(buffer))
        }));
        // SAFETY: no command uses the sets, and each launch was checked against its kernel and the limits.
        unsafe { self.context.device.update_descriptor_sets(&writes, &[]) };
    }

    /// Replaces the pool, which is empty, if it is too small.
    fn reserve(&mut self, sets: u32, descriptors: u32) -> Result<()> {
        if sets <= self.room[0] && descriptors <= self.room[1] {
            return Ok(());
        }
        let room = [sets.max(self.room[0]), descriptors.max(self.room[1])];
        let sizes = [vk::DescriptorPoolSize {
            ty: vk::DescriptorType::STORAGE_BUFFER,
            descriptor_count: room[1],
        }];
        let info = vk::DescriptorPoolCreateInfo::default().max_sets(room[0]).pool_sizes(&sizes);
        // SAFETY: neither count is zero.
        let pool = unsafe { self.context.device.create_descriptor_pool(&info, None) };
        let pool = self.context.outcome("vkCreateDescriptorPool", pool)?;
        // SAFETY: the old pool has no sets, or is null.
        unsafe { self.context.device.destroy_descriptor_pool(self.descriptor_pool, None) };
        self.descriptor_pool = pool;
        self.room = room;
        Ok(())
    }

    /// # Safety
    ///
    /// The command buffer has been begun, and `sets` are those of the dispatches.
    unsafe fn encode(&self, sets: &[vk::DescriptorSet]) {
        let device = &self.context.device;
        let commands = self.commands;
        let mut sets = sets.chunks(1);
        let mut previous = None;
        let mut downloads = false;
        // SAFETY: the caller's promise. Each span is whole words inside a buffer that has the usage,
        // a copy's two are of different buffers, and the recording holds all that is named.
        unsafe {
            for op in &self.ops {
                match op {
                    Op::Dispatch(dispatch) => {
                        self.dispatch(dispatch, sets.next().unwrap_or_default(), previous);
                        previous = Some(dispatch);
                    }
                    Op::Copy { to: Span { len: 0, .. }, .. }
                    | Op::FillZero(Span { len: 0, .. }) => {}
                    Op::Copy { from, to } => {
                        let region = vk::BufferCopy {
                            src_offset: from.offset,
                            dst_offset: to.offset,
                            size: to.len,
                        };
                        device.cmd_copy_buffer(
                            commands,
                            from.memory.raw(),
                            to.memory.raw(),
                            &[region],
                        );
                        downloads |= to.memory.kind() == MemoryKind::Download;
                    }
                    Op::FillZero(span) => {
                        device.cmd_fill_buffer(
                            commands,
                            span.memory.raw(),
                            span.offset,
                            span.len,
                            0,
                        );
                    }
                    Op::Stamp(Stamp { queries, index }) => {
                        device.cmd_reset_query_pool(commands, queries.raw, *index, 1);
                        device.cmd_write_timestamp(
                            commands,
                            PipelineStageFlags::BOTTOM_OF_PIPE,
                            queries.raw,
                            *index,
                        );
                    }
                    Op::Barrier => self.barrier(
                        PipelineStageFlags::COMPUTE_SHADER | PipelineStageFlags::TRANSFER,
                        Access::SHADER_READ
                            | Access::SHADER_WRITE
                            | Access::TRANSFER_READ
                            | Access::TRANSFER_WRITE,
                    ),
                }
            }
            // A semaphore alone does not make the device's writes visible to the host.
            if downloads {
                self.barrier(PipelineStageFlags::HOST, Access::HOST_READ);
            }
        }
    }

    /// Sets only the state that differs from that of the `previous` dispatch.
    ///
    /// # Safety
    ///
    /// The command buffer has been begun, and `set` is the one of `dispatch`.
    unsafe fn dispatch(
        &self,
        dispatch: &Dispatch,
        set: &[vk::DescriptorSet],
        previous: Option<&Dispatch>,
    ) {
        let Dispatch { bound: pipeline, scalars, grid: [x, y, z], .. } = dispatch;
        let device = &self.context.device;
        let commands = self.commands;
        let point = vk::PipelineBindPoint::COMPUTE;
        let stage = vk::ShaderStageFlags::COMPUTE;
        let sibling = previous.filter(|previous| Arc::ptr_eq(&previous.bound, pipeline));
        // SAFETY: the caller's promise, and the launch was checked against its kernel and the limits.
        unsafe {
            if sibling.is_none() {
                device.cmd_bind_pipeline(commands, point, pipeline.raw);
            }
            if !scalars.is_empty() && sibling.is_none_or(|sibling| sibling.scalars != *scalars) {
                device.cmd_push_constants(commands, pipeline.layout, stage, 0, scalars);
            }
            device.cmd_bind_descriptor_sets(commands, point, pipeline.layout, 0, set, &[]);
            device.cmd_dispatch(commands, *x, *y, *z);
        }
    }

    /// Makes `accesses` in the stages `later` follow all earlier kernels, copies and fills.
    ///
    /// # Safety
    ///
    /// The command buffer has been begun, and the stages make such accesses.
    unsafe fn barrier(&self, later: PipelineStageFlags, accesses: Access) {
        let earlier = PipelineStageFlags::COMPUTE_SHADER | PipelineStageFlags::TRANSFER;
        let flags = Default::default();
        let memory = [vk::MemoryBarrier::default()
            .src_access_mask(Access::SHADER_WRITE | Access::TRANSFER_WRITE)
            .dst_access_mask(accesses)];
        let device = &self.context.device;
        // SAFETY: the caller's promise.
        unsafe {
            device.cmd_pipeline_barrier(self.commands, earlier, later, flags, &memory, &[], &[])
        };
    }
}

fn as_dispatch(op: &Op) -> Option<&Dispatch> {
    if let Op::Dispatch(dispatch) = op { Some(dispatch) } else { None }
}

/// `span`, whose offset is aligned, as a kernel argument.
fn binding(span: &Span) -> vk::DescriptorBufferInfo {
    let range = span.len.max(WIDEST_ELEMENT);
    vk::DescriptorBufferInfo { buffer: span.memory.raw(), offset: span.offset, range }
}

impl Drop for Recording {
    fn drop(&mut self) {
        // SAFETY: it is not in flight, since a stream would hold it.
        unsafe {
            self.context.device.destroy_command_pool(self.command_pool, None);
            self.context.device.destroy_descriptor_pool(self.descriptor_pool, None);
        }
    }
}

//! WGSL to compute pipelines.

use std::cell::OnceCell;
use std::sync::Arc;

use streamloom_device_api::check::Signature;
use streamloom_device_api::wgsl::Shader;
use streamloom_device_api::{Error, Kernel, Result};

use crate::context::Context;

/// A kernel compiled by a [`WgpuDevice`](crate::WgpuDevice).
#[derive(Clone, Debug)]
pub struct WgpuKernel(pub(crate) Arc<Pipeline>);

#[derive(Debug)]
pub(crate) struct Pipeline {
    pub(crate) pipeline: wgpu::ComputePipeline,
    pub(crate) bindings: wgpu::BindGroupLayout,
    pub(crate) signature: Signature,
    pub(crate) context: Arc<Context>,
}

impl WgpuKernel {
    pub(crate) fn compile(context: &Arc<Context>, kernel: &Kernel) -> Result<Self> {
        let shader = Shader::parse(kernel, &context.info.limits)?;
        if context.takes_spirv() {
            // SAFETY: the SPIR-V is this kernel's.
            return unsafe { Self::load(context, kernel, &shader.spirv()?) };
        }
        let descriptor = wgpu::ShaderModuleDescriptor {
            label: Some(&kernel.name),
            source: wgpu::ShaderSource::Wgsl(shader.source.into()),
        };
        let checks = wgpu::ShaderRuntimeChecks::unchecked();
        // SAFETY: the module runs only through `Stream::launch`, whose caller promises that the
        // kernel is well behaved.
        Self::new(context, kernel, || unsafe {
            context.device.create_shader_module_trusted(descriptor, checks)
        })
    }

    /// # Safety
    ///
    /// `spirv` is what [`Shader::spirv`] gives for this kernel and device.
    pub(crate) unsafe fn load(
        context: &Arc<Context>,
        kernel: &Kernel,
        spirv: &[u8],
    ) -> Result<Self> {
        let name = kernel.name.as_str().into();
        let workgroup_size = kernel.block.into();
        let descriptor = wgpu::ShaderModuleDescriptorPassthrough {
            label: Some(&kernel.name),
            entry_points: vec![wgpu::PassthroughShaderEntryPoint { name, workgroup_size }].into(),
            spirv: Some(spirv.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect()),
            ..Default::default()
        };
        // SAFETY: naga validated the module, and its interface was checked against the kernel.
        Self::new(context, kernel, || unsafe {
            context.device.create_shader_module_passthrough(descriptor)
        })
    }

    fn new(
        context: &Arc<Context>,
        kernel: &Kernel,
        module: impl FnOnce() -> wgpu::ShaderModule,
    ) -> Result<Self> {
        let name = &kernel.name;
        let device = &context.device;
        let signature = Signature::of(kernel, &context.info.limits)?;
        let shader = OnceCell::new();
        let create = || {
            let module = shader.get_or_init(module);
            let bindings = bindings(device, kernel.buffers);
            let layout = device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
                label: None,
                bind_group_layouts: &[Some(&bindings)],
                immediate_size: 4 * kernel.scalars,
            });
            let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
                label: Some(name),
                layout: Some(&layout),
                module,
                entry_point: Some(name),
                compilation_options: wgpu::PipelineCompilationOptions {
                    zero_initialize_workgroup_memory: false,
                    ..Default::default()
                },
                cache: None,
            });
            (pipeline, bindings)
        };
        let blame = |error: wgpu::Error| {
            // wgpu keeps the compiler's messages out of its error.
            let log = shader.get().and_then(messages).unwrap_or_else(|| error.to_string());
            Error::Compile { kernel: name.clone(), log }
        };
        let (pipeline, bindings) = context.catch(create, blame)?;
        Ok(Self(Arc::new(Pipeline { pipeline, bindings, signature, context: context.clone() })))
    }
}

fn messages(module: &wgpu::ShaderModule) -> Option<String> {
    let messages = pollster::block_on(module.get_compilation_info()).messages.into_iter();
    let errors = messages.filter(|entry| entry.message_type == wgpu::CompilationMessageType::Error);
    errors.map(|entry| entry.message).reduce(|log, message| log + "\n" + &message)
}

/// The layout is spelled out, since a derived one would drop the buffers that a shader does not
/// use. All are writable, since wgpu refuses one buffer bound both ways, even at disjoint ranges.
fn bindings(device: &wgpu::Device, buffers: u32) -> wgpu::BindGroupLayout {
    let entry = |binding| wgpu::BindGroupLayoutEntry {
        binding,
        visibility: wgpu::ShaderStages::COMPUTE,
        ty: wgpu::BindingType::Buffer {
            ty: wgpu::BufferBindingType::Storage { read_only: false },
            has_dynamic_offset: false,
            min_binding_size: None,
        },
        count: None,
    };
    let entries: Vec<_> = (0..buffers).map(entry).collect();
    device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor {
        label: None,
        entries: &entries,
    })
}

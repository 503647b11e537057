//! SPIR-V to compute pipelines, and the form in which both are kept between processes.

use std::ffi::CString;
use std::fmt;
use std::sync::Arc;

use ash::vk;
use streamloom_device_api::check::Signature;
use streamloom_device_api::lowering::Lowering;
use streamloom_device_api::{Error, Kernel, Result};

use crate::context::Context;

/// A kernel compiled by a [`VulkanDevice`](crate::VulkanDevice).
#[derive(Clone)]
pub struct VulkanKernel(pub(crate) Arc<Pipeline>);

pub(crate) struct Pipeline {
    pub(crate) raw: vk::Pipeline,
    pub(crate) layout: vk::PipelineLayout,
    pub(crate) bindings: vk::DescriptorSetLayout,
    pub(crate) signature: Signature,
    pub(crate) context: Arc<Context>,
}

impl VulkanKernel {
    /// # Safety
    ///
    /// `spirv` is what [`Shader::spirv`](streamloom_device_api::wgsl::Shader::spirv) gives for this kernel and
    /// device, and `cache` is this device's.
    pub(crate) unsafe fn new(
        context: &Arc<Context>,
        kernel: &Kernel,
        spirv: &[u8],
        cache: Option<&PipelineCache<'_>>,
    ) -> Result<Self> {
        context.check()?;
        let device = &context.device;
        let compute = vk::ShaderStageFlags::COMPUTE;
        let rejected = |log| Error::Compile { kernel: kernel.name.clone(), log };
        let name = CString::new(&*kernel.name).map_err(|error| rejected(error.to_string()))?;
        // Null handles may be destroyed, so an early return drops whatever has been made.
        let mut pipeline = Pipeline {
            raw: vk::Pipeline::null(),
            layout: vk::PipelineLayout::null(),
            bindings: vk::DescriptorSetLayout::null(),
            signature: Signature::of(kernel, context.limits())?,
            context: context.clone(),
        };

        let buffer = vk::DescriptorSetLayoutBinding::default()
            .descriptor_type(vk::DescriptorType::STORAGE_BUFFER)
            .descriptor_count(1)
            .stage_flags(compute);
        let buffers = Vec::from_iter((0..kernel.buffers).map(|index| buffer.binding(index)));
        let info = vk::DescriptorSetLayoutCreateInfo::default().bindings(&buffers);
        // SAFETY: the signature is within the device's limits.
        let bindings = unsafe { device.create_descriptor_set_layout(&info, None) };
        pipeline.bindings = context.outcome("vkCreateDescriptorSetLayout", bindings)?;

        let scalars =
            vk::PushConstantRange::default().stage_flags(compute).size(4 * kernel.scalars);
        let info = vk::PipelineLayoutCreateInfo::default()
            .set_layouts(std::slice::from_ref(&pipeline.bindings))
            .push_constant_ranges(if kernel.scalars > 0 {
                std::slice::from_ref(&scalars)
            } else {
                &[]
            });
        // SAFETY: as above.
        let layout = unsafe { device.create_pipeline_layout(&info, None) };
        pipeline.layout = context.outcome("vkCreatePipelineLayout", layout)?;

        let words = Vec::from_iter(spirv.as_chunks().0.iter().copied().map(u32::from_le_bytes));
        let info = vk::ShaderModuleCreateInfo::default().code(&words);
        // SAFETY: naga validated the module, for the features that the device was opened with.
        let module = unsafe { device.create_shader_module(&info, None) };
        let module = context.outcome("vkCreateShaderModule", module)?;
        let stage =
            vk::PipelineShaderStageCreateInfo::default().stage(compute).module(module).name(&name);
        let info = vk::ComputePipelineCreateInfo::default().stage(stage).layout(pipeline.layout);
        let cache = cache.map_or(vk::PipelineCache::null(), |cache| cache.raw);
        // SAFETY: the module's interface was checked against the kernel, from which the layout is
        // made. A pipeline does not need its module.
        let made = unsafe {
            let made = device.create_compute_pipelines(cache, &[info], None);
            device.destroy_shader_module(module, None);
            made.map(|pipelines| pipelines[0]).map_err(|(_, code)| code)
        };
        pipeline.raw =
            context.outcome("vkCreateComputePipelines", made).map_err(|error| match error {
                Error::Driver(log) => rejected(log),
                lost => lost,
            })?;
        Ok(Self(Arc::new(pipeline)))
    }
}

impl fmt::Debug for VulkanKernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "VulkanKernel({})", self.0.signature.name())
    }
}

impl Drop for Pipeline {
    fn drop(&mut self) {
        let device = &self.context.device;
        // SAFETY: each recording that uses the pipeline holds it, and is held while in flight.
        unsafe {
            device.destroy_pipeline(self.raw, None);
            device.destroy_pipeline_layout(self.layout, None);
            device.destroy_descriptor_set_layout(self.bindings, None);
        }
    }
}

/// The driver's machine code for one kernel.
pub(crate) struct PipelineCache<'a> {
    raw: vk::PipelineCache,
    context: &'a Context,
}

impl<'a> PipelineCache<'a> {
    /// # Safety
    ///
    /// `contents` is empty, or came from [`contents`](Self::contents).
    pub(crate) unsafe fn new(context: &'a Context, contents: &[u8]) -> Result<Self> {
        let info = vk::PipelineCacheCreateInfo::default().initial_data(contents);
        // SAFETY: the caller's promise. A driver ignores what another driver wrote.
        let raw = unsafe { context.device.create_pipeline_cache(&info, None) };
        Ok(Self { raw: context.outcome("vkCreatePipelineCache", raw)?, context })
    }

    pub(crate) fn contents(&self) -> Result<Vec<u8>> {
        // SAFETY: the cache is live.
        let contents = unsafe { self.context.device.get_pipeline_cache_data(self.raw) };
        self.context.outcome("vkGetPipelineCacheData", contents)
    }
}

impl Drop for PipelineCache<'_> {
    fn drop(&mut self) {
        // SAFETY: a pipeline does not need the cache that it was made with.
        unsafe { self.context.device.destroy_pipeline_cache(self.raw, None) };
    }
}

/// What the kernel cache keeps of a kernel.
pub(crate) struct Translation<'a> {
    pub(crate) spirv: &'a [u8],
    /// The contents of a [`PipelineCache`], or nothing.
    pub(crate) cache: &'a [u8],
}

impl<'a> Translation<'a> {
    pub(crate) fn to_bytes(&self) -> Vec<u8> {
        [&(self.spirv.len() as u64).to_le_bytes(), self.spirv, self.cache].concat()
    }

    pub(crate) fn from_bytes(bytes: &'a [u8]) -> Option<Self> {
        let (len, rest) = bytes.split_first_chunk()?;
        let (spirv, cache) = rest.split_at_checked(u64::from_le_bytes(*len).try_into().ok()?)?;
        Some(Self { spirv, cache })
    }
}

//! Checks WGSL against what its kernel declares, and translates it to SPIR-V, with naga.

mod strict_floats;

use std::error::Error as _;

use naga::back::{pipeline_constants, spv};
use naga::proc::{BoundsCheckPolicies, BoundsCheckPolicy};
use naga::valid::{Capabilities, ModuleInfo, ValidationFlags, Validator};
use naga::{AddressSpace, Module, ShaderStage, StorageAccess};

use crate::check::Signature;
use crate::{Code, Error, Kernel, Limits, Result};

/// A valid module that holds only the kernel's entry point.
pub struct Shader<'a> {
    /// The WGSL that it was parsed from.
    pub source: &'a str,
    name: &'a str,
    module: Module,
    info: ModuleInfo,
    int64: bool,
    float64: bool,
    float_controls: bool,
}

/// Everything but the source and the signature that decides whether a kernel is accepted, and its
/// SPIR-V. It must change whenever the options in this file do.
pub fn toolchain(kernel: &Kernel, limits: &Limits) -> String {
    let block = kernel.block;
    let int64 = limits.int64;
    let shared = limits.max_shared_bytes;
    let float64 = limits.float64;
    let float_controls = limits.float_controls;
    format!(
        "naga 31 to SPIR-V 1.0, unchecked, no contraction, float controls {float_controls}, \
         int64 {int64}, float64 {float64}, shared {shared}, block {block:?}"
    )
}

impl<'a> Shader<'a> {
    /// Parses `kernel`, and checks it against its own signature and against `limits`.
    pub fn parse(kernel: &'a Kernel, limits: &Limits) -> Result<Self> {
        let name = &kernel.name;
        let Code::Wgsl(source) = &kernel.code else {
            return Err(Error::Unsupported(format!("kernel `{name}` is not written in WGSL")));
        };
        Signature::of(kernel, limits)?;
        let parse = || {
            let module =
                naga::front::wgsl::parse_str(source).map_err(|it| it.emit_to_string(source))?;
            let mut capabilities = Capabilities::IMMEDIATES;
            capabilities.set(Capabilities::SHADER_INT64, limits.int64);
            capabilities.set(Capabilities::FLOAT64, limits.float64);
            let info = Validator::new(ValidationFlags::all(), capabilities).validate(&module);
            let info = info.map_err(|error| error.emit_to_string(source))?;
            let entry = module.entry_points.iter().find(|entry| entry.name == *name);
            if entry.is_none_or(|entry| entry.stage != ShaderStage::Compute) {
                return Err(format!("it has no `@compute` function called `{name}`"));
            }
            let entry = Some((ShaderStage::Compute, name.as_str()));
            let (module, info) =
                pipeline_constants::process_overrides(&module, &info, entry, &Default::default())
                    .map_err(|error| error.to_string())?;
            let module = module.into_owned();
            let info = info.into_owned();
            let shader = Self {
                source,
                name,
                module,
                info,
                int64: limits.int64,
                float64: limits.float64,
                float_controls: limits.float_controls,
            };
            shader.check_interface(kernel, limits).map(|()| shader)
        };
        parse().map_err(|log| Error::Compile { kernel: name.clone(), log })
    }

    /// A driver that is handed SPIR-V checks none of this, and never knows the block that was meant.
    fn check_interface(&self, kernel: &Kernel, limits: &Limits) -> Result<(), String> {
        let Kernel { block, buffers, scalars, .. } = *kernel;
        let entries = &self.module.entry_points;
        let index = entries.iter().position(|entry| entry.name == self.name).unwrap_or_default();
        let declared = entries[index].workgroup_size;
        let uses = self.info.get_entry_point(index);
        if declared != block {
            return Err(format!("its workgroup size is {declared:?}, but its block is {block:?}"));
        }
        let globals = self.module.global_variables.iter();
        let mut shared = 0;
        for (_, global) in globals.filter(|(handle, _)| !uses[*handle].is_empty()) {
            let name = global.name.as_deref().unwrap_or_default();
            let bytes = self.module.types[global.ty].inner.size(self.module.to_ctx());
            let is_passed = global.binding.is_some_and(|at| at.group == 0 && at.binding < buffers);
            match global.space {
                AddressSpace::Private => {}
                AddressSpace::WorkGroup => shared += u64::from(bytes).next_multiple_of(16),
                AddressSpace::Immediate if bytes == 4 * scalars => {}
                AddressSpace::Immediate => {
                    let passed = 4 * scalars;
                    return Err(format!(
                        "`{name}` has {bytes} bytes, but the scalars have {passed}"
                    ));
                }
                AddressSpace::Storage { access }
                    if is_passed && access.contains(StorageAccess::STORE) => {}
                _ => {
                    return Err(format!(
                        "`{name}` must be a `var<storage, read_write>` of group 0, with a binding below {buffers}"
                    ));
                }
            }
        }
        match limits.max_shared_bytes.into() {
            limit if shared <= limit => Ok(()),
            limit => Err(format!(
                "it has {shared} bytes of workgroup memory, but the device allows {limit}"
            )),
        }
    }

    /// SPIR-V for a Vulkan device with the limits that it was parsed for, as little-endian words.
    pub fn spirv(&self) -> Result<Vec<u8>> {
        let int64 = self.int64.then_some(spv::Capability::Int64);
        let unchecked = BoundsCheckPolicy::Unchecked;
        let options = spv::Options {
            lang_version: (1, 0),
            flags: spv::WriterFlags::empty(),
            capabilities: Some(
                [spv::Capability::Shader, spv::Capability::Matrix]
                    .into_iter()
                    .chain(int64)
                    .chain(self.float64.then_some(spv::Capability::Float64))
                    .collect(),
            ),
            bounds_check_policies: BoundsCheckPolicies {
                index: unchecked,
                buffer: unchecked,
                ..Default::default()
            },
            zero_initialize_workgroup_memory: spv::ZeroInitializeWorkgroupMemoryMode::None,
            force_loop_bounding: false,
            emit_int_div_checks: false,
            ..Default::default()
        };
        let entry = spv::PipelineOptions {
            shader_stage: ShaderStage::Compute,
            entry_point: self.name.into(),
        };
        let words =
            spv::write_vec(&self.module, &self.info, &options, Some(&entry)).map_err(|error| {
                let cause = error.source().map_or(String::new(), |cause| format!(": {cause}"));
                Error::Compile { kernel: self.name.into(), log: format!("{error}{cause}") }
            })?;
        let words = strict_floats::require(&words, self.float_controls);
        Ok(words.into_iter().flat_map(u32::to_le_bytes).collect())
    }
}

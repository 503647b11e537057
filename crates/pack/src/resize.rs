//! From a pack and one shape to a launch: the variant, the geometry and the arguments.

use std::sync::Arc;

use streamloom_device_api::{Code, DeviceInfo, Dialect, Kernel, Parameter};
use streamloom_graph::{DType, Dim, Error, Literal, Result, show_shape};
use streamloom_kernel::{Cost, LaunchWork, Resized, SizedLaunch, Use};

use crate::expr::Names;
use crate::fault::{Checked, at, ensure, within};
use crate::geometry::{Geometry, Room, at_most, count};
use crate::host::{HostLaunch, Passed};
use crate::variant::{Argument, CheckedVariant, Integer};
use crate::{Access, Pack};

type Shaped = (DType, Vec<usize>);

impl Pack {
    /// Checks that the pack has code for `device`.
    #[doc(hidden)]
    pub fn check(&self, device: &DeviceInfo) -> Result<()> {
        if self.variants(device).next().is_some() {
            return Ok(());
        }
        let code = match device.dialect {
            Dialect::Cuda => "CUDA C, PTX or cubin",
            Dialect::Wgsl => "WGSL",
            Dialect::Host => "host function",
            _ => "code",
        };
        let name = &self.definition.name;
        let backend = device.backend;
        Err(Error::Unsupported(format!("pack `{name}` has no {code} for the {backend} backend")))
    }

    /// Checks the shapes against the pack's own, and gives the launch for them, if there is any work.
    ///
    /// Operands are numbered inputs, then outputs, then scratch; all are dense and start their buffer.
    /// An input that is updated in place is reached only through its output's number.
    #[doc(hidden)]
    pub fn resize(
        &self,
        device: &DeviceInfo,
        inputs: &[Shaped],
        outputs: &[Shaped],
    ) -> Result<Resized> {
        self.check(device)?;
        let resize = || {
            let mut names = self.bind(inputs, outputs).map_err(Error::Invalid)?;
            if outputs.iter().all(|(_, shape)| shape.contains(&0)) {
                return Ok(Resized::default());
            }
            let room = Room::of(device);
            room.describe(&mut names);
            let variant = self.choose(device, &names)?;
            let launch = |geometry| {
                self.launch(device, &room, variant, geometry, [inputs, outputs].concat())
            };
            let resized = Geometry::solve(variant, &names, &room).and_then(launch);
            resized.map_err(within(format_args!("variant `{}`", variant.name)))
        };
        resize().map_err(|error| self.blame(error))
    }

    fn variants(&self, device: &DeviceInfo) -> impl Iterator<Item = &CheckedVariant> {
        self.definition.variants.iter().filter(|variant| match device.dialect {
            Dialect::Host => variant.host.is_some() || self.host.is_some(),
            dialect => variant.code(dialect).is_some(),
        })
    }

    fn bind(&self, inputs: &[Shaped], outputs: &[Shaped]) -> Checked<Names<i64>> {
        let interface = &self.definition.interface;
        let dims = |shape: &[usize]| shape.iter().copied().map(Dim::from).collect::<Vec<_>>();
        let inputs: Vec<_> = inputs.iter().map(|(dtype, shape)| (*dtype, dims(shape))).collect();
        let (names, shapes) = interface.bind(&self.values, &inputs)?;
        ensure!(
            outputs.len() == shapes.len(),
            "it has {} outputs, not {}",
            shapes.len(),
            outputs.len()
        );
        for ((output, expected), (dtype, shape)) in
            interface.outputs.iter().zip(shapes).zip(outputs)
        {
            let name = &output.operand.name;
            let wanted = output.operand.dtype;
            ensure!(
                (wanted, &expected) == (*dtype, &dims(shape)),
                "output `{name}` is {wanted}{}, not {dtype}{}",
                show_shape(&expected),
                show_shape(shape)
            );
        }
        Ok(Names(
            names.0.into_iter().filter_map(|(name, dim)| Some((name, dim.constant()?))).collect(),
        ))
    }

    fn choose(&self, device: &DeviceInfo, names: &Names<i64>) -> Result<&CheckedVariant> {
        for variant in self.variants(device) {
            let holds = variant.when.as_ref().map_or(Ok(1), |when| when.eval(names));
            let fault = |why| Error::Invalid(format!("variant `{}`: `when`: {why}", variant.name));
            if holds.map_err(fault)? != 0 {
                return Ok(variant);
            }
        }
        let own = names.0.iter().filter(|(name, _)| !name.starts_with("device."));
        let own: Vec<_> = own.map(|(name, value)| format!("{name} = {value}")).collect();
        let backend = device.backend;
        let own = show_shape(&own);
        Err(Error::Unsupported(format!("no variant for the {backend} backend accepts {own}")))
    }

    fn launch(
        &self,
        device: &DeviceInfo,
        room: &Room,
        variant: &CheckedVariant,
        geometry: Geometry,
        mut shapes: Vec<Shaped>,
    ) -> Result<Resized> {
        let interface = &self.definition.interface;
        let grid = geometry.grid;
        let block = geometry.block;
        if grid.contains(&0) {
            let mut outputs = interface.outputs.iter().zip(&shapes[interface.inputs.len()..]);
            return match outputs
                .find(|(it, (_, shape))| it.access == Access::Write && !shape.contains(&0))
            {
                None => Ok(Resized::default()),
                Some((output, _)) => Err(Error::Invalid(format!(
                    "the grid is empty, so nothing writes `{}`",
                    output.operand.name
                ))),
            };
        }
        if block.contains(&0) {
            return Err(Error::Invalid(format!("the `block` {block:?} has no threads")));
        }
        let first_scratch = shapes.len();
        shapes
            .extend(variant.workspaces.iter().map(|it| it.dtype).zip(geometry.workspaces.clone()));
        let operands: Vec<_> = interface.operands().chain(&variant.workspaces).collect();
        let bytes = |index: usize| {
            room.bytes(&operands[index].name, operands[index].dtype.size(), &shapes[index].1)
        };
        let Arguments { buffers, scalars, parameters } = self
            .arguments(variant, &geometry.names, &shapes)
            .map_err(at("`arguments`"))
            .map_err(Error::Invalid)?;
        at_most(buffers.len() as u64, room.limits.max_bindings.into(), "buffers")?;
        at_most(scalars.len() as u64, room.limits.max_scalars.into(), "words of scalars")?;
        let sizes = buffers.iter().map(|&index| bytes(index)).collect::<Result<Vec<_>>>()?;
        let passed = buffers.iter().zip(&sizes).map(|(&index, &bytes)| Passed {
            name: operands[index].name.clone(),
            dtype: operands[index].dtype,
            len: bytes as usize / operands[index].dtype.size(),
            writable: index >= interface.inputs.len(),
        });
        let passed: Vec<_> = passed.collect();
        let flops = match &variant.flops {
            Some(flops) => count("flops", flops, &geometry.names)? as f64,
            None => passed.iter().map(|it| it.len).max().unwrap_or(0) as f64,
        };

        let new = |code, block| {
            Kernel::new(&variant.entry, code, block, buffers.len() as u32, scalars.len() as u32)
        };
        let kernel =
            match (variant.code(device.dialect), variant.host.as_ref().or(self.host.as_ref())) {
                (Some(code), _) => Kernel {
                    // WGSL declares its workgroup memory, from a constant if need be.
                    shared_bytes: if device.dialect == Dialect::Cuda {
                        geometry.shared_bytes
                    } else {
                        0
                    },
                    parameters: Some(parameters.into()),
                    ..new(
                        variant.with_constants(code, &geometry.names).map_err(Error::Invalid)?,
                        block,
                    )
                },
                (None, Some(function)) => {
                    let function = function.clone();
                    let launch = HostLaunch {
                        function,
                        variant: variant.name.clone(),
                        names: geometry.names,
                        block,
                        floats: self.floats(),
                        buffers: passed,
                    };
                    new(Code::Host(Arc::new(launch)), [1; 3])
                }
                (None, None) => unreachable!("only variants with code for the device are chosen"),
            };
        let [blocks, threads] = [grid, kernel.block].map(|it| it.map(f64::from).iter().product());
        let cost = Cost {
            flops,
            bytes: sizes.iter().sum::<u64>() as f64,
            blocks,
            threads: blocks * threads,
            ..Cost::default()
        };
        let uses = buffers.iter().map(|&operand| self.usage(operand)).collect();
        let work = LaunchWork::Kernel { kernel: Arc::new(kernel), grid, scalars };
        let scratch = (first_scratch..shapes.len()).map(bytes).collect::<Result<_>>()?;
        Ok(Resized { scratch, launches: vec![SizedLaunch { work, uses, cost, indirect: None }] })
    }

    fn floats(&self) -> Names<f64> {
        let scalars = self.definition.interface.scalars.iter().zip(&*self.values);
        let floats = scalars.filter_map(|(scalar, value)| match value {
            Some(value @ Literal::Float(_)) => Some((scalar.name.clone(), value.as_f64())),
            _ => None,
        });
        Names(floats.collect())
    }

    fn usage(&self, operand: usize) -> Use {
        let interface = &self.definition.interface;
        let mut usage = Use::new(operand);
        let Some(index) = operand.checked_sub(interface.inputs.len()) else {
            usage.reads = true;
            return usage;
        };
        match interface.outputs.get(index).map(|output| (output.access, output.from)) {
            // A workspace needs nothing that was there, whatever the code then reads back.
            None | Some((Access::Write, _)) => usage.writes = true,
            Some((Access::Atomic, None)) => usage.atomic = true,
            // Atomic updates of an input are ordered like writes: they need not commute with its maker's.
            Some(_) => (usage.reads, usage.writes) = (true, true),
        }
        usage
    }

    fn arguments(
        &self,
        variant: &CheckedVariant,
        names: &Names<i64>,
        shapes: &[Shaped],
    ) -> Checked<Arguments> {
        let mut all = Arguments::default();
        let float = |index: usize| self.values[index].map_or(f64::NAN, Literal::as_f64);
        for argument in &variant.arguments {
            match argument {
                Argument::Buffer(operand, layout) => {
                    all.buffers.push(*operand);
                    all.parameters.push(Parameter::Buffer);
                    let Some(layout) = layout else { continue };
                    let shape = &shapes[*operand].1;
                    let product = |sizes: &[usize]| {
                        sizes.iter().fold(1_i128, |it, &size| it.saturating_mul(size as i128))
                    };
                    let strides = (1..=shape.len()).map(|axis| product(&shape[axis..]));
                    for value in shape.iter().map(|&size| size as i128).chain(strides) {
                        all.integer(*layout, value).map_err(at("a size or a stride"))?;
                    }
                }
                Argument::Integer(kind, expr) => all
                    .integer(*kind, expr.eval(names)?.into())
                    .map_err(at(format_args!("`{}`", expr.text())))?,
                Argument::F32(index) => {
                    let value = float(*index);
                    let name = &self.definition.interface.scalars[*index].name;
                    ensure!(
                        (value as f32).is_finite() == value.is_finite(),
                        "`{name}`: {value:e} does not fit in f32"
                    );
                    all.push((value as f32).to_bits().into(), 32);
                }
                Argument::F64(index) => all.push(float(*index).to_bits(), 64),
            }
        }
        Ok(all)
    }
}

#[derive(Default)]
struct Arguments {
    /// Operand numbers.
    buffers: Vec<usize>,
    scalars: Vec<u32>,
    parameters: Vec<Parameter>,
}

impl Arguments {
    fn integer(&mut self, Integer { signed, bits }: Integer, value: i128) -> Checked<()> {
        let (letter, least) = if signed { ('i', -1 << (bits - 1)) } else { ('u', 0) };
        ensure!(
            (least..least + (1 << bits)).contains(&value),
            "{value} does not fit in {letter}{bits}"
        );
        self.push(value as u64, bits);
        Ok(())
    }

    fn push(&mut self, value: u64, bits: u32) {
        self.scalars.extend(&[value as u32, (value >> 32) as u32][..bits as usize / 32]);
        self.parameters.push(if bits == 32 { Parameter::Bits32 } else { Parameter::Bits64 });
    }
}

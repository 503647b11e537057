//! Compiling and launching.

use std::sync::Arc;

use streamloom_device_api::{
    Code, Device, Dialect, Error, Event, HostBuffer, HostKernel, Kernel, MemoryKind, Slice, Stream,
};

use crate::rig::words;
use crate::{Outcome, Rig, Sample, mixed};

pub(super) fn limits_are_coherent<D: Device>(rig: Rig<D>) -> Outcome {
    let limits = &rig.device.info().limits;
    let rates = &rig.device.info().rates;
    assert!(limits.alignment.is_power_of_two() && limits.alignment >= 16, "{limits:?}");
    assert!(limits.max_binding <= limits.max_allocation, "{limits:?}");
    assert!(limits.compute_units > 0 && limits.units_per_kernel > 0, "{limits:?}");
    for rate in [rates.flops_per_us, rates.bytes_per_us, rates.transfer_bytes_per_us] {
        assert!(rate.is_finite() && rate > 0.0, "{rates:?}");
    }
    Ok(())
}

pub(super) fn every_block_runs_once<D: Device>(rig: Rig<D>) -> Outcome {
    let census = rig.compile(Sample::Census)?;
    let mut stream = rig.device.create_stream()?;
    let unused = rig.device.allocate(MemoryKind::Device, 1)?;
    let counts = rig.blank(60)?;
    // SAFETY: there is a count for each block, and one stream orders everything.
    unsafe {
        stream.fill_zero(Slice::whole(&counts))?;
        for _ in 0..50 {
            stream.launch(&census, [3, 4, 5], &[&unused, &counts].map(Slice::whole), &[])?;
        }
    }
    assert_eq!(rig.download(&mut stream, &counts)?, Vec::from_iter((1..=60).map(|i| 50 * i)));
    Ok(())
}

pub(super) fn ranges_of_one_allocation<D: Device>(rig: Rig<D>) -> Outcome {
    let mix = rig.compile(Sample::Mix)?;
    let mut stream = rig.device.create_stream()?;
    let step = rig.device.info().limits.alignment;
    let mut expected = words(1, step as u32);
    let arena = rig.upload(&mut stream, &expected)?;
    let buffers = [Slice::new(&arena, step, 12)?, Slice::new(&arena, 3 * step, 12)?];
    // SAFETY: each range holds three words, and they are apart.
    unsafe { stream.launch(&mix, [1; 3], &buffers, &[3, 1, u32::MAX]) }?;
    let step = step as usize / 4;
    for i in 0..3 {
        expected[3 * step + i] = mixed(expected[step + i], 1, u32::MAX);
    }
    assert_eq!(rig.download(&mut stream, &arena)?, expected);
    Ok(())
}

pub(super) fn int64_is_exact<D: Device>(rig: Rig<D>) -> Outcome {
    let square = rig.compile(Sample::Square)?;
    let mut stream = rig.device.create_stream()?;
    let halves = |value: i64| [value as u32, (value >> 32) as u32];
    let values = rig.upload(&mut stream, &halves(-3_000_000_019))?;
    // SAFETY: the buffer holds one value.
    unsafe { stream.launch(&square, [1; 3], &[Slice::whole(&values)], &[1]) }?;
    assert_eq!(rig.download(&mut stream, &values)?, halves(3_000_000_019 * 3_000_000_019));
    Ok(())
}

/// A host kernel from a function.
struct Function(unsafe fn([u32; 3], &[HostBuffer], &[u32]));

impl HostKernel for Function {
    unsafe fn run(&self, block: [u32; 3], buffers: &[HostBuffer], scalars: &[u32]) {
        // SAFETY: the caller's promise.
        unsafe { self.0(block, buffers, scalars) }
    }
}

/// A kernel that writes its last scalar, plus `i`, to the start of each buffer `i`.
fn wide_kernel(dialect: Dialect, buffers: u32, scalars: u32) -> Kernel {
    let each = |count, text: &dyn Fn(u32) -> String| (0..count).map(text).collect::<Vec<_>>();
    let last = scalars - 1;
    let code = match dialect {
        Dialect::Cuda => Code::Cuda(Arc::from(format!(
            "extern \"C\" __global__ void wide({}, {}) {{ {} }}",
            each(buffers, &|i| format!("unsigned* b{i}")).join(", "),
            each(scalars, &|i| format!("unsigned s{i}")).join(", "),
            each(buffers, &|i| format!("*b{i} = s{last} + {i};")).concat(),
        ))),
        Dialect::Wgsl => Code::Wgsl(Arc::from(format!(
            "{} struct S {{ {} }} var<immediate> s: S; @compute @workgroup_size(1) fn wide() {{ {} }}",
            each(buffers, &|i| {
                format!("@group(0) @binding({i}) var<storage, read_write> b{i}: array<u32>;")
            })
            .concat(),
            each(scalars, &|i| format!("s{i}: u32")).join(", "),
            each(buffers, &|i| format!("b{i}[0] = s.s{last} + {i};")).concat(),
        ))),
        _ => Code::Host(Arc::new(Function(|_, buffers, scalars| {
            for (buffer, value) in buffers.iter().zip(scalars[scalars.len() - 1]..) {
                // SAFETY: each buffer is an aligned word, and there is one block.
                unsafe { buffer.ptr.cast::<u32>().write(value) };
            }
        }))),
    };
    Kernel::new("wide", code, [1; 3], buffers, scalars)
}

pub(super) fn the_widest_signature<D: Device>(rig: Rig<D>) -> Outcome {
    let info = rig.device.info();
    let mut stream = rig.device.create_stream()?;
    let buffers = info.limits.max_bindings;
    let scalars = info.limits.max_scalars;
    let kernel = rig.device.compile(&wide_kernel(info.dialect, buffers, scalars))?;
    let step = info.limits.alignment as u32 / 4;
    let arena = rig.upload(&mut stream, &vec![0; (buffers * step) as usize])?;
    let slices = (0..buffers).map(|i| Slice::new(&arena, (4 * i * step).into(), 4));
    let slices = slices.collect::<Result<Vec<_>, _>>()?;
    // SAFETY: each buffer is a word of its own.
    unsafe { stream.launch(&kernel, [1; 3], &slices, &Vec::from_iter(1..=scalars)) }?;
    let got = rig.download(&mut stream, &arena)?.into_iter().step_by(step as usize);
    assert_eq!(Vec::from_iter(got), Vec::from_iter(scalars..scalars + buffers));
    Ok(())
}

pub(super) fn bad_kernels_are_refused<D: Device>(rig: Rig<D>) -> Outcome {
    let device = &rig.device;
    let info = rig.device.info();
    let good = || Sample::Mix.kernel(info.dialect);
    for dialect in [Dialect::Cuda, Dialect::Wgsl, Dialect::Host] {
        if dialect != info.dialect {
            refused!(device.compile(&Sample::Mix.kernel(dialect)), Unsupported);
        }
    }
    let limits = &info.limits;
    refused!(device.compile(&Kernel { buffers: limits.max_bindings + 1, ..good() }), Unsupported);
    refused!(device.compile(&Kernel { scalars: limits.max_scalars + 1, ..good() }), Unsupported);
    refused!(device.compile(&Kernel { block: [u32::MAX; 3], ..good() }), Unsupported);
    refused!(device.compile(&Kernel { block: [0, 1, 1], ..good() }), Invalid);
    if let Some(source) = good().code.source() {
        let code = if info.dialect == Dialect::Cuda { Code::Cuda } else { Code::Wgsl };
        let code = code(source.replace("1664525u", "undeclared_name").into());
        let Err(Error::Compile { kernel, log }) = device.compile(&Kernel { code, ..good() }) else {
            return Err("an undeclared name was not a compile error".into());
        };
        assert!(kernel == "sample" && log.contains("undeclared_name"), "{kernel}: {log}");
        refused!(device.compile(&Kernel { name: "absent".into(), ..good() }), Compile);
        refused!(device.compile(&Kernel { buffers: 1, ..good() }), Compile);
    }
    Ok(device.compile(&good()).map(drop)?)
}

pub(super) fn bad_launches_are_refused<D: Device>(rig: Rig<D>) -> Outcome {
    let mix = rig.compile(Sample::Mix)?;
    let mut stream = rig.device.create_stream()?;
    let memory = rig.upload(&mut stream, &[5, 6])?;
    let staging = rig.device.allocate(MemoryKind::Upload, 8)?;
    let whole = Slice::whole(&memory);
    let too_high = rig.device.info().limits.max_grid[1].checked_add(1).unwrap_or(0);
    for (grid, buffers, scalars) in [
        ([1, 1, 1], &[whole][..], &[0, 0, 0][..]),
        ([1, 1, 1], &[whole, whole], &[0, 0]),
        ([1, 0, 1], &[whole, whole], &[0, 0, 0]),
        ([1, too_high, 1], &[whole, whole], &[0, 0, 0]),
        ([1, 1, 1], &[whole, Slice::new(&memory, 4, 4)?], &[0, 0, 0]),
        ([1, 1, 1], &[whole, Slice::new(&memory, 0, 0)?], &[0, 0, 0]),
        ([1, 1, 1], &[whole, Slice::whole(&staging)], &[0, 0, 0]),
    ] {
        // SAFETY: with a count of zero the kernel touches nothing.
        let launched = unsafe { stream.launch(&mix, grid, buffers, scalars) };
        refused!(launched, Invalid);
    }
    assert_eq!(rig.download(&mut stream, &memory)?, [5, 6]);
    Ok(())
}

pub(super) fn a_panicking_kernel_loses_the_device<D: Device>(rig: Rig<D>) -> Outcome {
    let device = &rig.device;
    let code = Code::Host(Arc::new(Function(|[x, ..], _, _| {
        if x % 100 == 99 {
            // Unlike `panic!`, this prints nothing.
            std::panic::resume_unwind(Box::new("a planted fault"));
        }
    })));
    let kernel = Kernel::new("faulty", code, [1; 3], 0, 0);
    let kernel = device.compile(&kernel)?;
    let event = device.create_event()?;
    let mut first = device.create_stream()?;
    let mut second = device.create_stream()?;
    // The gate holds the fault back until the other stream waits behind it.
    let (open, gate) = std::sync::mpsc::channel::<()>();
    first.callback(Box::new(move || _ = gate.recv()))?;
    // SAFETY: the kernel touches no memory.
    unsafe { first.launch(&kernel, [1000, 1, 1], &[], &[]) }?;
    first.record(&event)?;
    second.wait(&event)?;
    assert!(!event.is_complete()?);
    drop(open);
    let lost = Err(Error::Lost("kernel `faulty` panicked: a planted fault".into()));
    assert_eq!(second.synchronize(), lost);
    assert_eq!(first.synchronize(), lost);
    assert_eq!(event.synchronize(), lost);
    Ok(())
}

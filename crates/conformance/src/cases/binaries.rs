//! Compiling in two halves, blocks chosen after compiling, and CUDA's own conventions.

use streamloom_device_api::{Code, Device, Dialect, Error, Kernel, Parameter, Slice, Stream};

use crate::rig::{mix, words};
use crate::{Outcome, Rig, Sample, mixed};

pub(super) fn a_translation_loads<D: Device>(rig: Rig<D>) -> Outcome {
    let device = &rig.device;
    let mut stream = rig.device.create_stream()?;
    let kernel = Sample::Mix.kernel(device.info().dialect);
    if device.toolchain(&kernel).is_none() {
        refused!(device.translate(&kernel), Unsupported);
        return Ok(());
    }
    // SAFETY: the translation is this kernel's.
    let loaded = unsafe { device.load(&kernel, &device.translate(&kernel)?) }?;
    let from = rig.upload(&mut stream, &[9])?;
    let to = rig.blank(1)?;
    mix(&mut stream, &loaded, [&from, &to], 2, 7)?;
    assert_eq!(rig.download(&mut stream, &to)?, [mixed(9, 2, 7)]);
    Ok(())
}

pub(super) fn bad_conventions_are_refused<D: Device>(rig: Rig<D>) -> Outcome {
    let device = &rig.device;
    let info = rig.device.info();
    let good = || Sample::Mix.kernel(info.dialect);
    let shared_bytes = info.limits.max_dynamic_shared_bytes + 1;
    refused!(device.compile(&Kernel { shared_bytes, ..good() }), Unsupported);
    let block = [1, 1, info.limits.max_block[2] + 1];
    refused!(device.compile(&Kernel { block, ..good() }), Unsupported);
    let parameters = Some([Parameter::Buffer, Parameter::Buffer, Parameter::Bits64].into());
    refused!(device.compile(&Kernel { parameters, ..good() }), Invalid);
    let code = Code::CudaBinary { cubin: None, ptx: None };
    refused!(device.compile(&Kernel { code, ..good() }), Unsupported);
    if info.dialect != Dialect::Host {
        refused!(device.compile(&Kernel { scalars: 2, ..good() }), Compile);
    }
    if info.dialect == Dialect::Wgsl {
        refused!(device.compile(&Kernel { block: [32, 1, 1], ..good() }), Compile);
        let source = good().code.source().ok_or("no source")?.clone();
        let hoard = format!("var<workgroup> all: array<u32, {}>;", info.limits.max_shared_bytes);
        for source in [
            source.replacen("read_write", "read", 1),
            source.replacen("@group(0)", "@group(1)", 1),
            hoard + &source.replace("var x =", "all[id.x] = 0u; var x ="),
        ] {
            refused!(
                device.compile(&Kernel { code: Code::Wgsl(source.into()), ..good() }),
                Compile
            );
        }
    }
    Ok(())
}

pub(super) fn parameters_interleave<D: Device>(rig: Rig<D>) -> Outcome {
    use Parameter::{Bits32, Bits64, Buffer};
    let source = r#"extern "C" __global__ void weave(
        unsigned a, unsigned long long* wide, unsigned long long b, unsigned c, unsigned* narrow) {
        *wide = b + a;
        *narrow = c;
    }"#;
    let plain = Kernel::new("weave", Code::Cuda(source.into()), [1; 3], 2, 4);
    refused!(rig.device.compile(&plain), Compile);
    let parameters = Some([Bits32, Buffer, Bits64, Bits32, Buffer].into());
    let kernel = rig.device.compile(&Kernel { parameters, ..plain })?;
    let mut stream = rig.device.create_stream()?;
    let wide = rig.blank(2)?;
    let narrow = rig.blank(1)?;
    let buffers = [&wide, &narrow].map(Slice::whole);
    // SAFETY: each buffer holds its one value.
    unsafe { stream.launch(&kernel, [1; 3], &buffers, &[3, u32::MAX, 40, 5]) }?;
    assert_eq!(rig.download(&mut stream, &wide)?, [2, 41]);
    assert_eq!(rig.download(&mut stream, &narrow)?, [5]);
    Ok(())
}

pub(super) fn blocks_and_shared_memory_vary<D: Device>(rig: Rig<D>) -> Outcome {
    let source = r#"extern "C" __global__ void __launch_bounds__(128) reverse(unsigned* x, unsigned n) {
        extern __shared__ unsigned row[];
        __shared__ unsigned threads;
        if (threadIdx.x == 0) threads = blockDim.x;
        for (unsigned i = threadIdx.x; i < n; i += blockDim.x) row[i] = x[i];
        __syncthreads();
        for (unsigned i = threadIdx.x; i < n; i += blockDim.x) x[i] = row[n - 1 - i] ^ threads;
    }"#;
    let device = &rig.device;
    let mut stream = rig.device.create_stream()?;
    let first = device.compile(&Kernel::new("reverse", Code::Cuda(source.into()), [1; 3], 1, 1))?;
    let most = device.info().limits.max_dynamic_shared_bytes;
    // The second fills the 48 KB that need no opting in, were it not for the static word.
    for (threads, n) in [(32, 100), (64, 12 << 10), (128, most / 4 - 64), (1, 3)] {
        if 4 * n >= most {
            continue;
        }
        let kernel = device.with_block(&first, [threads, 1, 1], 4 * n)?.ok_or("a new block")?;
        let values = rig.upload(&mut stream, &words(1, n))?;
        // SAFETY: the buffer and the shared memory hold `n` words.
        unsafe { stream.launch(&kernel, [1; 3], &[Slice::whole(&values)], &[n]) }?;
        let expected = words(1, n).into_iter().rev().map(|word| word ^ threads);
        assert!(rig.download(&mut stream, &values)?.into_iter().eq(expected), "{n} words");
    }
    refused!(device.with_block(&first, [129, 1, 1], 0), Unsupported);
    refused!(device.with_block(&first, [1; 3], most), Unsupported);
    Ok(())
}

pub(super) fn ptx_from_elsewhere<D: Device>(rig: Rig<D>) -> Outcome {
    let ptx = "
        .version 7.0
        .target sm_50
        .address_size 64
        .visible .entry put (.param .u32 value, .param .u64 to)
        {
            .reg .b32 %r<1>;
            .reg .b64 %rd<1>;
            ld.param.u32 %r0, [value];
            ld.param.u64 %rd0, [to];
            cvta.to.global.u64 %rd0, %rd0;
            st.global.u32 [%rd0], %r0;
            ret;
        }";
    let put = |cubin: Option<&[u8]>, ptx: &str| {
        let code = Code::CudaBinary { cubin: cubin.map(Into::into), ptx: Some(ptx.into()) };
        let parameters = Some([Parameter::Bits32, Parameter::Buffer].into());
        rig.device.compile(&Kernel { parameters, ..Kernel::new("put", code, [1; 3], 1, 1) })
    };
    let mut stream = rig.device.create_stream()?;
    let to = rig.blank(1)?;
    // SAFETY: the buffer holds one word.
    unsafe { stream.launch(&put(None, ptx)?, [1; 3], &[Slice::whole(&to)], &[77]) }?;
    assert_eq!(rig.download(&mut stream, &to)?, [77]);
    refused!(put(None, &ptx.replace("entry put", "entry putter")), Compile);
    refused!(put(None, &ptx.replace(".u32 value", ".u64 value")), Compile);
    refused!(put(None, &ptx.replace("7.0", "99.0")), Unavailable);
    refused!(put(Some(b"\x7fELF\x02"), ptx), Compile);
    let Err(Error::Compile { log, .. }) = put(None, &ptx.replace("sm_50", "sm_990")) else {
        return Err("an unknown target was not a compile error".into());
    };
    assert!(log.contains("sm_990"), "{log}");
    Ok(())
}

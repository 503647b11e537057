//! Inputs and outputs that stay on the device, and memory and streams of the caller's own.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use libtest_mimic::Trial;
use streamloom::graph::{Builder, Value};
use streamloom::{Allocator, Backend, DType, ErrorKind, Session, Tensor};
use streamloom_backend_cpu::CpuDevice;
use streamloom_backend_cuda::CudaDevice;
use streamloom_device_api::{Device, Memory, MemoryKind};
use streamloom_runtime_tests::{Outcome, trial};

use crate::{Test, assert_fails, graph, list, session, vector};

pub const TESTS: &[Test] = &[
    ("a replay follows new device tensors", replays),
    ("any output can stay on the device", any_output),
];

pub fn trials() -> Vec<Trial> {
    vec![
        trial(Backend::Cpu, "the caller's allocator", |it| allocator(it, CpuDevice::open(None)?)),
        trial(Backend::Cuda, "the caller's allocator", |it| allocator(it, CudaDevice::open(0)?)),
        trial(Backend::Cuda, "the caller's pointers and stream", own_pointers),
        trial(Backend::Vulkan, "the caller's memory is refused", borrowing_is_refused),
        trial(Backend::Wgpu, "the caller's memory is refused", borrowing_is_refused),
    ]
}

fn borrowing_is_refused(backend: Backend) -> Outcome {
    let session = session(backend, doubler)?;
    // SAFETY: the backend refuses before it looks at the address.
    let borrowed = unsafe { session.borrow(256, DType::I32, [1]) };
    assert_eq!(borrowed.unwrap_err().kind(), ErrorKind::Unsupported);
    Ok(())
}

fn doubler(g: &mut Builder) -> Outcome<Vec<Value>> {
    let x = vector(g, "x", DType::I32)?;
    let ones = g.constant(list([1, 1]))?;
    let ones = g.reduce(ones, streamloom::graph::Reduction::Sum, &[0])?;
    Ok(vec![g.map([x, ones], |[x, two]| x * two)?])
}

fn replays(backend: Backend) -> Outcome {
    let other = session(backend, doubler)?;
    let session = session(backend, doubler)?;
    let mut tensors = vec![session.upload(&list([1, 3]))?];
    for _ in 0..5 {
        let outputs =
            session.call().input("x", tensors[tensors.len() - 1].clone()).keep("0").run()?;
        assert!(outputs.get("0").is_none());
        tensors.push(outputs.on_device("0").ok_or("it was kept")?.clone());
    }
    assert_eq!(session.stats().replayed_runs, 4);
    // The kernel works in place, yet no tensor that was handed out has changed.
    for (power, tensor) in tensors.iter().enumerate() {
        assert_eq!(session.download(tensor)?, list([1 << power, 3 << power]));
    }
    assert_eq!(session.call().input("x", tensors[0].clone()).run()?["0"], list([2, 6]));
    assert_fails(other.call().input("x", tensors[0].clone()).run(), "belongs to another session");
    assert_fails(session.call().input("x", list([1])).keep("y").run(), "no output called `y`");

    let mut x = tensors.swap_remove(0);
    tensors.clear();
    let before = session.stats().allocations;
    for _ in 0..10 {
        x = session
            .call()
            .input("x", x)
            .keep("0")
            .run()?
            .on_device("0")
            .ok_or("it was kept")?
            .clone();
    }
    assert_eq!(session.stats().allocations, before, "warm runs reuse their tensors' memory");
    Ok(())
}

fn any_output(backend: Backend) -> Outcome {
    let session = session(backend, |g| {
        let x = vector(g, "x", DType::I32)?;
        let odd = g.map([x], |[x]| (x - x / 2 * 2).equal(1))?;
        let head = g.slice(x, 0, 0, 1, 1)?;
        Ok(vec![x, g.constant(list([7.0f32, 8.0]))?, odd, odd, head])
    })?;
    for (len, from_device) in [(3, false), (3, true), (0, true), (5, true)] {
        let x = list(0..len);
        let on_host = session.run([("x", x.clone())])?;
        let call = if from_device {
            session.call().input("x", session.upload(&x)?)
        } else {
            session.call().input("x", x)
        };
        let kept = on_host.iter().fold(call, |call, (name, _)| call.keep(name)).run()?;
        assert_eq!(on_host["2"], list((0..len).map(|x| x % 2 == 1)));
        for (name, expected) in on_host.iter() {
            assert_eq!(
                session.download(kept.on_device(name).ok_or("it was kept")?)?,
                *expected,
                "{name}"
            );
        }
    }
    Ok(())
}

/// Lends memory from a second handle on the device, up to a limit.
struct Lender<D: Device> {
    device: D,
    lent: Mutex<HashMap<u64, (u64, D::Memory)>>,
}

// SAFETY: each address is that of a fresh allocation of the same device, held until it is released.
unsafe impl<D: Device> Allocator for Lender<D> {
    fn allocate(&self, bytes: u64) -> Option<u64> {
        let memory = self
            .device
            .allocate(MemoryKind::Device, Some(bytes + 256).filter(|it| *it < 1 << 20)?)
            .ok()?;
        let address = memory.address()?.next_multiple_of(256);
        self.lent.lock().unwrap().insert(address, (bytes, memory));
        Some(address)
    }

    fn release(&self, address: u64, bytes: u64) {
        assert_eq!(self.lent.lock().unwrap().remove(&address).map(|loan| loan.0), Some(bytes));
    }
}

fn allocator<D: Device>(backend: Backend, device: D) -> Outcome {
    let lender = Arc::new(Lender { device, lent: Mutex::default() });
    let session =
        Session::builder().backend(backend).allocator(lender.clone()).build(graph(doubler)?)?;
    assert_eq!(session.run([("x", list(0..1 << 19))]).unwrap_err().kind(), ErrorKind::OutOfMemory);
    for _ in 0..3 {
        assert_eq!(session.run([("x", list([4, 5]))])?["0"], list([8, 10]));
    }
    let tensor = session.upload(&list([1]))?;
    assert!(
        lender.lent.lock().unwrap().contains_key(&tensor.address().ok_or("it has an address")?)
    );
    drop((session, tensor));
    assert!(lender.lent.lock().unwrap().is_empty());
    Ok(())
}

/// A second session stands for the caller's program, which owns the memory.
fn own_pointers(backend: Backend) -> Outcome {
    let program = session(backend, doubler)?;
    let session = session(backend, doubler)?;
    for round in 0..3 {
        let x = program.upload(&list([round, 10]))?;
        let y = program.upload(&list([0, 0]))?;
        // SAFETY: `x` and `y` outlive the borrows, nothing else uses them meanwhile, and 0 is the default stream.
        unsafe {
            let [from, to] =
                [&x, &y].map(|it| session.borrow(it.address().unwrap(), DType::I32, [2]).unwrap());
            session.call().input("x", from).after_stream(0).output_into("0", &to).run()?;
            assert_fails(
                session.call().input("x", list([1])).output_into("0", &to).run(),
                "cannot go into",
            );
        }
        assert_eq!(program.download(&y)?, Tensor::new([2], vec![2 * round, 20])?);
    }
    Ok(())
}

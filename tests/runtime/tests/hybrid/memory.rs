//! Memory that must level off and come back, and tensors at a device's limits.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use libtest_mimic::Trial;
use streamloom::graph::{Builder, Reduction, Value};
use streamloom::{Allocator, Backend, DType, ErrorKind, Session, Tensor};
use streamloom_runtime_tests::{Outcome, check_close, seeded, trial};

use crate::{Test, graph, list, session, vector};

pub const TESTS: &[Test] = &[
    ("lengths 1 to 2,048 level off", lengths_level_off),
    ("device tensors count against the budget", tensors_and_the_budget),
    ("a growing tensor leaves no trail", a_growing_tensor),
    ("a session and its tensors drop in any order", drops),
    ("int64 is exact", int64),
];

pub fn trials() -> Vec<Trial> {
    let over = |backend| trial(backend, "tensors over the binding limit", over_the_binding_limit);
    let retry = trial(Backend::Cpu, "a tensor that finds no memory frees what is idle", trims);
    vec![over(Backend::Vulkan), over(Backend::Wgpu), retry]
}

fn centre(g: &mut Builder) -> Outcome<Vec<Value>> {
    let x = vector(g, "x", DType::I32)?;
    let least = g.reduce(x, Reduction::Min, &[0])?;
    Ok(vec![g.map([x, least], |[x, least]| x - least)?])
}

fn lengths_level_off(backend: Backend) -> Outcome {
    let session = session(backend, centre)?;
    let mut lengths: Vec<i32> = (1..=2048).collect();
    fastrand::Rng::with_seed(5).shuffle(&mut lengths);
    let mut halfway = None;
    for (count, len) in lengths.into_iter().enumerate() {
        assert_eq!(session.run([("x", list(7..7 + len))])?["0"], list(0..len));
        halfway = halfway.or((count == 1024).then(|| session.stats()));
    }
    let halfway = halfway.ok_or("there are enough lengths")?;
    let end = session.stats();
    assert_eq!((end.compiles, end.frames), (halfway.compiles, 1));
    // The ranges of the shortest lengths hold so few that they may first come up late.
    assert!(end.cached_plans <= 16 && end.peak_device_bytes <= 64 << 10, "{end:?}");
    Ok(())
}

fn tensors_and_the_budget(backend: Backend) -> Outcome {
    let budget = 64 << 10;
    let session =
        Session::builder().backend(backend).memory_budget(budget).build(graph(centre)?)?;
    let x = list(0..2048);
    let held: Vec<_> = (0..100).map_while(|_| session.upload(&x).ok()).collect();
    assert!((4..8).contains(&held.len()), "{} tensors of 8 KiB fit", held.len());
    assert_eq!(session.run([("x", x.clone())]).unwrap_err().kind(), ErrorKind::OutOfMemory);
    drop(held);
    assert_eq!(session.run([("x", x.clone())])?["0"], x);
    assert!(session.stats().peak_device_bytes <= budget);
    session.trim();
    assert_eq!(session.stats().device_bytes, 0);
    Ok(())
}

/// Host memory, of which there is only a mebibyte. Each loan is known by its address.
#[derive(Default)]
struct Scarce(Mutex<HashMap<u64, Vec<u8>>>);

// SAFETY: each loan is an aligned part of zeroed memory of its own, which lives until it is released.
unsafe impl Allocator for Scarce {
    fn allocate(&self, bytes: u64) -> Option<u64> {
        let mut loans = self.0.lock().unwrap();
        if loans.values().map(Vec::len).sum::<usize>() + bytes as usize > 1 << 20 {
            return None;
        }
        let mut memory = vec![0u8; bytes as usize + 256];
        let address = memory.as_mut_ptr().expose_provenance().next_multiple_of(256) as u64;
        loans.insert(address, memory);
        Some(address)
    }

    fn release(&self, address: u64, _: u64) {
        self.0.lock().unwrap().remove(&address);
    }
}

fn trims(backend: Backend) -> Outcome {
    let builder = Session::builder().backend(backend).allocator(Arc::new(Scarce::default()));
    let session = builder.build(graph(centre)?)?;
    // The run's frame stays in the pool, and takes too much for the tensor to fit beside it.
    session.run([("x", list(0..100_000))])?;
    let large = list(0..200_000);
    let held = session.upload(&large)?;
    assert_eq!(session.download(&held)?, large);
    assert_eq!(session.upload(&large).unwrap_err().kind(), ErrorKind::OutOfMemory);
    Ok(())
}

fn a_growing_tensor(backend: Backend) -> Outcome {
    let session = session(backend, |g| {
        let x = vector(g, "x", DType::I32)?;
        let more = g.constant(list(0..64))?;
        Ok(vec![g.concat(&[x, more], 0)?])
    })?;
    let mut x = session.upload(&list(0..0))?;
    for _ in 0..200 {
        x = session
            .call()
            .input("x", x)
            .keep("0")
            .run()?
            .on_device("0")
            .ok_or("it was kept")?
            .clone();
    }
    let stats = session.stats();
    assert!(stats.device_bytes < 7 * 200 * 256 && stats.allocations < 100, "{stats:?}");
    assert_eq!(session.download(&x)?, list((0..200).flat_map(|_| 0..64)));
    Ok(())
}

fn drops(backend: Backend) -> Outcome {
    for order in [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]] {
        let session = session(backend, centre)?;
        let tensor = session.upload(&list([3, 4]))?;
        let clone = session.clone();
        let input = tensor.clone();
        let worker = std::thread::spawn(move || clone.call().input("x", input).run());
        let outputs = session.call().input("x", tensor.clone()).keep("0").run()?;
        let mut owned: [Option<Box<dyn Send>>; 3] =
            [Some(Box::new(session)), Some(Box::new(tensor)), Some(Box::new(outputs))];
        order.into_iter().for_each(|position| owned[position] = None);
        assert_eq!(worker.join().map_err(|_| "the worker panicked")??["0"], list([0, 1]));
    }
    Ok(())
}

fn int64(backend: Backend) -> Outcome {
    let session = session(backend, |g| {
        let x = vector(g, "x", DType::I64)?;
        let end = g.input("end", DType::I64, [1])?;
        let end = g.read_ints(end)?.remove(0);
        let tail = g.slice(x, 0, 1, end, 1)?;
        Ok(vec![g.map([tail], |[x]| x * 3 + (1i64 << 40))?])
    })?;
    let outputs =
        session.run([("x", list([0, 1i64 << 31, -(1 << 52) - 1])), ("end", list([i64::MAX]))])?;
    assert_eq!(outputs["0"], list([1i64 << 31, -(1 << 52) - 1].map(|x| x * 3 + (1 << 40))));
    Ok(())
}

/// A map, a gather and a product, each with an operand that takes two bindings.
fn over_the_binding_limit(backend: Backend) -> Outcome {
    let limit = Session::builder().backend(backend).device_info()?.limits.max_binding;
    let width = 1024;
    let rows = (limit.min(1 << 28) / 4 / 1024) as usize + 1;
    let session = session(backend, |g| {
        let x = g.input("x", DType::F32, [rows, width])?;
        let picks = g.input("picks", DType::I32, [2])?;
        let y = g.map([x], |[x]| x + 1.0)?;
        let column = g.constant(seeded(&[width], 1))?;
        Ok(vec![y, g.gather(y, picks, 0)?, g.matmul(x, column)?])
    })?;
    let mut x = vec![0.0f32; rows * width];
    x[1] = 3.0;
    x[rows * width - 1] = 5.0;
    let outputs =
        session.run([("x", Tensor::new([rows, width], x.clone())?), ("picks", list([-1, 0]))])?;
    assert!(outputs["0"].as_slice::<f32>()?.iter().zip(&x).all(|(y, x)| *y == x + 1.0));
    let picked = outputs["1"].as_slice::<f32>()?;
    assert_eq!((picked[width - 1], picked[width + 1], picked[0]), (6.0, 4.0, 1.0));
    let column = seeded(&[width], 1);
    let mut expected = vec![0.0; rows];
    expected[0] = 3.0 * column.as_slice::<f32>()?[1];
    expected[rows - 1] = 5.0 * column.as_slice::<f32>()?[width - 1];
    check_close("the product", &outputs["2"], &list(expected), 1e-6)
}

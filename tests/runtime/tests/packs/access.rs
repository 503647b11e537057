//! Access modes, workspaces, shared memory and argument layouts, through the frozen pack of version 1.

use std::sync::atomic::Ordering::Relaxed;

use libtest_mimic::Trial;
use streamloom::graph::Builder;
use streamloom::pack::{Access, HostBlock, Pack, Variant};
use streamloom::{Backend, DType, Session, Streams, Tensor};
use streamloom_runtime_tests::{Outcome, on_every_backend};

use crate::support::{builder, numbers, on_eight_threads, vector};

pub fn trials() -> Vec<Trial> {
    let mut trials = on_every_backend("access::the frozen pack uses every mode", every_mode);
    trials.extend(on_every_backend("access::workspaces under eight threads", threads));
    trials.extend(on_every_backend("access::an input that is updated and read", aliases));
    trials
}

fn rows_on_the_host(block: &HostBlock<'_>) {
    let row = block.index()[1];
    let width = block.int("width") as usize;
    let span = row * width..(row + 1) * width;
    let x = &block.input::<i32>("x")[span.clone()];
    let copy = &block.output("copy")[span.clone()];
    x.iter().zip(copy).for_each(|(x, copy)| copy.set(*x));
    std::thread::yield_now();
    for (to, from) in block.output::<f32>("mirrored")[span].iter().zip(copy.iter().rev()) {
        to.set(block.float("scale") as f32 * from.get() as f32);
    }
    block.output::<i32>("sums")[row].update(|sum| sum + x.iter().sum::<i32>());
    let amount = block.int("step").pow(2) + block.int("rows");
    block.atomics("count")[0].fetch_add(amount as u32, Relaxed);
}

/// The pack twice, the second updating the first's sums. What each starts from is used afterwards.
fn session(backend: Backend) -> Outcome<Session> {
    let folder = crate::support::package_folder().join("tests/packs/frozen");
    // SAFETY: each block keeps to its own row, but for the count, which it updates atomically.
    let pack = unsafe { Pack::load_folder(folder)?[0].with_host(rows_on_the_host) };
    let mut g = Builder::new();
    let rows = g.symbol("rows");
    let width = g.symbol("width");
    let x = g.input("x", DType::I32, [rows.clone(), width])?;
    let totals = g.input("totals", DType::I32, [rows])?;
    let first = g.call(&pack, &[x, totals])?;
    let second = g.call(&pack.with_int("step", 3)?.with_float("scale", 4.0)?, &[x, first[1]])?;
    let gained = g.map([second[1], first[1], totals], |[a, b, c]| a + b - c - c)?;
    for (name, value) in [
        ("half", first[0]),
        ("fourfold", second[0]),
        ("sums", second[1]),
        ("gained", gained),
        ("count", first[2]),
        ("recount", second[2]),
    ] {
        g.output(name, value)?;
    }
    Ok(builder(backend).streams(Streams::Full).build(g.finish())?)
}

fn check(session: &Session, [rows, width]: [usize; 2], seed: u64) -> Outcome {
    let ints = |n, seed| Vec::from_iter(numbers(n, seed).into_iter().map(|x| x as i32));
    let x = ints(rows * width, seed);
    let totals = ints(rows, seed + 1);
    let outputs = session
        .run([("x", Tensor::new([rows, width], x.clone())?), ("totals", vector(&totals))])?;
    let each_row = || (0..rows).map(|row| &x[row * width..][..width]);
    for (name, scale) in [("half", 0.5), ("fourfold", 4.0)] {
        let mirrored = each_row().flat_map(|row| row.iter().rev().map(|x| scale * *x as f32));
        assert_eq!(outputs[name].as_slice::<f32>()?, Vec::from_iter(mirrored));
    }
    let sums = || each_row().map(|row| row.iter().sum::<i32>());
    assert_eq!(
        outputs["sums"],
        vector(&Vec::from_iter(sums().zip(totals).map(|(sum, total)| total + 2 * sum)))
    );
    assert_eq!(outputs["gained"], vector(&Vec::from_iter(sums().map(|sum| 3 * sum))));
    let rows = rows as i32;
    assert_eq!(outputs["count"], vector(&[rows * (4 + rows)]));
    assert_eq!(outputs["recount"], vector(&[rows * (9 + rows)]));
    Ok(())
}

fn every_mode(backend: Backend) -> Outcome {
    let session = session(backend)?;
    let shapes = [[3, 5], [0, 5], [7, 150], [2, 0], [1, 1]].repeat(3);
    shapes.into_iter().zip(0..).try_for_each(|(shape, seed)| check(&session, shape, seed))
}

fn threads(backend: Backend) -> Outcome {
    let session = session(backend)?;
    on_eight_threads(|thread| {
        (0..6).try_for_each(|run| {
            check(&session, [6, 70 + thread % 2], (100 * thread + 2 * run) as u64)
        })
    })
}

/// `y[i] += x[n - 1 - i]` in place, which goes wrong if `x` and `y` ever share memory.
fn aliases(backend: Backend) -> Outcome {
    let variant = Variant::new("fold", &["n"], &["1"])
        .cuda(
            r#"extern "C" __global__ void fold(const float* x, float* y) {
            y[blockIdx.x] += x[gridDim.x - 1 - blockIdx.x];
        }"#,
        )
        .wgsl(
            "@group(0) @binding(0) var<storage, read_write> x: array<f32>;
            @group(0) @binding(1) var<storage, read_write> y: array<f32>;
            @compute @workgroup_size(1)
            fn fold(@builtin(workgroup_id) at: vec3u, @builtin(num_workgroups) grid: vec3u) {
                y[at.x] += x[grid.x - 1 - at.x];
            }",
        )
        .host(|block| {
            let [i, ..] = block.index();
            let x = block.input::<f32>("x");
            block.output::<f32>("y")[i].update(|y| y + x[x.len() - 1 - i]);
        });
    let pack = Pack::builder("fold")
        .input("x", DType::F32, &["n"])
        .input("start", DType::F32, &["n"])
        .updated_output("y", DType::F32, &["n"], Access::ReadWrite, Some("start"));
    // SAFETY: each block updates its own element of `y`.
    let pack = unsafe { pack.variant(variant).build() }?;

    let mut g = Builder::new();
    let weights = numbers(50, 7);
    let x = g.input("x", DType::F32, [50])?;
    let doubled = g.map([x], |[x]| x + x)?;
    let folded = g.call(&pack, &[doubled, doubled])?[0];
    let constant = g.constant(vector(&weights))?;
    let y = g.call(&pack, &[folded, constant])?[0];
    g.output("y", y)?;
    let session = builder(backend).build(g.finish())?;
    for seed in 0..3 {
        let x = numbers(50, seed);
        let expected = (0..50).map(|i| weights[i] + 2.0 * (x[i] + x[49 - i]));
        assert_eq!(session.run([("x", vector(&x))])?["y"], vector(&Vec::from_iter(expected)));
    }
    Ok(())
}

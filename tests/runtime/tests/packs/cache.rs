//! The kernel cache.

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::{env, fs};

use libtest_mimic::Trial;
use streamloom::graph::{Builder, Graph};
use streamloom::pack::{Pack, Variant};
use streamloom::{Backend, DType, Session};
use streamloom_runtime_tests::{Outcome, on_every_backend, trial};

use crate::support::{axpy, builder, check_axpy, graph_of, numbers, on_eight_threads, vector};

/// Names the backend on which this program, started again, runs [`mixed`] and prints its compiles.
const CHILD: &str = "STREAMLOOM_TEST_SECOND_PROCESS";

pub fn trials() -> Vec<Trial> {
    let mut trials = on_every_backend("cache::100 nodes on 8 threads", many_nodes);
    trials.extend(on_every_backend("cache::one name, different code", one_name));
    trials.extend(on_every_backend("cache::reloading", reloading));
    trials.extend(on_every_backend("cache::a second process", second_process));
    for backend in [Backend::Vulkan, Backend::Wgpu, Backend::Cuda] {
        trials.extend([
            trial(backend, "cache::8 sessions at once", many_sessions),
            trial(backend, "cache::damaged entries", damaged),
            trial(backend, "cache::an unwritable folder", unwritable),
        ]);
    }
    trials
}

/// The CPU compiles nothing.
fn compiles(backend: Backend, count: u64) -> u64 {
    if backend == Backend::Cpu { 0 } else { count }
}

fn cached(backend: Backend, folder: &Path) -> Outcome<Session> {
    Ok(builder(backend).kernel_cache(Some(folder.into())).build(graph_of(&axpy()?)?)?)
}

/// How many kernels a new session compiles to give a right answer.
fn cold_start(backend: Backend, folder: &Path) -> Outcome<u64> {
    let session = cached(backend, folder)?;
    check_axpy(&session, 300, 1.0).map(|()| session.stats().compiles)
}

fn entries(folder: &Path) -> Outcome<Vec<PathBuf>> {
    let paths = fs::read_dir(folder.join("kernels"))?.map(|entry| Ok(entry?.path()));
    Ok(paths.collect::<Outcome<Vec<_>>>()?.into_iter().filter(|path| path.is_file()).collect())
}

fn many_nodes(backend: Backend) -> Outcome {
    let mut g = Builder::new();
    let n = g.symbol("n");
    let x = g.input("x", DType::F32, [&n])?;
    let mut z = g.input("y", DType::F32, [&n])?;
    for _ in 0..100 {
        z = g.call(&axpy()?, &[x, z])?[0];
    }
    g.output("z", z)?;
    let session = builder(backend).build(g.finish())?;
    // The first four lengths each get a plan, and the rest may share a range's. Their threads meet in
    // the kernel cache.
    on_eight_threads(|thread| check_axpy(&session, 33 + thread, 100.0))?;
    let stats = session.stats();
    assert!((5..=8).contains(&stats.plans), "{stats:?}");
    assert_eq!(stats.compiles, compiles(backend, 1));
    Ok(())
}

fn many_sessions(backend: Backend) -> Outcome {
    let folder = tempfile::tempdir()?;
    let total = AtomicU64::new(0);
    let sessions = (0..8).map(|_| cached(backend, folder.path())).collect::<Outcome<Vec<_>>>()?;
    on_eight_threads(|thread| {
        check_axpy(&sessions[thread], 300, 1.0)?;
        total.fetch_add(sessions[thread].stats().compiles, Relaxed);
        Ok(())
    })?;
    assert_eq!((total.into_inner(), entries(folder.path())?.len()), (1, 1));
    Ok(())
}

/// Writes `value` from the entry point `put`, and its negation from `negate`.
fn put(value: i32, entry: &'static str) -> Outcome<Pack> {
    let variant = Variant::new(entry, &["1"], &["1"])
        .cuda(format!(
            r#"extern "C" __global__ void put(int* y) {{ *y = {value}; }}
            extern "C" __global__ void negate(int* y) {{ *y = -{value}; }}"#
        ))
        .wgsl(format!(
            "@group(0) @binding(0) var<storage, read_write> y: i32;
            @compute @workgroup_size(1) fn put() {{ y = {value}; }}
            @compute @workgroup_size(1) fn negate() {{ y = -{value}; }}"
        ))
        .host(move |block| block.output("y")[0].set(if entry == "put" { value } else { -value }));
    // SAFETY: one thread writes the one element.
    Ok(unsafe { Pack::builder("put").output("y", DType::I32, &[]).variant(variant).build() }?)
}

fn one_name(backend: Backend) -> Outcome {
    let mut g = Builder::new();
    let folder = tempfile::tempdir()?;
    for (name, value, entry) in
        [("a", 1, "put"), ("b", 2, "put"), ("c", 2, "negate"), ("d", 1, "put")]
    {
        let y = g.call(&put(value, entry)?, &[])?[0];
        g.output(name, y)?;
    }
    let graph = g.finish();
    for expected in [3, 0] {
        let session =
            builder(backend).kernel_cache(Some(folder.path().into())).build(graph.clone())?;
        let outputs = session.run([] as [(&str, streamloom::Tensor); 0])?;
        for (name, value) in [("a", 1), ("b", 2), ("c", -2), ("d", 1)] {
            assert_eq!(outputs[name].as_slice::<i32>()?, [value]);
        }
        assert_eq!(session.stats().compiles, compiles(backend, expected));
    }
    Ok(())
}

/// A pack and a generated kernel.
fn mixed() -> Outcome<Graph> {
    let mut g = Builder::new();
    let x = g.input("x", DType::F32, [100])?;
    let magnitude = g.map([x], |[x]| x.abs())?;
    let z = g.call(&axpy()?, &[x, magnitude])?[0];
    g.output("z", z)?;
    Ok(g.finish())
}

pub fn as_second_process() -> Option<ExitCode> {
    let backend = env::var(CHILD).ok()?.parse().unwrap();
    let session = Session::builder().backend(backend).build(mixed().unwrap()).unwrap();
    let x = numbers(100, 1);
    let expected: Vec<_> = x.iter().map(|x| x + x.abs()).collect();
    assert_eq!(session.run([("x", vector(&x))]).unwrap()["z"], vector(&expected));
    print!("{}", session.stats().compiles);
    Some(ExitCode::SUCCESS)
}

fn second_process(backend: Backend) -> Outcome {
    let folder = tempfile::tempdir()?;
    let mut command = Command::new(env::current_exe()?);
    command.env(CHILD, backend.name()).env("STREAMLOOM_CACHE_DIR", folder.path());
    for expected in [2, 0] {
        let output = command.output()?;
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        assert_eq!(String::from_utf8(output.stdout)?, compiles(backend, expected).to_string());
    }
    Ok(())
}

fn damaged(backend: Backend) -> Outcome {
    let folder = tempfile::tempdir()?;
    assert_eq!(cold_start(backend, folder.path())?, 1);
    let entry = entries(folder.path())?.remove(0);
    let whole = fs::read(&entry)?;
    let mut flipped = whole.clone();
    flipped[whole.len() / 2] ^= 4;
    for damaged in [&flipped[..], &whole[..whole.len() - 1], &[]] {
        fs::write(&entry, damaged)?;
        assert_eq!(
            [cold_start(backend, folder.path())?, cold_start(backend, folder.path())?],
            [1, 0]
        );
    }
    Ok(())
}

/// Not even the superuser can make a folder inside a file.
fn unwritable(backend: Backend) -> Outcome {
    let file = tempfile::NamedTempFile::new()?;
    assert_eq!([cold_start(backend, file.path())?, cold_start(backend, file.path())?], [1, 1]);
    Ok(())
}

fn reloading(backend: Backend) -> Outcome {
    let folder = tempfile::tempdir()?;
    let session = cached(backend, folder.path())?;
    for count in 1..=2 {
        (0..3).try_for_each(|_| check_axpy(&session, 300, 1.0))?;
        assert_eq!(session.stats().compiles, compiles(backend, count));
        session.reload_kernels();
    }
    // The emulator reports a module that is unloaded under work in flight.
    on_eight_threads(|thread| {
        (0..4).try_for_each(|_| {
            if thread == 0 {
                session.reload_kernels();
            }
            check_axpy(&session, 300, 1.0)
        })
    })?;
    assert_eq!(cold_start(backend, folder.path())?, 0);
    Ok(())
}

//! Measures planning and verifying a large graph, for an H100 on 8 streams.
//!
//! `scaling chain|fan|random NODES` prints the time and the most memory that took, as JSON. The graphs
//! are made of matrix products, which do not fuse with each other, so each node stays a kernel.

use std::alloc::{GlobalAlloc, Layout, System};
use std::collections::HashSet;
use std::error::Error;
use std::process::ExitCode;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use streamloom_device_api::DeviceInfo;
use streamloom_graph::{Bindings, Builder, DType, Graph, Tensor, Value};
use streamloom_plan::{Options, Planner, Streams};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// Builds this many products on an input, and returns the outputs.
type Shape = fn(&mut Builder, Value, usize) -> Result<Vec<Value>>;

/// Large enough that the builder does not merge equal weights.
const SIDE: usize = 16;

struct Counting {
    live: AtomicUsize,
    peak: AtomicUsize,
}

#[global_allocator]
static HEAP: Counting = Counting { live: AtomicUsize::new(0), peak: AtomicUsize::new(0) };

// SAFETY: every request goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        self.peak.fetch_max(self.live.fetch_add(layout.size(), Relaxed) + layout.size(), Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        self.live.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

fn chain(g: &mut Builder, x: Value, nodes: usize) -> Result<Vec<Value>> {
    Ok(vec![(0..nodes).try_fold(x, |last, _| g.matmul(last, x))?])
}

/// Half of the nodes read the input side by side, and the rest join their results in pairs.
fn fan(g: &mut Builder, x: Value, nodes: usize) -> Result<Vec<Value>> {
    let weights = Tensor::new([SIDE; 2], vec![1.0f32; SIDE * SIDE])?;
    let width = nodes / 2 + 1;
    let mut values = Vec::new();
    for _ in 0..width {
        let weights = g.constant(weights.clone())?;
        // The other way round, products of one `x` would become one kernel.
        values.push(g.matmul(weights, x)?);
    }
    for pair in 0..nodes - width {
        values.push(g.matmul(values[2 * pair], values[2 * pair + 1])?);
    }
    Ok(values.split_off(2 * (nodes - width)))
}

/// Every node reads a recent value and one from anywhere. What none reads is an output.
fn random(g: &mut Builder, x: Value, nodes: usize) -> Result<Vec<Value>> {
    let mut rng = fastrand::Rng::with_seed(0);
    let mut values = vec![x];
    let mut pairs = HashSet::new();
    let mut read = HashSet::new();
    while values.len() <= nodes {
        let pair = [values.len().saturating_sub(32), 0].map(|from| rng.usize(from..values.len()));
        if pairs.insert(pair) {
            read.extend(pair);
            values.push(g.matmul(values[pair[0]], values[pair[1]])?);
        }
    }
    Ok((0..values.len()).filter(|at| !read.contains(at)).map(|at| values[at]).collect())
}

fn build(shape: Shape, nodes: usize) -> Result<Graph> {
    let mut g = Builder::new();
    let x = g.input("x", DType::F32, [SIDE; 2])?;
    for (index, value) in shape(&mut g, x, nodes)?.into_iter().enumerate() {
        g.output(&format!("y{index}"), value)?;
    }
    Ok(g.finish())
}

fn measure(shape: Shape, nodes: usize) -> Result<serde_json::Value> {
    let graph = build(shape, nodes)?;
    let mut options = Options::default();
    options.streams = Streams::AtMost(8);

    HEAP.peak.store(HEAP.live.load(Relaxed), Relaxed);
    let started = Instant::now();
    let (planner, _) = Planner::new(graph, &DeviceInfo::h100())?;
    let plan = planner.plan(&Bindings::default(), &options)?;
    let seconds = started.elapsed().as_secs_f64();
    let peak_bytes = HEAP.peak.load(Relaxed);

    let summary = plan.summary();
    if summary.kernels != nodes {
        return Err(format!("{nodes} nodes became {} kernels", summary.kernels).into());
    }
    Ok(serde_json::json!({"seconds": seconds, "peak_bytes": peak_bytes, "plan": summary}))
}

fn arguments() -> Option<(Shape, usize)> {
    let [shape, nodes]: [String; 2] = Vec::from_iter(std::env::args().skip(1)).try_into().ok()?;
    let shape: Shape = match shape.as_str() {
        "chain" => chain,
        "fan" => fan,
        "random" => random,
        _ => return None,
    };
    Some((shape, nodes.parse().ok().filter(|nodes| *nodes > 0)?))
}

fn main() -> Result<ExitCode> {
    let Some((shape, nodes)) = arguments() else {
        eprintln!("usage: scaling chain|fan|random NODES");
        return Ok(ExitCode::from(2));
    };
    println!("{}", measure(shape, nodes)?);
    Ok(ExitCode::SUCCESS)
}

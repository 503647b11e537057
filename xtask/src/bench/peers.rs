//! Streamloom against the other runtimes that run on the same device.

use super::rounds::{medians, race};
use super::runner::Contender::{Ncnn, OrtWebGpu, Streamloom};
use super::runner::{Runner, VULKAN};
use super::table::Table;
use super::table::Target::AtLeast;

pub const SOFTWARE: &str = "Both run on lavapipe, a software device. These are not GPU speeds.";

/// How many times faster than a peer Streamloom should be on lavapipe.
struct Goal {
    model: &'static str,
    /// Than ONNX Runtime, through wgpu.
    wgpu: Option<f64>,
    /// Than ONNX Runtime, through Vulkan.
    vulkan: f64,
    /// Than ncnn, on the models that it is run on. It cannot convert MiniLM as published.
    ncnn: Option<f64>,
}

const GOALS: [Goal; 5] = [
    Goal { model: "minilm", wgpu: Some(2.5), vulkan: 2.5, ncnn: None },
    Goal { model: "resnet18", wgpu: Some(2.5), vulkan: 2.5, ncnn: Some(1.2) },
    Goal { model: "googlenet", wgpu: Some(2.5), vulkan: 2.5, ncnn: Some(1.2) },
    Goal { model: "cellnet", wgpu: Some(5.0), vulkan: 5.0, ncnn: Some(2.5) },
    Goal { model: "chain1000", wgpu: None, vulkan: 2.0, ncnn: None },
];

/// The models that do enough arithmetic for kernels to decide their time.
pub const NETWORKS: [&str; 4] = ["minilm", "resnet18", "googlenet", "cellnet"];

fn goals<'a>(models: &'a [&str]) -> impl Iterator<Item = &'static Goal> + 'a {
    GOALS.iter().filter(|goal| models.contains(&goal.model))
}

pub fn on_lavapipe(runner: &Runner, models: &[&str]) -> Vec<Table> {
    let mut tables = [
        ("peers: wgpu against ONNX Runtime's WebGPU provider", "ONNX Runtime ms"),
        ("peers: Vulkan against ONNX Runtime's WebGPU provider", "ONNX Runtime ms"),
        ("peers: Vulkan against ncnn", "ncnn ms"),
    ]
    .map(|(title, peer)| Table::new(title, [peer, "Streamloom ms"]).noting(SOFTWARE));
    for goal in goals(models) {
        let mut contenders = vec![Streamloom("wgpu", &[]), OrtWebGpu, VULKAN];
        contenders.extend(goal.ncnn.map(|_| Ncnn));
        let sides = race(runner, &runner.model(goal.model), &contenders);
        let wgpu = &sides[0];
        let ort = sides.get(1);
        let vulkan = &sides[2];
        let ncnn = sides.get(3);
        let rows =
            [(ort, wgpu, goal.wgpu), (ort, vulkan, Some(goal.vulkan)), (ncnn, vulkan, goal.ncnn)];
        for (table, (peer, ours, goal_ratio)) in tables.iter_mut().zip(rows) {
            if let Some(peer) = peer {
                let times = medians([peer, ours], "median_ms", table);
                table.row(goal.model, times, goal_ratio.map(AtLeast));
            }
        }
    }
    tables.into()
}

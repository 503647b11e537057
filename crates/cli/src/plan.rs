use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use streamloom::DeviceInfo;

use crate::args::{Model, Runtime};
use crate::inputs::Inputs;
use crate::{emit, progress, save};

#[derive(Clone, Copy, clap::ValueEnum)]
enum Target {
    /// An NVIDIA H100 with cuBLAS
    H100,
}

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  streamloom plan model.onnx --dim batch=8
  streamloom plan model.onnx --target h100 --streams 4 --svg plan.svg
  streamloom plan model.onnx --target h100 --precision f16 --emit kernels")]
pub struct Args {
    #[command(flatten)]
    model: Model,
    /// Plan for this described device, and open none
    #[arg(long, conflicts_with_all = ["backend", "device", "threads"])]
    target: Option<Target>,
    /// Print the figures as JSON
    #[arg(long)]
    json: bool,
    /// Draw the streams and the arena against time
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
    /// Write the graph of kernels, for Graphviz
    #[arg(long, value_name = "FILE")]
    dot: Option<PathBuf>,
    /// Write each distinct kernel as a file that compiles alone: NAME.cu or NAME.wgsl
    #[arg(long, value_name = "FOLDER")]
    emit: Option<PathBuf>,
    #[command(flatten)]
    inputs: Inputs,
    #[command(flatten)]
    runtime: Runtime,
}

pub fn main(args: &Args, out: &mut impl Write) -> Result<()> {
    let builder = args.runtime.builder()?;
    let path = args.model.path()?;
    let graph = progress::during("loading", || builder.import(path))?;
    let shapes = args.inputs.shapes(graph.signature())?;
    let device = match args.target {
        Some(Target::H100) => DeviceInfo::h100(),
        None => builder.device_info()?,
    };
    let plan =
        progress::during("planning", || builder.plan_for(&device, graph, shapes.iter().cloned()))?;
    args.svg.iter().try_for_each(|path| save(path, &plan.to_svg()))?;
    args.dot.iter().try_for_each(|path| save(path, &plan.to_dot()))?;
    args.emit.iter().try_for_each(|folder| emit::write(&plan, folder))?;
    if args.json {
        let mut json = serde_json::to_value(plan.summary())?;
        json["backend"] = device.backend.into();
        json["inputs"] = shapes.into_iter().collect();
        writeln!(out, "{json:#}")?;
    } else {
        let shapes: Vec<String> =
            shapes.iter().map(|(name, shape)| format!("{name} {shape:?}")).collect();
        writeln!(out, "inputs   {}\n{}", shapes.join(", "), plan.summary())?;
    }
    Ok(())
}

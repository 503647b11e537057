use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::builder::PossibleValuesParser;
use serde_json::{Value, json};
use streamloom::plan::SegmentPlan;
use streamloom::{Backend, DeviceInfo};

use crate::args::{Model, Runtime};
use crate::inputs::Inputs;
use crate::{emit, progress, save};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  streamloom plan model.onnx --dim batch=8
  streamloom plan model.onnx --target h100 --streams 4 --svg plan.svg
  streamloom plan model.onnx --target h100 --precision f16 --emit kernels")]
pub struct Args {
    #[command(flatten)]
    model: Model,
    /// Plan for this described GPU, and open none
    #[arg(long, conflicts_with_all = ["backend", "device", "threads"], value_name = "GPU", value_parser = PossibleValuesParser::new(DeviceInfo::GPUS))]
    target: Option<String>,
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
    let described = args.target.as_deref().and_then(DeviceInfo::gpu);
    let device = described.map_or_else(|| builder.device_info(), Ok)?;
    if !graph.is_static() {
        // Only a run finds the segments, and with a target there may be no GPU.
        let builder = if args.target.is_some() { builder.backend(Backend::Cpu) } else { builder };
        let inputs = args.inputs.tensors(graph.signature())?;
        let plans = progress::during("running and planning", || {
            builder.plan_segments(&device, graph, inputs)
        })?;
        return show_segments(args, &device, shapes, &plans, out);
    }
    let plan =
        progress::during("planning", || builder.plan_for(&device, graph, shapes.iter().cloned()))?;
    args.svg.iter().try_for_each(|path| save(path, &plan.to_svg()))?;
    args.dot.iter().try_for_each(|path| save(path, &plan.to_dot()))?;
    args.emit.iter().try_for_each(|folder| emit::write([&plan], folder))?;
    if args.json {
        let mut json = serde_json::to_value(plan.summary())?;
        json["backend"] = device.backend.into();
        json["inputs"] = shapes.into_iter().collect();
        writeln!(out, "{json:#}")?;
    } else {
        writeln!(out, "{}\n{}", inputs_line(&shapes), plan.summary())?;
    }
    Ok(())
}

fn inputs_line(shapes: &[(String, Vec<usize>)]) -> String {
    let shapes = shapes.iter().map(|(name, shape)| format!("{name} {shape:?}"));
    format!("inputs   {}", Vec::from_iter(shapes).join(", "))
}

fn show_segments(
    args: &Args,
    device: &DeviceInfo,
    shapes: Vec<(String, Vec<usize>)>,
    plans: &[SegmentPlan],
    out: &mut impl Write,
) -> Result<()> {
    for (number, SegmentPlan { plan, .. }) in plans.iter().enumerate() {
        args.svg.iter().try_for_each(|path| save(&numbered(path, number), &plan.to_svg()))?;
        args.dot.iter().try_for_each(|path| save(&numbered(path, number), &plan.to_dot()))?;
    }
    args.emit
        .iter()
        .try_for_each(|folder| emit::write(plans.iter().map(|it| &*it.plan), folder))?;
    if args.json {
        let describe = |SegmentPlan { segment, runs, sizes, plan, .. }: &SegmentPlan| {
            let mut json = serde_json::to_value(plan.summary())?;
            json["segment"] = (*segment).into();
            json["runs"] = (*runs).into();
            json["sizes"] = sizes.iter().map(|(name, range)| (name, *range.start())).collect();
            anyhow::Ok(json)
        };
        let segments: Value = plans.iter().map(describe).collect::<Result<_>>()?;
        let json = json!({ "backend": device.backend, "inputs": Value::from_iter(shapes), "segments": segments });
        return Ok(writeln!(out, "{json:#}")?);
    }
    writeln!(out, "{}\ndevice   {}", inputs_line(&shapes), device.name)?;
    for SegmentPlan { segment, runs, sizes, plan, .. } in plans {
        let times = if *runs == 1 { "once".into() } else { format!("{runs} times") };
        let at = if sizes.iter().next().is_some() { " at " } else { "" };
        let summary = plan.summary().to_string();
        let (_device, figures) = summary.split_once('\n').unwrap_or_default();
        writeln!(out, "\nsegment  {segment}, run {times}{at}{sizes}\n{figures}")?;
    }
    Ok(())
}

/// `plan.svg` as `plan.0.svg`.
fn numbered(path: &Path, number: usize) -> PathBuf {
    path.with_extension(number.to_string())
        .with_added_extension(path.extension().unwrap_or_default())
}

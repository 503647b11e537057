use std::io::Write;

use anyhow::{Result, bail};

use crate::args::{Model, Runtime};
use crate::inputs::{self, Inputs};
use crate::{devices, progress};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  streamloom check model.onnx --inputs inputs.npz
  streamloom check model.onnx --backend cuda --precision f16 --tolerance 0.1")]
pub struct Args {
    #[command(flatten)]
    model: Model,
    /// The relative L2 error by which a result may differ from the CPU backend's [default: 0.001, or 0.05 if anything is rounded to 16 bits or fewer]
    #[arg(long, value_name = "E", value_parser = tolerance)]
    tolerance: Option<f64>,
    #[command(flatten)]
    inputs: Inputs,
    #[command(flatten)]
    runtime: Runtime,
}

fn tolerance(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|it| *it >= 0.0).ok_or("give a number that is not negative")
}

pub fn main(args: &Args, out: &mut impl Write) -> Result<()> {
    let builder = args.runtime.builder()?;
    let path = args.model.path()?;
    let graph = progress::during("loading", || builder.import(path))?;
    let inputs = args.inputs.tensors(graph.signature())?;
    let report = progress::during("checking", || {
        builder.check(graph, inputs.iter().cloned(), args.tolerance)
    })?;
    writeln!(out, "{}", devices::line(&report.device))?;
    if args.inputs.are_made_up() && !inputs.is_empty() {
        writeln!(out, "{}", inputs::made_up_note(&inputs))?;
    }
    if let Some(why) = &report.not_compared {
        writeln!(
            out,
            "note     nothing is compared, since the CPU backend cannot run the model: {why}"
        )?;
    }
    if let Some(finding) = &report.finding {
        writeln!(out, "{finding}")?;
        bail!("the first wrong node is `{}`", finding.node);
    }
    let compared = report.tolerance.map(|it| format!(": all are within {it} of the CPU backend's"));
    let nodes = report.nodes;
    Ok(writeln!(out, "checked  {nodes} nodes, and none is wrong{}", compared.unwrap_or_default())?)
}

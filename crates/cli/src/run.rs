use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use streamloom::Tensor;
use streamloom::check::Range;

use crate::args::{Model, Runtime, Timings};
use crate::inputs::{self, Inputs};
use crate::{devices, progress};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  streamloom run model.onnx --dim batch=2
  streamloom run model.onnx --inputs inputs.npz --output outputs.npz
  streamloom run model.onnx --input image=cat.npy --backend cuda
  streamloom run model.onnx --value /layer.3/Softmax --output inner.npz")]
pub struct Args {
    #[command(flatten)]
    model: Model,
    /// Save the outputs by name. bfloat16 is saved as float32, since NumPy lacks it
    #[arg(long, value_name = "OUT.npz")]
    output: Option<PathBuf>,
    /// Also give the inner tensor of this name, or all that the node of this name gives
    #[arg(long, value_name = "NAME")]
    value: Vec<String>,
    #[command(flatten)]
    inputs: Inputs,
    #[command(flatten)]
    runtime: Runtime,
    #[command(flatten)]
    timings: Timings,
}

pub fn main(args: &Args, out: &mut impl Write) -> Result<()> {
    let builder =
        args.value.iter().fold(args.runtime.builder()?, |builder, name| builder.inner_value(name));
    let path = args.model.path()?;
    let session = progress::during("loading", || builder.load(path))?;
    let inputs = args.inputs.tensors(session.signature())?;
    let outputs =
        progress::during("compiling and running", || session.run(inputs.iter().cloned()))?;
    if let Some(path) = &args.output {
        streamloom::npy::write_npz(path, outputs.iter())?;
    }
    args.timings.save(&session, &inputs)?;
    writeln!(out, "{}", devices::line(session.device()))?;
    if args.inputs.are_made_up() && !inputs.is_empty() {
        writeln!(out, "{}", inputs::made_up_note(&inputs))?;
    }
    for (name, tensor) in outputs.iter() {
        writeln!(out, "output   {}  {}", inputs::describe(name, tensor), summary(tensor)?)?;
    }
    for (name, tensor) in outputs.iter().filter(|(_, tensor)| tensor.dtype().is_float()) {
        if Range::of(tensor)?.nans > 0 {
            let advice = "`streamloom check` names the node that it comes from";
            _ = writeln!(std::io::stderr(), "warning: output `{name}` holds NaN; {advice}");
        }
    }
    Ok(())
}

fn summary(tensor: &Tensor) -> Result<String> {
    let all = inputs::values(tensor)?;
    let numbers: Vec<f64> = all.iter().copied().filter(|value| !value.is_nan()).collect();
    let nans = match all.len() - numbers.len() {
        0 => String::new(),
        count => format!("{count} NaN  "),
    };
    let Some((min, max)) =
        numbers.iter().map(|it| (*it, *it)).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
    else {
        return Ok(format!("{nans}no numbers"));
    };
    let mean = numbers.iter().sum::<f64>() / numbers.len() as f64;
    Ok(match tensor.dtype().is_float() {
        true => format!("{nans}min {:?}  mean {:?}  max {:?}", min as f32, mean as f32, max as f32),
        false => format!("min {min}  mean {:?}  max {max}", mean as f32),
    })
}

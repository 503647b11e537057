use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::builder::PossibleValuesParser;
use streamloom::DeviceInfo;

use crate::args::{KernelOptions, Model};
use crate::progress;
use crate::sizes::Sizes;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  streamloom compile model.onnx --target h100 --dim sequence=1..128 --output model.kernels
  streamloom compile model.onnx --target t4,l4,a100 --dim batch=1..8 --output model.kernels
  streamloom serve model.onnx --precompiled model.kernels")]
pub struct Args {
    #[command(flatten)]
    model: Model,
    /// The GPUs to build for. A later one can use the kernels of an earlier
    #[arg(long, required = true, value_name = "GPU", value_delimiter = ',', value_parser = PossibleValuesParser::new(DeviceInfo::GPUS))]
    target: Vec<String>,
    /// The file to write, for --precompiled
    #[arg(long, value_name = "FILE")]
    output: PathBuf,
    /// Use the winners that the kernel cache has from tuning on such a GPU
    #[arg(long)]
    tune: bool,
    #[command(flatten)]
    options: KernelOptions,
    #[command(flatten)]
    sizes: Sizes,
}

pub fn main(args: &Args, out: &mut impl Write) -> Result<()> {
    let builder = args.options.builder()?.tune(args.tune);
    let path = args.model.path()?;
    let same_file =
        path.canonicalize().ok().is_some_and(|it| args.output.canonicalize().ok() == Some(it));
    ensure!(
        !same_file,
        "--output names the model, which the kernels do not replace; give another file"
    );
    let graph = progress::during("loading", || builder.import(path))?;
    let targets = Vec::from_iter(args.target.iter().map(String::as_str));
    let file = progress::counting("compiling", |report| {
        builder.precompile_reporting(&graph, &targets, &args.sizes.ranges(), report)
    })?;
    file.write(&args.output)?;
    if file.sizes().iter().next().is_some() {
        writeln!(out, "sizes    {}", file.sizes())?;
    }
    for (name, kernels, winners) in file.targets() {
        let tuned =
            if args.tune { format!(", with {winners} winners of tuning") } else { String::new() };
        writeln!(out, "target   {name}: {kernels} kernels{tuned}")?;
    }
    Ok(writeln!(out, "file     {}", args.output.display())?)
}

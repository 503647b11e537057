//! Compiles the model's kernels. This needs NVRTC, and no GPU.

#[path = "src/model.rs"]
mod model;

use std::path::PathBuf;

use streamloom::{Session, SizeRanges};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=src/model.rs");
    let sizes = SizeRanges::new().with("rows", 1..=model::MOST_ROWS);
    let kernels = Session::builder().precompile(&model::graph()?, &["t4", "h100"], &sizes)?;
    let folder = PathBuf::from(std::env::var("OUT_DIR")?);
    Ok(kernels.write(folder.join("model.kernels"))?)
}

//! The rows that need an NVIDIA GPU. PyTorch's side is the GPU kit's script.

use super::peers::NETWORKS;
use super::rounds::{medians, race};
use super::runner::Contender::{Streamloom, TorchGraph};
use super::runner::Runner;
use super::table::Table;
use super::table::Target::{AtLeast, AtMost};

const NO_GPU: &str = "no GPU";

pub fn on_a_gpu(runner: &Runner, models: &[&str]) -> Vec<Table> {
    let has_gpu = runner.devices().map(|listing| lists_a_gpu(&listing));
    let title = "gpu: CUDA against PyTorch's CUDA graphs, both in float32 without TF32";
    let mut torch = Table::new(title, ["Streamloom ms", "PyTorch ms"]);
    let title = "gpu: many streams against one, on CUDA";
    let mut streams = Table::new(title, ["1 stream ms", "auto ms"]);
    let level = Some(AtMost(1.0));
    let gain = Some(AtLeast(1.5));
    let networks = NETWORKS.into_iter().filter(|model| models.contains(model));
    let branchy = networks.clone().filter(|model| *model == "cellnet");
    match has_gpu {
        Err(error) => torch.row("the list of devices", Err(error), None),
        Ok(false) => {
            networks.for_each(|model| torch.skip(model, NO_GPU, level));
            branchy.for_each(|model| streams.skip(model, NO_GPU, gain));
        }
        Ok(true) => {
            let has_torch = runner.has_torch_on_cuda();
            for name in networks {
                if !has_torch {
                    torch.note("Put a `python3` whose PyTorch has CUDA first on the path.");
                    torch.skip(name, "no PyTorch", level);
                    continue;
                }
                let times = runner.export_from_torch(name).and_then(|model| {
                    let sides = race(runner, &model, &[Streamloom("cuda", &[]), TorchGraph]);
                    medians([&sides[0], &sides[1]], "median_ms", &mut torch)
                });
                torch.row(name, times, level);
            }
            for name in branchy {
                let pair = [Streamloom("cuda", &["--streams", "1"]), Streamloom("cuda", &[])];
                let sides = race(runner, &runner.model(name), &pair);
                let times = medians([&sides[0], &sides[1]], "median_ms", &mut streams);
                streams.row(name, times, gain);
            }
        }
    }
    vec![torch, streams]
}

/// Whether the output of `streamloom devices` has a first CUDA device that is not the emulator's.
fn lists_a_gpu(listing: &str) -> bool {
    listing.lines().any(|line| {
        matches!(Vec::from_iter(line.split_whitespace())[..], ["cuda", "0", name, ..] if name != "Emulated")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neither_the_emulator_nor_another_backend_counts_as_a_gpu() {
        for (listing, expected) in [
            ("cuda   0  NVIDIA H100\ncpu    0  CPU (2 cores)", true),
            ("cuda   0  Emulated GPU", false),
            ("cuda   none: no driver\nvulkan 0  AMD Radeon", false),
        ] {
            assert_eq!(lists_a_gpu(listing), expected, "{listing}");
        }
    }
}

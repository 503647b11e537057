//! Kernels that start before the one before them ends.

use streamloom_device_api::{Device, Kernel};

use crate::rig::words;
use crate::{Mode, Outcome, Rig, Sample, Sketch};

pub(super) fn a_chain_keeps_its_order<D: Device>(rig: Rig<D>, mode: Mode) -> Outcome {
    let (sketch, ends) = Sketch::early_chain(rig.device.info(), 200);
    let mut loaded = sketch.load(&rig, mode)?;
    for seed in 0..3 {
        let input = words(seed, 200);
        assert_eq!(loaded.run(&rig, ends, &input)?, Sketch::early_chain_of(&input));
    }
    Ok(())
}

fn reading_early<D: Device>(rig: &Rig<D>, position: u32) -> Kernel {
    let mix = Sample::Mix.kernel(rig.device.info().dialect);
    Kernel { early_reads: Some([position].into()), ..mix }
}

pub(super) fn a_buffer_that_is_not_there_is_refused<D: Device>(rig: Rig<D>) -> Outcome {
    refused!(rig.device.compile(&reading_early(&rig, 2)), Invalid);
    Ok(())
}

pub(super) fn refused_where_there_is_none<D: Device>(rig: Rig<D>) -> Outcome {
    refused!(rig.device.compile(&reading_early(&rig, 0)), Unsupported);
    Ok(())
}

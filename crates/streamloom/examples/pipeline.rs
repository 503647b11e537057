//! A stream of readings goes through three stages, with several readings under way at once.
//!
//! The first stage scales a reading, the second adds it to a running total, and the third gives the mean
//! so far. Every fourth total is also saved by another thread, behind a fence.

use std::sync::mpsc::channel;

use streamloom::graph::{Builder, Graph};
use streamloom::pipeline::{Fence, Stages};
use streamloom::{DType, Result, Session, Tensor};

const WIDTH: usize = 4;
const READINGS: u64 = 12;

fn running_mean() -> Result<Graph> {
    let mut g = Builder::new();
    let reading = g.input("reading", DType::F32, [WIDTH])?;
    let scaled = g.map([reading], |[reading]| reading * 2.0)?;

    g.next_stage();
    let total = g.variable("total", Tensor::new([WIDTH], vec![0.0f32; WIDTH])?)?;
    let sum = g.map([total, scaled], |[total, scaled]| total + scaled)?;
    g.assign(total, sum)?;

    g.next_stage();
    let step = g.step_counter("step")?;
    let mean = g.map([sum, step], |[sum, step]| sum / (step + 1).cast(DType::F32))?;
    g.output("mean", mean)?;
    Ok(g.finish())
}

fn main() -> anyhow::Result<()> {
    let mut pipeline = Session::builder().pipeline(running_mean()?, &Stages::marked().depth(3))?;

    let (to_saver, totals) = channel::<(Tensor, Fence)>();
    let saver = std::thread::spawn(move || {
        let save = |(total, fence): (Tensor, Fence)| {
            let saved = total.as_slice::<f32>().map(|total| total[0]);
            fence.signal();
            saved
        };
        totals.into_iter().map(save).collect::<Result<Vec<f32>, _>>()
    });

    let progress = pipeline
        .feed(|i| {
            let reading = Tensor::new([WIDTH], vec![i as f32; WIDTH])?;
            Ok((i < READINGS).then_some([("reading", reading)]))
        })
        .after_stage(move |turn| {
            if turn.stage() != 1 || turn.iteration() % 4 != 3 {
                return Ok(());
            }
            // Only the next addition waits for the saver. The other two stages go on.
            let fence = turn.fence();
            let to_saver = to_saver.clone();
            turn.download("total", move |total| _ = to_saver.send((total, fence)))
        })
        .run(|i, outputs| {
            let mean = outputs["mean"].as_slice::<f32>()?;
            println!("after reading {i}, the mean is {mean:?}");
            // The mean of 0, 2, .., 2i.
            assert!(mean.iter().all(|mean| (mean - i as f32).abs() < 1e-5));
            Ok(())
        })?;

    let saved = saver.join().expect("the saver does not panic")?;
    println!("saved the totals {saved:?}");
    assert_eq!(saved, [12.0, 56.0, 132.0]);
    assert_eq!(progress.delivered, READINGS);
    assert_eq!(pipeline.variable("step")?, Tensor::scalar(READINGS as i64));
    Ok(())
}

//! Backpropagation on the three pools. One task records a forward computation on a tape, a second
//! generates a backward task for each step, and those run as their inputs become ready. Finite
//! differences check the gradient.
//!
//! `cargo run --example task_graph`

use anyhow::{Result, ensure};
use streamloom::tasks::{self, Manager, Node, Pool, TaskGraph};

/// A value, with the earlier steps that it was computed from and its slope by each.
#[derive(Clone)]
struct TapeEntry {
    value: f64,
    slopes: Vec<(usize, f64)>,
}

#[derive(Clone, Default)]
struct Tape(Vec<TapeEntry>);

impl Tape {
    fn push(&mut self, value: f64, slopes: &[(usize, f64)]) -> usize {
        self.0.push(TapeEntry { value, slopes: slopes.to_vec() });
        self.0.len() - 1
    }

    fn add(&mut self, a: usize, b: usize) -> usize {
        self.push(self.0[a].value + self.0[b].value, &[(a, 1.0), (b, 1.0)])
    }

    fn mul(&mut self, a: usize, b: usize) -> usize {
        let x = self.0[a].value;
        let y = self.0[b].value;
        self.push(x * y, &[(a, y), (b, x)])
    }

    fn tanh(&mut self, a: usize) -> usize {
        let y = self.0[a].value.tanh();
        self.push(y, &[(a, 1.0 - y * y)])
    }

    fn result(&self) -> f64 {
        self.0.last().map_or(0.0, |step| step.value)
    }
}

/// The squared error of a network with two hidden units on three samples. The weights are the first steps.
fn forward(weights: [f64; 6]) -> Tape {
    let mut tape = Tape::default();
    let [w0, b0, v0, w1, b1, v1] = weights.map(|weight| tape.push(weight, &[]));
    let mut loss = tape.push(0.0, &[]);
    for (x, target) in [(-1.0, 0.5), (0.3, -0.2), (0.8, 0.9)] {
        let x = tape.push(x, &[]);
        let mut error = tape.push(-target, &[]);
        for (w, b, v) in [(w0, b0, v0), (w1, b1, v1)] {
            let scaled = tape.mul(w, x);
            let shifted = tape.add(scaled, b);
            let hidden = tape.tanh(shifted);
            let part = tape.mul(v, hidden);
            error = tape.add(error, part);
        }
        let squared = tape.mul(error, error);
        loss = tape.add(loss, squared);
    }
    tape
}

type Gradient = Node<tasks::Result<f64>>;

/// A task for each step, which sums the gradients that flow back from the steps that used it.
fn backward(tape: &Tape, pool: &Pool) -> tasks::Result<(TaskGraph, Vec<Gradient>)> {
    let mut graph = TaskGraph::new();
    let mut gradients = Vec::new();
    let mut users: Vec<Vec<(Gradient, f64)>> = vec![Vec::new(); tape.0.len()];
    for (index, step) in tape.0.iter().enumerate().rev() {
        let seed = f64::from(index + 1 == tape.0.len());
        let inflow = users[index].clone();
        let gradient = graph.add(pool, move || {
            inflow.iter().try_fold(seed, |sum, (user, slope)| Ok(sum + user.result()?? * slope))
        });
        users[index].iter().try_for_each(|(user, _)| graph.edge(user, &gradient))?;
        step.slopes.iter().for_each(|&(from, slope)| users[from].push((gradient.clone(), slope)));
        gradients.push(gradient);
    }
    gradients.reverse();
    Ok((graph, gradients))
}

fn main() -> Result<()> {
    let weights = [0.4, -0.1, 0.7, -0.9, 0.25, 0.3];
    let pools = Manager::new(1, 1, 4)?;

    let recorded = pools.record().spawn(move || forward(weights));
    let tape = recorded.clone();
    let run = pools.run().clone();
    let generated = pools.generate().draft(move || backward(&tape.result()?, &run));
    generated.after(&recorded)?;
    let (mut graph, gradients) = generated.submit().take()??;
    println!("loss {:.6}, {} backward tasks", recorded.result()?.result(), gradients.len());

    for round in 1..=2 {
        graph.run()?;
        for (index, gradient) in gradients[..weights.len()].iter().enumerate() {
            let loss_at = |offset: f64| {
                let mut moved = weights;
                moved[index] += offset;
                forward(moved).result()
            };
            let exact = gradient.result()??;
            let estimate = (loss_at(1e-6) - loss_at(-1e-6)) / 2e-6;
            println!("round {round}, weight {index}: {exact:+.6}, by differences {estimate:+.6}");
            ensure!((exact - estimate).abs() < 1e-7, "the gradient of weight {index} is wrong");
        }
        graph.reset()?;
    }
    Ok(())
}

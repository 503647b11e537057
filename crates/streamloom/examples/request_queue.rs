//! Serves several client threads through one queue, with batching, and checks every answer.
//!
//! `cargo run --example request_queue [cuda|vulkan|wgpu|cpu]`

use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use streamloom::graph::{Builder, Reduction};
use streamloom::queue::{Answer, Error, Queue, Request, Stop};
use streamloom::{Backend, DType, Session, Tensor};

/// One row, whose length and values depend on `seed`.
fn row(seed: usize) -> Vec<f32> {
    (0..4 + seed % 2).map(|at| (seed + at) as f32).collect()
}

fn request(row: Vec<f32>) -> Result<Request> {
    Ok(Request::new([("x", Tensor::new([1, row.len()], row)?)]))
}

fn check(seed: usize, answer: Answer) -> Result<()> {
    let expected: f32 = row(seed).iter().map(|x| x * x).sum();
    ensure!(
        answer?["energy"].as_slice::<f32>()? == [expected],
        "request {seed} got a wrong answer"
    );
    Ok(())
}

fn client(queue: &Queue, seeds: std::ops::Range<usize>) -> Result<()> {
    let tickets = seeds.map(|seed| Ok((seed, queue.enqueue(request(row(seed))?)?)));
    let tickets = tickets.collect::<Result<Vec<_>>>()?;
    tickets.into_iter().try_for_each(|(seed, ticket)| check(seed, ticket.wait()))
}

fn main() -> Result<()> {
    let backend = std::env::args().nth(1).map_or(Ok(Backend::Auto), |name| name.parse())?;
    let mut g = Builder::new();
    let shape = [g.symbol("rows"), g.symbol("len")];
    let x = g.input("x", DType::F32, shape)?;
    let squares = g.map([x], |[x]| x * x)?;
    let energy = g.reduce(squares, Reduction::Sum, &[1])?;
    g.output("energy", energy)?;
    let session = Session::builder().backend(backend).build(g.finish())?;

    let (send, heard) = mpsc::channel();
    let queue = session
        .queue()
        .capacity(32)
        .batching(8, Duration::from_millis(2))
        .range("x", 0.0f32..=1000.0)
        .listener(1, move |model, request, answer| drop(send.send((model, request, answer))))
        .start()?;

    std::thread::scope(|scope| {
        let queue = &queue;
        let clients = [0, 50, 100, 150].map(|at| scope.spawn(move || client(queue, at..at + 50)));
        clients.into_iter().try_for_each(|client| client.join().expect("a client panicked"))
    })?;
    let stats = queue.stats();
    println!("{} requests took {} runs on {}", stats.accepted, stats.runs, session.device().name);

    let bad = queue.enqueue(request(vec![1.0, f32::NAN])?)?.wait();
    ensure!(matches!(bad, Err(Error::Failed(_))), "a NaN was let through");
    println!("out of range: {}", bad.unwrap_err());
    let late = queue.enqueue(request(row(0))?.deadline(Instant::now()))?.wait();
    ensure!(late == Err(Error::Expired), "a late request was run");

    queue.stop(Stop::Drain);
    ensure!(queue.post(request(row(7))?) == Err(Error::Stopped), "a stopped queue took a request");
    queue.start();
    let posted = queue.post(request(row(7))?)?;
    let (model, id, answer) = heard.recv()?;
    ensure!((model, id) == (1, posted), "the listener heard of another request");
    check(7, answer)?;
    println!("after a restart, the listener heard request {id} of model {model}");
    Ok(())
}

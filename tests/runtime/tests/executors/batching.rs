//! Which graphs may be batched, and that a batched request gets its own answer.

use std::time::{Duration, Instant};

use libtest_mimic::Trial;
use streamloom::graph::{self, Builder, Dim, Reduction, Value, Window};
use streamloom::queue::{Error, Request, Stop};
use streamloom::{Backend, DType, ErrorKind, Session, Tensor};
use streamloom_runtime_tests::{
    Case, Outcome, TOLERANCE, check_close, has_zoo, on_every_backend, seeded, trial, when,
};

use crate::rig::Model::Squares;
use crate::rig::{FOREVER, IDS, complaint, ids, request};

pub fn trials() -> Vec<Trial> {
    let cpu = |name: &str, test| trial(Backend::Cpu, &format!("batching::{name}"), test);
    let mut trials = vec![
        when(has_zoo(), cpu("eight MiniLM requests make one run", minilm as fn(_) -> _)),
        cpu("a delay or a stop releases a part batch", part_batches),
        cpu("a near deadline ends the delay", near_deadline),
    ];
    trials.extend(on_every_backend("batching::only like requests join", like_requests));
    trials.extend(on_every_backend("batching::a failed batch runs singly", failed_batch));
    trials.extend(GRAPHS.iter().map(|&(name, refusal, build)| {
        trial(Backend::Cpu, &format!("batching::rows::{name}"), move |it| rows(it, refusal, build))
    }));
    trials
}

fn minilm(backend: Backend) -> Outcome {
    let case = Case::read("minilm.1x16")?;
    let session = Session::builder().backend(backend).load(&case.model)?;
    let queue = session.queue().batching(8, FOREVER).start()?;
    let shifted = |by: i64| {
        let shift = |(name, tensor): &(String, Tensor)| {
            let by = if name == "input_ids" { by } else { 0 };
            let values = tensor.as_slice::<i64>().unwrap().iter().map(|id| (id - by).abs());
            (name.clone(), Tensor::new(tensor.shape(), values.collect()).unwrap())
        };
        case.inputs.iter().map(shift).collect::<Vec<_>>()
    };
    let tickets: Vec<_> =
        (0..8).map(|by| queue.enqueue(Request::new(shifted(by))).unwrap()).collect();
    let answers = tickets.into_iter().map(|it| it.wait()).collect::<Result<Vec<_>, _>>()?;
    assert_eq!((session.stats().issued_runs, session.stats().replayed_runs), (1, 0));
    case.check(&answers[0])?;
    for (by, answer) in (0..).zip(&answers) {
        let alone = session.run(shifted(by))?;
        alone.iter().try_for_each(|(name, it)| check_close(name, &answer[name], it, TOLERANCE))?;
    }
    Ok(())
}

fn part_batches(backend: Backend) -> Outcome {
    let session = Squares.open(backend)?;
    let x = ids(1, 3, 0);
    let queue = session.queue().batching(8, Duration::from_millis(2)).start()?;
    Squares.check(&x, queue.enqueue(request(&x))?.wait());

    let queue = session.queue().batching(8, FOREVER).start()?;
    let [a, b, c] = [0, 1, 2].map(|first| queue.enqueue(request(&ids(1, 3, first))).unwrap());
    // One worker takes requests in, so the three are in their batch once this is answered.
    complaint(queue.enqueue(request(&Tensor::scalar(0)))?.wait());
    assert!(b.cancel());
    queue.stop(Stop::Drain);
    assert_eq!((b.wait(), queue.stats().runs), (Err(Error::Cancelled), 1));
    Squares.check(&ids(1, 3, 0), a.wait());
    Squares.check(&ids(1, 3, 2), c.wait());
    Ok(())
}

fn near_deadline(backend: Backend) -> Outcome {
    let queue = Squares.open(backend)?.queue().batching(8, FOREVER).start()?;
    let x = ids(1, 3, 0);
    let patient = queue.enqueue(request(&x))?;
    let hurried = queue.enqueue(request(&x).deadline(Instant::now() + Duration::from_secs(60)))?;
    [hurried, patient].into_iter().for_each(|ticket| Squares.check(&x, ticket.wait()));
    assert_eq!(queue.stats().runs, 1);
    Ok(())
}

fn like_requests(backend: Backend) -> Outcome {
    let queue = Squares.open(backend)?.queue().batching(4, FOREVER).start()?;
    let inputs = [(3, 2), (2, 5), (2, 2), (1, 2), (9, 2), (0, 2), (2, 5), (2, 2)];
    let inputs: Vec<_> = (0..).zip(inputs).map(|(at, (rows, len))| ids(rows, len, at)).collect();
    let tickets: Vec<_> = inputs.iter().map(|x| queue.enqueue(request(x)).unwrap()).collect();
    inputs.iter().zip(tickets).for_each(|(x, ticket)| Squares.check(x, ticket.wait()));
    assert_eq!((queue.stats().runs, queue.stats().batches), (5, 3));
    Ok(())
}

fn failed_batch(backend: Backend) -> Outcome {
    let queue = Squares.open(backend)?.queue().batching(3, FOREVER).start()?;
    let [a, bad, c] = [1, IDS, 7].map(|first| queue.enqueue(request(&ids(1, 2, first))).unwrap());
    Squares.check(&ids(1, 2, 1), a.wait());
    complaint(bad.wait());
    Squares.check(&ids(1, 2, 7), c.wait());
    assert_eq!((queue.stats().runs, queue.stats().failed_batches), (4, 1));
    Ok(())
}

/// Makes the output from an input of shape `[rows, 4]`.
type Build = fn(&mut Builder, Value, Dim) -> Result<Value, graph::Error>;

const MIXES: Option<&str> = Some("node `here` combines or selects rows");
const COUNTS: Option<&str> = Some("node `here` uses the number or the position of rows");

fn window(size: u32) -> [Window; 1] {
    [Window { size, stride: 1, dilation: 1, pads: [(size - 1).into(), Dim::ZERO] }]
}

/// Each graph with the reason for which it is refused, if it is.
const GRAPHS: &[(&str, Option<&str>, Build)] = &[
    ("a row's maximum", None, |g, x, _| g.reduce(x, Reduction::Max, &[1])),
    ("rows merged and split", None, |g, x, rows| {
        let tall = g.reshape(x, [&rows * 2, 2.into()])?;
        let w = g.constant(seeded(&[2, 3], 1))?;
        let y = g.matmul(tall, w)?;
        g.reshape(y, [rows, 6.into()])
    }),
    ("two output rows for each", None, |g, x, rows| g.reshape(x, [rows * 2, 2.into()])),
    ("rows as columns", None, |g, x, _| {
        let columns = g.transpose(x, &[1, 0])?;
        let w = g.constant(seeded(&[3, 4], 1))?;
        let y = g.matmul(w, columns)?;
        g.transpose(y, &[1, 0])
    }),
    ("columns sliced and joined", None, |g, x, _| {
        let backwards = g.slice(x, 1, 2, 0, -1)?;
        g.concat(&[backwards, x], 1)
    }),
    ("a convolution and a pool", None, |g, x, rows| {
        let x = g.reshape(x, [rows, 1.into(), 4.into()])?;
        let w = g.constant(seeded(&[2, 1, 2], 1))?;
        let y = g.conv(x, w, 1, &window(2))?;
        g.pool(y, Reduction::Max, &window(2))
    }),
    ("dynamic quantisation", MIXES, |g, x, _| {
        let top = g.reduce(x, Reduction::Max, &[0, 1])?;
        g.name("scale").map([x, top], |[x, top]| (x / top * 255.0).round())
    }),
    ("rows reversed", MIXES, |g, x, _| g.slice(x, 0, -1, i64::MIN, -1)),
    ("the first row", MIXES, |g, x, _| g.slice(x, 0, 0, 1, 1)),
    ("rows stacked twice", MIXES, |g, x, _| g.concat(&[x, x], 0)),
    ("a transposed merge", MIXES, |g, x, rows| {
        let columns = g.transpose(x, &[1, 0])?;
        g.reshape(columns, [rows, 4.into()])
    }),
    ("a transposed split", MIXES, |g, x, rows| {
        let columns = g.reshape(x, [4.into(), rows])?;
        g.transpose(columns, &[1, 0])
    }),
    ("rows picked by data", MIXES, |g, x, _| {
        let picks = g.map([x], |[x]| x.cast(DType::I32))?;
        g.gather_elements(x, picks, 0)
    }),
    ("a window over rows", MIXES, |g, x, rows| {
        let columns = g.transpose(x, &[1, 0])?;
        let signal = g.reshape(columns, [1.into(), 4.into(), rows.clone()])?;
        let pooled = g.pool(signal, Reduction::Max, &window(2))?;
        g.transpose(pooled, &[2, 1, 0])
    }),
    ("a table read by row", MIXES, |g, _, rows| {
        let table = g.constant(seeded(&[64], 1))?;
        g.broadcast(table, &[rows])
    }),
    ("rows against rows", Some("node `here` has the rows along two axes"), |g, x, _| {
        let columns = g.transpose(x, &[1, 0])?;
        g.matmul(x, columns)
    }),
    ("divided by the rows", COUNTS, |g, x, rows| g.map([x], |[x]| x / &rows)),
    ("row numbers", COUNTS, |g, _, rows| g.iota(rows)),
    ("a kernel", Some("node `here` calls a kernel"), |g, x, _| g.argsort(x, false)),
    ("a variable", Some("is a variable"), |g, x, _| g.step_counter("steps").map(|_| x)),
    ("a late shape", Some("requests cannot be batched"), |g, x, _| g.nonzero(x)),
    ("rows last", Some("does not lead with the rows"), |g, x, _| g.transpose(x, &[1, 0])),
];

fn rows(backend: Backend, refusal: Option<&str>, build: Build) -> Outcome {
    let mut g = Builder::new();
    let rows = g.symbol("rows");
    let x = g.input("x", DType::F32, [rows.clone(), 4.into()])?;
    let y = build(g.name("here"), x, rows)?;
    g.output("y", y)?;
    let session = Session::builder().backend(backend).build(g.finish())?;
    let queue = session.queue().batching(6, FOREVER).start();
    if let Some(reason) = refusal {
        let error = queue.unwrap_err();
        assert!(
            error.kind() == ErrorKind::Unsupported && error.to_string().contains(reason),
            "{error}"
        );
        return Ok(());
    }
    let queue = queue?;
    let inputs = [2, 1, 3].map(|rows| [("x", seeded(&[rows, 4], rows as u64))]);
    let tickets = inputs.clone().map(|it| queue.enqueue(Request::new(it)).unwrap());
    for (input, ticket) in inputs.into_iter().zip(tickets) {
        check_close("y", &ticket.wait()?["y"], &session.run(input)?["y"], 1e-6)?;
    }
    assert_eq!(queue.stats().runs, 1);
    Ok(())
}

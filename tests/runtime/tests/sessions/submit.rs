//! Runs and steps that are submitted, and waited for later.

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};

use streamloom::graph::{Builder, Graph};
use streamloom::{Backend, DType, ErrorKind, Pending, Session, Tensor};
use streamloom_runtime_tests::Outcome;

const LEN: usize = 4096;

/// `next` is `x + 1` by way of a table, so an element of 100 or more fails the run. `seen` is the same.
fn successor() -> Outcome<Graph> {
    let mut g = Builder::new();
    let x = g.input("x", DType::I32, [LEN])?;
    let table = g.constant(Tensor::new([100], Vec::from_iter(1..=100))?)?;
    let next = g.name("look up").gather(table, x, 0)?;
    g.output("next", next)?;
    let seen = g.map([next], |[next]| next * 1)?;
    g.output("seen", seen)?;
    Ok(g.finish())
}

fn all(value: i32) -> Tensor {
    Tensor::new([LEN], vec![value; LEN]).expect("a vector")
}

/// Submits `count` runs, each of which takes the output of the one before.
fn chain(session: &Session, first: i32, count: usize) -> Outcome<Vec<Pending>> {
    let mut runs = vec![session.call().input("x", all(first)).keep("next").submit()?];
    while runs.len() < count {
        let x = runs[runs.len() - 1].on_device("next").ok_or("it is kept")?;
        runs.push(session.call().input("x", x).keep("next").submit()?);
    }
    Ok(runs)
}

fn block_on<T>(future: impl Future<Output = T>) -> T {
    struct Unpark(Thread);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    let waker = Waker::from(Arc::new(Unpark(thread::current())));
    let mut future = pin!(future);
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(output) => return output,
            Poll::Pending => thread::park(),
        }
    }
}

pub fn outputs_feed_the_next_run_before_they_are_done(backend: Backend) -> Outcome {
    let session = Session::builder().backend(backend).build(successor()?)?;
    let runs = chain(&session, 0, 60)?;
    assert!(runs[0].on_device("seen").is_none());
    assert_eq!(session.download(&runs[59].on_device("next").ok_or("it is kept")?)?, all(60));
    // In any order, and either way.
    for (number, run) in runs.into_iter().enumerate().rev() {
        let outputs = if number % 2 == 0 { run.wait() } else { block_on(run) }?;
        assert_eq!(outputs["seen"], all(number as i32 + 1));
    }
    assert!(session.stats().frames <= 17, "{:?}", session.stats());
    Ok(())
}

pub fn a_task_is_woken_and_a_poll_ends(backend: Backend) -> Outcome {
    let session = Session::builder().backend(backend).build(successor()?)?;
    for value in 0..20 {
        let submit = || session.call().input("x", all(value)).submit();
        assert_eq!(block_on(submit()?)?["seen"], all(value + 1));
        let polled = submit()?;
        while !polled.is_finished() {
            thread::yield_now();
        }
        assert_eq!(polled.wait()?["next"], all(value + 1));
    }
    Ok(())
}

pub fn a_failure_passes_down_a_chain(backend: Backend) -> Outcome {
    let session = Session::builder().backend(backend).build(successor()?)?;
    let runs = chain(&session, 98, 5)?;
    let spoiled = runs[2].on_device("next").ok_or("it is kept")?;
    let results = Vec::from_iter(runs.into_iter().rev().map(Pending::wait));
    for (number, result) in results.into_iter().rev().enumerate() {
        let message = result.map(drop).map_err(|error| error.to_string());
        assert_eq!(message.is_ok(), number < 2);
        if let Err(message) = message {
            assert!(message.contains("the index 100"), "{message}");
            assert_eq!(
                message.matches("comes from a run that failed").count(),
                usize::from(number > 2)
            );
        }
    }
    assert_eq!(session.download(&spoiled).unwrap_err().kind(), ErrorKind::Invalid);
    assert_eq!(session.run([("x", all(1))])?["seen"], all(2));
    Ok(())
}

/// The caller holds every frame itself, so waiting for one to come back would never end.
pub fn a_budget_lands_earlier_runs(backend: Backend) -> Outcome {
    let builder = Session::builder().backend(backend);
    let alone = builder.build(successor()?)?;
    alone.run([("x", all(0))])?;
    let budget = alone.stats().peak_device_bytes * 3 / 2;
    let session = builder.memory_budget(budget).build(successor()?)?;
    let runs = (0..10).map(|value| session.call().input("x", all(value)).submit());
    for (value, run) in (1..).zip(runs.collect::<Result<Vec<_>, _>>()?) {
        assert_eq!(run.wait()?["seen"], all(value));
    }
    assert!(session.stats().peak_device_bytes <= budget);
    Ok(())
}

pub fn handles_may_go_in_any_order(backend: Backend) -> Outcome {
    let session = Session::builder().backend(backend).build(successor()?)?;
    let idle = session.stats().device_bytes;
    let last = chain(&session, 0, 40)?.pop().ok_or("there are some")?;
    assert_eq!(last.wait()?["seen"], all(40));
    session.trim();
    assert_eq!(session.stats().device_bytes, idle);

    let last = chain(&session, 0, 3)?.pop().ok_or("there are some")?;
    drop(session);
    assert_eq!(last.wait()?["seen"], all(3));
    Ok(())
}

pub fn only_runs_that_succeed_change_variables(backend: Backend) -> Outcome {
    let mut g = Builder::new();
    let x = g.input("x", DType::I32, [0; 0])?;
    let table = g.constant(Tensor::new([3], vec![1, 10, 100])?)?;
    let picked = g.gather(table, x, 0)?;
    let total = g.variable("total", Tensor::scalar(0))?;
    let sum = g.map([total, picked], |[total, picked]| total * 2 + picked)?;
    g.assign(total, sum)?;
    let session = Session::builder().backend(backend).build(g.finish())?;
    let submit = |x: i32| session.call().input("x", Tensor::scalar(x)).submit();
    let runs = [submit(0)?, submit(7)?, submit(1)?, submit(2)?, submit(9)?];
    assert_eq!(session.variable("total")?, Tensor::scalar((2 + 10) * 2 + 100));
    assert_eq!(runs.map(|run| run.wait().is_ok()), [true, false, true, true, false]);
    Ok(())
}

//! Small models whose answers are known, and a gate that holds runs or plans where a test wants them.

use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use streamloom::graph::{Builder, Graph, Reduction};
use streamloom::queue::{Answer, Error, Request};
use streamloom::{Backend, DType, ErrorKind, Listener, Session, Tensor};
use streamloom_runtime_tests::Outcome;

/// The number of ids that the models know.
pub const IDS: i32 = 100;

/// A delay that no test outlasts.
pub const FOREVER: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Model {
    /// The square of each id, plus the sum of the squares in its row.
    Squares,
    /// The squares that are not zero, whose number depends on the data.
    NonZero,
}

impl Model {
    pub fn graph(self) -> Outcome<Graph> {
        let mut g = Builder::new();
        let shape = [g.symbol("rows"), g.symbol("len")];
        let ids = g.input("ids", DType::I32, shape.clone())?;
        let table =
            g.constant(Tensor::new([IDS as usize], (0..IDS).map(|id| id * id).collect())?)?;
        let squares = g.gather(table, ids, 0)?;
        let y = match self {
            Self::Squares => {
                let sums = g.reduce(squares, Reduction::Sum, &[1])?;
                g.map([squares, sums], |[square, sum]| square + sum)?
            }
            Self::NonZero => {
                let flat = g.reshape(squares, [&shape[0] * &shape[1]])?;
                let places = g.nonzero(ids)?;
                g.gather(flat, places, 0)?
            }
        };
        g.output("y", y)?;
        Ok(g.finish())
    }

    pub fn open(self, backend: Backend) -> Outcome<Session> {
        Ok(Session::builder().backend(backend).build(self.graph()?)?)
    }

    /// A session whose runs each pass a gate, which is closed.
    pub fn gated(self, backend: Backend) -> Outcome<(Session, Arc<Gate>)> {
        let gate = Arc::new(Gate::default());
        gate.close();
        Ok((Session::builder().backend(backend).listener(gate.clone()).build(self.graph()?)?, gate))
    }

    #[track_caller]
    pub fn check(self, ids: &Tensor, answer: Answer) {
        let squares: Vec<i32> = ids.as_slice::<i32>().unwrap().iter().map(|id| id * id).collect();
        let (shape, values): (_, Vec<i32>) = match self {
            Self::Squares => {
                let rows = squares.chunks(ids.shape()[1]);
                let values = rows.flat_map(|row| row.iter().map(|it| it + row.iter().sum::<i32>()));
                (ids.shape().to_vec(), values.collect())
            }
            Self::NonZero => {
                let values: Vec<i32> = squares.into_iter().filter(|it| *it != 0).collect();
                (vec![values.len()], values)
            }
        };
        let y = &answer.unwrap()["y"];
        assert_eq!((y.shape(), y.as_slice::<i32>().unwrap()), (&shape[..], &values[..]));
    }
}

/// Ids that count up from `first`.
pub fn ids(rows: usize, len: usize, first: i32) -> Tensor {
    Tensor::new([rows, len], (first..).take(rows * len).collect()).unwrap()
}

pub fn request(ids: &Tensor) -> Request {
    Request::new([("ids", ids.clone())])
}

/// The message of an answer that must blame the inputs.
#[track_caller]
pub fn complaint(answer: Answer) -> String {
    match answer {
        Err(Error::Failed(error)) if error.kind() == ErrorKind::Invalid => error.to_string(),
        other => panic!("invalid inputs were answered with {other:?}"),
    }
}

#[derive(Default)]
pub struct Gate {
    /// Whether it is closed, and how many threads it holds.
    state: Mutex<(bool, usize)>,
    changed: Condvar,
}

impl Gate {
    pub fn close(&self) {
        self.state.lock().unwrap().0 = true;
    }

    /// Says how many threads it held.
    pub fn open(&self) -> usize {
        let mut state = self.state.lock().unwrap();
        state.0 = false;
        self.changed.notify_all();
        state.1
    }

    pub fn pass(&self) {
        let mut state = self.state.lock().unwrap();
        state.1 += 1;
        self.changed.notify_all();
        // The limit only turns a failing test's hang into a failure.
        let limit = Duration::from_secs(60);
        let (mut state, wait) = self.changed.wait_timeout_while(state, limit, |it| it.0).unwrap();
        *state = (false, state.1 - 1);
        drop(state);
        assert!(!wait.timed_out(), "the gate was never opened");
    }

    pub fn until_it_holds(&self, threads: usize) {
        drop(self.changed.wait_while(self.state.lock().unwrap(), |it| it.1 < threads));
    }
}

impl Listener for Gate {
    fn run_started(&self, _: u64) {
        self.pass();
    }

    fn hears_kernels(&self) -> bool {
        false
    }
}

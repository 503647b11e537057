//! Tests of whole plans. None opens a device.

mod changing;
mod concurrency;
mod memory;
mod pictures;
mod properties;
mod random;
mod ranges;
mod schedules;
mod verifier;

use expect_test::Expect;
use streamloom_device_api::{Command, DeviceInfo, Launch, Position, StreamId};
use streamloom_graph::{Bindings, Builder, DType, Graph, Reduction, Tensor, Value};

use crate::{Options, Plan, Planner, Result, Streams};

/// Builds graphs of square matrices. A product never fuses with another, so each is one kernel.
struct Net {
    g: Builder,
    side: usize,
}

impl Net {
    /// Also returns the input `x`.
    fn new(side: usize) -> (Self, Value) {
        let mut net = Self { g: Builder::new(), side };
        let x = net.input("x");
        (net, x)
    }

    fn input(&mut self, name: &str) -> Value {
        self.g.input(name, DType::F32, [self.side; 2]).unwrap()
    }

    /// Weights of its own times `x`. The other way round, layers of one `x` would become one kernel.
    fn layer(&mut self, name: &str, x: Value) -> Value {
        let depth = self.g.shape(x)[0].constant().unwrap() as usize;
        let weights = Tensor::new([self.side, depth], vec![1.0f32; self.side * depth]).unwrap();
        let weights = self.g.constant(weights).unwrap();
        self.product(name, weights, x)
    }

    fn product(&mut self, name: &str, a: Value, b: Value) -> Value {
        self.g.name(name).matmul(a, b).unwrap()
    }

    /// The outputs are called `y0`, `y1` and so on.
    fn finish(mut self, outputs: &[Value]) -> Graph {
        for (index, value) in outputs.iter().enumerate() {
            self.g.output(&format!("y{index}"), *value).unwrap();
        }
        self.g.finish()
    }
}

/// `a` feeds `b` and `c`, which meet in `d`.
fn diamond() -> Graph {
    let (mut net, x) = Net::new(64);
    let a = net.layer("a", x);
    let b = net.layer("b", a);
    let c = net.layer("c", a);
    let d = net.product("d", b, c);
    net.finish(&[d])
}

/// Arms `a`, `b` and so on of `length` layers each, multiplied together by `join` kernels.
fn arms(side: usize, count: u8, length: usize) -> Graph {
    let (mut net, x) = Net::new(side);
    let mut joined = None;
    for arm in (b'a'..).take(count.into()).map(char::from) {
        let end = (0..length).fold(x, |x, step| net.layer(&format!("{arm}{step}"), x));
        joined = Some(joined.map_or(end, |rest| net.product(&format!("join {arm}"), rest, end)));
    }
    net.finish(&[joined.unwrap()])
}

fn options(streams: Streams) -> Options {
    Options { streams, ..Options::default() }
}

fn plan_with(device: &DeviceInfo, graph: Graph, options: &Options) -> Result<Plan> {
    Planner::new(graph, device)?.0.plan(&Bindings::default(), options)
}

/// The plan for an H100.
fn plan(graph: Graph, streams: Streams) -> Plan {
    plan_with(&DeviceInfo::h100(), graph, &options(streams)).unwrap()
}

fn launch<'p>(plan: &'p Plan, label: &str) -> (StreamId, &'p Launch) {
    let (position, _) = plan.labels().find(|(_, known)| ***known == *label).expect(label);
    match plan.program().command(position) {
        Command::Launch(launch) => (position.stream, launch),
        other => panic!("`{label}` is {other:?}"),
    }
}

/// One line for each stream.
fn listing(plan: &Plan) -> String {
    let mut lines = String::new();
    for (stream, commands) in (0..).zip(&plan.program().streams) {
        let word = |(index, command): (usize, &Command)| match command {
            Command::Record(event) => format!(" record e{}", event.0),
            Command::Wait(event) => format!(" wait e{}", event.0),
            _ => {
                let here = Position { stream: StreamId(stream), index };
                format!(" {}", plan.labels().find(|(position, _)| *position == here).unwrap().1)
            }
        };
        let words = Vec::from_iter(commands.iter().enumerate().map(word));
        lines += &format!("s{stream}:{}\n", words.join(","));
    }
    lines
}

#[track_caller]
fn check_plan(graph: Graph, streams: Streams, expected: Expect) {
    expected.assert_eq(&listing(&plan(graph, streams)));
}

/// The seeds of a property test: ten times as many in the full run.
fn seeds(count: u64) -> std::ops::Range<u64> {
    let full = std::env::var_os("STREAMLOOM_TEST_FULL").is_some_and(|value| value == "1");
    0..if full { 10 * count } else { count }
}

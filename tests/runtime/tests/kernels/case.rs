//! Turns a description of a graph into trials.

use std::sync::Arc;

use libtest_mimic::Trial;
use streamloom::plan::{Command, Plan, Work};
use streamloom::{DType, DeviceInfo, Precision, Streams};
use streamloom_executor::{Config, Session};
use streamloom_runtime_tests::{Outcome, is_full, trial, when};

use crate::array::Array;
use crate::number::{Lane, Number};
use crate::target::{Pose, Target};
use crate::twin::{Described, Form, Twin};

/// A float may be off by this much of the sum of its own magnitude and its tensor's scale.
const TOLERANCE: f64 = 2e-5;
const HALF_TOLERANCE: f64 = 1e-3;
/// bfloat16 has 3 bits fewer.
const BFLOAT_TOLERANCE: f64 = 8.0 * HALF_TOLERANCE;
const DOUBLE_TOLERANCE: f64 = 1e-12;

const VARIANTS: [(&str, Target, Form); 9] = [
    ("", Target::Cpu, Form::Plain),
    ("symbolic::", Target::Cpu, Form::Symbolic),
    ("folded::", Target::Cpu, Form::Constant),
    ("", Target::Wgpu, Form::Plain),
    ("floor::", Target::WgpuFloor, Form::Plain),
    ("", Target::Vulkan, Form::Plain),
    ("", Target::Cuda, Form::Plain),
    ("symbolic::", Target::Wgpu, Form::Symbolic),
    ("symbolic::", Target::Cuda, Form::Symbolic),
];

type Expectation = Arc<dyn Fn(&[Work], &DeviceInfo) + Send + Sync>;

#[derive(Clone)]
pub struct Case {
    name: String,
    description: Arc<dyn Fn(&Twin) + Send + Sync>,
    pose: Pose,
    precision: Precision,
    overlaps_launches: bool,
    is_exact: bool,
    takes_every_alternative: bool,
    expectation: Option<Expectation>,
    scale: Option<f64>,
    applies: fn(Target, Form) -> bool,
    /// Where it runs even if slow tests are not wanted.
    quick: fn(Target) -> bool,
}

pub fn case(name: impl Into<String>, description: impl Fn(&Twin) + Send + Sync + 'static) -> Case {
    Case {
        name: name.into(),
        description: Arc::new(description),
        pose: |_| {},
        precision: Precision::Float32,
        overlaps_launches: false,
        is_exact: false,
        takes_every_alternative: false,
        expectation: None,
        scale: None,
        // Compiling is most of the cost, so few cases take the symbolic form beyond the CPU.
        applies: |target, form| target == Target::Cpu || form == Form::Plain,
        quick: |_| true,
    }
}

impl Case {
    /// Runs it on devices that `pose` has redescribed.
    pub fn posing(self, pose: Pose) -> Self {
        Self { pose, ..self }
    }

    pub fn precision(self, precision: Precision) -> Self {
        Self { precision, ..self }
    }

    /// Lets each launch start before the one before it ends, on a device that can.
    pub fn overlapping(self) -> Self {
        Self { overlaps_launches: true, ..self }
    }

    /// Allows no error but the one rounding of each result to its type.
    pub fn exact(self) -> Self {
        Self { is_exact: true, ..self }
    }

    /// Runs it again in each way that tuning could pick. There must be some.
    pub fn every_alternative(self) -> Self {
        Self { takes_every_alternative: true, ..self }
    }

    /// Asserts something of the launches of the plain form.
    pub fn expect(self, check: impl Fn(&[Work], &DeviceInfo) + Send + Sync + 'static) -> Self {
        Self { expectation: Some(Arc::new(check)), ..self }
    }

    pub fn launches(self, count: usize) -> Self {
        self.expect(move |launches, _| assert_eq!(launches.len(), count, "the number of launches"))
    }

    /// Sets the magnitude below which errors count as absolute. By default it is each output's
    /// root mean square.
    pub fn scale(self, scale: f64) -> Self {
        Self { scale: Some(scale), ..self }
    }

    pub fn only(self, applies: fn(Target, Form) -> bool) -> Self {
        Self { applies, ..self }
    }

    /// Runs the symbolic form on every backend.
    pub fn symbolic(self) -> Self {
        self.only(|_, _| true)
    }

    /// Leaves it out of a quick run, except where `quick` holds.
    pub fn quick_on(self, quick: fn(Target) -> bool) -> Self {
        Self { quick, ..self }
    }

    /// Leaves it out of a quick run, except on the CPU.
    pub fn slow(self) -> Self {
        self.quick_on(|target| target == Target::Cpu)
    }

    pub fn within(self, group: &str) -> Self {
        Self { name: format!("{group}::{}", self.name), ..self }
    }

    pub fn trials(&self) -> Vec<Trial> {
        let variants = VARIANTS.into_iter().filter(|it| (self.applies)(it.1, it.2));
        let make = |(prefix, target, form): (&str, Target, Form)| {
            let case = self.clone();
            let name = format!("{prefix}{}", self.name);
            let quick = (self.quick)(target) && (target == Target::Cpu || form == Form::Plain);
            when(
                quick || is_full(),
                trial(target.backend(), &name, move |_| case.run(target, form)),
            )
        };
        variants.map(make).collect()
    }

    fn run(&self, target: Target, form: Form) -> Outcome {
        let describe = |round| Twin::describe(form, round, &*self.description);
        let first = describe(0);
        let mut config = Config::default();
        config.streams = Streams::AtMost(3);
        config.kernel_cache = None;
        config.precision = self.precision;
        if self.overlaps_launches {
            let builder = streamloom::Session::builder().backend(target.backend());
            let limits = builder.device_info()?.limits;
            config.overlap_launches = self.overlaps_launches && limits.early_launch;
        }
        let session = target.load(first.graph.clone(), &config, self.pose)?;
        if self.takes_every_alternative && form != Form::Constant {
            let all = crate::alternatives::all(&first, session.device())?;
            assert!(!all.is_empty(), "there are no alternatives");
            for winners in all {
                let picks = format!("{:?}", winners.values());
                config.winners = winners.into();
                let session = target.load(first.graph.clone(), &config, self.pose)?;
                self.check(&session, &first).map_err(|fault| format!("{fault}\nwith {picks}"))?;
            }
        }
        let rounds = first.rounds;
        for described in [first].into_iter().chain((1..rounds).map(describe)) {
            let shapes: Vec<_> = described.inputs.iter().map(|it| (&it.0, it.1.shape())).collect();
            let failed = |fault: String| format!("{fault}\nwith the inputs {shapes:?}");
            self.check(&session, &described).map_err(failed)?;
            if std::env::var_os("STREAMLOOM_TEST_REPLAY").is_some_and(|value| value == "1") {
                let before = session.stats().replayed_runs;
                self.check(&session, &described)
                    .map_err(|fault| failed(format!("replayed, {fault}")))?;
                assert_eq!(session.stats().replayed_runs, before + 1, "the number of replays");
            }
            if let Some(check) = self.expectation.as_ref().filter(|_| form == Form::Plain) {
                check(&launches(&*session.plan(shapes)?), session.device());
            }
        }
        Ok(())
    }

    /// Runs once, and compares every output.
    fn check(&self, session: &Session, described: &Described) -> Result<(), String> {
        let (outputs, _) =
            session.run(described.inputs.clone(), false).map_err(|error| error.to_string())?;
        let faults = described.expected.iter().filter_map(|(name, expected)| {
            let fault = self.compare(&Array::of(&outputs[name]), expected)?;
            Some(format!("`{name}` {fault}"))
        });
        let faults: Vec<String> = faults.collect();
        if faults.is_empty() { Ok(()) } else { Err(faults.join("\n")) }
    }

    /// What is wrong with `actual`, if anything.
    fn compare(&self, actual: &Array, expected: &Array) -> Option<String> {
        let kinds = [actual, expected].map(|it| format!("{}{:?}", it.dtype, it.shape));
        if kinds[0] != kinds[1] {
            return Some(format!("is {}, not {}", kinds[0], kinds[1]));
        }
        let scale = self.scale.unwrap_or_else(|| root_mean_square(expected));
        let round = |value| f64::of(Number::Float(value).converted(DType::F64, expected.dtype));
        let tolerance = match expected.dtype {
            _ if self.is_exact => 0.0,
            DType::F16 => HALF_TOLERANCE,
            DType::BF16 => BFLOAT_TOLERANCE,
            DType::F64 => DOUBLE_TOLERANCE,
            // Both roundings of factors keep what float16 keeps.
            _ if self.precision != Precision::Float32 => HALF_TOLERANCE,
            _ => TOLERANCE,
        };
        let agrees = |at: &usize| match (actual.data[*at], expected.data[*at]) {
            (Number::Float(actual), Number::Float(expected)) => match round(expected) {
                rounded if rounded.is_nan() => actual.is_nan(),
                rounded if rounded.is_infinite() || actual == rounded => actual == rounded,
                _ => (actual - expected).abs() <= tolerance * (expected.abs() + scale),
            },
            (actual, expected) => actual == expected,
        };
        let wrong: Vec<usize> = (0..actual.data.len()).filter(|at| !agrees(at)).collect();
        let show =
            |at: &usize| format!("[{at}] is {:?}, not {:?}", actual.data[*at], expected.data[*at]);
        let shown: Vec<String> = wrong.iter().take(8).map(show).collect();
        (!wrong.is_empty())
            .then(|| format!("{} has {} wrong: {}", kinds[0], wrong.len(), shown.join("; ")))
    }
}

fn root_mean_square(array: &Array) -> f64 {
    let floats = array.data.iter().filter(|it| matches!(it, Number::Float(it) if it.is_finite()));
    let squares: f64 = floats.map(|it| f64::of(*it).powi(2)).sum();
    (squares / array.data.len() as f64).sqrt()
}

fn launches(plan: &Plan) -> Vec<Work> {
    let work = |command: &Command| match command {
        Command::Launch(launch) => Some(launch.work.clone()),
        _ => None,
    };
    plan.program().streams.iter().flatten().filter_map(work).collect()
}

//! Runs a graph with its inner values among its outputs, a stretch of nodes at a time.

use std::collections::HashMap;
use std::sync::Arc;

use streamloom_graph::{Bindings, Step};

use super::values::{Range, relative_error};
use super::{Finding, Problem, Report};
use crate::graph::{Dim, Graph};
use crate::{Backend, DType, DeviceInfo, ErrorKind, Precision, Result, SessionBuilder, Tensor};

/// The bytes of inner values that one run gives.
const STRETCH_BYTES: u64 = 128 << 20;

/// The default tolerances. Two right devices differ by their roundings, which add up over the layers.
const EXACT: f64 = 1e-3;
const ROUNDED: f64 = 5e-2;

type Tensors = HashMap<Arc<str>, Tensor>;

/// Some values on the device, and on the CPU if that is the reference.
struct Results {
    own: Tensors,
    reference: Option<Tensors>,
}

/// The infinities that count against a node. Masks hold negative ones, or overflow to them, and do no harm.
#[derive(Clone, Copy)]
enum Infinities {
    /// Those of [`New`](Self::New) that are positive.
    Positive,
    /// Those of a node whose inputs have none.
    New,
    All,
}

impl Infinities {
    fn excuse(self, Finding { problem, range, inputs, .. }: &Finding) -> bool {
        let is_passed_on = inputs.iter().any(|(_, range)| range.infinities > 0);
        let is_harmless = match self {
            Self::Positive => is_passed_on || range.negative_infinities == range.infinities,
            Self::New => is_passed_on,
            Self::All => false,
        };
        *problem == Problem::NotFinite && range.nans == 0 && is_harmless
    }
}

pub(super) struct Search<'a> {
    builder: &'a SessionBuilder,
    reference: Option<SessionBuilder>,
    graph: Graph,
    bindings: Bindings,
    inputs: &'a [(String, Tensor)],
    /// Those that the inputs reach. The rest is weights and arithmetic on shapes.
    steps: Vec<Step>,
    tolerance: f64,
}

impl<'a> Search<'a> {
    pub fn new(
        builder: &'a SessionBuilder,
        device: &DeviceInfo,
        (graph, bindings): (Graph, Bindings),
        inputs: &'a [(String, Tensor)],
        tolerance: Option<f64>,
    ) -> Self {
        let follows = graph.follow_from_data();
        let mut steps = graph.steps();
        steps.retain(|step| step.outputs.iter().any(|(_, value)| follows[value.index()]));
        let is_narrow = |dtype: DType| dtype.size() < 4 && dtype != DType::Bool;
        let rounds = device.precision != Precision::Float32
            || graph.nodes().iter().any(|it| is_narrow(it.dtype));
        let tolerance = tolerance.unwrap_or(if rounds { ROUNDED } else { EXACT });
        let reference = (device.backend != Backend::Cpu.name()).then(|| builder.on_the_cpu());
        Self { builder, reference, graph, bindings, inputs, steps, tolerance }
    }

    pub fn run(mut self, device: DeviceInfo) -> Result<Report> {
        let mut not_compared = None;
        if let Some(reference) = &self.reference
            && let Err(error) = self.values(reference, Vec::new())
        {
            // Any other is the model's or the inputs' fault, on any device.
            if !matches!(error.kind(), ErrorKind::Unsupported | ErrorKind::Unavailable) {
                return Err(error);
            }
            not_compared = Some(error);
            self.reference = None;
        }
        let whole = self.results(Vec::new())?;
        let outputs = whole.own.values().map(Range::of).collect::<Result<Vec<_>>>()?;
        let counted = if outputs.iter().all(Range::is_finite) {
            Infinities::Positive
        } else {
            Infinities::New
        };
        let finding = match self.first_wrong(counted)? {
            None => self.wrong_only_when_whole(&whole)?,
            found => found,
        };
        let Self { steps, tolerance, reference, .. } = self;
        let tolerance = reference.map(|_| tolerance);
        Ok(Report { device, nodes: steps.len(), tolerance, not_compared, finding })
    }

    /// With every value stored, nothing fuses, and each node answers for itself.
    fn first_wrong(&self, counted: Infinities) -> Result<Option<Finding>> {
        for stretch in self.stretches() {
            let results = self.results(
                stretch.iter().flat_map(|step| &step.outputs).map(|it| it.0.clone()).collect(),
            )?;
            let mut suspects = Vec::new();
            for step in stretch {
                suspects.extend(self.examine(step, &results)?.map(|finding| (step, finding)));
            }
            let inputs = self.inputs_of(suspects.iter().map(|(step, _)| *step), &results.own)?;
            for (step, mut finding) in suspects {
                finding.inputs = ranges(step, &inputs)?;
                if !counted.excuse(&finding) {
                    return Ok(Some(finding));
                }
            }
        }
        Ok(None)
    }

    /// Every node is right by itself, but the outputs may not be: an infinity may reach them, or a fused kernel be at
    /// fault. Storing one value at a time leaves the nodes before it fused, so halving finds that kernel.
    fn wrong_only_when_whole(&self, whole: &Results) -> Result<Option<Finding>> {
        let mut last = None;
        for (at, step) in self.steps.iter().enumerate().rev() {
            last = self.examine(step, whole)?.map(|finding| (at, finding)).or(last);
        }
        let Some((mut wrong, mut finding)) = last else { return Ok(None) };
        if finding.problem == Problem::NotFinite
            && let Some(first) = self.first_wrong(Infinities::All)?
        {
            return Ok(Some(first));
        }
        let mut right = 0;
        while right < wrong {
            let middle = right.midpoint(wrong);
            let step = &self.steps[middle];
            let results = self.results(step.outputs.iter().map(|it| it.0.clone()).collect())?;
            match self
                .examine(step, &results)?
                .filter(|it| it.problem != Problem::NotFinite || it.range.nans > 0)
            {
                Some(earlier) => (wrong, finding) = (middle, earlier),
                None => right = middle + 1,
            }
        }
        let step = &self.steps[wrong];
        finding.inputs = ranges(step, &self.inputs_of([step], &Tensors::new())?)?;
        Ok(Some(Finding { only_when_fused: true, ..finding }))
    }

    /// What is wrong with the first of a node's values that is among `results` and has a fault.
    fn examine(&self, step: &Step, results: &Results) -> Result<Option<Finding>> {
        for (name, _) in &step.outputs {
            let Some(tensor) = results.own.get(name) else { continue };
            let range = Range::of(tensor)?;
            let reference = results.reference.as_ref().map(|all| &all[name]);
            let error = reference.map(|it| relative_error(tensor, it)).transpose()?;
            let problem = match error.filter(|error| *error > self.tolerance).zip(reference) {
                Some((error, reference)) => {
                    Problem::Differs { error, on_the_cpu: Range::of(reference)? }
                }
                None if range.is_finite() => continue,
                None => Problem::NotFinite,
            };
            return Ok(Some(Finding {
                node: step.name.to_string(),
                operator: step.operator.to_string(),
                value: name.to_string(),
                range,
                problem,
                inputs: Vec::new(),
                only_when_fused: false,
            }));
        }
        Ok(None)
    }

    fn stretches(&self) -> impl Iterator<Item = &[Step]> {
        let bytes = |step: &Step| -> u64 {
            let nodes = step.outputs.iter().map(|(_, value)| &self.graph.nodes()[value.index()]);
            // A size that depends on data is not known, and counts as nothing.
            let len = |shape: &[Dim]| {
                Dim::product(shape).eval(&self.bindings).unwrap_or(0).unsigned_abs()
            };
            nodes.map(|node| len(&node.shape) * node.dtype.size() as u64).sum()
        };
        let mut total = 0;
        self.steps.chunk_by(move |last, next| {
            total += bytes(last);
            let fits = total + bytes(next) <= STRETCH_BYTES;
            total *= u64::from(fits);
            fits
        })
    }

    /// All that these nodes take, on the device. Some of it is `known`.
    fn inputs_of<'s>(
        &self,
        steps: impl IntoIterator<Item = &'s Step>,
        known: &Tensors,
    ) -> Result<Tensors> {
        let names = steps.into_iter().flat_map(|step| &step.inputs).map(|(name, _)| name.clone());
        let missing = Vec::from_iter(names.filter(|name| !known.contains_key(name)));
        let mut all =
            if missing.is_empty() { Tensors::new() } else { self.values(self.builder, missing)? };
        all.extend(known.clone());
        Ok(all)
    }

    fn results(&self, names: Vec<Arc<str>>) -> Result<Results> {
        let reference = self.reference.as_ref().map(|it| self.values(it, names.clone()));
        Ok(Results { reference: reference.transpose()?, own: self.values(self.builder, names)? })
    }

    /// The graph's outputs, and the values of these `names`.
    fn values(&self, builder: &SessionBuilder, names: Vec<Arc<str>>) -> Result<Tensors> {
        let session = builder.build(self.graph.clone().exposing(names)?)?;
        let outputs = session.run(self.inputs.iter().cloned())?;
        Ok(outputs.into_iter().map(|(name, tensor)| (name.into(), tensor)).collect())
    }
}

fn ranges(step: &Step, tensors: &Tensors) -> Result<Vec<(String, Range)>> {
    step.inputs.iter().map(|(name, _)| Ok((name.to_string(), Range::of(&tensors[name])?))).collect()
}

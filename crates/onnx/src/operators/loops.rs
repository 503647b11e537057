//! Graphs that run inside another: the bodies of branches and loops.

use std::collections::HashMap;

use streamloom_graph::{Builder, DType, Dim, Graph, Tensor, Value};

use super::compose::with_unit_axes;
use crate::import::import_body;
use crate::item::{Item, Names};
use crate::node::Node;
use crate::{Result, invalid, proto};

/// A graph that is being built to run inside another.
pub(super) struct Body {
    pub g: Builder,
    inputs: usize,
    /// The values outside that it takes after any state.
    arguments: Vec<Value>,
    /// Sizes that are equal outside stay equal inside.
    sizes: HashMap<Dim, Dim>,
}

impl Body {
    pub fn within(outside: &Builder) -> Self {
        Self { g: outside.for_body(), inputs: 0, arguments: Vec::new(), sizes: HashMap::new() }
    }

    fn input(&mut self, name: &str, dtype: DType, shape: Vec<Dim>) -> Result<Value> {
        self.inputs += 1;
        Ok(self.g.input(&format!("{name} (input {})", self.inputs - 1), dtype, shape)?)
    }

    /// An input for state, each of whose sizes is fixed if `shape` has it.
    fn state(&mut self, name: &str, dtype: DType, shape: &[Option<i64>]) -> Result<Value> {
        let size = |(axis, size): (usize, &Option<i64>)| {
            size.map_or_else(
                || self.g.symbol(&format!("{name}.{}[{axis}]", self.inputs)),
                Dim::from,
            )
        };
        let shape = shape.iter().enumerate().map(size).collect();
        self.input(name, dtype, shape)
    }

    /// A value of the graph outside. A constant is shared, so that it is not passed on every trip.
    pub fn capture(&mut self, outside: &Builder, name: &str, value: Value) -> Result<Value> {
        if let Some(constant) = self.g.name(name).share_constant(outside, value)? {
            return Ok(constant);
        }
        let size = |dim: &Dim| {
            let fresh = format!("{dim} #{}", self.sizes.len());
            let inside = || dim.constant().map_or_else(|| self.g.symbol(&fresh), Dim::from);
            self.sizes.entry(dim.clone()).or_insert_with(inside).clone()
        };
        let shape: Vec<Dim> = outside.shape(value).iter().map(size).collect();
        for (size, outer) in shape.iter().zip(outside.shape(value)) {
            outside
                .hint(outer)
                .filter(|it| *it >= 0)
                .map(|it| self.g.set_hint(size, it))
                .transpose()?;
        }
        self.arguments.push(value);
        self.input(name, outside.dtype(value), shape)
    }

    /// Imports `graph`, whose own inputs are `inputs`, with all that the node captures.
    pub fn import(
        &mut self,
        n: &mut Node,
        graph: &proto::Graph,
        inputs: Vec<Item>,
    ) -> Result<Vec<Item>> {
        if graph.inputs.len() != inputs.len() {
            invalid!("its body has {} inputs, and must have {}", graph.inputs.len(), inputs.len());
        }
        let captured = n
            .captured
            .iter()
            .map(|(name, item)| Ok((name.clone(), item.map(|it| self.capture(n.g, name, it))?)));
        let mut names: Names = captured.collect::<Result<_>>()?;
        names.extend(graph.inputs.iter().map(|input| input.name.clone()).zip(inputs));
        import_body(&mut self.g, n.context, graph, names)
    }

    pub fn finish(mut self, outputs: &[Value]) -> Result<(Graph, Vec<Value>)> {
        outputs.iter().enumerate().try_for_each(|(position, value)| {
            self.g.output(&format!("output {position}"), *value)
        })?;
        Ok((self.g.finish(), self.arguments))
    }
}

/// Runs at most `trips` trips, while `condition` holds. `trip` gets the trip's number and the state, and
/// gives the condition for going on, if any, then the next state and the values to collect.
pub(super) fn counted_loop(
    n: &mut Node,
    trips: Value,
    condition: Value,
    state: &[Value],
    mut trip: impl FnMut(&mut Node, &mut Body, Value, Vec<Value>) -> Result<(Option<Value>, Vec<Value>)>,
) -> Result<Vec<Value>> {
    let trips = n.g.reshape(trips, [0; 0])?;
    let condition = n.g.reshape(condition, [0; 0])?;
    let mut shapes: Vec<Vec<Option<i64>>> =
        state.iter().map(|it| n.g.shape(*it).iter().map(Dim::constant).collect()).collect();
    loop {
        let mut body = Body::within(n.g);
        let number = body.state("trip", DType::I64, &[])?;
        let inputs = state
            .iter()
            .zip(&shapes)
            .map(|(value, shape)| body.state("state", n.g.dtype(*value), shape));
        let inputs = inputs.collect::<Result<_>>()?;
        let (wanted, mut outputs) = trip(n, &mut body, number, inputs)?;
        if outputs.len() < state.len() {
            invalid!("its body gives {} values for a state of {}", outputs.len(), state.len());
        }
        // A size that the body changes cannot be compiled in, so the body is read again without it.
        let fixed = shapes.clone();
        for (size, next) in shapes
            .iter_mut()
            .zip(&outputs)
            .flat_map(|(shape, next)| shape.iter_mut().zip(body.g.shape(*next)))
        {
            *size = size.filter(|size| next == size);
        }
        if shapes != fixed {
            continue;
        }

        // A `for` loop is exported with a condition that is always true.
        let wanted = wanted.filter(|it| body.g.known_ints(*it) != Some(vec![Dim::ONE]));
        let next = body.g.name(&n.name).map([number], |[number]| number + 1)?;
        let mut leading = vec![next];
        if let Some(wanted) = wanted {
            let limit = body.capture(n.g, "trips", trips)?;
            let g = body.g.name(&n.name);
            let wanted = g.reshape(wanted, [0; 0])?;
            let goes_on =
                g.map([next, limit, wanted], |[next, limit, it]| next.less(limit) & it)?;
            leading.insert(0, goes_on);
        }
        let g = body.g.name(&n.name);
        let dtypes: Vec<DType> = outputs.iter().map(|output| g.dtype(*output)).collect();
        // A loop collects whole words.
        for collected in outputs[state.len()..].iter_mut() {
            *collected = match g.dtype(*collected) {
                dtype if dtype.is_half() => g.cast(*collected, DType::F32)?,
                dtype if dtype.size() < 4 => g.cast(*collected, DType::I32)?,
                _ => *collected,
            };
        }
        let (body, arguments) = body.finish(&[leading, outputs].concat())?;
        let zero = n.g.name(&n.name).constant(Tensor::scalar(0i64))?;
        let state = [&[zero], state].concat();
        let results = if wanted.is_some() {
            let starts = n.g.map([condition, trips], |[it, trips]| it & trips.greater(0))?;
            n.g.while_loop(starts, body, &state, &arguments)?
        } else {
            let count = n.g.map([condition, trips], |[it, trips]| it.select(trips, 0))?;
            let count = n.g.read_ints(count)?.remove(0);
            n.g.repeat(count, body, &state, &arguments)?
        };
        return results[1..]
            .iter()
            .zip(dtypes)
            .map(|(result, dtype)| Ok(n.g.cast(*result, dtype)?))
            .collect();
    }
}

/// What one step of a [`recurrence`] works with.
pub(super) struct TimeStep<'a> {
    pub state: &'a [Value],
    /// Each sequence's item.
    pub items: &'a [Value],
    pub shared: &'a [Value],
}

/// Gives the next state, whose shapes must stay the same, and an item of the result.
type Stepper<'a> = &'a dyn Fn(&mut Builder, TimeStep) -> Result<(Vec<Value>, Value)>;

/// The steps in one trip of a recurrence's loop. Each trip costs a replay, and copies of the state.
const BLOCK: usize = 16;

/// Runs `step` for each position along the first axis of the sequences, of which there is at least one.
/// Returns the last state, and the items, which are of the shape `item`, along a new first axis.
///
/// One loop takes whole blocks of steps. What is left over needs another only if the length is symbolic.
pub(super) fn recurrence(
    n: &mut Node,
    TimeStep { state, items: sequences, shared }: TimeStep,
    item: &[Dim],
    step: Stepper,
) -> Result<(Vec<Value>, Value)> {
    let len = n.shape(sequences[0]).swap_remove(0);
    let blocks = len.floor_div(BLOCK);
    let sizes = [&blocks * BLOCK, &len - &blocks * BLOCK];
    let stretches = match sizes[1].constant() {
        Some(rest) => [(blocks, BLOCK), (Dim::ONE, rest as usize)],
        None => [(blocks, BLOCK), (sizes[1].clone(), 1)],
    };
    let mut state = state.to_vec();
    let mut parts = vec![];
    for (at, (trips, steps)) in stretches.into_iter().enumerate() {
        if sizes[at] == 0 {
            continue;
        }
        let items = sequences.iter().map(|x| Ok(n.g.split(*x, 0, &sizes)?[at]));
        let all = TimeStep { state: &state, items: &items.collect::<Result<Vec<_>>>()?, shared };
        let (last, items) = match trips.constant() {
            Some(1) => unrolled(n.g, all, steps, step)?,
            _ => in_blocks(n, all, &trips, steps, step)?,
        };
        parts.push(n.g.reshape(items, [&sizes[at]].into_iter().chain(item))?);
        state = last;
    }
    if parts.is_empty() {
        parts.push(n.filled(0.0, n.g.dtype(sequences[0]), &[&[len], item].concat())?);
    }
    Ok((state, n.g.concat(&parts, 0)?))
}

/// A recurrence over sequences of `steps` items, with no loop.
fn unrolled(
    g: &mut Builder,
    all: TimeStep,
    steps: usize,
    step: Stepper,
) -> Result<(Vec<Value>, Value)> {
    let mut state = all.state.to_vec();
    let mut results = Vec::new();
    for at in 0..steps {
        let at = g.constant(Tensor::scalar(at as i64))?;
        let items = all.items.iter().map(|x| g.gather(*x, at, 0)).collect::<Result<Vec<_>, _>>()?;
        let (next, item) = step(g, TimeStep { state: &state, items: &items, shared: all.shared })?;
        results.push(with_unit_axes(g, item, 1, 0)?);
        state = next;
    }
    Ok((state, g.concat(&results, 0)?))
}

/// A recurrence as a loop of `trips` trips, which takes `steps` steps in each.
fn in_blocks(
    n: &mut Node,
    all: TimeStep,
    trips: &Dim,
    steps: usize,
    step: Stepper,
) -> Result<(Vec<Value>, Value)> {
    let split =
        |x: &Value| n.g.reshape(*x, [&[trips.clone(), steps.into()], &n.shape(*x)[1..]].concat());
    let blocks = all.items.iter().map(split).collect::<Result<Vec<_>, _>>()?;
    let trips = n.g.dims(std::slice::from_ref(trips))?;
    let always = n.g.constant(Tensor::scalar(true))?;
    let results = counted_loop(n, trips, always, all.state, |n, body, number, state| {
        let [blocks, shared] = [&blocks, all.shared].map(|values| {
            values.iter().map(|x| body.capture(n.g, "argument", *x)).collect::<Result<Vec<_>>>()
        });
        let g = body.g.name(&n.name);
        let items = blocks?.into_iter().map(|x| g.gather(x, number, 0));
        let items = items.collect::<Result<Vec<_>, _>>()?;
        let (next, items) =
            unrolled(g, TimeStep { state: &state, items: &items, shared: &shared? }, steps, step)?;
        Ok((None, [next, vec![items]].concat()))
    })?;
    // The shapes are known, so what follows need not depend on sizes that the loop reports.
    let last =
        results.iter().zip(all.state).map(|(last, first)| n.g.reshape(*last, n.shape(*first)));
    Ok((last.collect::<Result<_, _>>()?, results[all.state.len()]))
}

//! If, Loop and Scan, on top of the graph's branches and loops.

use std::collections::HashMap;

use streamloom_graph::{Builder, DType, Dim, Graph, Tensor, Value};

use super::Table;
use super::selection::moving;
use crate::attributes::required;
use crate::import::{Names, import_body};
use crate::node::{Node, axis};
use crate::{Result, invalid, proto, unsupported};

pub(super) const TABLE: Table = &[("If", if_else), ("Loop", repeat), ("Scan", scan)];

/// A graph that is being built to run inside another.
#[derive(Default)]
struct Body {
    g: Builder,
    inputs: usize,
    /// The values outside that it takes after any state.
    arguments: Vec<Value>,
    /// Sizes that are equal outside stay equal inside.
    sizes: HashMap<Dim, Dim>,
}

impl Body {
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
    fn capture(&mut self, outside: &Builder, name: &str, value: Value) -> Result<Value> {
        if let Some(constant) = self.g.name(name).share_constant(outside, value)? {
            return Ok(constant);
        }
        let size = |dim: &Dim| {
            let fresh = format!("{dim} #{}", self.sizes.len());
            let inside = || dim.constant().map_or_else(|| self.g.symbol(&fresh), Dim::from);
            self.sizes.entry(dim.clone()).or_insert_with(inside).clone()
        };
        let shape = outside.shape(value).iter().map(size).collect();
        self.arguments.push(value);
        self.input(name, outside.dtype(value), shape)
    }

    /// Imports `graph`, whose own inputs are `inputs`, with all that the node captures.
    fn import(
        &mut self,
        n: &mut Node,
        graph: &proto::Graph,
        inputs: Vec<Value>,
    ) -> Result<Vec<Value>> {
        if graph.inputs.len() != inputs.len() {
            invalid!("its body has {} inputs, and must have {}", graph.inputs.len(), inputs.len());
        }
        let captured = n
            .captured
            .iter()
            .map(|(name, value)| Ok((name.clone(), self.capture(n.g, name, *value)?)));
        let mut names: Names = captured.collect::<Result<_>>()?;
        names.extend(graph.inputs.iter().map(|input| input.name.clone()).zip(inputs));
        import_body(&mut self.g, n.context, graph, names)
    }

    fn finish(mut self, outputs: &[Value]) -> Result<(Graph, Vec<Value>)> {
        outputs.iter().enumerate().try_for_each(|(position, value)| {
            self.g.output(&format!("output {position}"), *value)
        })?;
        Ok((self.g.finish(), self.arguments))
    }
}

fn if_else(n: &mut Node) -> Result<Vec<Value>> {
    let condition = n.input(0)?;
    let [then, otherwise] =
        ["then_branch", "else_branch"].map(|name| required(name, n.attributes.graph(name)?));
    let (then, otherwise) = (then?, otherwise?);
    if let Some(&[known]) = n.g.known_floats(condition).as_deref() {
        let taken = if known != 0.0 { &then } else { &otherwise };
        return import_body(n.g, n.context, taken, n.captured.clone());
    }
    let mut branch = |graph: &proto::Graph| {
        let mut body = Body::default();
        let outputs = body.import(n, graph, Vec::new())?;
        body.finish(&outputs)
    };
    let ((then, arguments), (otherwise, _)) = (branch(&then)?, branch(&otherwise)?);
    Ok(n.g.name(&n.name).if_else(condition, then, otherwise, &arguments)?)
}

/// Runs at most `trips` trips, while `condition` holds. `trip` gets the trip's number and the state, and
/// gives the condition for going on, if any, then the next state and the values to collect.
fn counted_loop(
    n: &mut Node,
    (trips, condition): (Value, Value),
    state: &[Value],
    mut trip: impl FnMut(&mut Node, &mut Body, Value, Vec<Value>) -> Result<(Option<Value>, Vec<Value>)>,
) -> Result<Vec<Value>> {
    let (trips, condition) = (n.g.reshape(trips, [0; 0])?, n.g.reshape(condition, [0; 0])?);
    let mut shapes: Vec<Vec<Option<i64>>> =
        state.iter().map(|it| n.g.shape(*it).iter().map(Dim::constant).collect()).collect();
    loop {
        let mut body = Body::default();
        let number = body.state("trip", DType::I64, &[])?;
        let inputs = state
            .iter()
            .zip(&shapes)
            .map(|(value, shape)| body.state("state", n.g.dtype(*value), shape));
        let inputs = inputs.collect::<Result<_>>()?;
        let limit = body.capture(n.g, "trips", trips)?;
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

        let g = body.g.name(&n.name);
        let next = g.map([number], |[number]| number + 1)?;
        let mut goes_on = g.map([next, limit], |[next, limit]| next.less(limit))?;
        if let Some(wanted) = wanted {
            let wanted = g.reshape(wanted, [0; 0])?;
            goes_on = g.map([goes_on, wanted], |[a, b]| a & b)?;
        }
        let dtypes: Vec<DType> = outputs.iter().map(|output| g.dtype(*output)).collect();
        for collected in outputs[state.len()..].iter_mut() {
            *collected =
                g.map(
                    [*collected],
                    |[x]| if x.dtype() == DType::Bool { x.cast(DType::I32) } else { x },
                )?;
        }
        let (body, arguments) = body.finish(&[&[goes_on, next], &outputs[..]].concat())?;
        let zero = n.g.name(&n.name).constant(Tensor::scalar(0i64))?;
        let starts =
            n.g.map([condition, trips], |[condition, trips]| condition & trips.greater(0))?;
        let results = n.g.while_loop(starts, body, &[&[zero], state].concat(), &arguments)?;
        return results[1..]
            .iter()
            .zip(dtypes)
            .map(|(result, dtype)| Ok(n.g.map([*result], |[x]| x.cast(dtype))?))
            .collect();
    }
}

fn repeat(n: &mut Node) -> Result<Vec<Value>> {
    let graph = required("body", n.attributes.graph("body")?)?;
    let state =
        (2..n.inputs.len()).map(|position| n.input(position)).collect::<Result<Vec<_>>>()?;
    let trips = n.optional(0).map_or_else(|| n.g.constant(Tensor::scalar(i64::MAX)), Ok)?;
    let condition = n.optional(1).map_or_else(|| n.g.constant(Tensor::scalar(true)), Ok)?;
    // With no condition given, the standard says to ignore the body's.
    let is_conditional = n.optional(1).is_some();
    counted_loop(n, (trips, condition), &state, |n, body, number, state| {
        let truth = body.g.constant(Tensor::scalar(true))?;
        let outputs = body.import(n, &graph, [vec![number, truth], state].concat())?;
        let Some((wanted, rest)) = outputs.split_first() else {
            invalid!("its body has no outputs")
        };
        Ok((is_conditional.then_some(*wanted), rest.to_vec()))
    })
}

fn scan(n: &mut Node) -> Result<Vec<Value>> {
    if n.opset < 9 {
        unsupported!("the form of opset 8, with a batch axis, is not supported");
    }
    let (graph, inputs) = (required("body", n.attributes.graph("body")?)?, n.all_inputs()?);
    let count = usize::try_from(required("num_scan_inputs", n.attributes.int("num_scan_inputs")?)?);
    let Some(count) = count.ok().filter(|count| (1..=inputs.len()).contains(count)) else {
        invalid!("`num_scan_inputs` must be from 1 to {}", inputs.len())
    };
    let (state, scanned) = inputs.split_at(inputs.len() - count);
    let [axes, directions, output_axes, output_directions] =
        ["scan_input_axes", "scan_input_directions", "scan_output_axes", "scan_output_directions"]
            .map(|name| n.attributes.ints(name));
    let entry = |list: &Option<Vec<i64>>, position: usize| match list
        .as_ref()
        .map(|list| list.get(position))
    {
        Some(None) => invalid!("one of its lists of axes or directions is too short"),
        found => Ok(found.flatten().copied().unwrap_or(0)),
    };
    let directed = |g: &mut Builder, x, backwards| {
        if backwards != 0 { g.slice(x, 0, -1, i64::MIN, -1) } else { Ok(x) }
    };

    let (axes, directions, mut sequences, mut len) = (axes?, directions?, Vec::new(), None);
    for (position, x) in scanned.iter().enumerate() {
        let shape = n.shape(*x);
        let along = axis(entry(&axes, position)?, shape.len())?;
        len = Some(n.g.require_equal(
            len.as_ref().unwrap_or(&shape[along]),
            &shape[along],
            "scanned inputs must be equally long",
        )?);
        let x = n.g.transpose(*x, &moving(shape.len(), along, 0))?;
        sequences.push(directed(n.g, x, entry(&directions, position)?)?);
    }
    let (trips, always) = (n.g.dims(len.as_slice())?, n.g.constant(Tensor::scalar(true))?);
    let mut results = counted_loop(n, (trips, always), state, |n, body, number, mut inputs| {
        for sequence in &sequences {
            let sequence = body.capture(n.g, "sequence", *sequence)?;
            inputs.push(body.g.gather(sequence, number, 0)?);
        }
        Ok((None, body.import(n, &graph, inputs)?))
    })?;
    let (output_axes, output_directions) = (output_axes?, output_directions?);
    for (position, result) in results[state.len()..].iter_mut().enumerate() {
        let (rank, x) =
            (n.shape(*result).len(), directed(n.g, *result, entry(&output_directions, position)?)?);
        *result =
            n.g.transpose(x, &moving(rank, 0, axis(entry(&output_axes, position)?, rank)?))?;
    }
    Ok(results)
}

//! If, Loop and Scan, on top of the graph's branches and loops.

use streamloom_graph::{Dim, Graph, Tensor, Value};

use super::compose::{part, reversed, with_unit_axes};
use super::loops::{Body, counted_loop};
use super::selection::moving;
use super::table::{Table, of_items, operator};
use crate::attributes::required;
use crate::import::import_body;
use crate::item::{Crossing, Item, tensors};
use crate::node::{Node, axis, fixed};
use crate::{Error, Result, invalid, proto, unsupported};

pub(super) const TABLE: Table = &[
    operator("Scan", scan).own_types().with_body(|_| true),
    of_items("If", if_else)
        .with_body(|n| n.optional(0).and_then(|it| n.g.known_floats(it)).is_none()),
    of_items("Loop", repeat).with_body(|_| true),
];

/// A Scan of opset 8 becomes a loop for each item of its batch.
const MAX_BATCH: i64 = 64;

/// One branch of an If.
struct Branch {
    graph: Graph,
    arguments: Vec<Value>,
    results: Crossing,
}

impl Branch {
    fn import(n: &mut Node, graph: &proto::Graph) -> Result<Self> {
        let mut body = Body::within(n.g);
        let items = body.import(n, graph, Vec::new())?;
        let (outputs, results) = Crossing::of(&mut body.g, &items)?;
        let (graph, arguments) = body.finish(&outputs)?;
        Ok(Self { graph, arguments, results })
    }

    fn ranks(&self) -> Vec<usize> {
        self.graph.outputs().iter().map(|port| port.shape.len()).collect()
    }
}

fn if_else(n: &mut Node) -> Result<Vec<Item>> {
    let condition = n.input(0)?;
    let [then, otherwise] =
        ["then_branch", "else_branch"].map(|name| required(name, n.attributes.graph(name)?));
    let graphs = [otherwise?, then?];
    let inline = |n: &mut Node, taken: bool| {
        import_body(n.g, n.context, &graphs[usize::from(taken)], n.captured.clone())
    };
    if let Some(&[known]) = n.g.known_floats(condition).as_deref() {
        return inline(n, known != 0.0);
    }
    let [otherwise, then] = graphs.each_ref().map(|graph| Branch::import(n, graph));
    let on_shapes = n.g.name(&n.name).known_ints(condition);

    // Exporters branch on a size to squeeze an axis only if it is 1. A value has one rank here, so one
    // branch is taken, and a run that needs the other gets a variant.
    let (flag, likely, purpose) = match (then, otherwise, on_shapes.as_deref()) {
        (Ok(then), Ok(otherwise), Some([flag])) if then.ranks() != otherwise.ranks() => (
            flag,
            then.ranks() < otherwise.ranks(),
            "the branches differ in rank, so the condition must pick the one of lower rank",
        ),
        (Ok(then), Ok(otherwise), _) => {
            let results = then.results.merged(&otherwise.results)?;
            let values = n.g.if_else(condition, then.graph, otherwise.graph, &then.arguments)?;
            return Ok(results.items(&values));
        }
        (then @ Ok(_), Err(Error::Invalid(_)), Some([flag]))
        | (then @ Err(Error::Invalid(_)), Ok(_), Some([flag])) => (
            flag,
            then.is_ok(),
            "only one branch suits these shapes, so the condition must pick it",
        ),
        (Err(error), ..) | (_, Err(error), _) => return Err(error),
    };
    n.context.has_guessed = true;
    let taken = n.g.decide(flag, likely, purpose)?;
    inline(n, taken)
}

fn repeat(n: &mut Node) -> Result<Vec<Item>> {
    let graph = required("body", n.attributes.graph("body")?)?;
    let carried = n.items.get(2..).unwrap_or_default().to_vec();
    let (state, before) = Crossing::of(n.g, &carried)?;
    let before = before.with_any_sizes();
    let trips = n.optional(0).map_or_else(|| n.g.constant(Tensor::scalar(i64::MAX)), Ok)?;
    let condition = n.optional(1).map_or_else(|| n.g.constant(Tensor::scalar(true)), Ok)?;
    // With no condition given, the standard says to ignore the body's.
    let is_conditional = n.optional(1).is_some();
    let mut after = before.clone();
    let results = counted_loop(n, trips, condition, &state, |n, body, number, state| {
        let truth = body.g.constant(Tensor::scalar(true))?;
        let inputs = [vec![Item::Tensor(number), Item::Tensor(truth)], before.items(&state)];
        let outputs = body.import(n, &graph, inputs.concat())?;
        let Some((Item::Tensor(wanted), rest)) = outputs.split_first() else {
            invalid!("its body must first give a condition")
        };
        tensors(rest.get(carried.len()..).unwrap_or_default(), "the values that a loop collects")?;
        let (values, crossing) = Crossing::of(&mut body.g, rest)?;
        after = before.merged(&crossing)?;
        Ok((is_conditional.then_some(*wanted), values))
    })?;
    Ok(after.items(&results))
}

/// An attribute that lists an axis or a direction for each of `len` sequences.
fn per_sequence(n: &mut Node, name: &str, len: usize) -> Result<Vec<i64>> {
    match n.attributes.ints(name)? {
        Some(list) if list.len() < len => invalid!("`{name}` must have {len} values"),
        list => Ok(list.unwrap_or(vec![0; len])),
    }
}

fn scan(n: &mut Node) -> Result<Vec<Value>> {
    let graph = required("body", n.attributes.graph("body")?)?;
    let first = usize::from(n.opset < 9);
    let inputs = (first..n.inputs.len()).map(|at| n.input(at)).collect::<Result<Vec<_>>>()?;
    let count = usize::try_from(required("num_scan_inputs", n.attributes.int("num_scan_inputs")?)?);
    let Some(count) = count.ok().filter(|count| (1..=inputs.len()).contains(count)) else {
        invalid!("`num_scan_inputs` must be from 1 to {}", inputs.len())
    };
    if n.opset < 9 {
        return scan_batch(n, &graph, &inputs, count);
    }
    let (state, scanned) = inputs.split_at(inputs.len() - count);
    let axes = per_sequence(n, "scan_input_axes", count)?;
    let directions = per_sequence(n, "scan_input_directions", count)?;
    let mut sequences = Vec::new();
    for (x, along) in scanned.iter().zip(axes) {
        let rank = n.shape(*x).len();
        sequences.push(n.g.transpose(*x, &moving(rank, axis(along, rank)?, 0))?);
    }
    let mut results = scan_sequences(n, &graph, state, &sequences, &directions)?;
    let collected = &mut results[state.len()..];
    let axes = per_sequence(n, "scan_output_axes", collected.len())?;
    let directions = per_sequence(n, "scan_output_directions", collected.len())?;
    for ((result, along), backwards) in collected.iter_mut().zip(axes).zip(directions) {
        let x = if backwards != 0 { reversed(n.g, *result, 0)? } else { *result };
        let rank = n.shape(x).len();
        *result = n.g.transpose(x, &moving(rank, 0, axis(along, rank)?))?;
    }
    Ok(results)
}

/// Scans along the first axis of each of `sequences`.
fn scan_sequences(
    n: &mut Node,
    graph: &proto::Graph,
    state: &[Value],
    sequences: &[Value],
    directions: &[i64],
) -> Result<Vec<Value>> {
    let mut directed = Vec::new();
    let mut len = None::<Dim>;
    for (x, backwards) in sequences.iter().zip(directions) {
        let Some(own) = n.shape(*x).into_iter().next() else {
            invalid!("a scalar cannot be scanned")
        };
        let purpose = "scanned inputs must be equally long";
        len = Some(n.g.require_equal(len.as_ref().unwrap_or(&own), &own, purpose)?);
        directed.push(if *backwards != 0 { reversed(n.g, *x, 0)? } else { *x });
    }
    let trips = n.g.dims(len.as_slice())?;
    let always = n.g.constant(Tensor::scalar(true))?;
    counted_loop(n, trips, always, state, |n, body, number, mut inputs| {
        for sequence in &directed {
            let sequence = body.capture(n.g, "sequence", *sequence)?;
            inputs.push(body.g.gather(sequence, number, 0)?);
        }
        let outputs = body.import(n, graph, inputs.into_iter().map(Item::Tensor).collect())?;
        Ok((None, tensors(&outputs, "the outputs of its body")?))
    })
}

/// The form of opset 8, in which every input and output starts with a batch axis.
fn scan_batch(
    n: &mut Node,
    graph: &proto::Graph,
    inputs: &[Value],
    count: usize,
) -> Result<Vec<Value>> {
    if n.optional(0).is_some() {
        unsupported!("`sequence_lens` is not supported");
    }
    let directions = per_sequence(n, "directions", count)?;
    let Some(batch) = n.shape(inputs[0]).into_iter().next() else {
        invalid!("its inputs must have a batch axis")
    };
    let items @ 1..=MAX_BATCH = fixed(&batch, "its batch size")? else {
        unsupported!("its batch size must be from 1 to {MAX_BATCH}, not {batch}")
    };
    let mut results: Vec<Vec<Value>> = Vec::new();
    for item in 0..items as usize {
        let mut own = Vec::new();
        for x in inputs {
            let one = part(n.g, *x, 0, item)?;
            let shape = n.shape(*x);
            n.g.require_equal(&shape[0], &batch, "its inputs must have the same batch")?;
            own.push(n.g.reshape(one, &shape[1..])?);
        }
        let (state, sequences) = own.split_at(own.len() - count);
        let outputs = scan_sequences(n, graph, state, sequences, &directions)?;
        results.resize(outputs.len(), Vec::new());
        for (parts, output) in results.iter_mut().zip(outputs) {
            parts.push(with_unit_axes(n.g, output, 1, 0)?);
        }
    }
    results.iter().map(|parts| Ok(n.g.concat(parts, 0)?)).collect()
}

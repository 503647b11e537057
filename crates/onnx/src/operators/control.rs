//! If, Loop and Scan, on top of the graph's branches and loops.

use streamloom_graph::{Dim, Graph, Tensor, Value};

use super::Table;
use super::compose::{part, reversed, with_unit_axes};
use super::loops::{Body, counted_loop};
use super::selection::moving;
use crate::attributes::required;
use crate::import::import_body;
use crate::node::{Node, axis, fixed};
use crate::{Error, Result, invalid, proto, unsupported};

pub(super) const TABLE: Table = &[("If", if_else), ("Loop", repeat), ("Scan", scan)];

/// A Scan of opset 8 becomes a loop for each item of its batch.
const MAX_BATCH: i64 = 64;

fn if_else(n: &mut Node) -> Result<Vec<Value>> {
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
    let [otherwise, then] = graphs.each_ref().map(|graph| {
        let mut body = Body::default();
        let outputs = body.import(n, graph, Vec::new())?;
        body.finish(&outputs)
    });
    let ranks = |graph: &Graph| graph.outputs().iter().map(|it| it.shape.len()).collect::<Vec<_>>();
    let on_shapes = n.g.name(&n.name).known_ints(condition);

    // Exporters branch on a size to squeeze an axis only if it is 1, which the model's author knew it
    // to be. A value has one rank here, so that branch is taken, and each run checks that it is right.
    let (taken, purpose) = match (then, otherwise, on_shapes.as_deref()) {
        (Ok((then, _)), Ok((otherwise, _)), Some([_])) if ranks(&then) != ranks(&otherwise) => (
            ranks(&then) < ranks(&otherwise),
            "the branches differ in rank, so the condition must pick the one of lower rank",
        ),
        (Ok((then, arguments)), Ok((otherwise, _)), _) => {
            return Ok(n.g.if_else(condition, then, otherwise, &arguments)?);
        }
        (then @ Ok(_), Err(Error::Invalid(_)), Some([_]))
        | (then @ Err(Error::Invalid(_)), Ok(_), Some([_])) => {
            (then.is_ok(), "only one branch suits these shapes, so the condition must pick it")
        }
        (Err(error), ..) | (_, Err(error), _) => return Err(error),
    };
    for flag in on_shapes.unwrap_or_default() {
        n.g.require_equal(&flag, &i64::from(taken).into(), purpose)?;
    }
    inline(n, taken)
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

/// An attribute that lists an axis or a direction for each of `len` sequences.
fn per_sequence(n: &mut Node, name: &str, len: usize) -> Result<Vec<i64>> {
    match n.attributes.ints(name)? {
        Some(list) if list.len() < len => invalid!("`{name}` must have {len} values"),
        list => Ok(list.unwrap_or(vec![0; len])),
    }
}

fn scan(n: &mut Node) -> Result<Vec<Value>> {
    let (graph, first) = (required("body", n.attributes.graph("body")?)?, usize::from(n.opset < 9));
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
    let (mut directed, mut len) = (Vec::new(), None::<Dim>);
    for (x, backwards) in sequences.iter().zip(directions) {
        let Some(own) = n.shape(*x).into_iter().next() else {
            invalid!("a scalar cannot be scanned")
        };
        let purpose = "scanned inputs must be equally long";
        len = Some(n.g.require_equal(len.as_ref().unwrap_or(&own), &own, purpose)?);
        directed.push(if *backwards != 0 { reversed(n.g, *x, 0)? } else { *x });
    }
    let (trips, always) = (n.g.dims(len.as_slice())?, n.g.constant(Tensor::scalar(true))?);
    counted_loop(n, (trips, always), state, |n, body, number, mut inputs| {
        for sequence in &directed {
            let sequence = body.capture(n.g, "sequence", *sequence)?;
            inputs.push(body.g.gather(sequence, number, 0)?);
        }
        Ok((None, body.import(n, graph, inputs)?))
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
            let (one, shape) = (part(n.g, *x, 0, item)?, n.shape(*x));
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

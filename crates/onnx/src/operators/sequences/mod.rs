//! Sequences and optionals. [`Item`] tells how they are held.

mod packed;

use streamloom_graph::{Builder, DType, Dim, Tensor, Value};

use super::loops::counted_loop;
use super::table::{Table, of_items};
use crate::attributes::required;
use crate::import::import_body;
use crate::item::{Crossing, Item, Packed, tensors};
use crate::node::{Node, axis};
use crate::{Result, invalid, proto, unsupported};

pub(super) const TABLE: Table = &[
    of_items("ConcatFromSequence", join),
    of_items("Identity", identity),
    of_items("Optional", optional),
    of_items("OptionalGetElement", element),
    of_items("OptionalHasElement", has_element),
    of_items("SequenceAt", at),
    of_items("SequenceConstruct", construct),
    of_items("SequenceEmpty", empty),
    of_items("SequenceErase", erase),
    of_items("SequenceInsert", insert),
    of_items("SequenceLength", length),
    of_items("SequenceMap", map).with_body(|_| true),
    of_items("SplitToSequence", split),
];

/// A split into more parts than this is packed, so that the graph does not grow with the tensor.
const MAX_LISTED: i64 = 64;

fn first(n: &Node) -> Item {
    n.items.first().cloned().unwrap_or(Item::Absent)
}

fn identity(n: &mut Node) -> Result<Vec<Item>> {
    match n.items.len() {
        1 => Ok(n.items.clone()),
        count => invalid!("it takes 1 inputs, not {count}"),
    }
}

fn optional(n: &mut Node) -> Result<Vec<Item>> {
    n.attributes.ignore("type");
    Ok(vec![first(n)])
}

fn element(n: &mut Node) -> Result<Vec<Item>> {
    if matches!(first(n), Item::Absent) {
        n.context.has_guessed = true;
        invalid!("its optional is absent");
    }
    Ok(vec![first(n)])
}

fn has_element(n: &mut Node) -> Result<Vec<Item>> {
    let is_there = !matches!(first(n), Item::Absent);
    Ok(vec![Item::Tensor(n.g.constant(Tensor::scalar(is_there))?)])
}

fn empty(n: &mut Node) -> Result<Vec<Item>> {
    Ok(vec![Item::List(n.attributes.dtype("dtype")?.unwrap_or(DType::F32), Vec::new())])
}

fn list(g: &Builder, dtype: DType, values: Vec<Value>) -> Result<Vec<Item>> {
    if let Some(other) = values.iter().find(|value| g.dtype(**value) != dtype) {
        invalid!("a sequence of {dtype} cannot hold {}", g.dtype(*other));
    }
    Ok(vec![Item::List(dtype, values)])
}

fn construct(n: &mut Node) -> Result<Vec<Item>> {
    let values = n.all_inputs()?;
    list(n.g, n.g.dtype(values[0]), values)
}

fn len(n: &mut Node) -> Result<Dim> {
    match first(n) {
        Item::List(_, values) => Ok(values.len().into()),
        other => Ok(other.packed(n.g)?.len(n.g)),
    }
}

fn length(n: &mut Node) -> Result<Vec<Item>> {
    let len = len(n)?;
    let len = n.g.dims(&[len])?;
    Ok(vec![Item::Tensor(n.g.reshape(len, [0; 0])?)])
}

/// The position that an input gives, counted from the start. It is the last if left out, and may be
/// `spare` past the last tensor.
fn position(n: &mut Node, input: usize, spare: i64) -> Result<Dim> {
    let len = len(n)?;
    let last = &len + (spare - 1);
    let given = match n.sizes(input, "position")?.as_deref() {
        None => last.clone(),
        Some([given]) => given.clone(),
        Some(_) => invalid!("it takes one position"),
    };
    let purpose = "a position must be within the sequence";
    n.g.require_at_most(&(&len * -1), &given, purpose)?;
    n.g.require_at_most(&given, &last, purpose)?;
    let position = &given + given.is_less(0) * &len;
    n.g.require_at_most(&position, &last, purpose)?;
    n.g.require_at_most(&Dim::ZERO, &position, purpose)?;
    Ok(n.g.abbreviate(position))
}

fn at(n: &mut Node) -> Result<Vec<Item>> {
    n.input(1)?;
    let position = position(n, 1, 0)?;
    let value = match (first(n), position.constant()) {
        (Item::List(_, values), Some(position)) => values[position as usize],
        (sequence, _) => {
            let sequence = sequence.packed(n.g)?;
            packed::at(n.g, sequence, &position)?
        }
    };
    Ok(vec![Item::Tensor(value)])
}

fn insert(n: &mut Node) -> Result<Vec<Item>> {
    let value = n.input(1)?;
    let position = position(n, 2, 1)?;
    if let (Item::List(dtype, mut values), Some(position)) = (first(n), position.constant()) {
        values.insert(position as usize, value);
        return list(n.g, dtype, values);
    }
    let sequence = first(n).packed(n.g)?;
    let added = Packed::of(n.g, n.g.dtype(sequence.data), &[value])?;
    Ok(vec![Item::Packed(packed::splice(n.g, sequence, [&position; 2], Some(added))?)])
}

fn erase(n: &mut Node) -> Result<Vec<Item>> {
    let position = position(n, 1, 0)?;
    if let (Item::List(dtype, mut values), Some(position)) = (first(n), position.constant()) {
        values.remove(position as usize);
        return list(n.g, dtype, values);
    }
    let sequence = first(n).packed(n.g)?;
    Ok(vec![Item::Packed(packed::splice(n.g, sequence, [&position, &(&position + 1)], None)?)])
}

fn join(n: &mut Node) -> Result<Vec<Item>> {
    let along = required("axis", n.attributes.int("axis")?)?;
    let stacks = n.attributes.flag("new_axis", false)?;
    let Item::List(_, mut values) = first(n) else {
        let sequence = first(n).packed(n.g)?;
        return Ok(vec![Item::Tensor(packed::join(n.g, sequence, along, stacks)?)]);
    };
    let Some(like) = values.first() else { invalid!("an empty sequence cannot be joined") };
    let along = axis(along, n.g.shape(*like).len() + usize::from(stacks))?;
    for value in values.iter_mut().filter(|_| stacks) {
        let mut shape = n.shape(*value);
        shape.insert(along.min(shape.len()), Dim::ONE);
        *value = n.g.reshape(*value, shape)?;
    }
    Ok(vec![Item::Tensor(n.g.concat(&values, along)?)])
}

fn split(n: &mut Node) -> Result<Vec<Item>> {
    let x = n.input(0)?;
    let along = n.axis(0, x)?;
    let keeps_axis = n.attributes.flag("keepdims", true)? || n.optional(1).is_some();
    let total = n.shape(x).swap_remove(along);
    let is_listed = |count: &Dim| count.constant().filter(|count| *count <= MAX_LISTED);
    let given = n.optional(1).filter(|lengths| !n.g.shape(*lengths).is_empty());
    let lengths = match given {
        Some(lengths) if is_listed(&Dim::product(n.g.shape(lengths))).is_some() => {
            n.required_sizes(1, "lengths")?
        }
        // PyTorch unbinds an axis of symbolic size with a tensor of ones.
        Some(lengths) if n.g.repeated_int(lengths) == Some(1) => {
            let count = Dim::product(&n.shape(lengths));
            n.g.require_equal(&count, &total, "the parts of a split must add up to the axis")?;
            return Ok(vec![Item::Packed(packed::chunks(n.g, x, along, &Dim::ONE, true)?)]);
        }
        Some(lengths) => {
            let lengths = n.g.reshape(lengths, [Dim::product(&n.shape(lengths))])?;
            return Ok(vec![Item::Packed(packed::split(n.g, x, along, lengths)?)]);
        }
        None => {
            let chunk = n.sizes(1, "lengths")?.map_or(Dim::ONE, |mut sizes| sizes.remove(0));
            n.g.require_at_most(&Dim::ONE, &chunk, "each part must have a length of at least 1")?;
            let count = n.g.abbreviate(total.ceil_div(&chunk));
            let Some(count) = is_listed(&count) else {
                let sequence = packed::chunks(n.g, x, along, &chunk, keeps_axis)?;
                return Ok(vec![Item::Packed(sequence)]);
            };
            (0..count).map(|part| chunk.minimum(&total - &chunk * part)).collect()
        }
    };
    let mut parts = n.g.split(x, along, &lengths)?;
    for part in parts.iter_mut().filter(|_| !keeps_axis) {
        let mut shape = n.shape(*part);
        shape.remove(along);
        *part = n.g.reshape(*part, shape)?;
    }
    list(n.g, n.g.dtype(x), parts)
}

/// Runs the body on each position of the sequences among the inputs.
fn map(n: &mut Node) -> Result<Vec<Item>> {
    let graph = required("body", n.attributes.graph("body")?)?;
    if graph.inputs.len() != n.items.len() {
        invalid!("its body has {} inputs, and must have {}", graph.inputs.len(), n.items.len());
    }
    let len = len(n)?;
    let items = n.items.clone();
    for item in items.iter().filter(|item| item.tensor().is_none()) {
        let own = match item {
            Item::List(_, values) => values.len().into(),
            other => other.packed(n.g)?.len(n.g),
        };
        n.g.require_equal(&len, &own, "the sequences must be equally long")?;
    }
    match len.constant() {
        Some(len @ 1..) if !items.iter().any(|item| matches!(item, Item::Packed(_))) => {
            map_lists(n, &graph, &items, len as usize)
        }
        _ => map_in_a_loop(n, &graph, &items, len),
    }
}

fn map_lists(n: &mut Node, graph: &proto::Graph, items: &[Item], len: usize) -> Result<Vec<Item>> {
    let mut results = vec![Vec::new(); graph.outputs.len()];
    for position in 0..len {
        let mut names = n.captured.clone();
        for (input, item) in graph.inputs.iter().zip(items) {
            let item = match item {
                Item::List(_, values) => Item::Tensor(values[position]),
                other => other.clone(),
            };
            names.insert(input.name.clone(), item);
        }
        let outputs = import_body(n.g, n.context, graph, names)?;
        let outputs = tensors(&outputs, "the outputs of its body")?;
        results.iter_mut().zip(outputs).for_each(|(list, output)| list.push(output));
    }
    Ok(results.into_iter().map(|values| Item::List(n.g.dtype(values[0]), values)).collect())
}

fn map_in_a_loop(
    n: &mut Node,
    graph: &proto::Graph,
    items: &[Item],
    len: Dim,
) -> Result<Vec<Item>> {
    let empty = |output: &proto::ValueInfo| {
        let Some(kind) = output.kind.as_ref().and_then(|kind| kind.tensor.as_ref()) else {
            unsupported!("its body must declare the type of its output `{}`", output.name)
        };
        Ok(Item::List(crate::tensor::dtype(kind.element.into())?, Vec::new()))
    };
    let empties = graph.outputs.iter().map(empty).collect::<Result<Vec<_>>>()?;
    let (state, before) = Crossing::of(n.g, &empties)?;
    let (arguments, crossing) = Crossing::of(n.g, items)?;
    let trips = n.g.dims(&[len])?;
    let always = n.g.constant(Tensor::scalar(true))?;
    let mut after = before.clone();
    let results = counted_loop(n, trips, always, &state, |n, body, number, state| {
        let inside = arguments.iter().map(|value| body.capture(n.g, "argument", *value));
        let mut inputs = crossing.items(&inside.collect::<Result<Vec<_>>>()?);
        let position = body.g.name(&n.name).read_size(number)?;
        for input in &mut inputs {
            if let Item::Packed(sequence) = input {
                *input = Item::Tensor(packed::at(&mut body.g, *sequence, &position)?);
            }
        }
        let outputs = tensors(&body.import(n, graph, inputs)?, "the outputs of its body")?;
        let g = body.g.name(&n.name);
        let mut grown = Vec::new();
        for (sequence, output) in before.items(&state).iter().zip(outputs) {
            let sequence = sequence.packed(g)?;
            let added = Packed::of(g, g.dtype(sequence.data), &[output])?;
            let end = sequence.len(g);
            grown.push(Item::Packed(packed::splice(g, sequence, [&end; 2], Some(added))?));
        }
        let (values, crossing) = Crossing::of(g, &grown)?;
        after = crossing;
        Ok((None, values))
    })?;
    Ok(after.items(&results))
}

//! Applies the rules in an operator's row: how 16-bit floats are computed, and which old opsets are understood.

use streamloom_graph::{DType, Dim, Value};

use super::table::{Function, Import, Operator, OutputType};
use crate::item::Item;
use crate::node::{Node, axis};
use crate::{Result, invalid, unsupported};

/// Imports a node of `operator`.
pub(crate) fn apply(operator: &Operator, n: &mut Node) -> Result<Vec<Item>> {
    if n.opset < operator.oldest {
        unsupported!("its form before opset {} is not supported", operator.oldest);
    }
    if n.opset < 7 {
        modernize(operator, n)?;
    }
    let outer = n.context.random.is_nested;
    n.context.random.is_nested |= (operator.has_body)(n);
    let tensors = |values: Vec<Value>| values.into_iter().map(Item::Tensor).collect();
    let values = match operator.function {
        Function::OfItems(import) => import(n),
        Function::OfTensors(import) if operator.has_own_types => import(n).map(tensors),
        Function::OfTensors(import) => widened(import, operator.output_types, n).map(tensors),
    };
    n.context.random.is_nested = outer;
    values
}

/// Computes 16-bit floats as float32. Each result is rounded once, and only if it reaches memory.
fn widened(import: Import<Value>, output_types: &[OutputType], n: &mut Node) -> Result<Vec<Value>> {
    let half_type = |input: &Option<Value>| input.map(|x| n.g.dtype(x)).filter(|it| it.is_half());
    let halves: Vec<Option<DType>> = n.inputs.iter().map(half_type).collect();
    for position in (0..halves.len()).filter(|position| halves[*position].is_some()) {
        n.inputs[position] = Some(n.g.cast(n.input(position)?, DType::F32)?);
    }
    let mut values = import(n)?;
    for (position, value) in values.iter_mut().enumerate() {
        let output_type = output_types.get(position).unwrap_or(&OutputType::Like(0));
        if let OutputType::Like(input) = *output_type
            && let Some(&Some(half)) = halves.get(input)
            && n.g.dtype(*value) == DType::F32
        {
            *value = n.g.store_as(*value, half)?;
        }
    }
    Ok(values)
}

/// Turns what several operators shared before opset 7 into the present form.
fn modernize(operator: &Operator, n: &mut Node) -> Result<()> {
    // This was a hint that an input's memory may be reused.
    n.attributes.ignore("consumed_inputs");
    if !operator.is_aligned_by_attributes {
        return Ok(());
    }
    let broadcasts = n.attributes.flag("broadcast", false)?;
    let first = n.attributes.int("axis")?;
    let full = n.shape(n.input(0)?);
    let b = n.input(1)?;
    let mut shape = n.shape(b);
    if let Some(first) = first.filter(|_| broadcasts && Dim::product(&shape) != 1) {
        let rank = full.len() - axis(first, full.len())?;
        if shape.len() > rank {
            invalid!("its second input has too many axes to start at axis {first}");
        }
        shape.resize(rank, Dim::ONE);
    }
    let b = n.g.reshape(b, shape)?;
    n.inputs[1] = Some(n.g.broadcast(b, &full)?);
    Ok(())
}

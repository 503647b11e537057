//! The host's part of a run: between segments it reads sizes back, picks branches and turns loops.

use streamloom_device_api::Device;
use streamloom_graph::flow::{Action, Flow, Invocation, Register};
use streamloom_graph::{Bindings, DType, Dim, Literal, Tensor};

use super::{Context, Engine};
use crate::{AnyTensor, DeviceTensor, Error, ErrorKind, Result};

fn integers(tensor: &Tensor) -> impl Iterator<Item = i64> {
    let dtype = tensor.dtype();
    tensor
        .as_bytes()
        .chunks_exact(dtype.size())
        .map(move |bytes| Literal::from_bytes(dtype, bytes).as_i64())
}

struct Registers(Vec<Option<AnyTensor>>);

impl Registers {
    fn get(&self, registers: &[Register]) -> Vec<AnyTensor> {
        registers
            .iter()
            .map(|at| self.0[*at].clone().expect("a register is set before it is read"))
            .collect()
    }
}

impl<D: Device> Engine<D> {
    /// Runs a flow. `kept` says which outputs are wanted on the device, but each may come back on either side.
    fn follow<'e>(
        &'e self,
        flow: &Flow,
        inputs: Vec<AnyTensor>,
        kept: &[bool],
        cx: &mut Context<'e, D>,
    ) -> Result<Vec<AnyTensor>> {
        let mut bindings =
            flow.signature.bind(&inputs.iter().map(AnyTensor::shape).collect::<Vec<_>>())?;
        self.follow_bound(flow, &mut bindings, inputs, kept, cx)
    }

    /// As [`follow`](Self::follow), with the inputs' symbols bound already. It binds the others.
    pub(super) fn follow_bound<'e>(
        &'e self,
        flow: &Flow,
        bindings: &mut Bindings,
        inputs: Vec<AnyTensor>,
        kept: &[bool],
        cx: &mut Context<'e, D>,
    ) -> Result<Vec<AnyTensor>> {
        let mut registers = Registers(inputs.into_iter().map(Some).collect());
        registers.0.resize(flow.registers, None);
        let mut for_host = vec![false; flow.registers];
        flow.outputs.iter().zip(kept).for_each(|(register, kept)| for_host[*register] |= !kept);

        for (action, finished) in &flow.actions {
            let returned = match action {
                Action::Run { segment, inputs, outputs } => {
                    let kept = outputs
                        .iter()
                        .map(|(register, is_read)| !is_read && !for_host[*register])
                        .collect();
                    let results = self.run_segment(
                        &cx.segments[*segment],
                        bindings,
                        (&registers.get(inputs), kept),
                        cx,
                    )?;
                    outputs
                        .iter()
                        .zip(results)
                        .for_each(|((register, _), result)| registers.0[*register] = Some(result));
                    None
                }
                Action::Read(register, symbols) => {
                    let tensor = self.on_host(registers.get(&[*register]).remove(0), cx)?;
                    symbols
                        .iter()
                        .zip(integers(&tensor))
                        .try_for_each(|(symbol, value)| bindings.set(symbol, value))?;
                    flow.signature.settle(bindings)?;
                    None
                }
                Action::Case(index, branches, invocation) => {
                    // A guard has checked the index.
                    let branch = &branches[index.eval(bindings)? as usize];
                    let kept: Vec<bool> =
                        invocation.results.iter().map(|result| !for_host[result.0]).collect();
                    Some((
                        invocation,
                        self.follow(branch, registers.get(&invocation.arguments), &kept, cx),
                    ))
                }
                Action::While(condition, body, state, invocation) => {
                    let arguments = registers.get(&invocation.arguments);
                    Some((
                        invocation,
                        self.turn((condition, body, *state), invocation, arguments, bindings, cx),
                    ))
                }
            };
            if let Some((Invocation { name, results, .. }, values)) = returned {
                let values = values.map_err(|error| error.in_node(name))?;
                for ((register, _, shape), value) in results.iter().zip(values) {
                    for (dim, size) in shape.iter().zip(value.shape()) {
                        if let Some(symbol) =
                            dim.symbol().filter(|symbol| bindings.get(symbol).is_none())
                        {
                            bindings.set(symbol, *size as i64)?;
                        }
                        if dim.eval(bindings)? != *size as i64 {
                            return Err(Error::new(
                                ErrorKind::Internal,
                                format!("node `{name}` gave the size {size} for {dim}"),
                            ));
                        }
                    }
                    registers.0[*register] = Some(value);
                }
                flow.signature.settle(bindings)?;
            }
            finished.iter().for_each(|register| registers.0[*register] = None);
        }
        Ok(registers.get(&flow.outputs))
    }

    /// Runs a loop whose body's first `state` inputs are carried from trip to trip.
    fn turn<'e>(
        &'e self,
        (condition, body, state): (&Dim, &Flow, usize),
        invocation: &Invocation,
        mut arguments: Vec<AnyTensor>,
        bindings: &Bindings,
        cx: &mut Context<'e, D>,
    ) -> Result<Vec<AnyTensor>> {
        let kept: Vec<bool> = (0..body.outputs.len()).map(|position| position > 0).collect();
        let mut collected: Vec<Vec<DeviceTensor>> =
            vec![Vec::new(); invocation.results.len() - state];
        let mut goes_on = condition.eval(bindings)? != 0;
        let mut trips = 0;
        while goes_on {
            cx.oversight.check_wanted()?;
            if trips == self.max_trips {
                let message = format!(
                    "the loop has not ended after {trips} trips, which is the session's limit"
                );
                return Err(Error::new(ErrorKind::Invalid, message));
            }
            let mut outputs = self.follow(body, arguments.clone(), &kept, cx)?;
            for (list, value) in collected.iter_mut().zip(outputs.split_off(1 + state)) {
                list.push(self.on_device(value, cx)?);
            }
            arguments.splice(..state, outputs.drain(1..));
            goes_on = integers(&self.on_host(outputs.remove(0), cx)?).any(|flag| flag != 0);
            trips += 1;
        }
        arguments.truncate(state);
        for (parts, (_, dtype, shape)) in collected.iter().zip(&invocation.results[state..]) {
            arguments.push(self.stack(parts, *dtype, shape, bindings, cx)?.into());
        }
        Ok(arguments)
    }

    /// The values of all trips along a new first axis.
    fn stack(
        &self,
        parts: &[DeviceTensor],
        dtype: DType,
        declared: &[Dim],
        bindings: &Bindings,
        cx: &mut Context<D>,
    ) -> Result<DeviceTensor> {
        if let Some(other) = parts.iter().find(|part| part.shape != parts[0].shape) {
            let message =
                format!("a collected value is {:?} in one trip and {other:?} in another", parts[0]);
            return Err(Error::new(ErrorKind::Invalid, message));
        }
        // With no trips, a size that only a trip could tell is 0.
        let unseen =
            || declared[1..].iter().map(|dim| dim.eval(bindings).unwrap_or(0) as usize).collect();
        let each = parts.first().map_or_else(unseen, |part| part.shape.clone());
        let whole = self.allocate(dtype, [vec![parts.len()], each].concat())?;
        self.join(parts, &whole, cx).map(|()| whole)
    }
}

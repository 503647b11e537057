//! The host's part of a run: between segments it reads sizes back, picks branches and runs loops.

use streamloom_device_api::Device;
use streamloom_graph::flow::{Action, Flow, Invocation, Register};
use streamloom_graph::{Bindings, DType, Dim, Literal, Tensor};

use super::Engine;
use super::context::RunContext;
use crate::device_tensor::byte_len;
use crate::{AnyTensor, DeviceTensor, Error, ErrorKind, Result};

/// A tensor up to this size may be one whose integers the host reads, so a loop leaves it where it is.
const SMALL_BYTES: u64 = 4 << 10;

fn integers(tensor: &Tensor) -> impl Iterator<Item = i64> {
    let dtype = tensor.dtype();
    tensor
        .as_bytes()
        .chunks_exact(dtype.size())
        .map(move |bytes| Literal::from_bytes(dtype, bytes).as_i64())
}

/// A loop of a flow. Its body gives a flag that says whether to go on, then the carried values, and then
/// those that are collected from every trip.
struct Loop<'a> {
    /// Whether there is a first trip.
    condition: &'a Dim,
    body: &'a Flow,
    /// How many of the body's first inputs are carried from trip to trip.
    carried: usize,
    invocation: &'a Invocation,
}

/// The values that pass between the actions of a flow. Each is dropped after its last use.
struct Registers(Vec<Option<AnyTensor>>);

impl Registers {
    /// `count` registers, of which the first hold `inputs`.
    fn new(inputs: Vec<AnyTensor>, count: usize) -> Self {
        let mut values: Vec<_> = inputs.into_iter().map(Some).collect();
        values.resize(count, None);
        Self(values)
    }

    fn set(&mut self, register: Register, value: AnyTensor) {
        self.0[register] = Some(value);
    }

    fn clear(&mut self, register: Register) {
        self.0[register] = None;
    }

    fn get(&self, registers: &[Register]) -> Vec<AnyTensor> {
        registers
            .iter()
            .map(|at| self.0[*at].clone().expect("a register is set before it is read"))
            .collect()
    }
}

impl<D: Device> Engine<D> {
    /// Runs a flow. `kept` says which outputs are wanted on the device, but each may come back on either side.
    fn run_flow<'e>(
        &'e self,
        flow: &Flow,
        inputs: Vec<AnyTensor>,
        kept: &[bool],
        cx: &mut RunContext<'e, D>,
    ) -> Result<Vec<AnyTensor>> {
        let mut bindings =
            flow.signature.bind(&inputs.iter().map(AnyTensor::shape).collect::<Vec<_>>())?;
        self.run_bound_flow(flow, &mut bindings, inputs, kept, cx)
    }

    /// As [`run_flow`](Self::run_flow), with the inputs' symbols bound already. It binds the others.
    pub(super) fn run_bound_flow<'e>(
        &'e self,
        flow: &Flow,
        bindings: &mut Bindings,
        inputs: Vec<AnyTensor>,
        kept: &[bool],
        cx: &mut RunContext<'e, D>,
    ) -> Result<Vec<AnyTensor>> {
        let mut registers = Registers::new(inputs, flow.registers);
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
                        &registers.get(inputs),
                        kept,
                        cx,
                    )?;
                    outputs
                        .iter()
                        .zip(results)
                        .for_each(|((register, _), result)| registers.set(*register, result));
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
                        self.run_flow(branch, registers.get(&invocation.arguments), &kept, cx),
                    ))
                }
                Action::While(condition, body, state, invocation) => {
                    let the_loop = Loop { condition, body, carried: *state, invocation };
                    let arguments = registers.get(&invocation.arguments);
                    Some((invocation, self.run_loop(&the_loop, arguments, bindings, cx)))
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
                    registers.set(*register, value);
                }
                flow.signature.settle(bindings)?;
            }
            finished.iter().for_each(|register| registers.clear(*register));
        }
        Ok(registers.get(&flow.outputs))
    }

    /// Runs a loop to its end, and gives the carried values and then the collected ones.
    fn run_loop<'e>(
        &'e self,
        the_loop: &Loop,
        mut arguments: Vec<AnyTensor>,
        bindings: &Bindings,
        cx: &mut RunContext<'e, D>,
    ) -> Result<Vec<AnyTensor>> {
        let Loop { condition, body, carried, invocation } = *the_loop;
        // The host reads only the flag, so the other values stay on the device from trip to trip.
        let kept: Vec<bool> = (0..body.outputs.len()).map(|position| position > 0).collect();
        let mut collected: Vec<Vec<DeviceTensor>> =
            vec![Vec::new(); invocation.results.len() - carried];
        let mut goes_on = condition.eval(bindings)? != 0;
        let mut trips = 0;
        // What every trip reads goes to the device once.
        for outer in arguments[carried..].iter_mut().filter(|_| goes_on) {
            if byte_len(outer.dtype(), outer.shape()) > SMALL_BYTES {
                *outer = self.on_device(outer.clone(), cx)?.into();
            }
        }
        while goes_on {
            cx.oversight.check_wanted()?;
            if trips == self.max_trips {
                let message = format!(
                    "the loop has not ended after {trips} trips, which is the session's limit"
                );
                return Err(Error::new(ErrorKind::Invalid, message));
            }
            let mut outputs = self.run_flow(body, arguments.clone(), &kept, cx)?;
            for (list, value) in collected.iter_mut().zip(outputs.split_off(1 + carried)) {
                list.push(self.on_device(value, cx)?);
            }
            arguments.splice(..carried, outputs.drain(1..));
            goes_on = integers(&self.on_host(outputs.remove(0), cx)?).any(|flag| flag != 0);
            trips += 1;
        }
        arguments.truncate(carried);
        for (parts, (_, dtype, shape)) in collected.iter().zip(&invocation.results[carried..]) {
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
        cx: &mut RunContext<D>,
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

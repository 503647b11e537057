//! The host's part of a run: between segments it reads sizes back, picks branches and runs loops.

use streamloom_device_api::Device;
use streamloom_graph::flow::{Action, Flow, Invocation, Register};
use streamloom_graph::{Bindings, Literal, Tensor};

use super::Engine;
use super::context::RunContext;
use crate::in_flight::{InFlight, Output};
use crate::{AnyTensor, Error, ErrorKind, Result};

fn integers(tensor: &Tensor) -> impl Iterator<Item = i64> {
    let dtype = tensor.dtype();
    tensor
        .as_bytes()
        .chunks_exact(dtype.size())
        .map(move |bytes| Literal::from_bytes(dtype, bytes).as_i64())
}

/// The values that pass between the actions of a flow. Each is dropped after its last use.
struct Registers(Vec<Option<Output>>);

impl Registers {
    /// `count` registers, of which the first hold `inputs`.
    fn new(inputs: Vec<AnyTensor>, count: usize) -> Self {
        let mut values: Vec<_> = inputs.into_iter().map(Output::Tensor).map(Some).collect();
        values.resize(count, None);
        Self(values)
    }

    fn get(&self, register: Register) -> Output {
        self.0[register].clone().expect("a register is set before it is read")
    }

    /// What an action takes, which earlier ones have finished.
    fn arguments(&self, registers: &[Register]) -> Vec<AnyTensor> {
        registers.iter().map(|register| self.get(*register).into_tensor()).collect()
    }
}

impl<D: Device> Engine<D> {
    /// As [`start_flow`](Self::start_flow), for a branch or a trip, whose symbols are its own.
    pub(super) fn start_body<'e>(
        &'e self,
        flow: &Flow,
        inputs: Vec<AnyTensor>,
        kept: &[bool],
        cx: &mut RunContext<'e, '_, D>,
    ) -> Result<InFlight<D>> {
        let mut bindings =
            flow.signature.bind(&inputs.iter().map(AnyTensor::shape).collect::<Vec<_>>())?;
        self.start_flow(flow, &mut bindings, inputs, kept, cx)
    }

    /// Runs a flow up to its last action, which is left in flight. The inputs' symbols are bound already,
    /// and it binds the others. `kept` says which outputs are wanted on the device, but each may come back
    /// on either side.
    pub(super) fn start_flow<'e>(
        &'e self,
        flow: &Flow,
        bindings: &mut Bindings,
        inputs: Vec<AnyTensor>,
        kept: &[bool],
        cx: &mut RunContext<'e, '_, D>,
    ) -> Result<InFlight<D>> {
        let mut registers = Registers::new(inputs, flow.registers);
        let mut for_host = vec![false; flow.registers];
        flow.outputs.iter().zip(kept).for_each(|(register, kept)| for_host[*register] |= !kept);
        let mut work = None;

        for (position, (action, finished)) in flow.actions.iter().enumerate() {
            let mut started =
                self.start_action(action, flow, bindings, &registers, &for_host, cx)?;
            if position + 1 < flow.actions.len() {
                started = InFlight::finished(started.finish()?);
            }
            work = started.work;
            for (register, value) in action.results().into_iter().zip(started.outputs) {
                registers.0[register] = Some(value);
            }
            finished.iter().for_each(|register| registers.0[*register] = None);
        }
        let outputs = flow.outputs.iter().map(|register| registers.get(*register)).collect();
        Ok(InFlight { work, outputs })
    }

    /// `for_host` says which registers are wanted on the host.
    fn start_action<'e>(
        &'e self,
        action: &Action,
        flow: &Flow,
        bindings: &mut Bindings,
        registers: &Registers,
        for_host: &[bool],
        cx: &mut RunContext<'e, '_, D>,
    ) -> Result<InFlight<D>> {
        let (invocation, started) = match action {
            Action::Run { segment, inputs, outputs } => {
                let kept =
                    outputs.iter().map(|(register, is_read)| !is_read && !for_host[*register]);
                let inputs = registers.arguments(inputs);
                let segment = &cx.segments[*segment];
                return self.start_segment(segment, bindings, &inputs, kept.collect(), cx);
            }
            Action::Read(register, symbols) => {
                let tensor = self.on_host(registers.get(*register).into_tensor(), cx)?;
                let mut values = symbols.iter().zip(integers(&tensor));
                values.try_for_each(|(symbol, value)| bindings.set(symbol, value))?;
                flow.signature.settle(bindings)?;
                return Ok(InFlight::finished(Vec::new()));
            }
            Action::Case(index, branches, invocation) => {
                // A guard has checked the index.
                let branch = &branches[index.eval(bindings)? as usize];
                let kept = Vec::from_iter(invocation.results.iter().map(|it| !for_host[it.0]));
                let arguments = registers.arguments(&invocation.arguments);
                (invocation, self.start_body(branch, arguments, &kept, cx))
            }
            Action::Loop(the_loop) => {
                let arguments = registers.arguments(&the_loop.invocation.arguments);
                let results = self.run_loop(the_loop, arguments, bindings, cx);
                (&the_loop.invocation, results.map(InFlight::finished))
            }
        };
        let mut started = started.map_err(|error| error.in_node(&invocation.name))?;
        started.work.iter_mut().for_each(|work| work.branches.push(invocation.name.clone()));
        bind_results(invocation, &started.outputs, bindings)?;
        flow.signature.settle(bindings)?;
        Ok(started)
    }
}

/// Gives the symbols in the shapes of a branch's or a loop's results their values.
fn bind_results(invocation: &Invocation, values: &[Output], bindings: &mut Bindings) -> Result<()> {
    for ((_, _, shape), value) in invocation.results.iter().zip(values) {
        for (dim, size) in shape.iter().zip(value.shape()) {
            if let Some(symbol) = dim.symbol().filter(|symbol| bindings.get(symbol).is_none()) {
                bindings.set(symbol, *size as i64)?;
            }
            if dim.eval(bindings)? != *size as i64 {
                let message = format!("node `{}` gave the size {size} for {dim}", invocation.name);
                return Err(Error::new(ErrorKind::Internal, message));
            }
        }
    }
    Ok(())
}

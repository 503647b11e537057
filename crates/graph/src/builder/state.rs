//! Variables, and calls of users' kernels.

use std::sync::Arc;

use crate::error::ensure;
use crate::{
    AnyPack, Builder, Dim, Error, Initial, Op, PackCall, Result, Tensor, Value, Variable,
    show_shape,
};

impl Builder {
    /// Adds a tensor that stays on the device between runs, and gives its value at the start of a run.
    /// The host can read and set it by name.
    pub fn variable(&mut self, name: &str, initial: Tensor) -> Result<Value> {
        let variables = &self.graph.signature.variables;
        ensure!(
            variables.iter().all(|other| other.name != name),
            "two variables are called `{name}`"
        );
        let shape = initial.shape().iter().map(|size| Dim::from(*size)).collect();
        let value = self.add(Op::Variable(variables.len()), Vec::new(), initial.dtype(), shape)?;
        self.graph.nodes[value.0].name = name.into();
        self.graph.signature.variables.push(Variable { name: name.into(), initial });
        Ok(value)
    }

    /// Makes each run leave `value` in `variable`, which [`variable`](Self::variable) gave. Where it
    /// can, the kernel that computes the value updates the variable in place.
    pub fn assign(&mut self, variable: Value, value: Value) -> Result<()> {
        let node = &self.graph.nodes[variable.0];
        let Op::Variable(index) = node.op else {
            return Err(Error::Invalid(format!("`{}` is not a variable", node.name)));
        };
        let name = &node.name;
        let dtype = node.dtype;
        let shape = node.shape.clone();
        ensure!(
            self.graph.assignments.iter().all(|(other, _)| *other != index),
            "variable `{name}` is assigned twice"
        );
        ensure!(
            dtype == self.dtype(value),
            "variable `{name}` holds {dtype}, not {}",
            self.dtype(value)
        );
        let value = self.broadcast(value, &shape)?;
        self.graph.assignments.push((index, value));
        Ok(())
    }

    /// Offers `appended`, a concatenation after an input, in the place of `value` if that is carried from step
    /// to step as state that grows. The two must then have one shape, and `appended` must have the elements
    /// of `value`, or else fail the run.
    #[doc(hidden)]
    pub fn offer_append(&mut self, value: Value, appended: Value) {
        self.graph.appends.push((value, appended));
    }

    /// Adds an int64 variable that starts at 0 and gains 1 in each run, and gives the number of runs before this one.
    pub fn step_counter(&mut self, name: &str) -> Result<Value> {
        let step = self.variable(name, Tensor::scalar(0i64))?;
        let next = self.map([step], |[step]| step + 1)?;
        self.assign(step, next)?;
        Ok(step)
    }

    /// Applies a kernel of your own, a `Pack`, and gives its outputs. It is scheduled, given memory,
    /// verified and replayed like any other.
    pub fn call(&mut self, pack: &(impl AnyPack + Clone), inputs: &[Value]) -> Result<Vec<Value>> {
        self.call_shared(Arc::new(pack.clone()), inputs)
    }

    /// As [`call`](Self::call), for a pack whose type is erased.
    #[doc(hidden)]
    pub fn call_shared(&mut self, pack: Arc<dyn AnyPack>, inputs: &[Value]) -> Result<Vec<Value>> {
        self.named_unless_given(pack.name(), |g| g.add_call(pack.clone(), inputs))
    }

    /// Gives what `add` adds this name, if the caller has not named it.
    pub(super) fn named_unless_given<T>(
        &mut self,
        name: &str,
        add: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let given = self.name.clone();
        self.name.get_or_insert_with(|| name.into());
        let added = add(self);
        self.name = given;
        added
    }

    fn add_call(&mut self, pack: Arc<dyn AnyPack>, inputs: &[Value]) -> Result<Vec<Value>> {
        let outputs = pack.outputs(self, inputs)?;
        let name = pack.name();
        ensure!(!outputs.is_empty(), "kernel `{name}` has no outputs");
        for output in &outputs {
            let Initial::Input(position) = output.initial else { continue };
            let input = *inputs.get(position).ok_or_else(|| {
                Error::Invalid(format!("kernel `{name}` has no input {position}"))
            })?;
            let dtype = self.dtype(input);
            let shape = self.shape(input).to_vec();
            ensure!(
                dtype == output.dtype,
                "kernel `{name}` cannot update {dtype}{} as {}",
                show_shape(&shape),
                output.dtype
            );
            self.require_equal(
                &Dim::product(&shape),
                &Dim::product(&output.shape),
                "an update in place must keep its size",
            )?;
        }
        let call = PackCall { pack, outputs: outputs.clone() };
        let mut op = Op::Call(call.into());
        let mut sources = inputs.to_vec();
        let mut values = Vec::new();
        for output in outputs {
            values.push(self.add(op, sources, output.dtype, output.shape)?);
            op = Op::Output(values.len());
            sources = vec![values[0]];
        }
        Ok(values)
    }
}

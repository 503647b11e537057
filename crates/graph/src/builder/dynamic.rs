//! What depends on data: sizes that are read back, branches and loops.

use std::collections::HashMap;
use std::sync::Arc;

use crate::dim::ABBREVIATION;
use crate::error::ensure;
use crate::recipe::Recipe;
use crate::signature::Origin;
use crate::{
    Builder, Control, DType, Dim, Error, Graph, MAX_ELEMENTS, Op, Port, Reduction, Result, Symbol,
    Trips, Value, known, show_shape,
};

/// A size that is more complex than this gets a symbol of its own.
const SIMPLE: usize = 16;
/// The deepest that branches and loops may nest.
const MAX_NESTING: usize = 16;

impl Builder {
    /// The elements of a small integer or bool tensor, as sizes that shapes may use.
    ///
    /// If they depend on data, a run stops here for the host to read them, unless the tensor is an
    /// input. The stretches before and after keep their own plans and recordings.
    pub fn read_ints(&mut self, value: Value) -> Result<Vec<Dim>> {
        let (least, most) = self.dtype(value).int_range();
        self.read(value, (least as i64, most.min(i64::MAX.into()) as i64))
    }

    /// As [`read_ints`](Self::read_ints), for a tensor of one element that must be a valid size.
    pub fn read_size(&mut self, value: Value) -> Result<Dim> {
        let sizes = <[Dim; 1]>::try_from(self.read(value, (0, MAX_ELEMENTS))?);
        let [size] = sizes
            .map_err(|sizes| Error::Invalid(format!("one size is needed, not {}", sizes.len())))?;
        Ok(size)
    }

    fn read(&mut self, value: Value, range: (i64, i64)) -> Result<Vec<Dim>> {
        let dtype = self.dtype(value);
        let shape = self.shape(value);
        ensure!(!dtype.is_float(), "sizes must be integers, not {dtype}");
        if let Some(dims) = self.known_ints(value).or_else(|| self.reads_seen.get(&value).cloned())
        {
            return Ok(dims);
        }
        let Some(len) = Dim::product(shape).constant().filter(|len| *len <= known::MAX_LEN as i64)
        else {
            return Err(Error::Unsupported(format!(
                "a tensor that decides a shape must have a fixed size of at most {}, not {}",
                known::MAX_LEN,
                show_shape(shape)
            )));
        };
        let name = self.graph.nodes[value.0].name.clone();
        let recipe = Recipe::of(value, &self.graph.nodes).map(Arc::new);
        let origin = |at| recipe.clone().map_or(Origin::Late, |it| Origin::Computed(it, at));
        let symbols: Vec<Symbol> = (0..len as usize)
            .map(|at| self.new_symbol(&format!("{name}[{at}]"), range, origin(at)))
            .collect();
        let dims: Vec<Dim> = symbols.iter().cloned().map(Dim::from).collect();
        if len > 0 && recipe.is_none() {
            self.add(Op::Read(symbols), vec![value], DType::Bool, Vec::new())?;
        }
        self.reads_seen.insert(value, dims.clone());
        Ok(dims)
    }

    /// `dim`, or if that is complex, a symbol that stands for it. It keeps expressions that are built
    /// from one another small, at the price of what could be proved about them.
    #[doc(hidden)]
    pub fn abbreviate(&mut self, dim: Dim) -> Dim {
        // Sums count for more, since multiplying sizes multiplies them out.
        if self.is_for_pass || dim.weight() * dim.term_count().pow(2) <= SIMPLE {
            return dim;
        }
        if let Some(known) = self.abbreviations.get(&dim) {
            return known.clone();
        }
        let name = format!("{ABBREVIATION}`{}`", self.next_name());
        let symbol = Dim::from(self.new_symbol(&name, dim.bounds(), Origin::Derived(dim.clone())));
        self.abbreviations.insert(dim, symbol.clone());
        symbol
    }

    /// The int32 positions that would sort `x` along its last axis. Ties keep their order, and NaN is greatest.
    pub fn argsort(&mut self, x: Value, descending: bool) -> Result<Value> {
        let items = self.shape(x).last().cloned().unwrap_or(Dim::ONE);
        self.argsort_first(x, items, descending)
    }

    /// The first `count` positions of [`argsort`](Self::argsort), found without sorting the others.
    pub fn argsort_first(
        &mut self,
        x: Value,
        count: impl Into<Dim>,
        descending: bool,
    ) -> Result<Value> {
        let count = count.into();
        let mut shape = self.shape(x).to_vec();
        let items =
            shape.pop().ok_or_else(|| Error::Invalid("a scalar cannot be sorted".into()))?;
        self.require_at_most(&Dim::ZERO, &count, "the count cannot be negative")?;
        self.require_at_most(&count, &items, "the count cannot exceed the axis")?;
        let keys = self.reshape(x, [Dim::product(&shape), items, Dim::ONE])?;
        let order = self.first_items(keys, count.clone(), descending)?;
        shape.push(count);
        self.reshape(order, shape)
    }

    /// As [`argsort`](Self::argsort), for `[rows, items, width]`, whose items compare element by element.
    #[doc(hidden)]
    pub fn argsort_items(&mut self, keys: Value, descending: bool) -> Result<Value> {
        ensure!(self.shape(keys).len() == 3, "a sort takes a tensor of rank 3");
        let items = self.shape(keys)[1].clone();
        self.first_items(keys, items, descending)
    }

    fn first_items(&mut self, keys: Value, count: Dim, descending: bool) -> Result<Value> {
        let shape = vec![self.shape(keys)[0].clone(), count];
        let keys = self.cast(keys, self.dtype(keys).native())?;
        self.add_unfused("argsort", Op::Argsort { descending }, vec![keys], DType::I32, shape)
    }

    /// See [`Op::Suppress`]. The inputs are converted to its types, and the limit is brought within the row.
    #[doc(hidden)]
    pub fn suppress(
        &mut self,
        edges: Value,
        candidates: Value,
        overlap: Value,
        limit: Value,
    ) -> Result<Value> {
        let shape = self.shape(candidates).to_vec();
        let fits = matches!((&shape[..], self.shape(edges)), ([rows, boxes], [a, four, b]) if rows == a && *four == 4 && boxes == b);
        ensure!(fits, "suppression takes four edges for each candidate");
        let inputs = vec![
            self.cast(edges, DType::F32)?,
            self.map([candidates], |[it]| it.cast(DType::Bool).cast(DType::I32))?,
            self.cast(overlap, DType::F32).and_then(|it| self.reshape(it, [1]))?,
            self.map([limit], |[it]| it.max(0).min(&shape[1]).cast(DType::I32))
                .and_then(|it| self.reshape(it, [1]))?,
        ];
        self.add_unfused("suppress", Op::Suppress, inputs, DType::I32, shape)
    }

    /// The int32 row-major positions of the elements of `x` that are not zero, in order.
    pub fn nonzero(&mut self, x: Value) -> Result<Value> {
        let flat = self.reshape(x, [Dim::product(self.shape(x))])?;
        let flags = self.map([flat], |[x]| x.cast(DType::Bool).cast(DType::I32))?;
        let count = self.reduce(flags, Reduction::Sum, &[0])?;
        let count = self.read_size(count)?;
        self.argsort_first(flags, count, true)
    }

    /// Runs `then` on `arguments` if the one element of `condition` is true, and `otherwise` if not.
    /// See [`case`](Self::case).
    pub fn if_else(
        &mut self,
        condition: Value,
        then: Graph,
        otherwise: Graph,
        arguments: &[Value],
    ) -> Result<Vec<Value>> {
        let condition = self.condition(condition)?;
        self.branch(condition, vec![otherwise, then], arguments)
    }

    /// Runs the one of `branches` that the one element of `index` picks. The others launch nothing,
    /// and an index out of range makes the run fail.
    ///
    /// Each branch takes `arguments` as its inputs, in order. Their outputs must agree in type and
    /// rank, and may differ in size.
    pub fn case(
        &mut self,
        index: Value,
        branches: Vec<Graph>,
        arguments: &[Value],
    ) -> Result<Vec<Value>> {
        let index = <[Dim; 1]>::try_from(self.read_ints(index)?);
        let [index] = index
            .map_err(|_| Error::Invalid("the index of a branch must be one integer".into()))?;
        self.branch(index, branches, arguments)
    }

    fn branch(
        &mut self,
        index: Dim,
        branches: Vec<Graph>,
        arguments: &[Value],
    ) -> Result<Vec<Value>> {
        ensure!(!branches.is_empty(), "there must be at least one branch");
        self.require_at_most(&Dim::ZERO, &index, "the index must pick a branch")?;
        self.require_at_most(
            &index,
            &Dim::from(branches.len() - 1),
            "the index must pick a branch",
        )?;
        let mut results: Option<Vec<Expected>> = None;
        for branch in &branches {
            let sizes = self.check_body(branch, arguments)?;
            let outputs = branch.outputs().iter().map(|port| Expected::of(port, &sizes));
            match &mut results {
                None => results = Some(outputs.collect()),
                Some(results) => {
                    ensure!(
                        results.len() == outputs.len(),
                        "the branches have different numbers of outputs"
                    );
                    results
                        .iter_mut()
                        .zip(outputs)
                        .try_for_each(|(result, other)| result.merge(&other, "branches"))?;
                }
            }
        }
        self.control(Control::Case { index, branches }, arguments, results.unwrap_or_default())
    }

    /// Runs `body` while a condition holds, starting with the one element of `condition`.
    ///
    /// The body's inputs are the state and then `arguments`, which stay the same. Its outputs are the
    /// next condition, the next state, and then any values to collect. The state's sizes may change
    /// wherever the body's inputs are symbolic. Returns the last state, and then each collected value
    /// with the trips as a new first axis.
    pub fn while_loop(
        &mut self,
        condition: Value,
        body: Graph,
        state: &[Value],
        arguments: &[Value],
    ) -> Result<Vec<Value>> {
        let condition = self.condition(condition)?;
        let outputs = body.outputs();
        ensure!(
            outputs.len() > state.len(),
            "the body must give a condition and then the next state"
        );
        ensure!(
            outputs[0].dtype == DType::Bool && Dim::product(&outputs[0].shape) == 1,
            "the body's first output must be one bool"
        );
        self.add_loop(Trips::While(condition), body, state, arguments)
    }

    /// As [`while_loop`](Self::while_loop), for a number of `trips` that is known before the first. The body
    /// gives no condition, so the host need not wait for one.
    pub fn repeat(
        &mut self,
        trips: impl Into<Dim>,
        body: Graph,
        state: &[Value],
        arguments: &[Value],
    ) -> Result<Vec<Value>> {
        ensure!(body.outputs().len() >= state.len(), "the body must give the next state");
        self.add_loop(Trips::Counted(trips.into()), body, state, arguments)
    }

    fn add_loop(
        &mut self,
        trips: Trips,
        body: Graph,
        state: &[Value],
        arguments: &[Value],
    ) -> Result<Vec<Value>> {
        let all = [state, arguments].concat();
        let mut sizes = self.check_body(&body, &all)?;
        let inputs = &body.inputs()[..state.len()];
        let flags = usize::from(matches!(trips, Trips::While(_)));
        let (next, collected) = body.outputs()[flags..].split_at(state.len());
        for (dim, next) in
            inputs.iter().zip(next).flat_map(|(input, next)| input.shape.iter().zip(&next.shape))
        {
            if dim != next {
                sizes.remove(dim);
            }
        }
        let mut results = Vec::new();
        for (first, next) in state.iter().zip(next) {
            let mut result = Expected {
                dtype: self.dtype(*first),
                shape: self.shape(*first).iter().cloned().map(Some).collect(),
            };
            result.merge(&Expected::of(next, &sizes), "trips")?;
            results.push(result);
        }
        for port in collected {
            if !port.dtype.size().is_multiple_of(4) {
                return Err(Error::Unsupported(format!(
                    "a loop cannot collect {}; cast it to int32",
                    port.dtype
                )));
            }
            let mut result = Expected::of(port, &sizes);
            result.shape.insert(0, None);
            results.push(result);
        }
        self.control(
            Control::Loop { trips, body: Box::new(body), state: state.len() },
            &all,
            results,
        )
    }

    fn condition(&mut self, value: Value) -> Result<Dim> {
        ensure!(
            self.dtype(value) == DType::Bool,
            "a condition must be bool, not {}",
            self.dtype(value)
        );
        let one = self.reshape(value, vec![1; self.shape(value).len()])?;
        Ok(self.read_ints(one)?.swap_remove(0))
    }

    /// Checks that `body` takes `arguments`. Returns the size out here of each of its symbols.
    fn check_body(&mut self, body: &Graph, arguments: &[Value]) -> Result<HashMap<Dim, Dim>> {
        if !body.signature.variables.is_empty() {
            return Err(Error::Unsupported(
                "a branch or loop cannot have variables; pass them as arguments".into(),
            ));
        }
        if let Some(why) = &body.signature.outlined {
            return Err(Error::Unsupported(format!("the model cannot be a body, since {why}")));
        }
        if body.nesting >= MAX_NESTING {
            return Err(Error::Unsupported(format!(
                "branches and loops may nest at most {MAX_NESTING} deep"
            )));
        }
        self.graph.nesting = self.graph.nesting.max(body.nesting + 1);
        self.graph.has_assumptions |= body.has_assumptions;
        let ports = body.inputs();
        ensure!(
            ports.len() == arguments.len(),
            "a body with {} inputs is given {}",
            ports.len(),
            arguments.len()
        );
        let mut sizes = HashMap::new();
        for (port, argument) in ports.iter().zip(arguments) {
            let dtype = self.dtype(*argument);
            let shape = self.shape(*argument);
            ensure!(
                port.dtype == dtype && port.shape.len() == shape.len(),
                "a body that takes {port} is given {dtype}{}",
                show_shape(shape)
            );
            sizes.extend(port.shape.iter().cloned().zip(shape.iter().cloned()));
        }
        Ok(sizes)
    }

    fn control(
        &mut self,
        control: Control,
        arguments: &[Value],
        results: Vec<Expected>,
    ) -> Result<Vec<Value>> {
        let name = self.next_name();
        let node =
            self.add(Op::Control(control.into()), arguments.to_vec(), DType::Bool, Vec::new())?;
        let result = |(position, Expected { dtype, shape })| {
            let late = |(axis, dim): (usize, Option<Dim>)| {
                dim.unwrap_or_else(|| {
                    self.new_symbol(
                        &format!("{name}.{position}[{axis}]"),
                        (0, MAX_ELEMENTS),
                        Origin::Late,
                    )
                    .into()
                })
            };
            let shape = shape.into_iter().enumerate().map(late).collect();
            self.add(Op::Output(position), vec![node], dtype, shape)
        };
        results.into_iter().enumerate().map(result).collect()
    }
}

/// A result of a branch or loop, with the sizes that are known beforehand.
struct Expected {
    dtype: DType,
    shape: Vec<Option<Dim>>,
}

impl Expected {
    fn of(port: &Port, sizes: &HashMap<Dim, Dim>) -> Self {
        let known = |dim: &Dim| dim.constant().map(Dim::from).or_else(|| sizes.get(dim).cloned());
        Self { dtype: port.dtype, shape: port.shape.iter().map(known).collect() }
    }

    fn merge(&mut self, other: &Self, between: &str) -> Result<()> {
        ensure!(
            self.dtype == other.dtype,
            "a value is {} and {} in different {between}",
            self.dtype,
            other.dtype
        );
        if self.shape.len() != other.shape.len() {
            let a = self.shape.len();
            let b = other.shape.len();
            return Err(Error::Unsupported(format!(
                "a value has rank {a} and rank {b} in different {between}; only its sizes may change"
            )));
        }
        self.shape
            .iter_mut()
            .zip(&other.shape)
            .filter(|(a, b)| **a != **b)
            .for_each(|(dim, _)| *dim = None);
        Ok(())
    }
}

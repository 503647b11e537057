mod assumptions;
mod coded;
mod compute;
mod dynamic;
mod nibbles;
mod regions;
mod state;
mod views;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use bytes::Bytes;

pub use self::coded::CodedWeights;
pub use self::regions::Regions;
use crate::error::ensure;
use crate::known::{self, Known};
use crate::signature::Origin;
use crate::{
    Bindings, DType, Dim, Error, Graph, Guard, MAX_ELEMENTS, MAX_RANK, Node, Op, Port, Result,
    Symbol, Tensor, Value, show_shape,
};

/// Builds a [`Graph`], checking each node as it is added.
///
/// Equal nodes are added once, and small tensors that depend only on constants and shapes are
/// computed on the spot. A condition on sizes that cannot be proved here is checked on each run.
///
/// # Panics
///
/// Methods may panic if given a [`Value`] from another builder.
#[derive(Debug, Default)]
pub struct Builder {
    pub(crate) graph: Graph,
    pub(crate) name: Option<Arc<str>>,
    nodes_seen: HashMap<(Op, Vec<Value>, Vec<Dim>, DType), Value>,
    guards_seen: HashSet<(Dim, Dim, bool)>,
    symbols_seen: HashMap<Arc<str>, Dim>,
    reads_seen: HashMap<Value, Vec<Dim>>,
    abbreviations: HashMap<Dim, Dim>,
    /// For each constant of 4-bit integers, the bytes that it is unpacked from.
    packed: HashMap<Value, Value>,
    ports_seen: HashSet<(String, bool)>,
    /// For a variant, the values that symbols have in the run for which it is built.
    hints: Option<Bindings>,
    /// Whether it belongs to a [`Rewriter`](crate::rewrite::Rewriter), which says what that changes.
    is_for_pass: bool,
}

impl Builder {
    /// An empty graph.
    pub fn new() -> Self {
        Self::default()
    }

    pub(crate) fn for_pass(graph: Graph) -> Self {
        Self { graph, is_for_pass: true, ..Self::default() }
    }

    /// Goes on building a finished graph, which gets no more inputs or symbols by name.
    pub(crate) fn reopen(graph: Graph) -> Self {
        Self { graph, ..Self::default() }
    }

    /// Names the nodes added from now on, for messages and for the labels of kernels.
    pub fn name(&mut self, name: &str) -> &mut Self {
        self.name = Some(name.into());
        self
    }

    /// Puts the nodes added from now on in the next stage of a pipeline. A session takes no notice.
    pub fn next_stage(&mut self) -> &mut Self {
        self.graph.stage_starts.push(self.graph.nodes.len());
        self
    }

    /// The size called `name`, which each run takes from the inputs that have it.
    pub fn symbol(&mut self, name: &str) -> Dim {
        if !self.symbols_seen.contains_key(name) {
            let symbol = self.new_symbol(name, (0, MAX_ELEMENTS), Origin::Input);
            self.symbols_seen.insert(name.into(), symbol.into());
        }
        self.symbols_seen[name].clone()
    }

    fn new_symbol(&mut self, name: &str, range: (i64, i64), origin: Origin) -> Symbol {
        let symbols = &mut self.graph.signature.symbols;
        let symbol = Symbol { index: symbols.len(), name: name.into(), range };
        if let Some(hints) = &mut self.hints
            && let Some(Ok(value)) = origin.derive(hints)
        {
            // If the value is out of range, the run fails on it, and needs no hint.
            _ = hints.set(&symbol, value);
        }
        symbols.push((symbol.clone(), origin));
        symbol
    }

    /// Adds an input. Each of its sizes is a constant or a symbol.
    pub fn input(
        &mut self,
        name: &str,
        dtype: DType,
        shape: impl IntoIterator<Item: Into<Dim>>,
    ) -> Result<Value> {
        let shape: Vec<Dim> = shape.into_iter().map(Into::into).collect();
        ensure!(
            shape.iter().all(|dim| dim.constant().is_some()
                || dim.symbol().is_some_and(|it| self.symbols_seen.get(it.name()) == Some(dim))),
            "each size of input `{name}` must be a constant or a symbol: {}",
            show_shape(&shape)
        );
        ensure!(self.ports_seen.insert((name.into(), true)), "two inputs are called `{name}`");
        let op = Op::Input(self.graph.signature.inputs.len());
        let value = self.add(op, Vec::new(), dtype, shape.clone())?;
        self.graph.nodes[value.0].name = name.into();
        self.graph.signature.inputs.push(Port::new(name, dtype, shape));
        Ok(value)
    }

    /// Makes `value` an output.
    pub fn output(&mut self, name: &str, value: Value) -> Result<()> {
        ensure!(self.ports_seen.insert((name.into(), false)), "two outputs are called `{name}`");
        let dtype = self.dtype(value);
        let shape = self.shape(value).to_vec();
        self.graph.signature.outputs.push(Port::new(name, dtype, shape));
        self.graph.outputs.push(value);
        Ok(())
    }

    /// Adds a constant.
    pub fn constant(&mut self, tensor: Tensor) -> Result<Value> {
        let shape = tensor.shape().to_vec();
        self.constant_bytes(tensor.dtype(), &shape, tensor.into_data())
    }

    /// Adds a constant that shares little-endian `bytes`, such as part of a file.
    #[doc(hidden)]
    pub fn constant_bytes(&mut self, dtype: DType, shape: &[usize], bytes: Bytes) -> Result<Value> {
        Tensor::check_len(dtype, shape, bytes.len())?;
        let bytes = match dtype == DType::Bool && bytes.iter().any(|byte| *byte > 1) {
            true => bytes.iter().map(|byte| u8::from(*byte != 0)).collect(),
            false => bytes,
        };
        let shape = shape.iter().map(|size| Dim::from(*size)).collect();
        self.add(Op::Constant(bytes), Vec::new(), dtype, shape)
    }

    /// Adds an int64 vector whose elements are sizes.
    pub fn dims(&mut self, dims: &[Dim]) -> Result<Value> {
        let elements = dims.iter().cloned().map(Known::Int).collect();
        self.add(known_op(elements, DType::I64), Vec::new(), DType::I64, vec![dims.len().into()])
    }

    /// Adds the vector 0, 1, .., `len` - 1, of int32.
    pub fn iota(&mut self, len: impl Into<Dim>) -> Result<Value> {
        self.add(Op::Iota, Vec::new(), DType::I32, vec![len.into()])
    }

    /// The type of `value`.
    pub fn dtype(&self, value: Value) -> DType {
        self.graph.nodes[value.0].dtype
    }

    /// The shape of `value`.
    pub fn shape(&self, value: Value) -> &[Dim] {
        &self.graph.nodes[value.0].shape
    }

    /// The elements of a small integer or bool tensor, if they depend only on constants and shapes.
    #[doc(hidden)]
    pub fn known_ints(&self, value: Value) -> Option<Vec<Dim>> {
        let elements = known::elements(&self.graph.nodes[value.0])?;
        elements.iter().map(|element| element.int().cloned()).collect()
    }

    /// The integer that fills `value`, if that is a view of a constant with one element.
    #[doc(hidden)]
    pub fn repeated_int(&self, value: Value) -> Option<i64> {
        let node = &self.graph.nodes[value.0];
        let source = matches!(node.op, Op::View(_)).then(|| node.inputs[0])?;
        <[Dim; 1]>::try_from(self.known_ints(source)?).ok()?[0].constant()
    }

    /// The elements of a small tensor as floats, if they depend only on constants.
    #[doc(hidden)]
    pub fn known_floats(&self, value: Value) -> Option<Vec<f64>> {
        let elements = known::elements(&self.graph.nodes[value.0])?;
        elements.iter().map(|element| Some(element.literal()?.as_f64())).collect()
    }

    /// Whether `value` depends only on constants, none of which holds a NaN or an infinity.
    #[doc(hidden)]
    pub fn follows_from_finite_constants(&self, value: Value) -> bool {
        let mut seen = HashSet::new();
        let mut pending = vec![value];
        while let Some(value) = pending.pop() {
            let node = &self.graph.nodes[value.0];
            match &node.op {
                Op::Constant(bytes) if !are_finite(node.dtype, bytes) => return false,
                op if op.is_opaque() => return false,
                _ => pending.extend(node.inputs.iter().filter(|input| seen.insert(**input))),
            }
        }
        true
    }

    /// Adds `value`, a constant of `other`, to this graph too. Gives nothing if it is not a constant.
    #[doc(hidden)]
    pub fn share_constant(&mut self, other: &Builder, value: Value) -> Result<Option<Value>> {
        let Node { op, dtype, shape, .. } = &other.graph.nodes[value.0];
        if let Some(packed) = other.packed.get(&value)
            && let Some(packed) = self.share_constant(other, *packed)?
        {
            return self.nibbles(packed, *dtype, shape.clone()).map(Some);
        }
        matches!(op, Op::Constant(_))
            .then(|| self.add(op.clone(), Vec::new(), *dtype, shape.clone()))
            .transpose()
    }

    /// Requires two sizes to be equal, and returns the simpler. `purpose` begins the message if not.
    pub fn require_equal(&mut self, a: &Dim, b: &Dim, purpose: &'static str) -> Result<Dim> {
        if a != b {
            self.require(self.guard(a, b, purpose))?;
        }
        Ok(simpler(a, b))
    }

    /// Requires `a` not to exceed `b`. `purpose` begins the message if it does.
    pub fn require_at_most(&mut self, a: &Dim, b: &Dim, purpose: &'static str) -> Result<()> {
        if a.always_at_most(b) {
            return Ok(());
        }
        self.require(Guard { equal: false, ..self.guard(a, b, purpose) })
    }

    /// The finished graph.
    pub fn finish(self) -> Graph {
        self.graph
    }

    /// The condition that two sizes are equal.
    fn guard(&self, a: &Dim, b: &Dim, purpose: &'static str) -> Guard {
        Guard {
            node: self.name.clone(),
            purpose,
            left: a.clone(),
            right: b.clone(),
            equal: true,
            excuse: Dim::ZERO,
        }
    }

    fn require(&mut self, guard: Guard) -> Result<()> {
        if guard.left.weight() == 0 && guard.right.weight() == 0 {
            return guard
                .violation(&Bindings::default())?
                .map_or(Ok(()), |e| Err(Error::Invalid(e)));
        }
        if self.is_for_pass {
            let Guard { left, right, purpose, .. } = &guard;
            let is_known = self.graph.signature.requires_equal(left, right);
            ensure!(is_known, "a pass cannot add a condition on {left} and {right}: {purpose}");
            return Ok(());
        }
        if self.guards_seen.insert((guard.left.clone(), guard.right.clone(), guard.equal)) {
            self.graph.has_assumptions |= guard.excuse != 0;
            self.graph.signature.guards.push(guard);
        }
        Ok(())
    }

    fn next_name(&self) -> Arc<str> {
        self.name.clone().unwrap_or_else(|| format!("n{}", self.graph.nodes.len()).into())
    }

    fn check_axis(&self, value: Value, axis: usize) -> Result<()> {
        let rank = self.shape(value).len();
        ensure!(axis < rank, "a tensor of rank {rank} has no axis {axis}");
        Ok(())
    }

    /// Adds a node just as it is.
    pub(crate) fn push(
        &mut self,
        op: Op,
        inputs: Vec<Value>,
        dtype: DType,
        shape: Vec<Dim>,
    ) -> Value {
        self.graph.nodes.push(Node { name: self.next_name(), op, inputs, dtype, shape });
        Value(self.graph.nodes.len() - 1)
    }

    /// Adds a node, unless its elements can be worked out here or an equal one exists.
    fn add(&mut self, op: Op, inputs: Vec<Value>, dtype: DType, shape: Vec<Dim>) -> Result<Value> {
        if self.is_for_pass {
            return Ok(self.push(op, inputs, dtype, shape));
        }
        if shape.len() > MAX_RANK {
            let rank = shape.len();
            return Err(Error::Unsupported(format!("rank {rank} is over the limit of {MAX_RANK}")));
        }
        for size in &shape {
            self.require_at_most(&Dim::ZERO, size, "a size cannot be negative")?;
        }
        let least = Dim::product(shape.iter().filter(|size| size.constant() > Some(0)));
        if least.constant().is_none_or(|least| least > MAX_ELEMENTS) {
            return Err(Error::Unsupported(format!(
                "the shape {} is over the limit of {MAX_ELEMENTS} elements",
                show_shape(&shape)
            )));
        }
        let mut node = Node { name: self.next_name(), op, inputs, dtype, shape };
        if let Some(elements) = known::evaluate(&node, &self.graph.nodes) {
            node.op = known_op(elements, dtype);
            node.inputs = Vec::new();
        }
        let mut value = Value(self.graph.nodes.len());
        // Hashing weights would read all of them.
        if !matches!(&node.op, Op::Constant(bytes) if bytes.len() > 512) {
            let key = (node.op.clone(), node.inputs.clone(), node.shape.clone(), dtype);
            value = *self.nodes_seen.entry(key).or_insert(value);
        }
        if value.0 == self.graph.nodes.len() {
            self.graph.nodes.push(node);
        }
        Ok(value)
    }
}

fn are_finite(dtype: DType, elements: &[u8]) -> bool {
    if let Some(format) = crate::Float8::of(dtype) {
        return elements.iter().all(|bits| format.decode(*bits).is_finite());
    }
    // The exponent's bits, which are all set in NaN and the infinities, lie in the last two bytes.
    let exponent: u16 = match dtype {
        DType::F16 => 0x7c00,
        DType::BF16 | DType::F32 => 0x7f80,
        DType::F64 => 0x7ff0,
        _ => return true,
    };
    let mut tops = elements.chunks_exact(dtype.size()).filter_map(<[u8]>::last_chunk);
    tops.all(|top| u16::from_le_bytes(*top) & exponent != exponent)
}

fn simpler(a: &Dim, b: &Dim) -> Dim {
    if b.weight() < a.weight() { b.clone() } else { a.clone() }
}

fn known_op(elements: Vec<Known>, dtype: DType) -> Op {
    match elements.iter().map(Known::literal).collect::<Option<Vec<_>>>() {
        Some(literals) => {
            let mut bytes = Vec::new();
            literals.iter().for_each(|literal| literal.write_bytes(dtype, &mut bytes));
            Op::Constant(bytes.into())
        }
        None => Op::Dims(elements.iter().filter_map(Known::int).cloned().collect()),
    }
}

#[cfg(test)]
mod tests;

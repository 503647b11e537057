//! Nodes that compute.

use std::cell::RefCell;

use crate::error::ensure;
use crate::{
    Builder, DType, Dim, Error, Formula, Op, Reduction, Result, Scalar, Term, Value, Window,
    show_shape,
};

impl Builder {
    /// Applies `function` to each element of `inputs`, broadcast together.
    pub fn map<const N: usize>(
        &mut self,
        inputs: [Value; N],
        function: impl for<'a> FnOnce([Scalar<'a>; N]) -> Scalar<'a>,
    ) -> Result<Value> {
        let cell = RefCell::new(Formula::default());
        let scalars = std::array::from_fn(|index| {
            let id = cell.borrow_mut().push(Term::Leaf(index), self.dtype(inputs[index]));
            Scalar { formula: &cell, id }
        });
        let result = function(scalars).id;
        let formula = cell.into_inner();
        formula.check()?;
        let shape = self.broadcast_shape(&inputs.map(|input| self.shape(input).to_vec()))?;
        let inputs: Vec<Value> =
            inputs.iter().map(|input| self.broadcast(*input, &shape)).collect::<Result<_>>()?;
        match formula.terms()[result.0] {
            (Term::Leaf(index), _) => Ok(inputs[index]),
            (_, dtype) => self.add(Op::Map { formula, result }, inputs, dtype, shape),
        }
    }

    /// Reduces `x` along `axes`, which stay in the result with size 1.
    pub fn reduce(&mut self, x: Value, reduction: Reduction, axes: &[usize]) -> Result<Value> {
        let (dtype, mut shape) = (self.dtype(x), self.shape(x).to_vec());
        ensure!(dtype != DType::Bool, "{reduction:?} does not take bool");
        axes.iter().try_for_each(|axis| self.check_axis(x, *axis))?;
        let axes: Vec<usize> =
            (0..shape.len()).filter(|axis| axes.contains(axis) && shape[*axis] != 1).collect();
        if axes.is_empty() {
            return Ok(x);
        }
        axes.iter().for_each(|axis| shape[*axis] = Dim::ONE);
        self.add(Op::Reduce { reduction, axes }, vec![x], dtype, shape)
    }

    /// The mean of `x` along `axes`, which stay in the result with size 1.
    pub fn mean(&mut self, x: Value, axes: &[usize]) -> Result<Value> {
        let sum = self.reduce(x, Reduction::Sum, axes)?;
        let sizes = self.shape(x).iter().enumerate();
        let count =
            Dim::product(sizes.filter(|(axis, _)| axes.contains(axis)).map(|(_, size)| size));
        self.map([sum], |[sum]| sum / &count)
    }

    /// Reduces sliding windows of `x`, which is `[batch, channels, spatial..]`.
    pub fn pool(&mut self, x: Value, reduction: Reduction, windows: &[Window]) -> Result<Value> {
        let shape = self.slide(x, windows)?;
        self.add(Op::Pool { reduction, windows: windows.to_vec() }, vec![x], self.dtype(x), shape)
    }

    /// Correlates `x`, which is `[batch, channels, spatial..]`, with `weights`, which are
    /// `[filters, channels / groups, taps..]`.
    pub fn conv(
        &mut self,
        x: Value,
        weights: Value,
        groups: u32,
        windows: &[Window],
    ) -> Result<Value> {
        let mut shape = self.slide(x, windows)?;
        let filter = self.shape(weights).to_vec();
        ensure!(self.dtype(x) == self.dtype(weights), "the input and weights differ in type");
        ensure!(groups > 0, "a convolution needs at least one group");
        ensure!(
            filter.len() == shape.len(),
            "weights of shape {} do not suit an input of rank {}",
            show_shape(&filter),
            shape.len()
        );
        for (size, window) in filter[2..].iter().zip(windows) {
            self.require_equal(size, &window.size.into(), "the weights must match the window")?;
        }
        let channels = &filter[1] * groups;
        self.require_equal(&shape[1], &channels, "the channels must match the weights")?;
        let whole = filter[0].floor_div(groups) * groups;
        self.require_equal(&filter[0], &whole, "the filters must divide into the groups")?;
        shape[1] = filter[0].clone();
        let op = Op::Conv { groups, windows: windows.to_vec() };
        self.add(op, vec![x, weights], self.dtype(x), shape)
    }

    /// The matrix product, by the rules of NumPy's `matmul`.
    pub fn matmul(&mut self, a: Value, b: Value) -> Result<Value> {
        let (left, right) = (self.shape(a).to_vec(), self.shape(b).to_vec());
        ensure!(self.dtype(a) == self.dtype(b), "the factors of a product differ in type");
        self.require_float(a, "a matrix product")?;
        let (left_batch, m, k) = match &left[..] {
            [] => return Err(Error::Invalid("a matrix product does not take a scalar".into())),
            [k] => (&[][..], None, k),
            [batch @ .., m, k] => (batch, Some(m), k),
        };
        let (right_batch, other_k, n) = match &right[..] {
            [] => return Err(Error::Invalid("a matrix product does not take a scalar".into())),
            [k] => (&[][..], k, None),
            [batch @ .., k, n] => (batch, k, Some(n)),
        };
        let k = self.require_equal(k, other_k, "the inner sizes of a product must be equal")?;
        let batch = self.broadcast_shape(&[left_batch.to_vec(), right_batch.to_vec()])?;
        let with = |sizes: [Option<&Dim>; 2]| {
            [&batch[..], &sizes.map(|size| size.cloned().unwrap_or(Dim::ONE))].concat()
        };
        let b = if n.is_none() { self.reshape(b, [other_k, &Dim::ONE])? } else { b };
        let a = self.broadcast(a, &with([m, Some(&k)]))?;
        let b = self.broadcast(b, &with([Some(&k), n]))?;
        let product = self.add(Op::MatMul, vec![a, b], self.dtype(a), with([m, n]))?;
        self.reshape(product, batch.iter().chain(m).chain(n))
    }

    /// The shape that sliding `windows` over `x` gives.
    fn slide(&mut self, x: Value, windows: &[Window]) -> Result<Vec<Dim>> {
        let mut shape = self.shape(x).to_vec();
        self.require_float(x, "a sliding window")?;
        ensure!(
            !windows.is_empty() && shape.len() == windows.len() + 2,
            "a window of {} axes does not suit an input of shape {}",
            windows.len(),
            show_shape(&shape)
        );
        let limit = Dim::from(crate::MAX_ELEMENTS);
        let taps = windows.iter().fold(Dim::ONE, |taps, window| taps * window.size);
        self.require_at_most(&taps, &limit, "a window has too many taps")?;
        for (size, window) in shape[2..].iter_mut().zip(windows) {
            ensure!(
                window.size > 0 && window.stride > 0 && window.dilation > 0,
                "a window's size, stride and dilation must be at least 1"
            );
            for pad in &window.pads {
                self.require_at_most(&Dim::ZERO, pad, "padding cannot be negative")?;
            }
            let padded = &*size + &window.pads[0] + &window.pads[1];
            self.require_at_most(&padded, &limit, "the padded input is too large")?;
            self.require_at_most(&window.span(), &padded, "a window must fit in its padded input")?;
            *size = window.count(size);
        }
        Ok(shape)
    }

    fn require_float(&self, x: Value, what: &str) -> Result<()> {
        match self.dtype(x) {
            dtype if dtype.is_float() => Ok(()),
            dtype => Err(Error::Unsupported(format!("{what} of {dtype} is not supported"))),
        }
    }
}

//! Nodes that compute.

use std::cell::RefCell;

use crate::error::ensure;
use crate::{
    Builder, DType, Dim, Error, Formula, IndexMap, Op, Reduction, Result, Scalar, Term, Value,
    Window, show_shape,
};

impl Builder {
    /// Applies `function` to each element of `inputs`, broadcast together.
    pub fn map<const N: usize>(
        &mut self,
        inputs: [Value; N],
        function: impl for<'a> FnOnce([Scalar<'a>; N]) -> Scalar<'a>,
    ) -> Result<Value> {
        self.map_all(&inputs, |scalars| function(std::array::from_fn(|index| scalars[index])))
    }

    /// As [`map`](Self::map), for any number of inputs.
    #[doc(hidden)]
    pub fn map_all(
        &mut self,
        inputs: &[Value],
        function: impl for<'a> FnOnce(&[Scalar<'a>]) -> Scalar<'a>,
    ) -> Result<Value> {
        let cell = RefCell::new(Formula::default());
        let scalar = |(index, input): (usize, &Value)| {
            let id = cell.borrow_mut().push(Term::Leaf(index), self.dtype(*input));
            Scalar { formula: &cell, id }
        };
        let scalars: Vec<Scalar> = inputs.iter().enumerate().map(scalar).collect();
        let result = function(&scalars).id;
        let formula = cell.into_inner();
        formula.check()?;
        let shapes: Vec<Vec<Dim>> =
            inputs.iter().map(|input| self.shape(*input).to_vec()).collect();
        let shape = self.broadcast_shape(&shapes)?;
        let inputs: Vec<Value> =
            inputs.iter().map(|input| self.broadcast(*input, &shape)).collect::<Result<_>>()?;
        match formula.terms()[result.0] {
            (Term::Leaf(index), _) => Ok(inputs[index]),
            (_, dtype) => self.add(Op::Map { formula, result }, inputs, dtype, shape),
        }
    }

    /// `x` converted to `dtype`, as by [`Scalar::cast`].
    pub fn cast(&mut self, x: Value, dtype: DType) -> Result<Value> {
        self.map([x], |[x]| x.cast(dtype))
    }

    /// As [`cast`](Self::cast), but float32 is rounded to a 16-bit float only if it reaches memory.
    #[doc(hidden)]
    pub fn store_as(&mut self, x: Value, dtype: DType) -> Result<Value> {
        self.map([x], |[x]| x.store_as(dtype))
    }

    /// Adds a primitive that has kernels of its own. They are labelled `name`, unless the caller gave one.
    pub(super) fn add_unfused(
        &mut self,
        name: &str,
        op: Op,
        inputs: Vec<Value>,
        dtype: DType,
        shape: Vec<Dim>,
    ) -> Result<Value> {
        self.named_unless_given(name, |g| g.add(op, inputs, dtype, shape))
    }

    /// Applies `function` to `inputs` converted to `wide`, and converts its result back.
    fn computed_in<const N: usize>(
        &mut self,
        wide: DType,
        mut inputs: [Value; N],
        function: impl FnOnce(&mut Self, [Value; N]) -> Result<Value>,
    ) -> Result<Value> {
        let dtype = self.dtype(inputs[0]);
        for input in inputs.iter_mut().filter(|_| wide != dtype) {
            *input = self.cast(*input, wide)?;
        }
        let result = function(self, inputs)?;
        if wide == dtype { Ok(result) } else { self.store_as(result, dtype) }
    }

    /// Reduces `x` along `axes`, which stay in the result with size 1.
    pub fn reduce(&mut self, x: Value, reduction: Reduction, axes: &[usize]) -> Result<Value> {
        let dtype = self.dtype(x);
        let mut shape = self.shape(x).to_vec();
        ensure!(dtype != DType::Bool, "{reduction:?} does not take bool");
        axes.iter().try_for_each(|axis| self.check_axis(x, *axis))?;
        let axes: Vec<usize> =
            (0..shape.len()).filter(|axis| axes.contains(axis) && shape[*axis] != 1).collect();
        if axes.is_empty() {
            return Ok(x);
        }
        axes.iter().for_each(|axis| shape[*axis] = Dim::ONE);
        self.computed_in(widened(dtype), [x], |g, [x]| {
            let may_be_empty = axes.iter().any(|axis| !Dim::ONE.always_at_most(&g.shape(x)[*axis]));
            let reduced = g.add(Op::Reduce { reduction, axes }, vec![x], g.dtype(x), shape)?;
            let picks = matches!(reduction, Reduction::Min | Reduction::Max);
            if !(picks && may_be_empty && dtype.is_integer() && dtype.size() < 4) {
                return Ok(reduced);
            }
            // The extreme of no elements is the wide type's, which would wrap.
            let (least, most) = dtype.int_range();
            g.map([reduced], |[x]| x.max(least as i64).min(most as i64))
        })
    }

    /// The running reduction of `x` along `axis`: each element joined with all those before it.
    pub fn scan(&mut self, x: Value, reduction: Reduction, axis: usize) -> Result<Value> {
        let dtype = self.dtype(x);
        let shape = self.shape(x).to_vec();
        ensure!(dtype != DType::Bool, "{reduction:?} does not take bool");
        self.check_axis(x, axis)?;
        self.computed_in(widened(dtype), [x], |g, [x]| {
            let parts = [&shape[..axis], &shape[axis..=axis], &shape[axis + 1..]];
            let lines = g.reshape(x, parts.map(Dim::product))?;
            let running = g.add_unfused(
                "scan",
                Op::Scan(reduction),
                vec![lines],
                g.dtype(lines),
                g.shape(lines).to_vec(),
            )?;
            g.reshape(running, &shape)
        })
    }

    /// `data` with the entries along its first axis that the vector `indices` picks replaced by those of
    /// `updates`, or joined with them. Updates of one entry apply in order. Indices are as for
    /// [`gather`](Self::gather).
    pub fn scatter(
        &mut self,
        data: Value,
        indices: Value,
        updates: Value,
        reduction: Option<Reduction>,
    ) -> Result<Value> {
        let dtype = self.dtype(data);
        let shape = self.shape(data).to_vec();
        let given = self.shape(updates).to_vec();
        ensure!(dtype == self.dtype(updates), "the data and its updates differ in type");
        let ([rows, entry @ ..], [count]) = (&shape[..], &self.shape(indices).to_vec()[..]) else {
            return Err(Error::Invalid(
                "a scatter takes data with an axis, and a vector of indices".into(),
            ));
        };
        ensure!(given.len() == shape.len(), "the data and its updates must have the same rank");
        for (size, wanted) in given.iter().zip([count].into_iter().chain(entry)) {
            self.require_equal(size, wanted, "the updates must match the indices and the data")?;
        }
        let indices = self.checked_indices(indices, rows)?;
        let order = self.argsort(indices, false)?;
        let width = Dim::product(entry);
        let wide = if reduction.is_some() { widened(dtype) } else { dtype };
        self.computed_in(wide, [data, updates], |g, [data, updates]| {
            let data = g.reshape(data, [rows, &width])?;
            let updates = g.reshape(updates, [count, &width])?;
            let inputs = vec![data, indices, order, updates];
            let updated = g.add_unfused(
                "scatter",
                Op::Scatter(reduction),
                inputs,
                g.dtype(data),
                g.shape(data).to_vec(),
            )?;
            g.reshape(updated, &shape)
        })
    }

    /// The mean of `x` along `axes`, which stay in the result with size 1.
    pub fn mean(&mut self, x: Value, axes: &[usize]) -> Result<Value> {
        let sizes = self.shape(x).iter().enumerate();
        let count =
            Dim::product(sizes.filter(|(axis, _)| axes.contains(axis)).map(|(_, size)| size));
        ensure!(self.dtype(x) != DType::Bool, "a mean does not take bool");
        self.computed_in(widened(self.dtype(x)), [x], |g, [x]| {
            let sum = g.reduce(x, Reduction::Sum, axes)?;
            g.map([sum], |[sum]| sum / &count)
        })
    }

    /// Reduces sliding windows of `x`, which is `[batch, channels, spatial..]`.
    pub fn pool(&mut self, x: Value, reduction: Reduction, windows: &[Window]) -> Result<Value> {
        let dtype = self.dtype(x);
        let shape = self.slide(x, windows)?;
        let picks = matches!(reduction, Reduction::Min | Reduction::Max);
        if widened(dtype) == DType::F32 || (picks && dtype.size() <= 2) {
            return self.computed_in(DType::F32, [x], |g, [x]| {
                g.add(Op::Pool { reduction, windows: windows.to_vec() }, vec![x], DType::F32, shape)
            });
        }
        // What float32 cannot hold is padded in memory, and reduced over a view of every window.
        let mut identity = Vec::new();
        let mut padded = x;
        let rank = shape.len();
        reduction.identity(dtype).write_bytes(dtype, &mut identity);
        let identity = self.constant_bytes(dtype, &[], identity.into())?;
        for (axis, window) in (2..).zip(windows) {
            let [before, after] = window.pads.each_ref().map(|pad| {
                let mut sizes = self.shape(padded).to_vec();
                sizes[axis] = pad.clone();
                self.broadcast(identity, &sizes)
            });
            padded = self.concat(&[before?, padded, after?], axis)?;
        }
        let space: Vec<Dim> =
            shape.iter().cloned().chain(windows.iter().map(|it| it.size.into())).collect();
        let map =
            IndexMap::new(&space, vec![Dim::ZERO; rank], |axis| match axis.checked_sub(rank) {
                Some(tap) => Some((tap + 2, windows[tap].dilation.into())),
                None if axis < 2 => Some((axis, Dim::ONE)),
                None => Some((axis, windows[axis - 2].stride.into())),
            });
        let taps: Vec<usize> = (rank..space.len()).collect();
        let all = self.view(padded, map, space)?;
        let reduced = self.reduce(all, reduction, &taps)?;
        self.reshape(reduced, shape)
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
        self.computed_in(multiplied(self.dtype(x)), [x, weights], |g, factors| {
            g.add(op, factors.to_vec(), g.dtype(factors[0]), shape)
        })
    }

    /// The matrix product, by the rules of NumPy's `matmul`.
    pub fn matmul(&mut self, a: Value, b: Value) -> Result<Value> {
        let left = self.shape(a).to_vec();
        let right = self.shape(b).to_vec();
        ensure!(self.dtype(a) == self.dtype(b), "the factors of a product differ in type");
        ensure!(self.dtype(a) != DType::Bool, "a matrix product does not take bool");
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
        let product = self.computed_in(multiplied(self.dtype(a)), [a, b], |g, [a, b]| {
            let a = g.broadcast(a, &with([m, Some(&k)]))?;
            let b = g.broadcast(b, &with([Some(&k), n]))?;
            g.add(Op::MatMul, vec![a, b], g.dtype(a), with([m, n]))
        })?;
        self.reshape(product, batch.iter().chain(m).chain(n))
    }

    /// The shape that sliding `windows` over `x` gives.
    fn slide(&mut self, x: Value, windows: &[Window]) -> Result<Vec<Dim>> {
        let mut shape = self.shape(x).to_vec();
        ensure!(self.dtype(x) != DType::Bool, "a sliding window does not take bool");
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
}

/// The type in which many elements are joined, so that only the result is rounded or wrapped.
fn widened(dtype: DType) -> DType {
    match dtype {
        _ if dtype.is_half() || dtype.is_float8() => DType::F32,
        _ if dtype.size() < 4 => DType::I32,
        _ => dtype,
    }
}

/// The type in which sums of products are computed. Where they wrap, the sign makes no difference.
fn multiplied(dtype: DType) -> DType {
    match dtype {
        DType::U32 => DType::I32,
        DType::U64 => DType::I64,
        _ => widened(dtype),
    }
}

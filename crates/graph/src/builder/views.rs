//! Nodes that move elements without computing.

use crate::error::ensure;
use crate::{Builder, DType, Dim, Error, IndexMap, Op, Result, Value, show_shape};

/// The heaviest that a sum of sizes may grow before part of it gets a symbol of its own.
const LONG_SUM: usize = 128;
/// How many parts are joined at a time, where the sum of all their sizes would be longer.
const PARTS_AT_A_TIME: usize = 8;

impl Builder {
    /// Reorders axes: axis `i` of the result is axis `order[i]` of `x`.
    pub fn transpose(&mut self, x: Value, order: &[usize]) -> Result<Value> {
        let from = self.shape(x);
        let rank = from.len();
        ensure!(
            order.len() == rank && (0..rank).all(|axis| order.contains(&axis)),
            "{order:?} is not an order of {rank} axes"
        );
        let shape: Vec<Dim> = order.iter().map(|axis| from[*axis].clone()).collect();
        self.view(x, IndexMap::along(&shape, rank, |axis| Some(order[axis])), shape)
    }

    /// Takes every `step`th element from `start` up to `end` along `axis`. As in Python, negative
    /// positions count from the end, and positions out of range are clamped.
    pub fn slice(
        &mut self,
        x: Value,
        axis: usize,
        start: impl Into<Dim>,
        end: impl Into<Dim>,
        step: impl Into<Dim>,
    ) -> Result<Value> {
        self.check_axis(x, axis)?;
        // No axis is longer, so this changes no result and keeps the arithmetic from overflowing.
        let limit = crate::MAX_ELEMENTS + 1;
        let [start, end, step] = [start.into(), end.into(), step.into()]
            .map(|it| self.abbreviate(it.minimum(limit).maximum(-limit)));
        self.require_equal(&step.is_equal(0), &Dim::ZERO, "a slice cannot have a step of 0")?;
        let size = self.shape(x)[axis].clone();
        let backwards = step.is_less(0);
        let [start, end] = [start, end].map(|position| {
            self.abbreviate(match position.constant() {
                Some(far) if far <= -limit => &backwards * -1,
                Some(far) if far >= limit => &size - &backwards,
                _ => {
                    let from_end = (&position + &size).maximum(&backwards * -1);
                    position.is_less(0).select(from_end, position.minimum(&size - &backwards))
                }
            })
        });
        let sign = self.abbreviate(backwards.select(-1, 1));
        let distance = self.abbreviate(((end - &start) * &sign).maximum(0));
        let len = self.abbreviate(distance.ceil_div((&step * sign).maximum(1)));
        self.narrow(x, axis, start, len, step)
    }

    /// Cuts `x` along `axis` into parts of the given sizes.
    pub fn split(&mut self, x: Value, axis: usize, sizes: &[Dim]) -> Result<Vec<Value>> {
        self.check_axis(x, axis)?;
        let mut starts = vec![Dim::ZERO];
        for (position, len) in sizes.iter().enumerate() {
            starts.push(self.shorten(&starts[position] + len));
        }
        let size = self.shape(x)[axis].clone();
        let purpose = "the parts of a split must add up to the axis";
        self.require_equal(&starts[sizes.len()], &size, purpose)?;
        let part = |(len, start): (&Dim, Dim)| self.narrow(x, axis, start, len.clone(), Dim::ONE);
        sizes.iter().zip(starts).map(part).collect()
    }

    /// A running sum, kept from growing without end.
    fn shorten(&mut self, sum: Dim) -> Dim {
        if sum.weight() > LONG_SUM { self.abbreviate(sum) } else { sum }
    }

    /// The same elements, in row-major order, under another shape.
    pub fn reshape(
        &mut self,
        x: Value,
        shape: impl IntoIterator<Item: Into<Dim>>,
    ) -> Result<Value> {
        let shape: Vec<Dim> = shape.into_iter().map(Into::into).collect();
        let have = Dim::product(self.shape(x));
        let want = Dim::product(&shape);
        self.require_equal(&have, &want, "a reshape must keep the number of elements")?;
        let node = &self.graph.nodes[x.0];
        let x = if node.op == Op::Reshape { node.inputs[0] } else { x };
        match splitting(self.shape(x), &shape) {
            Some(map) => self.view(x, map, shape),
            None => self.add(Op::Reshape, vec![x], self.dtype(x), shape),
        }
    }

    /// Joins `parts` along `axis`.
    pub fn concat(&mut self, parts: &[Value], axis: usize) -> Result<Value> {
        let first =
            *parts.first().ok_or_else(|| Error::Invalid("nothing to concatenate".into()))?;
        self.check_axis(first, axis)?;
        let weights = parts.iter().filter_map(|part| Some(self.shape(*part).get(axis)?.weight()));
        if parts.len() > PARTS_AT_A_TIME && weights.sum::<usize>() > LONG_SUM {
            let groups = parts.chunks(PARTS_AT_A_TIME).map(|group| self.concat(group, axis));
            let groups = groups.collect::<Result<Vec<_>>>()?;
            return self.concat(&groups, axis);
        }
        let dtype = self.dtype(first);
        let mut shape = self.shape(first).to_vec();
        for &part in &parts[1..] {
            let other = self.dtype(part);
            let sizes = self.shape(part).to_vec();
            ensure!(
                other == dtype && sizes.len() == shape.len(),
                "cannot concatenate {dtype}{} and {other}{}",
                show_shape(self.shape(first)),
                show_shape(&sizes)
            );
            for (index, (common, size)) in shape.iter_mut().zip(&sizes).enumerate() {
                *common = match index == axis {
                    true => &*common + size,
                    false => self.require_equal(common, size, "concatenated parts must agree")?,
                };
            }
        }
        shape[axis] = self.abbreviate(shape[axis].clone());
        let parts: Vec<Value> =
            parts.iter().copied().filter(|x| self.shape(*x)[axis] != 0).collect();
        match parts[..] {
            [] => Ok(first),
            [only] => Ok(only),
            _ => self.add(Op::Concat(axis), parts, dtype, shape),
        }
    }

    /// Replaces `axis` of `data` by the axes of `indices`, like NumPy's `take`. Negative indices
    /// count from the end, and one out of range makes the run fail.
    pub fn gather(&mut self, data: Value, indices: Value, axis: usize) -> Result<Value> {
        let indices = self.indices_into(data, indices, axis)?;
        let from = self.shape(data).to_vec();
        let picks = self.shape(indices).to_vec();
        let shape = [&from[..axis], &picks, &from[axis + 1..]].concat();
        if let Some([index]) = self.known_ints(indices).as_deref() {
            let size = &from[axis];
            self.require_at_most(&(size * -1), index, "an index must be in range")?;
            self.require_at_most(index, &(size - 1), "an index must be in range")?;
            let one =
                self.narrow(data, axis, index + index.is_less(0) * size, Dim::ONE, Dim::ONE)?;
            return self.reshape(one, shape);
        }
        let after = axis + picks.len();
        let of_indices = |outer| (axis..after).contains(&outer).then(|| outer - axis);
        let indices =
            self.view(indices, IndexMap::along(&shape, picks.len(), of_indices), shape.clone())?;
        let map = IndexMap::along(&shape, from.len(), |outer| match outer < axis {
            true => Some(outer),
            false => Some(outer.checked_sub(after)? + axis + 1),
        });
        self.add(Op::Gather { axis, map }, vec![data, indices], self.dtype(data), shape)
    }

    /// Picks one element of `data` for each of `indices`, like NumPy's `take_along_axis`.
    pub fn gather_elements(&mut self, data: Value, indices: Value, axis: usize) -> Result<Value> {
        let indices = self.indices_into(data, indices, axis)?;
        let from = self.shape(data).to_vec();
        let shape = self.shape(indices).to_vec();
        ensure!(from.len() == shape.len(), "the data and its indices must have the same rank");
        for other in (0..from.len()).filter(|other| *other != axis) {
            self.require_at_most(&shape[other], &from[other], "the indices must fit in the data")?;
        }
        let map = IndexMap::along(&shape, from.len(), |outer| (outer != axis).then_some(outer));
        self.add(Op::Gather { axis, map }, vec![data, indices], self.dtype(data), shape)
    }

    /// `indices` into an axis of `extent` entries, as int32 counted from the start. One that is out of
    /// range makes the run fail.
    #[doc(hidden)]
    pub fn checked_indices(&mut self, indices: Value, extent: &Dim) -> Result<Value> {
        let positions = self.iota(extent)?;
        self.gather(positions, indices, 0)
    }

    /// `indices` as int32 or int64.
    fn indices_into(&mut self, data: Value, indices: Value, axis: usize) -> Result<Value> {
        self.check_axis(data, axis)?;
        let dtype = self.dtype(indices);
        ensure!(dtype.is_integer(), "indices must be integers, not {dtype}");
        // A bad index is clamped, which needs an element to clamp it to.
        let any = Dim::product(self.shape(indices)).minimum(1);
        let size = self.shape(data)[axis].clone();
        self.require_at_most(&any, &size, "an empty axis cannot be indexed")?;
        match dtype {
            DType::I32 | DType::I64 => Ok(indices),
            DType::U32 | DType::U64 => {
                self.map([indices], |[index]| index.min(crate::MAX_ELEMENTS).cast(DType::I32))
            }
            _ => self.cast(indices, DType::I32),
        }
    }

    /// The caller has made sure that the elements exist.
    pub(super) fn narrow(
        &mut self,
        x: Value,
        axis: usize,
        from: Dim,
        len: Dim,
        step: Dim,
    ) -> Result<Value> {
        let mut shape = self.shape(x).to_vec();
        let mut start = vec![Dim::ZERO; shape.len()];
        shape[axis] = len;
        start[axis] = from;
        let step = |outer| Some((outer, if outer == axis { step.clone() } else { Dim::ONE }));
        self.view(x, IndexMap::new(&shape, start, step), shape)
    }

    /// `x` seen through `map` from a space of `shape`. A run in which that leaves its buffer is refused.
    #[doc(hidden)]
    pub fn view(&mut self, mut x: Value, mut map: IndexMap, shape: Vec<Dim>) -> Result<Value> {
        let node = &self.graph.nodes[x.0];
        if let Op::View(inner) = &node.op {
            x = node.inputs[0];
            map = map.then(inner).with_each_start(|start| self.shorten(start));
        }
        if self.shape(x) == shape && map == IndexMap::identity(&shape) {
            return Ok(x);
        }
        self.add(Op::View(map), vec![x], self.dtype(x), shape)
    }
}

/// The reshape as a map, if it merges no axes.
fn splitting(from: &[Dim], to: &[Dim]) -> Option<IndexMap> {
    let mut steps = vec![None; to.len()];
    let mut outer = (0..to.len()).rev().filter(|axis| to[*axis] != 1);
    for (inner, size) in from.iter().enumerate().rev() {
        let mut covered = Dim::ONE;
        while covered != *size {
            let axis = outer.next()?;
            steps[axis] = Some((inner, covered.clone()));
            covered = covered * &to[axis];
        }
    }
    let start = vec![Dim::ZERO; from.len()];
    outer.next().is_none().then(|| IndexMap::new(to, start, |axis| steps[axis].clone()))
}

//! The reference: each primitive as the plainest loop that defines it.

use streamloom::graph::Reduction;
use streamloom::{DType, Element, Tensor, bf16, f16};
use streamloom_graph::Coding;

use crate::number::{Lane, Number};

/// How a window slides along one axis.
#[derive(Clone, Copy, Debug)]
pub struct Slide {
    pub size: usize,
    pub stride: usize,
    pub dilation: usize,
    pub pads: [usize; 2],
}

#[derive(Clone, Debug)]
pub struct Array {
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub data: Vec<Number>,
}

/// Visits the coordinates of `shape` in row-major order.
fn each(shape: &[usize], mut visit: impl FnMut(&[usize])) {
    let mut at = vec![0; shape.len()];
    for _ in 0..shape.iter().product() {
        visit(&at);
        for (coordinate, size) in at.iter_mut().zip(shape).rev() {
            *coordinate = (*coordinate + 1) % size;
            if *coordinate != 0 {
                break;
            }
        }
    }
}

fn with(sizes: &[usize], axis: usize, value: usize) -> Vec<usize> {
    [&sizes[..axis], &[value], &sizes[axis + 1..]].concat()
}

/// The shape to which `shapes` broadcast.
pub fn broadcast_shape<'a>(shapes: impl IntoIterator<Item = &'a [usize]>) -> Vec<usize> {
    shapes.into_iter().fold(Vec::new(), |mut common, shape| {
        common.splice(..0, vec![1; shape.len().saturating_sub(common.len())]);
        let pairs = common.iter_mut().rev().zip(shape.iter().rev());
        pairs.filter(|(common, _)| **common == 1).for_each(|(common, size)| *common = *size);
        common
    })
}

impl Array {
    pub fn build(dtype: DType, shape: &[usize], mut at: impl FnMut(&[usize]) -> Number) -> Self {
        let mut data = Vec::new();
        each(shape, |coordinates| data.push(at(coordinates)));
        Self { dtype, shape: shape.to_vec(), data }
    }

    pub fn of(tensor: &Tensor) -> Self {
        fn read<T: Element + Lane>(tensor: &Tensor) -> Vec<Number> {
            tensor.as_slice::<T>().unwrap().iter().map(|value| value.number()).collect()
        }
        let data = match tensor.dtype() {
            DType::Bool => read::<bool>(tensor),
            DType::I32 => read::<i32>(tensor),
            DType::I64 => read::<i64>(tensor),
            DType::U8 => read::<u8>(tensor),
            DType::I8 => read::<i8>(tensor),
            DType::U16 => read::<u16>(tensor),
            DType::I16 => read::<i16>(tensor),
            DType::U32 => read::<u32>(tensor),
            DType::U64 => read::<u64>(tensor),
            DType::F16 => read::<f16>(tensor),
            DType::BF16 => read::<bf16>(tensor),
            DType::F64 => read::<f64>(tensor),
            _ => read::<f32>(tensor),
        };
        Self { dtype: tensor.dtype(), shape: tensor.shape().to_vec(), data }
    }

    /// The element at `at`, which may be a point of any shape that this one broadcasts to.
    pub fn at(&self, at: &[usize]) -> Number {
        let axes = self.shape.iter().zip(&at[at.len() - self.shape.len()..]);
        self.data[axes.fold(0, |sum, (size, at)| sum * size + if *size == 1 { 0 } else { *at })]
    }

    pub fn broadcast(&self, shape: &[usize]) -> Self {
        Self::build(self.dtype, shape, |at| self.at(at))
    }

    pub fn reshape(&self, shape: &[usize]) -> Self {
        Self { shape: shape.to_vec(), ..self.clone() }
    }

    pub fn transpose(&self, order: &[usize]) -> Self {
        let shape: Vec<usize> = order.iter().map(|axis| self.shape[*axis]).collect();
        let mut from = vec![0; order.len()];
        Self::build(self.dtype, &shape, |at| {
            order.iter().zip(at).for_each(|(axis, at)| from[*axis] = *at);
            self.at(&from)
        })
    }

    /// Python's `start:end:step`.
    pub fn slice(&self, axis: usize, start: i64, end: i64, step: i64) -> Self {
        let size = self.shape[axis] as i64;
        let low = -i64::from(step < 0);
        let place = |at: i64| (if at < 0 { at + size } else { at }).clamp(low, size + low);
        let start = place(start);
        let end = place(end);
        let picks: Vec<i64> = std::iter::successors(Some(start), |at| at.checked_add(step))
            .take_while(|at| if step > 0 { *at < end } else { *at > end })
            .collect();
        Self::build(self.dtype, &with(&self.shape, axis, picks.len()), |at| {
            self.at(&with(at, axis, picks[at[axis]] as usize))
        })
    }

    pub fn concat(parts: &[&Self], axis: usize) -> Self {
        let lines: Vec<(&Self, usize)> =
            parts.iter().flat_map(|it| (0..it.shape[axis]).map(move |line| (*it, line))).collect();
        Self::build(parts[0].dtype, &with(&parts[0].shape, axis, lines.len()), |at| {
            let (part, line) = lines[at[axis]];
            part.at(&with(at, axis, line))
        })
    }

    fn index(&self, axis: usize, index: Number) -> usize {
        i64::of(index).rem_euclid(self.shape[axis] as i64) as usize
    }

    pub fn gather(&self, indices: &Self, axis: usize) -> Self {
        let shape = [&self.shape[..axis], &indices.shape, &self.shape[axis + 1..]].concat();
        Self::build(self.dtype, &shape, |at| {
            let (inner, after) = at[axis..].split_at(indices.shape.len());
            self.at(&[&at[..axis], &[self.index(axis, indices.at(inner))], after].concat())
        })
    }

    pub fn gather_elements(&self, indices: &Self, axis: usize) -> Self {
        Self::build(self.dtype, &indices.shape, |at| {
            self.at(&with(at, axis, self.index(axis, indices.at(at))))
        })
    }

    fn fold(&self, reduction: Reduction, values: Vec<Number>) -> Number {
        if self.dtype.is_float() {
            let values = values.into_iter().map(f64::of);
            return Number::Float(match reduction {
                Reduction::Sum => values.sum(),
                Reduction::Product => values.product(),
                Reduction::Min => values.fold(f64::INFINITY, minimum),
                Reduction::Max => values.fold(f64::NEG_INFINITY, maximum),
                other => panic!("there is no reference for {other:?}"),
            });
        }
        let (least, most) = self.dtype.int_range();
        let exact = |bits| if least == 0 { i128::from(bits as u64) } else { i128::from(bits) };
        let values = values.into_iter().map(i64::of).map(exact);
        let total = match reduction {
            Reduction::Sum => values.fold(0, i128::wrapping_add),
            Reduction::Product => values.fold(1, i128::wrapping_mul),
            Reduction::Min => values.fold(most, i128::min),
            Reduction::Max => values.fold(least, i128::max),
            other => panic!("there is no reference for {other:?}"),
        };
        Number::Int(total as i64).converted(DType::I64, self.dtype)
    }

    /// The sum of the products of `pairs`.
    fn dot(&self, pairs: impl Iterator<Item = [Number; 2]>) -> Number {
        self.fold(
            Reduction::Sum,
            pairs.map(|pair| self.fold(Reduction::Product, pair.into())).collect(),
        )
    }

    pub fn scan(&self, reduction: Reduction, axis: usize) -> Self {
        let mut running = self.clone();
        let step = self.shape[axis + 1..].iter().product::<usize>();
        for at in (0..self.data.len()).filter(|at| at / step % self.shape[axis] > 0) {
            running.data[at] = self.fold(reduction, vec![running.data[at - step], self.data[at]]);
        }
        running
    }

    pub fn scatter(&self, indices: &Self, updates: &Self, reduction: Option<Reduction>) -> Self {
        let mut result = self.clone();
        let width = self.shape[1..].iter().product::<usize>();
        for (at, update) in updates.data.iter().enumerate() {
            let place =
                &mut result.data[self.index(0, indices.data[at / width]) * width + at % width];
            *place = reduction.map_or(*update, |it| self.fold(it, vec![*place, *update]));
        }
        result
    }

    pub fn reduce(&self, reduction: Reduction, axes: &[usize]) -> Self {
        let shape = axes.iter().fold(self.shape.clone(), |shape, axis| with(&shape, *axis, 1));
        let row: Vec<usize> = axes.iter().map(|axis| self.shape[*axis]).collect();
        Self::build(self.dtype, &shape, |at| {
            let mut at = at.to_vec();
            let mut values = Vec::new();
            each(&row, |column| {
                axes.iter().zip(column).for_each(|(axis, column)| at[*axis] = *column);
                values.push(self.at(&at));
            });
            self.fold(reduction, values)
        })
    }

    pub fn matmul(&self, other: &Self) -> Self {
        let ([a_batch @ .., m, k], [b_batch @ .., _, n]) = (&self.shape[..], &other.shape[..])
        else {
            return self.vector_product(other);
        };
        let batch = broadcast_shape([a_batch, b_batch]);
        let m = *m;
        let k = *k;
        let n = *n;
        if self.dtype.is_integer() {
            return Self::build(self.dtype, &[&batch[..], &[m, n]].concat(), |at| {
                let pair = |step| {
                    [
                        self.at(&with(at, at.len() - 1, step)),
                        other.at(&with(at, at.len() - 2, step)),
                    ]
                };
                self.dot((0..k).map(pair))
            });
        }
        let dense = |x: &Self, sides: [usize; 2]| -> Vec<f64> {
            x.broadcast(&[&batch[..], &sides].concat()).data.into_iter().map(f64::of).collect()
        };
        let a = dense(self, [m, k]);
        let b = dense(other, [k, n]);
        let mut c = vec![0.0; batch.iter().product::<usize>() * m * n];
        for (row, sums) in c.chunks_mut(n.max(1)).enumerate() {
            for step in 0..k {
                let a = a[row * k + step];
                let b = &b[(row / m * k + step) * n..];
                sums.iter_mut().zip(b).for_each(|(sum, b)| *sum += a * b);
            }
        }
        let data = c.into_iter().map(Number::Float).collect();
        Self { dtype: self.dtype, shape: [&batch[..], &[m, n]].concat(), data }
    }

    /// The weights that these lines of codes stand for, as `[depth, lines]`.
    pub fn decode(
        &self,
        coding: Coding,
        depth: usize,
        scales: &Self,
        zeros: Option<&Self>,
    ) -> Self {
        let bits = coding.bits as usize;
        Self::build(DType::F64, &[depth, self.shape[0]], |at| {
            let byte = i64::of(self.at(&[at[1], at[0] * bits / 8]));
            let code = (byte >> (at[0] * bits % 8)) % (1 << bits);
            let of_block = |it: &Self| {
                f64::of(
                    it.at(&[at[1], at[0] / coding.block as usize]).converted(it.dtype, DType::F64),
                )
            };
            let zero = zeros.map_or(f64::from(1 << (bits - 1)), of_block);
            Number::Float((code as f64 - zero) * of_block(scales))
        })
    }

    /// A vector counts as a row on the left and as a column on the right, and that axis is dropped.
    fn vector_product(&self, other: &Self) -> Self {
        let (mut product, from_end) = match (&self.shape[..], &other.shape[..]) {
            (_, &[k]) => (self.matmul(&other.reshape(&[k, 1])), 1),
            _ => (self.reshape(&[1, self.shape[0]]).matmul(other), 2),
        };
        product.shape.remove(product.shape.len() - from_end);
        product
    }

    fn slid_shape(&self, channels: usize, slides: &[Slide]) -> Vec<usize> {
        let count = |(size, it): (&usize, &Slide)| {
            (size + it.pads[0] + it.pads[1] - (it.size - 1) * it.dilation - 1) / it.stride + 1
        };
        let counts = self.shape[2..].iter().zip(slides).map(count);
        [self.shape[0], channels].into_iter().chain(counts).collect()
    }

    /// Visits each tap of the window at `at` that is not in the padding, with the element under it.
    fn taps(&self, at: &[usize], slides: &[Slide], mut visit: impl FnMut(&[usize], Number)) {
        let mut from = at.to_vec();
        each(&slides.iter().map(|it| it.size).collect::<Vec<_>>(), |tap| {
            for (axis, (it, tap)) in (2..).zip(slides.iter().zip(tap)) {
                match (at[axis] * it.stride + tap * it.dilation).checked_sub(it.pads[0]) {
                    Some(place) if place < self.shape[axis] => from[axis] = place,
                    _ => return,
                }
            }
            visit(tap, self.at(&from));
        });
    }

    pub fn pool(&self, reduction: Reduction, slides: &[Slide]) -> Self {
        Self::build(self.dtype, &self.slid_shape(self.shape[1], slides), |at| {
            let mut values = Vec::new();
            self.taps(at, slides, |_, value| values.push(value));
            self.fold(reduction, values)
        })
    }

    pub fn conv(&self, weights: &Self, groups: usize, slides: &[Slide]) -> Self {
        let filters = weights.shape[0];
        let channels = weights.shape[1];
        Self::build(self.dtype, &self.slid_shape(filters, slides), |at| {
            let mut pairs = Vec::new();
            let first = at[1] / (filters / groups) * channels;
            let mut weight = with(at, 0, at[1]);
            for channel in 0..channels {
                weight[1] = channel;
                self.taps(&with(at, 1, first + channel), slides, |tap, value| {
                    weight[2..].copy_from_slice(tap);
                    pairs.push([value, weights.at(&weight)]);
                });
            }
            self.dot(pairs.into_iter())
        })
    }
}

/// The lesser, or NaN if either is.
pub fn minimum(a: f64, b: f64) -> f64 {
    if a.is_nan() || b.is_nan() { f64::NAN } else { a.min(b) }
}

/// The greater, or NaN if either is.
pub fn maximum(a: f64, b: f64) -> f64 {
    -minimum(-a, -b)
}

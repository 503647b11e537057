//! Builds a graph and computes what it should give, in one description.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;

use streamloom::graph::{self, Builder, Dim, Graph, Reduction, Scalar, Value, Window};
use streamloom::{DType, Element, Tensor};
use streamloom_graph::{CodedWeights, Coding};
use streamloom_runtime_tests::seeded;

use crate::array::{Array, Slide, broadcast_shape};
use crate::number::{Lane, Number};

/// A map over floats whose formula reads the same for the builder and for `f64`.
macro_rules! map {
    ($($name:ident),+ => $formula:expr) => {
        $crate::twin::map([$(&$name),+], |[$($name),+]| $formula, |[$($name),+]: [f64; _]| $formula)
    };
}

/// How a description's inputs enter the graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// As written.
    Plain,
    /// With a symbol for every size but 1, so that kernels take their sizes as arguments.
    Symbolic,
    /// As constants, so that the graph is computed while it loads.
    Constant,
}

pub struct Twin {
    form: Form,
    round: usize,
    rounds: Cell<usize>,
    builder: RefCell<Builder>,
    symbols: RefCell<HashMap<Dim, usize>>,
    inputs: RefCell<Vec<(String, Tensor)>>,
    expected: RefCell<Vec<(String, Array)>>,
    seed: Cell<u64>,
}

/// A finished description, at one choice of its symbols' values.
pub struct Described {
    pub graph: Graph,
    pub inputs: Vec<(String, Tensor)>,
    pub expected: Vec<(String, Array)>,
    /// How many such choices there are.
    pub rounds: usize,
}

/// A value of the graph, with the elements that it should have.
#[derive(Clone)]
pub struct Val<'t> {
    twin: &'t Twin,
    value: Value,
    array: Rc<Array>,
}

impl Twin {
    pub fn describe(form: Form, round: usize, description: impl FnOnce(&Self)) -> Described {
        let (builder, symbols, inputs, expected, seed) = Default::default();
        let twin =
            Self { form, round, rounds: Cell::new(1), builder, symbols, inputs, expected, seed };
        description(&twin);
        Described {
            graph: twin.builder.into_inner().finish(),
            inputs: twin.inputs.into_inner(),
            expected: twin.expected.into_inner(),
            rounds: twin.rounds.get(),
        }
    }

    /// A size that takes each of `values` in turn, in one session.
    pub fn symbol(&self, name: &str, values: &[usize]) -> Dim {
        if self.form == Form::Constant {
            return values[0].into();
        }
        let dim = self.builder.borrow_mut().symbol(name);
        self.rounds.set(self.rounds.get().max(values.len()));
        self.symbols.borrow_mut().insert(dim.clone(), values[self.round % values.len()]);
        dim
    }

    /// An input of values between -1 and 1.
    pub fn floats(&self, shape: impl IntoIterator<Item: Into<Dim>>) -> Val<'_> {
        self.input(shape, seeded)
    }

    /// An input of values that `draw` makes up.
    pub fn drawn<T: Element>(
        &self,
        shape: impl IntoIterator<Item: Into<Dim>>,
        draw: impl Fn(&mut fastrand::Rng) -> T,
    ) -> Val<'_> {
        self.input(shape, |shape, seed| {
            let mut rng = fastrand::Rng::with_seed(seed);
            let values = (0..shape.iter().product()).map(|_: usize| draw(&mut rng));
            Tensor::new(shape, values.collect()).unwrap()
        })
    }

    /// An input of indices, from either end, into an axis of `extent` elements.
    pub fn indices(&self, shape: impl IntoIterator<Item: Into<Dim>>, extent: usize) -> Val<'_> {
        self.drawn(shape, |rng| rng.i64(-(extent as i64)..extent as i64))
    }

    /// An input of these values.
    pub fn given<T: Element>(&self, shape: &[usize], values: &[T]) -> Val<'_> {
        self.input(shape.iter().copied(), |shape, _| Tensor::new(shape, values.to_vec()).unwrap())
    }

    /// A constant of values between -1 and 1.
    pub fn weights(&self, shape: &[usize]) -> Val<'_> {
        self.constant(seeded(shape, self.next_seed()))
    }

    pub fn constant(&self, tensor: Tensor) -> Val<'_> {
        self.add(Array::of(&tensor), |g| g.constant(tensor))
    }

    pub fn next_seed(&self) -> u64 {
        self.seed.replace(self.seed.get() + 1)
    }

    fn input(
        &self,
        shape: impl IntoIterator<Item: Into<Dim>>,
        make: impl FnOnce(&[usize], u64) -> Tensor,
    ) -> Val<'_> {
        let mut dims: Vec<Dim> = shape.into_iter().map(Into::into).collect();
        let size = |dim: &Dim| match dim.constant() {
            Some(size) => size as usize,
            None => self.symbols.borrow()[dim],
        };
        let tensor = make(&dims.iter().map(size).collect::<Vec<_>>(), self.next_seed());
        if self.form == Form::Constant {
            return self.constant(tensor);
        }
        for dim in dims.iter_mut().filter(|_| self.form == Form::Symbolic) {
            if let Some(size) = dim.constant().filter(|size| *size != 1) {
                *dim = self.builder.borrow_mut().symbol(&format!("s{size}"));
            }
        }
        let name = format!("x{}", self.inputs.borrow().len());
        let input = self.add(Array::of(&tensor), |g| g.input(&name, tensor.dtype(), dims));
        self.inputs.borrow_mut().push((name, tensor));
        input
    }

    fn add(&self, array: Array, build: impl FnOnce(&mut Builder) -> Built) -> Val<'_> {
        let value = build(&mut self.builder.borrow_mut()).unwrap();
        Val { twin: self, value, array: Rc::new(array) }
    }
}

type Built = Result<Value, graph::Error>;

/// Applies `formula` in the graph, and `reference` to the expected elements.
pub fn map<'t, const N: usize, T: Lane, U: Lane>(
    inputs: [&Val<'t>; N],
    formula: impl for<'a> FnOnce([Scalar<'a>; N]) -> Scalar<'a>,
    reference: impl Fn([T; N]) -> U,
) -> Val<'t> {
    let twin = inputs[0].twin;
    let value = twin.builder.borrow_mut().map(inputs.map(|it| it.value), formula).unwrap();
    let dtype = twin.builder.borrow().dtype(value);
    let shape = inputs.map(Val::shape);
    let array = Array::build(dtype, &broadcast_shape(shape), |at| {
        reference(inputs.map(|input| T::of(input.array.at(at)))).number()
    });
    twin.add(array, |_| Ok(value))
}

pub fn concat<'t>(parts: &[&Val<'t>], axis: usize) -> Val<'t> {
    let (values, arrays): (Vec<_>, Vec<_>) = parts.iter().map(|it| (it.value, &*it.array)).unzip();
    parts[0].twin.add(Array::concat(&arrays, axis), |g| g.concat(&values, axis))
}

fn windows(slides: &[Slide]) -> Vec<Window> {
    let window = |it: &Slide| Window {
        size: it.size as u32,
        stride: it.stride as u32,
        dilation: it.dilation as u32,
        pads: it.pads.map(Dim::from),
    };
    slides.iter().map(window).collect()
}

impl Val<'_> {
    pub fn output(&self, name: &str) {
        self.twin.builder.borrow_mut().output(name, self.value).unwrap();
        self.twin.expected.borrow_mut().push((name.into(), Array::clone(&self.array)));
    }

    pub fn shape(&self) -> &[usize] {
        &self.array.shape
    }

    /// The shape as the graph has it.
    pub fn dims(&self) -> Vec<Dim> {
        self.twin.builder.borrow().shape(self.value).to_vec()
    }

    /// The largest magnitude of an element.
    pub fn peak(&self) -> f64 {
        self.array.data.iter().fold(0.0, |peak, it| peak.max(f64::of(*it).abs()))
    }

    /// The vector of its sizes.
    pub fn sizes(&self) -> Self {
        let dims = self.dims();
        let shape = self.shape();
        let array = Array::build(DType::I64, &[shape.len()], |at| Number::Int(shape[at[0]] as i64));
        self.twin.add(array, |g| g.dims(&dims))
    }

    /// The vector of the positions along `axis`.
    pub fn positions(&self, axis: usize) -> Self {
        let len = self.dims().remove(axis);
        let array = Array::build(DType::I32, &[self.shape()[axis]], |at| Number::Int(at[0] as i64));
        self.twin.add(array, |g| g.iota(len))
    }

    pub fn transpose(&self, order: &[usize]) -> Self {
        self.twin.add(self.array.transpose(order), |g| g.transpose(self.value, order))
    }

    pub fn slice(&self, axis: usize, start: i64, end: i64, step: i64) -> Self {
        let array = self.array.slice(axis, start, end, step);
        self.twin.add(array, |g| g.slice(self.value, axis, start, end, step))
    }

    pub fn flip(&self, axis: usize) -> Self {
        self.slice(axis, -1, i64::MIN, -1)
    }

    pub fn reshape(&self, shape: &[usize]) -> Self {
        self.twin.add(self.array.reshape(shape), |g| g.reshape(self.value, shape.iter().copied()))
    }

    /// Joins `axis` with the next one.
    pub fn merge(&self, axis: usize) -> Self {
        let mut dims = self.dims();
        let mut shape = self.shape().to_vec();
        dims[axis] = dims.remove(axis + 1) * &dims[axis];
        shape[axis] *= shape.remove(axis + 1);
        self.twin.add(self.array.reshape(&shape), |g| g.reshape(self.value, dims))
    }

    /// Cuts `axis` in two, of which the second has the size `inner`.
    pub fn unmerge(&self, axis: usize, inner: usize) -> Self {
        let mut dims = self.dims();
        let mut shape = self.shape().to_vec();
        dims[axis] = dims[axis].floor_div(inner);
        shape[axis] /= inner;
        dims.insert(axis + 1, inner.into());
        shape.insert(axis + 1, inner);
        self.twin.add(self.array.reshape(&shape), |g| g.reshape(self.value, dims))
    }

    /// Adds an axis before `axis`, along which the elements repeat `count` times.
    pub fn repeat(&self, axis: usize, count: usize) -> Self {
        let mut dims = self.dims();
        let mut shape = self.shape().to_vec();
        dims.insert(axis, Dim::ONE);
        shape.insert(axis, 1);
        let once = self.twin.add(self.array.reshape(&shape), |g| g.reshape(self.value, &dims));
        dims[axis] = count.into();
        shape[axis] = count;
        self.twin.add(once.array.broadcast(&shape), |g| g.broadcast(once.value, &dims))
    }

    pub fn gather(&self, indices: &Self, axis: usize) -> Self {
        let array = self.array.gather(&indices.array, axis);
        self.twin.add(array, |g| g.gather(self.value, indices.value, axis))
    }

    pub fn gather_elements(&self, indices: &Self, axis: usize) -> Self {
        let array = self.array.gather_elements(&indices.array, axis);
        self.twin.add(array, |g| g.gather_elements(self.value, indices.value, axis))
    }

    pub fn reduce(&self, reduction: Reduction, axes: &[usize]) -> Self {
        self.twin.add(self.array.reduce(reduction, axes), |g| g.reduce(self.value, reduction, axes))
    }

    pub fn scan(&self, reduction: Reduction, axis: usize) -> Self {
        self.twin.add(self.array.scan(reduction, axis), |g| g.scan(self.value, reduction, axis))
    }

    pub fn scatter(&self, indices: &Self, updates: &Self, reduction: Option<Reduction>) -> Self {
        let array = self.array.scatter(&indices.array, &updates.array, reduction);
        self.twin.add(array, |g| g.scatter(self.value, indices.value, updates.value, reduction))
    }

    pub fn cast(&self, to: DType) -> Self {
        map([self], |[x]| x.cast(to), |[x]: [Number; 1]| x.converted(self.array.dtype, to))
    }

    /// As an operator on 16-bit floats leaves its result.
    pub fn store_as(&self, to: DType) -> Self {
        self.twin
            .add(Array { dtype: to, ..Array::clone(&self.array) }, |g| g.store_as(self.value, to))
    }

    pub fn mean(&self, axes: &[usize]) -> Self {
        let count: usize = axes.iter().map(|axis| self.shape()[*axis]).product();
        let mut array = self.array.reduce(Reduction::Sum, axes);
        array.data.iter_mut().for_each(|sum| *sum = (f64::of(*sum) / count as f64).number());
        self.twin.add(array, |g| g.mean(self.value, axes))
    }

    pub fn matmul(&self, other: &Self) -> Self {
        self.twin.add(self.array.matmul(&other.array), |g| g.matmul(self.value, other.value))
    }

    /// Its product with the transpose of the weights that `codes`, `scales` and `zeros` stand for.
    pub fn coded_matmul(
        &self,
        coding: Coding,
        [codes, scales]: [&Self; 2],
        zeros: Option<&Self>,
    ) -> Self {
        let depth = self.shape()[self.shape().len() - 1];
        let per_block = zeros.map(|it| &*it.array);
        let decoded = codes.array.decode(coding, depth, &scales.array, per_block);
        let zeros = zeros.map(|it| it.value);
        let weights = CodedWeights { codes: codes.value, scales: scales.value, zeros };
        self.twin.add(self.array.matmul(&decoded), |g| g.coded_matmul(self.value, weights, coding))
    }

    pub fn pool(&self, reduction: Reduction, slides: &[Slide]) -> Self {
        let array = self.array.pool(reduction, slides);
        self.twin.add(array, |g| g.pool(self.value, reduction, &windows(slides)))
    }

    pub fn conv(&self, weights: &Self, groups: usize, slides: &[Slide]) -> Self {
        let array = self.array.conv(&weights.array, groups, slides);
        self.twin.add(array, |g| g.conv(self.value, weights.value, groups as u32, &windows(slides)))
    }

    pub fn softmax(&self, axes: &[usize]) -> Self {
        let x = self;
        let largest = self.reduce(Reduction::Max, axes);
        let shifted = map!(x, largest => x - largest);
        let powers = map!(shifted => shifted.exp());
        let total = powers.reduce(Reduction::Sum, axes);
        map!(powers, total => powers / total)
    }

    /// With mean 0 and variance 1 along `axes`.
    pub fn standardize(&self, axes: &[usize]) -> Self {
        let x = self;
        let mean = self.mean(axes);
        let centred = map!(x, mean => x - mean);
        let variance = map!(centred => centred * centred).mean(axes);
        let deviation = map!(variance => (variance + 1e-5).sqrt());
        map!(centred, deviation => centred / deviation)
    }
}

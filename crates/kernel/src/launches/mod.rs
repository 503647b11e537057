//! Decides whether a problem is one launch or several, with scratch buffers between them.

mod attention;
mod bundled;
mod library;
mod long_rows;
mod normalized;
mod parts;
mod streamed;
mod tensor_cores;
mod winograd;

use streamloom_device_api::DeviceInfo;
use streamloom_graph::{DType, Dim, Formula, Term};

pub(crate) use self::library::LibraryCall;
use crate::fused::reductions;
use crate::problem::{Ensemble, Kind, Problem, Product, Steps, computed_as};
use crate::sizes::Sizes;
use crate::{Layout, Leaf, View};

/// What one launch computes, before any code exists for it.
pub(crate) enum AbstractLaunch {
    Kernel(Box<Ensemble>),
    Library(Box<LibraryCall>),
}

/// The launches of a problem.
pub(crate) struct Launches<'a> {
    pub all: Vec<AbstractLaunch>,
    /// The type of each operand, and then of each scratch buffer.
    pub dtypes: Vec<DType>,
    /// The elements of each scratch buffer.
    pub scratch: Vec<Dim>,
    device: &'a DeviceInfo,
    sizes: &'a Sizes<'a>,
}

impl<'a> Launches<'a> {
    pub fn of(
        steps: &Steps,
        operands: &[DType],
        device: &'a DeviceInfo,
        sizes: &'a Sizes<'a>,
    ) -> Self {
        let dtypes = operands.to_vec();
        let mut launches = Self { all: Vec::new(), dtypes, scratch: Vec::new(), device, sizes };
        bundled::add(&mut launches, steps);
        launches
    }

    /// Adds the launches of `problem`. A way of splitting it that does not suit adds none, and gives `None`.
    fn add(&mut self, problem: &Problem) {
        let split = match &problem.kind {
            Kind::Product(product) if !reductions(&problem.formula).is_empty() => {
                return normalized::add(self, problem, product);
            }
            Kind::Product(product) => library::add(self, problem, product)
                .or_else(|| streamed::add(self, problem, product))
                .or_else(|| tensor_cores::add(self, problem, product))
                .or_else(|| parts::add(self, problem, product)),
            Kind::Attention(it, _) => attention::add(self, problem, it),
            Kind::Rows { first } => long_rows::add(self, problem, *first),
            Kind::Winograd(it) => return winograd::add(self, problem, it),
            _ => None,
        };
        if split.is_none() {
            self.push_kernel(problem.clone());
        }
    }

    /// Adds `problem` as one kernel, which is not split further.
    fn push_kernel(&mut self, problem: Problem) {
        self.all.push(AbstractLaunch::Kernel(Box::new(problem.into())));
    }

    /// A new scratch buffer, as an operand.
    fn buffer(&mut self, dtype: DType, len: Dim) -> usize {
        self.scratch.push(len);
        self.dtypes.push(dtype);
        self.dtypes.len() - 1
    }

    /// A new scratch buffer that holds `shape` densely.
    fn dense(&mut self, dtype: DType, shape: &[Dim]) -> View {
        View { operand: self.buffer(dtype, Dim::product(shape)), layout: Layout::dense(shape) }
    }

    /// The types in which the factors of `product` lie in memory.
    fn factor_types(&self, product: &Product) -> [DType; 2] {
        [&product.a, &product.b].map(|factor| self.dtypes[factor.view.operand])
    }

    /// The type in which `product` is summed.
    fn sum_type(&self, product: &Product) -> DType {
        match self.factor_types(product)[0] {
            DType::U8 | DType::I8 => DType::I32,
            dtype => computed_as(dtype),
        }
    }

    /// The problem that stores its core to scratch, unchanged unless the scratch holds 16-bit floats.
    fn plain(&self, shape: Vec<Dim>, kind: Kind, store: View) -> Problem {
        let stored = self.dtypes[store.operand];
        let mut formula = Formula::default();
        let mut result = formula.push(Term::Leaf(Leaf::Core), computed_as(stored));
        if stored.is_half() {
            result = formula.push(Term::StoreAs(result), stored);
        }
        Problem { shape, kind, formula, result, store }
    }
}

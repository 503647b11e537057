//! Writing a pack in Rust. Each method sets the field of the JSON format that has its name.

use std::ops::RangeInclusive;
use std::sync::Arc;

use streamloom_graph::{DType, Literal, Result};

use crate::host::HostFunction;
use crate::spec::{
    ConstantSpec, Operator, OutputSpec, PackSpec, Scalar, ScalarKind, Source, TensorSpec, Text,
    TileSpec, VariantSpec,
};
use crate::{Access, HostBlock, Pack};

/// A [`Pack`] in the making. Nothing is checked until [`build`](Self::build).
#[derive(Clone, Debug)]
#[must_use]
pub struct PackBuilder(PackSpec);

/// One way to compute a [`Pack`]: its code, geometry and arguments.
#[derive(Clone, Debug)]
#[must_use]
pub struct Variant(VariantSpec);

fn texts(expressions: &[&str]) -> Vec<Text> {
    expressions.iter().map(|&text| Text(text.into())).collect()
}

impl Pack {
    /// Begins a pack in Rust.
    pub fn builder(name: &str) -> PackBuilder {
        PackBuilder(PackSpec { name: name.into(), ..Default::default() })
    }
}

impl PackBuilder {
    /// Makes the pack stand for an ONNX operator.
    pub fn operator(mut self, domain: &str, op_type: &str) -> Self {
        self.0.operator = Some(Operator { domain: domain.into(), op_type: op_type.into() });
        self
    }

    /// Adds an input. A size that is just a new name declares that symbol.
    pub fn input(mut self, name: &str, dtype: DType, shape: &[&str]) -> Self {
        self.0.inputs.push(TensorSpec { name: name.into(), dtype, shape: texts(shape) });
        self
    }

    /// Adds an output of which the code writes every element.
    pub fn output(self, name: &str, dtype: DType, shape: &[&str]) -> Self {
        self.updated_output(name, dtype, shape, Access::Write, None)
    }

    /// Adds an output that starts as the input `from`, or else as zeros.
    pub fn updated_output(
        mut self,
        name: &str,
        dtype: DType,
        shape: &[&str],
        access: Access,
        from: Option<&str>,
    ) -> Self {
        let name = name.into();
        let shape = texts(shape);
        let from = from.map(Into::into);
        self.0.outputs.push(OutputSpec { name, dtype, shape, access, from });
        self
    }

    /// Adds an integer that [`Pack::with_int`] or an ONNX attribute sets. Expressions may use it.
    pub fn int(mut self, name: &str, default: Option<i64>) -> Self {
        let default = default.map(Literal::Int);
        self.0.scalars.push(Scalar { name: name.into(), kind: ScalarKind::Int, default });
        self
    }

    /// Adds a float that [`Pack::with_float`] or an ONNX attribute sets.
    pub fn float(mut self, name: &str, default: Option<f64>) -> Self {
        let default = default.map(Literal::float);
        self.0.scalars.push(Scalar { name: name.into(), kind: ScalarKind::Float, default });
        self
    }

    /// Adds a variant. The first that has code for the device, and whose condition holds, runs.
    pub fn variant(mut self, variant: Variant) -> Self {
        self.0.variants.push(variant.0);
        self
    }

    /// Checks the description, and attaches the code to it.
    ///
    /// # Safety
    ///
    /// The caller [vouches](Pack#what-unsafe-vouches-for) for all of the code.
    pub unsafe fn build(self) -> Result<Pack> {
        Pack::new(self.0)
    }
}

impl Variant {
    /// A variant that launches `grid` blocks of `block` threads, each with one to three axes.
    pub fn new(name: &str, grid: &[&str], block: &[&str]) -> Self {
        let grid = texts(grid);
        let block = texts(block);
        Self(VariantSpec { name: name.into(), grid, block, ..Default::default() })
    }

    /// Restricts the variant to where `condition` is not zero.
    pub fn when(mut self, condition: &str) -> Self {
        self.0.when = Some(Text(condition.into()));
        self
    }

    /// Names the entry point, which is otherwise called as the variant is.
    pub fn entry(mut self, name: &str) -> Self {
        self.0.entry = Some(name.into());
        self
    }

    /// Sets CUDA C that includes no header.
    pub fn cuda(mut self, source: impl Into<String>) -> Self {
        self.0.cuda = Some(Source::Text(source.into()));
        self
    }

    /// Sets PTX, in place of CUDA C.
    pub fn ptx(mut self, ptx: impl Into<String>) -> Self {
        self.0.ptx = Some(Source::Text(ptx.into()));
        self
    }

    /// Sets a cubin, in place of CUDA C. It is tried before any PTX.
    pub fn cubin(mut self, image: impl Into<Arc<[u8]>>) -> Self {
        self.0.cubin = Some(Source::Bytes(image.into()));
        self
    }

    /// Sets WGSL.
    pub fn wgsl(mut self, source: impl Into<String>) -> Self {
        self.0.wgsl = Some(Source::Text(source.into()));
        self
    }

    /// Sets the function that the CPU calls once for each block, on any number of threads.
    pub fn host(mut self, function: impl Fn(&HostBlock<'_>) + Send + Sync + 'static) -> Self {
        self.0.host = Some(HostFunction(Arc::new(function)));
        self
    }

    /// Adds a power of two in `range`: the least that reaches `covers`, or the nearest to it with
    /// which the launch fits the device.
    pub fn tile(mut self, name: &str, covers: &str, range: RangeInclusive<u32>) -> Self {
        let (min, max) = range.into_inner();
        self.0.tiles.push(TileSpec { name: name.into(), covers: Text(covers.into()), min, max });
        self
    }

    /// Sets the dynamic shared memory of a block.
    pub fn shared_bytes(mut self, bytes: &str) -> Self {
        self.0.shared_bytes = Some(Text(bytes.into()));
        self
    }

    /// Adds memory that is one launch's alone, and starts undefined.
    pub fn workspace(mut self, name: &str, dtype: DType, shape: &[&str]) -> Self {
        self.0.workspaces.push(TensorSpec { name: name.into(), dtype, shape: texts(shape) });
        self
    }

    /// Defines an integer in the CUDA C or WGSL that mentions it. Each value costs a compilation.
    pub fn constant(mut self, name: &str, value: &str) -> Self {
        self.0.constants.push(ConstantSpec { name: name.into(), value: Text(value.into()) });
        self
    }

    /// Lists the arguments, such as `["strided(x)", "y", "u32(n)", "f32(alpha)"]`. Otherwise they are
    /// pointers to the inputs, the outputs and the workspaces.
    pub fn arguments(mut self, arguments: &[&str]) -> Self {
        self.0.arguments = Some(arguments.iter().map(|&argument| argument.into()).collect());
        self
    }

    /// Tells the scheduler how many operations a launch does. Otherwise it assumes one an element.
    pub fn flops(mut self, count: &str) -> Self {
        self.0.flops = Some(Text(count.into()));
        self
    }
}

//! The primitives that are not fused, and so are calls of kernels that take their operands whole.

use crate::error::ensure;
use crate::{Builder, Custom, CustomOutput, DType, Initial, Reduction, Result, Value};

/// Sorts each row of `[rows, items, width]`, and gives the int32 `[rows, items]` positions of its
/// items in sorted order. Items compare element by element, NaN is greatest, and ties keep their order.
#[derive(Clone, Debug)]
pub struct Argsort {
    /// Whether the greatest comes first.
    pub descending: bool,
}

impl Custom for Argsort {
    fn name(&self) -> &str {
        "argsort"
    }

    fn outputs(&self, g: &mut Builder, inputs: &[Value]) -> Result<Vec<CustomOutput>> {
        ensure!(
            inputs.len() == 1 && g.shape(inputs[0]).len() == 3,
            "a sort takes one tensor of rank 3"
        );
        let shape = g.shape(inputs[0])[..2].to_vec();
        Ok(vec![CustomOutput { dtype: DType::I32, shape, initial: Initial::Undefined }])
    }
}

/// The running reduction along the middle axis of `[outer, items, inner]`, whose elements have 32
/// bits or more. Only [`Builder::scan`] makes one.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Scan {
    /// How elements are joined.
    pub reduction: Reduction,
}

impl Custom for Scan {
    fn name(&self) -> &str {
        "scan"
    }

    fn outputs(&self, g: &mut Builder, inputs: &[Value]) -> Result<Vec<CustomOutput>> {
        let (dtype, shape) = (g.dtype(inputs[0]), g.shape(inputs[0]).to_vec());
        Ok(vec![CustomOutput { dtype, shape, initial: Initial::Undefined }])
    }
}

/// Updates rows of `[rows, width]` in place. Its other inputs are the int32 row of each update, which
/// is in range; the positions that sort those; and the `[updates, width]` themselves. Only
/// [`Builder::scatter`] makes one.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Scatter {
    /// How an update joins what is there, if it does not replace it. Elements then have 32 bits or more.
    pub reduction: Option<Reduction>,
}

impl Custom for Scatter {
    fn name(&self) -> &str {
        "scatter"
    }

    fn outputs(&self, g: &mut Builder, inputs: &[Value]) -> Result<Vec<CustomOutput>> {
        let (dtype, shape) = (g.dtype(inputs[0]), g.shape(inputs[0]).to_vec());
        Ok(vec![CustomOutput { dtype, shape, initial: Initial::Input(0) }])
    }
}

//! Conversions between tensors and the arrays of `ndarray` 0.17.
//!
//! ```
//! use ndarray::{Ix2, array};
//! use streamloom::ndarray::{to_tensor, view};
//!
//! let tensor = to_tensor(array![[1.0f32, 2.0, 3.0], [4.0, 5.0, 6.0]].t())?;
//! assert_eq!(tensor.shape(), [3, 2]);
//! assert_eq!(view::<f32, Ix2>(&tensor)?.row(0), array![1.0, 4.0]);
//!
//! assert!(view::<i64, Ix2>(&tensor).is_err());
//! assert!(view::<f32, ndarray::Ix1>(&tensor).is_err());
//! # Ok::<(), streamloom::Error>(())
//! ```

use ndarray::{ArrayBase, ArrayView, ArrayViewD, Data, Dimension};

use crate::{Element, Error, ErrorKind, Result, Tensor};

/// Makes a tensor of an array or a view, in any layout. An array that owns its elements in row-major
/// order gives them up without a copy.
///
/// ```
/// use ndarray::{array, s};
/// use streamloom::ndarray::to_tensor;
///
/// let array = array![[1i64, 2], [3, 4], [5, 6]];
/// let middle = to_tensor(array.clone().slice_move(s![1..2, ..]))?;
/// assert_eq!(middle.as_slice::<i64>()?, [3, 4]);
/// let address = array.as_ptr();
/// assert_eq!(to_tensor(array)?.as_slice::<i64>()?.as_ptr(), address);
/// # Ok::<(), streamloom::Error>(())
/// ```
pub fn to_tensor<T: Element>(
    array: ArrayBase<impl Data<Elem = T>, impl Dimension>,
) -> Result<Tensor> {
    let shape = array.shape().to_vec();
    let len = array.len();
    let elements = match array.try_into_owned_nocopy() {
        Ok(array) if array.is_standard_layout() => {
            // An array that was sliced still holds the elements around its own.
            let (mut elements, first) = array.into_raw_vec_and_offset();
            elements.drain(..first.unwrap_or(0));
            elements.truncate(len);
            elements
        }
        Ok(array) => array.iter().copied().collect(),
        Err(array) => array.iter().copied().collect(),
    };
    Ok(Tensor::new(shape, elements)?)
}

/// Sees a tensor as an array, if it has elements of type `T` and as many axes as `D`. Nothing is copied.
pub fn view<T: Element, D: Dimension>(tensor: &Tensor) -> Result<ArrayView<'_, T, D>> {
    let array = ArrayViewD::from_shape(tensor.shape(), tensor.as_slice()?);
    array.and_then(ArrayViewD::into_dimensionality).map_err(|_| {
        let axes = D::NDIM.unwrap_or(tensor.shape().len());
        Error::new(ErrorKind::Invalid, format!("a {tensor:?} is not an array of {axes} axes"))
    })
}

//! Pooling over boxes, whose bins each have as many samples as the data says.

use crate::error::ensure;
use crate::{Builder, DType, Dim, Op, Reduction, Result, Value};

/// How an [`Op::Regions`] reads a bin.
///
/// Five numbers describe a bin along one axis: its `origin` and its `extent`, the number of its `samples`, and the
/// `first` and the `count` of those that are read. Sample `k` lies at `origin + (k + 0.5) * extent / samples`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Regions {
    /// The sum or the maximum of the weighted pixels. With none it is that reduction's identity.
    pub reduction: Reduction,
    /// Whether a sample takes its four neighbours, weighted by their nearness, and not the one pixel that holds
    /// it. A sample more than a pixel outside the image has weights of 0.
    pub is_bilinear: bool,
    /// The greatest `count`, if it does not follow from the image.
    pub most: Option<u32>,
}

impl Regions {
    /// How many numbers describe a bin along one axis.
    pub const NUMBERS: usize = 5;

    /// The most samples that are read along an axis of `size`. Unless they are counted beforehand they are at
    /// least half a pixel apart, so this leaves a few for beyond the edges.
    pub fn most_samples(self, size: usize) -> usize {
        self.most.map_or(2 * size + 16, |most| most as usize)
    }
}

impl Builder {
    /// See [`Op::Regions`]. The bins are converted to the type of the images.
    #[doc(hidden)]
    pub fn regions(
        &mut self,
        regions: Regions,
        images: Value,
        owners: Value,
        [down, across]: [Value; 2],
    ) -> Result<Value> {
        let dtype = self.dtype(images);
        ensure!(matches!(dtype, DType::F32 | DType::F64), "regions cannot be of {dtype}");
        let shapes = [images, owners, down, across].map(|it| self.shape(it).to_vec());
        let ranks = shapes.each_ref().map(Vec::len);
        ensure!(ranks == [4, 1, 3, 3], "regions take images, and bins for each box");
        let [images_shape, boxes, rows, columns] = &shapes;
        let area = Dim::product(&images_shape[1..3]);
        self.require_at_most(&boxes[0].minimum(1), &area, "a box needs an image with pixels")?;
        let owners = self.checked_indices(owners, &images_shape[0])?;
        let inputs = vec![images, owners, self.cast(down, dtype)?, self.cast(across, dtype)?];
        let shape = [&boxes[0], &rows[1], &columns[1], &images_shape[3]].map(Dim::clone);
        self.add_unfused("regions", Op::Regions(regions), inputs, dtype, shape.into())
    }
}

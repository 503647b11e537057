//! What is checked before a kernel runs: that the device has its types, and at each shape, that its
//! sizes are in range and its accesses stay inside their buffers.

use streamloom_device_api::DeviceInfo;
use streamloom_graph::{Bindings, DType, Dim, MAX_ELEMENTS, Term};

use crate::problem::{Kind, Problem};
use crate::{Core, Error, Fused, Leaf, Result, View};

/// Checks that `device` has every type that `fused` computes with.
pub(crate) fn check_dtypes(fused: &Fused, device: &DeviceInfo) -> Result<()> {
    let scores = if let Core::Attention(it) = &fused.core { it.scores.terms() } else { &[] };
    let mut terms = fused.formula.terms().iter().chain(scores);
    terms.try_for_each(|(_, dtype)| check_dtype(*dtype, device))
}

pub(crate) fn check_dtype(dtype: DType, device: &DeviceInfo) -> Result<()> {
    let present = match dtype {
        DType::I64 | DType::U64 => device.limits.int64,
        DType::F64 => device.limits.float64,
        _ => true,
    };
    let name = &device.name;
    present
        .then_some(())
        .ok_or_else(|| Error::Unsupported(format!("it computes with {dtype}, which {name} lacks")))
}

/// Checks that the counts of points and of steps, and each size that a formula computes with, fit an int32.
pub(crate) fn check_sizes(problem: &Problem, bindings: &Bindings) -> Result<()> {
    elements(&Dim::product(&problem.shape), bindings)?;
    elements(&Dim::product(problem.factors().0), bindings)?;
    let scores = if let Kind::Attention(it, _) = &problem.kind { it.scores.terms() } else { &[] };
    for (term, _) in problem.formula.terms().iter().chain(scores) {
        if let Term::Dim(dim) = term {
            i32::try_from(dim.eval(bindings)?).map_err(|_| {
                Error::Unsupported(format!("it computes with {dim}, which is beyond int32"))
            })?;
        }
    }
    Ok(())
}

/// The value of `count`, if a kernel can index that many elements.
pub(crate) fn elements(count: &Dim, bindings: &Bindings) -> Result<i64> {
    match count.eval(bindings)? {
        count @ 0..=MAX_ELEMENTS => Ok(count),
        count => Err(Error::Unsupported(format!(
            "it spans {count} elements; the limit is {MAX_ELEMENTS}"
        ))),
    }
}

/// A view, with the shape that it spans.
#[derive(Debug)]
pub(crate) struct Footprint {
    pub view: View,
    pub shape: Vec<Dim>,
}

/// Every view that `fused` touches.
pub(crate) fn footprints(fused: &Fused) -> Vec<Footprint> {
    let shape = &fused.shape;
    let mut all = vec![Footprint { view: fused.store.clone(), shape: shape.clone() }];
    for leaf in fused.formula.leaves() {
        match leaf {
            Leaf::Load(view) => all.push(Footprint { view: view.clone(), shape: shape.clone() }),
            Leaf::Gather { view, extent, stride, .. } => {
                // The index may lead anywhere within its extent, so that counts as one more axis.
                let mut view = view.clone();
                view.layout.strides.push(stride.clone());
                all.push(Footprint { view, shape: [&shape[..], &[extent.maximum(1)]].concat() });
            }
            _ => {}
        }
    }
    all.extend(
        fused
            .core
            .views(shape)
            .into_iter()
            .map(|(view, shape)| Footprint { view: view.clone(), shape }),
    );
    all
}

/// Checks that every view stays inside its operand, whose type and size are in `dtypes` and `bytes`.
pub(crate) fn check_bounds(
    footprints: &[Footprint],
    dtypes: &[DType],
    bytes: &[u64],
    bindings: &Bindings,
) -> Result<()> {
    'views: for Footprint { view, shape } in footprints {
        let offset = i128::from(view.layout.offset.eval(bindings)?);
        let mut low = offset;
        let mut high = offset;
        for (size, stride) in shape.iter().zip(&view.layout.strides) {
            let last = match size.eval(bindings)? {
                ..=0 => continue 'views,
                size => i128::from(size - 1) * i128::from(stride.eval(bindings)?),
            };
            low = low.saturating_add(last.min(0));
            high = high.saturating_add(last.max(0));
        }
        let len = bytes[view.operand] / dtypes[view.operand].size() as u64;
        if low < 0 || high >= i128::from(len) {
            return Err(Error::Invalid(format!(
                "it would touch elements {low} to {high} of {len}"
            )));
        }
    }
    Ok(())
}

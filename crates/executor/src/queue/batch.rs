//! Joins the inputs of several requests along their first axes, and cuts the outputs apart again.

use std::sync::Arc;

use streamloom_graph::Tensor;

use crate::oversight::Reserve;
use crate::{Outputs, Result};

/// The shape of each input.
pub(super) type Shapes = Vec<Vec<usize>>;

/// A request's number of rows, if it has some and all its inputs agree.
pub(super) fn rows(inputs: &[Tensor]) -> Option<usize> {
    let rows = inputs.first()?.shape().first()?;
    (*rows > 0 && inputs.iter().all(|it| it.shape().first() == Some(rows))).then_some(*rows)
}

/// What requests with [`rows`] must agree in to share a run.
pub(super) fn row_shapes(inputs: &[Tensor]) -> Shapes {
    inputs.iter().map(|input| input.shape()[1..].to_vec()).collect()
}

/// The shapes of the run for one or more requests.
pub(super) fn shapes(requests: &[Vec<Tensor>]) -> Shapes {
    let mut shapes: Shapes = requests[0].iter().map(|input| input.shape().to_vec()).collect();
    for inputs in &requests[1..] {
        shapes.iter_mut().zip(inputs).for_each(|(shape, input)| shape[0] += input.shape()[0]);
    }
    shapes
}

pub(super) fn join(requests: &[Vec<Tensor>]) -> Result<Vec<Tensor>> {
    if let [only] = requests {
        return Ok(only.clone());
    }
    let joined = shapes(requests).into_iter().enumerate().map(|(position, shape)| {
        Tensor::filled_by(requests[0][position].dtype(), shape, |mut rest| {
            for bytes in requests.iter().map(|inputs| inputs[position].as_bytes()) {
                let part;
                (part, rest) = rest.split_at_mut(bytes.len());
                part.copy_from_slice(bytes);
            }
            Ok(())
        })
    });
    joined.collect()
}

/// Asks each request that has a `Reserve` for its rows' share of a run's outputs.
pub(super) fn share_reserves(
    mut reserves: Vec<Option<Arc<Reserve>>>,
    requests: &[Vec<Tensor>],
) -> Option<Arc<Reserve>> {
    if requests.len() == 1 {
        return reserves.pop().flatten();
    }
    let counts = Vec::from_iter(requests.iter().map(|inputs| inputs[0].shape()[0] as u64));
    let total: u64 = counts.iter().sum();
    Some(Arc::new(move |bytes| {
        let mut members = reserves.iter().zip(&counts);
        members.try_for_each(|(reserve, rows)| {
            reserve.as_ref().map_or(Ok(()), |reserve| reserve(bytes / total * rows))
        })
    }))
}

/// Each request gets a copy of its part, so that keeping one answer does not keep the whole batch.
pub(super) fn split(outputs: Outputs, requests: &[Vec<Tensor>]) -> Result<Vec<Outputs>> {
    if requests.len() == 1 {
        return Ok(vec![outputs]);
    }
    let counts = requests.iter().map(|inputs| inputs[0].shape()[0]);
    let total = counts.clone().sum::<usize>();
    let mut first = 0;
    let answer = |rows: usize| {
        let parts = outputs.iter().map(|(name, whole)| {
            let mut shape = whole.shape().to_vec();
            let row_bytes = whole.as_bytes().len() / total;
            shape[0] = shape[0] / total * rows;
            let bytes = &whole.as_bytes()[first * row_bytes..][..rows * row_bytes];
            Ok((name.to_owned(), Tensor::from_bytes(whole.dtype(), shape, bytes)?.into()))
        });
        let parts = parts.collect::<Result<Vec<_>>>()?;
        first += rows;
        Ok(Outputs::new(parts))
    };
    counts.map(answer).collect()
}

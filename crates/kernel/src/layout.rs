use streamloom_graph::{Dim, IndexMap};

/// Where a tensor's elements lie in a buffer: `offset + Σ coordinate × stride`, in elements.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Layout {
    /// The position of the first element.
    pub offset: Dim,
    /// One for each axis. It is 0 along an axis of constant size 1.
    pub strides: Vec<Dim>,
}

impl Layout {
    /// Row-major, with no gaps.
    pub fn dense(shape: &[Dim]) -> Self {
        let mut strides = vec![Dim::ZERO; shape.len()];
        spread(&mut strides, shape, Dim::ONE);
        Self { offset: Dim::ZERO, strides }
    }

    /// With no gaps, and with the axes in `order`, from the outermost in.
    pub(crate) fn in_order(shape: &[Dim], order: &[usize]) -> Self {
        let moved: Vec<Dim> = order.iter().map(|axis| shape[*axis].clone()).collect();
        let mut strides = vec![Dim::ZERO; shape.len()];
        for (axis, stride) in order.iter().zip(Self::dense(&moved).strides) {
            strides[*axis] = stride;
        }
        Self { offset: Dim::ZERO, strides }
    }

    /// This layout seen through `map`, from a space of `rank` axes.
    pub fn through(&self, map: &IndexMap, rank: usize) -> Self {
        let moves = map.start().iter().zip(&self.strides).map(|(start, stride)| start * stride);
        let stride =
            |axis| map.step(axis).map_or(Dim::ZERO, |(to, step)| step * &self.strides[*to]);
        Self {
            offset: moves.fold(self.offset.clone(), |offset, moved| offset + moved),
            strides: (0..rank).map(stride).collect(),
        }
    }

    /// The same elements under the shape `to`, unless that would need a copy.
    pub fn reshaped(&self, from: &[Dim], to: &[Dim]) -> Option<Self> {
        let mut strides = vec![Dim::ZERO; to.len()];
        let mut end = to.len();
        for (index, Run { size, stride }) in
            collapse(from, &self.strides).into_iter().enumerate().rev()
        {
            // The graph guards the total, so the outermost run takes whatever is left.
            let start = match index {
                0 => 0,
                _ => (0..end).rev().find(|start| Dim::product(&to[*start..end]) == size)?,
            };
            spread(&mut strides[start..end], &to[start..end], stride);
            end = start;
        }
        Some(Self { offset: self.offset.clone(), strides })
    }
}

fn spread(strides: &mut [Dim], sizes: &[Dim], mut step: Dim) {
    for (stride, size) in strides.iter_mut().zip(sizes).rev().filter(|(_, size)| **size != 1) {
        *stride = step.clone();
        step = step * size;
    }
}

/// Neighbouring axes that one stride steps through.
#[derive(Clone)]
pub(crate) struct Run {
    pub size: Dim,
    pub stride: Dim,
}

/// The axes as the fewest runs, outermost first.
pub(crate) fn collapse(sizes: &[Dim], strides: &[Dim]) -> Vec<Run> {
    let mut runs: Vec<Run> = Vec::new();
    for (size, stride) in sizes.iter().zip(strides).filter(|(size, _)| **size != 1) {
        match runs.last_mut() {
            Some(run) if run.stride == stride * size => {
                *run = Run { size: &run.size * size, stride: stride.clone() }
            }
            _ => runs.push(Run { size: size.clone(), stride: stride.clone() }),
        }
    }
    runs
}

/// Whether the innermost run of the axes is of adjacent elements.
pub(crate) fn ends_adjacent(sizes: &[Dim], strides: &[Dim]) -> bool {
    collapse(sizes, strides).last().is_some_and(|run| run.stride == 1)
}

/// The one stride that steps through all of the axes, if there is one.
pub(crate) fn single_stride(sizes: &[Dim], strides: &[Dim]) -> Option<Dim> {
    match &collapse(sizes, strides)[..] {
        [] => Some(Dim::ZERO),
        [run] => Some(run.stride.clone()),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn dims<const N: usize>(sizes: [i64; N]) -> Vec<Dim> {
        sizes.map(Dim::from).to_vec()
    }

    #[test]
    fn reshapes_only_within_runs() {
        let sliced = Layout { offset: 3.into(), strides: dims([100, 4, 1]) };
        let reshaped = |to: &[Dim]| sliced.reshaped(&dims([2, 3, 4]), to).map(|x| x.strides);
        assert_eq!(reshaped(&dims([2, 1, 6, 2])), Some(dims([100, 0, 2, 1])));
        assert_eq!(reshaped(&dims([6, 4])), None);
    }
}

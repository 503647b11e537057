//! Lists of axes, which may not be known until a run.
//!
//! Everything here is arithmetic on sizes. For constant axes it folds to plain numbers, so one path
//! serves both.

use streamloom_graph::{Builder, Dim, MAX_RANK};

use crate::{Result, invalid, unsupported};

/// Distinct axes of a tensor.
pub(crate) struct Axes {
    /// Each is from 0 to `rank` - 1.
    listed: Vec<Dim>,
    rank: usize,
}

fn sum(terms: impl Iterator<Item = Dim>) -> Dim {
    terms.fold(Dim::ZERO, |sum, term| sum + term)
}

impl Axes {
    /// Negative axes count from the end.
    pub fn new(g: &mut Builder, given: &[Dim], rank: usize) -> Result<Self> {
        if rank > MAX_RANK {
            unsupported!("rank {rank} is over the limit of {MAX_RANK}");
        }
        if given.len() > rank {
            invalid!("a tensor of rank {rank} does not have {} axes", given.len());
        }
        let rank_dim = Dim::from(rank);
        let mut listed = Vec::new();
        for axis in given {
            if let Some(axis) = axis.constant() {
                crate::node::axis(axis, rank)?;
            }
            let bounded = axis.minimum(&rank_dim - 1).maximum(&rank_dim * -1);
            g.require_equal(axis, &bounded, "an axis must be one that the tensor has")?;
            let axis = &bounded + bounded.is_less(0) * rank;
            for earlier in &listed {
                g.require_equal(&axis.is_equal(earlier), &Dim::ZERO, "no axis may be given twice")?;
            }
            listed.push(g.abbreviate(axis));
        }
        Ok(Self { listed, rank })
    }

    /// The first `count` axes.
    pub fn first(g: &mut Builder, count: usize, rank: usize) -> Result<Self> {
        Self::new(g, &(0..count).map(Dim::from).collect::<Vec<_>>(), rank)
    }

    pub fn len(&self) -> usize {
        self.listed.len()
    }

    /// For each axis of the tensor, 1 if it is listed and otherwise 0.
    pub fn flags(&self, g: &mut Builder) -> Vec<Dim> {
        self.spread(g, &vec![Dim::ONE; self.len()], 0)
    }

    /// For each axis of the tensor, the one of `values` that goes with it, or else `default`.
    pub fn spread(&self, g: &mut Builder, values: &[Dim], default: i64) -> Vec<Dim> {
        let of_axis = |axis: usize| {
            self.listed.iter().zip(values).fold(Dim::from(default), |otherwise, (listed, value)| {
                let hit = g.abbreviate(listed.is_equal(axis));
                g.abbreviate(hit.select(value, otherwise))
            })
        };
        (0..self.rank).map(of_axis).collect()
    }

    /// `shape` without these axes.
    pub fn remove(&self, g: &mut Builder, shape: &[Dim]) -> Vec<Dim> {
        let places = self.places(g);
        let size = |place: usize| {
            let choices = places.iter().zip(shape);
            choices.fold(Dim::ONE, |other, (it, size)| {
                g.abbreviate(it.is_equal(place).select(size, other))
            })
        };
        (0..self.rank - self.len()).map(size).collect()
    }

    /// `shape` with an axis of size 1 put at each of these.
    pub fn insert(&self, g: &mut Builder, shape: &[Dim]) -> Vec<Dim> {
        let places = self.places(g);
        let size = |place: &Dim| {
            let choices = shape.iter().enumerate();
            choices.fold(Dim::ONE, |other, (at, size)| {
                g.abbreviate(place.is_equal(at).select(size, other))
            })
        };
        places.iter().map(size).collect()
    }

    /// Each axis's position among those that are not listed, or -1 if it is listed.
    fn places(&self, g: &mut Builder) -> Vec<Dim> {
        let flags = self.flags(g);
        (0..self.rank)
            .map(|axis| {
                g.abbreviate(
                    flags[axis].select(-1, Dim::from(axis) - sum(flags[..axis].iter().cloned())),
                )
            })
            .collect()
    }
}

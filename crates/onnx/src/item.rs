//! What a name in a model stands for: a tensor, a sequence of them, or an optional that is absent.
//!
//! A graph has only tensors. Where the length of a sequence is a constant, it is a list of them and
//! costs nothing. Otherwise, and across the edge of a branch or loop, it is packed into two.

use std::collections::BTreeMap;
use std::fmt;

use streamloom_graph::{Builder, DType, Dim, MAX_RANK, Tensor, Value};

use crate::{Result, invalid, unsupported};

#[derive(Clone)]
#[allow(clippy::large_enum_variant, reason = "few are alive at a time")]
pub(crate) enum Item {
    Tensor(Value),
    List(DType, Vec<Value>),
    Packed(Packed),
    Absent,
}

/// Values by their names in the file.
pub(crate) type Names = BTreeMap<String, Item>;

/// A sequence whose length is not a constant.
#[derive(Clone, Copy)]
pub(crate) struct Packed {
    /// The elements of all its tensors, one after another.
    pub data: Value,
    /// A row of [`MAX_RANK`] int32 sizes for each tensor, filled up with ones.
    pub shapes: Value,
    /// Nothing while no tensor has been seen.
    pub like: Option<Like>,
}

/// What all the tensors of a sequence have in common.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Like {
    pub rank: usize,
    /// The sizes that are constants.
    pub sizes: [Option<i64>; MAX_RANK],
}

impl Like {
    pub fn of(shape: &[Dim]) -> Self {
        Self { rank: shape.len(), sizes: std::array::from_fn(|axis| shape.get(axis)?.constant()) }
    }

    /// What holds for the tensors of two sequences.
    pub fn common(a: Option<Self>, b: Option<Self>) -> Result<Option<Self>> {
        let (Some(a), Some(b)) = (a, b) else { return Ok(a.or(b)) };
        if a.rank != b.rank {
            let ranks = format!("rank {} and rank {}", a.rank, b.rank);
            unsupported!("a sequence whose length can vary cannot hold tensors of {ranks}");
        }
        let size = |axis: usize| a.sizes[axis].filter(|_| a.sizes[axis] == b.sizes[axis]);
        Ok(Some(Self { rank: a.rank, sizes: std::array::from_fn(size) }))
    }
}

impl fmt::Display for Item {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Tensor(_) => "a tensor",
            Self::List(..) | Self::Packed(_) => "a sequence",
            Self::Absent => "an optional that is absent",
        })
    }
}

impl Item {
    pub fn tensor(&self) -> Option<Value> {
        if let Self::Tensor(value) = self { Some(*value) } else { None }
    }

    /// A sequence in its packed form.
    pub fn packed(&self, g: &mut Builder) -> Result<Packed> {
        match self {
            Self::List(dtype, values) => Packed::of(g, *dtype, values),
            Self::Packed(packed) => Ok(*packed),
            _ => invalid!("it takes a sequence, not {self}"),
        }
    }

    /// The same item, with `change` done to each tensor in it.
    pub fn map(&self, mut change: impl FnMut(Value) -> Result<Value>) -> Result<Self> {
        Ok(match self {
            Self::Tensor(value) => Self::Tensor(change(*value)?),
            Self::List(dtype, values) => {
                Self::List(*dtype, values.iter().copied().map(change).collect::<Result<_>>()?)
            }
            Self::Packed(packed) => Self::Packed(Packed {
                data: change(packed.data)?,
                shapes: change(packed.shapes)?,
                like: packed.like,
            }),
            Self::Absent => Self::Absent,
        })
    }
}

impl Packed {
    pub fn of(g: &mut Builder, dtype: DType, values: &[Value]) -> Result<Self> {
        let mut data = vec![g.constant(Tensor::from_bytes(dtype, vec![0], &[])?)?];
        let mut shapes =
            vec![g.constant(Tensor::from_bytes(DType::I32, vec![0, MAX_RANK], &[])?)?];
        let mut like = None;
        for value in values {
            let shape = g.shape(*value).to_vec();
            like = Like::common(like, Some(Like::of(&shape)))?;
            data.push(g.reshape(*value, [Dim::product(&shape)])?);
            shapes.push(shape_row(g, &shape)?);
        }
        Ok(Self { data: g.concat(&data, 0)?, shapes: g.concat(&shapes, 0)?, like })
    }

    pub fn len(&self, g: &Builder) -> Dim {
        g.shape(self.shapes)[0].clone()
    }
}

/// `shape` as a row of [`Packed::shapes`].
pub(crate) fn shape_row(g: &mut Builder, shape: &[Dim]) -> Result<Value> {
    let mut sizes = shape.to_vec();
    sizes.resize(MAX_RANK, Dim::ONE);
    let row = g.dims(&sizes)?;
    let row = g.cast(row, DType::I32)?;
    Ok(g.reshape(row, [1, MAX_RANK])?)
}

/// How items cross the edge of a branch or loop, which takes and gives only tensors.
#[derive(Clone, PartialEq)]
pub(crate) struct Crossing(Vec<Kind>);

#[derive(Clone, PartialEq)]
enum Kind {
    Tensor,
    Sequence(Option<Box<Like>>),
    Absent,
}

impl Crossing {
    /// The tensors that carry `items`, and how to get those back.
    pub fn of(g: &mut Builder, items: &[Item]) -> Result<(Vec<Value>, Self)> {
        let mut values = Vec::new();
        let mut kinds = Vec::new();
        for item in items {
            kinds.push(match item {
                Item::Tensor(value) => {
                    values.push(*value);
                    Kind::Tensor
                }
                Item::Absent => Kind::Absent,
                sequence => {
                    let packed = sequence.packed(g)?;
                    values.extend([packed.data, packed.shapes]);
                    Kind::Sequence(packed.like.map(Box::new))
                }
            });
        }
        Ok((values, Self(kinds)))
    }

    /// What serves for both: two branches, or a loop's state before and after a trip. Either may go on
    /// beyond the other.
    pub fn merged(&self, other: &Self) -> Result<Self> {
        let mut kinds = if self.0.len() > other.0.len() { &self.0 } else { &other.0 }.clone();
        for (position, pair) in self.0.iter().zip(&other.0).enumerate() {
            kinds[position] = match pair {
                (Kind::Sequence(a), Kind::Sequence(b)) => {
                    let like = Like::common(a.as_deref().copied(), b.as_deref().copied())?;
                    Kind::Sequence(like.map(Box::new))
                }
                (a, b) if a == b => a.clone(),
                (Kind::Absent, _) | (_, Kind::Absent) => {
                    unsupported!("whether an optional is there cannot depend on a branch or loop")
                }
                _ => invalid!("a value is a tensor in one case and a sequence in another"),
            };
        }
        Ok(Self(kinds))
    }

    /// For a loop's state, to which a trip may add a tensor of other sizes.
    pub fn with_any_sizes(mut self) -> Self {
        for kind in &mut self.0 {
            if let Kind::Sequence(Some(like)) = kind {
                like.sizes = [None; MAX_RANK];
            }
        }
        self
    }

    /// The items that `values` carry.
    pub fn items(&self, values: &[Value]) -> Vec<Item> {
        let mut values = values.iter().copied();
        let item = |kind: &Kind| {
            Some(match kind {
                Kind::Tensor => Item::Tensor(values.next()?),
                Kind::Sequence(like) => {
                    let like = like.as_deref().copied();
                    Item::Packed(Packed { data: values.next()?, shapes: values.next()?, like })
                }
                Kind::Absent => Item::Absent,
            })
        };
        self.0.iter().map_while(item).collect()
    }
}

/// The tensors that `items` must all be.
pub(crate) fn tensors(items: &[Item], what: &str) -> Result<Vec<Value>> {
    let tensor = |item: &Item| match item.tensor() {
        Some(value) => Ok(value),
        None => invalid!("{what} must be tensors, but one is {item}"),
    };
    items.iter().map(tensor).collect()
}

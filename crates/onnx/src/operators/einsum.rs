//! Einsum, as one matrix product for each operand after the first.

use streamloom_graph::{Builder, Dim, IndexMap, Reduction, Value};

use super::table::{Table, operator};
use crate::attributes::required;
use crate::node::Node;
use crate::{Result, invalid};

pub(super) const TABLE: Table = &[operator("Einsum", einsum)];

/// What an equation calls an axis.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Label {
    /// One that an ellipsis stands for, counted backwards from -1.
    Unnamed(isize),
    Letter(char),
}

/// A tensor with a distinct label for each axis.
struct Labelled {
    value: Value,
    labels: Vec<Label>,
}

/// The labels of one term of an equation, whose ellipsis stands for `unnamed(letters)` axes.
fn parse(term: &str, unnamed: impl FnOnce(usize) -> usize) -> Result<Vec<Label>> {
    let (before, after, count) = match term.split_once("...") {
        Some((before, after)) => (before, after, unnamed(before.len() + after.len())),
        None => (term, "", 0),
    };
    if !before.chars().chain(after.chars()).all(|it| it.is_ascii_alphabetic()) {
        invalid!("`{term}` must consist of letters and at most one ellipsis");
    }
    let unnamed = (-(count as isize)..0).map(Label::Unnamed);
    Ok(before
        .chars()
        .map(Label::Letter)
        .chain(unnamed)
        .chain(after.chars().map(Label::Letter))
        .collect())
}

/// The labels of each input, whose `ranks` are given, and those of the output.
fn parse_equation(equation: &str, ranks: &[usize]) -> Result<(Vec<Vec<Label>>, Vec<Label>)> {
    let equation = equation.replace(char::is_whitespace, "");
    let (left, right) = equation.split_once("->").unzip();
    let terms: Vec<&str> = left.unwrap_or(&equation).split(',').collect();
    if terms.len() != ranks.len() {
        invalid!("`{equation}` has {} terms for {} inputs", terms.len(), ranks.len());
    }
    let mut inputs = Vec::new();
    for (term, rank) in terms.into_iter().zip(ranks) {
        let labels = parse(term, |letters| rank.saturating_sub(letters))?;
        if labels.len() != *rank {
            invalid!("`{term}` does not suit a tensor of rank {rank}");
        }
        inputs.push(labels);
    }
    let mut all = inputs.concat();
    all.sort();
    let is_unnamed = |label: &Label| matches!(label, Label::Unnamed(_));
    let groups = all.chunk_by(Label::eq);
    let Some(right) = right else {
        let kept = groups.filter(|group| group.len() == 1 || is_unnamed(&group[0]));
        return Ok((inputs, kept.map(|group| group[0]).collect()));
    };
    let output = parse(right, |_| groups.filter(|group| is_unnamed(&group[0])).count())?;
    if (0..output.len()).any(|at| !all.contains(&output[at]) || output[..at].contains(&output[at]))
    {
        invalid!("each letter of `{right}` must be one of the inputs', and appear once");
    }
    Ok((inputs, output))
}

impl Labelled {
    /// Takes the diagonal of axes that share a label. Leaves out axes of size 1, which broadcast.
    fn new(g: &mut Builder, x: Value, given: &[Label]) -> Result<Self> {
        let sizes = g.shape(x).to_vec();
        let mut labels = Vec::new();
        let mut shape = Vec::<Dim>::new();
        let mut value = x;
        for (axis, label) in given.iter().enumerate() {
            let twin = labels.iter().position(|other| other == label);
            match twin {
                Some(twin) => {
                    let purpose = "axes with one letter must have one size";
                    g.require_equal(&shape[twin], &sizes[axis], purpose)?;
                    value = diagonal(g, value, twin, labels.len())?;
                }
                None => {
                    labels.push(*label);
                    shape.push(sizes[axis].clone());
                }
            }
        }
        let (labels, shape): (Vec<_>, Vec<_>) =
            labels.into_iter().zip(shape).filter(|(_, size)| *size != 1).unzip();
        Ok(Self { value: g.reshape(value, shape)?, labels })
    }

    fn sizes(&self, g: &Builder, labels: &[Label]) -> Vec<Dim> {
        let size = |label| self.axis(label).map_or(Dim::ONE, |it| g.shape(self.value)[it].clone());
        labels.iter().map(size).collect()
    }

    fn axis(&self, label: &Label) -> Option<usize> {
        self.labels.iter().position(|own| own == label)
    }

    /// The tensor with these axes: others are summed away, and those that it lacks have size 1.
    fn arranged(&self, g: &mut Builder, labels: &[Label]) -> Result<Value> {
        let rank = self.labels.len();
        let summed: Vec<usize> =
            (0..rank).filter(|axis| !labels.contains(&self.labels[*axis])).collect();
        let sum = g.reduce(self.value, Reduction::Sum, &summed)?;
        let shape = self.sizes(g, labels);
        Ok(g.view(sum, IndexMap::along(&shape, rank, |axis| self.axis(&labels[axis])), shape)?)
    }

    /// The product, summed over every label that is not `needed` later.
    fn times(&self, g: &mut Builder, other: &Self, needed: &[Label]) -> Result<Self> {
        let (shared, own): (Vec<Label>, Vec<Label>) =
            self.labels.iter().partition(|label| other.labels.contains(label));
        for (a, b) in self.sizes(g, &shared).iter().zip(&other.sizes(g, &shared)) {
            g.require_equal(a, b, "axes with one letter must have one size")?;
        }
        let (batch, inner): (Vec<Label>, Vec<Label>) =
            shared.iter().partition(|label| needed.contains(label));
        let [rows, columns] = [&own, &other.labels].map(|labels| {
            let kept = labels.iter().filter(|it| needed.contains(it) && !shared.contains(it));
            kept.copied().collect::<Vec<_>>()
        });
        let labels = [&batch[..], &rows, &columns].concat();
        if inner.is_empty() {
            let factors = [self.arranged(g, &labels)?, other.arranged(g, &labels)?];
            return Ok(Self { value: g.map(factors, |[a, b]| a * b)?, labels });
        }
        let mut matrices = |operand: &Self, axes: [&[Label]; 2]| -> Result<Value> {
            let x = operand.arranged(g, &[&batch, axes[0], axes[1]].concat())?;
            let merged = axes.map(|labels| Dim::product(&operand.sizes(g, labels)));
            Ok(g.reshape(x, [&operand.sizes(g, &batch)[..], &merged].concat())?)
        };
        let a = matrices(self, [&rows, &inner])?;
        let b = matrices(other, [&inner, &columns])?;
        let product = g.matmul(a, b)?;
        let shape = [self.sizes(g, &batch), self.sizes(g, &rows), other.sizes(g, &columns)];
        Ok(Self { value: g.reshape(product, shape.concat())?, labels })
    }
}

/// The elements whose coordinates along `first` and the later axis `second` are equal, without `second`.
fn diagonal(g: &mut Builder, x: Value, first: usize, second: usize) -> Result<Value> {
    // No axis of a view moves along two, so they are merged, and one step covers a row and a column.
    let shape = g.shape(x).to_vec();
    let others: Vec<usize> = (0..shape.len()).filter(|it| ![first, second].contains(it)).collect();
    let x = g.transpose(x, &[&others[..], &[first, second]].concat())?;
    let merged = others.iter().map(|axis| shape[*axis].clone());
    let x = g.reshape(x, merged.chain([&shape[first] * &shape[second]]))?;
    let kept = [&shape[..second], &shape[second + 1..]].concat();
    let map = IndexMap::new(&kept, vec![Dim::ZERO; kept.len()], |axis| match axis == first {
        true => Some((others.len(), &shape[first] + 1)),
        false => Some((axis - usize::from(axis > first), Dim::ONE)),
    });
    Ok(g.view(x, map, kept)?)
}

fn einsum(n: &mut Node) -> Result<Vec<Value>> {
    let inputs = n.all_inputs()?;
    let equation = required("equation", n.attributes.string("equation")?)?;
    let ranks: Vec<usize> = inputs.iter().map(|x| n.g.shape(*x).len()).collect();
    let (labels, output) = parse_equation(&equation, &ranks)?;
    let operands = inputs.iter().zip(&labels).map(|(x, labels)| Labelled::new(n.g, *x, labels));
    let mut rest = operands.collect::<Result<Vec<_>>>()?;
    let mut product = rest.remove(0);
    while !rest.is_empty() {
        // An outer product is put off for as long as possible.
        let shares = |other: &Labelled| other.labels.iter().any(|it| product.labels.contains(it));
        let next = rest.remove(rest.iter().position(shares).unwrap_or(0));
        let mut needed: Vec<Label> =
            rest.iter().flat_map(|it| &it.labels).chain(&output).copied().collect();
        needed.sort();
        needed.dedup();
        product = product.times(n.g, &next, &needed)?;
    }
    Ok(vec![product.arranged(n.g, &output)?])
}

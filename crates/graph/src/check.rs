//! Finds nodes that do not fit their inputs. The builder makes none, but a pass can add any primitive.

use crate::{DType, Dim, Error, Formula, Graph, IndexMap, Node, Op, Regions, Result, Term};

/// Whether two shapes can be the same. Sizes with symbols may be equal only by a guard, which a part cut
/// from a graph does not have, so only constants tell shapes apart.
pub(crate) fn may_be_equal(a: &[Dim], b: &[Dim]) -> bool {
    let differ = |(a, b): (&Dim, &Dim)| a.constant().zip(b.constant()).is_some_and(|(a, b)| a != b);
    a.len() == b.len() && !a.iter().zip(b).any(differ)
}

impl Graph {
    /// Checks that each node follows its inputs, and has the type and shape that they give it.
    #[doc(hidden)]
    pub fn check(&self) -> Result<()> {
        for (index, node) in self.nodes.iter().enumerate() {
            let earlier = node.inputs.iter().map(|input| self.nodes[..index].get(input.0));
            let inputs: Option<Vec<&Node>> = earlier.collect();
            let fault = match inputs {
                Some(inputs) if fits(node, &inputs) => continue,
                Some(inputs) => {
                    let types: Vec<String> = inputs.iter().map(|it| it.show_type()).collect();
                    format!(
                        "is {}, and does not fit its inputs: {}",
                        node.show_type(),
                        types.join(", ")
                    )
                }
                None => "comes before one of its inputs".into(),
            };
            return Err(Error::Invalid(format!("a pass made node `{}`, which {fault}", node.name)));
        }
        Ok(())
    }
}

fn fits(node: &Node, inputs: &[&Node]) -> bool {
    let shape = &node.shape[..];
    let has_shape = |expected: &[Dim]| may_be_equal(expected, shape);
    let has_type = |input: &Node| input.dtype == node.dtype;
    let is_factor = |input: &Node| match input.dtype {
        DType::F16 | DType::BF16 if node.dtype == DType::F32 => true,
        DType::U8 | DType::I8 if node.dtype == DType::I32 => true,
        _ => has_type(input),
    };
    let reaches =
        |map: &IndexMap, input: &Node| has_type(input) && map.start().len() == input.shape.len();
    match (&node.op, inputs) {
        (Op::Input(_) | Op::Variable(_) | Op::Dims(_), []) => true,
        (Op::Iota, []) => shape.len() == 1,
        (Op::Constant(bytes), []) => {
            Dim::product(shape) * node.dtype.size() == Dim::from(bytes.len())
        }
        (Op::View(map), [x]) => reaches(map, x),
        (Op::Reshape, [x]) => {
            has_type(x) && may_be_equal(&[Dim::product(&x.shape)], &[Dim::product(shape)])
        }
        (Op::Map { formula, result }, _) => {
            inputs.iter().all(|input| has_shape(&input.shape))
                && formula.dtype(*result) == node.dtype
                && reads(formula, inputs)
        }
        (Op::Concat(axis), [_, ..]) if *axis < shape.len() => {
            let is_part = |part: &&Node| {
                has_type(part)
                    && part.shape.len() == shape.len()
                    && has_shape(&with(&part.shape, *axis, &shape[*axis]))
            };
            let sum = |total: i64, part: &&Node| total.checked_add(part.shape[*axis].constant()?);
            inputs.iter().all(is_part)
                && inputs
                    .iter()
                    .try_fold(0, sum)
                    .is_none_or(|len| has_shape(&with(shape, *axis, &len.into())))
        }
        (Op::Gather { map, .. }, [data, indices]) => {
            reaches(map, data) && has_shape(&indices.shape)
        }
        (Op::Reduce { axes, .. }, [x]) => {
            let size = |(axis, size): (usize, &Dim)| {
                if axes.contains(&axis) { Dim::ONE } else { size.clone() }
            };
            has_type(x) && has_shape(&x.shape.iter().enumerate().map(size).collect::<Vec<_>>())
        }
        (Op::MatMul, [a, b])
            if let (Some(rows), Some(depth)) = (shape.len().checked_sub(2), a.shape.last()) =>
        {
            is_factor(a)
                && is_factor(b)
                && may_be_equal(&a.shape, &with(shape, rows + 1, depth))
                && may_be_equal(&b.shape, &with(shape, rows, depth))
        }
        (Op::CodedMatMul(coding), [a, codes, per_block @ ..])
            if let ([.., _, lines], Some(depth)) = (shape, a.shape.last()) =>
        {
            let is_matrix = |it: &Node, len| may_be_equal(&it.shape, &[lines.clone(), len]);
            is_factor(a)
                && may_be_equal(&a.shape, &with(shape, shape.len() - 1, depth))
                && coding.has_kernels()
                && codes.dtype == DType::U8
                && is_matrix(codes, coding.bytes(depth))
                && matches!(per_block.len(), 1 | 2)
                && per_block.iter().all(|it| is_matrix(it, coding.blocks(depth)))
        }
        (Op::Panels(_), [x, weights, ..]) => {
            is_factor(x) && x.shape.len() == shape.len() && weights.shape.len() == 2
        }
        (Op::Conv { windows, .. }, [_, _, _])
        | (Op::Conv { windows, .. } | Op::Winograd(windows), [_, _])
        | (Op::Pool { windows, .. }, [_]) => {
            inputs.iter().all(|input| is_factor(input))
                && inputs[0].shape.len() == windows.len() + 2
                && shape.len() == windows.len() + 2
        }
        (Op::Attention(_), [_, _, _, ..]) => inputs[..3].iter().all(|input| is_factor(input)),
        (Op::Argsort { .. }, [keys]) => {
            keys.shape.len() == 3 && shape.len() == 2 && shape[0] == keys.shape[0]
        }
        (Op::Suppress, [edges, candidates, _, _]) => {
            edges.shape.len() == 3 && has_shape(&candidates.shape)
        }
        (Op::Regions(_), [images, owners, down, across])
            if let [boxes, rows, columns, _] = shape =>
        {
            let is_table = |it: &Node, bins: &Dim| {
                has_type(it)
                    && may_be_equal(
                        &it.shape,
                        &[boxes.clone(), bins.clone(), Regions::NUMBERS.into()],
                    )
            };
            has_type(images)
                && images.shape.len() == 4
                && owners.dtype == DType::I32
                && is_table(down, rows)
                && is_table(across, columns)
        }
        (Op::Scan(_), [x]) | (Op::Scatter(_), [x, _, _, _]) => has_type(x) && has_shape(&x.shape),
        (Op::Call(_) | Op::Control(_), _) | (Op::Output(_) | Op::Read(_), [_]) => true,
        _ => false,
    }
}

/// Whether the terms of `formula` have types that suit them, and its leaves those of the `inputs`.
fn reads(formula: &Formula<usize>, inputs: &[&Node]) -> bool {
    let is_right = |(term, dtype): &(Term<usize>, DType)| match term {
        Term::Leaf(position) => inputs.get(*position).is_some_and(|input| input.dtype == *dtype),
        _ => true,
    };
    formula.terms().iter().all(is_right) && formula.check().is_ok()
}

/// `shape` with another size along `axis`.
fn with(shape: &[Dim], axis: usize, size: &Dim) -> Vec<Dim> {
    let mut shape = shape.to_vec();
    shape[axis] = size.clone();
    shape
}

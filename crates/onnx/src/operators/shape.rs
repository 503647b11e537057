//! Operators that read or change a shape.

use streamloom_graph::{Dim, Value};

use super::table::{Table, operator};
use crate::attributes::required;
use crate::axes::Axes;
use crate::node::{Node, axis};
use crate::{Result, invalid};

pub(super) const TABLE: Table = &[
    operator("DepthToSpace", depth_to_space).own_types(),
    operator("Expand", expand).own_types(),
    operator("Flatten", flatten).own_types(),
    operator("Reshape", reshape).own_types().since(5),
    operator("Shape", shape).own_types(),
    operator("Size", size).own_types(),
    operator("SpaceToDepth", space_to_depth).own_types(),
    operator("Squeeze", squeeze).own_types(),
    operator("Tile", tile).own_types().since(6),
    operator("Transpose", transpose).own_types(),
    operator("Unsqueeze", unsqueeze).own_types(),
];

/// The sizes of the input, which is a batch of images, and the side of a block.
fn blocks(n: &mut Node) -> Result<([Dim; 4], Dim)> {
    let Ok(sizes) = n.shape(n.input(0)?).try_into() else { invalid!("its input must have 4 axes") };
    match required("blocksize", n.attributes.int("blocksize")?)? {
        side @ 1..=0x7fff => Ok((sizes, side.into())),
        side => invalid!("`blocksize` cannot be {side}"),
    }
}

fn depth_to_space(n: &mut Node) -> Result<Vec<Value>> {
    let ([batch, depth, height, width], side) = blocks(n)?;
    let channels = depth.floor_div(&side * &side);
    n.g.require_equal(&depth, &(&channels * &side * &side), "the channels must fill whole blocks")?;
    let ([a, b, c], order) = match n.attributes.string("mode")?.as_deref() {
        None | Some("DCR") => ([&side, &side, &channels], [0, 3, 4, 1, 5, 2]),
        Some("CRD") => ([&channels, &side, &side], [0, 1, 4, 2, 5, 3]),
        Some(other) => invalid!("there is no mode `{other}`"),
    };
    let x = n.g.reshape(n.input(0)?, [&batch, a, b, c, &height, &width])?;
    let x = n.g.transpose(x, &order)?;
    Ok(vec![n.g.reshape(x, [batch, channels, height * &side, width * &side])?])
}

fn space_to_depth(n: &mut Node) -> Result<Vec<Value>> {
    let ([batch, channels, height, width], side) = blocks(n)?;
    let rows = height.floor_div(&side);
    let columns = width.floor_div(&side);
    for (size, count) in [(&height, &rows), (&width, &columns)] {
        n.g.require_equal(size, &(count * &side), "the image must consist of whole blocks")?;
    }
    let x = n.g.reshape(n.input(0)?, [&batch, &channels, &rows, &side, &columns, &side])?;
    let x = n.g.transpose(x, &[0, 3, 5, 1, 2, 4])?;
    Ok(vec![n.g.reshape(x, [batch, channels * &side * &side, rows, columns])?])
}

fn expand(n: &mut Node) -> Result<Vec<Value>> {
    let x = n.input(0)?;
    let from = n.shape(x);
    let mut wanted = n.required_sizes(1, "sizes")?;
    // A size that is not a constant may turn out to be 1, and then leaves the input's as it is.
    for (size, own) in wanted.iter_mut().rev().zip(from.iter().rev()) {
        if size.constant().is_none() && *own != 1 && n.g.assume_absorbs(own, size)? {
            *size = own.clone();
        }
    }
    let shape = n.g.broadcast_shape(&[from, wanted])?;
    Ok(vec![n.g.broadcast(x, &shape)?])
}

fn flatten(n: &mut Node) -> Result<Vec<Value>> {
    let x = n.input(0)?;
    let shape = n.shape(x);
    let at = match n.attributes.int("axis")?.unwrap_or(1) {
        end if end == shape.len() as i64 => shape.len(),
        other => axis(other, shape.len())?,
    };
    Ok(vec![n.g.reshape(x, [&shape[..at], &shape[at..]].map(Dim::product))?])
}

fn reshape(n: &mut Node) -> Result<Vec<Value>> {
    let x = n.input(0)?;
    let from = n.shape(x);
    let mut shape = n.required_sizes(1, "sizes")?;
    let copies_zeros = !n.attributes.flag("allowzero", false)?;
    let may_be_negative = |size: &Dim| !Dim::ZERO.always_at_most(size);
    for (size, old) in shape.iter_mut().zip(&from).filter(|(size, old)| copies_zeros && size != old)
    {
        // Were it 0 in some run, it would mean `old` there. Ruling that out keeps the size simple.
        let purpose = "a computed size of a reshape cannot be 0";
        let is_simple = size.constant().is_none()
            && !may_be_negative(size)
            && n.g.assume_equal(&size.is_less(old.minimum(1)), &Dim::ZERO, purpose)?;
        if !is_simple {
            *size = n.g.abbreviate(size.is_equal(0).select(old, &*size));
        }
    }
    let unknown: Vec<Dim> = shape.iter().map(|size| n.g.abbreviate(size.is_equal(-1))).collect();
    let count = unknown.iter().fold(Dim::ZERO, |count, flag| count + flag);
    if count != 0 {
        n.g.require_at_most(&count, &Dim::ONE, "only one size of a reshape may be -1")?;
        let known: Vec<Dim> = shape
            .iter()
            .zip(&unknown)
            .map(|(size, flag)| n.g.abbreviate(flag.select(1, size)))
            .collect();
        let known = n.g.abbreviate(Dim::product(&known));
        if count == 1 && known == 0 {
            invalid!("the size -1 cannot be worked out beside a size of 0");
        }
        let rest = Dim::product(&from).floor_div(if count == 1 { known } else { known.maximum(1) });
        let rest = n.g.abbreviate(rest);
        shape
            .iter_mut()
            .zip(&unknown)
            .for_each(|(size, flag)| *size = n.g.abbreviate(flag.select(&rest, &*size)));
    }
    Ok(vec![n.g.reshape(x, shape)?])
}

fn shape(n: &mut Node) -> Result<Vec<Value>> {
    let shape = n.shape(n.input(0)?);
    let rank = shape.len() as i64;
    let place = |at: i64| (if at < 0 { at + rank } else { at }).clamp(0, rank) as usize;
    let start = n.attributes.int("start")?.map_or(0, place);
    let end = n.attributes.int("end")?.map_or(shape.len(), place);
    Ok(vec![n.g.dims(&shape[start..end.max(start)])?])
}

fn size(n: &mut Node) -> Result<Vec<Value>> {
    let count = n.g.dims(&[Dim::product(&n.shape(n.input(0)?))])?;
    Ok(vec![n.g.reshape(count, [0; 0])?])
}

fn squeeze(n: &mut Node) -> Result<Vec<Value>> {
    let x = n.input(0)?;
    let shape = n.shape(x);
    let Some(axes) = n.axes(13, 1, shape.len())?.filter(|axes| axes.len() > 0) else {
        let purpose = "squeezing with no axes cannot remove one whose size depends on data";
        let mut kept = Vec::new();
        for size in &shape {
            n.context.has_guessed |= size.constant().is_none();
            if !n.g.decide(&size.is_equal(1), false, purpose)? {
                kept.push(size);
            }
        }
        return Ok(vec![n.g.reshape(x, kept)?]);
    };
    for (flag, size) in axes.flags(n.g).iter().zip(&shape) {
        n.g.require_equal(&flag.select(size, 1), &Dim::ONE, "a squeezed axis must have size 1")?;
    }
    let kept = axes.remove(n.g, &shape);
    Ok(vec![n.g.reshape(x, kept)?])
}

fn unsqueeze(n: &mut Node) -> Result<Vec<Value>> {
    let x = n.input(0)?;
    let shape = n.shape(x);
    let axes = required("axes", n.list("axes", 13, 1)?)?;
    let shape = Axes::new(n.g, &axes, shape.len() + axes.len())?.insert(n.g, &shape);
    Ok(vec![n.g.reshape(x, shape)?])
}

fn tile(n: &mut Node) -> Result<Vec<Value>> {
    let mut x = n.input(0)?;
    let repeats = n.required_sizes(1, "repeats")?;
    let mut shape = n.shape(x);
    if repeats.len() != shape.len() {
        invalid!("it has {} repeats for {} axes", repeats.len(), shape.len());
    }
    let pairs = |first: &dyn Fn(&Dim) -> Dim| -> Vec<Dim> {
        repeats
            .iter()
            .zip(&shape)
            .flat_map(|(repeat, size)| {
                (*repeat != 1).then(|| first(repeat)).into_iter().chain([size.clone()])
            })
            .collect()
    };
    x = n.g.reshape(x, pairs(&|_| Dim::ONE))?;
    x = n.g.broadcast(x, &pairs(&Dim::clone))?;
    shape.iter_mut().zip(&repeats).for_each(|(size, repeat)| *size = &*size * repeat);
    Ok(vec![n.g.reshape(x, shape)?])
}

fn transpose(n: &mut Node) -> Result<Vec<Value>> {
    let x = n.input(0)?;
    let rank = n.shape(x).len();
    let order = match n.attributes.ints("perm")? {
        Some(order) => order.into_iter().map(|it| axis(it, rank)).collect::<Result<Vec<_>>>()?,
        None => (0..rank).rev().collect(),
    };
    Ok(vec![n.g.transpose(x, &order)?])
}

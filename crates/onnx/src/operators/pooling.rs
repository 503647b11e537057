//! Pooling, and its inverse.

use streamloom_graph::{Builder, DType, Dim, Reduction, Value, Window};

use super::compose::{counting, padded, part, with_unit_axes};
use super::table::{Table, operator};
use super::window::{declared, positive, spatial, unfolded, windows};
use crate::attributes::required;
use crate::node::Node;
use crate::{Result, invalid};

pub(super) const TABLE: Table = &[
    operator("AveragePool", |n| Ok(vec![window_means(n, n.input(0)?)?])),
    operator("GlobalLpPool", global_lp_pool).since(2),
    operator("LpPool", lp_pool).since(2),
    operator("MaxPool", max_pool),
    operator("MaxUnpool", max_unpool),
];

/// A window of up to this many taps is searched by one formula. So short a reduction would be mostly overhead.
const MOST_UNROLLED: usize = 9;

/// The windows as the file pads them, and with whatever more padding `ceil_mode` takes.
fn pool_windows(n: &mut Node, x: Value) -> Result<[Vec<Window>; 2]> {
    let sizes = required("kernel_shape", n.attributes.ints("kernel_shape")?)?;
    let declared = windows(n, x, &sizes)?;
    let mut extended = declared.clone();
    if n.attributes.flag("ceil_mode", false)? {
        for (window, input) in extended.iter_mut().zip(&n.shape(x)[2..]) {
            let [before, after] = &window.pads;
            // The last window is dropped if it would start in the padding at the end.
            let last = (input + before + after - window.span()).ceil_div(window.stride);
            let last = last.minimum((input + before - 1).floor_div(window.stride));
            let after = (last * window.stride + window.span() - input - before).maximum(0);
            window.pads[1] = n.g.abbreviate(after);
        }
    }
    Ok([declared, extended])
}

fn max_pool(n: &mut Node) -> Result<Vec<Value>> {
    let x = n.input(0)?;
    let column_major = n.attributes.flag("storage_order", false)?;
    let [_, windows] = pool_windows(n, x)?;
    let y = n.g.pool(x, Reduction::Max, &windows)?;
    if n.outputs < 2 {
        return Ok(vec![y]);
    }
    Ok(vec![y, positions_of_maxima(n.g, [x, y], &windows, column_major)?])
}

/// Where in all of `x` each maximum of `y` lies. Of equal elements, the first counts.
fn positions_of_maxima(
    g: &mut Builder,
    [x, y]: [Value; 2],
    windows: &[Window],
    column_major: bool,
) -> Result<Value> {
    let shape = g.shape(x).to_vec();
    let rank = windows.len();
    let image = &shape[2..];
    let area = Dim::product(&shape[2..]);
    let positions = g.iota(&area)?;
    let positions = g.reshape(positions, [&[Dim::ONE, Dim::ONE], image].concat())?;
    // The padding's position saturates to the greatest, so that it never wins.
    let taps = unfolded(g, x, windows, 0.0)?;
    let positions = unfolded(g, positions, windows, f64::INFINITY)?;
    let best = with_unit_axes(g, y, 0, rank)?;
    let hit = |g: &mut Builder, taps, positions| {
        g.map([taps, best, positions], |[x, best, at]| {
            (x.equal(best) | x.is_nan()).select(at, i64::from(i32::MAX))
        })
    };
    let count = windows.iter().fold(1, |count, it| usize::saturating_mul(count, it.size as usize));
    let first = if count <= MOST_UNROLLED {
        let mut first = None;
        for tap in 0..count {
            let taps = one_tap(g, taps, windows, tap)?;
            let positions = one_tap(g, positions, windows, tap)?;
            let own = hit(g, taps, positions)?;
            first = Some(first.map_or(Ok(own), |first| g.map([first, own], |[a, b]| a.min(b)))?);
        }
        first.expect("a window has a tap")
    } else {
        let hits = hit(g, taps, positions)?;
        g.reduce(hits, Reduction::Min, &Vec::from_iter(2 + rank..2 + 2 * rank))?
    };
    let first = g.reshape(first, g.shape(y).to_vec())?;
    let item = counting(g, &shape[0], rank + 1)?;
    let channel = counting(g, &shape[1], rank)?;
    Ok(g.map([first, item, channel], |[first, item, channel]| {
        let term = |axis: usize| {
            let coordinate = first / &Dim::product(&image[axis + 1..]) % &image[axis];
            coordinate * &Dim::product(&image[..axis])
        };
        let at = match column_major {
            true => (1..rank).fold(term(0), |sum, axis| sum + term(axis)),
            false => first,
        };
        ((item * &shape[1] + channel) * &area + at).cast(DType::I64)
    })?)
}

/// Row-major `tap` of each of the [`unfolded`] windows.
fn one_tap(g: &mut Builder, mut x: Value, windows: &[Window], mut tap: usize) -> Result<Value> {
    for (axis, window) in windows.iter().enumerate().rev() {
        x = part(g, x, 2 + windows.len() + axis, tap % window.size as usize)?;
        tap /= window.size as usize;
    }
    Ok(x)
}

/// As in the standard's tests, positions refer to the shape that the windows cover, and an
/// `output_shape` adds zeros at the ends.
fn max_unpool(n: &mut Node) -> Result<Vec<Value>> {
    let x = n.input(0)?;
    let positions = n.input(1)?;
    let sizes = required("kernel_shape", n.attributes.ints("kernel_shape")?)?;
    let inputs = spatial(n, x, sizes.len())?;
    let mut shape = n.shape(x);
    let count = Dim::product(&shape);
    for ((size, input), window) in shape[2..].iter_mut().zip(inputs).zip(declared(n, &sizes)?) {
        *size = (input - 1) * window.stride + window.span() - &window.pads[0] - &window.pads[1];
    }
    let zeros = n.filled(0.0, n.g.dtype(x), &[Dim::product(&shape)])?;
    let x = n.g.reshape(x, [&count])?;
    let positions = n.g.reshape(positions, [&count])?;
    let y = n.g.scatter(zeros, positions, x, None)?;
    let mut y = n.g.reshape(y, &shape)?;
    if let Some(wanted) = n.sizes(2, "output shape")? {
        if wanted.len() != shape.len() {
            invalid!("its output shape must have {} sizes, not {}", shape.len(), wanted.len());
        }
        for (axis, (wanted, size)) in wanted.iter().zip(&shape).enumerate() {
            n.g.require_at_most(size, wanted, "the output must hold all the windows")?;
            y = padded(n.g, y, axis, [Dim::ZERO, wanted - size], 0.0)?;
        }
    }
    Ok(vec![y])
}

pub(super) fn window_means(n: &mut Node, x: Value) -> Result<Value> {
    let [declared, mut windows] = pool_windows(n, x)?;
    let sum = n.g.pool(x, Reduction::Sum, &windows)?;

    // The divisor is the same pool over ones, laid wherever a tap counts.
    let mut counted = n.shape(x);
    counted[..2].fill(Dim::ONE);
    if n.attributes.flag("count_include_pad", false)? {
        for ((window, declared), size) in windows.iter_mut().zip(&declared).zip(&mut counted[2..]) {
            let after = window.pads[1].minimum(&declared.pads[1]);
            *size = &*size + &window.pads[0] + &after;
            window.pads = [Dim::ZERO, &window.pads[1] - after];
        }
    }
    if windows.iter().all(|window| window.pads == [0, 0]) {
        let taps = windows.iter().fold(Dim::ONE, |taps, window| taps * window.size);
        return Ok(n.g.map([sum], |[sum]| sum / &taps)?);
    }
    let ones = n.filled(1.0, n.g.dtype(x), &counted)?;
    let count = n.g.pool(ones, Reduction::Sum, &windows)?;
    Ok(n.g.map([sum, count], |[sum, count]| sum / count)?)
}

/// The norm of `x` that the attribute `p` names, over whatever `sum` adds up.
pub(super) fn p_norm(
    n: &mut Node,
    x: Value,
    sum: impl FnOnce(&mut Builder, Value) -> streamloom_graph::Result<Value>,
) -> Result<Value> {
    let p = positive(n.attributes.int("p")?.unwrap_or(2), "`p`")?;
    let powers = n.g.map([x], |[x]| match p {
        1 => x.abs(),
        2 => x * x,
        _ => x.abs().pow(f64::from(p)),
    })?;
    let sum = sum(n.g, powers)?;
    Ok(n.g.map([sum], |[sum]| match p {
        1 => sum,
        2 => sum.sqrt(),
        _ => sum.pow(1.0 / f64::from(p)),
    })?)
}

fn lp_pool(n: &mut Node) -> Result<Vec<Value>> {
    let x = n.input(0)?;
    let [_, windows] = pool_windows(n, x)?;
    Ok(vec![p_norm(n, x, |g, powers| g.pool(powers, Reduction::Sum, &windows))?])
}

fn global_lp_pool(n: &mut Node) -> Result<Vec<Value>> {
    let x = n.input(0)?;
    let axes: Vec<usize> = (2..n.shape(x).len()).collect();
    Ok(vec![p_norm(n, x, |g, powers| g.reduce(powers, Reduction::Sum, &axes))?])
}

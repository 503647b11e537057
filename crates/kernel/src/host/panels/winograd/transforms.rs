//! Winograd's transforms, on a vector of channels at a time. `N` inputs along an axis give `N - 2` results.

use streamloom_graph::winograd::{FAR, NEAR};

use super::super::super::vectors::Vectors;

/// The inputs along one axis, as the factors of the transformed weights.
#[inline(always)]
fn spread_line<V: Vectors, const N: usize>(v: V, line: [V::Floats; N]) -> [V::Floats; N] {
    let d = &line[..];
    let mut out = line;
    if N == 4 {
        let all = [v.sub(d[0], d[2]), v.add(d[1], d[2]), v.sub(d[2], d[1]), v.sub(d[1], d[3])];
        out.copy_from_slice(&all);
        return out;
    }
    let minus_sum = v.splat(-(NEAR * NEAR + FAR * FAR));
    let product = v.splat(NEAR * NEAR * FAR * FAR);
    out[0] = v.mul_add(d[0], product, v.mul_add(d[2], minus_sum, d[4]));
    out[N - 1] = v.mul_add(d[1], product, v.mul_add(d[3], minus_sum, d[5]));
    for (place, own, other) in [(1, NEAR, FAR), (3, FAR, NEAR)] {
        let minus_square = v.splat(-other * other);
        let even = v.mul_add(d[2], minus_square, d[4]);
        let odd = v.mul_add(d[1], minus_square, d[3]);
        out[place] = v.mul_add(odd, v.splat(own), even);
        out[place + 1] = v.mul_add(odd, v.splat(-own), even);
    }
    out
}

/// The results along one axis, of the products there.
#[inline(always)]
fn collect_line<V: Vectors, const N: usize, const M: usize>(
    v: V,
    line: [V::Floats; N],
) -> [V::Floats; M] {
    let m = &line[..];
    let mut out = [m[0]; M];
    let near_sum = v.add(m[1], m[2]);
    let near_difference = v.sub(m[1], m[2]);
    if N == 4 {
        out.copy_from_slice(&[v.add(m[0], near_sum), v.sub(near_difference, m[3])]);
        return out;
    }
    let far_sum = v.add(m[3], m[4]);
    let far_difference = v.sub(m[3], m[4]);
    let far_cubed = v.mul_add(far_difference, v.splat(FAR * FAR * FAR), m[5]);
    out.copy_from_slice(&[
        v.add(v.add(m[0], near_sum), far_sum),
        v.mul_add(near_difference, v.splat(NEAR), v.mul(far_difference, v.splat(FAR))),
        v.mul_add(near_sum, v.splat(NEAR * NEAR), v.mul(far_sum, v.splat(FAR * FAR))),
        v.mul_add(near_difference, v.splat(NEAR * NEAR * NEAR), far_cubed),
    ]);
    out
}

/// Transforms the tile of inputs that `read` gives by row and column, and hands each plane to `write`.
/// Both must be `#[inline(always)]`.
#[inline(always)]
pub(super) fn spread<V: Vectors, const N: usize>(
    v: V,
    read: impl Fn(usize, usize) -> V::Floats,
    write: impl Fn(usize, V::Floats),
) {
    let mut rows = [[v.splat(0.0); N]; N];
    for (row, line) in rows.iter_mut().enumerate() {
        for (column, input) in line.iter_mut().enumerate() {
            *input = read(row, column);
        }
        *line = spread_line(v, *line);
    }
    for column in 0..N {
        let mut line = rows[0];
        for (value, row) in line.iter_mut().zip(&rows) {
            *value = row[column];
        }
        for (row, value) in spread_line(v, line).into_iter().enumerate() {
            write(row * N + column, value);
        }
    }
}

/// The rows of a tile of results, of the planes of products that `read` gives. It must be `#[inline(always)]`.
#[inline(always)]
pub(super) fn collect<V: Vectors, const N: usize, const M: usize>(
    v: V,
    read: impl Fn(usize) -> V::Floats,
) -> [[V::Floats; M]; M] {
    let mut rows = [[v.splat(0.0); N]; M];
    for column in 0..N {
        let mut line = [v.splat(0.0); N];
        for (row, product) in line.iter_mut().enumerate() {
            *product = read(row * N + column);
        }
        for (row, value) in rows.iter_mut().zip(collect_line::<V, N, M>(v, line)) {
            row[column] = value;
        }
    }
    let mut results = [[v.splat(0.0); M]; M];
    for (results, row) in results.iter_mut().zip(rows) {
        *results = collect_line(v, row);
    }
    results
}

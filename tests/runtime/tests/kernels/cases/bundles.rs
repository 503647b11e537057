//! Products that share a launch with the normalisation before them and the maps after them.

use streamloom::DType;
use streamloom::graph::Dim;

use super::coded::USUAL;
use crate::case::{Case, case};
use crate::target::Target;
use crate::twin::{Form, Twin, Val, concat};

/// Multiplies by so many lines of weights.
type Product = for<'t> fn(&'t Twin, &Val<'t>, usize) -> Val<'t>;

fn plain<'t>(t: &'t Twin, x: &Val<'t>, lines: usize) -> Val<'t> {
    x.matmul(&t.weights(&[x.shape()[1], lines]))
}

fn coded<'t>(t: &'t Twin, x: &Val<'t>, lines: usize) -> Val<'t> {
    USUAL.times(t, x, DType::F32, lines)
}

fn normalized(t: &Twin, rows: Dim, depth: usize) -> Val<'_> {
    let x = t.floats([rows, depth.into()]).standardize(&[1]);
    let scale = t.weights(&[depth]);
    map!(x, scale => x * scale)
}

/// Turns each feature of `[rows, heads, width]` with the one half a head away.
fn rotated<'t>(t: &'t Twin, x: &Val<'t>) -> Val<'t> {
    let half = x.shape()[2] / 2;
    let pairs = x.unmerge(2, half);
    let partners = pairs.flip(2);
    let cos = t.floats([half]);
    let sin = t.floats([2, half]);
    map!(pairs, partners, cos, sin => pairs * cos + partners * sin).merge(2)
}

/// Three heads of queries, one of keys and one of values, of which the last two are appended to caches.
fn projections(t: &Twin, product: Product, rows: Dim, [depth, width]: [usize; 2]) {
    let all = product(t, &normalized(t, rows, depth), 5 * width).unmerge(1, width);
    rotated(t, &all.slice(1, 0, 3, 1)).output("queries");
    let keys = rotated(t, &all.slice(1, 3, 4, 1));
    concat(&[&t.floats([2, 1, width]), &keys], 0).output("keys");
    concat(&[&t.floats([2, 1, width]), &all.slice(1, 4, 5, 1)], 0).output("values");
}

fn gated(t: &Twin, product: Product, rows: Dim, [depth, lines]: [usize; 2]) {
    let x = normalized(t, rows, depth);
    let gate = product(t, &x, lines);
    let gate = map!(gate => gate * 0.125);
    let up = product(t, &x, lines);
    map!(gate, up => gate * gate.tanh() * up).output("y");
}

fn on_cuda(case: Case, count: usize) -> Case {
    case.expect(move |launches, device| {
        assert!(device.backend != "cuda" || launches.len() == count, "{} launches", launches.len());
    })
}

pub fn cases() -> Vec<Case> {
    let mut cases = Vec::new();
    for (name, product) in [("plain", plain as Product), ("coded", coded)] {
        let mut own = Vec::new();
        // Blocks of whole heads, blocks that share a head, and a depth that is cut into parts.
        for (rows, sizes) in [(1, [576, 64]), (8, [576, 80]), (2, [1536, 32])] {
            let name = format!("a rotation of {rows} rows, {sizes:?}");
            // The copies of the caches stay apart, so that a plan can leave them out.
            own.push(on_cuda(case(name, move |t| projections(t, product, rows.into(), sizes)), 3));
        }
        // In the last, the normalised rows take just as much shared memory as joining the sums does.
        for (rows, sizes) in [(1, [576, 200]), (3, [2048, 24]), (8, [256, 24])] {
            let name = format!("a gate of {rows} rows, {sizes:?}");
            own.push(on_cuda(case(name, move |t| gated(t, product, rows.into(), sizes)), 1));
        }
        own.push(own[0].clone().overlapping().within("overlapping"));
        let tuned = own[3].clone().every_alternative().within("tuned").slow();
        let tuned = tuned.only(|target, form| target == Target::Cuda && form == Form::Plain);
        let too_deep =
            case("rows too long to share", move |t| gated(t, product, 4.into(), [2048, 16]));
        own.push(on_cuda(too_deep, 2));
        let any = case("any number of rows", move |t| {
            let rows = t.symbol("rows", &[1, 20, 0, 5]);
            projections(t, product, rows.clone(), [64, 16]);
            gated(t, product, rows, [64, 40]);
        });
        let is_cuda_or_cpu = |target, form| {
            target == Target::Cuda && form == Form::Plain
                || target == Target::Cpu && form == Form::Symbolic
        };
        let own = own.into_iter().map(|it| it.only(is_cuda_or_cpu)).chain([tuned, any.symbolic()]);
        cases.extend(own.map(|it| it.within(name)));
    }
    cases
}

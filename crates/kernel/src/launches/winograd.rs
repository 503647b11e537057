//! A Winograd convolution: transforms the input, multiplies as any batch of products does, and
//! transforms back.

use streamloom_graph::{DType, Dim};

use super::Launches;
use crate::View;
use crate::problem::{Factor, Kind, Phase, Problem, Product, Winograd};

pub(super) fn add(launches: &mut Launches, problem: &Problem, winograd: &Winograd) {
    // Whole runs of 4 let the products load and store 16 bytes at a time.
    let tiles = Dim::product(&winograd.tiles()).ceil_div(4) * 4;
    let channels = &winograd.input[1];
    let filters = &winograd.output[1];
    let mut plain = |rows: &Dim, kind| {
        let shape = vec![16.into(), rows.clone(), tiles.clone()];
        let store = launches.dense(DType::F32, &shape);
        launches.plain(shape, kind, store)
    };
    let phase = |phase| Kind::Winograd(Winograd { phase, ..winograd.clone() }.into());
    let transform = plain(channels, phase(Phase::Input));
    let factor = |view: &View, depth: usize| {
        let mut strides = view.layout.strides.clone();
        let along_depth = std::mem::replace(&mut strides[depth], Dim::ZERO);
        Factor::plain(view, strides, vec![along_depth])
    };
    let a = factor(&winograd.weights, 2);
    let b = factor(&transform.store, 1);
    let product = Product::new(1..2, 2..3, vec![channels.clone()], a, b);
    let products = plain(filters, Kind::Product(product));

    launches.push_kernel(transform);
    launches.add(&products);
    launches.push_kernel(Problem { kind: phase(Phase::Output(products.store)), ..problem.clone() });
}

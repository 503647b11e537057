//! Kernels from the user's providers, in place of the library's and the generated ones.

use std::sync::Arc;

use libtest_mimic::Trial;
use streamloom::graph::Builder;
use streamloom::pack::{Pack, Variant};
use streamloom::{Backend, DType, NodeInfo, Primitive, Provider, Tensor};
use streamloom_runtime_tests::{Outcome, on_every_backend};

use crate::support::{builder, refused};

pub fn trials() -> Vec<Trial> {
    on_every_backend("providers::the first that accepts wins", ranking)
}

/// Takes the products whose names are listed.
struct Named(&'static [&'static str], Pack);

impl Provider for Named {
    fn provide(&self, node: &NodeInfo<'_>) -> Option<Pack> {
        (node.primitive == Primitive::MatMul && self.0.contains(&node.name)).then(|| self.1.clone())
    }
}

/// Has a product's interface, but signs its output with `mark`.
fn signer(mark: i64, shape: &[&str]) -> Outcome<Pack> {
    let variant = Variant::new("sign_all", &["m * n"], &["1"])
        .arguments(&["c", "i32(mark)"])
        .cuda(
            r#"extern "C" __global__ void sign_all(float* c, int mark) { c[blockIdx.x] = mark; }"#,
        )
        .wgsl(
            "@group(0) @binding(0) var<storage, read_write> c: array<f32>;
            var<immediate> mark: i32;
            @compute @workgroup_size(1)
            fn sign_all(@builtin(workgroup_id) at: vec3u) { c[at.x] = f32(mark); }",
        )
        .host(|block| block.output("c")[block.index()[0]].set(block.int("mark") as f32));
    let pack = Pack::builder("signer")
        .input("a", DType::F32, &["m", "k"])
        .input("b", DType::F32, &["k", "n"])
        .output("c", DType::F32, shape)
        .int("mark", Some(mark));
    // SAFETY: each block writes its own element.
    Ok(unsafe { pack.variant(variant).build() }?)
}

fn ranking(backend: Backend) -> Outcome {
    let mut g = Builder::new();
    let x = g.input("x", DType::F32, [2, 3])?;
    for (name, weight) in [("both", 1.0_f32), ("second", 2.0), ("neither", 3.0)] {
        let weights = g.constant(Tensor::new([3, 1], vec![weight; 3])?)?;
        let product = g.name(name).matmul(x, weights)?;
        let y = g.name("after").map([product], |[x]| x + 1.0)?;
        g.output(name, y)?;
    }
    let graph = g.finish();
    let input = [("x", Tensor::new([2, 3], vec![1.0_f32; 6])?)];
    let session = builder(backend)
        .provider(Arc::new(Named(&["both"], signer(100, &["m", "n"])?)))
        .provider(Arc::new(Named(&["both", "second"], signer(200, &["m", "n"])?)))
        .build(graph.clone())?;
    let outputs = session.run(input.clone())?;
    for (name, expected) in [("both", 101.0), ("second", 201.0), ("neither", 10.0)] {
        assert_eq!(outputs[name].as_slice::<f32>()?, [expected; 2], "{name}");
    }

    let misshapen = builder(backend).provider(Arc::new(Named(&["both"], signer(1, &["n", "m"])?)));
    refused(
        misshapen.build(graph).and_then(|session| session.run(input)),
        "output `c` is float32[1, 2], not float32[2, 1]",
    );
    Ok(())
}

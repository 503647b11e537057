//! A pack whose versions disagree is traced to its node.

use libtest_mimic::Trial;
use streamloom::check::Problem;
use streamloom::graph::{Builder, Graph};
use streamloom::pack::Pack;
use streamloom::{Backend, DType};
use streamloom_runtime_tests::{Outcome, trial};

use crate::support::{axpy, builder, example_folder, numbers, vector};

pub fn trials() -> Vec<Trial> {
    let on = |backend| trial(backend, "check::a pack that differs from its host function", differs);
    [Backend::Vulkan, Backend::Wgpu, Backend::Cuda].map(on).into()
}

/// A right call, then one of `suspect`, then a node that only passes its error on.
fn graph(suspect: &Pack) -> Outcome<Graph> {
    let mut g = Builder::new();
    let x = g.input("x", DType::F32, [40])?;
    let twice = g.name("first").call(&axpy()?, &[x, x])?[0];
    let sum = g.name("second").call(suspect, &[twice, x])?[0];
    let y = g.name("square").map([sum], |[sum]| sum * sum)?;
    g.output("y", y)?;
    Ok(g.finish())
}

fn differs(backend: Backend) -> Outcome {
    // SAFETY: as for `axpy`. Only the sign of `y` differs.
    let subtracting = unsafe {
        Pack::load(example_folder().join("axpy.json"))?.with_host(|block| {
            let x = block.input::<f32>("x");
            let y = block.input::<f32>("y");
            let z = block.output("z");
            block.threads(0, z.len()).for_each(|i| z[i].set(x[i] - y[i]));
        })
    };
    let inputs = [("x", vector(&numbers(40, 1)))];
    let right = builder(backend).check(graph(&axpy()?)?, inputs.clone(), None)?;
    assert_eq!((right.finding, right.tolerance), (None, Some(1e-3)));

    let report = builder(backend).check(graph(&subtracting)?, inputs, None)?;
    let finding = report.finding.ok_or("nothing was found")?;
    assert_eq!((&*finding.node, finding.inputs.len()), ("second", 2));
    // The device gives 3x, and the host x.
    assert!(matches!(finding.problem, Problem::Differs { error, .. } if error == 2.0), "{finding}");
    Ok(())
}

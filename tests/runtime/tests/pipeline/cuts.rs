//! Where graphs are cut, and which cuts are refused.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use streamloom::graph::{Builder, Graph};
use streamloom::pipeline::Stages;
use streamloom::{Backend, DType, ErrorKind, KernelEvent, Listener, Result, Session, Tensor};
use streamloom_runtime_tests::{Case, Outcome, check_close, seeded};

use crate::rig::{Rig, keep};

const ROWS: usize = 64;

/// A chain of products, with these widths between them.
fn chain(widths: &[usize]) -> Result<Graph> {
    let mut g = Builder::new();
    let rows = g.symbol("rows");
    let mut x = g.input("x", DType::F32, [rows, widths[0].into()])?;
    for (layer, shape) in widths.windows(2).enumerate() {
        let weights = g.name(&format!("layer {layer}")).constant(seeded(shape, layer as u64))?;
        let product = g.matmul(x, weights)?;
        x = g.map([product], |[x]| x / (x.abs() + 1.0))?;
    }
    g.output("y", x)?;
    Ok(g.finish())
}

#[derive(Default)]
struct Labels(Mutex<Vec<Arc<str>>>);

impl Listener for Labels {
    fn kernel_started(&self, kernel: &KernelEvent) {
        self.0.lock().unwrap().push(kernel.label.clone());
    }
}

/// How many layers each stage has, as seen by ending a run after it.
fn layers_of_stages(widths: &[usize], stages: &Stages) -> Outcome<Vec<usize>> {
    let labels = Arc::new(Labels::default());
    let inputs = [("x", seeded(&[ROWS, widths[0]], 9))];
    let builder = Session::builder().backend(Backend::Cpu).threads(1);
    let expected = builder.build(chain(widths)?)?.run(inputs.clone())?;
    let mut pipeline = builder.listener(labels.clone()).pipeline(chain(widths)?, stages)?;
    let mut counts = Vec::new();
    for stage in 0..pipeline.stages() {
        let feed = pipeline.feed(|_| Ok(Some(inputs.clone()))).after_stage(|turn| {
            (turn.stage() == stage).then(|| turn.end());
            Ok(())
        });
        feed.run(|_, _| Ok(()))?;
        let heard = BTreeSet::from_iter(labels.0.lock().unwrap().drain(..));
        counts.push(heard.len() - counts.iter().sum::<usize>());
    }
    let mut kept = Vec::new();
    pipeline.feed(|_| Ok(Some(inputs.clone()))).count(1).run(keep(&mut kept))?;
    check_close("y", &kept[0]["y"], &expected["y"], 1e-5)?;
    Ok(counts)
}

pub fn stages_are_balanced_by_cost(_: Backend) -> Outcome {
    let balanced = |count, width| Stages::balanced(count, [("x", [ROWS, width])]);
    assert_eq!(layers_of_stages(&[128; 13], &balanced(1, 128))?, [12]);
    assert_eq!(layers_of_stages(&[128; 13], &balanced(2, 128))?, [6, 6]);
    assert_eq!(layers_of_stages(&[128; 13], &balanced(3, 128))?, [4, 4, 4]);
    // The first layer is as much work as the other four.
    assert_eq!(layers_of_stages(&[1024, 256, 256, 256, 256, 256], &balanced(2, 1024))?, [1, 4]);
    assert_eq!(layers_of_stages(&[16; 6], &Stages::before(["layer 1", "layer 4"]))?, [1, 3, 1]);
    Ok(())
}

pub fn a_model_in_three_stages_is_right(backend: Backend) -> Outcome {
    let cases = ["minilm.3x17", "minilm.1x16", "minilm.1x1"].map(Case::read);
    let cases = cases.into_iter().collect::<Outcome<Vec<_>>>()?;
    let builder = Session::builder().backend(backend);
    let mut kept = Vec::new();
    let stages = Stages::balanced(3, cases[0].shapes());
    let mut pipeline = builder.pipeline(builder.import(&cases[0].model)?, &stages)?;
    let source = |i: u64| Ok(Some(cases[i as usize % 3].inputs.clone()));
    pipeline.feed(source).count(9).run(keep(&mut kept))?;
    kept.iter().zip(cases.iter().cycle()).try_for_each(|(outputs, case)| case.check(outputs))
}

pub fn what_cannot_work_is_refused(backend: Backend) -> Outcome {
    let rig = Rig::on(backend);
    let check = |graph: Graph, stages: Stages, kind, text: &str| {
        let error = rig.builder().pipeline(graph, &stages).unwrap_err();
        assert!(error.kind() == kind && error.to_string().contains(text), "{error}");
    };
    let graph = chain(&[4; 3])?;
    let shapes = [("x", [1, 4])];
    for (stages, text) in [
        (Stages::marked().depth(0), "depth of at least one"),
        (Stages::balanced(0, shapes), "at least one stage"),
        (Stages::balanced(5, shapes), "at most 4 stages"),
        (Stages::balanced(usize::MAX, shapes), "too few nodes"),
        (Stages::balanced(2, [("x", [1, 5])]), "input `x` has shape"),
        (Stages::before(["nothing"]), "no node called `nothing`"),
        (Stages::before(["layer 1", "layer 0"]), "`layer 0` does not come after"),
        (Stages::before(["layer 0"]), "stage 0 computes nothing"),
        (Stages::marked().devices([0, 0]), "2 devices are given for 1 stages"),
    ] {
        check(graph.clone(), stages, ErrorKind::Invalid, text);
    }
    let dynamic = Rig { nonzero: Some(1), ..rig }.graph()?;
    check(dynamic, Stages::balanced(2, shapes), ErrorKind::Unsupported, "cannot be balanced");
    if backend != Backend::Cuda {
        let stages = Stages::marked().devices([0, 1, 0]);
        check(rig.graph()?, stages, ErrorKind::Unsupported, "cannot copy between devices");
    }

    let mut pipeline = rig.builder().pipeline(graph, &Stages::before(["layer 1"]))?;
    for (name, text) in [("x", "input `x` is int32"), ("z", "no input called `z`")] {
        let feed = pipeline.feed(|_| Ok(Some([(name, Tensor::new([1, 4], vec![0i32; 4])?)])));
        let stopped = feed.run(|_, _| Ok(())).unwrap_err();
        assert!(stopped.to_string().contains(text), "{stopped}");
    }
    assert!(pipeline.variable("nothing").is_err());
    assert!(rig.pipeline(1)?.set_variable("step", &Tensor::scalar(0i32)).is_err());
    Ok(())
}

/// A loop's result, whose size only a run can tell, goes on to a static stage.
pub fn a_stage_may_hold_a_loop(rig: Rig) -> Outcome {
    let mut body = Builder::new();
    let left = body.input("left", DType::I32, [1])?;
    let next = body.map([left], |[left]| left - 1)?;
    let goes_on = body.map([next], |[next]| next.cast(DType::Bool))?;
    body.output("goes on", goes_on)?;
    body.output("next", next)?;
    body.output("seen", left)?;

    let mut g = Builder::new();
    let x = g.input("x", DType::I32, [1])?;
    let trips = g.map([x], |[x]| x * 2)?;
    let starts = g.next_stage().map([trips], |[trips]| trips.cast(DType::Bool))?;
    let seen = g.while_loop(starts, body.finish(), &[trips], &[])?[1];
    let y = g.next_stage().map([seen, trips], |[seen, trips]| seen * trips)?;
    g.output("y", y)?;

    let mut pipeline = rig.builder().pipeline(g.finish(), &rig.stages(3))?;
    let mut kept = Vec::new();
    let source = |i| Ok(Some([("x", Tensor::new([1], vec![i as i32])?)]));
    pipeline.feed(source).count(4).run(keep(&mut kept))?;
    for (trips, outputs) in (0..).step_by(2).zip(&kept) {
        let expected = Vec::from_iter((1..=trips).rev().map(|left| left * trips));
        assert_eq!(outputs["y"].as_slice::<i32>()?, expected);
    }
    Ok(())
}

//! Plans for ranges, against the exact plans of their shapes.

use fastrand::Rng;
use streamloom_device_api::{ByteRange, Command, DeviceInfo, Program, Work};
use streamloom_graph::{Bindings, Builder, DType, Graph, Reduction, Symbol, Value};

use super::changing::{self, WIDTH};
use super::{options, seeds};
use crate::{Options, Placement, Planner, RangePlan, SizedPlan, Streams, verify};

fn bind(planner: &Planner, rows: [usize; 2]) -> Bindings {
    planner.signature().bind(&[&[rows[0], WIDTH], &[rows[1], WIDTH]]).unwrap()
}

fn symbols(graph: &Graph) -> Vec<Symbol> {
    let mut symbols = Vec::new();
    graph.nodes().iter().for_each(|node| node.for_each_symbol(&mut |it| symbols.push(it.clone())));
    symbols.sort();
    symbols.dedup();
    symbols
}

/// What each command does, apart from its addresses and its stream. `program` is that of `sized`, or the exact
/// plan's for the same shape.
///
/// A kernel that reads its scalars from a block has another source. So with a block, the sources are left
/// out, and so are the zeros that pad an entry.
fn work(program: &Program, sized: &SizedPlan) -> Vec<String> {
    let commands = || program.streams.iter().flatten();
    let block = commands().find_map(|command| match command {
        Command::Copy { from, to, .. } if *from == sized.staging.sizes => Some(*to),
        _ => None,
    });
    let entry = |buffer: &ByteRange| {
        let start = buffer.offset.checked_sub(block.filter(|it| it.slot == buffer.slot)?.offset)?;
        let bytes = sized.sizes.get(start as usize..(start + buffer.len) as usize)?;
        Some(Vec::from_iter(bytes.as_chunks().0.iter().map(|word| u32::from_le_bytes(*word))))
    };
    let describe = |command: &Command| match command {
        Command::Launch(launch) => {
            let what = match &launch.work {
                Work::Kernel { kernel, grid, scalars } if sized.sizes.is_empty() => {
                    let source = program.kernels[kernel.index()].code.source();
                    format!("{source:?} {grid:?} {scalars:?}")
                }
                Work::Kernel { grid, scalars, .. } => {
                    let read = launch.buffers.last().filter(|_| scalars.is_empty()).and_then(entry);
                    let scalars = read.as_ref().unwrap_or(scalars);
                    let len = scalars.iter().rposition(|it| *it != 0).map_or(0, |last| last + 1);
                    format!("{grid:?} {:?}", &scalars[..len])
                }
                product => format!("{product:?}"),
            };
            Some(format!("{}: {what}", launch.label))
        }
        Command::Copy { to, .. } if Some(*to) != block => Some(format!("copy {}", to.len)),
        _ => None,
    };
    let mut lines = Vec::from_iter(commands().filter_map(describe));
    lines.sort();
    lines
}

#[test]
fn every_shape_that_fits_is_sound_and_does_what_its_exact_plan_does() {
    let mut shapes = 0;
    let mut plans = 0;
    for seed in seeds(12) {
        let mut rng = Rng::with_seed(seed);
        let graph = changing::graph(seed, 10);
        let varying = symbols(&graph);
        let mut device = [DeviceInfo::h100(), DeviceInfo::webgpu()][rng.usize(..2)].clone();
        device.overlaps_launches = device.limits.early_launch && rng.bool();
        let planner = Planner::new(graph, &device).unwrap().0;
        let mut options =
            options([Streams::Full, Streams::AtMost(1), Streams::Auto][rng.usize(..3)].clone());
        options.placement = Placement {
            repeats: false,
            inputs_on_device: vec![rng.bool(), rng.bool()],
            outputs_on_device: vec![rng.bool(), rng.bool(), rng.bool()],
        };

        let mut ranges: Vec<(RangePlan, Option<SizedPlan>)> = Vec::new();
        for _ in 0..40 {
            let bindings = bind(
                &planner,
                [
                    [20, rng.usize(20..64)][rng.usize(..2)],
                    [101, rng.usize(100..250)][rng.usize(..2)],
                ],
            );
            let fit = |(plan, near): &(RangePlan, Option<SizedPlan>)| {
                planner.resize(plan, &bindings, near.clone())
            };
            if ranges.iter().all(|range| fit(range).is_none()) {
                let room = planner.room(&bindings, &varying);
                ranges.push((planner.plan_range(&bindings, room, &options).unwrap(), None));
            }
            let range = ranges.iter_mut().find(|range| fit(range).is_some());
            let range = range.expect("a shape fits the range that was made for it");
            let sized = fit(range).unwrap();
            verify(&sized.program).unwrap_or_else(|violation| panic!("seed {seed}: {violation}"));
            let exact = planner.plan(&bindings, &options).unwrap();
            assert_eq!(work(&sized.program, &sized), work(exact.program(), &sized), "seed {seed}");
            assert_eq!(sized.staging.shapes, exact.staging().shapes);
            if let Some(near) = &range.1 {
                let mut updated = near.program.clone();
                for at in range.0.changes(&near.bindings, &bindings) {
                    updated.streams[at.stream.index()][at.index] =
                        sized.program.command(at).clone();
                }
                assert_eq!(updated.streams, sized.program.streams, "seed {seed}");
            }
            range.1 = Some(sized);
            shapes += 1;
        }
        plans += ranges.len();
    }
    assert!(plans * 4 < shapes, "{plans} plans for {shapes} shapes");
}

#[test]
fn a_shape_that_outgrows_its_room_or_loses_a_launch_does_not_fit() {
    let graph = joined(|_, both| both);
    let varying = symbols(&graph);
    let planner = Planner::new(graph, &DeviceInfo::h100()).unwrap().0;
    let bindings = bind(&planner, [20, 20]);
    let room = planner.room(&bindings, &varying);
    let plan = planner.plan_range(&bindings, room, &Options::default()).unwrap();
    for (rows, fits) in [([64, 64], true), ([4, 63], true), ([65, 20], false), ([20, 0], false)] {
        assert_eq!(planner.resize(&plan, &bind(&planner, rows), None).is_some(), fits, "{rows:?}");
    }
}

#[test]
fn room_takes_at_most_twice_the_memory_of_large_shapes() {
    let mut g = Builder::new();
    let shape = ["a", "b", "c"].map(|name| g.symbol(name));
    let x = g.input("x", DType::F32, shape).unwrap();
    let y = g.reduce(x, Reduction::Sum, &[2]).unwrap();
    g.output("y", y).unwrap();
    let graph = g.finish();
    let varying = symbols(&graph);
    let planner = Planner::new(graph, &DeviceInfo::h100()).unwrap().0;
    for shape in [[129, 129, 129], [2, 1025, 1025], [200, 256, 256]] {
        let bindings = planner.signature().bind(&[&shape]).unwrap();
        let exact = planner.plan(&bindings, &Options::default()).unwrap();
        let room = planner.room(&bindings, &varying);
        let range = planner.plan_range(&bindings, room, &Options::default()).unwrap();
        let bytes = [range.envelope().summary(), exact.summary()].map(|it| it.arena_bytes);
        assert!(bytes[1] < bytes[0] && bytes[0] <= 2 * bytes[1], "{shape:?}: {bytes:?}");
    }
}

/// The output is what `finish` makes of the two inputs, one after the other.
fn joined(finish: impl FnOnce(&mut Builder, Value) -> Value) -> Graph {
    let mut g = Builder::new();
    let parts = changing::INPUTS.map(|name| {
        let rows = g.symbol(name);
        g.input(name, DType::F32, [rows, WIDTH.into()]).unwrap()
    });
    let both = g.concat(&parts, 0).unwrap();
    let y = finish(&mut g, both);
    g.output("y", y).unwrap();
    g.finish()
}

#[test]
fn an_output_extends_an_input_only_if_it_begins_with_it_unchanged() {
    let placement = Placement {
        inputs_on_device: vec![true; 2],
        outputs_on_device: vec![true],
        repeats: false,
    };
    let options = Options { placement, ..Options::default() };
    for (graph, extends, kernels) in [
        (joined(|_, both| both), true, 1),
        (joined(|g, both| g.map([both], |[x]| x.max(0.0)).unwrap()), false, 2),
        (joined(|g, both| g.slice(both, 0, -1, i64::MIN, -1).unwrap()), false, 2),
    ] {
        let planner = Planner::new(graph, &DeviceInfo::h100()).unwrap().0;
        let plan = planner.plan(&bind(&planner, [5, 3]), &options).unwrap();
        let ports = Vec::from_iter(plan.staging().tensors.iter().map(|it| (it.input, it.output)));
        assert_eq!(ports, Vec::from_iter(extends.then_some((Some(0), Some(0)))));
        assert_eq!(plan.summary().kernels, kernels);
    }
}

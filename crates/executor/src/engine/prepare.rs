//! Makes an engine ready for shapes before they come. Nothing runs, so no variable changes.

use streamloom_device_api::Device;
use streamloom_graph::{Bindings, Shapes, Signature, Symbol};
use streamloom_plan::Winners;

use super::variants::Candidate;
use super::{Engine, Segment};
use crate::Result;
use crate::frame::Needs;
use crate::inputs::for_each_valid;
use crate::plans::{Pinned, PlanKey, Runnable};

/// Up to this many shapes get a plan each, which takes the least memory and no work in each run.
const MOST_EXACT: usize = 16;

impl<D: Device> Engine<D> {
    /// `shapes` has the largest first, so that a range is planned at its top. `report` is told of each that is done.
    pub(super) fn prepare_shapes(&self, shapes: &[Shapes], report: &mut dyn FnMut()) -> Result<()> {
        let is_exact = shapes.len() <= MOST_EXACT
            || self.winners.is_some()
            || !self.kernel_listeners.is_empty();
        let varying = (!is_exact).then(|| varying_axes(shapes));
        for_each_valid(shapes, |given| {
            let prepared =
                self.with_suitable_graph(given, |graph, bindings| match graph.sole_segment() {
                    Some(segment) if graph.flow.signature.carried.is_empty() => {
                        let varying = varying
                            .as_ref()
                            .map(|axes| varying_symbols(&graph.flow.signature, axes, segment));
                        self.pin(segment, &segment.key_for_host(&bindings), varying.as_deref())
                    }
                    _ => self.compile_foreseen(&graph, bindings),
                });
            report();
            prepared
        })
    }

    /// Keeps a plan for `key` for good: its own, or one with room for the `varying` symbols.
    fn pin(&self, segment: &Segment<D>, key: &PlanKey, varying: Option<&[Symbol]>) -> Result<()> {
        let ranged = varying.map(|varying| self.range_plan(segment, key, varying)).transpose()?;
        let (runnable, pinned) = match ranged.flatten() {
            Some((runnable, range)) => (runnable, Pinned::Range(range)),
            None => {
                let runnable = self.exact_plan(segment, key)?;
                let pinned = Pinned::Exact(runnable.compiled.clone());
                (runnable, pinned)
            }
        };
        self.grow_a_frame(segment, &runnable)?;
        segment.pinned.write().insert(key.clone(), pinned);
        Ok(())
    }

    fn grow_a_frame(&self, segment: &Segment<D>, runnable: &Runnable<D>) -> Result<()> {
        let needs = Needs::of(runnable.compiled.plan.program(), segment.shared.len());
        self.lease(&needs)?.give_back();
        Ok(())
    }

    /// Only a run tells which tensors of such a graph are on the device, and its plans depend on that. Its kernels do
    /// not, and they take far longer.
    fn compile_foreseen(&self, graph: &Candidate<D>, bindings: Bindings) -> Result<()> {
        let segments = graph.segments;
        let describe = |at: usize| -> (&Signature, &[Symbol]) {
            (segments[at].planner.signature(), &segments[at].symbols)
        };
        for (at, bindings) in graph.flow.foresee(bindings, &describe)?.segments {
            let Segment { planner, symbols, .. } = &segments[at];
            let tuned = self.winners.as_ref().map(|cache| self.winners(cache, planner, &bindings));
            let tuned: Option<Winners> = tuned.transpose()?;
            let in_ranges = tuned.is_none() && !symbols.is_empty();
            let winners = tuned.as_ref().unwrap_or(&self.options.winners);
            self.compile(planner.kernels(&bindings, winners, in_ranges)?.iter())?;
        }
        Ok(())
    }
}

/// The input and the axis of each size that is not the same in all `shapes`.
fn varying_axes(shapes: &[Shapes]) -> Vec<[usize; 2]> {
    let inputs = shapes[0].iter().enumerate();
    let axes =
        inputs.flat_map(|(input, (_, shape))| (0..shape.len()).map(move |axis| [input, axis]));
    let size = |shapes: &Shapes, [input, axis]: [usize; 2]| shapes[input].1[axis];
    axes.filter(|at| shapes.iter().any(|other| size(other, *at) != size(&shapes[0], *at))).collect()
}

/// The symbols of `segment`, but for those that stand on an axis which stays the same.
fn varying_symbols<D: Device>(
    signature: &Signature,
    axes: &[[usize; 2]],
    segment: &Segment<D>,
) -> Vec<Symbol> {
    let is_fixed = |symbol: &Symbol| {
        signature.inputs.iter().enumerate().any(|(input, port)| {
            let mut dims = port.shape.iter().enumerate();
            dims.any(|(axis, dim)| dim.symbol() == Some(symbol) && !axes.contains(&[input, axis]))
        })
    };
    segment.symbols.iter().filter(|symbol| !is_fixed(symbol)).cloned().collect()
}

//! Follows a flow on shapes alone, to find the sizes of its segments before any run.

use crate::flow::{Action, Flow, Invocation, Loop};
use crate::{Bindings, Dim, Result, Signature, Symbol, Trips};

/// A shape, unless it depends on data.
type Shape = Option<Vec<usize>>;

/// What runs with some inputs may come to.
#[derive(Default)]
pub struct Foresight {
    /// The position of each segment that may run, with its sizes.
    pub segments: Vec<(usize, Bindings)>,
    /// Whether others may run too, at sizes that depend on data.
    pub is_partial: bool,
}

/// The signature of the segment at a position, and the symbols on which its plan depends.
pub type Segments<'a> = &'a dyn Fn(usize) -> (&'a Signature, &'a [Symbol]);

impl Flow {
    /// What the `bindings` of its inputs tell of a run. Every branch that data may pick counts.
    pub fn foresee(&self, bindings: Bindings, segments: Segments) -> Result<Foresight> {
        let mut foresight = Foresight::default();
        foresight.follow(self, bindings, segments)?;
        Ok(foresight)
    }
}

fn evaluated(dims: &[Dim], bindings: &Bindings) -> Shape {
    dims.iter().map(|dim| dim.eval(bindings).ok()?.try_into().ok()).collect()
}

impl Foresight {
    /// Gives the shapes of the flow's outputs.
    fn follow(
        &mut self,
        flow: &Flow,
        mut bindings: Bindings,
        segments: Segments,
    ) -> Result<Vec<Shape>> {
        let ports = flow.signature.inputs.iter();
        let mut registers = Vec::from_iter(ports.map(|port| evaluated(&port.shape, &bindings)));
        registers.resize(flow.registers, None);
        for (action, _) in &flow.actions {
            let arguments = |it: &Invocation| {
                Vec::from_iter(it.arguments.iter().map(|at| registers[*at].clone()))
            };
            let (invocation, shapes) = match action {
                Action::Read(..) => continue,
                Action::Run { segment, outputs, .. } => {
                    let (signature, symbols) = segments(*segment);
                    match symbols.iter().all(|symbol| bindings.get(symbol).is_some()) {
                        true => self.segments.push((*segment, bindings.only(symbols))),
                        false => self.is_partial = true,
                    }
                    for ((register, _), port) in outputs.iter().zip(&signature.outputs) {
                        registers[*register] = evaluated(&port.shape, &bindings);
                    }
                    continue;
                }
                Action::Case(index, branches, invocation) => {
                    let picked =
                        index.eval(&bindings).ok().and_then(|it| branches.get(it as usize));
                    let branches = picked.map_or(&branches[..], std::slice::from_ref);
                    (invocation, self.any_of(branches, &arguments(invocation), segments)?)
                }
                Action::Loop(it) => (
                    &it.invocation,
                    self.trips(it, arguments(&it.invocation), &bindings, segments)?,
                ),
            };
            for ((register, _, dims), shape) in invocation.results.iter().zip(shapes) {
                for (dim, size) in dims.iter().zip(shape.iter().flatten()) {
                    if let Some(symbol) = dim.symbol().filter(|it| bindings.get(it).is_none()) {
                        bindings.set(symbol, *size as i64)?;
                    }
                }
                registers[*register] = evaluated(dims, &bindings);
            }
            flow.signature.settle(&mut bindings)?;
        }
        Ok(flow.outputs.iter().map(|register| registers[*register].clone()).collect())
    }

    fn body(&mut self, body: &Flow, arguments: &[Shape], segments: Segments) -> Result<Vec<Shape>> {
        let shapes: Option<Vec<&[usize]>> = arguments.iter().map(Option::as_deref).collect();
        let bindings = shapes.map(|shapes| body.signature.bind(&shapes)).transpose()?;
        self.follow(body, bindings.unwrap_or_default(), segments)
    }

    /// The shapes on which all the `branches` agree.
    fn any_of(
        &mut self,
        branches: &[Flow],
        arguments: &[Shape],
        segments: Segments,
    ) -> Result<Vec<Shape>> {
        let mut agreed = self.body(&branches[0], arguments, segments)?;
        for branch in &branches[1..] {
            for (agreed, shape) in agreed.iter_mut().zip(self.body(branch, arguments, segments)?) {
                agreed.take_if(|agreed| shape.as_ref() != Some(agreed));
            }
        }
        Ok(agreed)
    }

    /// The shapes of a loop's results. Only if its state keeps its shapes does one trip stand for all.
    fn trips(
        &mut self,
        the_loop: &Loop,
        arguments: Vec<Shape>,
        bindings: &Bindings,
        segments: Segments,
    ) -> Result<Vec<Shape>> {
        let Loop { trips, body, state, .. } = the_loop;
        let is_counted = matches!(trips, Trips::Counted(_));
        let mut shapes = self.body(body, &arguments, segments)?.split_off(usize::from(!is_counted));
        if shapes[..*state] != arguments[..*state] {
            self.is_partial = true;
            shapes.fill(None);
        }
        let count = trips.size().eval(bindings).ok().filter(|_| is_counted);
        for collected in &mut shapes[*state..] {
            let parts = count.zip(collected.take());
            *collected = parts.map(|(count, item)| [vec![count.max(0) as usize], item].concat());
        }
        Ok(shapes)
    }
}

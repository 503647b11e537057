//! Proves that a graph treats the rows of its inputs independently, so that requests may share a run.
//!
//! With `B` rows, a value either does not depend on them at all, or has exactly one axis of size
//! `B * k`, whose `b`th block of `k` is a function of row `b` alone, and the same function whatever
//! `b` and `B` are. Inputs are so, and each primitive is checked to keep it so.

use crate::signature::Origin;
use crate::{Dim, Error, Graph, IndexMap, Node, Op, Result, Symbol, Term};

/// The axis that carries the rows, and how much of it each row has.
type Carrier = Option<(usize, Dim)>;

/// What a node does that rules batching out.
type Fault = &'static str;

const MIXES: Fault = "combines or selects rows";
const COUNTS: Fault = "uses the number or the position of rows as a value";

struct Rows {
    /// The leading size of each input. Requests are batched only if these are all equal.
    leading: Vec<Dim>,
    /// Those, and the symbols that are derived from them.
    symbols: Vec<Symbol>,
}

impl Graph {
    /// Succeeds if running on inputs that are joined along their first axes gives the outputs of the
    /// separate runs, joined likewise. Otherwise it names what stands in the way.
    #[doc(hidden)]
    pub fn check_rows_are_independent(&self) -> Result<()> {
        let refuse = |why: String| Error::Unsupported(format!("requests cannot be batched: {why}"));
        if let Some(why) = &self.signature.outlined {
            return Err(refuse(why.clone()));
        }
        let rows = Rows::of(self).map_err(refuse)?;
        let mut carriers: Vec<Carrier> = Vec::with_capacity(self.nodes.len());
        for (node, matters) in self.nodes.iter().zip(self.nodes_that_matter()) {
            let carrier =
                if matters { rows.follow(node, &self.nodes, &carriers) } else { Ok(None) };
            carriers
                .push(carrier.map_err(|fault| refuse(format!("node `{}` {fault}", node.name)))?);
        }
        for (port, value) in self.outputs().iter().zip(&self.outputs) {
            if !matches!(carriers[value.0], Some((0, _))) {
                return Err(refuse(format!("output `{port}` does not lead with the rows")));
            }
        }
        Ok(())
    }

    /// Shape arithmetic leaves many nodes that nothing reads.
    fn nodes_that_matter(&self) -> Vec<bool> {
        let acts =
            |op: &Op| matches!(op, Op::Input(_) | Op::Variable(_) | Op::Read(_) | Op::Control(_));
        let mut matters: Vec<bool> = self.nodes.iter().map(|node| acts(&node.op)).collect();
        self.outputs.iter().for_each(|value| matters[value.0] = true);
        for (index, node) in self.nodes.iter().enumerate().rev() {
            if matters[index] {
                node.inputs.iter().for_each(|input| matters[input.0] = true);
            }
        }
        matters
    }
}

impl Rows {
    fn of(graph: &Graph) -> Result<Self, String> {
        if graph.inputs().is_empty() {
            return Err("the model has no inputs".into());
        }
        let mut rows = Self { leading: Vec::new(), symbols: Vec::new() };
        for port in graph.inputs() {
            let symbol = port.shape.first().and_then(Dim::symbol);
            let symbol = symbol.ok_or(format!("input `{port}` does not lead with a free size"))?;
            rows.leading.push(symbol.clone().into());
            rows.symbols.push(symbol.clone());
        }
        for (symbol, origin) in &graph.signature.symbols {
            let is_affected = match origin {
                Origin::Derived(dim) => rows.affect(dim),
                Origin::Computed(recipe, _) => recipe.depends_on(|it| rows.symbols.contains(it)),
                _ => false,
            };
            if is_affected {
                rows.symbols.push(symbol.clone());
            }
        }
        Ok(rows)
    }

    fn affect(&self, dim: &Dim) -> bool {
        let mut found = false;
        dim.for_each_symbol(&mut |symbol| found |= self.symbols.contains(symbol));
        found
    }

    fn carrier(&self, shape: &[Dim]) -> Result<Carrier, Fault> {
        let mut axes = shape.iter().enumerate().filter(|(_, size)| self.affect(size));
        let Some((axis, size)) = axes.next() else { return Ok(None) };
        if axes.next().is_some() {
            return Err("has the rows along two axes");
        }
        let each = self.leading.iter().find_map(|rows| {
            Some(size.floor_div(rows)).filter(|each| !self.affect(each) && each * rows == *size)
        });
        Ok(Some((axis, each.ok_or(MIXES)?)))
    }

    /// Where `node` carries the rows, given where the nodes before it do.
    fn follow(&self, node: &Node, nodes: &[Node], carriers: &[Carrier]) -> Result<Carrier, Fault> {
        let own = self.carrier(&node.shape)?;
        let input = |position: usize| &carriers[node.inputs[position].0];
        let axis_of = |carrier: &Carrier| carrier.as_ref().map(|(axis, _)| *axis);
        let axis = axis_of(&own);
        let alike = node.inputs.iter().all(|input| axis_of(&carriers[input.0]) == axis);
        let fixed_pads = |windows: &[crate::Window]| {
            !windows.iter().flat_map(|window| &window.pads).any(|pad| self.affect(pad))
        };
        let independent = match &node.op {
            Op::Input(_) | Op::Constant(_) => true,
            Op::Dims(dims) if dims.iter().any(|dim| self.affect(dim)) => return Err(COUNTS),
            Op::Iota if own.is_some() => return Err(COUNTS),
            Op::Dims(_) | Op::Iota => true,
            Op::View(map) => self.carries(map, node.shape.len(), &own, input(0)),
            Op::Gather { axis: indexed, map } => {
                axis_of(input(0)) != Some(*indexed)
                    && axis_of(input(1)) == axis
                    && self.carries(map, node.shape.len(), &own, input(0))
            }
            Op::Reshape => {
                // Row-major order keeps blocks whole if as many elements lie outside the rows as before.
                let outside = |shape: &[Dim], axis: usize| Dim::product(&shape[..axis]);
                let from = &nodes[node.inputs[0].0].shape;
                axis.map(|axis| outside(&node.shape, axis))
                    == axis_of(input(0)).map(|axis| outside(from, axis))
            }
            Op::Map { formula, .. } => {
                let counts =
                    |term: &Term<usize>| matches!(term, Term::Dim(dim) if self.affect(dim));
                if formula.terms().iter().any(|(term, _)| counts(term)) {
                    return Err(COUNTS);
                }
                alike
            }
            Op::Concat(joined) => alike && axis != Some(*joined),
            Op::Reduce { .. } => alike,
            Op::Pool { windows, .. } => alike && axis < Some(2) && fixed_pads(windows),
            Op::Conv { windows, .. } => {
                axis_of(input(0)) == axis
                    && axis < Some(1)
                    && input(1).is_none()
                    && fixed_pads(windows)
            }
            Op::MatMul => match axis.map(|axis| node.shape.len() - axis) {
                Some(1) => input(0).is_none() && axis_of(input(1)) == axis,
                Some(2) => axis_of(input(0)) == axis && input(1).is_none(),
                _ => alike,
            },
            Op::CodedMatMul(_) => {
                axis_of(input(0)) == axis
                    && axis != Some(node.shape.len() - 1)
                    && (1..node.inputs.len()).all(|position| input(position).is_none())
            }
            Op::Winograd(_) | Op::Panels(_) | Op::Attention(_) => false,
            Op::Variable(_) => return Err("is a variable, which each run sees once"),
            Op::Scan(_) => alike && axis != Some(1),
            Op::Argsort { .. }
            | Op::Scatter(_)
            | Op::Suppress
            | Op::Regions(_)
            | Op::Call(_)
            | Op::Output(_) => {
                return Err("calls a kernel that may combine rows");
            }
            Op::Control(_) => return Err("branches or loops once for all rows"),
            Op::Read(_) => return Err("makes a shape depend on data"),
        };
        if independent { Ok(own) } else { Err(MIXES) }
    }

    /// Whether `map` takes each row's block of the outer space into that row's block of the inner one.
    /// Once blocks advance together, an offset that left one would leave the tensor at the first or last row.
    fn carries(&self, map: &IndexMap, rank: usize, outer: &Carrier, inner: &Carrier) -> bool {
        let steps = (0..rank).filter_map(|axis| Some(&map.step(axis)?.1));
        if map.start().iter().chain(steps).any(|dim| self.affect(dim)) {
            return false;
        }
        match (outer, inner) {
            (None, inner) => inner.is_none(),
            (Some((axis, _)), None) => map.step(*axis).is_none(),
            (Some((axis, each)), Some((inner, inner_each))) => {
                map.step(*axis).is_some_and(|(to, step)| to == inner && step * each == *inner_each)
            }
        }
    }
}

//! A graph as text, with a line for each node:
//!
//! ```text
//! x = input: float32[n, 8]
//! y = x[i1, i0]: float32[8, n]        a view, whose own coordinates are i0, i1 and so on
//! y.1 = map(max(y, 0)): float32[8, n]  nodes that share a name are numbered
//! output y.1
//! ```

use std::collections::HashMap;
use std::fmt;

use crate::{
    Attention, BinaryOp, Coding, Control, Dim, Formula, Graph, IndexMap, Literal, Node, Op, Panels,
    Term, TermId, Trips, Window, ZeroedRows, show_shape,
};

/// A constant with more elements than this is printed without them.
const MOST_ELEMENTS: usize = 8;

impl fmt::Display for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut repeats: HashMap<&str, usize> = HashMap::new();
        let mut names: Vec<String> = Vec::new();
        for node in &self.nodes {
            let repeat = repeats.entry(&node.name).and_modify(|count| *count += 1).or_default();
            let name = match repeat {
                0 => node.name.escape_debug().to_string(),
                _ => format!("{}.{repeat}", node.name.escape_debug()),
            };
            let inputs: Vec<String> = node.inputs.iter().map(|it| names[it.0].clone()).collect();
            writeln!(f, "{name} = {}: {}", operation(node, inputs), node.show_type())?;
            names.push(name);
        }
        for (variable, value) in &self.assignments {
            let variable = self.signature.variables[*variable].name.escape_debug();
            writeln!(f, "assign {variable} {}", names[value.0])?;
        }
        self.outputs.iter().try_for_each(|value| writeln!(f, "output {}", names[value.0]))
    }
}

impl Node {
    /// Its type and shape, as in `float32[n, 8]`.
    pub(crate) fn show_type(&self) -> String {
        format!("{}{}", self.dtype, show_shape(&self.shape))
    }
}

/// `name(arguments)`, or just the name if there are none.
fn call(name: &str, arguments: impl IntoIterator<Item: ToString>) -> String {
    let arguments: Vec<String> = arguments.into_iter().map(|it| it.to_string()).collect();
    if arguments.is_empty() { name.into() } else { format!("{name}({})", arguments.join(", ")) }
}

/// The name of a variant of an enum, in lower case.
fn word(variant: impl fmt::Debug) -> String {
    format!("{variant:?}").to_lowercase()
}

fn operation(node: &Node, inputs: Vec<String>) -> String {
    let with = |name: &str, more: Vec<String>| call(name, inputs.iter().chain(&more));
    let windows = |windows: &[Window]| windows.iter().map(window).collect::<Vec<_>>();
    match &node.op {
        Op::Input(_) => "input".into(),
        Op::Variable(_) => "variable".into(),
        Op::Iota => "iota".into(),
        Op::Constant(bytes) if bytes.len() > MOST_ELEMENTS * node.dtype.size() => "constant".into(),
        Op::Constant(bytes) => {
            let elements = bytes.chunks(node.dtype.size());
            call("constant", elements.map(|it| literal(Literal::from_bytes(node.dtype, it))))
        }
        Op::Dims(dims) => call("dims", dims),
        Op::View(map) => format!("{}{}", inputs[0], show_shape(&coordinates(map, node))),
        Op::Gather { axis, map } => {
            let mut coordinates = coordinates(map, node);
            coordinates[*axis].clone_from(&inputs[1]);
            format!("{}{}", inputs[0], show_shape(&coordinates))
        }
        Op::Reshape => with("reshape", vec![]),
        Op::Map { formula, result } => call("map", [expression(formula, *result, &inputs)]),
        Op::Concat(axis) => with("concat", vec![call("axis", [axis])]),
        Op::Reduce { reduction, axes } => with("reduce", vec![word(reduction), call("axes", axes)]),
        Op::Pool { reduction, windows: all } => {
            with("pool", [vec![word(reduction)], windows(all)].concat())
        }
        Op::MatMul => with("matmul", vec![]),
        Op::CodedMatMul(it) => with("coded_matmul", coding(it)),
        Op::Panels(Panels::Codes(it)) => with("panels", coding(it)),
        Op::Panels(Panels::Winograd { windows: all, side }) => {
            with("panels", [vec![call("winograd", [side])], windows(all)].concat())
        }
        Op::Panels(
            Panels::Floats { windows: all, groups: groups @ 2.. }
            | Panels::Narrow { windows: all, groups },
        ) => with("panels", [vec![call("groups", [groups])], windows(all)].concat()),
        Op::Panels(it) => with("panels", windows(it.windows())),
        Op::Conv { groups: 1, windows: all } => with("conv", windows(all)),
        Op::Conv { groups, windows: all } => {
            with("conv", [vec![call("groups", [groups])], windows(all)].concat())
        }
        Op::Winograd(all) => with("winograd", windows(all)),
        Op::Attention(it) => attention(it, inputs.clone()),
        Op::Argsort { descending } => {
            with("argsort", descending.then(|| "descending".into()).into_iter().collect())
        }
        Op::Suppress => with("suppress", Vec::new()),
        Op::Regions(it) => with("regions", vec![word(it.reduction)]),
        Op::Scan(reduction) => with("scan", vec![word(reduction)]),
        Op::Scatter(reduction) => with("scatter", reduction.iter().map(word).collect()),
        Op::Call(it) => with("call", vec![format!("{:?}", it.pack.name())]),
        Op::Control(control) => match &**control {
            Control::Case { index, .. } => with("case", vec![call("index", [index])]),
            Control::Loop { trips: Trips::While(first), .. } => {
                with("while", vec![call("first", [first])])
            }
            Control::Loop { trips: Trips::Counted(count), .. } => {
                with("repeat", vec![call("trips", [count])])
            }
        },
        Op::Output(position) => with("result", vec![position.to_string()]),
        Op::Read(_) => with("read", vec![]),
    }
}

fn literal(value: Literal) -> String {
    match value {
        Literal::Int(value) => value.to_string(),
        // Most floats are float32, whose shortest form is the one that was written.
        _ if f64::from(value.as_f64() as f32) == value.as_f64() => {
            (value.as_f64() as f32).to_string()
        }
        _ => value.as_f64().to_string(),
    }
}

/// Each coordinate of the tensor that `map` leads to, in terms of those of `node`.
fn coordinates(map: &IndexMap, node: &Node) -> Vec<String> {
    let coordinate = |(inner, start): (usize, &Dim)| {
        let term = |axis: usize| match map.step(axis).filter(|(to, _)| *to == inner)? {
            (_, step) if *step == 1 => Some(format!("i{axis}")),
            (_, step) if step.constant().is_some() => Some(format!("{step} * i{axis}")),
            (_, step) => Some(format!("({step}) * i{axis}")),
        };
        let mut terms: Vec<String> = (0..node.shape.len()).filter_map(term).collect();
        if *start != 0 || terms.is_empty() {
            terms.push(start.to_string());
        }
        terms.join(" + ")
    };
    map.start().iter().enumerate().map(coordinate).collect()
}

fn coding(coding: &Coding) -> Vec<String> {
    let mut parts = vec![call("bits", [coding.bits]), call("block", [coding.block])];
    parts.extend(coding.may_round.then(|| "may_round".into()));
    parts
}

fn window(window: &Window) -> String {
    let Window { size, stride, dilation, pads } = window;
    let parts = [
        Some(size.to_string()),
        (*stride != 1).then(|| call("stride", [stride])),
        (*dilation != 1).then(|| call("dilation", [dilation])),
        pads.iter().any(|pad| *pad != 0).then(|| call("pads", pads)),
    ];
    call("window", parts.into_iter().flatten())
}

fn attention(it: &Attention, mut inputs: Vec<String>) -> String {
    let mut parts = inputs[..3].to_vec();
    inputs[0] = "product".into();
    parts.push(call("score", [expression(&it.scores, it.result, &inputs)]));
    parts.extend(match it.zeroed {
        ZeroedRows::None => None,
        ZeroedRows::Masked(term) => {
            Some(call("zero_masked", [expression(&it.scores, term, &inputs)]))
        }
        ZeroedRows::All => Some("zero_nan".into()),
    });
    parts.extend(it.lookahead.iter().map(|lookahead| call("lookahead", [lookahead])));
    parts.extend((it.group > 1).then(|| call("group", [it.group])));
    call("attention", parts)
}

/// `result` as an expression. A term that is used more than once gets a name first, as in
/// `t2 = x * x; t2 + t2`, so the text is no longer than the formula.
fn expression(formula: &Formula<usize>, result: TermId, inputs: &[String]) -> String {
    let terms = &formula.terms()[..=result.0];
    let mut uses = vec![0; terms.len()];
    uses[result.0] = 1;
    for (id, (term, _)) in terms.iter().enumerate().rev() {
        if uses[id] > 0 {
            term.operands().for_each(|operand| uses[operand.0] += 1);
        }
    }
    let mut named = String::new();
    // Each term's text, and whether it needs brackets beside an operator.
    let mut texts: Vec<(String, bool)> = Vec::new();
    for (id, (term, dtype)) in terms.iter().enumerate() {
        let arguments = term.operands().map(|operand| &texts[operand.0].0);
        let bracketed = |id: &TermId| match &texts[id.0] {
            (text, true) => format!("({text})"),
            (text, false) => text.clone(),
        };
        let sign = if let Term::Binary(op, ..) = term { sign(*op) } else { None };
        let text = match term {
            _ if uses[id] == 0 => String::new(),
            Term::Leaf(position) => inputs[*position].clone(),
            Term::Literal(value) => literal(*value),
            Term::Dim(dim) => call("size", [dim]),
            Term::Binary(_, a, b) if let Some(sign) = sign => {
                format!("{} {sign} {}", bracketed(a), bracketed(b))
            }
            Term::Binary(op, ..) => call(&word(op), arguments),
            Term::Unary(op, _) => call(&word(op), arguments),
            Term::Select(..) => call("select", arguments),
            Term::Cast(_) => call(&dtype.to_string(), arguments),
            Term::StoreAs(_) => call(&format!("stored_{dtype}"), arguments),
        };
        if uses[id] > 1 && term.operands().next().is_some() {
            named += &format!("t{id} = {text}; ");
            texts.push((format!("t{id}"), false));
        } else {
            texts.push((text, sign.is_some()));
        }
    }
    named + &texts[result.0].0
}

fn sign(op: BinaryOp) -> Option<&'static str> {
    Some(match op {
        BinaryOp::Add => "+",
        BinaryOp::Sub => "-",
        BinaryOp::Mul => "*",
        BinaryOp::Div => "/",
        _ => return None,
    })
}

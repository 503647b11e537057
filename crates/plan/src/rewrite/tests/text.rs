//! Reads a graph from the text that graphs print as, with two conveniences: operands broadcast, and
//! only inputs, constants, views, reshapes and `iota` need their `: type[shape]`.
//!
//! It knows the nodes that tests of passes have needed. A constant without elements gets random ones.

use std::collections::HashMap;

use streamloom_graph::{
    Builder, DType, Dim, Graph, IndexMap, Literal, Reduction, Result, Scalar, Value, Window,
};

use super::syntax::{Expr, parse};

pub fn read(text: &str) -> Graph {
    let mut reader =
        Reader { g: Builder::new(), values: HashMap::new(), random: fastrand::Rng::with_seed(0) };
    for line in text.lines().map(str::trim).filter(|line| !line.is_empty()) {
        reader.line(line).unwrap_or_else(|error| panic!("`{line}`: {error}"));
    }
    reader.g.finish()
}

struct Reader {
    g: Builder,
    values: HashMap<String, Value>,
    random: fastrand::Rng,
}

fn dtype(name: &str) -> Option<DType> {
    DType::ALL.iter().copied().find(|dtype| dtype.to_string() == name)
}

impl Reader {
    fn line(&mut self, line: &str) -> Result<()> {
        if let Some(name) = line.strip_prefix("output ") {
            return self.g.output(name, self.values[name]);
        }
        let (name, rest) = line.split_once(" = ").expect("a line is `NAME = ...` or `output NAME`");
        self.g.name(name);
        let value = match rest.split_once(": ") {
            Some((node, declared)) => self.declared(name, &parse(node), &parse(declared))?,
            None => self.inferred(&parse(rest))?,
        };
        self.values.insert(name.into(), value);
        Ok(())
    }

    /// A node whose type and shape are `declared`.
    fn declared(&mut self, name: &str, node: &Expr, declared: &Expr) -> Result<Value> {
        let Expr::Index(dtype_name, sizes) = declared else { panic!("{declared:?} is no type") };
        let dtype = dtype(dtype_name).expect("a type, such as float32");
        let shape: Vec<Dim> = sizes.iter().map(|size| self.size(size, None)).collect();
        match node {
            Expr::Index(source, coordinates) => {
                let map = self.index_map(coordinates, &shape);
                self.g.view(self.values[source], map, shape)
            }
            Expr::Call(op, _) if op == "input" => self.g.input(name, dtype, shape),
            Expr::Call(op, _) if op == "iota" => self.g.iota(&shape[0]),
            Expr::Call(op, x) if op == "reshape" => self.g.reshape(self.value(&x[0]), shape),
            Expr::Call(op, elements) if op == "constant" => {
                let sizes: Vec<usize> =
                    shape.iter().map(|it| it.constant().unwrap() as usize).collect();
                let mut bytes = Vec::new();
                for index in 0..sizes.iter().product() {
                    let element =
                        elements.get(index).map_or_else(|| self.random.f64(), Expr::number);
                    Literal::float(element).write_bytes(dtype, &mut bytes);
                }
                self.g.constant_bytes(dtype, &sizes, bytes.into())
            }
            _ => self.inferred(node),
        }
    }

    fn inferred(&mut self, node: &Expr) -> Result<Value> {
        let Expr::Call(op, arguments) = node else { panic!("{node:?} needs its type and shape") };
        let inputs: Vec<Value> = arguments.iter().map_while(|it| self.named(it)).collect();
        let numbers = |name: &str| {
            let given = Expr::option(arguments, name).unwrap_or_default();
            given.iter().map(|it| it.number() as usize).collect::<Vec<_>>()
        };
        let reduction = || match Expr::option(arguments, "max") {
            Some(_) => Reduction::Max,
            None => Reduction::Sum,
        };
        let windows: Vec<Window> = arguments.iter().filter_map(window).collect();
        match &op[..] {
            "map" => self.map(&arguments[0]),
            "matmul" => self.g.matmul(inputs[0], inputs[1]),
            "concat" => self.g.concat(&inputs, numbers("axis")[0]),
            "reduce" => self.g.reduce(inputs[0], reduction(), &numbers("axes")),
            "scan" => self.g.scan(inputs[0], reduction(), 1),
            "pool" => self.g.pool(inputs[0], reduction(), &windows),
            "conv" => {
                let groups = numbers("groups").pop().unwrap_or(1);
                self.g.conv(inputs[0], inputs[1], groups as u32, &windows)
            }
            _ => panic!("`{op}` is unknown, or needs its type and shape"),
        }
    }

    fn named(&self, expr: &Expr) -> Option<Value> {
        let Expr::Call(name, arguments) = expr else { return None };
        self.values.get(name).copied().filter(|_| arguments.is_empty())
    }

    fn value(&self, expr: &Expr) -> Value {
        self.named(expr).unwrap_or_else(|| panic!("{expr:?} is not a node"))
    }

    /// A size, or a view's coordinate where its own are all 0, except that the one for `axis` is 1.
    fn size(&mut self, expr: &Expr, axis: Option<usize>) -> Dim {
        let Expr::Call(name, arguments) = expr else { return (expr.number() as i64).into() };
        let sizes: Vec<Dim> = arguments.iter().map(|it| self.size(it, axis)).collect();
        match (&name[..], &sizes[..]) {
            ("+", [a, b]) => a + b,
            ("*", [a, b]) => a * b,
            _ => match name.strip_prefix('i').and_then(|it| it.parse().ok()) {
                Some(own) => i64::from(axis == Some(own)).into(),
                None => self.g.symbol(name),
            },
        }
    }

    fn index_map(&mut self, coordinates: &[Expr], shape: &[Dim]) -> IndexMap {
        let start: Vec<Dim> = coordinates.iter().map(|it| self.size(it, None)).collect();
        let step = |axis: usize| {
            let moves =
                coordinates.iter().zip(&start).map(|(it, start)| self.size(it, Some(axis)) - start);
            moves.enumerate().find(|(_, step)| *step != 0)
        };
        let steps: Vec<_> = (0..shape.len()).map(step).collect();
        IndexMap::new(shape, start, |axis| steps[axis].clone())
    }

    fn map(&mut self, expr: &Expr) -> Result<Value> {
        let mut names: Vec<&str> = Vec::new();
        leaves(expr, &mut names);
        let inputs: Vec<Value> = names.iter().map(|name| self.values[*name]).collect();
        if let Expr::Call(name, _) = expr
            && let Some(half) = name.strip_prefix("stored_").and_then(dtype)
        {
            return self.g.store_as(inputs[0], half);
        }
        self.g.map_all(&inputs, |scalars| {
            let named = names.iter().copied().zip(scalars.iter().copied()).collect();
            scalar(expr, &named, scalars[0])
        })
    }
}

fn window(expr: &Expr) -> Option<Window> {
    let parts = Expr::option(std::slice::from_ref(expr), "window")?;
    let number = |name: &str, at: usize| Expr::option(parts, name).map(|it| it[at].number() as u32);
    Some(Window {
        size: parts[0].number() as u32,
        stride: number("stride", 0).unwrap_or(1),
        dilation: number("dilation", 0).unwrap_or(1),
        pads: [0, 1].map(|side| number("pads", side).unwrap_or(0).into()),
    })
}

/// Collects the bare names in `expr`, each once.
fn leaves<'a>(expr: &'a Expr, names: &mut Vec<&'a str>) {
    let Expr::Call(name, arguments) = expr else { return };
    if arguments.is_empty() && !names.contains(&&name[..]) {
        names.push(name);
    }
    arguments.iter().for_each(|argument| leaves(argument, names));
}

/// A number takes the type of `like`, which is the operand before it, or else the map's first input.
fn scalar<'a>(expr: &Expr, named: &HashMap<&str, Scalar<'a>>, mut like: Scalar<'a>) -> Scalar<'a> {
    let Expr::Call(name, arguments) = expr else { return like.constant(expr.number()) };
    let mut operands = Vec::new();
    for argument in arguments {
        like = scalar(argument, named, like);
        operands.push(like);
    }
    match (&name[..], &operands[..]) {
        (_, []) => named[&name[..]],
        ("+", &[a, b]) => a + b,
        ("-", &[a, b]) => a - b,
        ("*", &[a, b]) => a * b,
        ("/", &[a, b]) => a / b,
        ("min", &[a, b]) => a.min(b),
        ("max", &[a, b]) => a.max(b),
        ("less", &[a, b]) => a.less(b),
        ("exp", &[x]) => x.exp(),
        ("sqrt", &[x]) => x.sqrt(),
        ("select", &[test, then, otherwise]) => test.select(then, otherwise),
        (_, &[x]) if let Some(dtype) = dtype(name) => x.cast(dtype),
        _ => panic!("`{name}` is not a known function of {} operands", operands.len()),
    }
}

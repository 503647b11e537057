//! Prints the IR as source. The two languages share their statements, and differ in a [`Syntax`].

mod cuda;
mod cuda_library;
mod wgsl;
mod wgsl_library;

use std::fmt::Write;

use streamloom_graph::{BinaryOp, DType, Literal};

use crate::ir::{ArrayId, CudaStmt, Expr, Function, Id, Stmt, Type};

pub(crate) use cuda::Cuda;
pub(crate) use wgsl::Wgsl;

/// What differs between languages.
pub(crate) trait Syntax: Sized {
    /// Functions that a kernel may call, by name. Each is included only if it is called, and calls
    /// only ones that come before it. One with `$T` in it stands for one for `f32` and one for `f64`.
    const HELPERS: &[(&str, &str)];
    const BARRIER: &str;
    /// What a kernel that uses float64 must start with.
    const ENABLE_FLOAT64: &str = "";

    /// Everything up to the body's opening brace.
    fn header(printer: &Printer<Self>, name: &str) -> String;
    fn literal(value: Literal, ty: Type) -> String;
    /// The start of a declaration, up to the `=`.
    fn declare(name: &str, ty: Type, mutable: bool) -> String;
    /// An expression other than a literal or a name.
    fn expr(printer: &Printer<Self>, expr: &Expr, ty: Type) -> String;
    fn store(printer: &Printer<Self>, array: ArrayId, index: &str, values: &[String]) -> String;
    fn atomic_max(array: &str, index: &str, value: &str) -> String;
    fn cuda_stmt(printer: &Printer<Self>, stmt: &CudaStmt) -> String;
}

pub(crate) struct Printer<'f, S> {
    function: &'f Function,
    syntax: std::marker::PhantomData<S>,
}

/// The source of `function`, with an entry point called `name`.
pub(crate) fn print<S: Syntax>(function: &Function, name: &str) -> String {
    let printer = Printer::<S> { function, syntax: std::marker::PhantomData };
    let mut source = S::header(&printer, name);
    printer.block(&function.body, 1, &mut source);
    source.push_str("}\n");
    for (name, definition) in S::HELPERS.iter().rev() {
        for float in &["f32", "f64"][..1 + usize::from(name.contains("$T"))] {
            // A call goes on with its arguments, or with those of a template.
            let name = name.replace("$T", float);
            if ['(', '<'].iter().any(|next| source.contains(&format!("{name}{next}"))) {
                source.insert_str(0, &format!("{}\n", definition.replace("$T", float)));
            }
        }
    }
    if function.exprs.iter().any(|expr| expr.1 == Type::F64)
        || function.arrays.iter().any(|array| array.element == Type::F64)
    {
        source.insert_str(0, S::ENABLE_FLOAT64);
    }
    if let Some(summary) = &function.summary {
        source.insert_str(0, &format!("// {summary}\n"));
    }
    source
}

impl<S: Syntax> Printer<'_, S> {
    fn ty(&self, id: Id) -> Type {
        self.function.exprs[id].1
    }

    /// How to refer to a value.
    fn name(&self, id: Id) -> String {
        match &self.function.exprs[id] {
            (Expr::Literal(value), ty) => S::literal(*value, *ty),
            (expr @ (Expr::Scalar(_) | Expr::Thread | Expr::Block(_)), ty) => {
                S::expr(self, expr, *ty)
            }
            _ => format!("v{id}"),
        }
    }

    fn block(&self, body: &[Stmt], depth: usize, out: &mut String) {
        let indent = "  ".repeat(depth);
        for stmt in body {
            let (line, inner) = self.stmt(stmt);
            let _ = writeln!(out, "{indent}{line}");
            if let Some(inner) = inner {
                self.block(inner, depth + 1, out);
                let _ = writeln!(out, "{indent}}}");
            }
        }
    }

    /// A statement's first line, and the block that it opens.
    fn stmt<'s>(&self, stmt: &'s Stmt) -> (String, Option<&'s [Stmt]>) {
        let name = |id: &Id| self.name(*id);
        let declare = |id: &Id, mutable| S::declare(&name(id), self.ty(*id), mutable);
        let line = match stmt {
            Stmt::Let(id) => match &self.function.exprs[*id] {
                (Expr::Read(var), _) => format!("{} = {};", declare(id, false), name(var)),
                (expr, ty) => format!("{} = {};", declare(id, false), S::expr(self, expr, *ty)),
            },
            Stmt::Declare(var, value) => format!("{} = {};", declare(var, true), name(value)),
            Stmt::Assign(var, value) => format!("{} = {};", name(var), name(value)),
            Stmt::Store { array, index, values } => {
                S::store(self, *array, &name(index), &values.iter().map(name).collect::<Vec<_>>())
            }
            Stmt::AtomicMax { array, index, value } => {
                S::atomic_max(&array_name(*array), &name(index), &name(value))
            }
            Stmt::Break => "break;".into(),
            Stmt::Barrier => S::BARRIER.into(),
            Stmt::Cuda(stmt) => S::cuda_stmt(self, stmt),
            Stmt::If(condition, body) => {
                return (format!("if ({}) {{", name(condition)), Some(body));
            }
            Stmt::Loop { counter, start, end, step, body } => {
                let first = declare(counter, true);
                let i = name(counter);
                let start = name(start);
                let end = name(end);
                return (
                    format!("for ({first} = {start}; {i} < {end}; {i} += {step}u) {{"),
                    Some(body),
                );
            }
        };
        (line, None)
    }
}

/// What both libraries call a 16-bit float type, in the names of their conversions.
fn half_name(dtype: DType) -> &'static str {
    if dtype == DType::BF16 { "bfloat" } else { "half" }
}

fn array_name(array: ArrayId) -> String {
    format!("a{}", array.0)
}

/// The operator's symbol, where both languages have one.
fn infix(op: BinaryOp) -> Option<&'static str> {
    Some(match op {
        BinaryOp::Add => "+",
        BinaryOp::Sub => "-",
        BinaryOp::Mul => "*",
        BinaryOp::Div => "/",
        BinaryOp::Rem => "%",
        BinaryOp::Equal => "==",
        BinaryOp::Less => "<",
        BinaryOp::LessOrEqual => "<=",
        BinaryOp::And => "&",
        BinaryOp::Or => "|",
        BinaryOp::Xor => "^",
        BinaryOp::ShiftLeft => "<<",
        BinaryOp::ShiftRight => ">>",
        BinaryOp::Pow | BinaryOp::Min | BinaryOp::Max => return None,
    })
}

const LANES: [char; 4] = ['x', 'y', 'z', 'w'];

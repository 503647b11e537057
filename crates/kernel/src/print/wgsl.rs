//! WGSL, which has no bytes, no infinite literal, no `erf`, and little to say about NaN.

use streamloom_graph::{BinaryOp, Literal, UnaryOp};

use super::{LANES, Printer, Syntax, array_name, infix};
use crate::ir::{Array, ArrayId, Expr, Id, Type};

pub(crate) struct Wgsl;

fn type_name(ty: Type) -> &'static str {
    match ty {
        Type::Bool => "bool",
        Type::U32 => "u32",
        Type::I32 => "i32",
        Type::I64 => "i64",
        Type::F32 => "f32",
        Type::F32x4 => "vec4<f32>",
    }
}

/// Storing one lane of a vector may rewrite the others, so mixed accesses use scalars throughout.
fn holds_vectors(array: &Array) -> bool {
    array.wide && !array.narrow
}

/// An operand that the front end cannot evaluate. It rejects constant expressions that overflow or
/// divide by zero, where a run gives an answer.
fn opaque(printer: &Printer<Wgsl>, id: Id) -> String {
    match &printer.function.exprs[id] {
        (Expr::Literal(_), ty) if *ty != Type::Bool => {
            format!("same_{}({})", type_name(*ty), printer.name(id))
        }
        _ => printer.name(id),
    }
}

fn unary(op: UnaryOp, a: &str) -> String {
    let function = match op {
        UnaryOp::Not => return format!("!{a}"),
        UnaryOp::Neg => return format!("-{a}"),
        UnaryOp::IsNan => "is_nan",
        UnaryOp::Abs => "abs",
        UnaryOp::Sqrt => "sqrt",
        UnaryOp::Exp => "exp_f32",
        UnaryOp::Log => "log",
        UnaryOp::Tanh => "tanh_f32",
        UnaryOp::Erf => "erf_f32",
        UnaryOp::Sin => "sin",
        UnaryOp::Cos => "cos",
        UnaryOp::Floor => "floor",
        UnaryOp::Ceil => "ceil",
        UnaryOp::Round => "round",
    };
    format!("{function}({a})")
}

fn binary(printer: &Printer<Wgsl>, op: BinaryOp, a: Id, b: Id, ty: Type) -> String {
    let both_literal = matches!(printer.function.exprs[a].0, Expr::Literal(_));
    let divides_integers = op == BinaryOp::Div && matches!(ty, Type::I32 | Type::I64);
    let b = if both_literal || divides_integers { opaque(printer, b) } else { printer.name(b) };
    let (a, zero) = (printer.name(a), Wgsl::literal(Literal::Int(0), ty));
    // A driver that sees a zero folds `x * 0` and `x / 0` as if nothing were NaN or infinite.
    let [a, b] = [a, b].map(|operand| match (op, &*operand) {
        (BinaryOp::Mul | BinaryOp::Div, "(0.0f)" | "same_f32((0.0f))") => {
            "from_bits(block_id.z)".into()
        }
        (BinaryOp::Mul | BinaryOp::Div, "(-0.0f)" | "same_f32((-0.0f))") => {
            "from_bits(block_id.z | 0x80000000u)".into()
        }
        _ => operand,
    });
    let suffix = if ty == Type::F32 { "_f32" } else { "" };
    match (op, infix(op)) {
        _ if divides_integers => format!("select({a} / {b}, {zero}, {b} == {zero})"),
        (_, Some(symbol)) => format!("({a} {symbol} {b})"),
        (BinaryOp::Pow, None) => format!("pow_f32({a}, {b})"),
        (BinaryOp::Min, None) => format!("min{suffix}({a}, {b})"),
        (_, None) => format!("max{suffix}({a}, {b})"),
    }
}

fn load(array: &Array, name: &str, index: &str, ty: Type) -> String {
    match ty {
        Type::F32x4 if holds_vectors(array) => format!("{name}[{index} >> 2u]"),
        Type::F32x4 => {
            format!("vec4({})", [0, 1, 2, 3].map(|i| format!("{name}[{index} + {i}u]")).join(", "))
        }
        Type::Bool if array.written => {
            format!("byte_of(atomicLoad(&{name}[{index} >> 2u]), {index})")
        }
        Type::Bool => format!("byte_of({name}[{index} >> 2u], {index})"),
        _ => format!("{name}[{index}]"),
    }
}

impl Syntax for Wgsl {
    const HELPERS: &[(&str, &str)] = &[
        ("same_u32", "fn same_u32(x: u32) -> u32 { return x; }"),
        ("same_i32", "fn same_i32(x: i32) -> i32 { return x; }"),
        ("same_i64", "fn same_i64(x: i64) -> i64 { return x; }"),
        ("same_f32", "fn same_f32(x: f32) -> f32 { return x; }"),
        ("from_bits", "fn from_bits(x: u32) -> f32 { return bitcast<f32>(x); }"),
        ("is_nan", "fn is_nan(x: f32) -> bool { return (bitcast<u32>(x) & 0x7fffffffu) > 0x7f800000u; }"),
        ("byte_of", "fn byte_of(word: u32, i: u32) -> bool { return ((word >> (i % 4u * 8u)) & 0xffu) != 0u; }"),
        ("min_f32", "fn min_f32(a: f32, b: f32) -> f32 { return select(select(min(a, b), b, is_nan(b)), a, is_nan(a)); }"),
        ("max_f32", "fn max_f32(a: f32, b: f32) -> f32 { return select(select(max(a, b), b, is_nan(b)), a, is_nan(a)); }"),
        ("exp_f32", "fn exp_f32(x: f32) -> f32 { return select(exp(x), x, is_nan(x)); }"),
        (
            "to_i32",
            "fn to_i32(x: f32) -> i32 { return select(select(i32(x), 2147483647i, x >= 2147483648.0), 0i, is_nan(x)); }",
        ),
        (
            "to_i64",
            "fn to_i64(x: f32) -> i64 {
  return select(select(i64(x), 9223372036854775807li, x >= 9223372036854775808.0), 0li, is_nan(x));
}",
        ),
        // Drivers compute tanh from exponentials, which overflow far out and cancel near zero.
        (
            "tanh_f32",
            "fn tanh_f32(x: f32) -> f32 {
  let s = x * x;
  let near = x * (1.0 + s * (-1.0 / 3.0 + s * (2.0 / 15.0 - s * (17.0 / 315.0))));
  return select(tanh(clamp(x, -10.0, 10.0)), near, abs(x) < 0.2 || is_nan(x));
}",
        ),
        // The Taylor series near zero, and formula 7.1.26 of Abramowitz and Stegun elsewhere.
        (
            "erf_f32",
            "fn erf_f32(x: f32) -> f32 {
  let s = x * x;
  let near = 1.1283792 * x * (1.0 + s * (-1.0 / 3.0 + s * (0.1 + s * (-1.0 / 42.0 + s / 216.0))));
  let t = 1.0 / (1.0 + 0.3275911 * abs(x));
  let p = t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))));
  return select(sign(x) * (1.0 - p * exp(-s)), near, abs(x) < 0.4 || is_nan(x));
}",
        ),
        // The built-in is undefined for a base that is not positive.
        (
            "pow_f32",
            "fn pow_f32(a: f32, b: f32) -> f32 {
  let infinity = from_bits(0x7f800000u);
  if (is_nan(a) || is_nan(b)) { return select(from_bits(0x7fc00000u), 1.0, (bitcast<u32>(b) << 1u) == 0u || bitcast<u32>(a) == 0x3f800000u); }
  if (b == 0.0 || a == 1.0 || (a == -1.0 && abs(b) == infinity)) { return 1.0; }
  if (a < 0.0 && a != -infinity && floor(b) != b) { return from_bits(0x7fc00000u); }
  let size = select(pow(abs(a), b), select(0.0, infinity, (b < 0.0) == (a == 0.0)), a == 0.0 || abs(a) == infinity);
  let odd = floor(b) == b && floor(b / 2.0) * 2.0 != b;
  return bitcast<f32>(bitcast<u32>(size) | select(0u, bitcast<u32>(a) & 0x80000000u, odd));
}",
        ),
    ];
    const BARRIER: &str = "workgroupBarrier();";

    fn header(printer: &Printer<Self>, name: &str) -> String {
        let function = printer.function;
        let mut header = String::new();
        for (index, array) in function.arrays.iter().enumerate() {
            let (element, lanes) = match array.element {
                Type::Bool if !array.written => ("u32", 1),
                element if array.atomic || element == Type::Bool => ("atomic<u32>", 1),
                _ if holds_vectors(array) => ("vec4<f32>", 4),
                element => (type_name(element), 1),
            };
            let name = array_name(ArrayId(index));
            header += &match array.shared {
                Some(len) => format!("var<workgroup> {name}: array<{element}, {}>;\n", len / lanes),
                None => format!(
                    "@group(0) @binding({index}) var<storage, read_write> {name}: array<{element}>;\n"
                ),
            };
        }
        if !function.scalars.is_empty() {
            let fields: Vec<_> =
                (0..function.scalars.len()).map(|index| format!("s{index}: u32")).collect();
            header += &format!(
                "struct Sizes {{ {} }}\nvar<immediate> sizes: Sizes;\n",
                fields.join(", ")
            );
        }
        let threads = function.threads;
        header
            + &format!(
                "@compute @workgroup_size({threads})\n\
                 fn {name}(@builtin(workgroup_id) block_id: vec3<u32>, @builtin(local_invocation_index) thread_id: u32) {{\n"
            )
    }

    fn literal(value: Literal, ty: Type) -> String {
        match (ty, value.as_i64(), value.as_f64() as f32) {
            (Type::Bool, value, _) => (value != 0).to_string(),
            (Type::U32, value, _) => format!("{}u", value as u32),
            (Type::I32, value, _) => format!("i32({value})"),
            (Type::I64, i64::MIN, _) => format!("i64({} - 1)", -i64::MAX),
            (Type::I64, value, _) => format!("i64({value})"),
            (_, _, value) if value.is_finite() => format!("({value:?}f)"),
            (_, _, value) => format!("from_bits({:#x}u)", value.to_bits()),
        }
    }

    fn declare(name: &str, _: Type, mutable: bool) -> String {
        format!("{} {name}", if mutable { "var" } else { "let" })
    }

    fn expr(printer: &Printer<Self>, expr: &Expr, ty: Type) -> String {
        let name = |id| printer.name(id);
        match *expr {
            Expr::Scalar(index) => format!("sizes.s{index}"),
            Expr::Thread => "thread_id".into(),
            Expr::Block(axis) => format!("block_id.{}", LANES[axis]),
            Expr::Unary(op, a) => unary(op, &opaque(printer, a)),
            Expr::Binary(op, a, b) => binary(printer, op, a, b, ty),
            Expr::Remainder(a, b) => format!("{} % {}", name(a), name(b)),
            Expr::MulAdd(a, b, c) => format!("fma({}, {}, {})", name(a), name(b), name(c)),
            Expr::Select(a, b, c) => {
                format!("select({}, {}, {})", name(c), opaque(printer, b), name(a))
            }
            Expr::Cast(a) => match (printer.ty(a), ty, opaque(printer, a)) {
                (Type::F32, Type::I32 | Type::I64, a) => format!("to_{}({a})", type_name(ty)),
                (Type::F32, Type::Bool, a) => format!("({a} != 0.0 || is_nan({a}))"),
                (_, _, a) => format!("{}({a})", type_name(ty)),
            },
            Expr::Load { array, index, when } => {
                let load = |index: &str| {
                    load(&printer.function.arrays[array.0], &array_name(array), index, ty)
                };
                // No buffer is empty, so reading its start in vain is cheaper than a branch.
                when.map(name).map_or(load(&name(index)), |when| {
                    let index = format!("select(0u, {}, {when})", name(index));
                    format!("select({}(), {}, {when})", type_name(ty), load(&index))
                })
            }
            Expr::Bits(a) => format!("bitcast<i32>({})", name(a)),
            Expr::Lane(a, lane) => format!("{}.{}", name(a), LANES[lane]),
            Expr::ShuffleXor(..) => unreachable!("templates shuffle only for CUDA"),
            Expr::Literal(_) | Expr::Named | Expr::Read(_) => unreachable!("printed by name"),
        }
    }

    fn store(printer: &Printer<Self>, id: ArrayId, index: &str, values: &[String]) -> String {
        let (array, name) = (&printer.function.arrays[id.0], array_name(id));
        match values {
            // Other threads, even of other kernels, own the word's other bytes.
            [value] if array.element == Type::Bool => {
                let (word, shift) =
                    (format!("&{name}[{index} >> 2u]"), format!("({index} % 4u * 8u)"));
                format!(
                    "atomicAnd({word}, ~(0xffu << {shift})); atomicOr({word}, u32({value}) << {shift});"
                )
            }
            [value] => format!("{name}[{index}] = {value};"),
            _ if holds_vectors(array) => {
                format!("{name}[{index} >> 2u] = vec4({});", values.join(", "))
            }
            _ => (0..4)
                .map(|i| format!("{name}[{index} + {i}u] = {};", values[i]))
                .collect::<Vec<_>>()
                .join(" "),
        }
    }

    fn atomic_max(array: &str, index: &str, value: &str) -> String {
        format!("atomicMax(&{array}[{index}], {value});")
    }
}

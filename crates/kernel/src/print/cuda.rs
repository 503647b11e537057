//! CUDA C that includes no header.

use streamloom_graph::{BinaryOp, Literal, UnaryOp};

use super::{LANES, Printer, Syntax, array_name, infix};
use crate::ir::{ArrayId, Expr, Type};

pub(crate) struct Cuda;

fn type_name(ty: Type) -> &'static str {
    match ty {
        Type::Bool => "bool",
        Type::U32 => "unsigned",
        Type::I32 => "int",
        Type::I64 => "long long",
        Type::F32 => "float",
        Type::F32x4 => "float4",
    }
}

/// Signed overflow is undefined in C, so wrapping arithmetic goes through the unsigned type.
fn wrapping(ty: Type, a: &str, op: &str, b: &str) -> String {
    let ty = type_name(ty);
    format!("({ty})((unsigned {ty}){a} {op} (unsigned {ty}){b})")
}

fn unary(op: UnaryOp, a: &str, ty: Type) -> String {
    let function = match (op, ty) {
        (UnaryOp::Not, _) => return format!("!{a}"),
        (UnaryOp::IsNan, _) => return format!("{a} != {a}"),
        (UnaryOp::Neg, Type::F32) => return format!("-{a}"),
        (UnaryOp::Neg, _) => return wrapping(ty, "0", "-", a),
        (UnaryOp::Abs, Type::F32) => "fabsf",
        (UnaryOp::Abs, _) => return format!("{a} < 0 ? {} : {a}", wrapping(ty, "0", "-", a)),
        (UnaryOp::Sqrt, _) => "sqrtf",
        (UnaryOp::Exp, _) => "expf",
        (UnaryOp::Log, _) => "logf",
        (UnaryOp::Tanh, _) => "tanhf",
        (UnaryOp::Erf, _) => "erff",
        (UnaryOp::Sin, _) => "sinf",
        (UnaryOp::Cos, _) => "cosf",
        (UnaryOp::Floor, _) => "floorf",
        (UnaryOp::Ceil, _) => "ceilf",
        (UnaryOp::Round, _) => "rintf",
    };
    format!("{function}({a})")
}

fn binary(op: BinaryOp, a: &str, b: &str, ty: Type) -> String {
    match (op, infix(op), ty) {
        (BinaryOp::Div, _, Type::I32 | Type::I64) => {
            format!("{b} == 0 ? 0 : {b} == -1 ? {} : {a} / {b}", wrapping(ty, "0", "-", a))
        }
        (_, Some(symbol), Type::I32 | Type::I64) => wrapping(ty, a, symbol, b),
        (_, Some(symbol), _) => format!("{a} {symbol} {b}"),
        (BinaryOp::Pow, ..) => format!("powf({a}, {b})"),
        (_, None, _) => {
            let order = if op == BinaryOp::Min { '<' } else { '>' };
            let nan = if ty == Type::F32 { format!(" || {a} != {a}") } else { String::new() };
            format!("{a} {order} {b}{nan} ? {a} : {b}")
        }
    }
}

impl Syntax for Cuda {
    const HELPERS: &[(&str, &str)] = &[];
    const BARRIER: &str = "__syncthreads();";

    fn header(printer: &Printer<Self>, name: &str) -> String {
        let function = printer.function;
        let (mut parameters, mut shared) = (Vec::new(), String::new());
        for (index, array) in function.arrays.iter().enumerate() {
            let (name, element) = (array_name(ArrayId(index)), type_name(array.element));
            match array.shared {
                Some(len) => {
                    shared += &format!("  __shared__ __align__(16) {element} {name}[{len}];\n")
                }
                None if array.atomic => parameters.push(format!("unsigned* {name}")),
                None if array.written => parameters.push(format!("{element}* __restrict__ {name}")),
                None => parameters.push(format!("const {element}* __restrict__ {name}")),
            }
        }
        parameters.extend((0..function.scalars.len()).map(|index| format!("unsigned s{index}")));
        let (threads, parameters) = (function.threads, parameters.join(", "));
        format!(
            "extern \"C\" __global__ void __launch_bounds__({threads}) {name}({parameters}) {{\n{shared}"
        )
    }

    fn literal(value: Literal, ty: Type) -> String {
        match (ty, value.as_i64(), value.as_f64() as f32) {
            (Type::Bool, value, _) => (value != 0).to_string(),
            (Type::U32, value, _) => format!("{}u", value as u32),
            (Type::I32, value, _) => format!("(int){}u", value as u32),
            (Type::I64, value, _) => format!("(long long){}ull", value as u64),
            (_, _, value) if value.is_finite() => format!("({value:?}f)"),
            (_, _, value) => format!("__uint_as_float({:#x}u)", value.to_bits()),
        }
    }

    fn declare(name: &str, ty: Type, mutable: bool) -> String {
        format!("{}{} {name}", if mutable { "" } else { "const " }, type_name(ty))
    }

    fn expr(printer: &Printer<Self>, expr: &Expr, ty: Type) -> String {
        let name = |id| printer.name(id);
        match *expr {
            Expr::Scalar(index) => format!("s{index}"),
            Expr::Thread => "threadIdx.x".into(),
            Expr::Block(axis) => format!("blockIdx.{}", LANES[axis]),
            Expr::Unary(op, a) => unary(op, &name(a), ty),
            Expr::Binary(op, a, b) => binary(op, &name(a), &name(b), ty),
            Expr::Remainder(a, b) => format!("{} % {}", name(a), name(b)),
            Expr::MulAdd(a, b, c) => format!("fmaf({}, {}, {})", name(a), name(b), name(c)),
            Expr::Select(a, b, c) => format!("{} ? {} : {}", name(a), name(b), name(c)),
            Expr::Cast(a) => match (printer.ty(a), ty, name(a)) {
                (Type::F32, Type::I32, a) => format!("__float2int_rz({a})"),
                (Type::F32, Type::I64, a) => format!("{a} == {a} ? __float2ll_rz({a}) : 0"),
                (_, _, a) => format!("({}){a}", type_name(ty)),
            },
            Expr::Load { array, index, when } => {
                let element = format!("{}[{}]", array_name(array), name(index));
                let (load, zero) = match ty {
                    Type::F32x4 => (format!("*(const float4*)&{element}"), "float4{}".into()),
                    _ => (element, format!("({})0", type_name(ty))),
                };
                when.map_or(load.clone(), |when| format!("{} ? {load} : {zero}", name(when)))
            }
            Expr::Bits(a) => format!("__float_as_int({})", name(a)),
            Expr::Lane(a, lane) => format!("{}.{}", name(a), LANES[lane]),
            Expr::ShuffleXor(a, bits) => {
                format!("__shfl_xor_sync(0xffffffffu, {}, {bits})", name(a))
            }
            Expr::Literal(_) | Expr::Named | Expr::Read(_) => unreachable!("printed by name"),
        }
    }

    fn store(_: &Printer<Self>, array: ArrayId, index: &str, values: &[String]) -> String {
        match (array_name(array), values) {
            (array, [value]) => format!("{array}[{index}] = {value};"),
            (array, _) => format!("*(float4*)&{array}[{index}] = float4{{{}}};", values.join(", ")),
        }
    }

    fn atomic_max(array: &str, index: &str, value: &str) -> String {
        format!("atomicMax(&{array}[{index}], {value});")
    }
}

//! CUDA C that includes no header.

use streamloom_graph::{BinaryOp, DType, Literal, UnaryOp};

use super::{LANES, Printer, Syntax, array_name, infix};
use crate::ir::{Array, ArrayId, Expr, Type};

pub(crate) struct Cuda;

fn type_name(ty: Type) -> &'static str {
    match ty {
        Type::Bool => "bool",
        Type::U32 => "unsigned",
        Type::I32 => "int",
        Type::U64 => "unsigned long long",
        Type::I64 => "long long",
        Type::F32 => "float",
        Type::F64 => "double",
        Type::F32x4 => "float4",
    }
}

fn stored_name(array: &Array) -> &'static str {
    match array.packed {
        Some(DType::U8) => "unsigned char",
        Some(DType::I8) => "signed char",
        Some(DType::U16 | DType::F16) => "unsigned short",
        Some(DType::I16) => "short",
        _ => type_name(array.element),
    }
}

/// A call of the library's function, which for `float` has a suffix.
fn call(function: &str, ty: Type, arguments: &str) -> String {
    format!("{function}{}({arguments})", if ty == Type::F32 { "f" } else { "" })
}

/// Signed overflow is undefined in C, so wrapping arithmetic goes through the unsigned type.
fn wrapping(ty: Type, a: &str, op: &str, b: &str) -> String {
    let ty = type_name(ty);
    format!("({ty})((unsigned {ty}){a} {op} (unsigned {ty}){b})")
}

fn unary(op: UnaryOp, a: &str, ty: Type) -> String {
    let function = match (op, ty) {
        (UnaryOp::Not, Type::Bool) => return format!("!{a}"),
        (UnaryOp::Not, _) => return format!("~{a}"),
        (UnaryOp::IsNan, _) => return format!("{a} != {a}"),
        (UnaryOp::Neg, Type::F32 | Type::F64) => return format!("-{a}"),
        (UnaryOp::Neg, _) => return wrapping(ty, "0", "-", a),
        (UnaryOp::Abs, Type::F32 | Type::F64) => "fabs",
        (UnaryOp::Abs, _) => return format!("{a} < 0 ? {} : {a}", wrapping(ty, "0", "-", a)),
        (UnaryOp::Sqrt, _) => "sqrt",
        (UnaryOp::Exp, _) => "exp",
        (UnaryOp::Log, _) => "log",
        (UnaryOp::Tanh, _) => "tanh",
        (UnaryOp::Erf, _) => "erf",
        (UnaryOp::Sin, _) => "sin",
        (UnaryOp::Cos, _) => "cos",
        (UnaryOp::Atan, _) => "atan",
        (UnaryOp::Floor, _) => "floor",
        (UnaryOp::Ceil, _) => "ceil",
        (UnaryOp::Round, _) => "rint",
    };
    call(function, ty, a)
}

fn binary(op: BinaryOp, a: &str, b: &str, ty: Type) -> String {
    match (op, infix(op), ty) {
        (BinaryOp::Div, _, Type::I32 | Type::I64) => {
            format!("{b} == 0 ? 0 : {b} == -1 ? {} : {a} / {b}", wrapping(ty, "0", "-", a))
        }
        (BinaryOp::Rem, _, Type::F32 | Type::F64) => call("fmod", ty, &format!("{a}, {b}")),
        (BinaryOp::ShiftRight, ..) => format!("{a} >> {b}"),
        (_, Some(symbol), Type::I32 | Type::I64) => wrapping(ty, a, symbol, b),
        (_, Some(symbol), _) => format!("{a} {symbol} {b}"),
        (BinaryOp::Pow, ..) => call("pow", ty, &format!("{a}, {b}")),
        (_, None, _) => {
            let order = if op == BinaryOp::Min { '<' } else { '>' };
            let nan = if ty.is_float() { format!(" || {a} != {a}") } else { String::new() };
            format!("{a} {order} {b}{nan} ? {a} : {b}")
        }
    }
}

fn cast(a: &str, from: Type, to: Type) -> String {
    let target = match to {
        Type::U32 => "uint",
        Type::I32 => "int",
        Type::U64 => "ull",
        Type::I64 => "ll",
        _ => "",
    };
    match from.is_float() && !target.is_empty() {
        // These saturate, but only some of them take NaN to zero.
        true => format!("{a} == {a} ? __{}2{target}_rz({a}) : 0", type_name(from)),
        false => format!("({}){a}", type_name(to)),
    }
}

impl Syntax for Cuda {
    const HELPERS: &[(&str, &str)] = &[
        (
            "from_half",
            r#"__device__ inline float from_half(unsigned short h) { float x; asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(h)); return x; }"#,
        ),
        (
            "to_half",
            r#"__device__ inline unsigned short to_half(float x) { unsigned short h; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(h) : "f"(x)); return h; }"#,
        ),
        // In about one compilation in ten, NVRTC 12.9 splits some `float4` load of shared memory, and
        // the narrower part can have bank conflicts. It leaves a load of two 64-bit words whole.
        (
            "shared_vector",
            r#"__device__ inline float4 shared_vector(const float* p) {
  ulonglong2 w;
  memcpy(&w, __builtin_assume_aligned(p, 16), 16);
  float4 v;
  asm("mov.b64 {%0, %1}, %2;" : "=f"(v.x), "=f"(v.y) : "l"(w.x));
  asm("mov.b64 {%0, %1}, %2;" : "=f"(v.z), "=f"(v.w) : "l"(w.y));
  return v;
}"#,
        ),
    ];
    const BARRIER: &str = "__syncthreads();";

    fn header(printer: &Printer<Self>, name: &str) -> String {
        let function = printer.function;
        let (mut parameters, mut shared) = (Vec::new(), String::new());
        for (index, array) in function.arrays.iter().enumerate() {
            let (name, element) = (array_name(ArrayId(index)), stored_name(array));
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
        // Unless it is told that one block is enough, ptxas spills a tile's registers to fit in more.
        let bounds = if shared.is_empty() { threads.to_string() } else { format!("{threads}, 1") };
        format!(
            "extern \"C\" __global__ void __launch_bounds__({bounds}) {name}({parameters}) {{\n{shared}"
        )
    }

    fn literal(value: Literal, ty: Type) -> String {
        match (ty, value.as_i64(), value.as_f64() as f32) {
            (Type::Bool, value, _) => (value != 0).to_string(),
            (Type::U32, value, _) => format!("{}u", value as u32),
            (Type::I32, value, _) => format!("(int){}u", value as u32),
            (Type::U64, value, _) => format!("{}ull", value as u64),
            (Type::F64, ..) => format!("__longlong_as_double({:#x}ull)", value.as_f64().to_bits()),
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
            Expr::MulAdd(a, b, c) => call("fma", ty, &[a, b, c].map(name).join(", ")),
            Expr::Select(a, b, c) => format!("{} ? {} : {}", name(a), name(b), name(c)),
            Expr::Cast(a) => cast(&name(a), printer.ty(a), ty),
            Expr::RoundToHalf(a) => format!("from_half(to_half({}))", name(a)),
            Expr::Load { array, index, when } => {
                let element = format!("{}[{}]", array_name(array), name(index));
                let (load, zero) = match ty {
                    Type::F32x4 if printer.function.arrays[array.0].shared.is_some() => {
                        (format!("shared_vector(&{element})"), "float4{}".into())
                    }
                    Type::F32x4 => (format!("*(const float4*)&{element}"), "float4{}".into()),
                    _ if printer.function.arrays[array.0].packed == Some(DType::F16) => {
                        (format!("from_half({element})"), "0.0f".into())
                    }
                    _ => (element, format!("({})0", type_name(ty))),
                };
                when.map_or(load.clone(), |when| format!("{} ? {load} : {zero}", name(when)))
            }
            Expr::Bits(a) if ty == Type::I64 => format!("__double_as_longlong({})", name(a)),
            Expr::Bits(a) => format!("__float_as_int({})", name(a)),
            Expr::Lane(a, lane) => format!("{}.{}", name(a), LANES[lane]),
            Expr::ShuffleXor(a, bits) => {
                format!("__shfl_xor_sync(0xffffffffu, {}, {bits})", name(a))
            }
            Expr::Literal(_) | Expr::Named | Expr::Read(_) => unreachable!("printed by name"),
        }
    }

    fn store(printer: &Printer<Self>, array: ArrayId, index: &str, values: &[String]) -> String {
        let is_half = printer.function.arrays[array.0].packed == Some(DType::F16);
        match (array_name(array), values) {
            (array, [value]) if is_half => format!("{array}[{index}] = to_half({value});"),
            (array, [value]) => format!("{array}[{index}] = {value};"),
            (array, _) => format!("*(float4*)&{array}[{index}] = float4{{{}}};", values.join(", ")),
        }
    }

    fn atomic_max(array: &str, index: &str, value: &str) -> String {
        format!("atomicMax(&{array}[{index}], {value});")
    }
}

//! WGSL, which has no bytes, no infinite literal, no `erf`, and little to say about NaN.

use streamloom_graph::{BinaryOp, DType, Literal, UnaryOp};

use super::{LANES, Printer, Syntax, array_name, half_name, infix};
use crate::ir::{Array, ArrayId, CudaStmt, Expr, Id, Type};

pub(crate) struct Wgsl;

fn type_name(ty: Type) -> &'static str {
    match ty {
        Type::Bool => "bool",
        Type::U32 => "u32",
        Type::I32 => "i32",
        Type::U64 => "u64",
        Type::I64 => "i64",
        Type::F32 => "f32",
        Type::F64 => "f64",
        Type::F32x4 => "vec4<f32>",
        Type::U32x4 => "vec4<u32>",
        Type::I32x4 => "vec4<i32>",
    }
}

/// Storing one lane of a vector may rewrite the others, so mixed accesses use scalars throughout.
fn holds_vectors(array: &Array) -> bool {
    array.wide && !array.narrow && array.packed.is_none()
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

fn unary(op: UnaryOp, a: &str, ty: Type) -> String {
    let own = |function: &str| format!("{function}_{}({a})", type_name(ty));
    let function = match op {
        UnaryOp::Not if ty == Type::Bool => "!",
        UnaryOp::Not => "~",
        UnaryOp::Neg => "-",
        UnaryOp::IsNan => return own("is_nan"),
        UnaryOp::Abs => "abs",
        UnaryOp::Sqrt => return own("sqrt"),
        UnaryOp::Exp => return own("exp"),
        UnaryOp::Log => return own("log"),
        UnaryOp::Tanh => return own("tanh"),
        UnaryOp::Erf => return own("erf"),
        UnaryOp::Sin => return own("sin"),
        UnaryOp::Cos => return own("cos"),
        UnaryOp::Atan => return own("atan"),
        UnaryOp::Floor => "floor",
        UnaryOp::Ceil => "ceil",
        UnaryOp::Round if ty == Type::F64 => return own("round"),
        UnaryOp::Round => "round",
    };
    format!("{function}({a})")
}

fn binary(printer: &Printer<Wgsl>, op: BinaryOp, a: Id, b: Id, ty: Type) -> String {
    let both_literal = matches!(printer.function.exprs[a].0, Expr::Literal(_));
    let divides_integers = op == BinaryOp::Div && matches!(ty, Type::I32 | Type::I64);
    let b = if both_literal || divides_integers { opaque(printer, b) } else { printer.name(b) };
    let a = printer.name(a);
    let zero = Wgsl::literal(Literal::Int(0), ty);
    // A driver that sees a zero folds `x * 0` and `x / 0` as if nothing were NaN or infinite.
    let [a, b] = [a, b].map(|operand| match (op, &*operand) {
        (BinaryOp::Mul | BinaryOp::Div, zero) if zero.contains("(0.0f)") => {
            "from_bits(block_id.z)".into()
        }
        (BinaryOp::Mul | BinaryOp::Div, zero) if zero.contains("(-0.0f)") => {
            "from_bits(block_id.z | 0x80000000u)".into()
        }
        _ => operand,
    });
    let suffix = if ty.is_float() { format!("_{}", type_name(ty)) } else { String::new() };
    match (op, infix(op)) {
        _ if divides_integers => format!("select({a} / {b}, {zero}, {b} == {zero})"),
        (BinaryOp::Div, _) if ty.is_float() => format!("divide{suffix}({a}, {b})"),
        (BinaryOp::Rem, _) if ty.is_float() => format!("remainder{suffix}({a}, {b})"),
        (BinaryOp::Xor, _) if ty == Type::Bool => format!("({a} != {b})"),
        (_, Some(symbol)) => format!("({a} {symbol} {b})"),
        (BinaryOp::Pow, None) => format!("pow{suffix}({a}, {b})"),
        (BinaryOp::Min, None) => format!("min{suffix}({a}, {b})"),
        (_, None) => format!("max{suffix}({a}, {b})"),
    }
}

fn cast(a: &str, from: Type, to: Type) -> String {
    let name = type_name(to);
    let is_nan = unary(UnaryOp::IsNan, a, from);
    let most = match to {
        Type::Bool if from.is_float() => return format!("({a} != 0.0 || {is_nan})"),
        _ if to.is_float() || !from.is_float() => return format!("{name}({a})"),
        Type::U32 => u32::MAX.into(),
        Type::I32 => i32::MAX as u64,
        Type::I64 => i64::MAX as u64,
        _ => u64::MAX,
    };
    // The conversion itself stops at the greatest integer that the float can hold.
    let beyond = u128::from(most) + 1;
    let most = Wgsl::literal(Literal::Int(most as i64), to);
    format!("select(select({name}({a}), {most}, {a} >= {beyond}.0), {name}(), {is_nan})")
}

/// The word that holds a packed element, where in it the element starts, and the mask of its width.
fn packed_place(dtype: DType, name: &str, index: &str) -> (String, String, u32) {
    let per_word = 4 / dtype.size();
    let bits = 8 * dtype.size();
    let word = format!("{name}[{index} / {per_word}u]");
    (word, format!("({index} % {per_word}u * {bits}u)"), (1 << bits) - 1)
}

fn load(array: &Array, name: &str, index: &str, ty: Type) -> String {
    // Of a packed array whose words hold `1 << shift` elements, the word that is `next` after the index's.
    let word = |shift: u32, next: u32| {
        let word = format!("{name}[({index} >> {shift}u) + {next}u]");
        if array.written { format!("atomicLoad(&{word})") } else { word }
    };
    match (ty, array.packed) {
        (Type::U32, Some(_)) => word(2, 0),
        (Type::U32x4, _) => format!("vec4({})", [0, 1, 2, 3].map(|next| word(2, next)).join(", ")),
        (Type::F32x4, Some(dtype)) => {
            let [low, high] = [0, 1].map(|next| word(1, next));
            format!("unpack_{}({low}, {high})", half_name(dtype))
        }
        (Type::F32x4, _) if holds_vectors(array) => format!("{name}[{index} >> 2u]"),
        (Type::F32x4, _) => {
            format!("vec4({})", [0, 1, 2, 3].map(|i| format!("{name}[{index} + {i}u]")).join(", "))
        }
        (_, None) => format!("{name}[{index}]"),
        (_, Some(dtype)) => {
            let (word, shift, mask) = packed_place(dtype, name, index);
            let word = if array.written { format!("atomicLoad(&{word})") } else { word };
            let bits = format!("(({word} >> {shift}) & {mask}u)");
            let unused = mask.leading_zeros();
            match dtype {
                DType::Bool => format!("({bits} != 0u)"),
                _ if dtype.is_half() => format!("from_{}({bits})", half_name(dtype)),
                _ if dtype.is_signed() => format!("(i32({bits} << {unused}u) >> {unused}u)"),
                _ => format!("i32({bits})"),
            }
        }
    }
}

impl Syntax for Wgsl {
    const HELPERS: &[(&str, &str)] = super::wgsl_library::FUNCTIONS;
    const ENABLE_FLOAT64: &str = "enable wgpu_f64;\n";
    const BARRIER: &str = "workgroupBarrier();";

    fn header(printer: &Printer<Self>, name: &str) -> String {
        let function = printer.function;
        let mut header = String::new();
        for (index, array) in function.arrays.iter().enumerate() {
            let (element, lanes) = match array.element {
                _ if array.packed.is_some() && !array.written => ("u32", 1),
                _ if array.atomic || array.packed.is_some() => ("atomic<u32>", 1),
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
            (Type::U64, value, _) => format!("{}lu", value as u64),
            // The driver must not see a zero, or it folds `x * 0` as if nothing were NaN.
            (Type::F64, ..) => {
                format!("from_bits64({:#x}lu | u64(block_id.z))", value.as_f64().to_bits())
            }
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
            Expr::Unary(op, a) => unary(op, &opaque(printer, a), printer.ty(a)),
            Expr::Binary(op, a, b) => binary(printer, op, a, b, ty),
            Expr::MulAdd(a, b, c) => format!("fma({}, {}, {})", name(a), name(b), name(c)),
            Expr::Select(a, b, c) => {
                format!("select({}, {}, {})", name(c), opaque(printer, b), name(a))
            }
            Expr::Cast(a) => cast(&opaque(printer, a), printer.ty(a), ty),
            Expr::RoundToHalf(dtype, a) => {
                format!("from_{0}(to_{0}({1}))", half_name(dtype), name(a))
            }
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
            Expr::Bits(a) => format!("bitcast<{}>({})", type_name(ty), name(a)),
            Expr::Lane(a, lane) => format!("{}.{}", name(a), LANES[lane]),
            Expr::Cuda(_) => unreachable!("templates build these only for CUDA"),
            Expr::Literal(_) | Expr::Named | Expr::Read(_) => unreachable!("printed by name"),
        }
    }

    fn store(printer: &Printer<Self>, id: ArrayId, index: &str, values: &[String]) -> String {
        let array = &printer.function.arrays[id.0];
        let name = array_name(id);
        match (values, array.packed) {
            // Other threads, even of other kernels, own the word's other bytes.
            ([value], Some(dtype)) => {
                let (word, shift, mask) = packed_place(dtype, &name, index);
                let bits = match dtype {
                    DType::Bool => format!("u32({value})"),
                    _ if dtype.is_half() => format!("to_{}({value})", half_name(dtype)),
                    _ => format!("(u32(same_i32({value})) & {mask}u)"),
                };
                format!(
                    "atomicAnd(&{word}, ~({mask}u << {shift})); atomicOr(&{word}, {bits} << {shift});"
                )
            }
            ([value], None) => format!("{name}[{index}] = {value};"),
            // Four bytes are a whole word.
            (_, Some(DType::U8 | DType::I8)) => {
                let byte =
                    |at: usize| format!("((u32(same_i32({})) & 255u) << {}u)", values[at], 8 * at);
                format!(
                    "atomicStore(&{name}[{index} >> 2u], {});",
                    [0, 1, 2, 3].map(byte).join(" | ")
                )
            }
            // Four 16-bit floats are two whole words.
            (_, Some(dtype)) => {
                let half = half_name(dtype);
                let word = |next: usize| {
                    let [low, high] = [0, 1].map(|lane| &values[2 * next + lane]);
                    let bits = format!("to_{half}({low}) | (to_{half}({high}) << 16u)");
                    format!("atomicStore(&{name}[({index} >> 1u) + {next}u], {bits});")
                };
                [0, 1].map(word).join(" ")
            }
            _ if holds_vectors(array) => {
                format!("{name}[{index} >> 2u] = vec4({});", values.join(", "))
            }
            _ => (0..4)
                .map(|i| format!("{name}[{index} + {i}u] = {};", values[i]))
                .collect::<Vec<_>>()
                .join(" "),
        }
    }

    fn cuda_stmt(_: &Printer<Self>, _: &CudaStmt) -> String {
        unreachable!("templates build these only for CUDA")
    }

    fn atomic_max(array: &str, index: &str, value: &str) -> String {
        format!("atomicMax(&{array}[{index}], {value});")
    }
}

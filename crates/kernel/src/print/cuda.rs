//! CUDA C that includes no header.

use streamloom_graph::{BinaryOp, DType, Literal, UnaryOp};

use super::{LANES, Printer, Syntax, array_name, half_name, infix};
use crate::ir::{Array, ArrayId, Caching, CudaExpr, CudaStmt, Expr, Id, Offset, Type};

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
        Type::U32x4 => "uint4",
        Type::I32x4 => "int4",
    }
}

fn stored_name(array: &Array) -> &'static str {
    match array.packed {
        Some(DType::U8) => "unsigned char",
        Some(DType::I8) => "signed char",
        Some(DType::U16 | DType::F16 | DType::BF16) => "unsigned short",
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

/// A load of one element or four, or of whole words of bytes, which gives zeros unless `when` holds.
fn load(array: &Array, element: &str, ty: Type, when: Option<String>) -> String {
    let guarded = |load: String, zero: &str| match &when {
        Some(when) => format!("{when} ? {load} : {zero}"),
        None => load,
    };
    match (ty, array.half().map(half_name)) {
        (Type::F32x4, Some(half)) => {
            format!("unpack_{half}({})", guarded(format!("*(const uint2*)&{element}"), "uint2{}"))
        }
        (_, Some(half)) => format!("from_{half}({})", guarded(element.into(), "(unsigned short)0")),
        (Type::F32x4, None) if array.shared.is_some() => {
            guarded(format!("shared_vector(&{element})"), "float4{}")
        }
        (Type::F32x4, None) => guarded(format!("*(const float4*)&{element}"), "float4{}"),
        (Type::U32x4 | Type::I32x4, None) => {
            let four = type_name(ty);
            guarded(format!("*(const {four}*)&{element}"), &format!("{four}{{}}"))
        }
        (Type::U32, None) if array.packed.is_some() => {
            guarded(format!("*(const unsigned*)&{element}"), "0u")
        }
        (_, None) => guarded(element.into(), &format!("({})0", type_name(ty))),
    }
}

fn list(printer: &Printer<Cuda>, ids: &[Id]) -> String {
    ids.iter().map(|id| printer.name(*id)).collect::<Vec<_>>().join(", ")
}

/// The start of a call whose first argument is a place in the staging memory.
fn staging_call(printer: &Printer<Cuda>, function: &str, offset: &Offset) -> String {
    format!("{function}<{}>(staging + {}", offset.constant, printer.name(offset.varying))
}

/// What the library calls the types of a product's factors.
fn factors_name(factors: [DType; 2]) -> String {
    match factors[0] {
        DType::F32 => "tf32".into(),
        half if half.is_half() => half_name(half).into(),
        _ => factors.map(|it| if it.is_signed() { "s8" } else { "u8" }).join("_"),
    }
}

fn cuda_expr(printer: &Printer<Cuda>, expr: &CudaExpr) -> String {
    let list = |ids: &[Id]| list(printer, ids);
    let name = |id: &Id| printer.name(*id);
    match expr {
        CudaExpr::ShuffleXor(a, bits) => {
            format!("__shfl_xor_sync(0xffffffffu, {}, {bits})", name(a))
        }
        CudaExpr::QuickExp2(a) => format!("quick_exp2({})", name(a)),
        CudaExpr::QuickErf(a) => format!("quick_erf({})", name(a)),
        CudaExpr::QuickDiv(a, b) => format!("quick_div({})", list(&[*a, *b])),
        CudaExpr::MaxNumber(a, b) => format!("fmaxf({})", list(&[*a, *b])),
        CudaExpr::Pack(DType::F32, value) => format!("__float_as_uint({})", list(value)),
        CudaExpr::Pack(dtype, values) => format!("pack_{}({})", half_name(*dtype), list(values)),
        CudaExpr::AsFloat(a) => format!("__uint_as_float({})", name(a)),
        CudaExpr::RoundToTf32(a) => format!("to_tf32({})", name(a)),
        CudaExpr::LoadMatrices { offset, transposed } => {
            let function = if *transposed { "load_transposed" } else { "load_matrices" };
            format!("{})", staging_call(printer, function, offset))
        }
        CudaExpr::LoadStaged { offset, count } => {
            let function = if *count == 1 { "load_staged_word" } else { "load_staged_pair" };
            format!("{})", staging_call(printer, function, offset))
        }
        CudaExpr::MaskedFloat { word, mask, others } => {
            format!("masked_float<{mask:#x}u, {others:#x}u>({})", name(word))
        }
        CudaExpr::DotBytes { factors, words, sum } => {
            format!("dot_{}({}, {})", factors_name(*factors), list(words), name(sum))
        }
        CudaExpr::MatrixMulAdd { factors, a, b, sums } => {
            let four = if factors[0].is_float() { "float4" } else { "int4" };
            let [a, b, sums] = [&a[..], b, sums].map(list);
            format!("mma_{}(uint4{{{a}}}, uint2{{{b}}}, {four}{{{sums}}})", factors_name(*factors))
        }
        CudaExpr::IsLastBlock { counters, index, count } => {
            format!("is_last_block(&{}[{}], {})", array_name(*counters), name(index), name(count))
        }
    }
}

/// An instruction that no access to memory may be moved across.
fn fenced(instruction: &str) -> String {
    format!("asm volatile(\"{instruction};\" ::: \"memory\");")
}

impl Syntax for Cuda {
    const HELPERS: &[(&str, &str)] = super::cuda_library::FUNCTIONS;
    const BARRIER: &str = "__syncthreads();";

    fn header(printer: &Printer<Self>, name: &str) -> String {
        let function = printer.function;
        let mut parameters = Vec::new();
        let mut shared = String::new();
        for (index, array) in function.arrays.iter().enumerate() {
            let name = array_name(ArrayId(index));
            let element = stored_name(array);
            // The compiler may move a load through a `__restrict__` pointer above a wait for the launch,
            // or the block, that writes there. It may also move one below a barrier.
            let is_awaited =
                function.early_reads.as_ref().is_some_and(|it| !it.contains(&ArrayId(index)));
            let stays = is_awaited || array.between_blocks || array.loads_early;
            let pointer = if stays { "*" } else { "* __restrict__" };
            match array.shared {
                Some(len) => {
                    shared += &format!("  __shared__ __align__(16) {element} {name}[{len}];\n")
                }
                None if array.atomic => parameters.push(format!("unsigned* {name}")),
                None if array.written => parameters.push(format!("{element}{pointer} {name}")),
                None => parameters.push(format!("const {element}{pointer} {name}")),
            }
        }
        if function.staging_bytes > 0 {
            shared += "  extern __shared__ __align__(128) char dynamic[];\n";
            shared += "  const unsigned staging = (unsigned)__cvta_generic_to_shared(dynamic);\n";
        }
        let scalars = 0..function.scalars.len();
        let mut loads = String::new();
        if function.scalars_in_memory {
            parameters.push("const unsigned* __restrict__ sizes".into());
            loads.extend(
                scalars.map(|index| format!("  const unsigned s{index} = sizes[{index}];\n")),
            );
        } else {
            parameters.extend(scalars.map(|index| format!("unsigned s{index}")));
        }
        let threads = function.threads;
        let parameters = parameters.join(", ");
        // Unless it is told that one block is enough, ptxas spills a tile's registers to fit in more.
        let blocks = function.resident_blocks.or((!shared.is_empty()).then_some(1));
        let bounds = blocks.map_or(threads.to_string(), |blocks| format!("{threads}, {blocks}"));
        format!(
            "extern \"C\" __global__ void __launch_bounds__({bounds}) {name}({parameters}) {{\n{shared}{loads}"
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
            Expr::RoundToHalf(dtype, a) => {
                format!("from_{0}(to_{0}({1}))", half_name(dtype), name(a))
            }
            Expr::Load { array, index, when } => {
                let element = format!("{}[{}]", array_name(array), name(index));
                load(&printer.function.arrays[array.0], &element, ty, when.map(name))
            }
            Expr::Bits(a) if ty == Type::I64 => format!("__double_as_longlong({})", name(a)),
            Expr::Bits(a) => format!("__float_as_int({})", name(a)),
            Expr::Lane(a, lane) => format!("{}.{}", name(a), LANES[lane]),
            Expr::Cuda(ref expr) => cuda_expr(printer, expr),
            Expr::Literal(_) | Expr::Named | Expr::Read(_) => unreachable!("printed by name"),
        }
    }

    fn store(printer: &Printer<Self>, array: ArrayId, index: &str, values: &[String]) -> String {
        let element = format!("{}[{index}]", array_name(array));
        let array = &printer.function.arrays[array.0];
        match (values, array.half().map(half_name)) {
            ([value], Some(half)) => format!("{element} = to_{half}({value});"),
            ([value], None) => format!("{element} = {value};"),
            (_, Some(half)) => {
                let [low, high] = [&values[..2], &values[2..]].map(|pair| pair.join(", "));
                format!("*(uint2*)&{element} = uint2{{pack_{half}({low}), pack_{half}({high})}};")
            }
            (_, None) if array.packed.is_some() => {
                format!("*(unsigned*)&{element} = pack_bytes({});", values.join(", "))
            }
            (_, None) => {
                let four = format!("{}4", type_name(array.element));
                format!("*({four}*)&{element} = {four}{{{}}};", values.join(", "))
            }
        }
    }

    fn cuda_stmt(printer: &Printer<Self>, stmt: &CudaStmt) -> String {
        let name = |id: &Id| printer.name(*id);
        match stmt {
            CudaStmt::StartCopy { offset, array, index, bytes, caching } => {
                let function = match caching {
                    Caching::Device => "copy_streaming",
                    Caching::Multiprocessor => "copy_cached",
                };
                let call = staging_call(printer, function, offset);
                let from = format!("&{}[{}]", array_name(*array), name(&index.varying));
                format!("{call}, {from} + {}u, {});", index.constant, name(bytes))
            }
            CudaStmt::CommitCopies => fenced("cp.async.commit_group"),
            CudaStmt::AwaitCopies(unfinished) => {
                fenced(&format!("cp.async.wait_group {unfinished}"))
            }
            CudaStmt::StoreWords { offset, words } => {
                let function = if words.len() == 2 { "stage_pair" } else { "stage_words" };
                let call = staging_call(printer, function, offset);
                format!("{call}, uint{}{{{}}});", words.len(), list(printer, words))
            }
            CudaStmt::AwaitEarlierLaunches => {
                ["griddepcontrol.wait", "griddepcontrol.launch_dependents"].map(fenced).join(" ")
            }
        }
    }

    fn atomic_max(array: &str, index: &str, value: &str) -> String {
        format!("atomicMax(&{array}[{index}], {value});")
    }
}

//! A formula's functions in terms of the IR's, which has no type under 32 bits and leaves some
//! divisions and shifts undefined.

use streamloom_graph::{BinaryOp, DType, Literal, UnaryOp};

use crate::ir::{Builder, Type, Val};

/// The most steps in the long division of two floats.
const DIVISION_STEPS: [(DType, u32); 4] =
    [(DType::F16, 90), (DType::BF16, 560), (DType::F32, 560), (DType::F64, 4200)];

/// The most trips of the series by which WGSL computes the error function of float64.
const ERF_TERMS: u32 = 112;

/// A result computed in a register, wrapped or rounded to `dtype`.
pub(super) fn narrowed<'b>(b: &'b Builder, value: Val<'b>, dtype: DType) -> Val<'b> {
    let unused = || 32 - 8 * dtype.size() as u32;
    match dtype {
        DType::F16 | DType::BF16 => value.round_to_half(dtype),
        DType::I8 | DType::I16 => {
            value.binary(BinaryOp::ShiftLeft, unused()).binary(BinaryOp::ShiftRight, unused())
        }
        DType::U8 | DType::U16 => {
            value.binary(BinaryOp::And, int(b, dtype.int_range().1, Type::I32))
        }
        _ => value,
    }
}

fn int(b: &Builder, value: i128, ty: Type) -> Val<'_> {
    b.literal(Literal::Int(value as i64), ty)
}

/// `dtype` is the result's.
pub(super) fn unary<'b>(b: &'b Builder, op: UnaryOp, a: Val<'b>, dtype: DType) -> Val<'b> {
    let value = match op {
        UnaryOp::Abs if !dtype.is_signed() => a,
        UnaryOp::Neg if !dtype.is_signed() => b.zero(a.ty()) - a,
        UnaryOp::Erf if dtype == DType::F64 => {
            b.spend(ERF_TERMS);
            a.unary(op)
        }
        _ => a.unary(op),
    };
    narrowed(b, value, dtype)
}

/// `dtype` is the result's.
pub(super) fn binary<'b>(
    b: &'b Builder,
    op: BinaryOp,
    [x, y]: [Val<'b>; 2],
    dtype: DType,
) -> Val<'b> {
    let ty = x.ty();
    let zero = b.zero(x.ty());
    let value = match (op, ty) {
        (BinaryOp::Div | BinaryOp::Rem, Type::U32 | Type::U64) => {
            y.equal(zero).select(zero, x.binary(op, y.max(int(b, 1, ty))))
        }
        (BinaryOp::Rem, Type::I32 | Type::I64) => y.equal(zero).select(zero, x - x / y * y),
        (BinaryOp::Rem, _) => {
            DIVISION_STEPS.iter().filter(|it| it.0 == dtype).for_each(|it| b.spend(it.1));
            x.binary(op, y)
        }
        (BinaryOp::ShiftLeft | BinaryOp::ShiftRight, _) => {
            let (unsigned, width) =
                if dtype.size() == 8 { (Type::U64, 64) } else { (Type::U32, 32) };
            let within = y.cast(unsigned).less(int(b, width.into(), unsigned));
            let shifted = x.binary(op, within.select(y.cast(Type::U32), b.index(width - 1)));
            let keeps_sign = op == BinaryOp::ShiftRight && dtype.is_signed();
            if keeps_sign { shifted } else { within.select(shifted, zero) }
        }
        (BinaryOp::Min | BinaryOp::Max, _) => return x.binary(op, y),
        _ => x.binary(op, y),
    };
    narrowed(b, value, dtype)
}

pub(super) fn cast<'b>(b: &'b Builder, a: Val<'b>, to: DType) -> Val<'b> {
    let value = a.cast(to.into());
    let (least, most) = to.int_range();
    match a.ty().is_float() && to.is_integer() && to.size() < 4 {
        true => value.max(int(b, least, Type::I32)).min(int(b, most, Type::I32)),
        false => narrowed(b, value, to),
    }
}

use std::fmt;

/// The type of a tensor's elements. Memory holds them little-endian, and a bool as one byte, 0 or 1.
///
/// The 4-bit integers and the 8-bit floats are [only for storage](Self::is_storage_only), and take one
/// byte each too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum DType {
    /// `bool`
    Bool,
    /// `u8`
    U8,
    /// `i8`
    I8,
    /// `u16`
    U16,
    /// `i16`
    I16,
    /// `u32`
    U32,
    /// `i32`
    I32,
    /// `u64`
    U64,
    /// `i64`
    I64,
    /// IEEE 754 half precision.
    F16,
    /// `f32`
    F32,
    /// `f64`
    F64,
    /// bfloat16: the upper half of an `f32`.
    BF16,
    /// An integer from 0 to 15, held as a `u8`.
    U4,
    /// An integer from -8 to 7, held as an `i8`.
    I4,
    /// An 8-bit float with 4 bits of exponent and no infinities. Its greatest value is 448.
    F8E4M3FN,
    /// An 8-bit float with 4 bits of exponent, no infinities and no -0. Its greatest value is 240.
    F8E4M3FNUZ,
    /// An 8-bit float with 5 bits of exponent: the upper half of an [`F16`](Self::F16).
    F8E5M2,
    /// An 8-bit float with 5 bits of exponent, no infinities and no -0. Its greatest value is 57344.
    F8E5M2FNUZ,
}

impl DType {
    /// Every type.
    #[rustfmt::skip]
    pub const ALL: &[Self] = {
        use DType::*;
        &[
            Bool, U8, I8, U16, I16, U32, I32, U64, I64, F16, F32, F64, BF16,
            U4, I4, F8E4M3FN, F8E4M3FNUZ, F8E5M2, F8E5M2FNUZ,
        ]
    };

    /// The types that kernels take: all but those that are [only for storage](Self::is_storage_only).
    pub const NATIVE: &[Self] = {
        use DType::*;
        &[Bool, U8, I8, U16, I16, U32, I32, U64, I64, F16, F32, F64, BF16]
    };

    /// The bytes in one element.
    pub const fn size(self) -> usize {
        match self {
            Self::Bool | Self::U8 | Self::I8 | Self::U4 | Self::I4 => 1,
            Self::F8E4M3FN | Self::F8E4M3FNUZ | Self::F8E5M2 | Self::F8E5M2FNUZ => 1,
            Self::U16 | Self::I16 | Self::F16 | Self::BF16 => 2,
            Self::U32 | Self::I32 | Self::F32 => 4,
            Self::U64 | Self::I64 | Self::F64 => 8,
        }
    }

    /// The bits that tell its values apart, which for a 4-bit integer are fewer than it takes.
    #[doc(hidden)]
    pub const fn bits(self) -> usize {
        match self {
            Self::Bool => 1,
            Self::U4 | Self::I4 => 4,
            _ => 8 * self.size(),
        }
    }

    /// Whether this is a floating-point type.
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::BF16 | Self::F32 | Self::F64) || self.is_float8()
    }

    /// Whether this is one of the 8-bit floats.
    #[doc(hidden)]
    pub const fn is_float8(self) -> bool {
        matches!(self, Self::F8E4M3FN | Self::F8E4M3FNUZ | Self::F8E5M2 | Self::F8E5M2FNUZ)
    }

    /// Whether this is a 4-bit integer or an 8-bit float. Rust has no such type, and kernels see bytes.
    pub const fn is_storage_only(self) -> bool {
        matches!(self, Self::U4 | Self::I4) || self.is_float8()
    }

    /// The nearest [native](Self::NATIVE) type that holds all its values.
    pub const fn native(self) -> Self {
        match self {
            Self::U4 => Self::U8,
            Self::I4 => Self::I8,
            _ if self.is_float8() => Self::F32,
            _ => self,
        }
    }

    /// Whether this is one of the 16-bit floats, which kernels compute with as float32.
    #[doc(hidden)]
    pub const fn is_half(self) -> bool {
        matches!(self, Self::F16 | Self::BF16)
    }

    /// Whether this is an integer type. Bool is not.
    pub const fn is_integer(self) -> bool {
        !self.is_float() && !matches!(self, Self::Bool)
    }

    /// Whether it has negative values.
    pub const fn is_signed(self) -> bool {
        !matches!(self, Self::Bool | Self::U4 | Self::U8 | Self::U16 | Self::U32 | Self::U64)
    }

    /// The least and the greatest value of bool or of an integer type.
    #[doc(hidden)]
    pub const fn int_range(self) -> (i128, i128) {
        let count = 1 << self.bits();
        if self.is_signed() { (-count / 2, count / 2 - 1) } else { (0, count - 1) }
    }
}

/// Writes NumPy's name for it, such as `float32`, or else ONNX's.
impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let family = match self {
            Self::Bool => return f.write_str("bool"),
            Self::F8E4M3FN => return f.write_str("float8e4m3fn"),
            Self::F8E4M3FNUZ => return f.write_str("float8e4m3fnuz"),
            Self::F8E5M2 => return f.write_str("float8e5m2"),
            Self::F8E5M2FNUZ => return f.write_str("float8e5m2fnuz"),
            Self::BF16 => "bfloat",
            _ if self.is_float() => "float",
            _ if self.is_signed() => "int",
            _ => "uint",
        };
        write!(f, "{family}{}", self.bits())
    }
}

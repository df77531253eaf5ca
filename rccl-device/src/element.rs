//! What buffers hold, and how their elements are combined.

use std::fmt;

/// The type of a buffer's elements. The discriminants are those of `ncclDataType_t`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum DataType {
    I8,
    U8,
    I32,
    U32,
    I64,
    U64,
    F16,
    F32,
    F64,
    Bf16,
    F8E4M3,
    F8E5M2,
}

impl DataType {
    /// Every type, indexed by its discriminant.
    #[doc(hidden)]
    pub const ALL: [Self; 12] = {
        use DataType::*;
        [I8, U8, I32, U32, I64, U64, F16, F32, F64, Bf16, F8E4M3, F8E5M2]
    };

    /// The bytes in one element.
    pub const fn size(self) -> usize {
        match self {
            Self::I8 | Self::U8 | Self::F8E4M3 | Self::F8E5M2 => 1,
            Self::F16 | Self::Bf16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 => 8,
        }
    }

    /// The type in which nodes exchange partial results.
    #[doc(hidden)]
    pub const fn wire(self) -> Self {
        match self {
            Self::F8E4M3 | Self::F8E5M2 => Self::Bf16,
            _ => self,
        }
    }

    /// Whether its elements are integers.
    pub const fn is_integer(self) -> bool {
        matches!(self, Self::I8 | Self::U8 | Self::I32 | Self::U32 | Self::I64 | Self::U64)
    }

    /// The name used in messages, such as `float32`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::I8 => "int8",
            Self::U8 => "uint8",
            Self::I32 => "int32",
            Self::U32 => "uint32",
            Self::I64 => "int64",
            Self::U64 => "uint64",
            Self::F16 => "float16",
            Self::F32 => "float32",
            Self::F64 => "float64",
            Self::Bf16 => "bfloat16",
            Self::F8E4M3 => "float8e4m3",
            Self::F8E5M2 => "float8e5m2",
        }
    }
}

impl fmt::Display for DataType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// How the ranks' elements are combined. The first five discriminants are those of `ncclRedOp_t`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reduction {
    /// Integers wrap.
    Sum,
    /// Integers wrap.
    Product,
    /// Skips a NaN unless all are NaN; +0 is above -0.
    Max,
    /// Skips a NaN unless all are NaN; -0 is below +0.
    Min,
    /// The sum divided once by the number of ranks; for integers, towards zero.
    Average,
    /// The sum of each rank's input times that rank's scalar.
    PreMulSum,
}

impl Reduction {
    /// Every reduction, indexed by its discriminant.
    #[doc(hidden)]
    pub const ALL: [Self; 6] =
        [Self::Sum, Self::Product, Self::Max, Self::Min, Self::Average, Self::PreMulSum];
}

impl fmt::Display for Reduction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Sum => "sum",
            Self::Product => "prod",
            Self::Max => "max",
            Self::Min => "min",
            Self::Average => "avg",
            Self::PreMulSum => "premulsum",
        })
    }
}

/// The meaning of an 8-bit float's bits, which depends on the device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fp8Format {
    /// The Open Compute formats: exponent biases 7 and 15.
    Ocp,
    /// gfx942's: biases 8 and 16, no infinity, no -0, and `0x80` as the only NaN.
    Fnuz,
}

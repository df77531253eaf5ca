//! The types that buffers hold, and the ways to combine them.

use bytemuck::{Pod, Zeroable};

use crate::raw::{Call, Reduction, Scalar};
use crate::{DataType, bf16, f16};

/// One of the twelve types that calls work on.
pub trait Element: Pod + Send + Sync + sealed::Sealed {
    /// The type as a value.
    const DATA_TYPE: DataType;
}

mod sealed {
    pub trait Sealed {}
}

/// The bits of an 8-bit float with 4 exponent bits, in the device's [format](crate::Fp8Format).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct F8E4M3(pub u8);

/// The bits of an 8-bit float with 5 exponent bits, in the device's [format](crate::Fp8Format).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct F8E5M2(pub u8);

macro_rules! elements {
    ($($element:ty: $datatype:ident),*) => {$(
        impl sealed::Sealed for $element {}
        impl Element for $element {
            const DATA_TYPE: DataType = DataType::$datatype;
        }
        const _: () = assert!(size_of::<$element>() == DataType::$datatype.size());
    )*};
}

elements!(i8: I8, u8: U8, i32: I32, u32: U32, i64: I64, u64: U64);
elements!(f16: F16, bf16: Bf16, f32: F32, f64: F64, F8E4M3: F8E4M3, F8E5M2: F8E5M2);

/// How a reduction combines the ranks' elements.
///
/// Within a node, floats are combined in rank order; those narrower than `f32` are widened and
/// rounded once. Nodes are then combined in pairs, with a rounding at each level. Integers wrap.
/// See [Results](crate#results) for the 8-bit formats and `RCCL_REDUCING_RINGS`.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Op<T> {
    /// The sum.
    Sum,
    /// The product.
    Product,
    /// The greatest. It skips a NaN unless all are NaN.
    Max,
    /// The least. It skips a NaN unless all are NaN.
    Min,
    /// The sum divided by the number of ranks; for integers, towards zero.
    Average,
    /// The sum of each rank's input times the factor that this rank passes.
    PreMulSum(T),
}

impl<T: Element> Op<T> {
    pub(crate) fn apply(self, call: Call) -> Call {
        match self {
            Self::Sum => call.reduction(Reduction::Sum),
            Self::Product => call.reduction(Reduction::Product),
            Self::Max => call.reduction(Reduction::Max),
            Self::Min => call.reduction(Reduction::Min),
            Self::Average => call.reduction(Reduction::Average),
            Self::PreMulSum(factor) => {
                let mut bits = [0; 8];
                bits[..size_of::<T>()].copy_from_slice(bytemuck::bytes_of(&factor));
                call.scaled(Scalar::Value(u64::from_le_bytes(bits)))
            }
        }
    }
}

//! How freely a reduction may be regrouped without changing its bits.

use rccl_device::{DataType, Reduction};

use crate::Signature;

/// The liberty that a plan takes with a node's fold, or that a call leaves. Each includes the last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Order {
    /// One step folds all the ranks.
    Whole,
    /// Ranks join in rank order, and the result so far is rounded to the element type in between.
    Stepwise,
    /// Ranks join in any order.
    Any,
}

impl Order {
    /// The most liberty that keeps the bits of a call. With `reducing_rings`, the user gives up the
    /// bits of float sums and products.
    pub const fn allowed(signature: &Signature, reducing_rings: bool) -> Self {
        use DataType::*;
        match (signature.reduction, signature.datatype) {
            _ if !signature.collective.reduces() => Self::Any,
            // Each step would scale or divide again.
            (Reduction::Average | Reduction::PreMulSum, _) => Self::Whole,
            (Reduction::Min | Reduction::Max, _) => Self::Any,
            (_, I8 | U8 | I32 | U32 | I64 | U64) => Self::Any,
            _ if reducing_rings => Self::Any,
            (_, F32 | F64) => Self::Stepwise,
            _ => Self::Whole,
        }
    }
}

//! Signed integers share the kernels of unsigned ones, which spares a fifth of the code.

use rccl_device::{DataType, Reduction};

use crate::layout::SIGNED;

/// The `TYPE` in the names of the kernels that serve `datatype`.
pub fn unsigned(datatype: DataType) -> DataType {
    match datatype {
        DataType::I8 => DataType::U8,
        DataType::I32 => DataType::U32,
        DataType::I64 => DataType::U64,
        other => other,
    }
}

/// How those kernels are told of a reduction.
pub fn reduction_code(reduction: Reduction, datatype: DataType) -> u32 {
    let needs_sign = matches!(reduction, Reduction::Max | Reduction::Min | Reduction::Average);
    reduction as u32 | if needs_sign && unsigned(datatype) != datatype { SIGNED } else { 0 }
}

//! The host's reductions and copies, with the same arithmetic as the GPU kernels.

mod element;
#[cfg(target_arch = "x86_64")]
mod float_mode;
mod fold;
mod small_float;
mod streaming;
#[cfg(test)]
mod tests;

use rccl_device::{DataType, Fp8Format, Reduction};
pub use streaming::{copy_streaming, finish_streaming};

use self::small_float::{Bf16, E4M3, E4M3Fnuz, E5M2, E5M2Fnuz, F16};

/// Combines buffers element by element.
#[derive(Clone, Copy, Debug)]
pub struct Reducer<'a> {
    /// The type of the elements.
    pub datatype: DataType,
    /// What the bits of 8-bit floats mean.
    pub fp8: Fp8Format,
    /// How the elements are combined.
    pub reduction: Reduction,
    /// What [`Reduction::Average`] divides by.
    pub ranks: usize,
    /// The bits of each source's factor, in the low end. Read only by [`Reduction::PreMulSum`].
    pub scalars: &'a [u64],
}

impl Reducer<'_> {
    /// The reducer that combines a rounded result with a bias.
    pub fn for_bias(self) -> Self {
        match self.reduction {
            Reduction::Average | Reduction::PreMulSum => Self { reduction: Reduction::Sum, ..self },
            _ => self,
        }
    }

    /// Widens the sources, folds them in order, and rounds once into `target`.
    ///
    /// # Safety
    /// Each source address is valid for reads of `bytes` and `target` for writes, with any alignment.
    /// The target may be one of the sources, but overlaps none in another way.
    ///
    /// # Panics
    /// If there is no source, or a pre-multiplied sum lacks a scalar.
    pub unsafe fn reduce(&self, sources: &[usize], target: usize, bytes: usize) {
        let reduce = match (self.datatype, self.fp8) {
            (DataType::I8, _) => fold::reduce::<i8>,
            (DataType::U8, _) => fold::reduce::<u8>,
            (DataType::I32, _) => fold::reduce::<i32>,
            (DataType::U32, _) => fold::reduce::<u32>,
            (DataType::I64, _) => fold::reduce::<i64>,
            (DataType::U64, _) => fold::reduce::<u64>,
            (DataType::F16, _) => fold::reduce::<F16>,
            (DataType::F32, _) => fold::reduce::<f32>,
            (DataType::F64, _) => fold::reduce::<f64>,
            (DataType::Bf16, _) => fold::reduce::<Bf16>,
            (DataType::F8E4M3, Fp8Format::Ocp) => fold::reduce::<E4M3>,
            (DataType::F8E5M2, Fp8Format::Ocp) => fold::reduce::<E5M2>,
            (DataType::F8E4M3, Fp8Format::Fnuz) => fold::reduce::<E4M3Fnuz>,
            (DataType::F8E5M2, Fp8Format::Fnuz) => fold::reduce::<E5M2Fnuz>,
            (datatype, _) => unreachable!("{datatype} is missing from the host's reductions"),
        };
        #[cfg(target_arch = "x86_64")]
        let _mode = float_mode::Standard::enter();
        // SAFETY: the caller's contract.
        unsafe { reduce(self, sources, target, bytes) }
    }
}

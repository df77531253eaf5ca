//! The host's reductions and copies, with the same arithmetic as the GPU kernels.

mod copy;
mod element;
#[cfg(target_arch = "x86_64")]
mod float_mode;
mod fold;
mod prefetch;
mod small_float;
#[cfg(test)]
mod tests;

pub use copy::{copy, copy_for_peer, copy_streaming, finish_streaming, streaming_pays};
pub use prefetch::{LINE, reclaim};
use rccl_device::{DataType, Fp8Format, Reduction};

use self::element::Element;
use self::small_float::{Bf16, E4M3, E4M3Fnuz, E5M2, E5M2Fnuz, F16, ViaBf16};

type Loop = unsafe fn(&Reducer<'_>, &[usize], usize, usize);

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
    /// The reducer that neither multiplies nor divides, such as combines a result with a bias.
    pub fn unscaled(self) -> Self {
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
            (DataType::I8, _) => fold::reduce::<i8, i8>,
            (DataType::U8, _) => fold::reduce::<u8, u8>,
            (DataType::I32, _) => fold::reduce::<i32, i32>,
            (DataType::U32, _) => fold::reduce::<u32, u32>,
            (DataType::I64, _) => fold::reduce::<i64, i64>,
            (DataType::U64, _) => fold::reduce::<u64, u64>,
            (DataType::F16, _) => fold::reduce::<F16, F16>,
            (DataType::F32, _) => fold::reduce::<f32, f32>,
            (DataType::F64, _) => fold::reduce::<f64, f64>,
            (DataType::Bf16, _) => fold::reduce::<Bf16, Bf16>,
            (DataType::F8E4M3, Fp8Format::Ocp) => fold::reduce::<E4M3, E4M3>,
            (DataType::F8E5M2, Fp8Format::Ocp) => fold::reduce::<E5M2, E5M2>,
            (DataType::F8E4M3, Fp8Format::Fnuz) => fold::reduce::<E4M3Fnuz, E4M3Fnuz>,
            (DataType::F8E5M2, Fp8Format::Fnuz) => fold::reduce::<E5M2Fnuz, E5M2Fnuz>,
            (datatype, _) => unreachable!("{datatype} is missing from the host's reductions"),
        };
        // SAFETY: the caller's contract.
        unsafe { self.run(reduce, sources, target, bytes) }
    }

    /// Folds a node's sources, and rounds to the [wire type](DataType::wire). An integer average
    /// is not divided yet.
    ///
    /// # Safety
    /// As for [`Self::reduce`], but the target has room for as many elements of the wire type, and
    /// is no source if those are longer.
    pub unsafe fn partial(&self, sources: &[usize], target: usize, bytes: usize) {
        let is_early = self.reduction == Reduction::Average && self.datatype.is_integer();
        let reducer = if is_early { self.unscaled() } else { *self };
        // SAFETY: the caller's contract.
        unsafe {
            match self.fp8_loops() {
                Some([widen, _]) => reducer.run(widen, sources, target, bytes),
                None => reducer.reduce(sources, target, bytes),
            }
        }
    }

    /// Combines partial results into another. `bytes` is what they take as elements.
    ///
    /// # Safety
    /// As for [`Self::reduce`], with as many elements of the wire type.
    pub unsafe fn merge(&self, sources: &[usize], target: usize, bytes: usize) {
        let (datatype, count) = (self.datatype.wire(), bytes / self.datatype.size());
        // SAFETY: the caller's contract.
        unsafe {
            Self { datatype, ..self.unscaled() }.reduce(sources, target, count * datatype.size())
        }
    }

    /// [Merges](Self::merge), and rounds that to the element type. An integer average is divided.
    ///
    /// # Safety
    /// As for [`Self::reduce`], but the sources hold as many elements of the wire type, and are not
    /// the target if those are longer.
    pub unsafe fn finish(&self, sources: &[usize], target: usize, bytes: usize) {
        let divides = self.reduction == Reduction::Average && self.datatype.is_integer();
        let reducer = if divides { *self } else { self.unscaled() };
        // SAFETY: the caller's contract.
        unsafe {
            match self.fp8_loops() {
                Some([_, narrow]) => reducer.run(narrow, sources, target, 2 * bytes),
                None => reducer.reduce(sources, target, bytes),
            }
        }
    }

    /// The loops from fp8 to its wire type, and back.
    fn fp8_loops(&self) -> Option<[Loop; 2]> {
        fn both<E: Element<Wide = f32>>() -> Option<[Loop; 2]> {
            Some([fold::reduce::<E, Bf16>, fold::reduce::<Bf16, ViaBf16<E>>])
        }
        match (self.datatype, self.fp8) {
            (DataType::F8E4M3, Fp8Format::Ocp) => both::<E4M3>(),
            (DataType::F8E5M2, Fp8Format::Ocp) => both::<E5M2>(),
            (DataType::F8E4M3, Fp8Format::Fnuz) => both::<E4M3Fnuz>(),
            (DataType::F8E5M2, Fp8Format::Fnuz) => both::<E5M2Fnuz>(),
            _ => None,
        }
    }

    /// # Safety
    /// Each source holds `bytes` of what `fold` reads, and the target as many of what it writes.
    unsafe fn run(&self, fold: Loop, sources: &[usize], target: usize, bytes: usize) {
        #[cfg(target_arch = "x86_64")]
        let _mode = float_mode::Standard::enter();
        // SAFETY: the caller's contract.
        unsafe { fold(self, sources, target, bytes) }
    }
}

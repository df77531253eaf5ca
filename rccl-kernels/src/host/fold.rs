//! The loop of every reduction, compiled for each width of vector.

use multiversion::multiversion;
use rccl_device::Reduction;

use super::element::{Element, Number};
use super::{Reducer, prefetch};

/// Elements whose partial results stay in registers while all sources pass by.
const LANES: usize = 64;

/// # Safety
/// As for [`Reducer::reduce`], where the sources hold `bytes` of `E`, and the target as many `T`.
#[multiversion(targets("x86_64+avx512f+avx512bw+avx512dq+avx512vl", "x86_64+avx2"))]
pub(super) unsafe fn reduce<E: Element, T: Element<Wide = E::Wide>>(
    reducer: &Reducer<'_>,
    sources: &[usize],
    target: usize,
    bytes: usize,
) {
    let divisor = (reducer.reduction == Reduction::Average).then_some(reducer.ranks);
    let fold = Fold { sources, target: target as *mut T, count: bytes / size_of::<E>(), divisor };
    let scalar = |source: usize| {
        let bits = reducer.scalars[source].to_le_bytes();
        // SAFETY: no element is longer than 8 bytes, and any bits are one.
        unsafe { bits.as_ptr().cast::<E>().read_unaligned() }
    };
    let no_factor = |_| None::<E>;
    // SAFETY: the caller's contract.
    unsafe {
        match reducer.reduction {
            Reduction::Sum | Reduction::Average => fold.run(Number::plus, no_factor),
            Reduction::Product => fold.run(Number::times, no_factor),
            Reduction::Max => fold.run(Number::greater, no_factor),
            Reduction::Min => fold.run(Number::lesser, no_factor),
            Reduction::PreMulSum => fold.run(Number::plus, |source| Some(scalar(source))),
            other => unreachable!("{other} is missing from the host's reductions"),
        }
    }
}

struct Fold<'a, T> {
    sources: &'a [usize],
    target: *mut T,
    count: usize,
    divisor: Option<usize>,
}

impl<T: Element> Fold<'_, T> {
    /// # Safety
    /// The sources and the target hold `count` elements.
    #[inline(always)]
    unsafe fn run<E: Element<Wide = T::Wide>>(
        &self,
        combine: impl Fn(E::Wide, E::Wide) -> E::Wide + Copy,
        factor: impl Fn(usize) -> Option<E> + Copy,
    ) {
        let (blocks, rest) = (self.count / LANES, self.count % LANES);
        let prefetches = prefetch::pays_for(self.count * size_of::<E>());
        // SAFETY: the ranges end at `count`.
        unsafe {
            for block in 0..blocks {
                if prefetches {
                    self.prefetch::<E>(block);
                }
                self.block(block * LANES, LANES, combine, factor);
            }
            self.block(blocks * LANES, rest, combine, factor);
        }
    }

    #[inline(always)]
    fn prefetch<E>(&self, block: usize) {
        let (read, written) = (LANES * size_of::<E>(), LANES * size_of::<T>());
        self.sources.iter().for_each(|source| prefetch::ahead_of_read(source + block * read, read));
        prefetch::ahead_of_write(self.target.addr() + block * written, written);
    }

    /// # Safety
    /// The sources and the target hold `start + lanes` elements.
    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "the lane also indexes raw memory")]
    unsafe fn block<E: Element<Wide = T::Wide>>(
        &self,
        start: usize,
        lanes: usize,
        combine: impl Fn(E::Wide, E::Wide) -> E::Wide,
        factor: impl Fn(usize) -> Option<E>,
    ) {
        let mut partial = [E::Wide::default(); LANES];
        let (first, first_factor) = (self.sources[0], factor(0));
        for lane in 0..lanes {
            // SAFETY: the caller's contract.
            partial[lane] = unsafe { term(first, start + lane, first_factor) };
        }
        for index in 1..self.sources.len() {
            let (source, factor) = (self.sources[index], factor(index));
            for lane in 0..lanes {
                // SAFETY: the caller's contract.
                let term = unsafe { term(source, start + lane, factor) };
                partial[lane] = combine(partial[lane], term);
            }
        }
        if let Some(ranks) = self.divisor {
            for lane in 0..lanes {
                partial[lane] = partial[lane].divided(ranks);
            }
        }
        let target = self.target;
        for lane in 0..lanes {
            // SAFETY: the caller's contract. If the target is a source, we have read this element.
            unsafe { target.add(start + lane).write_unaligned(T::round(partial[lane])) };
        }
    }
}

/// # Safety
/// `source` holds more than `index` elements.
#[inline(always)]
unsafe fn term<E: Element>(source: usize, index: usize, factor: Option<E>) -> E::Wide {
    // SAFETY: the caller's contract.
    let value = unsafe { (source as *const E).add(index).read_unaligned() }.widen();
    match factor {
        Some(factor) => value.times(factor.widen()),
        None => value,
    }
}

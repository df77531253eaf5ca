//! Descriptions of what a buffer holds, which cost the same at any size.

use std::rc::Rc;

use super::Type;

/// Fills guards, and outputs before a call. It is NaN in no type.
const POISON: u8 = 0xa5;

/// Elements that repeat without end.
#[derive(Clone)]
pub(crate) struct Pattern {
    pub(crate) dtype: Type,
    bytes: Rc<[u8]>,
    /// The byte at which it starts.
    phase: usize,
    /// Arithmetic may give any NaN for another, while a copy keeps every bit.
    computed: bool,
}

impl Pattern {
    pub(crate) fn new(dtype: Type, elements: impl IntoIterator<Item = u64>) -> Self {
        let bytes = |bits: u64| bits.to_le_bytes().into_iter().take(dtype.size());
        Self::from_bytes(dtype, elements.into_iter().flat_map(bytes).collect())
    }

    pub(crate) fn from_bytes(dtype: Type, bytes: Rc<[u8]>) -> Self {
        Self { dtype, bytes, phase: 0, computed: false }
    }

    /// Marks it as the result of arithmetic.
    pub(crate) fn computed(self) -> Self {
        Self { computed: true, ..self }
    }

    pub(super) fn period(&self) -> usize {
        self.bytes.len() / self.dtype.size()
    }

    pub(super) fn get(&self, index: usize) -> u64 {
        let at = (self.phase + index * self.dtype.size()) % self.bytes.len();
        element(&self.bytes[at..at + self.dtype.size()])
    }

    pub(crate) fn skip(&self, elements: usize) -> Self {
        let phase = (self.phase + elements * self.dtype.size()) % self.bytes.len();
        Self { phase, ..self.clone() }
    }

    /// Its first `count` elements.
    pub(crate) fn take(&self, count: usize) -> Image {
        Image::poison(self.dtype, count).with(0, count, self.clone())
    }

    fn fill(&self, out: &mut [u8]) {
        let (head, rest) = out.split_at_mut(out.len().min(self.bytes.len() - self.phase));
        head.copy_from_slice(&self.bytes[self.phase..][..head.len()]);
        for period in rest.chunks_mut(self.bytes.len()) {
            period.copy_from_slice(&self.bytes[..period.len()]);
        }
    }
}

fn element(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte))
}

#[derive(Clone)]
struct Span {
    start: isize,
    end: isize,
    pattern: Pattern,
}

/// `count` elements: spans of patterns, the later over the earlier, on a ground of poison.
#[derive(Clone)]
pub(crate) struct Image {
    pub(crate) dtype: Type,
    pub(crate) count: usize,
    spans: Vec<Span>,
}

impl Image {
    pub(crate) fn poison(dtype: Type, count: usize) -> Self {
        Self { dtype, count, spans: Vec::new() }
    }

    /// Puts `count` elements of a pattern at index `start`, and grows to hold them.
    pub(crate) fn with(mut self, start: usize, count: usize, pattern: Pattern) -> Self {
        self.count = self.count.max(start + count);
        self.spans.push(Span { start: start as isize, end: (start + count) as isize, pattern });
        self
    }

    /// Puts the spans of another image at index `start`.
    pub(crate) fn overlay(self, start: usize, other: &Self) -> Self {
        other.spans.iter().fold(self, |image, span| {
            let count = (span.end - span.start) as usize;
            image.with(start + span.start as usize, count, span.pattern.clone())
        })
    }

    pub(crate) fn is_all_poison(&self) -> bool {
        self.spans.iter().all(|span| span.start == span.end)
    }

    /// Sets `out` to `len` bytes, from the element `first` on.
    pub(crate) fn render(&self, first: isize, len: usize, out: &mut Vec<u8>) {
        out.clear();
        out.resize(len, POISON);
        let size = self.dtype.size();
        for span in &self.spans {
            let (start, end) = (span.start.max(first), span.end.min(first + (len / size) as isize));
            if start < end {
                let bytes = (start - first) as usize * size..(end - first) as usize * size;
                span.pattern.skip((start - span.start) as usize).fill(&mut out[bytes]);
            }
        }
    }

    /// Describes where `got` differs from `wanted`, which was rendered from the element `first` on.
    pub(crate) fn difference(&self, first: isize, got: &[u8], wanted: &[u8]) -> Option<String> {
        const BLOCK: usize = 64;
        if got == wanted {
            return None;
        }
        let (dtype, size) = (self.dtype, self.dtype.size());
        let blocks = got.chunks(BLOCK).zip(wanted.chunks(BLOCK)).enumerate();
        let mut wrong = blocks
            .filter(|(_, (got, wanted))| got != wanted)
            .flat_map(|(block, (got, _))| (block * BLOCK..block * BLOCK + got.len()).step_by(size))
            .map(|at| {
                let index = first + (at / size) as isize;
                (index, element(&got[at..at + size]), element(&wanted[at..at + size]))
            })
            .filter(|&(index, got, wanted)| {
                got != wanted
                    && !(dtype.is_nan(got) && dtype.is_nan(wanted) && self.is_computed(index))
            });
        let (index, got, wanted) = wrong.next()?;
        let show = |bits| match bits == element(&[POISON; 8][..size]) {
            true => format!("the poison {bits:#x}"),
            false => dtype.show(bits),
        };
        let (more, last) = wrong.fold((0, index), |(more, _), (index, ..)| (more + 1, index));
        let (count, got, wanted) = (self.count, show(got), show(wanted));
        Some(format!(
            "index {index} of {count}: got {got}, wanted {wanted}; {more} more up to index {last}"
        ))
    }

    fn is_computed(&self, index: isize) -> bool {
        let span = self.spans.iter().rfind(|span| (span.start..span.end).contains(&index));
        span.is_some_and(|span| span.pattern.computed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_computed_nan_may_differ() {
        let (nan, other_nan, poison) = (0x7e00, 0xfe01, 0xa5a5);
        let pattern = Pattern::new(Type::F16, [0, nan]);
        let image = pattern.take(2).with(2, 2, pattern.computed());
        for (got, wrong_index) in [
            ([poison, 0, nan, 0, nan, poison], None),
            ([poison, 0, nan, 0, other_nan, poison], None),
            ([poison, 0, other_nan, 0, nan, poison], Some(1)),
            ([poison, 0, nan, 0x8000, nan, poison], Some(2)),
            ([poison, 0, nan, 0, poison, poison], Some(3)),
            ([0, 0, nan, 0, nan, poison], Some(-1)),
            ([poison, 0, nan, 0, nan, 0], Some(4)),
        ] {
            let mut wanted = Vec::new();
            image.render(-1, 12, &mut wanted);
            let difference = image.difference(-1, &Pattern::new(Type::F16, got).bytes, &wanted);
            let index = difference.map(|text| text.split(' ').nth(1).unwrap().parse().unwrap());
            assert_eq!(index, wrong_index, "{got:x?}");
        }
    }
}

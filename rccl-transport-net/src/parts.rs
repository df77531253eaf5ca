//! Messages in the caller's memory, and their header on the wire.

use std::ops::Range;
use std::ptr;

use rccl_device::link::{Error, Message, Span};
use smallvec::SmallVec;

use crate::error::LinkResult;

/// The tag and the length, as little-endian words.
pub(crate) const HEADER: usize = 40;

pub(crate) fn encode(message: Message) -> [u8; HEADER] {
    bytemuck::cast(message.to_words().map(u64::to_le))
}

/// The message that `header` announces, if it fits in `room`.
pub(crate) fn decode(header: [u8; HEADER], room: usize) -> LinkResult<Message> {
    let message = Message::from_words(bytemuck::cast::<_, [u64; 5]>(header).map(u64::from_le));
    if message.bytes <= room { Ok(message) } else { Err(Error::TooLong { message, room }) }
}

/// A gather list, addressed as if its parts were joined.
pub(crate) struct Parts {
    spans: SmallVec<[Span; 4]>,
    pub(crate) bytes: usize,
}

impl Parts {
    pub(crate) fn new(spans: &[Span]) -> Self {
        Self { spans: spans.into(), bytes: spans.iter().map(|span| span.bytes).sum() }
    }

    /// The pieces that make up `range`. None is empty.
    pub(crate) fn slice(&self, range: Range<usize>) -> impl Iterator<Item = Span> {
        let mut end = 0;
        self.spans.iter().filter_map(move |span| {
            let start = end;
            end += span.bytes;
            let (from, to) = (range.start.max(start), range.end.min(end));
            (from < to).then(|| Span { address: span.address + (from - start), bytes: to - from })
        })
    }

    /// Copies `range` to the address `to`.
    ///
    /// # Safety
    /// The parts are readable host memory, and `to` has room apart from them.
    pub(crate) unsafe fn gather(&self, range: Range<usize>, mut to: usize) {
        for span in self.slice(range) {
            // SAFETY: the caller's contract.
            unsafe { ptr::copy_nonoverlapping(span.address as *const u8, to as _, span.bytes) };
            to += span.bytes;
        }
    }

    /// Fills `range` from the address `from`.
    ///
    /// # Safety
    /// The parts are writable host memory, and `from` holds enough bytes apart from them.
    pub(crate) unsafe fn scatter(&self, range: Range<usize>, mut from: usize) {
        for span in self.slice(range) {
            // SAFETY: the caller's contract.
            unsafe { ptr::copy_nonoverlapping(from as *const u8, span.address as _, span.bytes) };
            from += span.bytes;
        }
    }
}

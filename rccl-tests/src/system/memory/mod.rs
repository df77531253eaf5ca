//! Buffers between guard bytes, in each kind of memory that a caller may pass.

mod allocation;

use std::cell::{Cell, OnceCell, RefCell};
use std::fmt::Display;
use std::ops::Range;
use std::rc::Rc;

use self::allocation::Allocation;
use super::abi::Ptr;
use super::{Device, Stream};
use crate::reference::{Image, Type};

const GUARD: usize = 64;
/// Buffers are filled and checked in pieces, so that a huge one needs no second copy.
const PIECE: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq, Debug)]
pub(crate) enum Memory {
    Plain,
    Pinned,
    Managed,
    /// From `ncclMemAlloc`: see [`Heap::share`].
    Shareable,
    /// Many mappings that can be shared, like an expandable segment of PyTorch. Only for an arena.
    Segmented,
    /// The byte before the buffer is inaccessible.
    AfterFence,
    /// The byte after the buffer is inaccessible.
    BeforeFence,
}

/// Hands out a rank's buffers. Most are cut from arenas, since allocating on a GPU is slow and may
/// wait for running kernels.
pub(crate) struct Heap {
    stream: Rc<Stream>,
    plain: Arena,
    pinned: OnceCell<Arena>,
    managed: OnceCell<Arena>,
    shareable: RefCell<Option<Arena>>,
}

impl Heap {
    pub(crate) fn new(device: Device) -> Self {
        let stream =
            Rc::new(if device.is_gpu() { Stream::new(device) } else { Stream::null(device) });
        let plain = Arena::new(&stream, Memory::Plain, 256 << 20);
        let (pinned, managed, shareable) = Default::default();
        Self { stream, plain, pinned, managed, shareable }
    }

    /// The stream on which buffers are filled and read. On the host it is the null stream.
    pub(crate) fn stream(&self) -> &Stream {
        &self.stream
    }

    /// Takes `bytes` from `ncclMemAlloc` for the shareable buffers to come, and returns them all.
    pub(crate) fn share(&self, bytes: usize) -> Buffer {
        self.share_own(Memory::Shareable, bytes)
    }

    /// The same with memory of any kind.
    pub(crate) fn share_own(&self, memory: Memory, bytes: usize) -> Buffer {
        self.unshare();
        let arena = Arena::new(&self.stream, memory, bytes);
        self.shareable.borrow_mut().insert(arena).whole()
    }

    /// Frees that memory, once no buffer is left in it.
    pub(crate) fn unshare(&self) {
        self.shareable.take();
    }

    /// Reads the device's memory at an address that the library gave.
    ///
    /// # Safety
    /// The device can read `bytes` there.
    pub(crate) unsafe fn peek(&self, at: Ptr, bytes: usize) -> Vec<u8> {
        let mut copy = vec![0; bytes];
        Allocation::view(&self.stream, at, bytes).read(0, &mut copy);
        copy
    }

    /// A plain buffer that holds `image`.
    pub(crate) fn filled(&self, image: &Image) -> Buffer {
        let buffer = self.buffer(Memory::Plain, image.dtype, image.count, 0);
        buffer.write(image);
        buffer
    }

    /// Room for `count` elements, `offset` bytes past a 64-byte boundary unless a fence decides.
    pub(crate) fn buffer(
        &self,
        memory: Memory,
        dtype: Type,
        count: usize,
        offset: usize,
    ) -> Buffer {
        let bytes = count * dtype.size();
        let (before, after) = match memory {
            Memory::AfterFence => (0, GUARD),
            Memory::BeforeFence => (GUARD, 0),
            _ => (GUARD + offset, GUARD),
        };
        let whole = before + bytes + after;
        let small_arena = || Arena::new(&self.stream, memory, 16 << 20);
        let cut = match memory {
            Memory::Plain => self.plain.cut(whole),
            Memory::Pinned => self.pinned.get_or_init(small_arena).cut(whole),
            Memory::Managed => self.managed.get_or_init(small_arena).cut(whole),
            Memory::Shareable => {
                let cut = self.shareable.borrow().as_ref().and_then(|arena| arena.cut(whole));
                Some(cut.expect("the test shares enough memory"))
            }
            Memory::AfterFence | Memory::BeforeFence | Memory::Segmented => None,
        };
        let (allocation, start) = cut.unwrap_or_else(|| {
            let own = Allocation::new(&self.stream, memory, whole);
            let start = if memory == Memory::BeforeFence { own.len() - whole } else { 0 };
            (Rc::new(own), start)
        });
        // A guard is whole elements, also where the buffer starts within one.
        let guarded = start + before % dtype.size()..start + whole;
        Buffer { allocation, guarded, data: start + before, dtype, count }
    }
}

struct Arena {
    allocation: Rc<Allocation>,
    used: Cell<usize>,
}

impl Arena {
    fn new(stream: &Rc<Stream>, memory: Memory, bytes: usize) -> Self {
        Self { allocation: Rc::new(Allocation::new(stream, memory, bytes)), used: Cell::new(0) }
    }

    fn whole(&self) -> Buffer {
        let count = self.allocation.len();
        let allocation =
            Rc::new(Allocation::view(&self.allocation.stream, self.allocation.at(0), count));
        Buffer { allocation, guarded: 0..count, data: 0, dtype: Type::U8, count }
    }

    /// Starts again from the bottom whenever all buffers are gone.
    fn cut(&self, bytes: usize) -> Option<(Rc<Allocation>, usize)> {
        let start = if Rc::strong_count(&self.allocation) == 1 { 0 } else { self.used.get() };
        (start + bytes <= self.allocation.len()).then(|| {
            self.used.set((start + bytes).next_multiple_of(256));
            (Rc::clone(&self.allocation), start)
        })
    }
}

pub(crate) struct Buffer {
    allocation: Rc<Allocation>,
    /// The bytes of the allocation that the elements and their guards take.
    guarded: Range<usize>,
    /// The byte of the allocation at which the elements start.
    data: usize,
    pub(crate) dtype: Type,
    pub(crate) count: usize,
}

impl Buffer {
    /// The address of an element.
    pub(crate) fn at(&self, index: usize) -> Ptr {
        assert!(index <= self.count);
        self.allocation.at(self.data + index * self.dtype.size())
    }

    /// Puts new memory behind the addresses of a whole [segmented](Memory::Segmented) arena.
    pub(crate) fn replace_memory(&self) {
        self.allocation.replace_segments();
    }

    pub(crate) fn bytes(&self) -> usize {
        self.count * self.dtype.size()
    }

    /// Writes `image`, and poison wherever it says nothing.
    pub(crate) fn write(&self, image: &Image) {
        let mut bytes = Vec::new();
        for (piece, first) in self.pieces() {
            image.render(first, piece.len(), &mut bytes);
            self.allocation.write(piece.start, &bytes);
        }
        self.allocation.stream.wait();
    }

    /// Panics unless the buffer holds `image`, and poison wherever that says nothing.
    pub(crate) fn expect(&self, image: &Image, name: impl Display) {
        let (mut got, mut wanted) = (Vec::new(), Vec::new());
        for (piece, first) in self.pieces() {
            got.resize(piece.len(), 0);
            self.allocation.read(piece.start, &mut got);
            image.render(first, piece.len(), &mut wanted);
            if let Some(difference) = image.difference(first, &got, &wanted) {
                panic!("{name}: {difference}");
            }
        }
    }

    /// Panics unless the bytes around the elements are poison.
    pub(crate) fn expect_guards(&self, name: impl Display) {
        let end = self.data + self.count * self.dtype.size();
        for guarded in [self.guarded.start..self.data, end..self.guarded.end] {
            let guard = Self { allocation: Rc::clone(&self.allocation), guarded, ..*self };
            guard.expect(&Image::poison(self.dtype, self.count), &name);
        }
    }

    pub(crate) fn read(&self) -> Vec<u8> {
        let mut bytes = vec![0; self.count * self.dtype.size()];
        self.allocation.read(self.data, &mut bytes);
        bytes
    }

    /// Queues a copy of the elements of `source`.
    pub(crate) fn copy_from(&self, source: &Buffer, stream: &Stream) {
        let bytes = self.count * self.dtype.size();
        self.allocation.copy(self.data, &source.allocation, source.data, bytes, stream);
    }

    /// Each piece's bytes, and the index of its first element, which is negative in a guard.
    fn pieces(&self) -> impl Iterator<Item = (Range<usize>, isize)> {
        self.guarded.clone().step_by(PIECE).map(|start| {
            let first = (start as isize - self.data as isize) / self.dtype.size() as isize;
            (start..self.guarded.end.min(start + PIECE), first)
        })
    }
}

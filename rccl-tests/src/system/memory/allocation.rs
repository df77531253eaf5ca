//! Raw memory of the host or of a GPU.

use std::ptr::{self, null_mut};
use std::rc::Rc;

use super::Memory;
use crate::system::abi::Ptr;
use crate::system::{Stream, gpu, registration};

/// A multiple of the page size of every host and GPU.
const FENCE: usize = 2 << 20;

#[derive(Clone, Copy)]
enum Source {
    /// Mapped between fences. It serves every kind of memory on the host back end.
    Host,
    /// Mapped between fences.
    Virtual,
    Segments,
    Device,
    Pinned,
    Managed,
    /// `ncclMemAlloc`.
    Library,
    /// Memory that something else owns.
    View,
}

pub(super) struct Allocation {
    pub(super) stream: Rc<Stream>,
    source: Source,
    base: Ptr,
    len: usize,
}

impl Allocation {
    pub(super) fn new(stream: &Rc<Stream>, memory: Memory, bytes: usize) -> Self {
        const PORTABLE_AND_MAPPED: u32 = 3;
        const ATTACH_GLOBAL: u32 = 1;
        let source = match memory {
            Memory::Shareable => Source::Library,
            _ if !stream.device().is_gpu() => Source::Host,
            Memory::Plain => Source::Device,
            Memory::Pinned => Source::Pinned,
            Memory::Managed => Source::Managed,
            Memory::AfterFence | Memory::BeforeFence => Source::Virtual,
            Memory::Segmented => Source::Segments,
        };
        let (mut base, len) = (null_mut(), bytes.next_multiple_of(FENCE));
        stream.device().make_current();
        // SAFETY: `base` is valid for the write.
        unsafe {
            match source {
                Source::Host => base = map_host(len),
                Source::Virtual => {
                    base = reserve_device(len);
                    map_memory(stream.device().ordinal, base, len, false);
                }
                Source::Segments => {
                    base = reserve_device(len);
                    segments(base, len)
                        .for_each(|at| map_memory(stream.device().ordinal, at, FENCE, true));
                }
                Source::Device => gpu::cuMemAlloc_v2(&mut base, len).expect("allocating"),
                Source::Library => {
                    registration::ncclMemAlloc(&mut base, len).expect("ncclMemAlloc")
                }
                Source::View => unreachable!(),
                Source::Pinned => {
                    gpu::cuMemHostAlloc(&mut base, len, PORTABLE_AND_MAPPED).expect("allocating");
                }
                Source::Managed => {
                    gpu::cuMemAllocManaged(&mut base, len, ATTACH_GLOBAL).expect("allocating");
                }
            }
        }
        Self { stream: Rc::clone(stream), source, base, len }
    }

    /// Memory of the stream's device that something else owns, for use while that lives.
    pub(super) fn view(stream: &Rc<Stream>, base: Ptr, len: usize) -> Self {
        Self { stream: Rc::clone(stream), source: Source::View, base, len }
    }

    pub(super) fn replace_segments(&self) {
        self.stream.device().make_current();
        for segment in segments(self.base, self.len) {
            // SAFETY: one of our mappings, on which no work is queued, is made again.
            unsafe {
                gpu::cuMemUnmap(segment, FENCE).expect("unmapping");
                map_memory(self.stream.device().ordinal, segment, FENCE, true);
            }
        }
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn at(&self, offset: usize) -> Ptr {
        self.base.wrapping_byte_add(offset)
    }

    fn range(&self, offset: usize, bytes: usize) -> Ptr {
        assert!(offset + bytes <= self.len);
        self.stream.device().make_current();
        self.at(offset)
    }

    fn is_on_gpu(&self) -> bool {
        self.stream.device().is_gpu() && !matches!(self.source, Source::Pinned | Source::Managed)
    }

    /// The bytes have arrived once the stream has been waited for.
    pub(super) fn write(&self, offset: usize, bytes: &[u8]) {
        let to = self.range(offset, bytes.len());
        // SAFETY: `range` checked the target. A copy from pageable memory has read its source
        // when the call returns.
        unsafe {
            if self.is_on_gpu() {
                gpu::cuMemcpyHtoDAsync_v2(to, bytes.as_ptr(), bytes.len(), self.stream.raw())
                    .expect("copying to the GPU");
            } else {
                ptr::copy_nonoverlapping(bytes.as_ptr(), to.cast(), bytes.len());
            }
        }
    }

    pub(super) fn read(&self, offset: usize, bytes: &mut [u8]) {
        let from = self.range(offset, bytes.len());
        // SAFETY: `range` checked the source, and the copy ends before the borrow does.
        unsafe {
            if self.is_on_gpu() {
                gpu::cuMemcpyDtoHAsync_v2(bytes.as_mut_ptr(), from, bytes.len(), self.stream.raw())
                    .expect("copying from the GPU");
                self.stream.wait();
            } else {
                ptr::copy_nonoverlapping(from.cast(), bytes.as_mut_ptr(), bytes.len());
            }
        }
    }

    pub(super) fn copy(&self, to: usize, source: &Self, from: usize, bytes: usize, on: &Stream) {
        let (to, from) = (self.range(to, bytes), source.range(from, bytes));
        // SAFETY: `range` checked both sides.
        unsafe {
            if self.is_on_gpu() {
                gpu::cuMemcpyDtoDAsync_v2(to, from, bytes, on.raw()).expect("copying on the GPU");
            } else {
                on.wait();
                ptr::copy(from.cast::<u8>(), to.cast(), bytes);
            }
        }
    }
}

fn map_host(len: usize) -> Ptr {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
    // SAFETY: a new mapping is made, and only its middle is changed.
    unsafe {
        let fenced = libc::mmap(null_mut(), len + 2 * FENCE, libc::PROT_NONE, flags, -1, 0);
        assert!(fenced != libc::MAP_FAILED, "mmap of {len} bytes");
        let base = fenced.byte_add(FENCE);
        assert_eq!(libc::mprotect(base, len, libc::PROT_READ | libc::PROT_WRITE), 0, "mprotect");
        base
    }
}

/// Addresses between fences.
fn reserve_device(len: usize) -> Ptr {
    let mut fenced = null_mut();
    // SAFETY: `fenced` is valid for the write.
    unsafe { gpu::cuMemAddressReserve(&mut fenced, len + 2 * FENCE, FENCE, null_mut(), 0) }
        .expect("reserving addresses");
    fenced.wrapping_byte_add(FENCE)
}

fn segments(base: Ptr, len: usize) -> impl Iterator<Item = Ptr> {
    (0..len).step_by(FENCE).map(move |offset| base.wrapping_byte_add(offset))
}

/// # Safety
/// The range is reserved and vacant.
unsafe fn map_memory(ordinal: i32, at: Ptr, len: usize, can_be_shared: bool) {
    let ((properties, access), mut handle) =
        (gpu::device_memory(ordinal, can_be_shared), null_mut());
    // SAFETY: the caller's contract; the mapping keeps the memory alive.
    unsafe {
        gpu::cuMemCreate(&mut handle, len, &properties, 0).expect("creating memory");
        gpu::cuMemMap(at, len, 0, handle, 0).expect("mapping memory");
        gpu::cuMemSetAccess(at, len, &access, 1).expect("granting access");
        gpu::cuMemRelease(handle).expect("releasing a handle");
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        let (fenced, fenced_len) = (self.base.wrapping_byte_sub(FENCE), self.len + 2 * FENCE);
        self.stream.device().make_current();
        // SAFETY: each arm undoes what `new` did for that source, and no buffer is left.
        unsafe {
            match self.source {
                Source::Host => assert_eq!(libc::munmap(fenced, fenced_len), 0, "munmap"),
                Source::Virtual => {
                    gpu::cuMemUnmap(self.base, self.len).expect("unmapping");
                    gpu::cuMemAddressFree(fenced, fenced_len).expect("freeing addresses");
                }
                Source::Segments => {
                    segments(self.base, self.len)
                        .for_each(|at| gpu::cuMemUnmap(at, FENCE).expect("unmapping"));
                    gpu::cuMemAddressFree(fenced, fenced_len).expect("freeing addresses");
                }
                Source::Device | Source::Managed => gpu::cuMemFree_v2(self.base).expect("freeing"),
                Source::Library => registration::ncclMemFree(self.base).expect("ncclMemFree"),
                Source::View => {}
                Source::Pinned => gpu::cuMemFreeHost(self.base).expect("freeing"),
            }
        }
    }
}

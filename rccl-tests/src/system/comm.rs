//! Communicators, operators and groups.

use std::cell::Cell;
use std::ffi::{CStr, c_int};
use std::mem::ManuallyDrop;
use std::ptr;

use super::abi::{self, Code, Config, Ptr, UniqueId};
use super::{Buffer, Handle, Place, Stream};
use crate::harness::Layout;
use crate::reference::Type;

/// A live communicator, destroyed when dropped.
pub(crate) struct Comm {
    raw: Ptr,
    pub(crate) rank: usize,
    pub(crate) size: usize,
    /// By rank.
    pub(crate) nodes: Vec<usize>,
    rounds: Cell<usize>,
}

impl Comm {
    pub(crate) fn init(size: usize, id: UniqueId, rank: usize) -> Result<Self, Code> {
        let mut raw = ptr::null_mut();
        // SAFETY: `raw` is valid for the write, and holds a new handle after a success.
        unsafe {
            match abi::ncclCommInitRank(&mut raw, size as c_int, id, rank as c_int) {
                Code::SUCCESS => Ok(Self::adopt(raw, rank, size)),
                code => Err(code),
            }
        }
    }

    /// As [`Self::init`], and waits for a non-blocking one.
    pub(crate) fn init_with(
        size: usize,
        id: UniqueId,
        rank: usize,
        config: Config,
    ) -> Result<Self, Code> {
        let place = Place::default();
        let code = place.init(size, id, rank, config);
        let handle = place.get().ok_or(code)?;
        handle.settle(code).inspect_err(|_| handle.abort().expect("ncclCommAbort"))?;
        Ok(handle.adopt(rank, size))
    }

    /// Takes over a handle, which must report this rank and size.
    ///
    /// # Safety
    /// `raw` is a live handle that nothing else destroys.
    pub(crate) unsafe fn adopt(raw: Ptr, rank: usize, size: usize) -> Self {
        let comm = Self::unchecked(Handle::from(raw), rank, size);
        assert_eq!(comm.ask(abi::ncclCommUserRank, -1), rank as c_int, "ncclCommUserRank");
        assert_eq!(comm.ask(abi::ncclCommCount, -1), size as c_int, "ncclCommCount");
        comm
    }

    /// For a handle that another thread may end at any time.
    pub(crate) fn unchecked(handle: Handle, rank: usize, size: usize) -> Self {
        Self { raw: handle.raw(), rank, size, nodes: Layout::nodes(0..size), rounds: Cell::new(0) }
    }

    /// Says which of the test's ranks it holds, in its own order, if not the first ones.
    pub(crate) fn among(mut self, ranks: impl IntoIterator<Item = usize>) -> Self {
        self.nodes = Layout::nodes(ranks);
        self
    }

    pub(crate) fn handle(&self) -> Handle {
        Handle::from(self.raw)
    }

    /// Leaves it to the caller to end the communicator.
    pub(crate) fn release(self) -> Handle {
        ManuallyDrop::new(self).handle()
    }

    pub(crate) fn raw(&self) -> Ptr {
        self.raw
    }

    /// A new number at each call, which ranks in step agree on. It varies the data.
    pub(crate) fn next_round(&self) -> usize {
        self.rounds.replace(self.rounds.get() + 1)
    }

    pub(crate) fn device(&self) -> c_int {
        self.ask(abi::ncclCommCuDevice, -1)
    }

    pub(crate) fn async_error(&self) -> Code {
        self.ask(abi::ncclCommGetAsyncError, Code(-1))
    }

    fn ask<T>(&self, query: unsafe fn(Ptr, *mut T) -> Code, mut answer: T) -> T {
        // SAFETY: the handle is live, and a query writes one `T`.
        unsafe { query(self.raw, &mut answer) }.expect("a query of the communicator");
        answer
    }

    pub(crate) fn send(&self, buffer: &Buffer, peer: usize, stream: &Stream) -> Code {
        self.transfer(abi::ncclSend, buffer, peer, stream)
    }

    pub(crate) fn recv(&self, buffer: &Buffer, peer: usize, stream: &Stream) -> Code {
        self.transfer(abi::ncclRecv, buffer, peer, stream)
    }

    /// An empty buffer is passed as NULL.
    fn transfer(
        &self,
        call: unsafe fn(Ptr, usize, c_int, c_int, Ptr, Ptr) -> Code,
        buffer: &Buffer,
        peer: usize,
        stream: &Stream,
    ) -> Code {
        let at = if buffer.count == 0 { ptr::null_mut() } else { buffer.at(0) };
        // SAFETY: the handles are live and the buffer holds `count` elements. Tests keep their
        // buffers until they have waited for the stream.
        unsafe { call(at, buffer.count, buffer.dtype as _, peer as _, self.raw, stream.raw()) }
    }

    pub(crate) fn finalize(&self) -> Code {
        // SAFETY: the handle is live.
        unsafe { abi::ncclCommFinalize(self.raw) }
    }

    pub(crate) fn abort(self) {
        self.release().abort_in_time();
    }
}

impl Drop for Comm {
    fn drop(&mut self) {
        // SAFETY: the handle is live, and this is its last use.
        unsafe { abi::ncclCommDestroy(self.raw) }.expect("ncclCommDestroy");
    }
}

/// A PreMulSum operator, destroyed when dropped.
pub(crate) struct RedOp<'a> {
    pub(crate) code: c_int,
    comm: &'a Comm,
}

impl<'a> RedOp<'a> {
    /// The scalar is overwritten straight afterwards, as the library must have read it.
    pub(crate) fn with_host_scalar(comm: &'a Comm, dtype: Type, mut bits: u64) -> Self {
        let op = Self::create(comm, dtype, (&raw mut bits).cast(), 1);
        bits = !bits;
        std::hint::black_box(&bits);
        op
    }

    pub(crate) fn with_device_scalar(comm: &'a Comm, scalar: &Buffer) -> Self {
        Self::create(comm, scalar.dtype, scalar.at(0), 0)
    }

    fn create(comm: &'a Comm, dtype: Type, scalar: Ptr, residence: c_int) -> Self {
        let mut code = -1;
        // SAFETY: the handle is live, and `scalar` points at one element where `residence` says.
        unsafe {
            abi::ncclRedOpCreatePreMulSum(&mut code, scalar, dtype as _, residence, comm.raw)
        }
        .expect("ncclRedOpCreatePreMulSum");
        assert!(code >= 5, "the created operator {code} is a built-in one");
        Self { code, comm }
    }
}

impl Drop for RedOp<'_> {
    fn drop(&mut self) {
        // SAFETY: the handle is live.
        unsafe { abi::ncclRedOpDestroy(self.code, self.comm.raw) }.expect("ncclRedOpDestroy");
    }
}

/// Makes the calls in a group, and returns what its end returned.
pub(crate) fn group(calls: impl FnOnce()) -> Code {
    // SAFETY: it takes no arguments.
    unsafe { abi::ncclGroupStart() }.expect("ncclGroupStart");
    calls();
    // SAFETY: it takes no arguments.
    unsafe { abi::ncclGroupEnd() }
}

pub(crate) fn last_error() -> String {
    // SAFETY: NULL is allowed, and the result is a C string that is never freed.
    unsafe { CStr::from_ptr(abi::ncclGetLastError(ptr::null_mut())) }.to_string_lossy().into()
}

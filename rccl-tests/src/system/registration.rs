//! Memory that the library allocates or is told about.

use std::ffi::c_int;
use std::ptr::null_mut;

use super::abi::{self, Code, Ptr};
use super::{Buffer, Comm};

super::dynamic! {
    abi::find;
    fn ncclMemAlloc(memory: *mut Ptr, bytes: usize) -> Code;
    fn ncclMemFree(memory: Ptr) -> Code;
    fn ncclCommRegister(comm: Ptr, buffer: Ptr, bytes: usize, handle: *mut Ptr) -> Code;
    fn ncclCommDeregister(comm: Ptr, handle: Ptr) -> Code;
    fn ncclCommWindowRegister(comm: Ptr, buffer: Ptr, bytes: usize, window: *mut Ptr, flags: c_int)
        -> Code;
    fn ncclCommWindowDeregister(comm: Ptr, window: Ptr) -> Code;
    fn ncclWinGetUserPtr(comm: Ptr, window: Ptr, buffer: *mut Ptr) -> Code;
    fn ncclPutSignal(source: Ptr, count: usize, dtype: c_int, peer: c_int, window: Ptr,
        offset: usize, index: c_int, context: c_int, flags: c_int, comm: Ptr, stream: Ptr) -> Code;
    fn ncclSignal(peer: c_int, index: c_int, context: c_int, flags: c_int, comm: Ptr, stream: Ptr)
        -> Code;
    fn ncclWaitSignal(count: c_int, waits: *const [c_int; 4], comm: Ptr, stream: Ptr) -> Code;
    fn ncclGetPeerDevicePointer(window: Ptr, offset: usize, peer: c_int, at: *mut Ptr) -> Code;
    fn ncclGetLsaDevicePointer(window: Ptr, offset: usize, seat: c_int, at: *mut Ptr) -> Code;
}

pub(crate) const SYMMETRIC: c_int = 1;

/// A registration whose handle is not NULL, ended when dropped.
pub(crate) struct Registration<'a> {
    comm: &'a Comm,
    pub(crate) raw: Ptr,
}

impl<'a> Registration<'a> {
    pub(crate) fn new(comm: &'a Comm, buffer: &Buffer) -> Self {
        let raw = Self::begin(comm, buffer);
        assert!(!raw.is_null(), "the handle is NULL");
        Self { comm, raw }
    }

    pub(crate) fn begin(comm: &Comm, buffer: &Buffer) -> Ptr {
        let mut raw = std::ptr::dangling_mut();
        // SAFETY: the communicator is live, and `raw` is valid for the write.
        unsafe { ncclCommRegister(comm.raw(), buffer.at(0), buffer.bytes(), &mut raw) }
            .expect("ncclCommRegister");
        raw
    }

    pub(crate) fn end(comm: &Comm, handle: Ptr) -> Code {
        // SAFETY: the communicator is live, and the handle is only looked up.
        unsafe { ncclCommDeregister(comm.raw(), handle) }
    }
}

impl Drop for Registration<'_> {
    fn drop(&mut self) {
        Self::end(self.comm, self.raw).expect("ncclCommDeregister");
    }
}

/// A window that is not NULL, deregistered when dropped.
pub(crate) struct Window<'a> {
    comm: &'a Comm,
    pub(crate) raw: Ptr,
}

impl<'a> Window<'a> {
    pub(crate) fn new(comm: &'a Comm, buffer: &Buffer) -> Self {
        let raw = Self::try_register(comm, buffer.at(0), buffer.bytes(), SYMMETRIC);
        let raw = raw.expect("ncclCommWindowRegister");
        assert!(!raw.is_null(), "the window is NULL");
        Self { comm, raw }
    }

    pub(crate) fn try_register(
        comm: &Comm,
        at: Ptr,
        bytes: usize,
        flags: c_int,
    ) -> Result<Ptr, Code> {
        let mut raw = null_mut();
        // SAFETY: the handle is live, and `raw` is valid for the write.
        match unsafe { ncclCommWindowRegister(comm.raw(), at, bytes, &mut raw, flags) } {
            Code::SUCCESS => Ok(raw),
            code => Err(code),
        }
    }

    /// The same from both queries, for ranks that all share memory.
    pub(crate) fn peer_pointer(&self, peer: usize, offset: usize) -> Result<Ptr, Code> {
        let [by_rank, by_seat] = [ncclGetPeerDevicePointer, ncclGetLsaDevicePointer].map(|query| {
            let mut pointer = null_mut();
            // SAFETY: the window is live, and `pointer` is valid for the write.
            match unsafe { query(self.raw, offset, peer as _, &mut pointer) } {
                Code::SUCCESS => Ok(pointer),
                code => Err(code),
            }
        });
        assert_eq!(by_rank, by_seat);
        by_rank
    }

    pub(crate) fn user_pointer(&self) -> Ptr {
        let mut pointer = null_mut();
        // SAFETY: the handles are live, and `pointer` is valid for the write.
        unsafe { ncclWinGetUserPtr(self.comm.raw(), self.raw, &mut pointer) }
            .expect("ncclWinGetUserPtr");
        pointer
    }
}

impl Drop for Window<'_> {
    fn drop(&mut self) {
        // SAFETY: the handles are live, and this is the window's last use.
        unsafe { ncclCommWindowDeregister(self.comm.raw(), self.raw) }
            .expect("ncclCommWindowDeregister");
    }
}

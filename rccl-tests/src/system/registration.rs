//! Memory that the library allocates or is told about.

use std::ffi::c_int;
use std::ptr::null_mut;

use super::abi::{self, Code, Ptr};
use super::{Buffer, Comm};

super::dynamic! {
    abi::find;
    fn ncclMemAlloc(memory: *mut Ptr, bytes: usize) -> Code;
    fn ncclMemFree(memory: Ptr) -> Code;
    fn ncclCommWindowRegister(comm: Ptr, buffer: Ptr, bytes: usize, window: *mut Ptr, flags: c_int)
        -> Code;
    fn ncclCommWindowDeregister(comm: Ptr, window: Ptr) -> Code;
    fn ncclWinGetUserPtr(comm: Ptr, window: Ptr, buffer: *mut Ptr) -> Code;
}

pub(crate) const SYMMETRIC: c_int = 1;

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

//! Buffers that all ranks register together.

use std::ffi::{c_int, c_void};
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicPtr, Ordering};

use rccl::Result;
use rccl::raw::memory::{self, WindowId, WindowKind};

use crate::boundary::{enter, ncclResult_t};
use crate::convert::{natural, present};
use crate::group::{self, member};
use crate::handle::ncclComm_t;

const NCCL_WIN_COLL_SYMMETRIC: usize = 1;

/// A window's handle as C passed it. It is looked up, and never followed.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub(crate) struct ncclWindow_t(*mut c_void);

impl ncclWindow_t {
    pub(crate) fn id(self, name: &str) -> Result<WindowId> {
        Ok(WindowId(present(name, NonNull::new(self.0))?.addr().get()))
    }
}

/// Lets the node's other ranks use a buffer directly. Every rank calls it, with a buffer that starts
/// at a multiple of 4096; sizes may differ. In a group, `*win` is stored at the group's end. If the
/// memory of any rank cannot be shared, all succeed with a NULL window.
#[unsafe(no_mangle)]
unsafe extern "C" fn ncclCommWindowRegister(
    comm: ncclComm_t,
    buff: *mut c_void,
    size: usize,
    win: *mut ncclWindow_t,
    winFlags: c_int,
) -> ncclResult_t {
    member("ncclCommWindowRegister", || {
        let place = present("win", NonNull::new(win))?;
        // SAFETY: it can be written until the call is complete; a handle is a pointer.
        let place: &AtomicPtr<c_void> = unsafe { AtomicPtr::from_ptr(place.as_ptr().cast()) };
        place.store(ptr::null_mut(), Ordering::Release);
        let is_symmetric = natural("winFlags", winFlags)? & NCCL_WIN_COLL_SYMMETRIC != 0;
        let kind = if is_symmetric { WindowKind::Symmetric } else { WindowKind::General };
        // SAFETY: the header's contract.
        let task = comm.with(|comm| unsafe {
            memory::register_window(&comm.inner, buff.addr(), size, kind)
        })?;
        group::step(task, |window| {
            place.store(window.map_or(0, |WindowId(address)| address) as _, Ordering::Release);
            Ok(())
        })
    })
}

/// Ends a window, which may be NULL. It is local, and works on a communicator that has failed.
#[unsafe(no_mangle)]
extern "C" fn ncclCommWindowDeregister(comm: ncclComm_t, win: ncclWindow_t) -> ncclResult_t {
    enter("ncclCommWindowDeregister", || {
        comm.with(|comm| {
            win.id("win").map_or(Ok(()), |id| memory::deregister_window(&comm.inner, id))
        })
    })
}

/// The address that this rank registered.
#[unsafe(no_mangle)]
extern "C" fn ncclWinGetUserPtr(
    comm: ncclComm_t,
    win: ncclWindow_t,
    outUserPtr: Option<&mut *mut c_void>,
) -> ncclResult_t {
    enter("ncclWinGetUserPtr", || {
        let range = comm.with(|comm| memory::window_range(&comm.inner, win.id("win")?))?;
        present("outUserPtr", outUserPtr).map(|place| *place = range.start as _)
    })
}

/// Where this rank finds a byte of a peer's window, or NULL if the two share no memory.
#[unsafe(no_mangle)]
extern "C" fn ncclGetPeerDevicePointer(
    window: ncclWindow_t,
    offset: usize,
    peer: c_int,
    outPtr: Option<&mut *mut c_void>,
) -> ncclResult_t {
    enter("ncclGetPeerDevicePointer", || {
        give(outPtr, memory::peer_address(window.id("window")?, natural("peer", peer)?, offset)?)
    })
}

/// As ncclGetPeerDevicePointer, counting only the ranks that share memory with this one.
#[unsafe(no_mangle)]
extern "C" fn ncclGetLsaDevicePointer(
    window: ncclWindow_t,
    offset: usize,
    lsaRank: c_int,
    outPtr: Option<&mut *mut c_void>,
) -> ncclResult_t {
    enter("ncclGetLsaDevicePointer", || {
        let seat = natural("lsaRank", lsaRank)?;
        give(outPtr, memory::neighbour_address(window.id("window")?, seat, offset)?)
    })
}

/// Gives NULL, since no window has a multicast address.
#[unsafe(no_mangle)]
extern "C" fn ncclGetLsaMultimemDevicePointer(
    window: ncclWindow_t,
    offset: usize,
    outPtr: Option<&mut *mut c_void>,
) -> ncclResult_t {
    _ = offset;
    enter("ncclGetLsaMultimemDevicePointer", || {
        window.id("window").and_then(|_| give(outPtr, None))
    })
}

fn give(place: Option<&mut *mut c_void>, address: Option<usize>) -> Result<()> {
    present("outPtr", place).map(|place| *place = address.unwrap_or(0) as _)
}

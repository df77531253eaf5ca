//! Memory that the library allocates or is told about.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::ptr;
use std::sync::{Mutex, MutexGuard, PoisonError};

use rccl::raw::memory::{self, RegistrationId};
use rccl::{Buffer, Device};

use crate::boundary::{enter, invalid, ncclResult_t};
use crate::convert::present;
use crate::handle::ncclComm_t;

/// By address.
fn allocations() -> MutexGuard<'static, BTreeMap<usize, Buffer<u8>>> {
    static ALLOCATIONS: Mutex<BTreeMap<usize, Buffer<u8>>> = Mutex::new(BTreeMap::new());
    ALLOCATIONS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Allocates memory that peers can map, on the calling thread's device of the default back end.
#[unsafe(no_mangle)]
extern "C" fn ncclMemAlloc(ptr: Option<&mut *mut c_void>, size: usize) -> ncclResult_t {
    enter("ncclMemAlloc", || {
        let place = present("ptr", ptr)?;
        let buffer = Buffer::shareable(Device::current()?, size)?;
        *place = buffer.address() as *mut c_void;
        allocations().insert(buffer.address(), buffer);
        Ok(())
    })
}

/// Frees what ncclMemAlloc returned.
#[unsafe(no_mangle)]
extern "C" fn ncclMemFree(ptr: *mut c_void) -> ncclResult_t {
    enter("ncclMemFree", || {
        let buffer = allocations().remove(&ptr.addr());
        match buffer {
            None if !ptr.is_null() => {
                Err(invalid!("ptr is {ptr:?}, which is not from ncclMemAlloc"))
            }
            _ => Ok(()),
        }
    })
}

/// Lets the node's other ranks read a buffer directly, with no call of theirs. Memory that they
/// cannot map is staged as before. `*handle` is NULL for an empty buffer, or if NCCL_LOCAL_REGISTER
/// is 0.
#[unsafe(no_mangle)]
unsafe extern "C" fn ncclCommRegister(
    comm: ncclComm_t,
    buff: *mut c_void,
    size: usize,
    handle: Option<&mut *mut c_void>,
) -> ncclResult_t {
    enter("ncclCommRegister", || {
        comm.with(|comm| {
            let place = present("handle", handle)?;
            // SAFETY: the header's contract.
            let id = unsafe { memory::register(&comm.inner, buff.addr(), size)? };
            *place = ptr::without_provenance_mut(id.map_or(0, |RegistrationId(id)| id as usize));
            Ok(())
        })
    })
}

/// Undoes ncclCommRegister. It is local, and works on a communicator that has failed.
#[unsafe(no_mangle)]
extern "C" fn ncclCommDeregister(comm: ncclComm_t, handle: *mut c_void) -> ncclResult_t {
    enter("ncclCommDeregister", || {
        comm.with(|comm| match handle.addr() {
            0 => Ok(()),
            id => memory::deregister(&comm.inner, RegistrationId(id as u64)),
        })
    })
}

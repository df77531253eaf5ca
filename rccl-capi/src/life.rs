//! The calls that pause and end communicators.

use std::ffi::c_int;

use rccl::raw::{Task, life};
use rccl::{Communicator, Result, Status};

use crate::boundary::{enter, invalid, ncclResult_t};
use crate::group::{self, member};
use crate::handle::ncclComm_t;

fn step(comm: ncclComm_t, task: fn(&Communicator) -> Result<Task<()>>) -> Result<Status> {
    group::step(comm.with(|comm| task(&comm.inner))?, Ok)
}

/// Waits for the communicator's work, and says whether it succeeded. It needs no peer to call it.
#[unsafe(no_mangle)]
extern "C" fn ncclCommFinalize(comm: ncclComm_t) -> ncclResult_t {
    member("ncclCommFinalize", || {
        if comm.is_null() { Ok(Status::Ready) } else { step(comm, life::finalize) }
    })
}

/// Lets the communicator's work finish, and frees it. It needs no peer to call it.
#[unsafe(no_mangle)]
extern "C" fn ncclCommDestroy(comm: ncclComm_t) -> ncclResult_t {
    enter("ncclCommDestroy", || group::destroy(comm))
}

/// Ends the communicator's work and frees it: from any thread, in any state, with no peer's help.
#[unsafe(no_mangle)]
extern "C" fn ncclCommAbort(comm: ncclComm_t) -> ncclResult_t {
    enter("ncclCommAbort", || group::abort(comm))
}

/// Ends the communicator's work and clears its error. It can still be split, shrunk or grown.
#[unsafe(no_mangle)]
extern "C" fn ncclCommRevoke(comm: ncclComm_t, revokeFlags: c_int) -> ncclResult_t {
    member("ncclCommRevoke", || match revokeFlags {
        0 => step(comm, life::revoke),
        _ => Err(invalid!("revokeFlags is {revokeFlags}, but must be NCCL_REVOKE_DEFAULT")),
    })
}

/// Waits for the communicator's work and gives back its memory. Every rank calls it.
#[unsafe(no_mangle)]
extern "C" fn ncclCommSuspend(comm: ncclComm_t, flags: c_int) -> ncclResult_t {
    member("ncclCommSuspend", || match flags {
        1 => step(comm, life::suspend),
        _ => Err(invalid!("flags is {flags}, but must be NCCL_SUSPEND_MEM")),
    })
}

/// Makes a suspended communicator usable again. Every rank calls it.
#[unsafe(no_mangle)]
extern "C" fn ncclCommResume(comm: ncclComm_t) -> ncclResult_t {
    member("ncclCommResume", || step(comm, life::resume))
}

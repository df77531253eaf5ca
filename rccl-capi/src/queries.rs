//! What a communicator says about itself. Any thread may ask, and never waits.

use std::ffi::c_int;

use rccl::{Communicator, Result};

use crate::boundary::{Success, enter, ncclResult_t, report};
use crate::config::{self, ncclCommProperties_t};
use crate::convert::{BACKENDS, enumerator, present, rcclBackend_t};
use crate::handle::ncclComm_t;

type ncclCommMemStat_t = c_int;

fn answer<T>(
    comm: ncclComm_t,
    name: &str,
    place: Option<&mut T>,
    ask: impl FnOnce(&Communicator) -> Result<T>,
) -> Result<()> {
    comm.with(|comm| {
        let place = present(name, place)?;
        ask(&comm.inner).map(|value| *place = value)
    })
}

/// The number of ranks.
#[unsafe(no_mangle)]
extern "C" fn ncclCommCount(comm: ncclComm_t, count: Option<&mut c_int>) -> ncclResult_t {
    enter("ncclCommCount", || answer(comm, "count", count, |comm| Ok(comm.size() as c_int)))
}

/// This rank's number.
#[unsafe(no_mangle)]
extern "C" fn ncclCommUserRank(comm: ncclComm_t, rank: Option<&mut c_int>) -> ncclResult_t {
    enter("ncclCommUserRank", || answer(comm, "rank", rank, |comm| Ok(comm.rank() as c_int)))
}

/// The number of this rank's device. The host's is 0.
#[unsafe(no_mangle)]
extern "C" fn ncclCommCuDevice(comm: ncclComm_t, device: Option<&mut c_int>) -> ncclResult_t {
    enter("ncclCommCuDevice", || {
        answer(comm, "device", device, |comm| Ok(comm.device().index() as c_int))
    })
}

/// What runs the communicator's work. An extension.
#[unsafe(no_mangle)]
extern "C" fn rcclCommBackend(
    comm: ncclComm_t,
    backend: Option<&mut rcclBackend_t>,
) -> ncclResult_t {
    enter("rcclCommBackend", || {
        answer(comm, "backend", backend, |comm| {
            let code = BACKENDS.iter().position(|&any| any == Some(comm.device().backend()));
            Ok(code.expect("all are listed") as rcclBackend_t)
        })
    })
}

/// The communicator's state: ncclSuccess, ncclInProgress, or its error, which ncclGetLastError then
/// explains.
#[unsafe(no_mangle)]
extern "C" fn ncclCommGetAsyncError(
    comm: ncclComm_t,
    asyncError: Option<&mut ncclResult_t>,
) -> ncclResult_t {
    enter("ncclCommGetAsyncError", || {
        answer(comm, "asyncError", asyncError, |comm| {
            Ok(comm.status().map_or_else(|error| report(&error), Success::code))
        })
    })
}

/// One figure about the memory that this rank holds.
#[unsafe(no_mangle)]
extern "C" fn ncclCommMemStats(
    comm: ncclComm_t,
    stat: ncclCommMemStat_t,
    value: Option<&mut u64>,
) -> ncclResult_t {
    enter("ncclCommMemStats", || {
        answer(comm, "value", value, |comm| {
            let rccl::MemoryStats { releasable, suspended, persistent, .. } =
                comm.memory_stats()?;
            let figures = [releasable, suspended.into(), persistent, releasable + persistent];
            enumerator("stat", stat, &figures.map(|figure| figure as u64))
        })
    })
}

/// Fills in the fields that the caller's version has. There is no device-kernel API.
#[unsafe(no_mangle)]
unsafe extern "C" fn ncclCommQueryProperties(
    comm: ncclComm_t,
    props: *mut ncclCommProperties_t,
) -> ncclResult_t {
    enter("ncclCommQueryProperties", || {
        comm.with(|comm| {
            // SAFETY: the structure is NULL or as long as it says.
            let mut all = present("props", unsafe { config::read(props) }?)?;
            let comm = &comm.inner;
            (all.rank, all.nRanks) = (comm.rank() as c_int, comm.size() as c_int);
            all.cudaDev = comm.device().index() as c_int;
            all.nvmlDev = all.cudaDev;
            (all.deviceApiSupport, all.multimemSupport, all.ginType) = (0, 0, 0);
            if all.version > 22902 {
                (all.nLsaTeams, all.hostRmaSupport, all.railedGinType) =
                    (all.nRanks, rccl::raw::memory::can_put(comm).into(), 0);
            }
            if all.version >= 23100 {
                all.commHash = comm.report()?.communicator.unwrap_or(0);
            }
            // SAFETY: as above.
            unsafe { config::write(props, &all) };
            Ok(())
        })
    })
}

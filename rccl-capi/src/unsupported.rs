//! Names that clients link against, for what this library does not do.
//!
//! They read no arguments, so C may pass any. `prelude.h` declares those of RCCL's public header.

use std::ffi::c_int;

use crate::boundary::{enter, misuse, ncclResult_t};
use crate::handle::ncclComm_t;

macro_rules! refuse {
    ($what:literal: $($name:ident),+) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name() -> ncclResult_t {
            enter::<()>(stringify!($name), || Err(misuse!("this library has no {}", $what)))
        }
    )+};
}

refuse!("MSCCL": mscclLoadAlgo, mscclRunAlgo, mscclUnloadAlgo);
refuse!("counterpart of RCCL's algorithms and protocols; see `rccl plan`":
    rcclGetAlgoInfo, rcclGetAlgoName, rcclGetCollImplInfo, rcclGetProtocolName, rcclSymKGetInfo
);
refuse!("device-kernel API":
    ncclDevCommCreate, ncclDevCommDestroy, ncclGetCftDeviceLeInfo, ncclGetMultimemDeviceLeInfo,
    ncclGetMultimemDevicePointer, ncclGetPeerDeviceLeInfo, ncclGinBarrierCreateRequirement,
    ncclGinInboxA2ACreateRequirement, ncclGinOutboxCreateRequirement, ncclLLA2ACreateRequirement,
    ncclLsaBarrierCreateRequirement
);

/// NULL, or mode 0, asks for none.
#[unsafe(no_mangle)]
extern "C" fn ncclSetEncryption(config: Option<&[c_int; 5]>) -> ncclResult_t {
    enter("ncclSetEncryption", || match config {
        None | Some([.., 0]) => Ok(()),
        Some(_) => Err(misuse!("this library has no encryption")),
    })
}

// The rest of the device-kernel API cannot return an error. It describes ranks whose kernels reach
// no memory but their own.

/// Every `stride`-th rank, of which the caller is the `rank`-th.
#[repr(C)]
struct Team {
    size: c_int,
    rank: c_int,
    stride: c_int,
}

#[unsafe(no_mangle)]
extern "C" fn ncclTeamWorld(comm: ncclComm_t) -> Team {
    let mut team = Team { size: 0, rank: 0, stride: 1 };
    enter("ncclTeamWorld", || {
        let place = comm.with(|comm| Ok((comm.inner.size() as c_int, comm.inner.rank() as c_int)));
        place.map(|place| (team.size, team.rank) = place)
    });
    team
}

#[unsafe(no_mangle)]
extern "C" fn ncclTeamRail(comm: ncclComm_t) -> Team {
    ncclTeamWorld(comm)
}

macro_rules! team_of_one {
    ($($name:ident),+) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name() -> Team {
            Team { size: 1, rank: 0, stride: 1 }
        }
    )+};
}

team_of_one!(ncclTeamLsa, ncclTeamCft, ncclTeamCftMultimem);

#[unsafe(no_mangle)]
extern "C" fn ncclTeamRankToWorld(comm: ncclComm_t, team: Team, rank: c_int) -> c_int {
    ncclTeamWorld(comm).rank.wrapping_add(ncclTeamRankToLsa(comm, team, rank))
}

#[unsafe(no_mangle)]
extern "C" fn ncclTeamRankToLsa(_: ncclComm_t, team: Team, rank: c_int) -> c_int {
    rank.wrapping_sub(team.rank).wrapping_mul(team.stride)
}

#[unsafe(no_mangle)]
extern "C" fn ncclLLA2ACalcSlots() -> c_int {
    0
}

//! How the ranks of a team reach each other's scratch memory.

use std::os::fd::AsFd;

use rccl_bootstrap::{Parcel, Session};
use rccl_device::{Device, Handle, Region};
use {rccl_transport_p2p as p2p, rccl_transport_shm as shm};

use crate::{Error, Result};

/// A way to share memory within a node. A region keeps its memory alive by itself.
pub(crate) trait Transport {
    fn name(&self) -> &'static str;

    /// Makes this rank's memory, and the handle for its peers.
    fn offer(&self, device: &dyn Device, bytes: usize) -> Result<(Region, Handle)>;

    /// Maps a peer's memory.
    fn accept(&self, device: &dyn Device, handle: &Handle) -> Result<Region>;
}

/// The devices' own memory.
pub(crate) struct P2p;

impl Transport for P2p {
    fn name(&self) -> &'static str {
        "P2P"
    }

    fn offer(&self, device: &dyn Device, bytes: usize) -> Result<(Region, Handle)> {
        let (connector, handle) = p2p::RecvConnector::new(device, bytes)?;
        Ok((connector.region().clone(), handle))
    }

    fn accept(&self, device: &dyn Device, handle: &Handle) -> Result<Region> {
        Ok(p2p::SendConnector::connect(device, handle)?.region().clone())
    }
}

/// The host's memory.
pub(crate) struct Shm;

impl Transport for Shm {
    fn name(&self) -> &'static str {
        "SHM"
    }

    fn offer(&self, device: &dyn Device, bytes: usize) -> Result<(Region, Handle)> {
        let (connector, handle) = shm::RecvConnector::new(device, bytes)?;
        Ok((connector.region().clone(), handle))
    }

    fn accept(&self, device: &dyn Device, handle: &Handle) -> Result<Region> {
        Ok(shm::SendConnector::connect(device, handle)?.region().clone())
    }
}

/// A team's scratch, in order, or why some rank could not have it. All its ranks get the same kind.
pub(crate) type Scratch = Result<Vec<Region>>;

/// Gives each rank of `team` `bytes` of scratch that all can address. The outer error is the session's.
pub(crate) fn share(
    transport: &dyn Transport,
    session: &Session,
    team: &[usize],
    device: &dyn Device,
    bytes: usize,
) -> Result<Scratch> {
    let seat = team.partition_point(|&rank| rank < session.rank());
    let peers = [&team[..seat], &team[seat + 1..]].concat();
    let offer = transport.offer(device, bytes);
    // A rank with nothing to offer takes part all the same, so that the vote can tell why.
    let handle = offer.as_ref().ok().map(|(_, handle)| handle);
    let message = handle.map_or(&[][..], |handle| &handle.message);
    let descriptor = handle.and_then(|handle| Some(handle.descriptor.as_ref()?.as_fd()));
    let parcels = session.exchange_local(&peers, message, descriptor.as_slice())?;
    let is_complete = parcels.iter().flatten().all(|parcel| !parcel.bytes.is_empty());

    let scratch = offer.and_then(|(own, _)| {
        let accept = |parcel| transport.accept(device, &unpack(parcel?)?);
        let parcels = parcels.into_iter().filter(|_| is_complete);
        let mut regions = parcels.map(accept).collect::<Result<Vec<_>>>()?;
        regions.insert(seat.min(regions.len()), own);
        Ok(regions)
    });
    let objection = scratch.as_ref().err().map(Error::to_string).unwrap_or_default();
    let votes = session.exchange_local(&peers, objection.as_bytes(), &[])?;
    let votes = votes.into_iter().collect::<Result<Vec<_>, _>>()?;
    Ok(scratch.and_then(|regions| match votes.iter().position(|vote| !vote.bytes.is_empty()) {
        Some(voter) => {
            let (peer, reason) = (peers[voter], String::from_utf8_lossy(&votes[voter].bytes));
            Err(crate::error::failure!(Remote, "on rank {peer}, {reason}"))
        }
        None => Ok(regions),
    }))
}

pub(crate) fn unpack(parcel: Parcel) -> Result<Handle> {
    let descriptor = parcel.fds.first().map(|shared| shared.try_clone()).transpose();
    let descriptor = descriptor.map_err(Error::system("copy a descriptor"))?;
    Ok(Handle { message: parcel.bytes, descriptor })
}

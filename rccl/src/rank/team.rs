//! The ranks of a node that share memory: who they are, and how they reach each other.

use rccl_bootstrap::Session;
use rccl_device::Region;
use rccl_device::gpu::Runtime;
use rccl_plan::{Cluster, Wiring};
use rccl_topo::Topology;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::connect::NO_TRANSPORT;
use super::{Rank, Roster, card, topology};
use crate::Result;
use crate::error::failure;
use crate::transport::{self, P2p, Shm, Transport};

/// A transport's name, and the scratch that it serves.
pub(super) type Connected = (&'static str, Vec<Region>);

/// A rank's first obstacle to P2P, and its row of [`Team::reach`].
type View = (Option<String>, Vec<bool>);

/// This rank's team.
pub(super) struct Team<'a> {
    rank: &'a Rank,
    roster: &'a Roster,
    session: &'a Session,
    /// In order, this rank included.
    pub(super) members: Vec<usize>,
    /// Why they keep out of each other's own memory.
    pub(super) obstacle: Option<String>,
    /// By member, and rank of the node: whether the first one's runtime and settings allow P2P.
    pub(super) reach: Vec<Vec<bool>>,
}

impl<'a> Team<'a> {
    /// Finds the team, together with the node's other ranks. `topology` is there on a GPU.
    pub(super) fn form(
        rank: &'a Rank,
        roster: &'a Roster,
        session: &'a Session,
        topology: Option<&Topology>,
    ) -> Result<Self> {
        let (node, own) = (roster.node(rank.index), rank.index);
        let (members, obstacle, reach) = Default::default();
        let mut team = Self { rank, roster, session, members, obstacle, reach };
        let view = card::encode(&team.p2p_view(topology)?);
        for (&peer, parcel) in node.iter().zip(session.exchange_local(node, &view, &[])?) {
            match parcel {
                Err(rccl_bootstrap::Error::NoDescriptorPassing(why)) => {
                    tracing::info!(target: "INIT", "{rank}: takes the network, because {why}");
                }
                parcel => {
                    let (obstacle, reach) = card::decode::<View>(peer, &parcel?.bytes)?;
                    team.members.push(peer);
                    team.reach.push(reach);
                    team.obstacle = team.obstacle.or(obstacle);
                }
            }
        }
        if let (Some(obstacle), Some(peer)) = (&team.obstacle, team.bars_shm())
            && team.members.len() > 1
        {
            tracing::info!(
                target: "INIT",
                "{rank}: takes the network, because {obstacle} and rank {peer} has NCCL_SHM_DISABLE=1"
            );
            team.members = vec![own];
        }
        Ok(team)
    }

    /// Every rank's node and team, found together with all of them, and every rank's `own`.
    pub(super) fn cluster<T: Serialize + DeserializeOwned>(
        &self,
        own: T,
    ) -> Result<(Cluster, Vec<T>)> {
        let all = self.session.all_gather(&card::encode(&(self.members[0], own)))?;
        let (leaders, all): (Vec<usize>, _) =
            card::decode_all::<(usize, T)>(all)?.into_iter().unzip();
        let cluster = self.roster.cluster(&leaders);
        if cluster.team(self.rank.index) != self.members {
            return Err(failure!(
                System,
                "the ranks of this node disagree on who can pass descriptors to whom; set \
                 NCCL_P2P_DISABLE=1 and NCCL_SHM_DISABLE=1 to use the network"
            ));
        }
        Ok((cluster, all))
    }

    /// This rank's place among the members.
    pub(super) fn seat(&self) -> usize {
        self.members.partition_point(|&member| member < self.rank.index)
    }

    /// Every member's `own`, in order.
    pub(super) fn gather<T: Serialize + DeserializeOwned>(&self, own: &T) -> Result<Vec<T>> {
        let parcels = self.session.exchange_local(&self.members, &card::encode(own), &[])?;
        let open = |(&peer, parcel): (_, rccl_bootstrap::Result<rccl_bootstrap::Parcel>)| {
            card::decode(peer, &parcel?.bytes)
        };
        self.members.iter().zip(parcels).map(open).collect()
    }

    /// Gives each member `bytes` of the best kind of memory that all can address.
    pub(super) fn scratch(&self, bytes: usize) -> Result<Connected> {
        let rank = self.rank;
        let obstacle = match &self.obstacle {
            _ if bytes == 0 => return Ok((NO_TRANSPORT, Vec::new())),
            _ if self.members.len() == 1 => {
                return Ok((NO_TRANSPORT, vec![rank.device.memory().allocate(bytes)?]));
            }
            Some(obstacle) => obstacle.clone(),
            None if rank.device.gpu.is_none() => "the ranks are on the host".to_owned(),
            None => match self.share(&P2p, bytes)? {
                Ok(scratch) => {
                    tracing::info!(target: "INIT", "{rank}: connected via P2P");
                    return Ok((P2p.name(), scratch));
                }
                Err(error) => match self.bars_shm() {
                    None => {
                        tracing::warn!(target: "INIT", "{rank}: takes the slower SHM, as P2P failed: {error}");
                        "P2P failed".to_owned()
                    }
                    Some(peer) => {
                        return Err(failure!(
                            System,
                            "P2P failed: {error}; rank {peer} has NCCL_SHM_DISABLE=1, so set \
                             NCCL_P2P_DISABLE=1 too to use the network"
                        ));
                    }
                },
            },
        };
        let scratch = self.share(&Shm, bytes)??;
        tracing::info!(target: "INIT", "{rank}: connected via SHM, because {obstacle}");
        Ok((Shm.name(), scratch))
    }

    /// By seat, `bytes` of GPU memory of this rank and its P2P peers. Empty if any member fails.
    pub(super) fn annexes(&self, links: &Wiring, bytes: usize) -> Result<Vec<Option<Region>>> {
        let (rank, seats) = (self.rank, 0..self.members.len());
        let is_near = |&seat: &usize| links.is_annexed(self.seat(), seat);
        let near = Vec::from_iter(seats.clone().filter(is_near).map(|seat| self.members[seat]));
        let regions = transport::share(&P2p, self.session, &near, rank.device.memory(), bytes)?;
        let objections = self.gather(&regions.as_ref().err().map(ToString::to_string))?;
        if let Some(error) = objections.into_iter().flatten().next() {
            tracing::warn!(target: "INIT", "{rank}: takes the slower SHM for all, as P2P failed: {error}");
            return Ok(Vec::new());
        }
        tracing::info!(target: "INIT", "{rank}: large collectives take P2P between ranks {near:?}");
        let mut regions = regions?.into_iter();
        Ok(seats.map(|seat| is_near(&seat).then(|| regions.next()).flatten()).collect())
    }

    fn share(&self, transport: &dyn Transport, bytes: usize) -> Result<transport::Scratch> {
        transport::share(transport, self.session, &self.members, self.rank.device.memory(), bytes)
    }

    /// A member that allows no shared host memory.
    fn bars_shm(&self) -> Option<usize> {
        self.members.iter().copied().find(|&rank| self.roster.seats[rank].card.shm_disabled)
    }

    /// How far this rank reaches its node's own memory, as far as can be told without trying.
    fn p2p_view(&self, topology: Option<&Topology>) -> Result<View> {
        let Rank { index, device, settings, .. } = self.rank;
        let node = self.roster.node(*index);
        if settings.p2p_disabled {
            let why = format!("rank {index} has NCCL_P2P_DISABLE=1");
            return Ok((Some(why), vec![false; node.len()]));
        }
        let Some(topology) = topology else { return Ok(View::default()) };
        let runtime = Runtime::open(device.backend())?;
        let (mut first, mut reach) = (topology::p2p_obstacle(topology, *index), Vec::new());
        for &peer in node {
            let why = runtime.obstacle(device.index(), &self.roster.seats[peer].card.bus_id)?;
            reach.push(why.is_none());
            first = first.or(why.map(|why| {
                format!("the GPU of rank {index} cannot reach that of rank {peer}: {why}")
            }));
        }
        Ok((first, reach))
    }
}

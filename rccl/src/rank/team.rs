//! The ranks of a node that share memory: who they are, and how they reach each other.

use rccl_bootstrap::Session;
use rccl_device::Region;
use rccl_device::gpu::Runtime;
use rccl_plan::Cluster;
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

/// This rank's team.
pub(super) struct Team<'a> {
    rank: &'a Rank,
    roster: &'a Roster,
    session: &'a Session,
    /// In order, this rank included.
    pub(super) members: Vec<usize>,
    /// Why they keep out of each other's own memory.
    pub(super) obstacle: Option<String>,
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
        let mut team = Self { rank, roster, session, members: Vec::new(), obstacle: None };
        let obstacle = card::encode(&team.p2p_obstacle(topology)?);
        let mut obstacles = Vec::new();
        for (&peer, parcel) in node.iter().zip(session.exchange_local(node, &obstacle, &[])?) {
            match parcel {
                Err(rccl_bootstrap::Error::NoDescriptorPassing(why)) => {
                    tracing::info!(target: "INIT", "{rank}: takes the network, because {why}");
                }
                parcel => {
                    team.members.push(peer);
                    obstacles.push(card::decode::<Option<String>>(peer, &parcel?.bytes)?);
                }
            }
        }
        team.obstacle = obstacles.into_iter().flatten().next();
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

    /// Every rank's node and team, found together with all of them.
    pub(super) fn cluster(&self) -> Result<Cluster> {
        let leaders = self.session.all_gather(&card::encode(&self.members[0]))?;
        let cluster = self.roster.cluster(&card::decode_all(leaders)?);
        if cluster.team(self.rank.index) != self.members {
            return Err(failure!(
                System,
                "the ranks of this node disagree on who can pass descriptors to whom; set \
                 NCCL_P2P_DISABLE=1 and NCCL_SHM_DISABLE=1 to use the network"
            ));
        }
        Ok(cluster)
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

    fn share(&self, transport: &dyn Transport, bytes: usize) -> Result<transport::Scratch> {
        transport::share(transport, self.session, &self.members, self.rank.device.memory(), bytes)
    }

    /// A member that allows no shared host memory.
    fn bars_shm(&self) -> Option<usize> {
        self.members.iter().copied().find(|&rank| self.roster.seats[rank].card.shm_disabled)
    }

    /// Why this rank cannot reach its node's own memory, as far as can be told without trying.
    fn p2p_obstacle(&self, topology: Option<&Topology>) -> Result<Option<String>> {
        let Rank { index, device, settings, .. } = self.rank;
        if settings.p2p_disabled {
            return Ok(Some(format!("rank {index} has NCCL_P2P_DISABLE=1")));
        }
        let Some(topology) = topology else { return Ok(None) };
        if let Some(why) = topology::p2p_obstacle(topology, *index) {
            return Ok(Some(why));
        }
        let runtime = Runtime::open(device.backend())?;
        for &peer in self.roster.node(*index) {
            let bus_id = &self.roster.seats[peer].card.bus_id;
            if let Some(why) = runtime.obstacle(device.index(), bus_id)? {
                return Ok(Some(format!(
                    "the GPU of rank {index} cannot reach that of rank {peer}: {why}"
                )));
            }
        }
        Ok(None)
    }
}

//! What ranks on GPUs must settle alike before any of them makes an executor.

use rccl_device::Gpu;
use rccl_plan::{Fabric, Wiring};
use rccl_topo::Topology;
use serde::{Deserialize, Serialize};

use super::team::Team;
use super::topology::{self, FABRICS};
use super::{Rank, Roster};
use crate::Result;

/// One rank's wishes, or the most that all ranks allow.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Terms {
    pub(super) blocks: usize,
    /// A place in [`FABRICS`].
    fabric: usize,
    /// The fingerprint of the node's links.
    links: Option<u64>,
    pub(super) reducing_rings: bool,
}

impl Terms {
    /// This rank's terms, and the links that it would fit plans to.
    pub(super) fn propose(
        rank: &Rank,
        roster: &Roster,
        team: &Team<'_>,
        (gpu, topology): (&'static Gpu, &Topology),
    ) -> Result<(Self, Option<Wiring>)> {
        let sharers = Vec::from_iter(roster.sharers(rank.index));
        if sharers.len() > 1 && sharers[0] == rank.index && !rank.settings.sharing_expected {
            tracing::warn!(
                target: "INIT",
                "{rank}: ranks {sharers:?} share GPU {}; set NCCL_MULTI_RANK_GPU_ENABLE=1 if that is meant",
                rank.device.bus_id()
            );
        }
        let fabric = match team.obstacle {
            _ if sharers.len() > 1 => Fabric::Memory,
            Some(_) => Fabric::Switch,
            None => topology::fabric(topology),
        };
        let has_links = fabric != Fabric::Memory && team.members == roster.node(rank.index);
        let links = has_links.then(|| Wiring::restricted(topology, |a, b| team.reach[a][b]).ok());
        let (links, wanted) = (links.flatten(), rank.config.max_blocks.map(usize::from));
        let terms = Self {
            blocks: rccl_exec_gpu::block_limit(gpu, sharers.len(), wanted)?,
            fabric: FABRICS.iter().position(|&listed| listed == fabric).expect("all are listed"),
            links: links.as_ref().map(Wiring::fingerprint),
            reducing_rings: rank.settings.reducing_rings,
        };
        Ok((terms, links))
    }

    /// What suits both.
    pub(super) fn and(self, other: Self) -> Self {
        Self {
            blocks: self.blocks.min(other.blocks),
            fabric: self.fabric.max(other.fabric),
            links: self.links.filter(|_| self.links == other.links),
            reducing_rings: self.reducing_rings && other.reducing_rings,
        }
    }

    pub(super) fn fabric(&self) -> Fabric {
        FABRICS[self.fabric]
    }

    /// Whether every node has the same links.
    pub(super) const fn share_links(&self) -> bool {
        self.links.is_some()
    }
}

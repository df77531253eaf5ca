//! From a session to a working executor.

use rccl_bootstrap::Session;
use rccl_device::gpu::Runtime;
use rccl_device::{Gpu, Region};
use rccl_plan::{Fabric, Machine, Wiring as Links};
use rccl_topo::Topology;
use rccl_transport_p2p::{Beacon, PeerMemory};
use serde::Serialize;
use serde::de::DeserializeOwned;
use {rccl_exec_gpu as gpu, rccl_exec_host as host};

use super::topology::{self, FABRICS};
use super::{Introduction, Phase, Rank, Roster, card};
use crate::error::{ensure, failure};
use crate::executor::Executor;
use crate::raw::Task;
use crate::sync::lock;
use crate::transport::{self, P2p, Shm, Transport};
use crate::{Communicator, Config, Result, UniqueId};

/// What a connected rank can say about its executor without taking it.
#[derive(Clone, Copy)]
pub(super) struct Wiring {
    pub(super) transport: &'static str,
    /// Memory that the rank has allocated on its device.
    pub(super) bytes: usize,
    pub(super) machine: Machine,
}

type Wired = (Box<dyn Executor>, Wiring);

impl Rank {
    /// A rank that has started to meet the others under `ids`, and the task that connects it.
    pub(crate) fn join(
        ids: &[UniqueId],
        index: usize,
        size: usize,
        config: Config,
    ) -> Result<(Communicator, Task<()>)> {
        ensure!(size > 0, InvalidArgument, "nranks is 0, but a communicator has at least 1 rank");
        ensure!(index < size, InvalidArgument, "rank is {index}, but must be below nranks, {size}");
        let count = ids.len();
        let fits = (1..=size).contains(&count);
        ensure!(fits, InvalidArgument, "nId is {count}, but must be from 1 to nranks, {size}");
        let (rank, introduction) = Self::new(index, size, config)?;
        let communicator = Communicator { rank };
        let rank = &communicator.rank;
        rank.introduce(ids, introduction).map_err(|error| rank.sign(error))?;
        let task = rank.task(|rank| rank.connect())?;
        Ok((communicator, task))
    }

    pub(super) fn introduce(&self, ids: &[UniqueId], introduction: Introduction) -> Result<()> {
        let Introduction { card, listener } = introduction;
        let (ids, options) = (Vec::from_iter(ids.iter().map(|id| id.0)), &self.settings.bootstrap);
        self.adopt(Session::start(&ids, self.index, self.size, &card, options, listener)?).map(drop)
    }

    /// Waits for the other ranks and becomes ready. If one of them fails to, all do.
    pub(super) fn connect(&self) -> Result<()> {
        let session = self.session()?;
        // All ranks see the same cards, so none needs to be told what is wrong with them.
        let met = self.meet(&session);
        self.handicap.clone().map_or(met, Err).map_err(|error| self.fail_alone(error))?;
        self.wire(&session).map_err(|error| self.fail(error))
    }

    fn meet(&self, session: &Session) -> Result<()> {
        let roster = Roster::new(session.members()?)?;
        self.roster.get_or_init(|| roster).check()
    }

    /// Makes the scratch memory and the executor, together with the other ranks.
    pub(super) fn wire(&self, session: &Session) -> Result<()> {
        let roster = self.roster.get().expect("the ranks have met");
        let first_sequence =
            roster.seats.iter().map(|seat| seat.card.first_sequence).fold(0, u64::max);
        let wirer = Wirer { rank: self, roster, session, first_sequence };
        let (executor, wiring) = match self.device.gpu {
            Some(gpu) => wirer.for_gpu(gpu)?,
            None => wirer.for_host()?,
        };
        // No rank launches a kernel while another still has set-up that would wait for it.
        session.all_gather(&[])?;

        let mut slot = lock(&self.executor);
        self.health.update(|state| {
            ensure!(state.phase != Phase::Closed, Aborted, "{}", Phase::Closed.refusal());
            state.attach(
                executor.monitor(),
                wiring,
                self.history.collectives().wrapping_sub(first_sequence),
            );
            Ok(())
        })?;
        *slot = Some(executor);
        let (id, device) = (roster.id(), self.device);
        tracing::info!(target: "INIT", "{self}: communicator {id:016x} is ready on {device}");
        Ok(())
    }
}

struct Wirer<'a> {
    rank: &'a Rank,
    roster: &'a Roster,
    session: &'a Session,
    first_sequence: u64,
}

impl Wirer<'_> {
    fn for_gpu(&self, gpu: &'static Gpu) -> Result<Wired> {
        let Self { rank, roster, first_sequence, .. } = *self;
        let sharers = Vec::from_iter(roster.sharers(rank.index));
        if sharers.len() > 1 && sharers[0] == rank.index && !rank.settings.sharing_expected {
            tracing::warn!(
                target: "INIT",
                "{rank}: ranks {sharers:?} share GPU {}; set NCCL_MULTI_RANK_GPU_ENABLE=1 if that is meant",
                rank.device.bus_id()
            );
        }
        let wanted = rank.config.max_blocks.map(usize::from);
        let blocks = gpu::block_limit(gpu, sharers.len(), wanted)?;
        let (topology, obstacle) = (rank.topology(roster)?, self.p2p_obstacle()?);
        let fabric = match obstacle {
            _ if sharers.len() > 1 => Fabric::Memory,
            Some(_) => Fabric::Switch,
            None => topology::fabric(topology),
        };
        let place = FABRICS.iter().position(|&listed| listed == fabric).expect("all are listed");
        let terms = self.gather(&(blocks, place, obstacle))?;
        let fabric = FABRICS[terms.iter().map(|(_, place, _)| *place).fold(place, usize::max)];
        tracing::info!(target: "GRAPH", "{rank}: algorithms are chosen for the fabric {fabric:?}");
        let (links, reducing_rings) = self.agree_on_links(topology, fabric)?;
        let options = gpu::Options {
            rank: rank.index,
            ranks: rank.size,
            max_blocks: terms.iter().map(|(blocks, ..)| *blocks).fold(blocks, usize::min),
            fabric,
            reducing_rings,
            first_sequence,
            order_graphs: rank.settings.order_graphs,
        };
        let obstacle = terms.into_iter().find_map(|(.., obstacle)| obstacle);
        let (transport, scratch) = self.gpu_scratch(gpu::scratch_bytes(&options), obstacle)?;
        let on_device = scratch.get(rank.index).filter(|_| transport == P2p.name());
        let bytes = on_device.map_or(0, Region::bytes);
        let links = links.filter(|links| links.is_via_host() != (transport == P2p.name()));
        let executor = gpu::Executor::new(gpu, &options, links.as_ref(), scratch)?;
        let bytes = bytes + executor.device_bytes();
        Ok((Box::new(executor), Wiring { transport, bytes, machine: gpu::machine(options.fabric) }))
    }

    /// The links to fit plans to, if all ranks see the same, and whether all allow reducing rings.
    fn agree_on_links(&self, topology: &Topology, fabric: Fabric) -> Result<(Option<Links>, bool)> {
        let links = Links::new(topology).ok().filter(|_| fabric != Fabric::Memory);
        let own = links.as_ref().map(Links::fingerprint);
        let views = self.gather(&(own, self.rank.settings.reducing_rings))?;
        let is_agreed = views.iter().all(|view| view.0 == own);
        Ok((links.filter(|_| is_agreed), views.iter().all(|view| view.1)))
    }

    fn for_host(&self) -> Result<Wired> {
        let Self { rank, roster, first_sequence, .. } = *self;
        rank.honour_topology_files(roster)?;
        let beacon = Beacon::new()?;
        let beacons = self.gather(&beacon.card())?;
        let obstacle = self.p2p_obstacle()?;
        let probe = |(peer, card)| (peer != rank.index).then(|| PeerMemory::probe(card)).flatten();
        let peer_memory =
            Vec::from_iter(beacons.iter().enumerate().filter(|_| obstacle.is_none()).map(probe));
        let readable = peer_memory.iter().flatten().count();
        let options =
            host::Options { rank: rank.index, ranks: rank.size, first_sequence, peer_memory };
        let bytes = host::scratch_bytes(&options);
        let (transport, scratch) = match obstacle {
            _ if rank.size == 1 => (NO_TRANSPORT, Vec::new()),
            Some(obstacle) => self.fall_back(bytes, &obstacle)?,
            None => {
                let scratch = self.share(&Shm, bytes)??;
                let peers = roster.seats.len() - 1;
                tracing::info!(
                    target: "INIT",
                    "{rank}: connected via SHM; reads large buffers of {readable} of {peers} peers via P2P"
                );
                (Shm.name(), scratch)
            }
        };
        let executor = host::Executor::new(&options, scratch);
        Ok((Box::new(executor), Wiring { transport, bytes, machine: host::MACHINE }))
    }

    /// Why this rank cannot reach its peers' own memory, as far as can be told without trying.
    fn p2p_obstacle(&self) -> Result<Option<String>> {
        if let Some(rank) = self.roster.find(|card| card.p2p_disabled) {
            return Ok(Some(format!("rank {rank} has NCCL_P2P_DISABLE=1")));
        }
        let Rank { index, device, .. } = self.rank;
        if device.gpu.is_some() {
            if let Some(why) = topology::p2p_obstacle(self.rank.topology(self.roster)?, *index) {
                return Ok(Some(why));
            }
            let runtime = Runtime::open(device.backend())?;
            for (peer, seat) in self.roster.seats.iter().enumerate() {
                if let Some(why) = runtime.obstacle(device.index(), &seat.card.bus_id)? {
                    return Ok(Some(format!(
                        "the GPU of rank {index} cannot reach that of rank {peer}: {why}"
                    )));
                }
            }
        }
        Ok(None)
    }

    fn gpu_scratch(&self, bytes: usize, obstacle: Option<String>) -> Result<Connected> {
        if self.rank.size == 1 {
            return Ok((NO_TRANSPORT, Vec::new()));
        }
        if let Some(obstacle) = obstacle {
            return self.fall_back(bytes, &obstacle);
        }
        match self.share(&P2p, bytes)? {
            Ok(scratch) => {
                tracing::info!(target: "INIT", "{}: connected via P2P", self.rank);
                Ok((P2p.name(), scratch))
            }
            Err(error) => self.fall_back(bytes, &format!("P2P failed: {error}")),
        }
    }

    fn fall_back(&self, bytes: usize, obstacle: &str) -> Result<Connected> {
        if let Some(rank) = self.roster.find(|card| card.shm_disabled) {
            return Err(failure!(
                InvalidUsage,
                "no transport is left: {obstacle}, rank {rank} has NCCL_SHM_DISABLE=1, and this \
                 version has no network transport"
            ));
        }
        let scratch = self.share(&Shm, bytes)??;
        tracing::info!(target: "INIT", "{}: connected via SHM, because {obstacle}", self.rank);
        Ok((Shm.name(), scratch))
    }

    fn share(&self, transport: &dyn Transport, bytes: usize) -> Result<transport::Scratch> {
        transport::share(transport, self.session, self.rank.device.memory(), bytes)
    }

    fn gather<T: Serialize + DeserializeOwned>(&self, own: &T) -> Result<Vec<T>> {
        card::decode_all(self.session.all_gather(&card::encode(own))?)
    }
}

/// A transport's name, and the scratch that it serves.
type Connected = (&'static str, Vec<Region>);

pub(super) const NO_TRANSPORT: &str = "none";

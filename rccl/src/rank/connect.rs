//! From a session to a working executor.

use std::sync::Arc;

use rccl_bootstrap::Session;
use rccl_device::link::Dialer;
use rccl_device::{Gpu, Region};
use rccl_plan::{Algorithm, Cluster, Machine, Menu, Network, Signature, Wiring as Links};
use rccl_transport_p2p::{Beacon, PeerMemory};
use {rccl_exec_gpu as gpu, rccl_exec_host as host};

use super::team::Team;
use super::terms::Terms;
use super::{Introduction, Phase, Rank, Roster};
use crate::error::ensure;
use crate::executor::Executor;
use crate::raw::Task;
use crate::sync::lock;
use crate::transport::{P2p, Shm, Transport};
use crate::{Communicator, Config, Result, UniqueId};

/// What a connected rank can say about its executor without taking it.
#[derive(Clone)]
pub(super) struct Wiring {
    /// Within its team.
    pub(super) transport: &'static str,
    /// Memory that the rank has allocated on its device.
    pub(super) bytes: usize,
    machine: Machine,
    cluster: Arc<Cluster>,
    network: Network,
}

impl Wiring {
    /// The ranks that share memory with `rank`, itself included, in order.
    pub(super) fn team(&self, rank: usize) -> &[usize] {
        self.cluster.team(rank)
    }

    /// The names of what carries its data.
    pub(super) fn transports(&self) -> String {
        match (self.transport, self.cluster.has_links()) {
            (transport, false) => transport.to_owned(),
            (NO_TRANSPORT, true) => "NET".to_owned(),
            (transport, true) => format!("{transport}+NET"),
        }
    }

    /// The seconds that the cost model predicts for `call`.
    pub(super) fn estimate(&self, call: &Signature) -> f64 {
        let (Self { machine, cluster, network, .. }, bytes) = (self, call.bytes());
        if cluster.has_links() {
            let strategy = Menu::new(cluster, call.collective, machine, network).choose(bytes);
            let cost = network.cost(machine, strategy, cluster, call.collective);
            return cost.map_or(0.0, |cost| cost.seconds(bytes));
        }
        let staged = Algorithm::ALL.into_iter().filter(|algorithm| !algorithm.is_zero_copy());
        let costs = staged.filter_map(|way| machine.cost(way, call.collective, cluster.ranks()));
        costs.map(|cost| cost.seconds(bytes)).reduce(f64::min).unwrap_or(0.0)
    }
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
        let task = rank.task(|rank| rank.attend("init", || rank.connect()))?;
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
        let roster = self.roster.get().expect("the ranks have met");
        (self.wire(&session).and_then(|()| self.lend_within_process(roster, &session)))
            .map_err(|error| self.fail(error))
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
        let topology = self.survey(roster)?;
        let team = Team::form(self, roster, session, topology.as_ref())?;
        let place = self.device.gpu.zip(topology.as_ref());
        let proposal = place.map(|place| Terms::propose(self, roster, &team, place)).transpose()?;
        let (terms, links) = proposal.unzip();
        let (cluster, terms) = team.cluster(terms)?;
        let terms = terms.into_iter().flatten().reduce(Terms::and);
        let links = links.flatten().filter(|_| terms.is_some_and(|terms| terms.share_links()));
        let cluster = Arc::new(links.iter().fold(cluster, Cluster::wired));
        let uplink = cluster.has_links().then(|| self.open_uplink(roster, session)).transpose()?;
        let network = uplink.as_ref().map_or(Network::TCP, |uplink| uplink.model);
        let dialer = uplink.map(|uplink| Arc::new(uplink) as _);
        let wirer = Wirer { rank: self, session, team, cluster, dialer, network, first_sequence };
        let (mut executor, wiring) = match self.device.gpu.zip(terms) {
            Some((gpu, terms)) => wirer.for_gpu(gpu, terms, links)?,
            None => wirer.for_host()?,
        };
        self.memory.serve(&mut *executor);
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

/// What an executor of either kind is made from.
struct Wirer<'a> {
    rank: &'a Rank,
    session: &'a Session,
    team: Team<'a>,
    cluster: Arc<Cluster>,
    /// There if the cluster has links. The executor is its only owner.
    dialer: Option<Arc<dyn Dialer>>,
    network: Network,
    first_sequence: u64,
}

impl Wirer<'_> {
    fn for_gpu(mut self, gpu: &'static Gpu, terms: Terms, links: Option<Links>) -> Result<Wired> {
        let (rank, fabric) = (self.rank, terms.fabric());
        tracing::info!(target: "GRAPH", "{rank}: algorithms are chosen for the fabric {fabric:?}");
        let options = gpu::Options {
            rank: self.team.seat(),
            ranks: self.team.members.len(),
            has_links: self.cluster.has_links(),
            max_blocks: terms.blocks,
            fabric,
            reducing_rings: terms.reducing_rings,
            first_sequence: self.first_sequence,
            order_graphs: rank.settings.order_graphs,
        };
        let (transport, regions) = self.team.scratch(gpu::scratch_bytes(&options))?;
        let links = links.filter(|links| match self.cluster.has_links() {
            true => self.cluster.is_wired(),
            false => links.is_via_host() != (transport == P2p.name()),
        });
        if links.is_some() {
            tracing::info!(target: "GRAPH", "{rank}: plans are fitted to the machine's links");
        }
        let annexes = match links.as_ref().zip(gpu::annex_bytes(&options)) {
            Some((links, bytes)) if links.has_annex() => self.team.annexes(links, bytes)?,
            _ => Vec::new(),
        };
        let on_device = regions.first().filter(|_| transport != Shm.name());
        let bytes = on_device.or(annexes.iter().flatten().next()).map_or(0, Region::bytes);
        let scratch = gpu::Scratch { regions, annexes };
        let uplink = self.dialer.take().map(|dialer| {
            let (rank, cluster, network) = (rank.index, self.cluster.clone(), self.network);
            gpu::Uplink { rank, cluster, dialer, network }
        });
        let mut executor = gpu::Executor::new(gpu, &options, links.as_ref(), scratch, uplink)?;
        let is_p2p = transport == P2p.name();
        if let Some(engine) = rank.copy_engine(gpu, self.session, &self.cluster, is_p2p)? {
            executor.use_copy_engines(engine);
        }
        let bytes = bytes + executor.device_bytes();
        Ok((Box::new(executor), self.wiring(transport, bytes, gpu::machine(fabric))))
    }

    fn for_host(self) -> Result<Wired> {
        let Self { rank, first_sequence, network, .. } = self;
        // It has to outlive the peers' probes, which come before they share their scratch.
        let beacon = Beacon::new()?;
        let peer_memory = self.probe(&beacon)?;
        let bytes = host::scratch_bytes(&self.cluster, rank.index);
        let (transport, scratch) = self.team.scratch(bytes)?;
        let wiring = self.wiring(transport, bytes, host::MACHINE);
        let (rank, cluster, dialer) = (rank.index, self.cluster, self.dialer);
        let options = host::Options { rank, cluster, dialer, network, first_sequence, peer_memory };
        Ok((Box::new(host::Executor::new(&options, scratch)), wiring))
    }

    /// By rank, the peers whose buffers this one can read. Plans with links read none.
    fn probe(&self, beacon: &Beacon) -> Result<Vec<Option<PeerMemory>>> {
        let rank = self.rank;
        if self.team.obstacle.is_some() || self.cluster.has_links() || rank.size == 1 {
            return Ok(Vec::new());
        }
        let probe = |(peer, card)| (peer != rank.index).then(|| PeerMemory::probe(card)).flatten();
        let memory =
            Vec::from_iter(self.team.gather(&beacon.card())?.iter().enumerate().map(probe));
        let (readable, peers) = (memory.iter().flatten().count(), rank.size - 1);
        tracing::info!(
            target: "INIT",
            "{rank}: reads large buffers of {readable} of {peers} peers via P2P"
        );
        Ok(memory)
    }

    fn wiring(&self, transport: &'static str, bytes: usize, machine: Machine) -> Wiring {
        Wiring { transport, bytes, machine, cluster: self.cluster.clone(), network: self.network }
    }
}

pub(super) const NO_TRANSPORT: &str = "none";

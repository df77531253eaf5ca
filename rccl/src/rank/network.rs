//! A rank's way to the other teams: which NICs it uses, and links on demand.

use rccl_bootstrap::Session;
use rccl_device::Device;
use rccl_device::fifo::Fifo;
use rccl_device::link::{self, Dialer, Receiver, Route, Sender};
use rccl_plan::{Network, Wiring};
use rccl_topo::{CrossNic, JobPort, Topology};
use rccl_transport_net::{self as net, Endpoint, Link, Nic};
use serde::{Deserialize, Serialize};

use super::gpu_direct::GpuDirect;
use super::{Rank, Roster, card};
use crate::error::failure;
use crate::{Error, Result};

/// What a rank publishes.
#[derive(Serialize, Deserialize)]
struct Door {
    address: Vec<u8>,
    /// For lanes 0, 1, ... up to where they repeat: a place in its endpoint's list of NICs.
    rails: Vec<u32>,
    /// What RDMA can carry for one GPU of its node and for all, in bytes a second, if that is known.
    rates: Option<[u64; 2]>,
}

/// Every rank's door, and this rank's endpoint.
pub(super) struct Uplink {
    rank: usize,
    endpoint: Endpoint,
    doors: Vec<Door>,
    gpu_direct: GpuDirect,
    /// What the cost model is to assume.
    pub(super) model: Network,
}

/// Which of the node's NICs a rank uses, by their places in its pool.
struct Choice {
    /// The endpoint's list.
    nics: Vec<usize>,
    /// For each lane, a place in that list.
    rails: Vec<usize>,
}

impl Rank {
    /// Opens this rank's endpoint, together with all other ranks. No link is made yet.
    pub(super) fn open_uplink(&self, roster: &Roster, session: &Session) -> Result<Uplink> {
        let options = net::Options {
            rank: self.index as u32,
            secret: session.secret().expect("a session of several ranks has a secret"),
            timeout: self.settings.bootstrap.init_timeout,
        };
        let network = self.find_network(&options, session)?;
        let pool = Vec::from_iter(network.nics().iter().enumerate().map(job_port));
        let topology = self.device.gpu.map(|_| self.topology(roster, pool.clone())).transpose()?;
        let Choice { nics, rails } = self.choose_nics(roster, pool.len(), topology.as_ref());
        let used = Vec::from_iter(rails.iter().map(|&rail| &*pool[nics[rail]].name)).join(", ");
        tracing::info!(target: "INIT", "{self}: connected via NET/{} on {used}", network.name());

        let usual = if network.is_rdma() { Network::RDMA } else { Network::TCP };
        let rated = topology.as_ref().filter(|_| network.is_rdma());
        let rated = rated.and_then(|topology| Wiring::new(topology).ok()?.network());
        let rates = rated.map(|it| [it.rank_bandwidth, it.node_bandwidth].map(|rate| rate as u64));
        let endpoint = Endpoint::open(&options, network, &nics)?;
        let gpu_direct = self
            .device
            .gpu
            .zip(topology.as_ref())
            .map(|(gpu, topology)| GpuDirect::probe(self, gpu, topology, &endpoint, &nics));
        let rails = rails.into_iter().map(|rail| rail as u32).collect();
        let door = card::encode(&Door { address: endpoint.address(), rails, rates });
        let doors: Vec<Door> = card::decode_all(session.all_gather(&door)?)?;
        // Ranks on different networks would also choose different plans, so they fail here.
        for (peer, door) in doors.iter().enumerate().filter(|&(peer, _)| peer != self.index) {
            endpoint.check_peer(peer as u32, &door.address)?;
        }
        let slowest = doors.iter().filter_map(|door| door.rates).min_by_key(|&[_, node]| node);
        let model = slowest.map_or(usual, |[rank, node]| Network {
            rank_bandwidth: rank as f64,
            node_bandwidth: node as f64,
            ..usual
        });
        let gpu_direct = gpu_direct.unwrap_or_default();
        Ok(Uplink { rank: self.index, endpoint, doors, gpu_direct, model })
    }

    fn find_network(&self, options: &net::Options, session: &Session) -> Result<net::Network> {
        let mut settings = self.settings.network.clone();
        settings.network = settings.network.or_else(|| self.config.network.clone());
        settings.verbs.traffic_class = settings.verbs.traffic_class.or(self.config.traffic_class);
        Ok(net::Network::find(options, &settings, &session.data_interfaces()?)?)
    }

    /// A GPU uses the NICs that are nearest to it. Ranks on the host share out all of their node's,
    /// and keep both ends of a link on one rail, as there may be no route between two.
    fn choose_nics(&self, roster: &Roster, ports: usize, topology: Option<&Topology>) -> Choice {
        let settings = &self.settings.topology;
        let on_one_rail = |rails| Choice { nics: (0..ports).collect(), rails };
        let Some(topology) = topology else {
            let node = roster.node(self.index);
            let width = settings.netdevs_policy.width(ports, node.len());
            let first = width * node.partition_point(|&rank| rank < self.index);
            return on_one_rail((first..first + width).map(|lane| lane % ports).collect());
        };
        let gpu = topology.gpu(self.index).expect("the graph has a GPU for each rank of the node");
        let nics = Vec::from_iter(topology.nic_cycle(gpu).iter().map(|port| port.dev));
        match settings.cross_nic {
            CrossNic::Never => on_one_rail(nics),
            _ => Choice { rails: (0..nics.len()).collect(), nics },
        }
    }
}

fn job_port((dev, nic): (usize, &Nic)) -> JobPort {
    let mut port = JobPort::new(dev, &nic.name);
    let mut folders = nic.path.iter().flat_map(|path| path.iter().rev());
    port.bus_id = folders.find_map(|folder| folder.to_str()?.parse().ok());
    (port.port, port.speed, port.gdr) = (nic.port, nic.speed, nic.may_reach_gpus);
    port
}

impl Uplink {
    /// The lower rank of a pair has its way.
    fn link(&self, Route { peer, traffic, lane }: Route) -> Link {
        let rails = &self.doors[peer.min(self.rank)].rails;
        let channel = link::Traffic::KINDS * lane as u32 + traffic as u32;
        Link { peer: peer as u32, channel, rail: rails[lane % rails.len()] }
    }
}

impl Dialer for Uplink {
    fn lanes(&self, peer: usize) -> usize {
        self.doors[peer].rails.len().min(self.doors[self.rank].rails.len())
    }

    fn sender(&self, route: Route) -> Result<Box<dyn Sender>, link::Error> {
        self.endpoint.sender(self.link(route), &self.doors[route.peer].address).map_err(unopened)
    }

    fn receiver(&self, route: Route) -> Result<Box<dyn Receiver>, link::Error> {
        self.endpoint.receiver(self.link(route), &self.doors[route.peer].address).map_err(unopened)
    }

    fn fifo(
        &self,
        device: &dyn Device,
        route: Route,
        sending: bool,
        slot_bytes: usize,
    ) -> rccl_device::Result<Fifo> {
        self.gpu_direct.fifo(device, self.link(route).rail as usize, sending, slot_bytes)
    }
}

fn unopened(error: net::Error) -> link::Error {
    link::Error::Failed(error.to_string())
}

#[doc(hidden)]
impl From<net::Error> for Error {
    fn from(error: net::Error) -> Self {
        match error {
            net::Error::System { .. } => failure!(System, "{error}"),
            _ => failure!(InvalidUsage, "{error}"),
        }
    }
}

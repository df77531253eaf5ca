//! A rank's way to the other teams: which NICs it uses, and links on demand.

use std::net::IpAddr;

use rccl_bootstrap::Session;
use rccl_device::link::{self, Dialer, Receiver, Route, Sender};
use rccl_plan::Network;
use rccl_topo::{CrossNic, JobPort};
use rccl_transport_net::{self as net, Endpoint, Link};
use serde::{Deserialize, Serialize};

use super::{Rank, Roster, card};
use crate::error::failure;
use crate::{Error, Result};

/// What a rank publishes.
#[derive(Serialize, Deserialize)]
struct Door {
    address: Vec<u8>,
    /// For lanes 0, 1, ... up to where they repeat: a place in its endpoint's list of NICs.
    rails: Vec<u32>,
}

/// Every rank's door, and this rank's endpoint.
pub(super) struct Uplink {
    rank: usize,
    endpoint: Endpoint,
    doors: Vec<Door>,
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
        let (names, addresses): (Vec<String>, Vec<IpAddr>) =
            self.settings.bootstrap.data_interfaces()?.into_iter().unzip();
        let ports = names.iter().enumerate().map(|(dev, name)| JobPort::new(dev, name));
        let Choice { nics, rails } = self.choose_nics(roster, ports.collect())?;
        let options = net::Options {
            rank: self.index as u32,
            secret: session.secret().expect("a session of several ranks has a secret"),
            timeout: self.settings.bootstrap.init_timeout,
        };
        let interfaces = Vec::from_iter(nics.iter().map(|&nic| addresses[nic]));
        let endpoint = Endpoint::tcp(&options, &interfaces, 1)?;
        let used = Vec::from_iter(rails.iter().map(|&rail| &*names[nics[rail]])).join(", ");
        tracing::info!(target: "INIT", "{self}: connected via NET/Socket on {used}");

        let rails = rails.into_iter().map(|rail| rail as u32).collect();
        let door = card::encode(&Door { address: endpoint.address(), rails });
        let doors = card::decode_all(session.all_gather(&door)?)?;
        Ok(Uplink { rank: self.index, endpoint, doors, model: Network::TCP })
    }

    /// A GPU uses the NICs that are nearest to it. Ranks on the host share out all of their node's,
    /// and keep both ends of a link on one rail, as there may be no route between two.
    fn choose_nics(&self, roster: &Roster, pool: Vec<JobPort>) -> Result<Choice> {
        let (ports, settings) = (pool.len(), &self.settings.topology);
        let on_one_rail = |rails| Choice { nics: (0..ports).collect(), rails };
        if self.device.gpu.is_none() {
            let node = roster.node(self.index);
            let width = settings.netdevs_policy.width(ports, node.len());
            let first = width * node.partition_point(|&rank| rank < self.index);
            return Ok(on_one_rail((first..first + width).map(|lane| lane % ports).collect()));
        }
        let topology = self.topology(roster, pool)?;
        let gpu = topology.gpu(self.index).expect("the graph has a GPU for each rank of the node");
        let nics = Vec::from_iter(topology.nic_cycle(gpu).iter().map(|port| port.dev));
        Ok(match settings.cross_nic {
            CrossNic::Never => on_one_rail(nics),
            _ => Choice { rails: (0..nics.len()).collect(), nics },
        })
    }
}

impl Uplink {
    /// The lower rank of a pair has its way.
    fn link(&self, Route { peer, traffic, lane }: Route) -> Link {
        let rails = &self.doors[peer.min(self.rank)].rails;
        let channel = 2 * lane as u32 + traffic as u32;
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
}

fn unopened(error: net::Error) -> link::Error {
    link::Error::Failed(error.to_string())
}

impl From<net::Error> for Error {
    fn from(error: net::Error) -> Self {
        match error {
            net::Error::System { .. } => failure!(System, "{error}"),
            _ => failure!(InvalidUsage, "{error}"),
        }
    }
}

//! A rank's presence on the network.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use rccl_device::Device;
use rccl_device::link::{Memory, Receiver, Sender};
use serde::{Deserialize, Serialize};

use crate::network::SOCKET;
use crate::rdma::{self, Fabric, Meeting};
use crate::switchboard::{Half, Line, LineId, Switchboard};
use crate::{Error, Network, Result, Settings, tcp};

/// Who opens an endpoint.
#[derive(Clone)]
pub struct Options {
    /// The rank, in its communicator.
    pub rank: u32,
    /// Known to the communicator's ranks, and to nobody else.
    pub secret: [u8; 32],
    /// How long a peer may leave a new connection unanswered.
    pub timeout: Duration,
}

impl Options {
    /// A value that all ranks share, and that tells nothing of the secret.
    pub(crate) fn derive<const N: usize>(&self, purpose: &str) -> [u8; N] {
        let hash = blake3::derive_key(purpose, &self.secret);
        std::array::from_fn(|index| hash[index])
    }
}

/// Names a link. Its two ends give each other's rank, and the same channel and rail.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Link {
    /// The rank at the other end.
    pub peer: u32,
    /// Tells apart the links to one peer, in any way that the caller likes.
    pub channel: u32,
    /// Each end takes the NIC of this index, modulo the length of its own list.
    pub rail: u32,
}

/// What a rank publishes.
#[derive(Serialize, Deserialize)]
struct Address {
    /// What carries the messages, as `NCCL_NET` names it.
    network: String,
    sockets: u8,
    listeners: Vec<SocketAddr>,
}

/// A rank's presence on the network. Its thread and sockets end with it and its last connector.
pub struct Endpoint {
    rank: u32,
    address: Address,
    switchboard: Arc<Switchboard>,
    /// With the NIC of each rail. `None` for TCP.
    fabric: Option<(Arc<dyn Fabric>, Vec<usize>)>,
}

impl Endpoint {
    /// Opens an endpoint whose rails are the network's NICs with the indices `rails`, in order.
    pub fn open(options: &Options, network: Network, rails: &[usize]) -> Result<Self> {
        if rails.is_empty() || rails.iter().any(|&nic| nic >= network.nics().len()) {
            return Err(Error::Invalid(format!("{} has no NICs {rails:?}", network.name)));
        }
        let Network { name, fabric, mut interfaces, sockets, .. } = network;
        match fabric {
            // Introductions take the interface that is most likely to reach everyone.
            Some(_) => interfaces.truncate(1),
            None => interfaces = rails.iter().map(|&nic| interfaces[nic]).collect(),
        }
        let fabric = fabric.map(|fabric| (fabric, rails.to_vec()));
        Ok(Self { fabric, ..Self::listen(options, name, &interfaces, sockets)? })
    }

    /// Opens an endpoint on TCP, whose rails are the interfaces with the addresses `interfaces`.
    pub fn tcp(options: &Options, interfaces: &[IpAddr], sockets: u8) -> Result<Self> {
        Self::listen(options, SOCKET.to_owned(), interfaces, sockets)
    }

    fn listen(
        options: &Options,
        network: String,
        interfaces: &[IpAddr],
        sockets: u8,
    ) -> Result<Self> {
        let most = Settings::MAX_SOCKETS;
        if !(1..=most).contains(&sockets) {
            return Err(Error::Invalid(format!("{sockets} sockets a link are not 1 to {most}")));
        } else if interfaces.is_empty() {
            return Err(Error::Invalid("an endpoint needs a network interface".to_owned()));
        }
        let (switchboard, listeners) = Switchboard::start(options, interfaces)?;
        let address = Address { network, sockets, listeners };
        Ok(Self { rank: options.rank, address, switchboard, fabric: None })
    }

    /// Moves a pattern within `memory` through the NIC of `rail`, and says what went wrong if it
    /// does not arrive. Links on that rail should register a GPU's memory only if this passes.
    ///
    /// # Safety
    /// `memory` is `device`'s, has at least two bytes, and may be overwritten.
    pub unsafe fn test_gpu_access(
        &self,
        rail: u32,
        device: &dyn Device,
        memory: &Memory,
    ) -> Result<()> {
        let Some((fabric, nics)) = &self.fabric else {
            return Err(Error::Unavailable(tcp::NO_GPU_ACCESS.to_owned()));
        };
        // SAFETY: the caller's contract.
        unsafe { rdma::self_test(&**fabric, nics[rail as usize % nics.len()], device, memory) }
            .map_err(|error| Error::Unavailable(error.to_string()))
    }

    /// What peers need to reach this endpoint: about 10 bytes, and 8 an IPv4 interface.
    pub fn address(&self) -> Vec<u8> {
        postcard::to_stdvec(&self.address).expect("an address is plain data")
    }

    /// Fails if no link to rank `peer` at `address` could work.
    pub fn check_peer(&self, peer: u32, address: &[u8]) -> Result<()> {
        self.peer(peer, address).map(drop)
    }

    /// Makes the sending end of `link`, once, to the endpoint at `address`. It connects in the
    /// background, and takes messages at once.
    pub fn sender(&self, link: Link, address: &[u8]) -> Result<Box<dyn Sender>> {
        let peer = self.peer(link.peer, address)?;
        Ok(match self.meeting(link, &peer, Half::Sending)? {
            Some(meeting) => Box::new(rdma::Connector::new(meeting)),
            None => Box::new(tcp::Sender::new(self.stripes(link, &peer, Half::Sending)?)),
        })
    }

    /// As [`sender`](Self::sender), for the end that receives from the endpoint at `address`.
    pub fn receiver(&self, link: Link, address: &[u8]) -> Result<Box<dyn Receiver>> {
        let peer = self.peer(link.peer, address)?;
        Ok(match self.meeting(link, &peer, Half::Receiving)? {
            Some(meeting) => Box::new(rdma::Connector::new(meeting)),
            None => Box::new(tcp::Receiver::new(self.stripes(link, &peer, Half::Receiving)?)),
        })
    }

    fn peer(&self, rank: u32, address: &[u8]) -> Result<Address> {
        let ours = &self.address.network;
        let complaint = match postcard::from_bytes::<Address>(address) {
            _ if rank == self.rank => format!("rank {rank} cannot link to itself"),
            Ok(peer) if peer.network != *ours => format!(
                "rank {rank} uses the network {} and rank {} uses {ours}; set NCCL_NET to one that \
                 all ranks have",
                peer.network, self.rank
            ),
            Ok(peer) if peer.sockets > 0 && !peer.listeners.is_empty() => return Ok(peer),
            _ => format!("rank {rank}'s network address is malformed"),
        };
        Err(Error::Invalid(complaint))
    }

    /// An RDMA link has a connection to itself. `None` on TCP.
    fn meeting(&self, link: Link, peer: &Address, half: Half) -> Result<Option<Meeting>> {
        let Some((fabric, nics)) = &self.fabric else { return Ok(None) };
        let upwards = (self.rank < link.peer) == (half == Half::Sending);
        let claim = |half| self.line(link, upwards.into(), peer, half);
        let lines = [claim(Half::Sending)?, claim(Half::Receiving)?];
        let nic = nics[link.rail as usize % nics.len()];
        Ok(Some(Meeting::new(half, lines, fabric.clone(), nic, link.channel)))
    }

    /// A link shares its sockets with the opposite one, so that replies carry the acknowledgements.
    fn stripes(&self, link: Link, peer: &Address, half: Half) -> Result<Vec<Line>> {
        let sockets = self.address.sockets.min(peer.sockets);
        (0..sockets).map(|strand| self.line(link, strand.into(), peer, half)).collect()
    }

    fn line(&self, link: Link, strand: u32, peer: &Address, half: Half) -> Result<Line> {
        let to = peer.listeners[link.rail as usize % peer.listeners.len()];
        self.switchboard.claim(LineId { link, strand }, to, half)
    }
}

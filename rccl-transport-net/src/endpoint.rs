//! A rank's presence on the network.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use rccl_device::link::{Receiver, Sender};
use serde::{Deserialize, Serialize};

use crate::switchboard::{Half, Line, LineId, Switchboard};
use crate::{Error, Result, tcp};

const MAX_SOCKETS: u8 = 16;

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
}

impl Endpoint {
    /// Opens an endpoint whose NICs are the interfaces with the addresses `interfaces`. A link cuts
    /// large messages over `sockets` connections (1 to 16), or the peer's number if that is less.
    pub fn tcp(options: &Options, interfaces: &[IpAddr], sockets: u8) -> Result<Self> {
        if !(1..=MAX_SOCKETS).contains(&sockets) {
            let complaint = format!("{sockets} sockets a link are not 1 to {MAX_SOCKETS}");
            return Err(Error::Invalid(complaint));
        }
        Self::open(options, "Socket", interfaces, sockets)
    }

    fn open(options: &Options, network: &str, interfaces: &[IpAddr], sockets: u8) -> Result<Self> {
        if interfaces.is_empty() {
            return Err(Error::Invalid("an endpoint needs a network interface".to_owned()));
        }
        let (switchboard, listeners) = Switchboard::start(options, interfaces)?;
        let address = Address { network: network.to_owned(), sockets, listeners };
        Ok(Self { rank: options.rank, address, switchboard })
    }

    /// What peers need to reach this endpoint: about 10 bytes, and 8 an IPv4 interface.
    pub fn address(&self) -> Vec<u8> {
        postcard::to_stdvec(&self.address).expect("an address is plain data")
    }

    /// Makes the sending end of `link`, once, to the endpoint at `address`. It connects in the
    /// background, and takes messages at once.
    pub fn sender(&self, link: Link, address: &[u8]) -> Result<Box<dyn Sender>> {
        let peer = self.peer(link, address)?;
        Ok(Box::new(tcp::Sender::new(self.stripes(link, &peer, Half::Sending)?)))
    }

    /// As [`sender`](Self::sender), for the end that receives from the endpoint at `address`.
    pub fn receiver(&self, link: Link, address: &[u8]) -> Result<Box<dyn Receiver>> {
        let peer = self.peer(link, address)?;
        Ok(Box::new(tcp::Receiver::new(self.stripes(link, &peer, Half::Receiving)?)))
    }

    fn peer(&self, link: Link, address: &[u8]) -> Result<Address> {
        let (rank, ours) = (link.peer, &self.address.network);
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

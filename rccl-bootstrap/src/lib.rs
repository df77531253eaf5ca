//! How ranks find each other, and how they learn that one has failed.
#![allow(unused_variables, dead_code)]

use std::net::IpAddr;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::time::Duration;

/// The most bytes in a card, an `all_gather` contribution or an `exchange_local` message.
pub const MAX_PAYLOAD: usize = 64 << 10;
/// The most bytes in a goodbye or a fault's text (which is cut to fit).
pub const MAX_NOTE: usize = 4 << 10;
/// The most descriptors in one `exchange_local`.
pub const MAX_DESCRIPTORS: usize = 8;

/// The result of this crate's calls.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The settings of a session. Start from `Options::default()`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// `NCCL_SOCKET_IFNAME`.
    pub socket_ifname: Option<String>,
    /// `NCCL_SOCKET_FAMILY`.
    pub socket_family: Option<Family>,
    /// `NCCL_COMM_ID`.
    pub comm_id: Option<String>,
    /// `RCCL_SECRET`.
    pub secret: Option<String>,
    /// `NCCL_HOSTID`.
    pub host_id: Option<String>,
    /// `RCCL_TIMEOUT`: how long to wait for all ranks to come (600 s).
    pub init_timeout: Duration,
    /// How long a rank may be silent before it counts as lost (600 s).
    pub heartbeat_limit: Duration,
}

impl Default for Options {
    fn default() -> Self {
        let limit = Duration::from_secs(600);
        Self { socket_ifname: None, socket_family: None, comm_id: None, secret: None, host_id: None, init_timeout: limit, heartbeat_limit: limit }
    }
}

/// An address family.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    /// `AF_INET`.
    Ipv4,
    /// `AF_INET6`.
    Ipv6,
}

/// What ranks share to find each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UniqueId([u8; 128]);

impl UniqueId {
    /// Makes an id, and serves it from this process until its ranks have met.
    pub fn generate(options: &Options) -> Result<Self> { todo!() }
    /// The bytes to hand to the other ranks.
    pub fn as_bytes(&self) -> &[u8; 128] { &self.0 }
    /// Takes any bytes: `Session::start` checks them (`Error::BadId`), and only if it needs them.
    pub fn from_bytes(bytes: [u8; 128]) -> Self { Self(bytes) }
}

/// One rank of a session.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Member {
    /// For messages.
    pub host_name: String,
    /// Equal for the ranks of one node.
    pub host: u64,
    /// In the rank's own pid namespace.
    pub pid: u32,
    /// Equal exactly for the ranks of one process.
    pub process: u128,
    /// The address of its control interface.
    pub address: IpAddr,
    /// What it passed to `start` or `derive`.
    pub card: Vec<u8>,
}

/// News of another rank. Each rank is `Lost` or says `Goodbye` at most once.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Event {
    /// It died or fell silent.
    Lost { rank: usize, cause: Loss },
    /// It called `report_fault`.
    Fault { rank: usize, text: String },
    /// It called `goodbye`, or dropped its session (then the payload is empty).
    Goodbye { rank: usize, payload: Vec<u8> },
}

/// How a rank was lost. Implements `Display`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Loss {
    /// Its process is gone.
    #[error("its process ended")]
    Died,
    /// Nothing came from it within the heartbeat limit.
    #[error("it was silent past the heartbeat limit")]
    Silent,
}

/// What went wrong. The text is complete; the variant picks the C code.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A bad rank, size, list or length.
    #[error("{0}")]
    InvalidArgument(String),
    /// Not an id of this library and version.
    #[error("{0}")]
    BadId(String),
    /// A setting that is malformed or matches nothing.
    #[error("{0}")]
    BadSetting(String),
    /// Ranks disagree: a repeated rank, another size.
    #[error("{0}")]
    Mismatch(String),
    /// Ranks did not come in time.
    #[error("{0}")]
    Timeout(String),
    /// A rank that is needed died, left or reported a fault.
    #[error("{0}")]
    Remote(String),
    /// A system call failed.
    #[error("{0}")]
    System(String),
    /// `cancel` or `goodbye` was called.
    #[error("the session was cancelled")]
    Cancelled,
    /// Descriptors cannot pass to or from a peer (another container or user).
    #[error("{0}")]
    NoDescriptorPassing(String),
}

/// What a peer handed over in `exchange_local`.
#[derive(Debug)]
pub struct Parcel {
    /// Its message.
    pub bytes: Vec<u8>,
    /// Its descriptors, in its order.
    pub fds: Vec<OwnedFd>,
}

/// One rank's part in a group. `Send + Sync`; dropping it says goodbye if that is still to do.
#[derive(Debug)]
pub struct Session(());

impl Session {
    /// Starts joining and returns at once. `on_event` runs on the I/O thread and must not block or
    /// call into a session; it may run before `members` returns.
    pub fn start(ids: &[UniqueId], rank: usize, size: usize, card: &[u8], options: &Options, on_event: impl Fn(Event) + Send + Sync + 'static) -> Result<Self> { todo!() }
    /// Starts a session of the listed ranks of this one, in that order, and returns at once. Exactly
    /// the listed ranks call it, with equal lists. It works after a loss, a fault or `cancel`.
    pub fn derive(&self, ranks: &[usize], card: &[u8], on_event: impl Fn(Event) + Send + Sync + 'static) -> Result<Self> { todo!() }
    /// This rank.
    pub fn rank(&self) -> usize { todo!() }
    /// The number of ranks.
    pub fn size(&self) -> usize { todo!() }
    /// Waits until all ranks have come; afterwards returns at once.
    pub fn members(&self) -> Result<&[Member]> { todo!() }
    /// Every rank's bytes, by rank. Also the barrier. Fails once a rank is lost or has left without
    /// taking part; a reported fault ends it too.
    pub fn all_gather(&self, bytes: &[u8]) -> Result<Vec<Vec<u8>>> { todo!() }
    /// Hands `bytes` and `fds` to each of `peers` (ranks of this host, each of which names this rank
    /// in a call of its own) and returns theirs, in the order of `peers`. A peer's entry is
    /// `Err(NoDescriptorPassing)` on both sides where descriptors cannot pass.
    pub fn exchange_local(&self, peers: &[usize], bytes: &[u8], fds: &[BorrowedFd<'_>]) -> Result<Vec<Result<Parcel>>> { todo!() }
    /// Tells every other rank of a fault. Never waits.
    pub fn report_fault(&self, text: &str) { todo!() }
    /// Leaves, with last words. Never waits for a peer; safe in an `atexit` handler.
    pub fn goodbye(&self, payload: &[u8]) { todo!() }
    /// Ends every present and later wait with `Error::Cancelled`. Events still arrive.
    pub fn cancel(&self) { todo!() }
}

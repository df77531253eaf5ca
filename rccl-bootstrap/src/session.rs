//! The blocking interface to one rank's state machine.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Duration;
use std::{fmt, process};

use bytes::Bytes;

use crate::driver::{self, Callback, Reactor};
use crate::error::cannot;
use crate::proto::{self, Endpoint, Key, Origin, Plan, Rank, Record, Slot, Table, Ticket};
use crate::{Error, Event, Options, Result, UniqueId, id, identity};
use crate::{MAX_DESCRIPTORS, MAX_NOTE, MAX_PAYLOAD, MAX_RANKS, payload_limit};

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
    /// The address of its control interface; loopback in a session of one rank.
    pub address: IpAddr,
    /// What it passed to `start` or `derive`.
    pub card: Vec<u8>,
}

/// What a peer handed over in [`Session::exchange_local`].
#[derive(Debug)]
pub struct Parcel {
    /// Its message.
    pub bytes: Vec<u8>,
    /// Its descriptors, in its order. The ranks of the sender's own process share one copy.
    pub fds: Vec<Arc<OwnedFd>>,
}

/// Who keeps a rank waiting.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Missing {
    /// The first few, in order. Empty while the rank has not been told.
    pub ranks: Vec<usize>,
    /// For how long.
    pub waited: Duration,
}

/// One rank's part in a group.
///
/// Dropping it says goodbye if that is still to do. Dropping a process's last one also waits for
/// the I/O thread to end, so it must not be done under a lock that an event callback takes.
/// In a forked child a session is inert: its calls fail or do nothing.
pub struct Session {
    rank: usize,
    size: usize,
    options: Options,
    record: Record,
    /// `None` in a session of one rank, which has no state machine.
    key: Option<Key>,
    roster: OnceLock<(Table, Vec<Member>)>,
    cancelled: AtomicBool,
    /// Held during a collective call, since the state machine runs one at a time.
    turn: Mutex<()>,
    /// How often each list of ranks has been derived. All on a list agree on its count.
    derived: Mutex<HashMap<[u8; 32], u64>>,
}

impl Session {
    /// Starts joining and returns at once. All ranks pass the same `ids`; more than one spreads
    /// the load of a large job. A session of one rank touches no socket, and any id will do.
    ///
    /// `on_event` runs on the I/O thread, possibly before [`members`](Self::members) returns. It
    /// must not block.
    pub fn start(
        ids: &[UniqueId],
        rank: usize,
        size: usize,
        card: &[u8],
        options: &Options,
        on_event: impl Fn(Event) + Send + Sync + 'static,
    ) -> Result<Self> {
        require((1..=MAX_RANKS).contains(&size), || {
            format!("size {size} is not in 1..={MAX_RANKS}")
        })?;
        require(rank < size, || format!("rank {rank} is not in 0..{size}"))?;
        let mut session = Self::new(rank, size, card, identity::host(options)?, options)?;
        if size == 1 {
            for ticket in ids.iter().filter_map(|id| id.ticket().ok()) {
                driver::with(|reactor| reactor.node.close_unused_desk(ticket.key.desk_slot()));
            }
            driver::reap();
            return Ok(session);
        }
        require((1..=size).contains(&ids.len()), || {
            format!("{} ids are not 1 to {size}", ids.len())
        })?;
        let mut tickets = id::tickets(ids, options)?;
        let Ticket { endpoint: desk, key, origin } = tickets[0];
        let ip = options.local_address(Some(desk.socket.ip()))?;
        driver::start(|reactor| {
            if origin == Origin::Fixed && rank == 0 {
                require(!reactor.node.is_open(key.desk_slot()), || {
                    format!("another init of this process is using NCCL_COMM_ID ({})", desk.socket)
                })?;
                let host = session.record.endpoint.host;
                tickets[0].endpoint = reactor.listen(desk.socket, host, key.desk_slot())?;
            }
            session.join(reactor, ip, &tickets, Arc::new(on_event))
        })?;
        Ok(session)
    }

    /// Starts a session of the listed ranks of this one, in that order, and returns at once.
    /// Exactly the listed ranks call it, with equal lists; the others may be dead. It works after a
    /// loss, a fault or `cancel`, but not after `goodbye`. Keep this session until the new one
    /// has its members: the others take its end to mean that this rank will not come.
    pub fn derive(
        &self,
        ranks: &[usize],
        card: &[u8],
        on_event: impl Fn(Event) + Send + Sync + 'static,
    ) -> Result<Self> {
        self.derive_within(self.options.init_timeout, ranks, card, on_event)
    }

    /// As [`derive`](Self::derive), but the new session has a `timeout` of its own.
    pub fn derive_within(
        &self,
        timeout: Duration,
        ranks: &[usize],
        card: &[u8],
        on_event: impl Fn(Event) + Send + Sync + 'static,
    ) -> Result<Self> {
        self.check_ranks(ranks)?;
        let rank = ranks.iter().position(|&rank| rank == self.rank).ok_or_else(|| {
            Error::InvalidArgument(format!("rank {} is not among those it derives from", self.rank))
        })?;
        let Endpoint { socket, host, .. } = self.record.endpoint;
        let mut child = Self::new(rank, ranks.len(), card, host, &self.options)?;
        child.options.init_timeout = timeout;
        if ranks.len() == 1 {
            return Ok(child);
        }
        let tickets = self.derived_tickets(ranks)?;
        self.with_reactor(|reactor| {
            child.join(reactor, socket.ip(), &tickets, Arc::new(on_event))?;
            reactor.node.set_lineage(child.record.slot, self.record.slot, ranks.to_vec());
            Ok::<_, Error>(())
        })??;
        Ok(child)
    }

    /// This rank.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// The number of ranks.
    pub fn size(&self) -> usize {
        self.size
    }

    /// A secret that only this session's ranks know, for their data connections. A session of one
    /// rank has none.
    pub fn secret(&self) -> Option<[u8; 32]> {
        self.key.map(|key| key.derive("data", &[]).0)
    }

    /// Waits until all ranks have come; afterwards returns at once.
    pub fn members(&self) -> Result<&[Member]> {
        Ok(&self.roster()?.1)
    }

    /// Every rank's bytes, by rank. Also the barrier. Fails once a rank is lost, has reported a
    /// fault, has left without taking part, or keeps this one waiting past the timeout.
    pub fn all_gather(&self, bytes: &[u8]) -> Result<Vec<Vec<u8>>> {
        check_length("a contribution", bytes, payload_limit(self.size))?;
        if self.members()?.len() == 1 {
            return Ok(vec![bytes.to_vec()]);
        }
        let whole =
            self.collective(|node, slot| node.start_gather(slot, bytes), Rank::poll_gather)?;
        proto::split_gathered(&whole, self.size).ok_or_else(damaged)
    }

    /// Hands `bytes` and `fds` to each of `peers` and returns theirs, in the order of `peers`. Each
    /// peer is a rank of this host that names this rank in a call of its own. Where descriptors
    /// cannot pass, the entry is [`Error::NoDescriptorPassing`] on both sides.
    pub fn exchange_local(
        &self,
        peers: &[usize],
        bytes: &[u8],
        fds: &[BorrowedFd<'_>],
    ) -> Result<Vec<Result<Parcel>>> {
        let fds = self.check_parcel(peers, bytes, fds)?;
        if self.members()?.len() == 1 {
            let own = |_| Ok(Parcel { bytes: bytes.to_vec(), fds: fds.clone() });
            return Ok(peers.iter().map(own).collect());
        }
        self.collective(
            |node, slot| node.start_exchange(slot, peers, Bytes::copy_from_slice(bytes), fds),
            |rank| rank.poll_exchange(peers),
        )
    }

    /// Sends a letter to other ranks, which need not expect it, and does not wait. Letters to one
    /// rank keep their order. Descriptors that cannot pass are left out.
    pub fn post(&self, peers: &[usize], bytes: &[u8], fds: &[BorrowedFd<'_>]) -> Result<()> {
        require(!peers.contains(&self.rank), || "a rank cannot write to itself".to_owned())?;
        let (fds, bytes) = (self.check_parcel(peers, bytes, fds)?, Bytes::copy_from_slice(bytes));
        if peers.is_empty() {
            return Ok(());
        }
        self.with_reactor(|reactor| reactor.node.post(self.record.slot, peers, bytes, fds))
    }

    /// The letters that have come, with their senders.
    pub fn take_letters(&self) -> Vec<(usize, Parcel)> {
        let take =
            |reactor: &mut Reactor| reactor.node.rank(self.record.slot).map(Rank::take_letters);
        self.with_reactor(take).ok().flatten().unwrap_or_default()
    }

    /// As [`Options::data_interfaces`], but the one over which the ranks have met leads if it can.
    pub fn data_interfaces(&self) -> Result<Vec<(String, IpAddr)>> {
        self.options.data_interfaces_beside(Some(self.record.endpoint.socket.ip()))
    }

    /// Tells every other rank of a fault. Only a rank's first is passed on. Never waits.
    pub fn report_fault(&self, text: &str) {
        // After a goodbye there is nobody to tell.
        let _ = self.with_reactor(|reactor| reactor.node.report_fault(self.record.slot, text));
    }

    /// Tells every other rank that this one works no more. It can still derive. Never waits.
    pub fn revoke(&self) {
        let _ = self.with_reactor(|reactor| reactor.node.revoke(self.record.slot));
    }

    /// Who keeps this rank waiting in its init, a gather or an exchange, if it is in one.
    pub fn missing(&self) -> Option<Missing> {
        self.with_reactor(|reactor| reactor.node.missing(self.record.slot)).ok().flatten()
    }

    /// Leaves, with last words. Never waits for a peer, and may be called from an `atexit` handler.
    pub fn goodbye(&self, payload: &[u8]) {
        let payload = payload[..payload.len().min(MAX_NOTE)].to_vec();
        // The callback is dropped here, outside the driver's lock, as it may own a session.
        drop(self.with_reactor(|reactor| {
            reactor.node.leave(self.record.slot, payload);
            reactor.callbacks.remove(&self.record.slot)
        }));
    }

    /// Ends every present and later wait with [`Error::Cancelled`]. Events still arrive.
    pub fn cancel(&self) {
        self.cancelled.store(true, Ordering::Relaxed);
        // Any use of the driver makes waiting threads look again.
        let _ = self.with_reactor(|_| ());
    }

    /// A session that has not joined yet, which is all that a single rank needs.
    fn new(rank: usize, size: usize, card: &[u8], host: u64, options: &Options) -> Result<Self> {
        check_length("a card", card, payload_limit(size))?;
        let record = Record {
            endpoint: Endpoint { socket: (Ipv4Addr::LOCALHOST, 0).into(), host, node: 0 },
            slot: Slot(0),
            host_name: identity::host_name(),
            pid: process::id(),
            process: driver::process_token()?,
            card: card.to_vec(),
        };
        let (roster, cancelled, turn, derived) = Default::default();
        let options = options.clone();
        Ok(Self { rank, size, options, record, key: None, roster, cancelled, turn, derived })
    }

    fn join(
        &mut self,
        reactor: &mut Reactor,
        ip: IpAddr,
        tickets: &[Ticket],
        on_event: Callback,
    ) -> Result<()> {
        let slot = reactor.node.issue_slot();
        self.record.slot = slot;
        self.record.endpoint = reactor.listen((ip, 0).into(), self.record.endpoint.host, slot)?;
        self.key = Some(tickets[0].key);
        reactor.callbacks.insert(slot, on_event);
        reactor.node.join(Plan {
            rank: self.rank,
            size: self.size,
            record: self.record.clone(),
            tickets,
            timeout: self.options.init_timeout,
            heartbeat_limit: self.options.heartbeat_limit,
        });
        Ok(())
    }

    /// The tickets that every rank on the list works out for itself.
    fn derived_tickets(&self, ranks: &[usize]) -> Result<Vec<Ticket>> {
        let (table, _) = self.roster()?;
        let list: Vec<u8> = ranks.iter().flat_map(|&rank| (rank as u32).to_le_bytes()).collect();
        let key = self.key.ok_or(Error::Cancelled)?.derive("list", &list);
        let mut derived = self.derived.lock().unwrap_or_else(PoisonError::into_inner);
        let count = derived.entry(key.0).and_modify(|count| *count += 1).or_insert(0);
        let key = key.derive("count", &count.to_le_bytes());
        let ticket = |rank: usize| {
            let record = table.get(ranks[rank]).ok_or_else(damaged)?;
            let key = key.derive("desk", &record.slot.0.to_le_bytes());
            Ok(Ticket { endpoint: record.endpoint, key, origin: Origin::Derived(ranks[rank]) })
        };
        proto::derived_desks(ranks.len()).map(ticket).collect()
    }

    fn roster(&self) -> Result<&(Table, Vec<Member>)> {
        if let Some(roster) = self.roster.get() {
            return Ok(roster);
        }
        let table = match self.size {
            1 => Table::new([&self.record].into_iter()),
            _ => self.wait(|rank| rank.poll_table())?,
        };
        let members = (0..self.size).map(|rank| table.get(rank).map(member).ok_or_else(damaged));
        let members = members.collect::<Result<_>>()?;
        Ok(self.roster.get_or_init(|| (table, members)))
    }

    fn collective<T>(
        &self,
        start: impl FnOnce(&mut proto::Node, Slot),
        poll: impl FnMut(&mut Rank) -> Option<Result<T>>,
    ) -> Result<T> {
        self.check_process()?;
        let _turn = self.turn.lock().unwrap_or_else(PoisonError::into_inner);
        if self.cancelled.load(Ordering::Relaxed) {
            return Err(Error::Cancelled);
        }
        self.with_reactor(|reactor| start(&mut reactor.node, self.record.slot))?;
        self.wait(poll)
    }

    /// A success also waits until what this rank owes others has left the process, which may end
    /// right afterwards.
    fn wait<T>(&self, mut poll: impl FnMut(&mut Rank) -> Option<Result<T>>) -> Result<T> {
        self.check_process()?;
        let slot = self.record.slot;
        let mut outcome = None;
        let waited = driver::wait(|reactor| {
            let Some(rank) = reactor.node.rank(slot) else { return Some(Err(Error::Cancelled)) };
            outcome = outcome.take().or_else(|| poll(rank));
            let cancelled = self.cancelled.load(Ordering::Relaxed);
            outcome
                .take_if(|outcome| outcome.is_err() || !reactor.has_backlog(slot))
                .or_else(|| cancelled.then_some(Err(Error::Cancelled)))
        });
        waited.unwrap_or(Err(Error::Cancelled))
    }

    /// Calls the driver, if this session has a state machine there.
    fn with_reactor<T>(&self, call: impl FnOnce(&mut Reactor) -> T) -> Result<T> {
        self.check_process()?;
        let call =
            |reactor: &mut Reactor| reactor.node.is_open(self.record.slot).then(|| call(reactor));
        self.key.and_then(|_| driver::with(call)).flatten().ok_or(Error::Cancelled)
    }

    fn check_process(&self) -> Result<()> {
        require(process::id() == self.record.pid, || {
            format!(
                "this communicator belongs to process {}, not to its forked child",
                self.record.pid
            )
        })
    }

    /// Also copies the descriptors.
    fn check_parcel(
        &self,
        peers: &[usize],
        bytes: &[u8],
        fds: &[BorrowedFd<'_>],
    ) -> Result<proto::Descriptors> {
        check_length("a message", bytes, MAX_PAYLOAD)?;
        require(fds.len() <= MAX_DESCRIPTORS, || {
            format!("{} descriptors are more than the limit of {MAX_DESCRIPTORS}", fds.len())
        })?;
        self.check_ranks(peers)?;
        let copies = fds.iter().map(|fd| fd.try_clone_to_owned().map(Arc::new));
        copies.collect::<Result<_, _>>().map_err(cannot("copy a descriptor"))
    }

    fn check_ranks(&self, ranks: &[usize]) -> Result<()> {
        let mut listed = vec![false; self.size];
        ranks.iter().try_for_each(|&rank| {
            require(rank < self.size, || format!("rank {rank} is not in 0..{}", self.size))?;
            require(!std::mem::replace(&mut listed[rank], true), || {
                format!("rank {rank} is listed twice")
            })
        })
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if self.key.is_some() && self.check_process().is_ok() {
            self.goodbye(&[]);
            driver::reap();
        }
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session").field("rank", &self.rank).field("size", &self.size).finish()
    }
}

fn member(record: Record) -> Member {
    let Record { endpoint, host_name, pid, process, card, .. } = record;
    let (host, address) = (endpoint.host, endpoint.socket.ip());
    Member { host_name, host, pid, process: u128::from_le_bytes(process), address, card }
}

fn require(condition: bool, otherwise: impl FnOnce() -> String) -> Result<()> {
    if condition { Ok(()) } else { Err(Error::InvalidArgument(otherwise())) }
}

fn check_length(what: &str, bytes: &[u8], limit: usize) -> Result<()> {
    require(bytes.len() <= limit, || {
        format!("{what} of {} bytes is over the limit of {limit}", bytes.len())
    })
}

fn damaged() -> Error {
    Error::Remote("a peer sent a damaged control message".into())
}

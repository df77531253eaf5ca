//! Carries bytes between the sockets and the process's [`Node`].

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::net::{Shutdown, SocketAddr};
use std::os::fd::OwnedFd;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use rustix::event::epoll;
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use socket2::Socket;

use super::connection::{self, Connection, end_of};
use super::os::{self, Poller};
use crate::error::cannot;
use crate::proto::{Action, End, Endpoint, LinkId, Node, Slot, Time};
use crate::{Event, Result, identity};

pub(crate) type Callback = Arc<dyn Fn(Event) + Send + Sync>;

/// Poller tokens. A link's is its number, and a process's is its pid plus `PROCESS`.
const LISTENERS: u64 = Poller::WOKEN - 1;
const PROCESS: u64 = 1 << 62;

/// How many callers to take from a listener before the established links have their turn.
const ACCEPT_BURST: usize = 64;
/// The pause after the system has run short of something.
const RETRY_PAUSE: Duration = Duration::from_millis(5);
/// How long a closed link's last words wait for a peer that takes nothing.
const CLOSING_LIMIT: Duration = Duration::from_secs(10);

struct TcpListener {
    socket: Socket,
    /// The port is 0 where any would do.
    asked: SocketAddr,
    bound: SocketAddr,
    users: Vec<Slot>,
}

pub(crate) struct Reactor {
    pub(crate) node: Node,
    pub(crate) callbacks: HashMap<Slot, Callback>,
    pub(super) poller: Arc<Poller>,
    epoch: Instant,
    now: Time,
    unix: Socket,
    tcp: Vec<TcpListener>,
    connections: HashMap<LinkId, Connection>,
    processes: HashMap<Pid, Weak<OwnedFd>>,
    /// When to try again the accepts and writes that no readiness event will prompt.
    retry_at: Option<Time>,
    buffer: Vec<u8>,
}

impl Reactor {
    pub(super) fn new() -> Result<Self> {
        let id = u64::from_le_bytes(identity::random()?);
        let poller = Poller::new().map_err(cannot("create a poller"))?;
        let unix = connection::unix_address(id)
            .and_then(|address| connection::listen(&address))
            .and_then(|socket| poller.watch(&socket, LISTENERS).map(|()| socket))
            .map_err(cannot("listen on a Unix socket"))?;
        Ok(Self {
            node: Node::new(id),
            callbacks: HashMap::new(),
            poller: Arc::new(poller),
            epoch: Instant::now(),
            now: Time::ZERO,
            unix,
            tcp: Vec::new(),
            connections: HashMap::new(),
            processes: HashMap::new(),
            retry_at: None,
            buffer: vec![0; 64 << 10],
        })
    }

    /// Listens at `asked` for as long as `user` is open.
    pub(crate) fn listen(&mut self, asked: SocketAddr, host: u64, user: Slot) -> Result<Endpoint> {
        let node = self.node.id();
        if let Some(listener) = self.tcp.iter_mut().find(|listener| listener.asked == asked) {
            listener.users.push(user);
            return Ok(Endpoint { socket: listener.bound, host, node });
        }
        let open = || {
            let socket = connection::listen(&asked.into())?;
            self.poller.watch(&socket, LISTENERS)?;
            let bound = socket.local_addr()?.as_socket().unwrap_or(asked);
            io::Result::Ok((socket, bound))
        };
        let setting = if asked.port() == 0 { "NCCL_SOCKET_IFNAME" } else { "NCCL_COMM_ID" };
        let (socket, bound) = open().map_err(cannot(format!("listen at {asked} ({setting})")))?;
        tracing::info!(target: "BOOTSTRAP", "listening at {bound}");
        self.tcp.push(TcpListener { socket, asked, bound, users: vec![user] });
        Ok(Endpoint { socket: bound, host, node })
    }

    /// Whether something that `slot` has sent is still in this process.
    pub(crate) fn has_backlog(&self, slot: Slot) -> bool {
        let mut behind = self.connections.iter().filter(|(_, it)| !it.backlog.is_empty());
        behind.any(|(&link, _)| self.node.owner(link) == Some(slot))
    }

    pub(super) fn is_idle(&self) -> bool {
        self.node.is_idle() && self.connections.values().all(|it| it.closing_until.is_none())
    }

    pub(super) fn read_clock(&mut self) {
        self.now = self.epoch.elapsed();
        self.node.set_time(self.now);
    }

    pub(super) fn time_to_next_timer(&self) -> Duration {
        let closing = self.connections.values().filter_map(|it| it.closing_until);
        let next = closing.chain(self.retry_at).chain(self.node.next_timeout()).min();
        next.map_or(Duration::MAX, |at| at.saturating_sub(self.epoch.elapsed()))
    }

    pub(super) fn take_events(&mut self) -> Vec<(Callback, Event)> {
        std::iter::from_fn(|| self.node.poll_event())
            .filter_map(|(slot, event)| Some((Arc::clone(self.callbacks.get(&slot)?), event)))
            .collect()
    }

    pub(super) fn handle_ready(&mut self, ready: &[epoll::Event]) {
        for event in ready {
            match event.data.u64() {
                Poller::WOKEN => {}
                LISTENERS => self.accept(),
                token if token >= PROCESS => self.handle_exit((token - PROCESS) as i32),
                token => {
                    self.flush(LinkId(token));
                    self.read(LinkId(token));
                }
            }
        }
        if self.retry_at.take_if(|at| *at <= self.now).is_some() {
            self.accept();
            for link in self.connections.keys().copied().collect::<Vec<_>>() {
                self.flush(link);
            }
        }
        if self.node.next_timeout().is_some_and(|at| at <= self.now) {
            self.node.handle_timeout();
        }
        self.connections.retain(|_, it| it.closing_until.is_none_or(|limit| self.now < limit));
    }

    /// Does all that the node has asked for, and lets go of what it no longer needs.
    pub(super) fn settle(&mut self) {
        self.act();
        self.processes.retain(|_, pidfd| pidfd.strong_count() > 0);
        self.tcp.retain_mut(|listener| {
            listener.users.retain(|&slot| self.node.is_open(slot));
            !listener.users.is_empty()
        });
    }

    fn act(&mut self) {
        // Writing last puts a hello and its first message into one packet.
        let mut to_flush = BTreeSet::new();
        while let Some(action) = self.node.poll_action() {
            match action {
                Action::Dial { link, to, same_host } => match connection::dial(&to, same_host) {
                    Ok((socket, unix)) => self.adopt(link, socket, unix),
                    Err(error) => self.node.handle_end(link, end_of(error)),
                },
                Action::Send(link, chunk) => {
                    if let Some(connection) = self.connections.get_mut(&link) {
                        connection.backlog.push_back(chunk);
                        to_flush.insert(link);
                    }
                }
                Action::Close(link) => {
                    if let Some(connection) = self.connections.get_mut(&link) {
                        connection.closing_until = Some(self.now + CLOSING_LIMIT);
                        to_flush.insert(link);
                    }
                }
            }
        }
        for link in to_flush {
            self.flush(link);
        }
    }

    fn accept(&mut self) {
        for index in 0..=self.tcp.len() {
            for taken in 1..=ACCEPT_BURST {
                let listener = self.tcp.get(index).map_or(&self.unix, |tcp| &tcp.socket);
                match listener.accept4(libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK) {
                    Ok((socket, _)) => {
                        let link = self.node.handle_accept();
                        self.adopt(link, socket, index == self.tcp.len());
                        self.read(link);
                        self.act();
                    }
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                    Err(_) => {
                        self.retry_at.get_or_insert(self.now + RETRY_PAUSE);
                        break;
                    }
                }
                if taken == ACCEPT_BURST {
                    self.retry_at = Some(self.now);
                }
            }
        }
    }

    fn adopt(&mut self, link: LinkId, socket: Socket, unix: bool) {
        let mut connection = Connection::new(socket);
        if let Err(error) = self.poller.watch(&connection.socket, link.0) {
            return self.node.handle_end(link, End::Failed(error.to_string()));
        }
        if unix && let Ok(peer) = os::credentials(&connection.socket) {
            if peer.same_user {
                self.node.allow_descriptors(link);
            }
            // Without a pidfd, the end of the socket still tells.
            match peer.pid.map(|pid| self.watch_process(pid)) {
                Some(Ok(pidfd)) => connection.process = Some(pidfd),
                Some(Err(error)) => {
                    connection.process_ended = Errno::from_io_error(&error) == Some(Errno::SRCH);
                }
                None => {}
            }
        }
        self.connections.insert(link, connection);
    }

    fn watch_process(&mut self, pid: Pid) -> io::Result<Arc<OwnedFd>> {
        if let Some(pidfd) = self.processes.get(&pid).and_then(Weak::upgrade) {
            return Ok(pidfd);
        }
        let pidfd = Arc::new(pidfd_open(pid, PidfdFlags::empty())?);
        self.poller.watch(&pidfd, PROCESS + pid.as_raw_pid() as u64)?;
        self.processes.insert(pid, Arc::downgrade(&pidfd));
        Ok(pidfd)
    }

    fn handle_exit(&mut self, pid: i32) {
        let Some(pidfd) = Pid::from_raw(pid).and_then(|pid| self.processes.remove(&pid)) else {
            return;
        };
        let mut ended = Vec::new();
        for (&link, connection) in &mut self.connections {
            if connection.process.take_if(|its| Arc::as_ptr(its) == pidfd.as_ptr()).is_some() {
                connection.process_ended = true;
                ended.push(link);
            }
        }
        for link in ended {
            self.read(link);
        }
    }

    fn read(&mut self, link: LinkId) {
        while let Some(connection) = self.connections.get_mut(&link) {
            match connection.read(&mut self.buffer) {
                Ok(Some(chunk)) => self.node.handle_data(link, chunk),
                Ok(None) => return,
                Err(end) => {
                    self.connections.remove(&link);
                    return self.node.handle_end(link, end);
                }
            }
            // If the node has turned a stranger away, it is not to go on talking.
            if self.node.owner(link).is_none() {
                self.act();
            }
        }
    }

    fn flush(&mut self, link: LinkId) {
        let Some(connection) = self.connections.get_mut(&link) else { return };
        if !connection.flush() {
            self.retry_at.get_or_insert(self.now + RETRY_PAUSE);
        }
        if let Some(limit) = &mut connection.closing_until {
            *limit = self.now + CLOSING_LIMIT;
            if connection.backlog.is_empty() {
                // Closing with unread input would reset the connection, and could lose the last
                // words. Shutting down ends it even if a child still has a copy of the socket.
                let _ = connection.read(&mut self.buffer);
                let _ = connection.socket.shutdown(Shutdown::Both);
                self.connections.remove(&link);
            }
        }
    }
}

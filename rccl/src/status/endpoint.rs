//! The socket on which a process reports on its ranks.
//!
//! It has an abstract name, so nothing is left behind. It reads nothing: a client of the same user
//! connects and is sent the reports as JSON.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Read};
use std::net::Shutdown;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use std::{fs, process};

use rustix::net::sockopt::socket_peercred;
use rustix::process::geteuid;
use socket2::{Domain, SockAddr, Socket, Type};

use super::Report;
use crate::error::failure;
use crate::{Error, Result};

const MAX_ANSWER_BYTES: u64 = 64 << 20;
const CLIENT_PATIENCE: Duration = Duration::from_secs(2);
/// Short, because the watcher has other duties.
const SERVER_PATIENCE: Duration = Duration::from_millis(100);
const CLIENTS_AT_ONCE: usize = 4;

pub(crate) struct Endpoint {
    listener: Socket,
    closed: AtomicBool,
}

impl Endpoint {
    pub(crate) fn open() -> Result<Self> {
        let listen = || {
            // Containers that share a network may repeat a process id.
            let nonce = RandomState::new().hash_one(process::id());
            let listener = Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None)?;
            listener.bind(&address(&format!("{}{}-{nonce:x}", prefix(), process::id()))?)?;
            listener.listen(128)?;
            Ok(Self { listener, closed: AtomicBool::new(false) })
        };
        listen().map_err(Error::system("open the status socket"))
    }

    pub(crate) fn is_open(&self) -> bool {
        !self.closed.load(Relaxed)
    }

    /// Refuses clients from now on, even if a forked child keeps a copy of the socket.
    pub(crate) fn close(&self) {
        self.closed.store(true, Relaxed);
        _ = self.listener.shutdown(Shutdown::Both);
    }

    /// Serves the clients that are waiting.
    pub(crate) fn answer(&self, reports: impl Fn() -> Vec<Report>) {
        let clients = std::iter::from_fn(|| self.listener.accept().ok()).take(CLIENTS_AT_ONCE);
        for (client, _) in clients.filter(|(client, _)| is_same_user(client)) {
            let answer = serde_json::to_vec(&reports()).expect("plain data");
            // Whether a client takes its answer is its own affair.
            _ = client.set_write_timeout(Some(SERVER_PATIENCE));
            _ = client.send_with_flags(&answer, libc::MSG_NOSIGNAL);
            _ = client.shutdown(Shutdown::Both);
        }
    }
}

/// The ids of this user's processes on this machine that have a communicator, in rising order.
pub fn processes() -> Result<Vec<u32>> {
    let mut pids = Vec::from_iter(endpoints()?.into_values());
    pids.sort_unstable();
    pids.dedup();
    Ok(pids)
}

/// Asks a process about its ranks. One that is stopped gives a [`Timeout`](crate::ErrorKind::Timeout).
pub fn query(pid: u32) -> Result<Vec<Report>> {
    let mut outcome = Err(failure!(InvalidArgument, "process {pid} has no communicator"));
    for (name, _) in endpoints()?.iter().filter(|&(_, &owner)| owner == pid) {
        outcome = outcome.or_else(|_| {
            ask(name).map_err(|error| match error.kind() {
                io::ErrorKind::WouldBlock => {
                    failure!(Timeout, "process {pid} does not answer; it may be stopped")
                }
                _ => failure!(System, "could not ask process {pid}: {error}"),
            })
        });
    }
    outcome
}

fn ask(name: &str) -> io::Result<Vec<Report>> {
    let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
    socket.set_read_timeout(Some(CLIENT_PATIENCE))?;
    socket.set_write_timeout(Some(CLIENT_PATIENCE))?;
    socket.connect(&address(name)?)?;
    if !is_same_user(&socket) {
        return Err(io::Error::other("its socket is another user's"));
    }
    let mut answer = Vec::new();
    socket.take(MAX_ANSWER_BYTES).read_to_end(&mut answer)?;
    Ok(serde_json::from_slice(&answer)?)
}

/// The names of this user's endpoints, each with its process.
fn endpoints() -> Result<BTreeMap<String, u32>> {
    let table = fs::read("/proc/net/unix").map_err(Error::system("read /proc/net/unix"))?;
    let prefix = prefix();
    let endpoint = |line: &str| {
        let name = line.rsplit_once(" @")?.1;
        let pid = name.strip_prefix(&prefix)?.split_once('-')?.0.parse().ok()?;
        Some((name.to_owned(), pid))
    };
    Ok(String::from_utf8_lossy(&table).lines().filter_map(endpoint).collect())
}

fn prefix() -> String {
    format!("rccl-status-{}-", geteuid().as_raw())
}

fn address(name: &str) -> io::Result<SockAddr> {
    SockAddr::unix(format!("\0{name}"))
}

fn is_same_user(socket: &Socket) -> bool {
    socket_peercred(socket).is_ok_and(|peer| peer.uid == geteuid())
}

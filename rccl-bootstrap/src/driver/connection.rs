//! One non-blocking stream socket, TCP or Unix, with what is still to be written to it.

use std::collections::VecDeque;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::SocketAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use bytes::{Buf, Bytes};
use rustix::io::Errno;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use socket2::{Domain, SockAddr, Socket, Type};

use crate::MAX_DESCRIPTORS;
use crate::proto::{Chunk, End, Endpoint, Time};

const CONTROL_LEN: usize = rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS));

pub(super) struct Connection {
    pub(super) socket: Socket,
    pub(super) backlog: VecDeque<Chunk>,
    /// A pidfd of the process at the other end, shared by all connections to it.
    pub(super) process: Option<Arc<OwnedFd>>,
    pub(super) process_ended: bool,
    /// The link is closed, and the socket stays until then at most, to write out the backlog.
    pub(super) closing_until: Option<Time>,
    /// A write took the socket's error, which the next read is to report.
    error: Option<Errno>,
}

impl Connection {
    pub(super) fn new(socket: Socket) -> Self {
        let backlog = VecDeque::new();
        Self {
            socket,
            backlog,
            process: None,
            process_ended: false,
            closing_until: None,
            error: None,
        }
    }

    /// Writes what the socket takes. Returns false if it is to be tried again after a pause.
    pub(super) fn flush(&mut self) -> bool {
        while let Some(first) = self.backlog.front() {
            let rest = self.backlog.iter().skip(1).take(63).take_while(|c| c.fds.is_empty());
            let slices: Vec<_> =
                [first].into_iter().chain(rest).map(|c| IoSlice::new(&c.bytes)).collect();
            let fds: Vec<_> = first.fds.iter().map(AsFd::as_fd).collect();
            let mut space = [MaybeUninit::uninit(); CONTROL_LEN];
            let mut control = SendAncillaryBuffer::new(&mut space);
            if !fds.is_empty() {
                control.push(SendAncillaryMessage::ScmRights(&fds));
            }
            match sendmsg(&self.socket, &slices, &mut control, SendFlags::NOSIGNAL) {
                Ok(written) => self.consume(written),
                Err(Errno::AGAIN) => break,
                // The user has too many descriptors in flight, until their receivers take them.
                Err(Errno::TOOMANYREFS | Errno::NOBUFS | Errno::NOMEM) => return false,
                // What the peer wrote before it went is still to be read.
                Err(error) => {
                    self.error.get_or_insert(error);
                    self.backlog.clear();
                }
            }
        }
        true
    }

    /// The next piece of the stream, or `None` until more arrives.
    pub(super) fn read(&mut self, buffer: &mut [u8]) -> Result<Option<Chunk>, End> {
        let mut space = [MaybeUninit::uninit(); CONTROL_LEN];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let slices = &mut [IoSliceMut::new(buffer)];
        let len = match recvmsg(&self.socket, slices, &mut control, RecvFlags::CMSG_CLOEXEC) {
            Ok(received) if received.bytes > 0 => received.bytes,
            // A child that was forked behind libc's back may be keeping the socket open.
            Ok(_) | Err(Errno::AGAIN) if self.process_ended => return Err(End::Refused),
            Ok(_) => return Err(self.error.map_or(End::Closed, |error| end_of(error.into()))),
            Err(Errno::AGAIN) => return Ok(None),
            Err(error) => return Err(end_of(error.into())),
        };
        let mut chunk = Chunk::from(Bytes::copy_from_slice(&buffer[..len]));
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(fds) = message {
                chunk.fds.extend(fds.map(Arc::new));
            }
        }
        Ok(Some(chunk))
    }

    fn consume(&mut self, mut written: usize) {
        while let Some(first) = self.backlog.front_mut() {
            if written < first.bytes.len() {
                first.fds.retain(|_| written == 0);
                return first.bytes.advance(written);
            }
            written -= first.bytes.len();
            self.backlog.pop_front();
        }
    }
}

/// The abstract Unix address of a node. It needs no file, and goes when the process does.
pub(super) fn unix_address(node: u64) -> io::Result<SockAddr> {
    SockAddr::unix(format!("\0rccl-{node:016x}"))
}

pub(super) fn listen(address: &SockAddr) -> io::Result<Socket> {
    let socket = Socket::new(address.domain(), Type::STREAM.nonblocking(), None)?;
    if address.as_socket().is_some() {
        socket.set_reuse_address(true)?;
        // Accepted sockets inherit it.
        socket.set_tcp_nodelay(true)?;
    }
    socket.bind(address)?;
    socket.listen(i32::MAX)?;
    Ok(socket)
}

/// Starts to connect, and says whether the socket is a Unix one.
pub(super) fn dial(to: &Endpoint, same_host: bool) -> io::Result<(Socket, bool)> {
    if same_host {
        let socket = Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None)?;
        match socket.connect(&unix_address(to.node)?) {
            // It may be in another network namespace.
            Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => {}
            connected => return connected.map(|()| (socket, true)),
        }
    }
    Ok((dial_tcp(to.socket)?, false))
}

fn dial_tcp(to: SocketAddr) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(to), Type::STREAM.nonblocking(), None)?;
    socket.set_tcp_nodelay(true)?;
    match socket.connect(&to.into()) {
        Err(error) if Errno::from_io_error(&error) != Some(Errno::INPROGRESS) => Err(error),
        _ => Ok(socket),
    }
}

pub(super) fn end_of(error: io::Error) -> End {
    match Errno::from_io_error(&error) {
        Some(Errno::CONNREFUSED) => End::Refused,
        Some(Errno::CONNRESET | Errno::PIPE) => End::Closed,
        Some(Errno::TIMEDOUT | Errno::HOSTUNREACH | Errno::AGAIN) => {
            End::Unreachable(error.to_string())
        }
        Some(Errno::NETUNREACH | Errno::AFNOSUPPORT | Errno::ADDRNOTAVAIL) => End::Failed(format!(
            "{error}; check that NCCL_SOCKET_IFNAME and NCCL_SOCKET_FAMILY (AF_INET, AF_INET6) \
             put all ranks on one network"
        )),
        _ => End::Failed(error.to_string()),
    }
}

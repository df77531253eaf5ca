//! Links on sockets, straight from and into the caller's memory.
//!
//! A message is its header and its payload, on the link's first socket. A large payload is cut
//! into one stripe for each socket.

mod receiver;
mod sender;

use std::io::{self, ErrorKind};
use std::mem;
use std::ops::Range;
use std::os::fd::AsRawFd;

use rccl_device::link::{Error, Memory, Place, Sleep, Span};
use smallvec::SmallVec;

pub(crate) use self::receiver::Receiver;
pub(crate) use self::sender::Sender;
use crate::error::{LinkResult, failed};
use crate::switchboard::{Half, Line};

pub(crate) const NO_GPU_ACCESS: &str = "TCP cannot reach a GPU's memory";
/// A shorter stripe is not worth its system calls.
const MIN_STRIPE: usize = 64 << 10;
/// The most pieces in one system call.
const MAX_PIECES: usize = 64;

/// A socket, and what it has yet to carry of the current message's payload.
struct Stripe {
    line: Line,
    left: Range<usize>,
}

/// What both ends are made of.
struct Stripes {
    all: Vec<Stripe>,
    failure: Option<Error>,
}

impl Stripes {
    fn new(lines: Vec<Line>) -> Self {
        Self {
            all: lines.into_iter().map(|line| Stripe { line, left: 0..0 }).collect(),
            failure: None,
        }
    }

    fn begin(&mut self, bytes: usize) {
        let share = bytes.div_ceil(self.all.len()).max(MIN_STRIPE);
        for (index, stripe) in self.all.iter_mut().enumerate() {
            stripe.left = bytes.min(index * share)..bytes.min((index + 1) * share);
        }
    }

    fn finished(&self) -> bool {
        self.all.iter().all(|stripe| stripe.left.is_empty())
    }

    fn watch<'a>(&'a self, in_header: bool, sleep: &mut Sleep<'a>) {
        for (index, stripe) in self.all.iter().enumerate() {
            if !stripe.left.is_empty() || (in_header && index == 0) {
                stripe.line.watch(sleep);
            }
        }
    }

    fn register(&mut self, memory: &Memory) {
        if let Place::Gpu { .. } = memory.place {
            self.failure = Some(Error::Failed(NO_GPU_ACCESS.to_owned()));
        }
    }
}

/// Moves as much of `pieces` as the socket allows, in one system call, and tells how much.
///
/// # Safety
/// The pieces are not all empty, and are valid for reading if `half` sends, else for writing.
pub(crate) unsafe fn transfer(
    line: &Line,
    half: Half,
    pieces: impl IntoIterator<Item = Span>,
) -> LinkResult<usize> {
    let Some(socket) = line.socket()? else { return Ok(0) };
    let vector = |span: Span| libc::iovec { iov_base: span.address as _, iov_len: span.bytes };
    let mut vectors: SmallVec<[_; 8]> = pieces.into_iter().take(MAX_PIECES).map(vector).collect();
    // SAFETY: zeroes are an empty header, and the caller vouches for what the vectors point at.
    let moved = unsafe {
        let mut header: libc::msghdr = mem::zeroed();
        (header.msg_iov, header.msg_iovlen) = (vectors.as_mut_ptr(), vectors.len() as _);
        match (half, &vectors[..]) {
            (Half::Sending, _) => libc::sendmsg(socket.as_raw_fd(), &header, libc::MSG_NOSIGNAL),
            (Half::Receiving, [one]) => {
                libc::recv(socket.as_raw_fd(), one.iov_base, one.iov_len, 0)
            }
            (Half::Receiving, _) => libc::recvmsg(socket.as_raw_fd(), &mut header, 0),
        }
    };
    match moved {
        1.. => Ok(moved as usize),
        0 => Err(Error::Closed),
        _ => match io::Error::last_os_error() {
            error if error.kind() == ErrorKind::WouldBlock => Ok(0),
            error if matches!(error.kind(), ErrorKind::BrokenPipe | ErrorKind::ConnectionReset) => {
                Err(Error::Closed)
            }
            error => Err(failed("use the TCP connection")(error)),
        },
    }
}

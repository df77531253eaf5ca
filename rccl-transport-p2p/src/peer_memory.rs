//! Reads of a peer's ordinary host memory.
//!
//! Yama or seccomp may forbid them, and a process id may mean another process in our namespace.
//! One probe settles both: we read a random token from where the peer says that it keeps it.

use std::{io, process, ptr};

use bytemuck::{Pod, Zeroable};
use rccl_device::{Error, Result};
use rustix::rand::{GetRandomFlags, getrandom};

type Token = [u8; 16];

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Card {
    process: u64,
    address: u64,
    token: Token,
}

/// What peers [probe](PeerMemory::probe) for. A probe that comes after its drop fails.
#[derive(Debug)]
pub struct Beacon {
    token: Box<Token>,
}

impl Beacon {
    /// Places a new token in this process's memory.
    pub fn new() -> Result<Self> {
        let mut token = Box::new(Token::default());
        getrandom(&mut token[..], GetRandomFlags::empty()).map_err(Error::system("getrandom"))?;
        Ok(Self { token })
    }

    /// What to send to the peers.
    pub fn card(&self) -> [u8; 32] {
        let (process, address) = (process::id().into(), self.token.as_ptr() as u64);
        bytemuck::cast(Card { process, address, token: *self.token })
    }
}

/// The address space of a peer that we may read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PeerMemory {
    process: libc::pid_t,
    ours: bool,
}

impl PeerMemory {
    /// The memory of the process whose [`Beacon`] made `card`, if this process may read it.
    pub fn probe(card: &[u8; 32]) -> Option<Self> {
        let Card { process, address, token } = bytemuck::cast(*card);
        let peer = Self { process: process as _, ours: process == u64::from(process::id()) };
        let mut found = Token::default();
        // SAFETY: the target is a local of that length.
        let reason = match unsafe { peer.read(found.as_mut_ptr(), address as usize, found.len()) } {
            Ok(()) if found == token => return Some(peer),
            Ok(()) => "that id means another process here".to_owned(),
            Err(error) => error.to_string(),
        };
        tracing::info!(target: "P2P", "no direct reads from process {process}: {reason}");
        None
    }

    /// Whether the peer is in this process, so that its addresses are ours too.
    pub fn is_ours(&self) -> bool {
        self.ours
    }

    /// Copies `bytes` from the peer's address `from`. A bad `from` is an error, never a signal.
    ///
    /// # Safety
    /// `to` is valid for writes of `bytes`.
    pub unsafe fn read(&self, to: *mut u8, from: usize, bytes: usize) -> io::Result<()> {
        let mut done = 0;
        // The kernel stops short at 2 GiB and before a bad page.
        while done < bytes {
            let iov_len = bytes - done;
            let local = libc::iovec { iov_base: to.wrapping_add(done).cast(), iov_len };
            let remote =
                libc::iovec { iov_base: ptr::without_provenance_mut(from + done), iov_len };
            // SAFETY: the caller vouches for the local range, and the kernel checks the remote one.
            let read = unsafe { libc::process_vm_readv(self.process, &local, 1, &remote, 1, 0) };
            done += usize::try_from(read).map_err(|_| io::Error::last_os_error())?;
        }
        Ok(())
    }
}

//! The first bytes each way, in which both ends prove that they know the secret.
//!
//! A greeting names its line and its direction, and a line connects once, so a recording of one
//! opens nothing.

use std::io::{self, Read};

use bytemuck::{Pod, Zeroable};
use socket2::Socket;

use super::LineId;
use crate::{Link, Options};

pub(super) const CALL: [u8; 8] = *b"RCCLcall";
pub(super) const ANSWER: [u8; 8] = *b"RCCLhere";

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Greeting {
    pub(super) kind: [u8; 8],
    /// Its sender, channel, rail and strand.
    line: [[u8; 4]; 4],
    proof: [u8; 32],
}

impl Greeting {
    pub(super) fn new(kind: [u8; 8], options: &Options, id: LineId) -> Self {
        let line = [options.rank, id.link.channel, id.link.rail, id.strand].map(u32::to_le_bytes);
        let mut greeting = Self { kind, line, proof: [0; 32] };
        greeting.proof = greeting.proof_for(id.link.peer, options).into();
        greeting
    }

    /// The line that a greeting of `kind` to this rank names, if it is genuine.
    pub(super) fn verify(&self, kind: [u8; 8], options: &Options) -> Option<LineId> {
        let [peer, channel, rail, strand] = self.line.map(u32::from_le_bytes);
        // The comparison of a hash takes constant time.
        (self.kind == kind && self.proof_for(options.rank, options) == self.proof)
            .then_some(LineId { link: Link { peer, channel, rail }, strand })
    }

    fn proof_for(&self, addressee: u32, options: &Options) -> blake3::Hash {
        let mut hasher = blake3::Hasher::new_keyed(&options.secret);
        hasher.update(&self.kind).update(self.line.as_flattened()).update(&addressee.to_le_bytes());
        hasher.finalize()
    }

    /// A new connection's buffer takes a greeting whole.
    pub(super) fn send(&self, socket: &Socket) -> io::Result<()> {
        socket.send_with_flags(bytemuck::bytes_of(self), libc::MSG_NOSIGNAL).map(drop)
    }
}

/// A record on its way in. Nothing past it is read.
pub(crate) struct Arrival<T = Greeting> {
    record: T,
    filled: usize,
}

impl<T: Pod> Arrival<T> {
    pub(crate) fn new() -> Self {
        Self { record: T::zeroed(), filled: 0 }
    }

    /// Fails with `WouldBlock` until all of it is there.
    pub(crate) fn read(&mut self, mut socket: &Socket) -> io::Result<T> {
        while self.filled < size_of::<T>() {
            match socket.read(&mut bytemuck::bytes_of_mut(&mut self.record)[self.filled..])? {
                0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                bytes => self.filled += bytes,
            }
        }
        Ok(self.record)
    }
}

//! Cuts messages into heads and pieces, and puts them together again.

use std::collections::VecDeque;

use rccl_device::link::{Error, Message};

use super::PIECE;
use super::meeting::Met;
use super::ring::Ring;
use crate::error::LinkResult;
use crate::parts::{self, HEADER, Parts};
use crate::switchboard::Half;

/// The longest payload that travels in its head, which saves it a round trip.
const INLINE: usize = 8 << 10;

/// A message that the caller has queued, and whose parts it has vouched for.
pub(super) struct Pending {
    parts: Parts,
    /// A receiver learns it from the head.
    message: Message,
    /// The bytes of the payload that have a transfer, and those that have moved.
    cut: usize,
    moved: usize,
}

impl Pending {
    pub(super) fn new(parts: Parts, message: Message) -> Self {
        Self { parts, message, cut: 0, moved: 0 }
    }
}

pub(super) struct Stream {
    half: Half,
    heads: Ring,
    pub(super) pieces: Ring,
    pub(super) has_gpu_memory: bool,
    /// 0 if either end has memory that its CPU must not touch.
    inline: usize,
    /// How many of the pending messages have a head, and how many have all their pieces.
    pub(super) headed: usize,
    cut: usize,
}

impl Stream {
    pub(super) fn new(met: Met, half: Half, has_gpu_memory: bool) -> Self {
        let [heads, pieces] = met.queues;
        Self {
            half,
            heads: Ring::new(heads, half, HEADER + INLINE),
            pieces: Ring::new(pieces, half, PIECE),
            has_gpu_memory,
            inline: if has_gpu_memory || met.peer_has_gpu_memory { 0 } else { INLINE },
            headed: 0,
            cut: 0,
        }
    }

    pub(super) fn connect(&mut self) -> bool {
        self.heads.connect() & self.pieces.connect()
    }

    pub(super) fn failure(&self) -> Option<&Error> {
        self.heads.failure.as_ref().or(self.pieces.failure.as_ref())
    }

    /// Moves what can move, and tells whether anything did.
    pub(super) fn advance(&mut self, pending: &mut VecDeque<Pending>) -> LinkResult<bool> {
        let mut moved = match self.half {
            Half::Sending => self.write_heads(pending)?,
            Half::Receiving => self.read_heads(pending)?,
        };
        self.cut_pieces(pending)?;
        moved |= self.pieces.drive();
        if self.headed > 0 {
            self.settle_pieces(&mut pending[0])?;
        }
        Ok(moved)
    }

    /// Takes out the oldest message if it has finished.
    pub(super) fn finish(&mut self, pending: &mut VecDeque<Pending>) -> Option<Message> {
        if self.cut == 0 || pending[0].moved < pending[0].message.bytes {
            return None;
        }
        if self.half == Half::Sending {
            self.heads.front()?;
            self.heads.pop();
        }
        (self.headed, self.cut) = (self.headed - 1, self.cut - 1);
        pending.pop_front().map(|finished| finished.message)
    }

    fn inlined(&self, message: Message) -> usize {
        if message.bytes <= self.inline { message.bytes } else { 0 }
    }

    fn write_heads(&mut self, pending: &mut VecDeque<Pending>) -> LinkResult<bool> {
        while let Some(next) = pending.get_mut(self.headed)
            && self.heads.has_room()
        {
            let inlined = self.inlined(next.message);
            let head = self.heads.push_staged(HEADER + inlined)?.address;
            // SAFETY: the head has room for both, and an inlined payload is host memory.
            unsafe {
                (head as *mut [u8; HEADER]).write(parts::encode(next.message));
                next.parts.gather(0..inlined, head + HEADER);
            }
            (next.cut, next.moved) = (inlined, inlined);
            self.headed += 1;
        }
        Ok(self.heads.drive())
    }

    fn read_heads(&mut self, pending: &mut VecDeque<Pending>) -> LinkResult<bool> {
        while self.heads.has_room() {
            self.heads.push_staged(HEADER + INLINE)?;
        }
        let moved = self.heads.drive();
        while let Some(next) = pending.get_mut(self.headed)
            && let Some(head) = self.heads.front().map(|transfer| transfer.span)
        {
            // SAFETY: a head's buffer is longer than a header, and the transfer has finished.
            let header = unsafe { (head.address as *const [u8; HEADER]).read() };
            next.message = match parts::decode(header, next.parts.bytes) {
                // The messages before it finish first.
                Err(_) if self.headed > 0 => break,
                outcome => outcome?,
            };
            let inlined = self.inlined(next.message);
            check_length(head.bytes, HEADER + inlined)?;
            // SAFETY: the head holds that much, and an inlined payload is for host memory.
            unsafe { next.parts.scatter(0..inlined, head.address + HEADER) };
            (next.cut, next.moved) = (inlined, inlined);
            self.heads.pop();
            self.headed += 1;
        }
        Ok(moved)
    }

    fn cut_pieces(&mut self, pending: &mut VecDeque<Pending>) -> LinkResult<()> {
        while self.cut < self.headed {
            let next = &mut pending[self.cut];
            let piece = next.cut..next.message.bytes.min(next.cut + PIECE);
            let Some(first) = next.parts.slice(piece.clone()).next() else {
                self.cut += 1;
                continue;
            };
            if !self.pieces.has_room() {
                break;
            }
            next.cut = piece.end;
            // SAFETY: the span is a part's, and is not empty.
            if first.bytes == piece.len() && unsafe { self.pieces.push_in_place(first) } {
                continue;
            }
            if self.has_gpu_memory {
                let complaint = "a message on a GPU's link must be one part of registered memory";
                return Err(Error::Failed(complaint.to_owned()));
            }
            let buffer = self.pieces.push_staged(piece.len())?;
            if self.half == Half::Sending {
                // SAFETY: the parts are host memory, and the buffer has the piece's length.
                unsafe { next.parts.gather(piece, buffer.address) };
            }
        }
        Ok(())
    }

    fn settle_pieces(&mut self, oldest: &mut Pending) -> LinkResult<()> {
        while oldest.moved < oldest.message.bytes
            && let Some(transfer) = self.pieces.front()
        {
            let piece = oldest.moved..oldest.message.bytes.min(oldest.moved + PIECE);
            check_length(transfer.span.bytes, piece.len())?;
            oldest.moved = piece.end;
            if transfer.staged && self.half == Half::Receiving {
                // SAFETY: only host memory is staged, and the buffer has the piece's length.
                unsafe { oldest.parts.scatter(piece, transfer.span.address) };
            }
            self.pieces.pop();
        }
        Ok(())
    }
}

fn check_length(found: usize, expected: usize) -> LinkResult<()> {
    if found == expected {
        return Ok(());
    }
    Err(Error::Failed(format!("the network delivered {found} bytes of a transfer of {expected}")))
}

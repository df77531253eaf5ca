//! Moves a group's sends, receives and local copies, all at once.
//!
//! A message goes through the pair's ring in pieces, each marked with the length of the whole.

use std::ptr;
use std::sync::atomic::Ordering::Relaxed;

use rccl_kernels::host::{copy_streaming, finish_streaming};
use rccl_plan::{Direction, Fault, Transfer, Work};

use crate::Status;
use crate::protocol::{Ranks, Receiver, Sender};
use crate::round::STREAMING_BYTES;
use crate::scratch::Scratch;

/// A local copy pauses this often, for the sake of peers and of an abort.
const COPY_PIECE: usize = 128 << 10;

/// A position in one of a group's lists. It is past the end when nothing is left.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Cursor {
    index: usize,
    offset: usize,
}

impl Cursor {
    /// The start of the first transfer from `index` on that goes this way.
    fn seek(transfers: &[Transfer], index: usize, direction: Direction, peer: usize) -> Self {
        let mut rest = transfers.iter().skip(index);
        let found =
            rest.position(|transfer| (transfer.direction, transfer.peer) == (direction, peer));
        Self { index: found.map_or(transfers.len(), |skipped| index + skipped), offset: 0 }
    }

    /// Passes `bytes` of the current transfer, and says whether they were its last.
    fn pass(&mut self, transfers: &[Transfer], bytes: usize) -> bool {
        let transfer = &transfers[self.index];
        self.offset += bytes;
        let finished = self.offset == transfer.bytes;
        if finished {
            *self = Self::seek(transfers, self.index + 1, transfer.direction, transfer.peer);
        }
        finished
    }
}

/// The traffic with one peer.
#[derive(Default)]
struct Pair {
    sender: Sender,
    receiver: Receiver,
    sending: Cursor,
    receiving: Cursor,
    /// The index of the send that has the same ordinal as the current receive.
    twin: usize,
}

pub(crate) struct Transfers {
    pairs: Vec<Pair>,
    unfinished: Ranks,
    copying: Cursor,
}

impl Transfers {
    pub(crate) fn new(ranks: usize) -> Self {
        let pairs = (0..ranks).map(|_| Pair::default()).collect();
        Self { pairs, unfinished: Ranks::NONE, copying: Cursor::default() }
    }

    pub(crate) fn begin(&mut self, transfers: &[Transfer]) {
        self.copying = Cursor::default();
        self.unfinished = transfers.iter().map(|transfer| transfer.peer).collect();
        for peer in self.unfinished.iter() {
            let pair = &mut self.pairs[peer];
            pair.sending = Cursor::seek(transfers, 0, Direction::Send, peer);
            pair.receiving = Cursor::seek(transfers, 0, Direction::Receive, peer);
            pair.twin = pair.sending.index;
        }
    }

    pub(crate) fn is_finished(&self, work: &Work<'_>) -> bool {
        self.unfinished == Ranks::NONE && self.copying.index == work.copies.len()
    }

    /// Moves one piece of everything that can move.
    ///
    /// # Safety
    /// The work's addresses are valid, and its transfers are those passed to [`Self::begin`].
    pub(crate) unsafe fn advance(
        &mut self,
        scratch: &Scratch,
        work: &Work<'_>,
        departed: Ranks,
    ) -> Result<Status, Fault> {
        let (transfers, mut moved) = (work.transfers, false);
        for peer in self.unfinished.iter() {
            let pair = &mut self.pairs[peer];
            // The ring may have room, but nobody will ever empty it.
            if departed.contains(peer) && pair.sending.index < transfers.len() {
                return Err(Fault::Departed { peer });
            }
            // SAFETY: the caller's contract.
            moved |= unsafe { pair.send(scratch, transfers) | pair.receive(scratch, transfers)? };
            if pair.sending.index.min(pair.receiving.index) == transfers.len() {
                self.unfinished.remove(peer);
            }
        }
        if let Some(copy) = work.copies.get(self.copying.index) {
            let Cursor { index, offset } = self.copying;
            let bytes = COPY_PIECE.min(copy.bytes - offset);
            // SAFETY: a piece of two valid and disjoint ranges.
            unsafe { deliver(copy.from + offset, copy.to + offset, bytes, copy.bytes) };
            self.copying = match offset + bytes {
                offset if offset < copy.bytes => Cursor { index, offset },
                _ => Cursor { index: index + 1, offset: 0 },
            };
            moved = true;
        }
        Ok(match self.unfinished {
            _ if self.is_finished(work) => Status::Done,
            _ if moved => Status::Moved,
            peers => Status::Waiting(peers),
        })
    }
}

impl Pair {
    /// # Safety
    /// The transfers' addresses are valid.
    unsafe fn send(&mut self, scratch: &Scratch, transfers: &[Transfer]) -> bool {
        let Some(send) = transfers.get(self.sending.index) else { return false };
        let (channel, offset) = (scratch.channel_to(send.peer), self.sending.offset);
        let bytes = scratch.layout.slot_bytes.min(send.bytes - offset);
        let sent = self.sender.try_send(&channel, |slot| {
            channel.header(slot).bytes.store(send.bytes as u64, Relaxed);
            let from = (send.address + offset) as *const u8;
            // SAFETY: a piece of the message, which fits the slot that is now ours.
            unsafe { ptr::copy_nonoverlapping(from, channel.data(slot, bytes), bytes) };
        });
        if sent {
            self.sending.pass(transfers, bytes);
        }
        sent
    }

    /// # Safety
    /// The transfers' addresses are valid.
    unsafe fn receive(&mut self, scratch: &Scratch, transfers: &[Transfer]) -> Result<bool, Fault> {
        let Some(receive) = transfers.get(self.receiving.index) else { return Ok(false) };
        let Transfer { peer, address, bytes: expected, .. } = *receive;
        let (channel, offset) = (scratch.channel_from(peer), self.receiving.offset);
        let Some(slot) = self.receiver.front(&channel) else { return Ok(false) };
        let sent = channel.header(slot).bytes.load(Relaxed) as usize;
        if sent != expected {
            return Err(Fault::Length { peer, sent, expected });
        }
        let twin = transfers.get(self.twin);
        let in_place = twin.is_some_and(|twin| (twin.address, twin.bytes) == (address, expected));
        if in_place && expected > 0 && self.sending <= (Cursor { index: self.twin, offset }) {
            return Ok(false);
        }
        let bytes = scratch.layout.slot_bytes.min(expected - offset);
        // SAFETY: a piece of the message, from the slot that is ours until we pop it.
        unsafe { deliver(channel.data(slot, bytes) as usize, address + offset, bytes, expected) };
        self.receiver.pop(&channel);
        if self.receiving.pass(transfers, bytes) {
            self.twin = Cursor::seek(transfers, self.twin + 1, Direction::Send, peer).index;
        }
        Ok(true)
    }
}

/// Copies one piece to a buffer of `total` bytes.
///
/// # Safety
/// Both ranges are valid and disjoint.
unsafe fn deliver(from: usize, to: usize, bytes: usize, total: usize) {
    let (from, to) = (from as *const u8, to as *mut u8);
    // SAFETY: the caller's contract.
    unsafe {
        if total < STREAMING_BYTES {
            return ptr::copy_nonoverlapping(from, to, bytes);
        }
        copy_streaming(from, to, bytes);
    }
    finish_streaming();
}

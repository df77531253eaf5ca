//! Sends and receives within the team.
//!
//! A message goes through the pair's ring in pieces, each marked with the length of the whole.
//! If the receiver has mapped the sender's buffer, a slot holds only the address of its piece.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use rccl_device::loans::Loans;
use rccl_kernels::host::copy_for_peer;
use rccl_plan::{Direction, Fault, Transfer};

use super::{Cursor, deliver};
use crate::protocol::{Loan, Ranks, Receiver, Sender};
use crate::scratch::Scratch;

/// A shorter message is copied even if its buffer is lent, so that its sender need not wait.
const LENT_BYTES: usize = 64 << 10;
/// Beside a slot's length: it holds an address.
const IS_LENT: u64 = 1 << 63;

/// A cursor is past the end of the group's transfers when nothing is left.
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
    seat: usize,
    sender: Sender,
    receiver: Receiver,
    sending: Cursor,
    receiving: Cursor,
    /// The index of the send that has the same ordinal as the current receive.
    twin: usize,
    /// The index of the receive that has the same ordinal as the current send.
    send_twin: usize,
    /// Where the peer finds the current send, if that is lent.
    lent: Option<usize>,
    /// Whether the ring may still hold addresses of ours.
    has_lent: bool,
}

pub(crate) struct Team {
    pub(crate) loans: Arc<Loans>,
    /// By seat.
    pairs: Vec<Pair>,
    pub(super) unfinished: Ranks,
}

impl Team {
    pub(super) fn new(scratch: &Scratch) -> Self {
        let pairs = (0..scratch.ranks()).map(|seat| Pair { seat, ..Pair::default() }).collect();
        Self { loans: Arc::default(), pairs, unfinished: Ranks::NONE }
    }

    pub(super) fn begin(&mut self, scratch: &Scratch, transfers: &[Transfer]) {
        self.unfinished = transfers.iter().filter_map(|it| scratch.seat(it.peer)).collect();
        for seat in self.unfinished.iter() {
            let (pair, peer) = (&mut self.pairs[seat], scratch.member(seat));
            pair.sending = Cursor::seek(transfers, 0, Direction::Send, peer);
            pair.receiving = Cursor::seek(transfers, 0, Direction::Receive, peer);
            (pair.twin, pair.send_twin) = (pair.sending.index, pair.receiving.index);
        }
    }

    /// Moves one piece each way for each peer, and says whether any moved.
    ///
    /// # Safety
    /// The transfers are those passed to [`Self::begin`], and their addresses are valid.
    pub(super) unsafe fn advance(
        &mut self,
        scratch: &Scratch,
        transfers: &[Transfer],
        departed: Ranks,
    ) -> Result<bool, Fault> {
        let mut moved = false;
        for seat in self.unfinished.iter() {
            let pair = &mut self.pairs[seat];
            // The ring may have room, but nobody will ever empty it.
            if departed.contains(seat) && pair.sending.index < transfers.len() {
                return Err(Fault::Departed { peer: scratch.member(seat) });
            }
            // SAFETY: the caller's contract.
            moved |= unsafe {
                pair.send(scratch, transfers, &self.loans) | pair.receive(scratch, transfers)?
            };
            if pair.sending.index.min(pair.receiving.index) == transfers.len()
                && pair.is_repaid(scratch)
            {
                self.unfinished.remove(seat);
            }
        }
        Ok(moved)
    }

    /// Takes back the buffers of sends that are being given up.
    pub(crate) fn withdraw(&self, scratch: &Scratch) {
        if self.pairs.iter().any(|pair| pair.has_lent) {
            Loan::withdraw(scratch, Ranks::NONE);
        }
    }
}

impl Pair {
    /// Whether the peer has finished with all that was lent to it.
    fn is_repaid(&mut self, scratch: &Scratch) -> bool {
        self.has_lent = self.has_lent && !self.sender.is_drained(&scratch.channel_to(self.seat));
        !self.has_lent
    }

    /// # Safety
    /// The transfers' addresses are valid.
    unsafe fn send(&mut self, scratch: &Scratch, transfers: &[Transfer], loans: &Loans) -> bool {
        let Some(send) = transfers.get(self.sending.index) else { return false };
        let (channel, offset) = (scratch.channel_to(self.seat), self.sending.offset);
        let bytes = scratch.layout.slot_bytes.min(send.bytes - offset);
        let sent = self.sender.try_send(&channel, |slot| {
            if offset == 0 {
                let is_twin =
                    |twin: &Transfer| (twin.address, twin.bytes) == (send.address, send.bytes);
                let may_lend =
                    send.bytes >= LENT_BYTES && !transfers.get(self.send_twin).is_some_and(is_twin);
                let lent = may_lend.then(|| loans.find(send.address, send.bytes, false)).flatten();
                self.lent = lent.map(|lent| lent.address_for(self.seat));
                self.has_lent |= self.lent.is_some();
            }
            let mark = self.lent.map_or(0, |_| IS_LENT);
            channel.header(slot).bytes.store(send.bytes as u64 | mark, Relaxed);
            let from = (send.address + offset) as *const u8;
            // SAFETY: a piece of the message or its address, which fit the slot that is now ours.
            unsafe {
                match self.lent {
                    Some(start) => channel.data(slot, 0).cast::<usize>().write(start + offset),
                    None => copy_for_peer(from, channel.data(slot, bytes), bytes),
                }
            }
        });
        if sent && self.sending.pass(transfers, bytes) {
            let next = self.send_twin + 1;
            self.send_twin = Cursor::seek(transfers, next, Direction::Receive, send.peer).index;
        }
        sent
    }

    /// # Safety
    /// The transfers' addresses are valid.
    unsafe fn receive(&mut self, scratch: &Scratch, transfers: &[Transfer]) -> Result<bool, Fault> {
        let Some(receive) = transfers.get(self.receiving.index) else { return Ok(false) };
        let Transfer { peer, address, bytes: expected, .. } = *receive;
        let (channel, offset) = (scratch.channel_from(self.seat), self.receiving.offset);
        let Some(slot) = self.receiver.front(&channel) else { return Ok(false) };
        let header = channel.header(slot).bytes.load(Relaxed);
        let sent = (header & !IS_LENT) as usize;
        if sent != expected {
            return Err(Fault::Length { peer, sent, expected });
        }
        let twin = transfers.get(self.twin);
        let in_place = twin.is_some_and(|twin| (twin.address, twin.bytes) == (address, expected));
        if in_place && expected > 0 && self.sending <= (Cursor { index: self.twin, offset }) {
            return Ok(false);
        }
        let bytes = scratch.layout.slot_bytes.min(expected - offset);
        // SAFETY: a piece of the message, from the slot that is ours until we pop it, or from the
        // mapping that it names, which outlives the sender's loan.
        unsafe {
            let take = |from| deliver(from, address + offset, bytes, expected);
            if header & IS_LENT == 0 {
                take(channel.data(slot, bytes) as usize);
            } else {
                let from = channel.data(slot, 0).cast::<usize>().read();
                // A sender that has given up tells us why in another way.
                if Loan::borrow_from(scratch, Ranks::only(self.seat), || take(from)).is_err() {
                    return Ok(false);
                }
            }
        }
        self.receiver.pop(&channel);
        if self.receiving.pass(transfers, bytes) {
            self.twin = Cursor::seek(transfers, self.twin + 1, Direction::Send, peer).index;
        }
        Ok(true)
    }
}

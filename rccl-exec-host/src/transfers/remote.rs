//! Sends and receives with the ranks of other teams.
//!
//! A transfer goes over the link in pieces, straight from one buffer to the other. Only an exchange
//! in place copies each piece before it sends it, so that the peer's can take its place at once.

use std::ops::Range;
use std::ptr;

use rccl_device::link::Span;
use rccl_plan::Direction::{Receive, Send};
use rccl_plan::{Fault, Transfer};

use super::Cursor;
use crate::links::{Links, transfer_tag};

const PIECE: usize = 2 << 20;

pub(crate) struct Remote {
    /// First, so that it lets go of the pairs' copies before they are freed.
    pub(crate) links: Links,
    /// Each peer's sends, and then its receives.
    transfers: Vec<Transfer>,
    unfinished: Vec<Pair>,
}

/// The traffic with one peer. Its cursors show what is next to be posted.
struct Pair {
    peer: usize,
    sends: Range<usize>,
    receives: Range<usize>,
    sending: Cursor,
    receiving: Cursor,
    copy: Vec<u8>,
}

impl Remote {
    pub(super) fn new(links: Links) -> Self {
        Self { links, transfers: Vec::new(), unfinished: Vec::new() }
    }

    pub(super) fn begin<'a>(&mut self, transfers: impl Iterator<Item = &'a Transfer>) {
        self.unfinished.clear();
        self.transfers.clear();
        self.transfers.extend(transfers);
        self.transfers.sort_by_key(|transfer| (transfer.peer, transfer.direction == Receive));
        let mut start = 0;
        for pair in self.transfers.chunk_by(|a, b| a.peer == b.peer) {
            let middle = start + pair.partition_point(|transfer| transfer.direction == Send);
            let (sends, receives) = (start..middle, middle..start + pair.len());
            start = receives.end;
            let (peer, (sending, receiving, copy)) = (pair[0].peer, Default::default());
            self.unfinished.push(Pair { peer, sends, receives, sending, receiving, copy });
        }
    }

    pub(super) fn is_finished(&self) -> bool {
        self.unfinished.is_empty()
    }

    /// Says whether anything happened.
    ///
    /// # Safety
    /// The transfers' addresses stay valid until they are finished, or the links have hung up.
    pub(super) unsafe fn advance(&mut self) -> Result<bool, Fault> {
        for pair in &mut self.unfinished {
            // SAFETY: the caller's contract.
            unsafe { pair.post(&self.transfers, &mut self.links)? };
        }
        let moved = self.links.poll()?;
        if moved {
            self.unfinished.retain(|pair| !pair.is_finished(&self.links));
        }
        Ok(moved)
    }
}

impl Pair {
    /// # Safety
    /// As for [`Remote::advance`].
    unsafe fn post(&mut self, transfers: &[Transfer], links: &mut Links) -> Result<(), Fault> {
        let (sends, receives) = (&transfers[self.sends.clone()], &transfers[self.receives.clone()]);
        let is_in_place = |index: usize| {
            let twins = sends.get(index).zip(receives.get(index));
            twins.is_some_and(|(a, b)| a.bytes > 0 && (a.address, a.bytes) == (b.address, b.bytes))
        };
        if let Some(send) = sends.get(self.sending.index)
            && !links.is_busy(Send, self.peer)
        {
            let mut piece = piece(send, self.sending);
            if is_in_place(self.sending.index) {
                self.copy.resize(piece.bytes, 0);
                let from = std::mem::replace(&mut piece.address, self.copy.as_mut_ptr() as usize);
                // SAFETY: a piece of the transfer, and room for it that no message uses.
                unsafe {
                    ptr::copy_nonoverlapping(from as *const u8, piece.address as _, piece.bytes)
                };
            }
            // SAFETY: the caller's contract. The copy is kept until the message has finished.
            unsafe { links.post(Send, self.peer, transfer_tag(send.bytes), &[piece])? };
            self.sending.step(piece.bytes, send.bytes);
        }
        if let Some(receive) = receives.get(self.receiving.index)
            && !links.is_busy(Receive, self.peer)
            && (self.sending > self.receiving || !is_in_place(self.receiving.index))
        {
            let piece = piece(receive, self.receiving);
            // SAFETY: the caller's contract. In place, the send has copied this piece.
            unsafe { links.post(Receive, self.peer, transfer_tag(receive.bytes), &[piece])? };
            self.receiving.step(piece.bytes, receive.bytes);
        }
        Ok(())
    }

    fn is_finished(&self, links: &Links) -> bool {
        (self.sending.index, self.receiving.index) == (self.sends.len(), self.receives.len())
            && !links.is_busy(Send, self.peer)
            && !links.is_busy(Receive, self.peer)
    }
}

fn piece(transfer: &Transfer, Cursor { offset, .. }: Cursor) -> Span {
    Span { address: transfer.address + offset, bytes: PIECE.min(transfer.bytes - offset) }
}

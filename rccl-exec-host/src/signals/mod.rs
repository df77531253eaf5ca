//! Sends a group's signals and waits for its peers'. Both ends count them.
//!
//! Within the team a put is a local copy, made before. To another team it goes ahead of its signal
//! on a link, whose other end the [`Courier`] serves.

mod courier;

use std::collections::HashMap;
use std::sync::atomic::Ordering::{Acquire, Release};

use rccl_device::link::Span;
use rccl_plan::Direction::Send;
use rccl_plan::{Fault, Signal};

pub use self::courier::Courier;
use crate::Status;
use crate::links::{Links, transfer_tag};
use crate::protocol::{Node, Ranks};
use crate::scratch::Scratch;

const PIECE: usize = 2 << 20;

/// Goes before each piece of a put, or stands alone for a signal.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Label {
    window: u64,
    offset: usize,
    bytes: usize,
    /// 1 on the last piece.
    signals: u64,
}

impl Label {
    fn span(&mut self) -> Span {
        Span { address: &raw mut *self as usize, bytes: size_of::<Self>() }
    }
}

pub(crate) struct Signals {
    /// First, so that it lets go of the label before that is freed.
    pub(crate) links: Links,
    label: Box<Label>,
    /// The data that follows the label which is under way.
    labelled: Option<Span>,
    /// The signal to send next, and the bytes of its put that have been labelled.
    next: (usize, usize),
    /// By peer, how many all waits so far have asked for.
    awaited: HashMap<usize, u64>,
    /// The peers that the present group still waits for.
    pub(crate) missing: Vec<usize>,
    sent_to_self: u64,
}

impl Signals {
    pub(crate) fn new(links: Links) -> Self {
        let (label, labelled, next, awaited, missing, sent_to_self) = Default::default();
        Self { links, label, labelled, next, awaited, missing, sent_to_self }
    }

    #[inline]
    pub(crate) fn begin(&mut self, signals: &[Signal]) {
        self.next = (0, 0);
        self.missing.clear();
        for signal in signals {
            if let &Signal::Wait { peer, count } = signal {
                *self.awaited.entry(peer).or_default() += count;
                self.missing.push(peer);
            }
        }
    }

    /// # Safety
    /// `signals` are those passed to [`Self::begin`]. Their addresses stay valid until they are
    /// done, or the links have hung up.
    pub(crate) unsafe fn advance(
        &mut self,
        scratch: &Scratch,
        courier: &Courier,
        signals: &[Signal],
    ) -> Result<Status, Fault> {
        if !self.links.is_idle() {
            return Ok(if self.links.poll()? {
                Status::Moved
            } else {
                Status::Waiting(Ranks::NONE)
            });
        }
        if let Some(signal) = signals.get(self.next.0) {
            // SAFETY: the caller's contract.
            return unsafe { self.send(scratch, signal) }.map(|()| Status::Moved);
        }
        for index in (0..self.missing.len()).rev() {
            let (peer, awaited) = (self.missing[index], self.awaited[&self.missing[index]]);
            let has_come = match scratch.seat(peer) {
                Some(seat) if seat == scratch.rank() => self.sent_to_self >= awaited,
                Some(seat) => scratch.signals(scratch.rank(), seat).load(Acquire) >= awaited,
                None => courier.has_brought(peer, awaited)?,
            };
            if has_come {
                self.missing.swap_remove(index);
            }
        }
        let seats = self.missing.iter().filter_map(|&peer| scratch.seat(peer)).collect();
        Ok(if self.missing.is_empty() { Status::Done } else { Status::Waiting(seats) })
    }

    /// Whether it waits for something that rings no bell.
    pub(crate) fn has_to_poll(&self, scratch: &Scratch) -> bool {
        self.missing
            .iter()
            .any(|&peer| scratch.seat(peer).is_none_or(|seat| seat == scratch.rank()))
    }

    /// Takes the next step of sending `signal`, while no message is under way.
    ///
    /// # Safety
    /// As for [`Self::advance`].
    unsafe fn send(&mut self, scratch: &Scratch, signal: &Signal) -> Result<(), Fault> {
        let (index, done) = self.next;
        let &Signal::Send { peer, put } = signal else {
            self.next = (index + 1, 0);
            return Ok(());
        };
        if let Some(seat) = scratch.seat(peer) {
            if seat == scratch.rank() {
                self.sent_to_self += 1;
            } else {
                scratch.signals(seat, scratch.rank()).fetch_add(1, Release);
                scratch.bell(seat).ring();
            }
            self.next = (index + 1, 0);
            return Ok(());
        }
        let message = self.labelled.take().unwrap_or_else(|| {
            let put = put.unwrap_or_default();
            let bytes = PIECE.min(put.bytes - done);
            let signals = (done + bytes == put.bytes).into();
            *self.label = Label { window: put.window, offset: put.offset + done, bytes, signals };
            self.labelled = (bytes > 0).then_some(Span { address: put.from + done, bytes });
            self.next.1 += bytes;
            self.label.span()
        });
        if self.labelled.is_none() && self.label.signals == 1 {
            self.next = (index + 1, 0);
        }
        // SAFETY: the caller's contract, and the label changes only when the links are idle.
        unsafe { self.links.post(Send, peer, transfer_tag(message.bytes), &[message]) }
    }
}

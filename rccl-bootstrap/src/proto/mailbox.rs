//! Parcels between the ranks of a host. Those from one peer are taken in the order sent.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;

use super::Descriptors;
use super::links::Links;
use super::peers::Peers;
use super::wire::{Frame, Message};
use crate::{Error, Parcel, Result};

#[derive(Clone, Copy)]
pub(super) enum Kind {
    /// Part of an exchange.
    Parcel,
    Letter,
}

#[derive(Default)]
pub(super) struct Mailbox {
    /// Waiting for a link.
    outbox: Vec<(usize, Kind, Bytes, Descriptors)>,
    inbox: BTreeMap<usize, VecDeque<Result<Parcel>>>,
    /// With their senders.
    pub(super) letters: Vec<(usize, Parcel)>,
    /// How many of them have been reported as events.
    announced: usize,
}

impl Mailbox {
    pub(super) fn post(&mut self, to: usize, kind: Kind, bytes: Bytes, fds: Descriptors) {
        self.outbox.push((to, kind, bytes, fds));
    }

    pub(super) fn is_waiting_to_send(&self, to: usize) -> bool {
        self.outbox.iter().any(|(rank, ..)| *rank == to)
    }

    pub(super) fn send(&mut self, peers: &Peers, links: &mut Links) {
        self.outbox.retain(|(to, kind, body, fds)| {
            let Some(link) = peers.link(*to) else { return peers.contains(*to) };
            let passes = links.passes_descriptors(link);
            let fds = if passes { fds.clone() } else { Vec::new() };
            let message = match kind {
                Kind::Parcel => Message::Parcel { fds: fds.len(), passes },
                Kind::Letter => Message::Letter { fds: fds.len() },
            };
            links.send(link, Frame { message, body: body.clone(), fds });
            false
        });
    }

    /// `passes` if both sides found that descriptors do; `sent` is how many the sender attached.
    pub(super) fn receive(&mut self, from: usize, parcel: Parcel, sent: usize, passes: bool) {
        let parcel = if !passes {
            Err(Error::NoDescriptorPassing(format!(
                "descriptors cannot pass to rank {from}: it runs as another user, \
                 or in another network namespace or host"
            )))
        } else if parcel.fds.len() < sent {
            Err(Error::System(format!(
                "cannot take rank {from}'s descriptors: too many open files (see ulimit -n)"
            )))
        } else {
            Ok(parcel)
        };
        self.deliver(from, parcel);
    }

    pub(super) fn deliver(&mut self, from: usize, parcel: Result<Parcel>) {
        self.inbox.entry(from).or_default().push_back(parcel);
    }

    /// The sender of a letter that has not been announced yet.
    pub(super) fn announce(&mut self) -> Option<usize> {
        let &(from, _) = self.letters.get(self.announced)?;
        self.announced += 1;
        Some(from)
    }

    pub(super) fn take_letters(&mut self) -> Vec<(usize, Parcel)> {
        self.announced = 0;
        std::mem::take(&mut self.letters)
    }

    pub(super) fn has(&self, from: usize) -> bool {
        self.inbox.get(&from).is_some_and(|queue| !queue.is_empty())
    }

    pub(super) fn take(&mut self, from: usize) -> Option<Result<Parcel>> {
        self.inbox.get_mut(&from)?.pop_front()
    }
}

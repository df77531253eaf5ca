//! Parcels between the ranks of a host. Those from one peer are taken in the order sent.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;

use super::Descriptors;
use super::links::Links;
use super::peers::Peers;
use super::wire::{Frame, Message};
use crate::{Error, Parcel, Result};

#[derive(Default)]
pub(super) struct Mailbox {
    /// Waiting for a link.
    outbox: Vec<(usize, Bytes, Descriptors)>,
    inbox: BTreeMap<usize, VecDeque<Result<Parcel>>>,
}

impl Mailbox {
    pub(super) fn post(&mut self, to: usize, bytes: Bytes, fds: Descriptors) {
        self.outbox.push((to, bytes, fds));
    }

    pub(super) fn is_waiting_to_send(&self, to: usize) -> bool {
        self.outbox.iter().any(|(rank, ..)| *rank == to)
    }

    pub(super) fn send(&mut self, peers: &Peers, links: &mut Links) {
        self.outbox.retain(|(to, body, fds)| {
            let Some(link) = peers.link(*to) else { return peers.contains(*to) };
            let passes = links.passes_descriptors(link);
            let fds = if passes { fds.clone() } else { Vec::new() };
            let message = Message::Parcel { fds: fds.len(), passes };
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

    pub(super) fn has(&self, from: usize) -> bool {
        self.inbox.get(&from).is_some_and(|queue| !queue.is_empty())
    }

    pub(super) fn take(&mut self, from: usize) -> Option<Result<Parcel>> {
        self.inbox.get_mut(&from)?.pop_front()
    }
}

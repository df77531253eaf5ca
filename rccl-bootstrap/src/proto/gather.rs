//! All-gather: parts go up the tree, and the whole comes down.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::links::Links;
use super::peers::Peers;
use super::tree::Place;
use super::wire::Message;

/// A child can start the next gather only after this rank has passed it the last one's result, so
/// the messages need no numbers.
pub(super) struct Gather {
    rank: usize,
    /// In the tree of all ranks: a gather needs every one of them anyway.
    pub(super) place: Place,
    parts: BTreeMap<usize, Bytes>,
    pub(super) result: Option<Bytes>,
    pub(super) finished: u64,
}

impl Gather {
    pub(super) fn new(rank: usize, size: usize) -> Self {
        let place = Place::of(rank, size, |_| true);
        Self { rank, place, parts: BTreeMap::new(), result: None, finished: 0 }
    }

    pub(super) fn contribute(&mut self, bytes: &[u8], peers: &Peers, links: &mut Links) {
        let part = postcard::to_stdvec(bytes).expect("a vector takes any bytes");
        self.handle_part(self.rank, part.into(), peers, links);
    }

    /// After this rank's contribution: the neighbours that it has yet to hear from.
    pub(super) fn awaited(&self) -> Vec<usize> {
        if self.result.is_some() {
            Vec::new()
        } else if self.parts.contains_key(&self.rank) {
            let children = self.place.children.iter().copied();
            children.filter(|child| !self.parts.contains_key(child)).collect()
        } else {
            self.place.parent.into_iter().collect()
        }
    }

    pub(super) fn handle_part(
        &mut self,
        from: usize,
        part: Bytes,
        peers: &Peers,
        links: &mut Links,
    ) {
        self.parts.insert(from, part);
        if self.parts.len() > self.place.children.len() {
            let parts: Vec<Bytes> = std::mem::take(&mut self.parts).into_values().collect();
            let joined = parts.concat().into();
            match self.place.parent {
                Some(parent) => peers.send(parent, Message::Part.with(joined), links),
                None => self.handle_whole(joined, peers, links),
            }
        }
    }

    pub(super) fn handle_whole(&mut self, whole: Bytes, peers: &Peers, links: &mut Links) {
        // The last child has the deepest subtree.
        for &child in self.place.children.iter().rev() {
            peers.send(child, Message::Whole.with(whole.clone()), links);
        }
        self.result = Some(whole);
        self.finished += 1;
    }
}

/// Cuts a gather's result into the ranks' contributions. `None` if it is damaged.
pub(crate) fn split(mut whole: &[u8], size: usize) -> Option<Vec<Vec<u8>>> {
    let next = |_| {
        let part: &[u8];
        (part, whole) = postcard::take_from_bytes(whole).ok()?;
        Some(part.to_vec())
    };
    (0..size).map(next).collect()
}

//! The tiles that a round reads from links and writes to them.
//!
//! A message is a list of tiles wherever they lie, so a tile is copied only if its place will not
//! last. All that a round sends has left before the next round runs.

use std::mem;

use rccl_device::link::{Span, Tag};
use rccl_plan::{Direction, Fault};

use crate::links::Links;

const CACHE_LINE: usize = 64;

/// Private room for tiles. It keeps what it has once needed.
#[derive(Default)]
struct Tray {
    slots: Vec<Vec<u8>>,
    used: usize,
}

impl Tray {
    fn take(&mut self, bytes: usize) -> usize {
        if self.used == self.slots.len() {
            self.slots.push(Vec::new());
        }
        let slot = &mut self.slots[self.used];
        if slot.len() < bytes + CACHE_LINE {
            *slot = vec![0; bytes + CACHE_LINE];
        }
        self.used += 1;
        (slot.as_mut_ptr() as usize).next_multiple_of(CACHE_LINE)
    }
}

pub(crate) struct Mail {
    /// First, so that it lets go of the trays before they are freed.
    pub(crate) links: Links,
    outbox: Tray,
    inbox: Tray,
    /// The inbox of the round before, from which tiles may still be being passed on.
    earlier_inbox: Tray,
    /// With their peers, in the order of the steps.
    outgoing: Vec<(usize, Span)>,
    incoming: Vec<(usize, Span)>,
    /// The addresses of the round's incoming tiles that no step has taken yet, last first.
    arrivals: Vec<usize>,
    parts: Vec<Span>,
}

impl Mail {
    pub(crate) fn new(links: Links) -> Self {
        let (outbox, inbox, earlier_inbox) = Default::default();
        let (outgoing, incoming, arrivals, parts) = Default::default();
        Self { links, outbox, inbox, earlier_inbox, outgoing, incoming, arrivals, parts }
    }

    /// The address of the round's next tile from a link.
    pub(crate) fn next_arrival(&mut self) -> usize {
        self.arrivals.pop().expect("every link that a step reads has been expected")
    }

    /// Room for a tile that is about to be sent.
    pub(crate) fn room_to_send(&mut self, bytes: usize) -> usize {
        self.outbox.take(bytes)
    }

    /// Adds a tile, which may be empty, to this round's message to `peer`.
    pub(crate) fn send(&mut self, peer: usize, tile: Span) {
        self.outgoing.push((peer, tile));
    }

    /// Adds a tile to the next round's message from `peer`. It lands at `home` if that is free.
    pub(crate) fn expect(&mut self, peer: usize, bytes: usize, home: Option<usize>) {
        let is_free = |&home: &usize| {
            let mut lent = self.outgoing.iter().map(|(_, tile)| tile);
            lent.all(|tile| tile.address + tile.bytes <= home || home + bytes <= tile.address)
        };
        let address = home.filter(is_free).unwrap_or_else(|| self.earlier_inbox.take(bytes));
        self.incoming.push((peer, Span { address, bytes }));
    }

    /// Makes sure that there is a message from `peer` for the next round.
    pub(crate) fn expect_greeting(&mut self, peer: usize) {
        self.incoming.push((peer, Span { address: 0, bytes: 0 }));
    }

    /// Ends a round, and starts its messages.
    ///
    /// # Safety
    /// The links are idle, and the tiles stay as they are until they are so again or have hung up.
    pub(crate) unsafe fn dispatch(&mut self, tag: Tag) -> Result<(), Fault> {
        mem::swap(&mut self.inbox, &mut self.earlier_inbox);
        (self.outbox.used, self.earlier_inbox.used) = (0, 0);
        let tiles = self.incoming.iter().rev().filter(|(_, tile)| tile.bytes > 0);
        self.arrivals.extend(tiles.map(|(_, tile)| tile.address));

        let sides =
            [(Direction::Send, &mut self.outgoing), (Direction::Receive, &mut self.incoming)];
        for (direction, tiles) in sides {
            tiles.sort_by_key(|&(peer, _)| peer);
            for message in tiles.chunk_by(|a, b| a.0 == b.0) {
                self.parts.clear();
                for &(_, tile) in message {
                    match self.parts.last_mut() {
                        Some(last) if last.address + last.bytes == tile.address => {
                            last.bytes += tile.bytes;
                        }
                        _ => self.parts.push(tile),
                    }
                }
                // SAFETY: the caller's contract.
                unsafe { self.links.post(direction, message[0].0, tag, &self.parts)? };
            }
            tiles.clear();
        }
        Ok(())
    }
}

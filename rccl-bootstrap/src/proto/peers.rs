//! A rank's links to other ranks: making them, and noticing how they end.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;

use super::ledger::News;
use super::links::Links;
use super::uplink::backoff;
use super::wire::{Frame, Message};
use super::{End, Key, LinkId, Slot, Table, Time};

/// Of two ranks that both want a link the lower dials. The higher waits this long before it dials
/// too, which is how it finds out if the lower is dead.
const DEFERENCE: Duration = Duration::from_millis(250);
/// The heartbeat limit in beats. Silence is counted in beats and not in time, so a rank that was
/// itself stopped blames nobody for it.
const BEATS: u32 = 8;
/// Keeps a frame of news far below the limit.
const NEWS_PER_FRAME: usize = 1024;

#[derive(Default)]
struct Peer {
    /// Greeted. There are two if both sides dialled; the first carries everything.
    links: Vec<LinkId>,
    dialing: Option<LinkId>,
    dial_at: Option<Time>,
    wanted_since: Time,
    quiet_beats: u32,
    /// How much of the ledger it has.
    told: usize,
}

impl Peer {
    fn all_links(&self) -> impl Iterator<Item = LinkId> {
        self.links.iter().copied().chain(self.dialing)
    }
}

/// What the end of a link says about the peer.
pub(super) enum Finding {
    /// It hung up.
    Closed,
    /// The network gave up on it.
    Silent,
    /// It takes no calls.
    Absent,
    /// Nothing: this process could not call it.
    NotCalled(String),
}

pub(super) struct Peers {
    rank: usize,
    slot: Slot,
    key: Key,
    peers: BTreeMap<usize, Peer>,
    ranks: BTreeMap<LinkId, usize>,
    beat: Duration,
    next_beat: Time,
}

impl Peers {
    pub(super) fn new(rank: usize, slot: Slot, key: Key, limit: Duration, links: &Links) -> Self {
        let beat = (limit / BEATS).max(Duration::from_millis(1));
        let (peers, ranks) = Default::default();
        Self { rank, slot, key, peers, ranks, beat, next_beat: links.after(beat) }
    }

    /// Sees to a link to `rank`, which wants one too.
    pub(super) fn expect(&mut self, rank: usize, links: &Links) {
        self.want(rank, if self.rank < rank { Duration::ZERO } else { DEFERENCE }, links);
    }

    /// Sees to a link to `rank`, dialling after `pause` if there is none by then.
    pub(super) fn want(&mut self, rank: usize, pause: Duration, links: &Links) {
        self.peers.entry(rank).or_insert_with(|| Peer {
            dial_at: Some(links.after(pause)),
            wanted_since: links.now,
            ..Peer::default()
        });
    }

    pub(super) fn link(&self, rank: usize) -> Option<LinkId> {
        self.peers.get(&rank)?.links.first().copied()
    }

    pub(super) fn contains(&self, rank: usize) -> bool {
        self.peers.contains_key(&rank)
    }

    pub(super) fn all(&self) -> Vec<usize> {
        self.peers.keys().copied().collect()
    }

    pub(super) fn send(&self, rank: usize, frame: impl Into<Frame>, links: &mut Links) {
        if let Some(link) = self.link(rank) {
            links.send(link, frame);
        }
    }

    /// Sends `rank` the part of `log` that it lacks.
    pub(super) fn tell(&mut self, rank: usize, log: &[News], links: &mut Links) {
        if let Some(peer) = self.peers.get_mut(&rank)
            && let Some(&link) = peer.links.first()
        {
            for batch in log[peer.told..].chunks(NEWS_PER_FRAME) {
                links.send(link, Message::News(batch.to_vec()));
            }
            peer.told = log.len();
        }
    }

    /// Spares `rank` the ledger's entry number `entry`, which came from it.
    pub(super) fn heard_from(&mut self, rank: usize, entry: usize) {
        if let Some(peer) = self.peers.get_mut(&rank).filter(|peer| peer.told == entry) {
            peer.told += 1;
        }
    }

    /// Hangs up on `rank`. Every link carries `why`, since it may see any of them end first.
    pub(super) fn dismiss(&mut self, rank: usize, why: &[News], links: &mut Links) {
        for link in self.peers.remove(&rank).iter().flat_map(Peer::all_links) {
            self.ranks.remove(&link);
            links.send(link, Message::News(why.to_vec()));
            links.close(link);
        }
    }

    pub(super) fn handle_greet(&mut self, link: LinkId, rank: usize, links: &mut Links) {
        let peer = self.peers.entry(rank).or_default();
        if peer.dialing.take_if(|dialing| *dialing == link).is_none() {
            links.send(link, Message::Greet { rank: self.rank });
        }
        peer.links.push(link);
        (peer.dial_at, peer.quiet_beats) = (None, 0);
        self.ranks.insert(link, rank);
    }

    /// Notes a sign of life, and says whose.
    pub(super) fn handle_frame(&mut self, link: LinkId) -> Option<usize> {
        let rank = *self.ranks.get(&link)?;
        self.peers.get_mut(&rank)?.quiet_beats = 0;
        Some(rank)
    }

    pub(super) fn handle_end(
        &mut self,
        link: LinkId,
        end: End,
        links: &Links,
    ) -> Option<(usize, Finding)> {
        let rank = self.ranks.remove(&link)?;
        let peer = self.peers.get_mut(&rank)?;
        let greeted = peer.dialing.take_if(|dialing| *dialing == link).is_none();
        peer.links.retain(|&other| other != link);
        let finding = match end {
            // Its other link has more to say, or ends next.
            _ if !peer.links.is_empty() => return None,
            End::Unreachable(_) if greeted => Finding::Silent,
            _ if greeted => Finding::Closed,
            End::Refused | End::Unknown => Finding::Absent,
            End::Closed | End::Unreachable(_) | End::Failed(_) => {
                peer.dial_at = Some(links.after(backoff(links.now - peer.wanted_since)));
                let End::Failed(why) = end else { return None };
                peer.quiet_beats = 0;
                Finding::NotCalled(why)
            }
        };
        Some((rank, finding))
    }

    /// Makes the calls that are due. Those to `heirs` carry the table.
    pub(super) fn dial(&mut self, table: &Table, heirs: &[usize], links: &mut Links) {
        for (&rank, peer) in &mut self.peers {
            if peer.dial_at.take_if(|at| *at <= links.now).is_some()
                && let Some(record) = table.get(rank)
            {
                let link = links.dial(self.slot, record.endpoint, record.slot, &self.key);
                let body = if heirs.contains(&rank) { table.0.clone() } else { Bytes::new() };
                links.send(link, Message::Greet { rank: self.rank }.with(body));
                peer.dialing = Some(link);
                self.ranks.insert(link, rank);
            }
        }
    }

    /// If a beat is due, pings the peers and gives those that have been silent past the limit.
    pub(super) fn beat(&mut self, links: &mut Links) -> Vec<usize> {
        let mut silent = Vec::new();
        if self.next_beat <= links.now {
            self.next_beat = links.after(self.beat);
            for (&rank, peer) in &mut self.peers {
                peer.quiet_beats += 1;
                match peer.links.first() {
                    // The first beat is only partly silence, and the second sends the first ping.
                    _ if peer.quiet_beats > BEATS + 1 => silent.push(rank),
                    Some(&link) if peer.quiet_beats > 1 => links.send(link, Message::Ping),
                    _ => {}
                }
            }
        }
        silent
    }

    pub(super) fn next_timeout(&self) -> Time {
        self.peers.values().filter_map(|peer| peer.dial_at).fold(self.next_beat, Time::min)
    }
}

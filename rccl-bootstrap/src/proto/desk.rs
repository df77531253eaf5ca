//! The desk behind a unique id: it collects the ranks' records and hands out the table.
//!
//! With several ids, each desk takes a share of the ranks and relays them to the first.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Bytes;

use super::links::{Input, Links};
use super::uplink::Uplink;
use super::vigil::MAX_NAMED;
use super::wire::{Frame, Join, Message, Verdict};
use super::{Key, LinkId, Record, Slot, Table, Ticket, Time, name_ranks};
use crate::{MAX_RANKS, payload_limit};

/// A desk keeps links open to at most this many ranks, and in a job no larger sends the table to
/// each. A larger share is noted and hung up on, and a larger job's table goes down the tree.
pub(super) const MAX_HELD: usize = 128;
/// How long a failed desk stays, to give latecomers the reason.
const LINGER: Duration = Duration::from_secs(60);

/// How often a rank that was hung up on asks for news: at most 2,000 calls a second in all.
pub(super) fn asking_interval(share: usize) -> Duration {
    Duration::from_micros(500 * share as u64).max(Duration::from_secs(1))
}

/// Who is at the other end of a link that is kept open.
#[derive(Clone, Copy, PartialEq)]
enum Guest {
    Rank(usize),
    /// Another desk, known by one of its ranks.
    Relay(usize),
}

#[derive(Default)]
pub(super) struct Desk {
    size: usize,
    share: usize,
    timeout: Duration,
    roster: BTreeMap<usize, Record>,
    guests: BTreeMap<LinkId, Guest>,
    uplink: Option<Uplink>,
    expired: bool,
    verdict: Option<Verdict>,
    /// The ranks that have had the verdict.
    told: BTreeSet<Slot>,
    /// When no rank can still be waiting. An id that nobody has used stays good.
    closes_at: Option<Time>,
    done: bool,
    /// Some of the ranks that have not come, and when that list is out of date.
    missing: (Vec<usize>, Time),
    /// The ranks' numbers in the session that theirs derives from, if those differ.
    pub(super) in_parent: Option<Vec<usize>>,
}

impl Desk {
    pub(super) fn is_done(&self) -> bool {
        self.done
    }

    pub(super) fn is_unused(&self) -> bool {
        self.closes_at.is_none()
    }

    pub(super) fn handle_input(
        &mut self,
        key: &Key,
        link: LinkId,
        input: Input,
        links: &mut Links,
    ) {
        let uplink = self.uplink.as_mut().filter(|uplink| uplink.link == Some(link));
        match (input, uplink) {
            (Input::Frame(Frame { message: Message::Join(join), .. }), None) => {
                self.handle_join(key, link, *join, links);
            }
            (Input::Frame(Frame { message: Message::Failed(verdict), .. }), _) => {
                self.fail(verdict, links);
            }
            (Input::Frame(Frame { message: Message::Complete, body, .. }), Some(_)) => {
                self.complete(body, links);
            }
            (Input::Frame(Frame { message: Message::Complete, .. }), None) => {
                self.guests.remove(&link);
            }
            (Input::Frame(Frame { message: Message::WhoIsMissing, .. }), None) => {
                self.update_missing(links);
                links.send(link, Message::Missing(self.missing.0.clone()));
            }
            (Input::Frame(Frame { message: Message::Missing(ranks), .. }), Some(_)) => {
                self.missing.0 = ranks;
            }
            (Input::Frame(_), _) => {}
            (Input::Ended(end), Some(uplink)) => {
                if let Err(error) = uplink.handle_end(end, links) {
                    self.fail(Verdict::Remote(error.to_string()), links);
                }
            }
            (Input::Ended(_), None) => {
                let text = match self.guests.get(&link) {
                    Some(&Guest::Rank(rank)) => {
                        format!("{} ({}) left during init", self.name([rank]), self.roster[&rank])
                    }
                    Some(Guest::Relay(rank)) => {
                        format!("the process that made rank {rank}'s unique id ended during init")
                    }
                    None => return,
                };
                self.fail(Verdict::Remote(text), links);
            }
        }
    }

    /// Does what has become due.
    pub(super) fn advance(&mut self, slot: Slot, links: &mut Links) {
        if self.uplink.as_mut().and_then(|uplink| uplink.poll_dial(slot, links)).is_some() {
            self.relay(self.roster.clone().into_iter().collect(), links);
        }
        self.done |= self.closes_at.is_some_and(|at| at <= links.now);
    }

    pub(super) fn next_timeout(&self) -> Option<Time> {
        self.closes_at.into_iter().chain(self.uplink.as_ref().and_then(|up| up.dial_at)).min()
    }

    pub(super) fn fail(&mut self, verdict: Verdict, links: &mut Links) {
        if self.verdict.is_some() {
            return;
        }
        for (link, guest) in std::mem::take(&mut self.guests) {
            dismiss(link, Message::Failed(verdict.clone()), links);
            if let Guest::Rank(rank) = guest {
                self.told.insert(self.roster[&rank].slot);
            }
        }
        if let Some(link) = self.uplink.take().and_then(|uplink| uplink.link) {
            dismiss(link, Message::Failed(verdict.clone()), links);
        }
        self.verdict = Some(verdict);
        self.linger(self.timeout.min(LINGER), links);
    }

    fn handle_join(&mut self, key: &Key, link: LinkId, join: Join, links: &mut Links) {
        if self.is_unused() {
            self.size = join.size;
            self.uplink = join
                .referral
                .map(|first| Uplink::new(Ticket { key: key.mask(first.key), ..first }, links.now));
        }
        self.share = self.share.max(join.share.unwrap_or(0)).min(MAX_RANKS);
        self.timeout = self.timeout.max(join.timeout);
        if let Err(text) = self.check(&join) {
            self.fail(Verdict::Mismatch(text), links);
        }
        if let Some(verdict) = &self.verdict {
            dismiss(link, Message::Failed(verdict.clone()), links);
            self.told.extend(join.entries.iter().map(|(_, record)| record.slot));
            return self.linger(self.timeout.min(LINGER), links);
        }

        match (join.entries.first(), join.share) {
            (Some(&(rank, _)), None) => drop(self.guests.insert(link, Guest::Relay(rank))),
            (Some(&(rank, _)), Some(share)) if share <= MAX_HELD || rank == 0 || join.expired => {
                self.guests.insert(link, Guest::Rank(rank));
            }
            (Some(_), Some(_)) => dismiss(link, Message::Noted, links),
            (None, _) => {}
        }
        let mut fresh = join.entries;
        fresh.retain(|(rank, record)| self.roster.insert(*rank, record.clone()).is_none());
        self.expired |= join.expired;
        self.linger(self.timeout.saturating_add(LINGER), links);

        if self.uplink.is_some() {
            self.relay(fresh, links);
        } else if self.roster.len() == self.size {
            self.complete(Table::new(self.roster.values()).0, links);
        } else if self.expired {
            let absent = match self.name(self.absent()) {
                names if self.in_parent.is_some() => names,
                names => format!("{names} of {}", self.size),
            };
            let text =
                format!("{absent} did not come to init within {:?} (RCCL_TIMEOUT)", join.timeout);
            self.fail(Verdict::Timeout(text), links);
        }
    }

    fn absent(&self) -> impl Iterator<Item = usize> {
        (0..self.size).filter(|rank| !self.roster.contains_key(rank))
    }

    /// Only the first desk knows. The larger the job, the longer its answer serves.
    fn update_missing(&mut self, links: &mut Links) {
        if self.missing.1 > links.now {
            return;
        }
        self.missing.1 = links.after(asking_interval(self.size) / 25);
        match &self.uplink {
            Some(up) => up.link.into_iter().for_each(|up| links.send(up, Message::WhoIsMissing)),
            None => self.missing.0 = self.absent().take(MAX_NAMED).collect(),
        }
    }

    /// Names ranks by the numbers that they have now: those of a new session mean nothing yet.
    pub(super) fn name(&self, ranks: impl IntoIterator<Item = usize>) -> String {
        let Some(in_parent) = &self.in_parent else { return name_ranks(ranks) };
        let ranks = ranks.into_iter().filter_map(|rank| in_parent.get(rank).copied());
        format!("{} of the parent communicator", name_ranks(BTreeSet::from_iter(ranks)))
    }

    fn check(&self, join: &Join) -> Result<(), String> {
        let size = join.size;
        for (rank, record) in &join.entries {
            if size > MAX_RANKS || *rank >= size || record.card.len() > payload_limit(size) {
                return Err(format!("rank {rank} of {size} ({record}) is outside the limits"));
            }
            if let Some((first, its)) = self.roster.first_key_value()
                && size != self.size
            {
                return Err(format!(
                    "rank {rank} ({record}) states a size of {size}, but rank {first} ({its}) \
                     states {}; all ranks must pass the same size",
                    self.size
                ));
            }
            if let Some(other) = self.roster.get(rank).filter(|other| *other != record) {
                return Err(format!(
                    "rank {rank} came twice: as {other} and as {record}; \
                     each rank needs a number of its own"
                ));
            }
        }
        Ok(())
    }

    fn relay(&self, entries: Vec<(usize, Record)>, links: &mut Links) {
        let Self { size, timeout, expired, .. } = *self;
        if let Some(link) = self.uplink.as_ref().and_then(|uplink| uplink.link) {
            let join = Join { size, share: None, entries, referral: None, timeout, expired };
            links.send(link, Message::Join(Box::new(join)));
        }
    }

    pub(super) fn complete(&mut self, table: Bytes, links: &mut Links) {
        for (&link, &guest) in &self.guests {
            let direct = self.size <= MAX_HELD || guest == Guest::Rank(0);
            links.send(
                link,
                Message::Complete.with(if direct { table.clone() } else { Bytes::new() }),
            );
        }
        self.done = true;
    }

    /// Stays for `time`, and then for as long as it takes those who were hung up on to ask again.
    fn linger(&mut self, time: Duration, links: &Links) {
        self.closes_at = Some(links.after(time.saturating_add(2 * asking_interval(self.share))));
        self.done |= self.verdict.is_some() && self.told.len() >= self.size;
    }
}

fn dismiss(link: LinkId, last_word: Message, links: &mut Links) {
    links.send(link, last_word);
    links.close(link);
}

//! One rank of one session: it joins, links to its neighbours, and then keeps watch with them.

use std::collections::BTreeSet;
use std::slice;
use std::time::Duration;

use bytes::Bytes;

use super::desk::MAX_HELD;
use super::gather::Gather;
use super::joiner::Joiner;
use super::ledger::{Fate, Ledger, News};
use super::links::{Input, Links};
use super::mailbox::{Kind, Mailbox};
use super::peers::{Finding, Peers};
use super::tree::{Place, siblings};
use super::vigil::Vigil;
use super::wire::{Frame, Message};
use super::{Descriptors, LinkId, Plan, Table, Time, name_ranks};
use crate::{Error, Event, MAX_NOTE, Missing, Parcel, Result};

/// A call that needs other ranks.
enum Call {
    Gather,
    Exchange(Vec<usize>),
}

pub(crate) struct Rank {
    rank: usize,
    size: usize,
    timeout: Duration,
    /// Until the table comes.
    joiner: Option<Box<Joiner>>,
    table: Option<Table>,
    /// Init is over when every first neighbour has greeted this rank. So a rank that got through
    /// init has a link to each of them for its goodbye.
    unmet: BTreeSet<usize>,
    meet_by: Option<Time>,
    formed: bool,
    /// The first loss or fault. Nothing collective can be relied on afterwards.
    failure: Option<Error>,
    /// The fewest gathers that a rank saw through before its goodbye, and that rank.
    first_leaver: Option<(u64, usize)>,
    /// In the tree of the ranks still present.
    place: Place,
    peers: Peers,
    ledger: Ledger,
    /// How much of the ledger has gone out as events.
    reported: usize,
    gather: Gather,
    mailbox: Mailbox,
    /// Until it has an outcome.
    call: Option<(Call, Vigil)>,
}

impl Rank {
    pub(super) fn new(plan: Plan<'_>, links: &Links) -> Self {
        let Plan { rank, size, timeout, heartbeat_limit, .. } = plan;
        let place = Place::of(rank, size, |_| true);
        Self {
            rank,
            size,
            timeout,
            table: None,
            unmet: place.neighbours().chain(siblings(rank, size)).collect(),
            meet_by: None,
            formed: false,
            failure: None,
            first_leaver: None,
            place,
            peers: Peers::new(rank, plan.record.slot, plan.tickets[0].key, heartbeat_limit, links),
            ledger: Ledger::default(),
            reported: 0,
            gather: Gather::new(rank, size),
            mailbox: Mailbox::default(),
            call: None,
            joiner: Some(Box::new(Joiner::new(plan, links))),
        }
    }

    /// The outcome of init, once there is one.
    pub(crate) fn poll_table(&self) -> Option<Result<Table>> {
        if self.formed { self.table.clone().map(Ok) } else { self.failure.clone().map(Err) }
    }

    /// The outcome of the gather that was started last, once there is one.
    pub(crate) fn poll_gather(&mut self) -> Option<Result<Bytes>> {
        if let Some(whole) = self.gather.result.take() {
            return Some(Ok(whole));
        }
        let leaver = self.first_leaver.filter(|&(gathers, _)| gathers <= self.gather.finished);
        let error = self.failure.clone().or(leaver.map(|(_, rank)| self.has_left(rank)))?;
        self.call = None;
        Some(Err(error))
    }

    /// The outcome of an exchange with `peers`, once there is one.
    pub(crate) fn poll_exchange(&mut self, peers: &[usize]) -> Option<Result<Vec<Result<Parcel>>>> {
        let awaited: Vec<usize> = peers.iter().copied().filter(|&p| !self.mailbox.has(p)).collect();
        if awaited.is_empty() {
            return Some(Ok(peers.iter().filter_map(|&peer| self.mailbox.take(peer)).collect()));
        }
        // News of a goodbye can overtake a parcel; the end of the link cannot.
        if let Some(&gone) = awaited.iter().find(|&&peer| !self.peers.contains(peer)) {
            self.failure.get_or_insert(self.has_left(gone));
        }
        self.failure.clone().map(Err)
    }

    /// Who keeps this rank waiting, if it waits.
    pub(super) fn missing(&self, now: Time) -> Option<Missing> {
        let (ranks, since) = match (&self.joiner, self.meet_by, &self.call) {
            _ if self.failure.is_some() => return None,
            (Some(joiner), ..) => joiner.missing(),
            (_, Some(at), _) => {
                (self.unmet.iter().copied().collect(), at.saturating_sub(self.timeout))
            }
            (.., Some((_, vigil))) => (vigil.behind(&self.awaited()), vigil.since),
            _ => return None,
        };
        Some(Missing { ranks, waited: now.saturating_sub(since) })
    }

    pub(super) fn start_gather(&mut self, bytes: &[u8], links: &mut Links) {
        if self.failure.is_none() {
            self.call = Some((Call::Gather, Vigil::new(links.now)));
            self.gather.contribute(bytes, &self.peers, links);
        }
    }

    pub(super) fn start_exchange(
        &mut self,
        to: &[usize],
        bytes: Bytes,
        fds: Descriptors,
        links: &Links,
    ) {
        self.call = Some((Call::Exchange(to.to_vec()), Vigil::new(links.now)));
        for &peer in to {
            if peer == self.rank {
                self.mailbox.deliver(peer, Ok(Parcel { bytes: bytes.to_vec(), fds: fds.clone() }));
            } else if self.ledger.is_present(peer) {
                self.peers.expect(peer, links);
                self.mailbox.post(peer, Kind::Parcel, bytes.clone(), fds.clone());
            }
        }
    }

    pub(super) fn post(&mut self, to: &[usize], bytes: Bytes, fds: Descriptors, links: &Links) {
        for &peer in to.iter().filter(|&&peer| self.ledger.is_present(peer)) {
            self.peers.want(peer, Duration::ZERO, links);
            self.mailbox.post(peer, Kind::Letter, bytes.clone(), fds.clone());
        }
    }

    pub(crate) fn take_letters(&mut self) -> Vec<(usize, Parcel)> {
        self.mailbox.take_letters()
    }

    pub(super) fn report_fault(&mut self, text: &str, links: &mut Links) {
        let end = (0..=text.len().min(MAX_NOTE)).rfind(|&end| text.is_char_boundary(end));
        self.witness(self.rank, Fate::Fault(text[..end.unwrap_or(0)].into()), links);
    }

    pub(super) fn revoke(&mut self, links: &mut Links) {
        self.witness(self.rank, Fate::Revoked, links);
    }

    pub(super) fn leave(mut self, payload: Vec<u8>, links: &mut Links) {
        let fate = if self.formed {
            Fate::Goodbye { gathers: self.gather.finished, payload }
        } else {
            // If it leaves because of another, that one is to be named first.
            self.tell(self.peers.all(), links);
            Fate::LeftDuringInit
        };
        // Its fault is repeated, or the goodbye could overtake it on a second link.
        let own = self.ledger.log().iter().filter(|news| news.rank == self.rank).cloned();
        let last_words: Vec<_> = own.chain([News { rank: self.rank, fate }]).collect();
        self.dismiss_all(&last_words, links);
    }

    /// While the table is still to come: a rank of the session is known to be gone.
    pub(super) fn doom(&mut self, error: Error, links: &Links) {
        if let Some(joiner) = &mut self.joiner {
            joiner.doom(error, links);
        }
    }

    pub(super) fn is_joining(&self) -> bool {
        self.joiner.is_some()
    }

    pub(super) fn has_table(&self) -> bool {
        self.table.is_some()
    }

    /// Says how `rank` went, if it has.
    pub(super) fn departure(&self, rank: usize) -> Option<Error> {
        let news = News { rank, fate: self.ledger.fate(rank)?.clone() };
        Some(self.error_of(&news).unwrap_or_else(|| self.has_left(rank)))
    }

    pub(super) fn handle_input(&mut self, link: LinkId, input: Input, links: &mut Links) {
        if let Some(joiner) = self.joiner.as_mut().filter(|joiner| joiner.owns(link)) {
            return match joiner.handle_input(input, links) {
                Ok(Some(table)) => self.handle_table(table, links),
                Ok(None) => {}
                Err(error) => self.fail(error, links),
            };
        }
        match input {
            Input::Frame(frame) => self.handle_frame(link, frame, links),
            Input::Ended(end) => {
                if let Some((peer, finding)) = self.peers.handle_end(link, end, links) {
                    self.handle_finding(peer, finding, links);
                }
            }
        }
    }

    /// Does what has become due or possible.
    pub(super) fn advance(&mut self, links: &mut Links) {
        if let Some(Err(error)) = self.joiner.as_mut().map(|joiner| joiner.advance(links)) {
            self.fail(error, links);
        }
        for peer in self.peers.beat(links) {
            self.handle_finding(peer, Finding::Silent, links);
        }
        let Some(table) = &self.table else { return };
        let inherit = self.size > MAX_HELD && !self.formed;
        self.peers.dial(table, if inherit { &self.gather.place.children } else { &[] }, links);
        self.mailbox.send(&self.peers, links);
        if self.unmet.is_empty() {
            self.formed |= self.failure.is_none();
            self.meet_by = None;
        } else if self.meet_by.take_if(|at| *at <= links.now).is_some() {
            let (unmet, timeout) = (name_ranks(self.unmet.iter().copied()), self.timeout);
            let text = format!(
                "{unmet} came to init but did not answer rank {} within {timeout:?} \
                 (RCCL_TIMEOUT); check NCCL_SOCKET_IFNAME and firewalls",
                self.rank
            );
            self.fail(Error::Timeout(text), links);
        }
        self.watch_call(links);
    }

    pub(super) fn next_timeout(&self) -> Time {
        let joiner = self.joiner.as_ref().and_then(|joiner| joiner.next_timeout());
        let call = (self.call.as_ref())
            .map(|(_, vigil)| vigil.ask_at.min(vigil.since.saturating_add(self.timeout)));
        joiner
            .into_iter()
            .chain(self.meet_by)
            .chain(call)
            .fold(self.peers.next_timeout(), Time::min)
    }

    pub(super) fn poll_event(&mut self) -> Option<Event> {
        if let Some(rank) = self.mailbox.announce() {
            return Some(Event::Letter { rank });
        }
        loop {
            let news = self.ledger.log().get(self.reported)?;
            self.reported += 1;
            if news.rank != self.rank || !matches!(news.fate, Fate::Fault(_) | Fate::Revoked) {
                return Some(news.clone().into());
            }
        }
    }

    /// The ranks from which the call still needs a message.
    fn awaited(&self) -> Vec<usize> {
        match &self.call {
            Some((Call::Gather, _)) => self.gather.awaited(),
            Some((Call::Exchange(peers), _)) => {
                peers.iter().copied().filter(|&peer| !self.mailbox.has(peer)).collect()
            }
            None => Vec::new(),
        }
    }

    /// Heartbeats go on while a rank's own thread is stuck, so a call needs a deadline too.
    fn watch_call(&mut self, links: &mut Links) {
        let awaited = self.awaited();
        self.call.take_if(|_| awaited.is_empty() || self.failure.is_some());
        let Some((_, vigil)) = &mut self.call else { return };
        if links.now - vigil.since >= self.timeout {
            let missing = vigil.behind(&awaited);
            let names = match missing[..] {
                [rank] => self.name(rank),
                _ => name_ranks(missing),
            };
            let text = format!(
                "{names} met the others but did not go on within {:?} (RCCL_TIMEOUT); \
                 look for a thread that is stuck there, as in a driver call",
                self.timeout
            );
            self.call = None;
            self.fail(Error::Timeout(text), links);
        } else if vigil.poll_ask(links.now) {
            awaited.iter().for_each(|&peer| self.peers.send(peer, Message::WhoIsMissing, links));
        }
    }

    fn handle_table(&mut self, table: Table, links: &mut Links) {
        let Some(joiner) = self.joiner.take() else { return };
        joiner.finish(links);
        self.table = Some(table);
        self.meet_by = Some(links.after(self.timeout));
        for &peer in &self.unmet {
            self.peers.expect(peer, links);
        }
        self.repair(links);
    }

    fn handle_frame(&mut self, link: LinkId, frame: Frame, links: &mut Links) {
        let Frame { message, body, fds } = frame;
        match (message, self.peers.handle_frame(link)) {
            (Message::Greet { rank }, _) if rank < self.size => {
                self.peers.handle_greet(link, rank, links);
                self.unmet.remove(&rank);
                if !body.is_empty() {
                    self.handle_table(Table(body), links);
                }
                self.tell([rank], links);
            }
            (Message::News(batch), Some(peer)) => self.learn(batch, Some(peer), links),
            (Message::Ping, Some(_)) => links.send(link, Message::Pong),
            (Message::WhoIsMissing, Some(_)) => {
                let missing = self.missing(links.now).map(|missing| missing.ranks);
                links.send(link, Message::Missing(missing.unwrap_or(vec![self.rank])));
            }
            (Message::Missing(ranks), Some(peer)) => {
                if let Some((_, vigil)) = &mut self.call {
                    vigil.hear(peer, ranks);
                }
            }
            (Message::Part, Some(peer)) => self.gather.handle_part(peer, body, &self.peers, links),
            (Message::Whole, Some(_)) => self.gather.handle_whole(body, &self.peers, links),
            (Message::Parcel { fds: sent, passes }, Some(peer)) => {
                let passes = passes && links.passes_descriptors(link);
                self.mailbox.receive(peer, Parcel { bytes: body.into(), fds }, sent, passes);
            }
            (Message::Letter { .. }, Some(peer)) => {
                self.mailbox.letters.push((peer, Parcel { bytes: body.into(), fds }));
            }
            _ => {}
        }
    }

    fn handle_finding(&mut self, peer: usize, finding: Finding, links: &mut Links) {
        let fate = match finding {
            Finding::Closed => Fate::Died,
            Finding::Silent => Fate::Silent,
            Finding::Absent if self.unmet.contains(&peer) => Fate::LeftDuringInit,
            Finding::Absent => Fate::Vanished,
            Finding::NotCalled(why) => {
                if self.unmet.contains(&peer) || self.mailbox.is_waiting_to_send(peer) {
                    let text = format!("cannot connect to {}: {why}", self.name(peer));
                    self.fail(Error::System(text), links);
                }
                return;
            }
        };
        // It may be known to have said goodbye; then this is only the end of its link.
        self.witness(peer, fate.clone(), links);
        self.peers.dismiss(peer, &[News { rank: peer, fate }], links);
    }

    /// This rank cannot go on, for a reason that the others may not know.
    fn fail(&mut self, error: Error, links: &mut Links) {
        if let Some(joiner) = self.joiner.take() {
            joiner.abandon(&error, links);
        }
        if self.failure.is_none() {
            let text = error.to_string();
            self.failure = Some(error);
            self.report_fault(&text, links);
        }
    }

    fn witness(&mut self, rank: usize, fate: Fate, links: &mut Links) {
        self.learn(vec![News { rank, fate }], None, links);
    }

    /// Takes in news and passes it on: along the tree, or to all peers if this rank is its source.
    fn learn(&mut self, batch: Vec<News>, from: Option<usize>, links: &mut Links) {
        let known = self.ledger.log().len();
        for news in batch {
            let entry = self.ledger.log().len();
            if news.rank < self.size && self.ledger.record(&news) {
                if let Some(from) = from {
                    self.peers.heard_from(from, entry);
                }
                self.act_on(&news, links);
            }
        }
        if self.ledger.log().len() > known {
            if self.place.neighbours().any(|peer| !self.ledger.is_present(peer)) {
                self.repair(links);
            }
            let audience =
                from.map_or_else(|| self.peers.all(), |_| self.place.neighbours().collect());
            self.tell(audience, links);
        }
    }

    fn act_on(&mut self, news: &News, links: &mut Links) {
        if let Some(error) = self.error_of(news) {
            self.failure.get_or_insert(error.clone());
            self.fail(error, links);
        }
        match news.fate {
            Fate::Goodbye { gathers, .. } => {
                let leaver = (gathers, news.rank);
                self.first_leaver = Some(self.first_leaver.map_or(leaver, |l| l.min(leaver)));
            }
            Fate::Fault(_) | Fate::Revoked | Fate::Vanished => {}
            // The others have given up on this rank, and it must not blame them for hanging up.
            _ if news.rank == self.rank => self.dismiss_all(slice::from_ref(news), links),
            // What a dead rank wrote is still to be read, but a silent one's link would never end.
            Fate::Silent => self.peers.dismiss(news.rank, slice::from_ref(news), links),
            Fate::Died | Fate::LeftDuringInit => {}
        }
    }

    /// Takes this rank's place in the tree of the ranks still present.
    fn repair(&mut self, links: &Links) {
        if self.table.is_none() || !self.ledger.is_present(self.rank) {
            return;
        }
        self.place = Place::of(self.rank, self.size, |rank| self.ledger.is_present(rank));
        for peer in self.place.neighbours() {
            // It may not know yet that it needs this link.
            self.peers.want(peer, Duration::ZERO, links);
        }
    }

    fn tell(&mut self, audience: impl IntoIterator<Item = usize>, links: &mut Links) {
        for peer in audience {
            self.peers.tell(peer, self.ledger.log(), links);
        }
    }

    fn dismiss_all(&mut self, why: &[News], links: &mut Links) {
        for peer in self.peers.all() {
            self.peers.dismiss(peer, why, links);
        }
    }

    fn error_of(&self, news: &News) -> Option<Error> {
        let text = match Event::from(news.clone()) {
            Event::Lost { rank, cause } => format!("{} was lost: {cause}", self.name(rank)),
            Event::Fault { rank, text } => format!("{} failed: {text}", self.name(rank)),
            Event::Revoked { rank } => format!("{} revoked its communicator", self.name(rank)),
            Event::Goodbye { .. } | Event::Vanished { .. } | Event::Letter { .. } => return None,
        };
        Some(Error::Remote(text))
    }

    fn has_left(&self, rank: usize) -> Error {
        Error::Remote(format!("{} has left, and this call needs it", self.name(rank)))
    }

    fn name(&self, rank: usize) -> String {
        match self.table.as_ref().and_then(|table| table.get(rank)) {
            Some(record) => format!("rank {rank} ({record})"),
            None => format!("rank {rank}"),
        }
    }
}

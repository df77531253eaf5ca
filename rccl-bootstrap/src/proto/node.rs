//! All the ranks and desks of one process, behind the interface that a driver sees.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;

use super::desk::Desk;
use super::links::Links;
use super::wire::Verdict;
use super::{Action, Chunk, Descriptors, End, Key, LinkId, Origin, Plan, Rank, Record, Slot, Time};
use crate::{Error, Event, Missing};

struct Seat {
    rank: Rank,
    /// The desk that this rank opened, with the rank's number and record.
    desk: Option<(Slot, (usize, Record))>,
    /// While it is joining: the session that it derives from, and its members' ranks there.
    lineage: Option<(Slot, Vec<usize>)>,
}

pub(crate) struct Node {
    id: u64,
    slots_issued: u64,
    links: Links,
    desks: BTreeMap<Slot, (Key, Desk)>,
    seats: BTreeMap<Slot, Box<Seat>>,
    events: VecDeque<(Slot, Event)>,
}

impl Node {
    /// `id` must be random: slots and nonces owe their uniqueness to it.
    pub(crate) fn new(id: u64) -> Self {
        let (desks, seats, events) = Default::default();
        Self { id, slots_issued: 0, links: Links::new(id), desks, seats, events }
    }

    pub(crate) fn id(&self) -> u64 {
        self.id
    }

    /// Sets the time of the calls that follow.
    pub(crate) fn set_time(&mut self, now: Time) {
        self.links.now = now;
    }

    pub(crate) fn issue_slot(&mut self) -> Slot {
        self.slots_issued += 1;
        Slot(self.id.wrapping_add(self.slots_issued))
    }

    pub(crate) fn is_open(&self, slot: Slot) -> bool {
        self.seats.contains_key(&slot) || self.desks.contains_key(&slot)
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.seats.is_empty() && self.desks.is_empty()
    }

    pub(crate) fn open_desk(&mut self, key: Key, host: u64) {
        self.links.open_door(key.desk_slot(), key, host);
        self.desks.insert(key.desk_slot(), (key, Desk::default()));
    }

    pub(crate) fn close_unused_desk(&mut self, slot: Slot) {
        if self.desks.get(&slot).is_some_and(|(_, desk)| desk.is_unused()) {
            self.close_desk(slot);
        }
    }

    /// Seats a rank at its record's slot. The first rank of a share opens the share's desk, unless
    /// that came with an id.
    pub(crate) fn join(&mut self, plan: Plan<'_>) {
        let (slot, host) = (plan.record.slot, plan.record.endpoint.host);
        let (ticket, share) = plan.desk();
        let desk = (ticket.origin != Origin::Generated && plan.rank == share.start).then(|| {
            self.open_desk(ticket.key, host);
            (ticket.key.desk_slot(), (plan.rank, plan.record.clone()))
        });
        self.links.open_door(slot, plan.tickets[0].key, host);
        let rank = Rank::new(plan, &self.links);
        self.seats.insert(slot, Box::new(Seat { rank, desk, lineage: None }));
        self.with_rank(slot, |_, _| ());
    }

    /// Lets the rank at `slot` stop waiting for any of `members` that `parent` knows to be gone.
    pub(crate) fn set_lineage(&mut self, slot: Slot, parent: Slot, members: Vec<usize>) {
        let gone = self.rank(parent).and_then(|p| members.iter().find_map(|&m| p.departure(m)));
        if let Some(seat) = self.seats.get_mut(&slot).filter(|seat| seat.rank.is_joining()) {
            if let Some((_, desk)) = seat.desk.as_ref().and_then(|(at, _)| self.desks.get_mut(at))
                && !members.iter().copied().eq(0..members.len())
            {
                desk.in_parent = Some(members.clone());
            }
            seat.lineage = Some((parent, members));
            if let Some(error) = gone {
                seat.rank.doom(of_parent(&error), &self.links);
            }
        }
    }

    pub(crate) fn rank(&mut self, slot: Slot) -> Option<&mut Rank> {
        self.seats.get_mut(&slot).map(|seat| &mut seat.rank)
    }

    pub(crate) fn missing(&self, slot: Slot) -> Option<Missing> {
        self.seats.get(&slot)?.rank.missing(self.links.now)
    }

    pub(crate) fn start_gather(&mut self, slot: Slot, bytes: &[u8]) {
        self.with_rank(slot, |rank, links| rank.start_gather(bytes, links));
    }

    pub(crate) fn start_exchange(
        &mut self,
        slot: Slot,
        to: &[usize],
        bytes: Bytes,
        fds: Descriptors,
    ) {
        self.with_rank(slot, |rank, links| rank.start_exchange(to, bytes, fds, links));
    }

    pub(crate) fn post(&mut self, slot: Slot, to: &[usize], bytes: Bytes, fds: Descriptors) {
        self.with_rank(slot, |rank, links| rank.post(to, bytes, fds, links));
    }

    pub(crate) fn report_fault(&mut self, slot: Slot, text: &str) {
        self.with_rank(slot, |rank, links| rank.report_fault(text, links));
    }

    pub(crate) fn revoke(&mut self, slot: Slot) {
        self.with_rank(slot, Rank::revoke);
    }

    pub(crate) fn leave(&mut self, slot: Slot, payload: Vec<u8>) {
        let Some(seat) = self.seats.remove(&slot) else { return };
        let all_came = seat.rank.has_table();
        seat.rank.leave(payload, &mut self.links);
        self.links.close_door(slot);
        if let Some((slot, (rank, record))) = seat.desk
            && let Some((_, desk)) = self.desks.get_mut(&slot)
        {
            if all_came {
                // The table came down the tree before this desk had heard from the first.
                desk.complete(Bytes::new(), &mut self.links);
            } else {
                let farewell = format!("{} ({record}) left during init", desk.name([rank]));
                desk.fail(Verdict::Remote(farewell), &mut self.links);
            }
            self.close_desk(slot);
        }
        self.dispatch();
    }

    pub(crate) fn handle_accept(&mut self) -> LinkId {
        self.links.handle_accept()
    }

    /// The link's connection is a Unix socket to a process of the same user.
    pub(crate) fn allow_descriptors(&mut self, link: LinkId) {
        self.links.allow_descriptors(link);
    }

    pub(crate) fn handle_data(&mut self, link: LinkId, chunk: Chunk) {
        self.links.handle_data(link, chunk);
        self.dispatch();
    }

    pub(crate) fn handle_end(&mut self, link: LinkId, end: End) {
        self.links.handle_end(link, end);
        self.dispatch();
    }

    pub(crate) fn handle_timeout(&mut self) {
        self.links.handle_timeout();
        for slot in self.desks.keys().chain(self.seats.keys()).copied().collect::<Vec<_>>() {
            self.advance(slot);
        }
        self.dispatch();
    }

    pub(crate) fn next_timeout(&self) -> Option<Time> {
        let desks = self.desks.values().filter_map(|(_, desk)| desk.next_timeout());
        let ranks = self.seats.values().map(|seat| seat.rank.next_timeout());
        desks.chain(ranks).chain(self.links.next_timeout()).min()
    }

    pub(crate) fn poll_action(&mut self) -> Option<Action> {
        self.links.actions.pop_front()
    }

    pub(crate) fn poll_event(&mut self) -> Option<(Slot, Event)> {
        self.events.pop_front()
    }

    pub(crate) fn owner(&self, link: LinkId) -> Option<Slot> {
        self.links.owner(link)
    }

    fn with_rank(&mut self, slot: Slot, call: impl FnOnce(&mut Rank, &mut Links)) {
        if let Some(seat) = self.seats.get_mut(&slot) {
            call(&mut seat.rank, &mut self.links);
            self.advance(slot);
            self.dispatch();
        }
    }

    fn dispatch(&mut self) {
        while let Some((slot, link, input)) = self.links.poll_input() {
            if let Some(seat) = self.seats.get_mut(&slot) {
                seat.rank.handle_input(link, input, &mut self.links);
            } else if let Some((key, desk)) = self.desks.get_mut(&slot) {
                desk.handle_input(key, link, input, &mut self.links);
            }
            self.advance(slot);
        }
    }

    fn advance(&mut self, slot: Slot) {
        if let Some((_, desk)) = self.desks.get_mut(&slot) {
            desk.advance(slot, &mut self.links);
            if desk.is_done() {
                self.close_desk(slot);
            }
        } else if let Some(seat) = self.seats.get_mut(&slot) {
            seat.rank.advance(&mut self.links);
            seat.lineage.take_if(|_| !seat.rank.is_joining());
            while let Some(event) = self.rank(slot).and_then(Rank::poll_event) {
                self.warn_heirs(slot, event.rank());
                self.events.push_back((slot, event));
            }
        }
    }

    /// If `rank` of the session at `parent` is gone, tells the sessions that are waiting for it.
    fn warn_heirs(&mut self, parent: Slot, rank: usize) {
        let Some(error) = self.rank(parent).and_then(|parent| parent.departure(rank)) else {
            return;
        };
        for seat in self.seats.values_mut() {
            if seat.lineage.as_ref().is_some_and(|(p, all)| *p == parent && all.contains(&rank)) {
                seat.rank.doom(of_parent(&error), &self.links);
            }
        }
    }

    fn close_desk(&mut self, slot: Slot) {
        self.desks.remove(&slot);
        self.links.close_door(slot);
        // With a fixed address, the next session's desk has the same slot.
        for seat in self.seats.values_mut() {
            seat.desk.take_if(|(desk, _)| *desk == slot);
        }
    }
}

fn of_parent(error: &Error) -> Error {
    Error::Remote(format!("in the parent communicator, {error}"))
}

//! A rank's side of the rendezvous, until it has the table.

use std::ops::Range;
use std::time::Duration;

use super::desk::{MAX_HELD, asking_interval};
use super::links::{Input, Links};
use super::uplink::Uplink;
use super::vigil::Vigil;
use super::wire::{Join, Message, Verdict};
use super::{End, LinkId, Origin, Record, Slot, Table, Ticket, Time};
use crate::{Error, Result};

/// How long a desk gets to name the absent once the timeout has passed.
const VERDICT_WAIT: Duration = Duration::from_secs(2);
/// How long a finished table may take to arrive straight from a desk, and down the tree.
const DIRECT_WAIT: Duration = Duration::from_millis(500);
const TREE_WAIT: Duration = Duration::from_secs(60);

/// What a rank needs to join.
pub(crate) struct Plan<'a> {
    pub(crate) rank: usize,
    pub(crate) size: usize,
    pub(crate) record: Record,
    /// The ranks are shared out among these, in order.
    pub(crate) tickets: &'a [Ticket],
    pub(crate) timeout: Duration,
    pub(crate) heartbeat_limit: Duration,
}

impl Plan<'_> {
    /// This rank's desk, and the ranks that it takes.
    pub(super) fn desk(&self) -> (Ticket, Range<usize>) {
        let index = self.rank * self.tickets.len() / self.size;
        (self.tickets[index], share(index, self.tickets.len(), self.size))
    }
}

fn share(index: usize, desks: usize, size: usize) -> Range<usize> {
    (index * size).div_ceil(desks)..((index + 1) * size).div_ceil(desks)
}

/// The ranks that open the desks of a derived session: the first of each share.
pub(crate) fn derived_desks(size: usize) -> impl Iterator<Item = usize> {
    const MAX_DESKS: usize = 800;
    let desks = size.div_ceil(MAX_HELD).min(MAX_DESKS);
    (0..desks).map(move |index| share(index, desks, size).start)
}

pub(super) struct Joiner {
    rank: usize,
    slot: Slot,
    join: Join,
    uplink: Uplink,
    asking_interval: Duration,
    /// The desk has this rank's record, and has hung up.
    noted: bool,
    /// When to ask the desk who is absent.
    expires_at: Option<Time>,
    /// When to stop waiting, and why.
    gives_up: Option<(Time, Error)>,
    vigil: Vigil,
    /// The desk's last word on who is absent. Until then, the rank that has to open the desk.
    absent: Vec<usize>,
}

impl Joiner {
    pub(super) fn new(plan: Plan<'_>, links: &Links) -> Self {
        let (ticket, share) = plan.desk();
        let first = plan.tickets[0];
        let interval = asking_interval(share.len());
        let stagger = (plan.rank - share.start) as f64 / share.len() as f64;
        Self {
            rank: plan.rank,
            slot: plan.record.slot,
            join: Join {
                size: plan.size,
                share: Some(share.len()),
                entries: vec![(plan.rank, plan.record)],
                referral: (share.start > 0)
                    .then(|| Ticket { key: ticket.key.mask(first.key), ..first }),
                timeout: plan.timeout,
                expired: false,
            },
            uplink: Uplink::new(ticket, links.now),
            asking_interval: interval.mul_f64(1.0 + stagger),
            noted: false,
            expires_at: Some(links.after(plan.timeout)),
            gives_up: None,
            vigil: Vigil::new(links.now),
            absent: Vec::from_iter((ticket.origin != Origin::Generated).then_some(share.start)),
        }
    }

    /// Who has not come, as far as this rank knows, and since when it waits.
    pub(super) fn missing(&self) -> (Vec<usize>, Time) {
        (if self.noted { Vec::new() } else { self.absent.clone() }, self.vigil.since)
    }

    pub(super) fn owns(&self, link: LinkId) -> bool {
        self.uplink.link == Some(link)
    }

    pub(super) fn handle_input(
        &mut self,
        input: Input,
        links: &mut Links,
    ) -> Result<Option<Table>> {
        match input {
            Input::Frame(frame) => match frame.message {
                Message::Complete if frame.body.is_empty() => self.await_tree(links),
                Message::Complete => return Ok(Some(Table(frame.body))),
                Message::Failed(verdict) => return Err(verdict.into()),
                Message::Missing(ranks) => self.absent = ranks,
                Message::Noted => {
                    self.hang_up(links);
                    self.noted = true;
                    self.uplink.dial_at = Some(links.after(self.asking_interval));
                }
                _ => {}
            },
            // A desk closes when all have come.
            Input::Ended(End::Refused | End::Unknown) if self.noted => self.await_tree(links),
            Input::Ended(end) => self.uplink.handle_end(end, links)?,
        }
        Ok(None)
    }

    /// Does what has become due.
    pub(super) fn advance(&mut self, links: &mut Links) -> Result<()> {
        if let Some((_, error)) = self.gives_up.take_if(|(at, _)| *at <= links.now) {
            return Err(error);
        }
        if self.expires_at.take_if(|at| *at <= links.now).is_some() {
            self.join.expired = true;
            match self.uplink.link {
                Some(link) => self.send_join(link, links),
                None => self.uplink.dial_at = Some(links.now),
            }
            let (timeout, trouble) = (self.join.timeout, self.uplink.trouble());
            let text = format!("init did not finish within {timeout:?} (RCCL_TIMEOUT): {trouble}");
            self.give_up_at(links.after(VERDICT_WAIT), Error::Timeout(text));
        }
        if let Some(link) = self.uplink.poll_dial(self.slot, links) {
            self.send_join(link, links);
        }
        if let Some(link) = self.held_link().filter(|_| self.vigil.poll_ask(links.now)) {
            links.send(link, Message::WhoIsMissing);
        }
        Ok(())
    }

    pub(super) fn next_timeout(&self) -> Option<Time> {
        let gives_up_at = self.gives_up.as_ref().map(|(at, _)| *at);
        let ask_at = self.held_link().map(|_| self.vigil.ask_at);
        [self.expires_at, gives_up_at, ask_at, self.uplink.dial_at].into_iter().flatten().min()
    }

    /// A rank will not come any more. If it came before, the table is on its way.
    pub(super) fn doom(&mut self, error: Error, links: &Links) {
        let wait = if self.join.size <= MAX_HELD { DIRECT_WAIT } else { TREE_WAIT };
        self.give_up_at(links.after(wait), error);
    }

    /// Gives the desk the reason, for the others.
    pub(super) fn abandon(mut self, error: &Error, links: &mut Links) {
        if let Some(link) = self.uplink.link {
            let text = format!("rank {} gave up on init: {error}", self.rank);
            links.send(link, Message::Failed(Verdict::Remote(text)));
        }
        self.hang_up(links);
    }

    /// The table has come, perhaps ahead of the desk's word.
    pub(super) fn finish(mut self, links: &mut Links) {
        if let Some(link) = self.uplink.link {
            links.send(link, Message::Complete);
        }
        self.hang_up(links);
    }

    /// The link, if the desk keeps it open.
    fn held_link(&self) -> Option<LinkId> {
        let is_held = self.rank == 0 || self.join.share.is_some_and(|share| share <= MAX_HELD);
        self.uplink.link.filter(|_| is_held)
    }

    fn hang_up(&mut self, links: &mut Links) {
        if let Some(link) = self.uplink.link.take() {
            links.close(link);
        }
    }

    fn await_tree(&mut self, links: &mut Links) {
        self.hang_up(links);
        (self.expires_at, self.uplink.dial_at) = (None, None);
        let text = "the rendezvous ended, but its result did not reach this rank: \
                    a rank, or the process that made the unique id, ended during init";
        self.doom(Error::Remote(text.into()), links);
    }

    fn give_up_at(&mut self, at: Time, error: Error) {
        if self.gives_up.as_ref().is_none_or(|(sooner, _)| at < *sooner) {
            self.gives_up = Some((at, error));
        }
    }

    fn send_join(&self, link: LinkId, links: &mut Links) {
        links.send(link, Message::Join(Box::new(self.join.clone())));
    }
}

//! Calling a desk, again and again while that makes sense.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::links::Links;
use super::{End, Endpoint, Key, LinkId, Slot, Time};
use crate::Error;

/// All that it takes to call a desk: the content of a unique id.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Ticket {
    pub(crate) endpoint: Endpoint,
    pub(crate) key: Key,
    pub(crate) origin: Origin,
}

/// Where a ticket came from, which decides whether a missing desk may still appear.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Origin {
    /// The desk was open before the ticket existed.
    Generated,
    /// The process is running, and this rank of the parent session opens the desk when it starts.
    Derived(usize),
    /// From `NCCL_COMM_ID`: even the process may be yet to start.
    Fixed,
}

pub(super) struct Uplink {
    pub(super) ticket: Ticket,
    pub(super) link: Option<LinkId>,
    pub(super) dial_at: Option<Time>,
    since: Time,
    last_end: Option<End>,
}

impl Uplink {
    pub(super) fn new(ticket: Ticket, now: Time) -> Self {
        Self { ticket, link: None, dial_at: Some(now), since: now, last_end: None }
    }

    /// Dials if that is due, and gives the new link.
    pub(super) fn poll_dial(&mut self, from: Slot, links: &mut Links) -> Option<LinkId> {
        self.dial_at.take_if(|at| *at <= links.now)?;
        let Ticket { endpoint, key, .. } = self.ticket;
        self.link = Some(links.dial(from, endpoint, key.desk_slot(), &key));
        self.link
    }

    /// Plans the next call, or says why there is no point in one.
    pub(super) fn handle_end(&mut self, end: End, links: &Links) -> Result<(), Error> {
        self.link = None;
        match (&end, self.ticket.origin) {
            (End::Unreachable(_), _)
            | (End::Unknown, Origin::Derived(_) | Origin::Fixed)
            | (End::Refused, Origin::Fixed) => {
                self.dial_at = Some(links.after(backoff(links.now - self.since)));
                self.last_end = Some(end);
                Ok(())
            }
            (End::Failed(_), _) => Err(Error::System(self.describe(Some(&end)))),
            _ => Err(Error::Remote(self.describe(Some(&end)))),
        }
    }

    /// Why nothing has come of the calls so far.
    pub(super) fn trouble(&self) -> String {
        self.describe(self.last_end.as_ref())
    }

    fn describe(&self, end: Option<&End>) -> String {
        let Ticket { endpoint: Endpoint { socket, .. }, origin, .. } = self.ticket;
        let who = match origin {
            Origin::Generated => format!("the process that made the unique id ({socket})"),
            Origin::Derived(rank) => format!("rank {rank} of the parent communicator ({socket})"),
            Origin::Fixed => format!("rank 0 (NCCL_COMM_ID, {socket})"),
        };
        match (end, origin) {
            (None, _) => format!("{who} does not answer"),
            (Some(End::Refused | End::Unknown), Origin::Generated) => format!(
                "{who} no longer serves it: that process has ended, or the id was used before; \
                 each init needs a new id"
            ),
            (Some(End::Refused), Origin::Fixed) => format!("{who} is not listening"),
            (Some(End::Unknown), Origin::Fixed) => {
                format!("{who} has not come, or has another RCCL_SECRET or library version")
            }
            (Some(End::Unknown), Origin::Derived(_)) => format!("{who} has not come"),
            (Some(End::Refused | End::Closed), _) => format!("{who} ended during init"),
            (Some(End::Unreachable(why) | End::Failed(why)), _) => {
                format!("cannot reach {who}: {why}")
            }
        }
    }
}

/// The pause before another try: short beside the time already spent, so it adds little to it.
pub(super) fn backoff(waited: Duration) -> Duration {
    (waited / 4).clamp(Duration::from_millis(1), Duration::from_secs(1))
}

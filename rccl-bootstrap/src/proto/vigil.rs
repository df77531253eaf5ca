//! A long wait, and who is behind it.
//!
//! A rank waits for its desk or its neighbours, which may be waiting too. So it asks them now and
//! then, and each answers with what it has been told itself, or else with its own rank.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::Time;

/// An answer names no more ranks than this.
pub(super) const MAX_NAMED: usize = 64;
/// A wait that is shorter costs no message.
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

pub(super) struct Vigil {
    pub(super) since: Time,
    pub(super) ask_at: Time,
    /// By the rank that gave it.
    answers: BTreeMap<usize, Vec<usize>>,
}

impl Vigil {
    pub(super) fn new(now: Time) -> Self {
        Self { since: now, ask_at: now + SHORTEST_PAUSE, answers: BTreeMap::new() }
    }

    /// Whether to ask now.
    pub(super) fn poll_ask(&mut self, now: Time) -> bool {
        let is_due = self.ask_at <= now;
        if is_due {
            self.ask_at = now + ((now - self.since) / 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        }
        is_due
    }

    pub(super) fn hear(&mut self, from: usize, missing: Vec<usize>) {
        self.answers.insert(from, missing);
    }

    /// Who keeps `awaited` from answering, in order. One that says nothing is at fault itself.
    pub(super) fn behind(&self, awaited: &[usize]) -> Vec<usize> {
        let blamed = |rank| self.answers.get(rank).map_or(std::slice::from_ref(rank), |it| it);
        let all = BTreeSet::from_iter(awaited.iter().flat_map(blamed).copied());
        all.into_iter().take(MAX_NAMED).collect()
    }
}

//! What a rank knows of the others' fates, in the order in which it learned it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{Event, Loss, MAX_NOTE};

/// One fault often makes every rank report one. The first few tell the story.
const MAX_FAULTS: usize = 16;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct News {
    pub(super) rank: usize,
    pub(super) fate: Fate,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Fate {
    Died,
    Silent,
    LeftDuringInit,
    /// It takes no calls any more, and nobody who saw it go has been heard from.
    Vanished,
    /// `gathers` is the number that it saw through.
    Goodbye {
        gathers: u64,
        payload: Vec<u8>,
    },
    Fault(String),
    /// It works no more, and stays. All ranks may, so this is not counted among the faults.
    Revoked,
}

impl From<News> for Event {
    fn from(News { rank, fate }: News) -> Self {
        match fate {
            Fate::Died => Self::Lost { rank, cause: Loss::Died },
            Fate::Silent => Self::Lost { rank, cause: Loss::Silent },
            Fate::LeftDuringInit => Self::Lost { rank, cause: Loss::LeftDuringInit },
            Fate::Vanished => Self::Vanished { rank },
            Fate::Goodbye { payload, .. } => Self::Goodbye { rank, payload },
            Fate::Fault(text) => Self::Fault { rank, text },
            Fate::Revoked => Self::Revoked { rank },
        }
    }
}

#[derive(Default)]
pub(super) struct Ledger {
    log: Vec<News>,
    /// For each rank that is gone, the entry that says so.
    gone: BTreeMap<usize, usize>,
    faulty: BTreeSet<usize>,
    revoked: BTreeSet<usize>,
}

impl Ledger {
    /// Says whether it was new.
    pub(super) fn record(&mut self, news: &News) -> bool {
        let fresh = match (&news.fate, self.fate(news.rank)) {
            (Fate::Goodbye { payload, .. }, _) if payload.len() > MAX_NOTE => false,
            (Fate::Fault(text), _) => {
                text.len() <= MAX_NOTE
                    && self.faulty.len() < MAX_FAULTS
                    && self.faulty.insert(news.rank)
            }
            (Fate::Revoked, _) => self.revoked.insert(news.rank),
            (Fate::Vanished, Some(_)) => false,
            (_, None | Some(Fate::Vanished)) => {
                self.gone.insert(news.rank, self.log.len());
                true
            }
            (_, Some(_)) => false,
        };
        if fresh {
            self.log.push(news.clone());
        }
        fresh
    }

    /// How `rank` went, if it has.
    pub(super) fn fate(&self, rank: usize) -> Option<&Fate> {
        self.gone.get(&rank).map(|&entry| &self.log[entry].fate)
    }

    pub(super) fn is_present(&self, rank: usize) -> bool {
        !self.gone.contains_key(&rank)
    }

    pub(super) fn log(&self) -> &[News] {
        &self.log
    }
}

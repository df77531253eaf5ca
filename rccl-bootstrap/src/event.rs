//! What a session tells its owner.

/// News of a rank. A rank is `Lost` or says `Goodbye` at most once.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// It died or fell silent.
    Lost {
        /// This rank itself, if it was stopped for so long that the others gave up on it.
        rank: usize,
        /// How.
        cause: Loss,
    },
    /// It called `report_fault`, or its init failed.
    Fault {
        /// Another rank.
        rank: usize,
        /// What it reported.
        text: String,
    },
    /// It called `revoke`.
    Revoked {
        /// Another rank.
        rank: usize,
    },
    /// It called `goodbye` or dropped its session.
    Goodbye {
        /// Another rank.
        rank: usize,
        /// Its last words; empty if it only dropped its session.
        payload: Vec<u8>,
    },
    /// It is gone, and so are the ranks that saw how. That takes more than 16 ranks, and is usual
    /// when a whole job ends: it is no error unless a call keeps waiting for the rank. `Lost` or
    /// `Goodbye` may still follow.
    Vanished {
        /// Another rank.
        rank: usize,
    },
    /// It has posted a letter, which `take_letters` now gives.
    Letter {
        /// Another rank.
        rank: usize,
    },
}

impl Event {
    /// The rank that this is about.
    pub fn rank(&self) -> usize {
        match *self {
            Self::Lost { rank, .. }
            | Self::Fault { rank, .. }
            | Self::Revoked { rank }
            | Self::Goodbye { rank, .. }
            | Self::Vanished { rank }
            | Self::Letter { rank } => rank,
        }
    }
}

/// How a rank was lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Loss {
    /// Its process is gone.
    #[error("its process ended")]
    Died,
    /// Nothing came from it within the heartbeat limit.
    #[error("it was silent past the heartbeat limit")]
    Silent,
    /// It came to init and did not see it through.
    #[error("it left, or its process ended, during init")]
    LeftDuringInit,
}

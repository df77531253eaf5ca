//! What an executor can say about work that has stopped or stalled.

use std::time::{Duration, Instant};

use rccl_device::link;

use crate::Signature;

/// Why an executor gave up. It is final: later work ends at once.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Fault {
    /// It was told to.
    Aborted,
    /// `peer` made another call as its collective number `sequence`, counted from 0.
    Mismatch { peer: usize, sequence: u64, ours: Signature, theirs: Signature },
    /// Copy engines run `call` on this rank or on `peer`, and the two receive it in different places.
    Asymmetric { peer: usize, call: Signature },
    /// `peer` sent a message of `sent` bytes to a receive of `expected`.
    Length { peer: usize, sent: usize, expected: usize },
    /// The work needs `peer`, which has finished and left.
    Departed { peer: usize },
    /// Reading straight from the buffer of `peer` failed with the system's error `errno`.
    Unreadable { peer: usize, errno: i32 },
    /// The link to `peer` has failed, though nothing says that the peer has.
    Link { peer: usize, cause: link::Error },
}

/// One wait for a message to pass over a link.
#[derive(Clone, Copy, Debug, Default)]
pub struct Vigil {
    /// When it was first seen to have outlasted its link or its peer.
    troubled: Option<Instant>,
}

impl Vigil {
    /// How long a broken link waits for news of its peer, which makes the better explanation.
    const GRACE: Duration = Duration::from_secs(2);
    /// How long a message may follow its sender's goodbye. It only matters if the link stays open
    /// without that sender, as in a forked child.
    const LINGER: Duration = Duration::from_secs(10);

    /// Fails if the message cannot be expected any more. A goodbye may overtake the last data, so
    /// it is the `ending` of the link that counts.
    pub fn check(
        &mut self,
        peer: usize,
        ending: Option<&link::Error>,
        has_departed: bool,
    ) -> Result<(), Fault> {
        let mut lasts = |limit| self.troubled.get_or_insert_with(Instant::now).elapsed() > limit;
        match (ending, has_departed) {
            (Some(_), true) => Err(Fault::Departed { peer }),
            (Some(cause), false) if lasts(Self::GRACE) => {
                Err(Fault::Link { peer, cause: cause.clone() })
            }
            (None, true) if lasts(Self::LINGER) => Err(Fault::Departed { peer }),
            _ => Ok(()),
        }
    }
}

/// How far an executor has come.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    /// The ranks that it has been waiting for, for more than a moment, in order.
    pub waiting_for: Vec<usize>,
    /// The collectives that it had finished when that wait began.
    pub sequence: u64,
    /// The collective that waits, or `None` if sends and receives do.
    pub call: Option<Signature>,
    /// Changes whenever such a wait begins, so that two looks can tell one long wait from many.
    pub stalls: u64,
}

//! Moves a group's sends, receives and local copies, all at once.

mod remote;
mod team;

use rccl_plan::{Fault, Work};

use self::remote::Remote;
use self::team::Team;
use crate::Status;
use crate::links::Links;
use crate::protocol::Ranks;
use crate::round::streams;
use crate::scratch::Scratch;
use crate::task::Store;

/// A local copy pauses this often, for the sake of peers and of an abort.
const COPY_PIECE: usize = 128 << 10;

/// A position in a list of transfers or copies.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Cursor {
    index: usize,
    offset: usize,
}

impl Cursor {
    /// Passes `bytes` of an item of `total`, and after its last goes to the next.
    fn step(&mut self, bytes: usize, total: usize) {
        self.offset += bytes;
        if self.offset == total {
            *self = Self { index: self.index + 1, offset: 0 };
        }
    }
}

pub(crate) struct Transfers {
    pub(crate) team: Team,
    pub(crate) remote: Remote,
    copying: Cursor,
}

impl Transfers {
    pub(crate) fn new(scratch: &Scratch, links: Links) -> Self {
        Self { team: Team::new(scratch), remote: Remote::new(links), copying: Cursor::default() }
    }

    pub(crate) fn begin(&mut self, scratch: &Scratch, work: &Work<'_>) {
        self.copying = Cursor::default();
        self.team.begin(scratch, work.transfers);
        self.remote.begin(work.transfers.iter().filter(|it| scratch.seat(it.peer).is_none()));
    }

    pub(crate) fn is_finished(&self, work: &Work<'_>) -> bool {
        self.team.unfinished == Ranks::NONE
            && self.remote.is_finished()
            && self.copying.index == work.copies.len()
    }

    /// Moves one piece of everything that can move.
    ///
    /// # Safety
    /// The work is that passed to [`Self::begin`]. Its addresses stay valid until it is finished,
    /// or the links have hung up.
    pub(crate) unsafe fn advance(
        &mut self,
        scratch: &Scratch,
        work: &Work<'_>,
        departed: Ranks,
    ) -> Result<Status, Fault> {
        // SAFETY: the caller's contract.
        let mut moved = unsafe {
            self.remote.advance()? | self.team.advance(scratch, work.transfers, departed)?
        };
        if let Some(copy) = work.copies.get(self.copying.index) {
            let offset = self.copying.offset;
            let bytes = COPY_PIECE.min(copy.bytes - offset);
            // SAFETY: a piece of two valid and disjoint ranges.
            unsafe { deliver(copy.from + offset, copy.to + offset, bytes, copy.bytes) };
            self.copying.step(bytes, copy.bytes);
            moved = true;
        }
        Ok(match self.team.unfinished {
            _ if self.is_finished(work) => Status::Done,
            _ if moved => Status::Moved,
            peers => Status::Waiting(peers),
        })
    }
}

/// Copies one piece to a buffer of `total` bytes.
///
/// # Safety
/// Both ranges are valid and disjoint.
unsafe fn deliver(from: usize, to: usize, bytes: usize, total: usize) {
    let store = if streams(total) { Store::Streaming } else { Store::Plain };
    // SAFETY: the caller's contract.
    unsafe { store.copy_and_finish(from, to, bytes) };
}

//! Buffers that one rank registers by itself. Peers may read them, once they have all mapped them.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use rccl_device::loans::Loan;

use super::{Debt, Letter, new_number, span};
use crate::Result;
use crate::error::{ensure, failure};
use crate::rank::{Phase, Rank};
use crate::shareable::Offer;
use crate::sync::{lock, poll};

/// No call on a smaller buffer would use its loan.
const SMALLEST: usize = 32 << 10;
/// How long a registration waits for the peers. Their answers count even if they come later.
const TO_MAP: Duration = Duration::from_millis(500);
/// How long a deregistration waits for them to unmap memory that must not be freed before that.
const TO_UNMAP: Duration = Duration::from_secs(2);

/// Names a registration on one rank. It is never 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RegistrationId(#[doc(hidden)] pub u64);

pub(super) struct Registration {
    range: Range<usize>,
    lead: usize,
    /// By seat: where that rank has the buffer, once it has answered, if it could map it.
    answers: Vec<Option<Option<usize>>>,
    /// `None` if the buffer is just staged.
    debt: Option<Debt>,
}

impl Rank {
    /// # Safety
    /// The memory stays allocated until it is deregistered, or is not used in a graph.
    pub(crate) unsafe fn register(
        &self,
        address: usize,
        bytes: usize,
    ) -> Result<Option<RegistrationId>> {
        self.expect(&[Phase::Ready, Phase::Suspended])?;
        let range = span(address, bytes).map_err(|error| self.sign(error))?;
        if address == 0 || bytes == 0 || !self.settings.local_register {
            return Ok(None);
        }
        let ((team, seat), number) = (self.team(), new_number());
        let id = RegistrationId(number);
        // SAFETY: the caller's contract, and deregistering waits for the source.
        let offer = self
            .expect_gain(&team, bytes)
            .and_then(|()| unsafe { Offer::new(self.device, &range) });
        let mut registration = Registration { range, lead: 0, answers: Vec::new(), debt: None };
        let pieces = match offer {
            Ok(Offer { pieces, lead, source }) => {
                registration
                    .answers
                    .extend((0..team.len()).map(|of| (of == seat).then_some(Some(address))));
                registration.lead = lead;
                registration.debt = Some(Debt { number, source: Arc::new(source), loan: None });
                pieces
            }
            Err(why) => {
                self.log_staging(&registration.range, why);
                Vec::new()
            }
        };
        lock(&self.memory.books).registrations.insert(id, registration);
        for (index, piece) in pieces.iter().enumerate() {
            let (message, is_last) = (piece.message.clone(), index + 1 == pieces.len());
            self.write_to_team(&Letter::Piece { number, message, is_last }, Some(piece));
        }
        let is_awaited = |own: &Registration| own.answers.contains(&None) && self.has_all_peers();
        poll(TO_MAP, || {
            (!lock(&self.memory.books).registrations.get(&id).is_some_and(is_awaited)).then_some(())
        });
        Ok(Some(id))
    }

    pub(crate) fn deregister(&self, id: RegistrationId) -> Result<()> {
        self.expect_own()?;
        let unknown = || {
            failure!(
                InvalidUsage,
                "{self}: handle is {:#x}, which is not from ncclCommRegister",
                id.0
            )
        };
        let registration =
            lock(&self.memory.books).registrations.remove(&id).ok_or_else(unknown)?;
        let Some(debt) = registration.debt else { return Ok(()) };
        let source = Arc::clone(&debt.source);
        self.retire(debt);
        let is_over = || {
            self.recall_retired();
            (source.is_free() || self.expect(&[Phase::Ready, Phase::Suspended]).is_err())
                .then_some(())
        };
        if poll(TO_UNMAP, is_over).is_none() {
            tracing::warn!(
                target: "REG",
                "{self}: other ranks still map the buffer at {:#x}; let queued work finish before \
                 deregistering, or allocate with ncclMemAlloc",
                registration.range.start
            );
        }
        Ok(())
    }

    /// Takes a peer's answer, and lends the buffer if it was the last.
    pub(super) fn note_mapping(&self, number: u64, peer: usize, address: Result<usize, String>) {
        let seat = self.team().0.partition_point(|&rank| rank < peer);
        let mut books = lock(&self.memory.books);
        let Some(Registration { range, lead, answers, debt: Some(debt) }) =
            books.registrations.get_mut(&RegistrationId(number))
        else {
            return;
        };
        let refuse = |why: &_| self.log_staging(range, format_args!("on rank {peer}, {why}"));
        answers[seat] = Some(address.inspect_err(refuse).ok().map(|address| address + *lead));
        if let Some(starts) =
            answers.iter().map(|answer| answer.flatten()).collect::<Option<Vec<_>>>()
        {
            // SAFETY: the peers keep their mappings until `recall_retired` tells them otherwise.
            let loan = debt.source.restrict(unsafe { Loan::new(range.clone(), &starts) });
            self.memory.loans.lend(Arc::clone(debt.loan.insert(Arc::new(loan))));
        }
    }

    fn expect_gain(&self, team: &[usize], bytes: usize) -> Result<()> {
        ensure!(team.len() > 1, InvalidUsage, "no other rank shares memory with this one");
        ensure!(bytes >= SMALLEST, InvalidUsage, "it is too small to gain");
        self.expect_direct_access()
    }

    fn has_all_peers(&self) -> bool {
        self.health.update(|state| state.absent.is_empty() && !state.is_halted())
    }

    fn log_staging(&self, range: &Range<usize>, why: impl std::fmt::Display) {
        tracing::info!(target: "REG", "{self}: the buffer at {:#x} is not lent: {why}", range.start);
    }
}

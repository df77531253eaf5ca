//! The buffers of one rank that the other ranks of its team can address.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, PoisonError, RwLock};

/// What peers may do with a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Access {
    /// Read it during a call. Nothing happens to it once its owner's call has ended in any way.
    Read,
    /// Also write it, which they may still do after its owner has aborted.
    Write,
}

/// A range that every rank of the team has mapped.
#[derive(Debug)]
pub struct Loan {
    range: Range<usize>,
    starts: Box<[usize]>,
    access: Access,
    may_be_captured: bool,
    was_captured: AtomicBool,
}

impl Loan {
    /// `starts` has the address at which each rank of the team finds the start of `range`.
    ///
    /// # Safety
    /// Those mappings last until the loan has been recalled and the work that used it is done. That
    /// includes the replays of graphs, if it [was captured](Self::was_captured).
    pub unsafe fn new(range: Range<usize>, starts: &[usize], access: Access) -> Self {
        let was_captured = AtomicBool::new(false);
        Self { range, starts: starts.into(), access, may_be_captured: true, was_captured }
    }

    /// Keeps it out of graphs, for mappings that must go when it is recalled.
    pub fn never_captured(self) -> Self {
        Self { may_be_captured: false, ..self }
    }

    /// Whether a graph has been given its addresses.
    pub fn was_captured(&self) -> bool {
        self.was_captured.load(Relaxed)
    }
}

/// One rank's loans, which may overlap. Any thread may change them while its executor reads them.
#[derive(Debug, Default)]
pub struct Loans(RwLock<Table>);

#[derive(Debug, Default)]
struct Table {
    by_start: Vec<Arc<Loan>>,
    /// No loan is longer.
    longest: usize,
}

impl Loans {
    /// Lets later calls use `loan`.
    pub fn lend(&self, loan: Arc<Loan>) {
        let mut table = self.0.write().unwrap_or_else(PoisonError::into_inner);
        table.longest = table.longest.max(loan.range.len());
        let place = table.by_start.partition_point(|other| other.range.start < loan.range.start);
        table.by_start.insert(place, loan);
    }

    /// Ends `loan` for the calls that have yet to look it up.
    pub fn recall(&self, loan: &Arc<Loan>) {
        let mut table = self.0.write().unwrap_or_else(PoisonError::into_inner);
        table.by_start.retain(|other| !Arc::ptr_eq(other, loan));
    }

    /// The most generous loan that holds all of a buffer, for a call that is `captured` or not.
    pub fn find(&self, address: usize, bytes: usize, captured: bool) -> Option<Lent> {
        let Table { by_start, longest } = &*self.0.read().unwrap_or_else(PoisonError::into_inner);
        let before = &by_start[..by_start.partition_point(|loan| loan.range.start <= address)];
        let loan = (before.iter().rev())
            .take_while(|loan| address - loan.range.start < *longest)
            .filter(|loan| address + bytes <= loan.range.end && (loan.may_be_captured || !captured))
            .max_by_key(|loan| loan.access)?;
        if captured {
            loan.was_captured.store(true, Relaxed);
        }
        tracing::info!(target: "REG", "lending {bytes} bytes at {address:#x} to {:?}", loan.access);
        Some(Lent { offset: address - loan.range.start, loan: Arc::clone(loan) })
    }
}

/// A buffer within a [`Loan`].
#[derive(Debug)]
pub struct Lent {
    loan: Arc<Loan>,
    offset: usize,
}

impl Lent {
    /// Where the team's `seat`-th rank finds it.
    pub fn address_for(&self, seat: usize) -> usize {
        self.loan.starts[seat] + self.offset
    }

    /// What that rank may do with it.
    pub fn access(&self) -> Access {
        self.loan.access
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn loan(range: Range<usize>, peer: usize, access: Access) -> Loan {
        // SAFETY: nothing follows the addresses.
        unsafe { Loan::new(range.clone(), &[range.start, peer], access) }
    }

    fn find(loans: &Loans, address: usize, bytes: usize) -> Option<usize> {
        Some(loans.find(address, bytes, false)?.address_for(1))
    }

    #[test]
    fn a_buffer_is_lent_only_while_it_lies_wholly_in_one_loan() {
        let (loans, second) = (Loans::default(), Arc::new(loan(2000..3000, 4000, Access::Read)));
        loans.lend(Arc::clone(&second));
        loans.lend(Arc::new(loan(1000..2000, 7000, Access::Read)));
        assert_eq!(find(&loans, 1500, 500), Some(7500));
        assert_eq!(find(&loans, 2000, 8), Some(4000));
        assert_eq!(find(&loans, 1500, 501), None);
        assert_eq!(find(&loans, 999, 8), None);
        loans.recall(&second);
        assert_eq!(find(&loans, 2000, 8), None);
    }

    #[test]
    fn of_overlapping_loans_the_most_generous_serves() {
        let loans = Loans::default();
        loans.lend(Arc::new(loan(0..9000, 10_000, Access::Read)));
        loans.lend(Arc::new(loan(100..300, 20_000, Access::Write)));
        loans.lend(Arc::new(loan(200..250, 30_000, Access::Read)));
        assert_eq!(find(&loans, 200, 50), Some(20_100));
        assert_eq!(find(&loans, 200, 101), Some(10_200));
    }

    #[test]
    fn a_capture_marks_the_loan_that_it_takes_and_skips_one_that_must_not_be() {
        let (loans, lasting) = (Loans::default(), Arc::new(loan(0..100, 500, Access::Read)));
        loans.lend(Arc::clone(&lasting));
        loans.lend(Arc::new(loan(100..200, 900, Access::Read).never_captured()));
        assert!(loans.find(0, 8, false).is_some() && !lasting.was_captured());
        assert!(loans.find(0, 8, true).is_some() && lasting.was_captured());
        assert!(loans.find(100, 8, false).is_some() && loans.find(100, 8, true).is_none());
    }
}

//! The buffers of one rank that the other ranks of its team can address.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, PoisonError, RwLock};

use crate::Region;

type Condition = Box<dyn Fn(&Range<usize>) -> bool + Send + Sync>;

/// A range that every rank of the team has mapped, and may read during its owner's calls.
pub struct Loan {
    range: Range<usize>,
    starts: Box<[usize]>,
    window: Option<Window>,
    condition: Option<Condition>,
    may_be_captured: bool,
    was_captured: AtomicBool,
}

/// The ranges that a team's ranks lent together. Peers may also write these, and may still do so
/// after the owner has aborted.
pub struct Window {
    /// The same on every rank, and different for each of a communicator's windows.
    pub number: u64,
    /// Whether the ranks pass the same offsets in a collective.
    pub is_symmetric: bool,
    /// The length of the shortest range.
    pub shortest: usize,
    /// By seat, where this rank finds that rank's range.
    pub starts: Vec<usize>,
    /// What keeps those mapped.
    pub regions: Vec<Region>,
}

impl Loan {
    /// `starts` has the address at which each rank of the team finds the start of `range`.
    ///
    /// # Safety
    /// Those mappings last until the loan has been recalled and the work that used it is done. That
    /// includes the replays of graphs, if it [was captured](Self::was_captured).
    pub unsafe fn new(range: Range<usize>, starts: &[usize]) -> Self {
        let (window, condition, was_captured) = Default::default();
        Self {
            range,
            starts: starts.into(),
            window,
            condition,
            may_be_captured: true,
            was_captured,
        }
    }

    /// Makes it this rank's part of `window`.
    pub fn of_window(self, window: Window) -> Self {
        Self { window: Some(window), ..self }
    }

    /// Has it serve only the buffers that pass `condition` when they are used.
    pub fn only_if(
        self,
        condition: impl Fn(&Range<usize>) -> bool + Send + Sync + 'static,
    ) -> Self {
        Self { condition: Some(Box::new(condition)), ..self }
    }

    /// Keeps it out of graphs, for mappings that must go when it is recalled.
    pub fn never_captured(self) -> Self {
        Self { may_be_captured: false, ..self }
    }

    /// Whether a graph has been given its addresses.
    pub fn was_captured(&self) -> bool {
        self.was_captured.load(Relaxed)
    }

    /// Says that a graph may have been given its addresses.
    pub fn note_capture(&self) {
        self.was_captured.store(true, Relaxed);
    }

    /// The window that it is part of.
    pub fn window(&self) -> Option<&Window> {
        self.window.as_ref()
    }

    fn serves(&self, buffer: &Range<usize>, captured: bool) -> bool {
        buffer.end <= self.range.end
            && (self.may_be_captured || !captured)
            && self.condition.as_ref().is_none_or(|condition| condition(buffer))
    }
}

/// One rank's loans, which may overlap. Any thread may change them while its executor reads them.
#[derive(Default)]
pub struct Loans {
    table: RwLock<Table>,
    has_any: AtomicBool,
}

#[derive(Default)]
struct Table {
    by_start: Vec<Arc<Loan>>,
    /// No loan is longer.
    longest: usize,
}

impl Loans {
    /// Lets later calls use `loan`.
    pub fn lend(&self, loan: Arc<Loan>) {
        self.change(|Table { by_start, longest }| {
            *longest = loan.range.len().max(*longest);
            by_start.insert(
                by_start.partition_point(|other| other.range.start <= loan.range.start),
                loan,
            );
        });
    }

    /// Ends `loan` for the calls that have yet to look it up.
    pub fn recall(&self, loan: &Arc<Loan>) {
        self.change(|table| table.by_start.retain(|other| !Arc::ptr_eq(other, loan)));
    }

    /// The same for every loan.
    pub fn recall_all(&self) {
        self.change(|table| table.by_start.clear());
    }

    /// Whether there is none. It takes no lock.
    pub fn is_empty(&self) -> bool {
        !self.has_any.load(Relaxed)
    }

    /// A loan that holds all of a buffer, for a call that is `captured` or not. Symmetric windows
    /// come first, and the latest of them, so that all ranks find the same.
    pub fn find(&self, address: usize, bytes: usize, captured: bool) -> Option<Lent> {
        let Table { by_start, longest } =
            &*self.table.read().unwrap_or_else(PoisonError::into_inner);
        let before = &by_start[..by_start.partition_point(|loan| loan.range.start <= address)];
        let loan = (before.iter().rev())
            .take_while(|loan| address - loan.range.start < *longest)
            .filter(|loan| loan.serves(&(address..address + bytes), captured))
            .max_by_key(|loan| loan.window().map(|window| (window.is_symmetric, window.number)))?;
        if captured {
            loan.note_capture();
        }
        let rights = if loan.window.is_some() { "read and write" } else { "read" };
        tracing::info!(target: "REG", "peers may {rights} {bytes} bytes at {address:#x}");
        Some(Lent { offset: address - loan.range.start, loan: Arc::clone(loan) })
    }

    /// The `bytes` at `offset` in this rank's part of the window that has `number`, if there are such.
    pub fn in_window(&self, number: u64, offset: usize, bytes: usize) -> Option<Lent> {
        let table = self.table.read().unwrap_or_else(PoisonError::into_inner);
        let loan = table
            .by_start
            .iter()
            .find(|loan| loan.window().is_some_and(|of| of.number == number))?;
        (offset.checked_add(bytes)? <= loan.range.len())
            .then(|| Lent { loan: Arc::clone(loan), offset })
    }

    fn change(&self, change: impl FnOnce(&mut Table)) {
        let mut table = self.table.write().unwrap_or_else(PoisonError::into_inner);
        change(&mut table);
        self.has_any.store(!table.by_start.is_empty(), Relaxed);
    }
}

/// A buffer within a [`Loan`]. If that is a window's, it keeps the peers' parts mapped.
pub struct Lent {
    loan: Arc<Loan>,
    offset: usize,
}

impl Lent {
    /// Where the team's `seat`-th rank finds it.
    pub fn address_for(&self, seat: usize) -> usize {
        self.loan.starts[seat] + self.offset
    }

    /// Where it starts in its loan.
    pub fn offset(&self) -> usize {
        self.offset
    }

    /// The window that it lies in. Only then may peers write it.
    pub fn window(&self) -> Option<&Window> {
        self.loan.window()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn loan(range: Range<usize>, peer: usize) -> Loan {
        // SAFETY: nothing follows the addresses.
        unsafe { Loan::new(range.clone(), &[range.start, peer]) }
    }

    fn find(loans: &Loans, address: usize, bytes: usize) -> Option<usize> {
        Some(loans.find(address, bytes, false)?.address_for(1))
    }

    #[test]
    fn a_buffer_is_lent_only_while_it_lies_wholly_in_one_loan() {
        let (loans, second) = (Loans::default(), Arc::new(loan(2000..3000, 4000)));
        loans.lend(Arc::clone(&second));
        loans.lend(Arc::new(loan(1000..2000, 7000)));
        assert_eq!(find(&loans, 1500, 500), Some(7500));
        assert_eq!(find(&loans, 2000, 8), Some(4000));
        assert_eq!(find(&loans, 1500, 501), None);
        assert_eq!(find(&loans, 999, 8), None);
        loans.recall(&second);
        assert_eq!(find(&loans, 2000, 8), None);
    }

    #[test]
    fn of_overlapping_loans_a_window_serves() {
        let (starts, regions) = Default::default();
        let window = Window { number: 1, is_symmetric: false, shortest: 200, starts, regions };
        let loans = Loans::default();
        loans.lend(Arc::new(loan(0..9000, 10_000)));
        loans.lend(Arc::new(loan(100..300, 20_000).of_window(window)));
        loans.lend(Arc::new(loan(200..250, 30_000)));
        assert_eq!(find(&loans, 200, 50), Some(20_100));
        assert_eq!(find(&loans, 200, 101), Some(10_200));
    }

    #[test]
    fn a_loan_whose_condition_fails_gives_way_to_another() {
        let loans = Loans::default();
        loans.lend(Arc::new(loan(0..100, 500).only_if(|buffer| buffer.end <= 50)));
        loans.lend(Arc::new(loan(0..100, 900).only_if(|buffer| buffer.start >= 50)));
        assert_eq!([0, 45, 50].map(|at| find(&loans, at, 10)), [Some(500), None, Some(950)]);
    }

    #[test]
    fn a_capture_marks_the_loan_that_it_takes_and_skips_one_that_must_not_be() {
        let (loans, lasting) = (Loans::default(), Arc::new(loan(0..100, 500)));
        loans.lend(Arc::clone(&lasting));
        loans.lend(Arc::new(loan(100..200, 900).never_captured()));
        assert!(loans.find(0, 8, false).is_some() && !lasting.was_captured());
        assert!(loans.find(0, 8, true).is_some() && lasting.was_captured());
        assert!(loans.find(100, 8, false).is_some() && loans.find(100, 8, true).is_none());
    }
}

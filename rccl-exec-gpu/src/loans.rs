//! The buffers of this rank's that its peers can address.

use std::collections::BTreeMap;
use std::ops::Range;

use rccl_plan::Signature;

/// Disjoint ranges, by their start.
#[derive(Default)]
pub(crate) struct Loans(BTreeMap<usize, Loan>);

struct Loan {
    end: usize,
    /// Its start, as each rank addresses it.
    starts: Box<[usize]>,
}

/// An address within a loan.
pub(crate) struct Lent<'a> {
    starts: &'a [usize],
    offset: usize,
}

impl Loans {
    pub(crate) fn lend(&mut self, range: Range<usize>, starts: &[usize]) {
        let before = self.0.range(..range.end).next_back();
        assert!(before.is_none_or(|(_, loan)| loan.end <= range.start), "loans overlap");
        // A greeting has no room for a higher address.
        if starts.iter().all(|start| start + range.len() <= Signature::MAX_BYTES) {
            self.0.insert(range.start, Loan { end: range.end, starts: starts.into() });
        }
    }

    pub(crate) fn recall(&mut self, start: usize) {
        self.0.remove(&start);
    }

    pub(crate) fn find(&self, address: usize, bytes: usize) -> Option<Lent<'_>> {
        let (start, loan) = self.0.range(..=address).next_back()?;
        (address + bytes <= loan.end)
            .then(|| Lent { starts: &loan.starts, offset: address - start })
    }
}

impl Lent<'_> {
    pub(crate) fn for_rank(&self, rank: usize) -> u64 {
        (self.starts[rank] + self.offset) as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_buffer_is_lent_only_while_it_lies_wholly_in_a_loan() {
        let mut loans = Loans::default();
        loans.lend(1000..2000, &[1000, 7000]);
        loans.lend(2000..3000, &[2000, 4000]);
        let find = |loans: &Loans, address, bytes| Some(loans.find(address, bytes)?.for_rank(1));
        assert_eq!(find(&loans, 1500, 500), Some(7500));
        assert_eq!(find(&loans, 2000, 8), Some(4000));
        assert_eq!(find(&loans, 1500, 501), None);
        assert_eq!(find(&loans, 999, 8), None);
        loans.recall(2000);
        assert_eq!(find(&loans, 2000, 8), None);
    }
}

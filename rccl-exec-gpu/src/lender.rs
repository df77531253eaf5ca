//! Decides which of a launch's buffers its peers are given.

use rccl_device::loans::{Lent, Loans};
use rccl_plan::Signature;

/// This rank's loans, as one launch sees them.
pub(crate) struct Lender<'a> {
    pub(crate) loans: &'a Loans,
    pub(crate) ranks: usize,
    pub(crate) captured: bool,
}

impl Lender<'_> {
    pub(crate) fn find(&self, address: usize, bytes: usize) -> Option<Lent> {
        let lent = self.loans.find(address, bytes, self.captured)?;
        // A greeting has no room for a higher address.
        (0..self.ranks).all(|seat| lent.address_for(seat) <= Signature::MAX_BYTES).then_some(lent)
    }
}

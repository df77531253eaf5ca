//! GPUs of one process can read each other's ordinary allocations, with no registration.

use std::sync::Arc;

use rccl_bootstrap::Session;
use rccl_device::gpu::Runtime;
use rccl_device::loans::Loan;

use crate::Result;
use crate::rank::{Rank, Roster, card};

impl Rank {
    /// Lends all such memory, if every rank is in this process and can reach the others' GPUs.
    pub(in crate::rank) fn lend_within_process(
        &self,
        roster: &Roster,
        session: &Session,
    ) -> Result<()> {
        let is_eligible = self.size > 1 && roster.is_one_process();
        let Some(gpu) = self.device.gpu.filter(|_| is_eligible) else { return Ok(()) };
        let reach_all = || {
            self.expect_direct_access()?;
            let runtime = Runtime::open(self.device.backend())?;
            roster.seats.iter().try_for_each(|seat| Ok(runtime.reach(gpu, &seat.card.bus_id)?))
        };
        let obstacle = match self.settings.direct_disabled {
            true => Some("NCCL_P2P_DIRECT_DISABLE is 1".to_owned()),
            false if self.team().0.len() < self.size => Some("it uses the network".to_owned()),
            false => reach_all().err().map(|error: crate::Error| error.to_string()),
        };
        let obstacles: Vec<Option<String>> =
            card::decode_all(session.all_gather(&card::encode(&obstacle))?)?;
        if let Some((rank, why)) =
            obstacles.iter().enumerate().find_map(|(rank, why)| Some((rank, why.as_ref()?)))
        {
            tracing::info!(target: "REG", "{self}: plain buffers are staged: on rank {rank}, {why}");
            return Ok(());
        }
        // SAFETY: the peers find such memory at its own address for as long as it is allocated.
        let loan = unsafe { Loan::new(0..usize::MAX, &vec![0; self.size]) };
        self.memory.loans.lend(Arc::new(loan.only_if(|buffer| gpu.is_open_to_peers(buffer.start))));
        Ok(())
    }
}

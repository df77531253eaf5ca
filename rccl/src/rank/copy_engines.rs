//! Has all ranks agree at init on whether copy engines run their collectives.

use rccl_bootstrap::Session;
use rccl_ce::{Engine, Facts, POLICY_ZERO, board_bytes, gate};
use rccl_device::gpu::Runtime;
use rccl_device::{Gpu, Host};

use super::{Rank, card};
use crate::Result;
use crate::transport::{self, Shm};

impl Rank {
    /// This rank's engine, if every rank passes the gate and all `can_have_windows` with each other.
    pub(super) fn copy_engine(
        &self,
        gpu: &'static Gpu,
        session: &Session,
        can_have_windows: bool,
    ) -> Result<Option<Engine>> {
        let runtime = Runtime::open(self.device.backend())?;
        let own_policy = if self.config.copy_engines { POLICY_ZERO } else { 0 };
        let facts = Facts {
            backend: runtime.backend(),
            has_batched_copies: runtime.has_batched_copies(),
            driver_version: runtime.driver_version()?,
            cta_policy: self.settings.cta_policy.unwrap_or(own_policy),
            local_register: self.settings.local_register,
            cumem_enable: self.settings.cumem_enable,
        };
        let objection = match gate(&facts, true) {
            Ok(()) if can_have_windows => None,
            Ok(()) => Some("the GPUs are not all connected via P2P".to_owned()),
            Err(refusal) => Some(refusal.to_string()),
        };
        let objections: Vec<Option<String>> =
            card::decode_all(session.all_gather(&card::encode(&objection))?)?;
        if let Some((rank, why)) =
            objections.iter().enumerate().find_map(|(rank, why)| Some((rank, why.as_ref()?)))
        {
            if facts.cta_policy & POLICY_ZERO != 0 {
                tracing::info!(target: "INIT", "{self}: copy engines are not used: on rank {rank}, {why}");
            }
            return Ok(None);
        }
        let everyone = Vec::from_iter(0..self.size);
        let board = transport::share(&Shm, session, &everyone, &Host, board_bytes(self.size))??
            .swap_remove(0);
        Ok(Some(Engine::new(gpu, facts, self.index, self.size, board)?))
    }
}

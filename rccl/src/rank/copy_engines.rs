//! Has all ranks agree at init on whether copy engines run their collectives.

use rccl_bootstrap::Session;
use rccl_ce::{Engine, Facts, POLICY_ZERO, board_bytes, gate};
use rccl_device::gpu::Runtime;
use rccl_device::{Gpu, Host};
use rccl_plan::Cluster;

use super::{Rank, card};
use crate::Result;
use crate::transport::{self, Shm};

impl Rank {
    /// This rank's engine, if every rank passes the gate and all are one team that `is_p2p`.
    pub(super) fn copy_engine(
        &self,
        gpu: &'static Gpu,
        session: &Session,
        cluster: &Cluster,
        is_p2p: bool,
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
            Ok(()) if is_p2p && !cluster.has_links() => None,
            Ok(()) => Some("the GPUs are not all connected via P2P".to_owned()),
            Err(refusal) => Some(refusal.to_string()),
        };
        // With links every rank objects, so a large job need not ask.
        let first = if cluster.has_links() {
            objection.map(|why| (self.index, why))
        } else {
            let all: Vec<Option<String>> =
                card::decode_all(session.all_gather(&card::encode(&objection))?)?;
            all.into_iter().enumerate().find_map(|(rank, why)| Some((rank, why?)))
        };
        if let Some((rank, why)) = first {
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

//! What a rank needs to join a communicator.

use std::num::NonZeroUsize;
use std::time::Duration;

use crate::settings::Settings;
use crate::{Device, Result};

/// The name under which the ranks of a new communicator meet.
///
/// One rank makes it, and hands its [bytes](Self::as_bytes) to the others by any means. It holds a
/// secret: whoever knows it can join.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UniqueId(pub(crate) rccl_bootstrap::UniqueId);

impl UniqueId {
    /// The length of an id's bytes.
    pub const BYTES: usize = 128;

    /// Makes an id for one communicator. This process has to live until its ranks have met.
    pub fn generate() -> Result<Self> {
        let settings = Settings::read();
        // Ranks that wait for the id would never learn why it did not come. Init tells them all.
        if let Err(error) = settings.check() {
            tracing::warn!(target: "ENV", "{error}");
        }
        Ok(Self(rccl_bootstrap::UniqueId::generate(&settings.bootstrap)?))
    }

    /// The inverse of [`Self::as_bytes`]. The bytes are checked when they are used.
    pub fn from_bytes(bytes: [u8; Self::BYTES]) -> Self {
        Self(rccl_bootstrap::UniqueId::from_bytes(bytes))
    }

    /// What to send to the other ranks.
    pub fn as_bytes(&self) -> &[u8; Self::BYTES] {
        self.0.as_bytes()
    }
}

/// One rank's choices for a new communicator.
///
/// ```
/// let config = rccl::Config::default().device(rccl::Device::HOST).name("gradients");
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Config {
    pub(crate) device: Option<Device>,
    pub(crate) non_blocking: bool,
    pub(crate) max_blocks: Option<NonZeroUsize>,
    pub(crate) copy_engines: bool,
    pub(crate) name: Option<String>,
    pub(crate) network: Option<String>,
    pub(crate) traffic_class: Option<u8>,
    pub(crate) timeout: Option<Duration>,
}

impl Config {
    /// The rank's device, instead of [`Device::current`]. A communicator that is made from another
    /// keeps that one's device.
    pub fn device(self, device: Device) -> Self {
        Self { device: Some(device), ..self }
    }

    /// With `false`, [`join`](crate::Communicator::join) returns before the ranks have met.
    /// `NCCL_COMM_BLOCKING` overrides it.
    pub fn blocking(self, blocking: bool) -> Self {
        Self { non_blocking: !blocking, ..self }
    }

    /// Whether calls that wait for other ranks to arrive return only when they have.
    pub fn is_blocking(&self) -> bool {
        !self.non_blocking
    }

    /// The most thread blocks that a kernel may occupy. `NCCL_MAX_CTAS` overrides it, and the
    /// lowest limit of any rank holds for all.
    pub fn max_blocks(self, blocks: NonZeroUsize) -> Self {
        Self { max_blocks: Some(blocks), ..self }
    }

    /// With `true` on every rank, a GPU's copy engines run all-gather, all-to-all, scatter and gather
    /// into symmetric windows, and no kernel does. `NCCL_CTA_POLICY` overrides it.
    pub fn copy_engines(self, copy_engines: bool) -> Self {
        Self { copy_engines, ..self }
    }

    /// The network between nodes: `Socket`, `IB` or a plugin's name. `NCCL_NET` overrides it.
    pub fn network(self, name: impl Into<String>) -> Self {
        Self { network: Some(name.into()), ..self }
    }

    /// The traffic class of its packets on RoCE or a plugin's network. `NCCL_IB_TC` overrides it.
    pub fn traffic_class(self, class: u8) -> Self {
        Self { traffic_class: Some(class), ..self }
    }

    /// How long init and each call wait for another rank, in place of `RCCL_TIMEOUT`.
    pub fn timeout(self, limit: Duration) -> Self {
        Self { timeout: Some(limit), ..self }
    }

    /// What messages and `rccl status` call the communicator.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }
}

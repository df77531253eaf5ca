//! What each rank tells the others about itself when they meet.

use std::fs;
use std::hash::{BuildHasher, RandomState};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::failure;
use crate::settings::Settings;
use crate::{Backend, Device, Result};

const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";
const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Card {
    pub(super) version: String,
    /// Why the rank cannot take part.
    pub(super) handicap: Option<String>,
    /// Rank 0's identifies the communicator.
    pub(super) nonce: u64,
    pub(super) backend: String,
    pub(super) fp8: String,
    /// Tells GPUs of one bus id apart, whatever `NCCL_HOSTID` says. Empty on the host.
    pub(super) boot_id: String,
    pub(super) bus_id: String,
    pub(super) architecture: String,
    /// How many of its process's kernels its GPU is sure to run at once.
    pub(super) queues: usize,
    pub(super) shm_disabled: bool,
    pub(super) first_sequence: u64,
}

impl Card {
    pub(super) fn new(device: &Result<Device>, settings: &Settings) -> Self {
        let handicap = device.as_ref().err().map(|error| format!("{:.2000}", error.to_string()));
        let device = device.as_ref().unwrap_or(&Device::HOST);
        Self {
            version: VERSION.to_owned(),
            handicap,
            nonce: RandomState::new().hash_one(std::process::id()),
            backend: device.backend().to_string(),
            fp8: format!("{:?}", device.fp8_format()).to_uppercase(),
            boot_id: device.gpu.and_then(|_| fs::read_to_string(BOOT_ID).ok()).unwrap_or_default(),
            bus_id: device.bus_id().to_owned(),
            architecture: device.architecture().to_owned(),
            queues: match device.backend() {
                Backend::Hip => settings.hip_queues,
                _ => settings.cuda_queues,
            },
            shm_disabled: settings.shm_disabled,
            first_sequence: settings.first_sequence,
        }
    }
}

/// A message to the other ranks. It describes itself, so that any version can read another's card.
pub(super) fn encode(message: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(message).expect("plain data")
}

/// The message that came from `rank`.
pub(super) fn decode<T: DeserializeOwned>(rank: usize, bytes: &[u8]) -> Result<T> {
    serde_json::from_slice(bytes).map_err(|_| {
        failure!(
            InvalidUsage,
            "rank {rank} is in another call; every rank must make the same calls in the same order"
        )
    })
}

/// Every rank's message, by rank.
pub(super) fn decode_all<T: DeserializeOwned>(
    messages: impl IntoIterator<Item = impl AsRef<[u8]>>,
) -> Result<Vec<T>> {
    messages.into_iter().enumerate().map(|(rank, bytes)| decode(rank, bytes.as_ref())).collect()
}

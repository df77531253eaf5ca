use std::io;

use crate::Backend;

/// The result of a device operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a device operation failed.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum Error {
    #[error("the {backend} runtime cannot be loaded: {reason}")]
    NoRuntime { backend: Backend, reason: String },

    #[error("the {backend} runtime is too old: it lacks {symbol}")]
    OldRuntime { backend: Backend, symbol: &'static str },

    #[error("the {backend} runtime finds no device; check {}", usual_causes(*backend))]
    NoDevice { backend: Backend },

    #[error("there is no {backend} device {index}: this process sees {count}")]
    NoSuchDevice { backend: Backend, index: u32, count: u32 },

    #[error("{call} failed with error {code} ({message})")]
    Runtime { call: &'static str, code: i32, message: String },

    #[error("{call} failed: {source}")]
    System { call: &'static str, source: io::Error },

    #[error("a peer's memory handle is unusable: {0}")]
    BadHandle(&'static str),
}

fn usual_causes(backend: Backend) -> &'static str {
    match backend {
        Backend::Hip => {
            "HIP_VISIBLE_DEVICES, ROCR_VISIBLE_DEVICES and the access to /dev/kfd and /dev/dri"
        }
        _ => "CUDA_VISIBLE_DEVICES and the access to /dev/nvidia*",
    }
}

impl Error {
    /// For `map_err`: names the system call that failed.
    pub fn system<E: Into<io::Error>>(call: &'static str) -> impl FnOnce(E) -> Self {
        move |source| Self::System { call, source: source.into() }
    }
}

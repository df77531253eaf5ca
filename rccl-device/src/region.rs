//! Mapped memory, and the handles by which peers map it.

use std::any::Any;
use std::os::fd::OwnedFd;
use std::sync::Arc;

/// A range of a device's address space, which stays mapped while any clone lives.
///
/// Dropping it never waits for a GPU: see [`retire`](crate::retire).
#[derive(Clone, Debug)]
pub struct Region {
    address: usize,
    bytes: usize,
    _owner: Arc<dyn Any + Send + Sync>,
}

impl Region {
    /// `owner` keeps the range mapped until it is dropped.
    pub(crate) fn new(address: usize, bytes: usize, owner: impl Any + Send + Sync) -> Self {
        Self { address, bytes, _owner: Arc::new(owner) }
    }

    /// The first address, as the device that made the region sees it. At least 256-byte aligned.
    pub fn address(&self) -> usize {
        self.address
    }

    /// The length that was asked for.
    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

/// What a peer needs to map shared memory: a short message and, mostly, a descriptor.
#[derive(Debug)]
pub struct Handle {
    /// Meaningful to the back end that wrote it.
    pub message: Vec<u8>,
    /// Has to travel over a Unix socket.
    pub descriptor: Option<OwnedFd>,
}

impl Handle {
    /// A handle to the first `bytes` of what `descriptor` stands for.
    pub(crate) fn of_descriptor(descriptor: OwnedFd, bytes: usize) -> Self {
        Self { message: bytes.to_ne_bytes().to_vec(), descriptor: Some(descriptor) }
    }

    /// The inverse of [`Self::of_descriptor`].
    pub(crate) fn as_descriptor(&self) -> crate::Result<(&OwnedFd, usize)> {
        match (&self.descriptor, self.message[..].try_into()) {
            (Some(descriptor), Ok(bytes)) => Ok((descriptor, usize::from_ne_bytes(bytes))),
            _ => Err(crate::Error::BadHandle("it is not a descriptor with a length")),
        }
    }
}

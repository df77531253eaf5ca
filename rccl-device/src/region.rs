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

    /// The address of `bytes` at `offset`, for a mapping within this range.
    pub(crate) fn place(&self, offset: usize, bytes: usize) -> crate::Result<usize> {
        let fits = offset <= self.bytes && bytes <= self.bytes - offset;
        fits.then(|| self.address + offset)
            .ok_or(crate::Error::BadHandle("it does not fit its place"))
    }
}

/// What a peer needs to map shared memory: a short message and, mostly, a descriptor.
#[derive(Debug, Default)]
pub struct Handle {
    /// Meaningful to the back end that wrote it.
    pub message: Vec<u8>,
    /// Has to travel over a Unix socket.
    pub descriptor: Option<OwnedFd>,
}

impl Handle {
    /// Another handle to the same memory.
    pub fn try_clone(&self) -> crate::Result<Self> {
        let descriptor = self.descriptor.as_ref().map(OwnedFd::try_clone).transpose();
        let descriptor = descriptor.map_err(crate::Error::system("dup"))?;
        Ok(Self { message: self.message.clone(), descriptor })
    }

    /// The memory's length, if it can be mapped at a chosen address, as an IPC handle's cannot.
    pub fn placeable_bytes(&self) -> Option<usize> {
        Some(self.as_descriptor().ok()?.1)
    }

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

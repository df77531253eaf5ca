//! Holds back a release until other processes have finished with the resource, or died.
//!
//! A lease is a writable mapping of a memfd. Linux refuses to seal a file against writing while
//! such a mapping exists, and refuses new ones afterwards, so one call both finds that there is no
//! lease and rules out a late one. Unlike a descriptor, a mapping can be kept from forked children.

use std::mem::ManuallyDrop;
use std::os::fd::OwnedFd;
use std::thread;
use std::time::Duration;

use memmap2::{Advice, MmapOptions, MmapRaw};
use rustix::fs::{self, MemfdFlags, SealFlags};
use rustix::io::Errno;

use crate::retire::Retiring;
use crate::{Error, Result};

const LONGEST_NAP: Duration = Duration::from_millis(100);

/// The owner's view of the leases on one resource.
pub(super) struct Leases(OwnedFd);

impl Leases {
    /// Also returns the descriptor from which leases are taken.
    pub(super) fn new() -> Result<(Self, OwnedFd)> {
        let file = fs::memfd_create("rccl-lease", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)
            .map_err(Error::system("memfd_create"))?;
        let offer = file.try_clone().map_err(Error::system("dup"))?;
        Ok((Self(file), offer))
    }

    /// Whether none is left, in which case no more are given.
    pub(super) fn try_end(&self) -> bool {
        fs::fcntl_add_seals(&self.0, SealFlags::WRITE) != Err(Errno::BUSY)
    }

    /// Drops `resource` once the result has been dropped and no lease is left.
    pub(super) fn hold_back(self, resource: impl Send + Sync + 'static) -> Retiring {
        Retiring::new(move || {
            if self.try_end() {
                return;
            }
            // Other releases must not queue behind a slow peer. Without a thread, leaking is safe.
            let resource = ManuallyDrop::new(resource);
            let _ = thread::Builder::new().name("rccl-lender".into()).spawn(move || {
                let mut nap = Duration::from_millis(1);
                while !self.try_end() {
                    thread::sleep(nap);
                    nap = LONGEST_NAP.min(2 * nap);
                }
                drop(ManuallyDrop::into_inner(resource));
            });
        })
    }
}

/// Keeps another's resource while it lives.
pub(super) struct Lease {
    _mapping: MmapRaw,
}

impl Lease {
    pub(super) fn take(offer: &OwnedFd) -> Result<Self> {
        // Nothing touches the page, so the file can be empty.
        let mapping =
            MmapOptions::new().len(1).map_raw(offer).map_err(
                |error| match Errno::from_io_error(&error) {
                    Some(Errno::PERM) => Error::BadHandle("its owner has released the memory"),
                    _ => Error::system("mmap")(error),
                },
            )?;
        mapping.advise(Advice::DontFork).map_err(Error::system("madvise"))?;
        Ok(Self { _mapping: mapping })
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::{self, RecvTimeoutError::*};

    use super::*;
    use crate::retire;

    #[test]
    fn the_resource_goes_after_the_last_lease_and_no_later_one_is_given() {
        let (resource, watcher) = mpsc::channel::<()>();
        let (leases, offer) = Leases::new().unwrap();
        let (first, second) = (Lease::take(&offer).unwrap(), Lease::take(&offer).unwrap());
        drop((leases.hold_back(resource), first));
        assert!(retire::flush(Duration::from_secs(60)));
        assert_eq!(watcher.recv_timeout(Duration::from_millis(20)), Err(Timeout));
        drop(second);
        assert_eq!(watcher.recv_timeout(Duration::from_secs(60)), Err(Disconnected));
        assert!(matches!(Lease::take(&offer), Err(Error::BadHandle(_))));
    }
}

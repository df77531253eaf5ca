//! The objects behind C's opaque pointers.
//!
//! One thread may abort a communicator while another is about to use it. So a handle's memory is
//! never freed, and is used again only after many others: a late call gets an error.

use std::collections::VecDeque;
use std::ffi::c_void;
use std::ptr::{self, NonNull};
use std::sync::{Mutex, PoisonError, RwLock, RwLockReadGuard};

use rccl::raw::life;
use rccl::{Communicator, Result};

use crate::boundary::invalid;
use crate::convert::present;
use crate::operators::Operators;

/// How many other handles of its kind end before one's address is given out again.
const QUARANTINE: usize = 4096;

#[repr(C)]
pub(crate) struct Slot<T> {
    magic: u64,
    object: RwLock<Option<T>>,
}

/// The handles of one kind.
pub(crate) struct Registry<T: 'static> {
    magic: u64,
    ended: Mutex<VecDeque<&'static Slot<T>>>,
}

impl<T> Registry<T> {
    pub(crate) const fn new(magic: &[u8; 8]) -> Self {
        Self { magic: u64::from_ne_bytes(*magic), ended: Mutex::new(VecDeque::new()) }
    }

    pub(crate) fn insert(&self, object: T) -> &'static Slot<T> {
        // Here and below, a lock that a fork left held costs only the reuse.
        let ended = self.ended.try_lock().ok().filter(|ended| ended.len() > QUARANTINE);
        let fresh = || &*Box::leak(Box::new(Slot { magic: self.magic, object: RwLock::new(None) }));
        let slot = ended.and_then(|mut ended| ended.pop_front()).unwrap_or_else(fresh);
        slot.replace(Some(object));
        slot
    }

    /// Waits for the calls that are using the object, and drops it.
    pub(crate) fn remove(&self, slot: &'static Slot<T>) {
        if slot.replace(None).is_some()
            && let Ok(mut ended) = self.ended.try_lock()
        {
            ended.push_back(slot);
        }
    }

    /// The slot at `address`, unless something else is there.
    ///
    /// # Safety
    /// Unless `address` is misaligned or in the first page, eight bytes can be read from it.
    #[inline]
    pub(crate) unsafe fn find(&self, address: *const c_void) -> Option<&'static Slot<T>> {
        let magic = address.cast::<u64>();
        // SAFETY: the caller's contract. Only `insert` writes the magic, to memory that it leaks.
        unsafe {
            (magic.addr() >= 4096 && magic.is_aligned() && magic.read() == self.magic)
                .then(|| &*address.cast())
        }
    }
}

impl<T> Slot<T> {
    /// Holds `None` once the object has been removed.
    #[inline]
    pub(crate) fn read(&self) -> RwLockReadGuard<'_, Option<T>> {
        self.object.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn address(&'static self) -> *mut c_void {
        ptr::from_ref(self).cast_mut().cast()
    }

    fn replace(&self, object: Option<T>) -> Option<T> {
        std::mem::replace(&mut self.object.write().unwrap_or_else(PoisonError::into_inner), object)
    }
}

static COMMUNICATORS: Registry<Comm> = Registry::new(b"rcclComm");

/// What an `ncclComm_t` stands for.
pub(crate) struct Comm {
    pub(crate) inner: Communicator,
    pub(crate) operators: Operators,
}

/// A communicator's handle as C passed it: NULL, ours or another library's.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub(crate) struct ncclComm_t(Option<NonNull<c_void>>);

// SAFETY: what it points at is only read, or is a `Slot<Comm>`, which is `Sync`.
unsafe impl Send for ncclComm_t {}

impl ncclComm_t {
    pub(crate) const NULL: Self = Self(None);

    pub(crate) fn new(inner: Communicator) -> Self {
        let slot = COMMUNICATORS.insert(Comm { inner, operators: Operators::default() });
        Self(NonNull::new(slot.address()))
    }

    pub(crate) fn is_null(self) -> bool {
        self.0.is_none()
    }

    pub(crate) fn address(self) -> *mut c_void {
        self.0.map_or(ptr::null_mut(), NonNull::as_ptr)
    }

    /// Runs `call` on the communicator, which is not dropped meanwhile.
    #[inline]
    pub(crate) fn with<T>(self, call: impl FnOnce(&Comm) -> Result<T>) -> Result<T> {
        let comm = self.slot()?.read();
        call(comm.as_ref().ok_or_else(|| invalid!("comm has been destroyed or aborted"))?)
    }

    /// Ends the communicator by `end`, which also ends other threads' calls, and then the handle.
    pub(crate) fn end(self, end: fn(&Communicator)) -> Result<()> {
        let is_inherited = self.with(|comm| {
            end(&comm.inner);
            Ok(life::is_inherited(&comm.inner))
        })?;
        // In a forked child, threads that no longer exist may hold the slot.
        if !is_inherited {
            COMMUNICATORS.remove(self.slot()?);
        }
        Ok(())
    }

    #[inline]
    fn slot(self) -> Result<&'static Slot<Comm>> {
        // SAFETY: C passed it as some library's handle.
        unsafe { COMMUNICATORS.find(present("comm", self.0)?.as_ptr()) }.ok_or_else(|| {
            invalid!(
                "comm is not a communicator of this library; if RCCL or NCCL is loaded too, put \
                 this one in LD_PRELOAD so that every client uses it"
            )
        })
    }
}

//! The life of a communicator, for tests in which it may fail or end at any time.

use std::ffi::c_int;
use std::ptr::{self, null, null_mut};
use std::sync::atomic::{AtomicPtr, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use super::abi::{self, Code, Config, Ptr};
use super::{Comm, UniqueId};

const POLL: Duration = Duration::from_micros(300);

/// Asserts that an abort succeeds, within the two seconds that the library promises.
#[track_caller]
pub(crate) fn abort_in_time(abort: impl FnOnce() -> Code) {
    let started = Instant::now();
    abort().expect("ncclCommAbort");
    assert!(started.elapsed().as_secs() < 2, "ncclCommAbort took {:?}", started.elapsed());
}

/// An `ncclComm_t` that any thread may hold. The library refuses one that has ended.
#[derive(Clone, Copy)]
pub(crate) struct Handle(usize);

impl From<Ptr> for Handle {
    fn from(raw: Ptr) -> Self {
        Self(raw as usize)
    }
}

/// Methods that pass the handle and some integers.
macro_rules! calls {
    ($($method:ident($($argument:ident),*) = $function:ident;)*) => {$(
        pub(crate) fn $method(self, $($argument: c_int),*) -> Code {
            // SAFETY: the library made the handle.
            unsafe { abi::$function(self.raw(), $($argument),*) }
        }
    )*};
}

impl Handle {
    calls! {
        abort() = ncclCommAbort;
        destroy() = ncclCommDestroy;
        finalize() = ncclCommFinalize;
        revoke(flags) = ncclCommRevoke;
        suspend(flags) = ncclCommSuspend;
        resume() = ncclCommResume;
    }

    pub(crate) fn raw(self) -> Ptr {
        self.0 as Ptr
    }

    /// Takes it over. It must report this rank and size.
    pub(crate) fn adopt(self, rank: usize, size: usize) -> Comm {
        // SAFETY: the library made the handle, and would refuse a second destroy.
        unsafe { Comm::adopt(self.raw(), rank, size) }
    }

    #[track_caller]
    pub(crate) fn abort_in_time(self) {
        abort_in_time(|| self.abort());
    }

    /// What `ncclCommGetAsyncError` stores, or else why it was refused.
    pub(crate) fn state(self) -> Code {
        let mut state = Code(-1);
        // SAFETY: the library made the handle, and `state` is valid for the write.
        unsafe { abi::ncclCommGetAsyncError(self.raw(), &mut state) }.ok().err().unwrap_or(state)
    }

    /// The outcome of a call that returned `code`, and may still be in progress.
    pub(crate) fn settle(self, code: Code) -> Result<(), Code> {
        if code == Code::IN_PROGRESS { self.await_change(code).ok() } else { code.ok() }
    }

    /// Polls until the state is no longer `from`.
    pub(crate) fn await_change(self, from: Code) -> Code {
        loop {
            match self.state() {
                state if state == from => thread::sleep(POLL),
                state => return state,
            }
        }
    }

    pub(crate) fn memory_statistic(self, statistic: c_int) -> Result<u64, Code> {
        let mut value = u64::MAX;
        // SAFETY: the library made the handle, and `value` is valid for the write.
        unsafe { abi::ncclCommMemStats(self.raw(), statistic, &mut value) }.ok().map(|()| value)
    }

    pub(crate) fn unique_id(self) -> UniqueId {
        let mut id = UniqueId([0; 128]);
        // SAFETY: the library made the handle, and `id` is valid for the write.
        unsafe { abi::ncclCommGetUniqueId(self.raw(), &mut id) }.expect("ncclCommGetUniqueId");
        id
    }

    pub(crate) fn split(self, color: c_int, key: c_int) -> Result<Option<Self>, Code> {
        let place = Place::default();
        place.split(self, color, key).ok()?;
        self.await_child(&place)
    }

    pub(crate) fn shrink(self, excluded: &[usize], flags: c_int) -> Result<Self, Code> {
        let (place, count) = (Place::default(), excluded.len() as c_int);
        let mut list = Vec::from_iter(excluded.iter().map(|&rank| rank as c_int));
        // SAFETY: the list has that length, and the place outlives the wait.
        unsafe {
            abi::ncclCommShrink(self.raw(), list.as_mut_ptr(), count, place.raw(), null(), flags)
        }
        .ok()?;
        Ok(self.await_child(&place)?.expect("a shrink's handle"))
    }

    /// As PyTorch does, this polls the parent. A child that has come is good in any case.
    fn await_child(self, place: &Place) -> Result<Option<Self>, Code> {
        let state = self.await_change(Code::IN_PROGRESS);
        if state != Code::SUCCESS {
            // After this nothing writes to the place. Another thread may have aborted it already.
            _ = self.abort();
            place.get().into_iter().for_each(Self::abort_in_time);
        }
        state.ok().map(|()| place.get())
    }
}

/// Where the library stores a new handle, perhaps while another thread looks.
#[derive(Default)]
pub(crate) struct Place(AtomicPtr<std::ffi::c_void>);

impl Place {
    pub(crate) fn get(&self) -> Option<Handle> {
        Some(self.0.load(Ordering::Acquire)).filter(|raw| !raw.is_null()).map(Handle::from)
    }

    pub(crate) fn wait(&self) -> Handle {
        loop {
            match self.get() {
                Some(handle) => return handle,
                None => thread::sleep(POLL),
            }
        }
    }

    pub(crate) fn raw(&self) -> *mut Ptr {
        self.0.as_ptr()
    }

    pub(crate) fn init(&self, size: usize, id: UniqueId, rank: usize, config: Config) -> Code {
        // SAFETY: an init has stored its handle when it, or its group, returns.
        unsafe { abi::ncclCommInitRankConfig(self.raw(), size as _, id, rank as _, &config) }
    }

    /// The caller keeps `self` until the split has ended.
    pub(crate) fn split(&self, parent: Handle, color: c_int, key: c_int) -> Code {
        // SAFETY: see above.
        unsafe { abi::ncclCommSplit(parent.raw(), color, key, self.raw(), null()) }
    }

    /// A member passes its handle and rank -1.
    pub(crate) fn grow(
        &self,
        parent: Option<Handle>,
        size: usize,
        id: Option<&UniqueId>,
        rank: c_int,
    ) -> Code {
        let (parent, id) =
            (parent.map_or(null_mut(), Handle::raw), id.map_or(null(), ptr::from_ref));
        // SAFETY: as in `init`; the id is NULL or borrowed.
        unsafe { abi::ncclCommGrow(parent, size as _, id, rank, self.raw(), null()) }
    }
}

//! The calls that make communicators.

use std::ffi::{c_char, c_int, c_void};
use std::mem;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicPtr, Ordering};

use rccl::raw::{Task, life};
use rccl::{Communicator, Config, Device, Result, Shrink, Status, UniqueId};

use crate::boundary::{enter, invalid, ncclResult_t, read_log_settings};
use crate::config::{self, ncclConfig_t};
use crate::convert::{BACKENDS, array, enumerator, natural, present, rcclBackend_t};
use crate::group::{self, member};
use crate::handle::ncclComm_t;

/// The name under which the ranks of a new communicator meet. It holds a secret.
#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct ncclUniqueId {
    internal: [c_char; 128],
}

impl ncclUniqueId {
    fn generate() -> Result<Self> {
        read_log_settings();
        Ok(Self { internal: UniqueId::generate()?.as_bytes().map(|byte| byte as c_char) })
    }

    fn get(&self) -> UniqueId {
        UniqueId::from_bytes(self.internal.map(|byte| byte.to_ne_bytes()[0]))
    }
}

/// Where a new handle goes, perhaps from another thread while the caller polls it.
pub(crate) struct Destination(&'static AtomicPtr<c_void>);

impl Destination {
    /// Stores NULL there.
    ///
    /// # Safety
    /// `place` is NULL, or can be written until the call that makes the handle is complete.
    pub(crate) unsafe fn new(name: &str, place: *mut ncclComm_t) -> Result<Self> {
        read_log_settings();
        let place = present(name, NonNull::new(place))?;
        // SAFETY: the caller's contract; a handle is a pointer.
        let destination = Self(unsafe { AtomicPtr::from_ptr(place.as_ptr().cast()) });
        destination.set(ncclComm_t::NULL);
        Ok(destination)
    }

    fn set(&self, comm: ncclComm_t) {
        self.0.store(comm.address(), Ordering::Release);
    }

    /// Hands out a communicator before it is connected, so that it can be polled and aborted.
    fn connect(self, (comm, task): (Communicator, Task<()>)) -> Result<Status> {
        let comm = ncclComm_t::new(comm);
        self.set(comm);
        group::connect(Newborn { comm, destination: self }, task)
    }

    /// Hands out a communicator once it is connected. The caller polls its parent.
    fn fill<T: Into<Option<Communicator>> + 'static>(self, task: Task<T>) -> Result<()> {
        let deliver = move |child: T| {
            child.into().into_iter().for_each(|child| self.set(ncclComm_t::new(child)));
            Ok(())
        };
        group::step(task, deliver).map(drop)
    }
}

/// A handle that is taken back when this is dropped.
pub(crate) struct Newborn {
    comm: ncclComm_t,
    destination: Destination,
}

impl Newborn {
    pub(crate) fn keep(self) {
        mem::forget(self);
    }
}

impl Drop for Newborn {
    fn drop(&mut self) {
        self.destination.set(ncclComm_t::NULL);
        // Another thread may have aborted it already.
        _ = self.comm.end(Communicator::abort);
    }
}

pub(crate) fn join(
    destination: Destination,
    ids: &[ncclUniqueId],
    rank: c_int,
    nranks: c_int,
    config: Option<Config>,
) -> Result<Status> {
    let (size, rank) = (natural("nranks", nranks)?, natural("rank", rank)?);
    let ids = Vec::from_iter(ids.iter().map(ncclUniqueId::get));
    destination.connect(life::join(&ids, rank, size, config.unwrap_or_default())?)
}

/// Makes an id for one communicator. This process has to live until its ranks have met.
#[unsafe(no_mangle)]
extern "C" fn ncclGetUniqueId(uniqueId: Option<&mut ncclUniqueId>) -> ncclResult_t {
    enter("ncclGetUniqueId", || {
        let place = present("uniqueId", uniqueId)?;
        ncclUniqueId::generate().map(|id| *place = id)
    })
}

/// Joins a communicator on the calling thread's device, and waits for the other ranks.
#[unsafe(no_mangle)]
unsafe extern "C" fn ncclCommInitRank(
    comm: *mut ncclComm_t,
    nranks: c_int,
    commId: ncclUniqueId,
    rank: c_int,
) -> ncclResult_t {
    member("ncclCommInitRank", || {
        // SAFETY: the header's contract.
        join(unsafe { Destination::new("comm", comm) }?, &[commId], rank, nranks, None)
    })
}

/// As ncclCommInitRank, with options.
#[unsafe(no_mangle)]
unsafe extern "C" fn ncclCommInitRankConfig(
    comm: *mut ncclComm_t,
    nranks: c_int,
    commId: ncclUniqueId,
    rank: c_int,
    config: *mut ncclConfig_t,
) -> ncclResult_t {
    // SAFETY: the header's contract.
    member("ncclCommInitRankConfig", || unsafe {
        join(
            Destination::new("comm", comm)?,
            &[commId],
            rank,
            nranks,
            config::of_communicator(config)?,
        )
    })
}

/// As ncclCommInitRankConfig, with several ids to spread the load. All ranks pass the same list.
#[unsafe(no_mangle)]
unsafe extern "C" fn ncclCommInitRankScalable(
    newcomm: *mut ncclComm_t,
    nranks: c_int,
    myrank: c_int,
    nId: c_int,
    commIds: *mut ncclUniqueId,
    config: *mut ncclConfig_t,
) -> ncclResult_t {
    // SAFETY: the header's contract.
    member("ncclCommInitRankScalable", || unsafe {
        let destination = Destination::new("newcomm", newcomm)?;
        if !(1..=nranks).contains(&nId) {
            return Err(invalid!("nId is {nId}, but must be from 1 to nranks, {nranks}"));
        }
        let ids = array("commIds", commIds, nId as usize)?;
        join(destination, ids, myrank, nranks, config::of_communicator(config)?)
    })
}

/// As ncclCommInitRankConfig, on a back end that need not be the process's default. An extension.
#[unsafe(no_mangle)]
unsafe extern "C" fn rcclCommInitRankBackend(
    comm: *mut ncclComm_t,
    nranks: c_int,
    commId: ncclUniqueId,
    rank: c_int,
    config: *mut ncclConfig_t,
    backend: rcclBackend_t,
) -> ncclResult_t {
    member("rcclCommInitRankBackend", || {
        // SAFETY: the header's contract.
        let (destination, mut config) =
            unsafe { (Destination::new("comm", comm)?, config::of_communicator(config)?) };
        if let Some(backend) = enumerator("backend", backend, &BACKENDS)? {
            config = Some(config.unwrap_or_default().device(Device::current_of(backend)?));
        }
        join(destination, &[commId], rank, nranks, config)
    })
}

/// Makes all `ndev` ranks of a communicator in this process. Without a list, rank n takes device n.
#[unsafe(no_mangle)]
unsafe extern "C" fn ncclCommInitAll(
    comm: *mut ncclComm_t,
    ndev: c_int,
    devlist: *const c_int,
) -> ncclResult_t {
    member("ncclCommInitAll", || {
        read_log_settings();
        let (places, size) = (present("comm", NonNull::new(comm))?, natural("ndev", ndev)?);
        let backend = Device::default_backend()?;
        // SAFETY: the list is NULL or has `ndev` entries.
        let listed = unsafe { array("devlist", devlist, size) }.ok();
        let device = |rank| {
            let index =
                listed.map_or(Ok(rank), |list| natural("a device of devlist", list[rank]))?;
            Device::new(backend, index as u32)
        };
        let devices = (0..size).map(device).collect::<Result<Vec<_>>>()?;
        for (rank, made) in Communicator::all(&devices)?.into_iter().enumerate() {
            // SAFETY: the array has `ndev` entries.
            unsafe { places.add(rank).write(ncclComm_t::new(made)) };
        }
        Ok(())
    })
}

/// Makes one communicator for each colour, ordered by key and then by rank. Every rank calls it;
/// one that passes NCCL_SPLIT_NOCOLOR gets NULL. A NULL config inherits the parent's. If the parent
/// is non-blocking, poll it until `*newcomm` has been stored.
#[unsafe(no_mangle)]
unsafe extern "C" fn ncclCommSplit(
    comm: ncclComm_t,
    color: c_int,
    key: c_int,
    newcomm: *mut ncclComm_t,
    config: *mut ncclConfig_t,
) -> ncclResult_t {
    const NO_COLOR: c_int = -1;
    member("ncclCommSplit", || {
        // SAFETY: the header's contract.
        let (destination, config) =
            unsafe { (Destination::new("newcomm", newcomm)?, config::of_communicator(config)?) };
        let color = (color != NO_COLOR).then_some(color);
        destination.fill(comm.with(|comm| life::split(&comm.inner, color, key, config))?)
    })
}

/// As ncclCommSplit, without the listed ranks, which may be dead. Only the others call it.
/// NCCL_SHRINK_ABORT first revokes the parent, as does a failure of the parent.
#[unsafe(no_mangle)]
unsafe extern "C" fn ncclCommShrink(
    comm: ncclComm_t,
    excludeRanksList: *mut c_int,
    excludeRanksCount: c_int,
    newcomm: *mut ncclComm_t,
    config: *mut ncclConfig_t,
    shrinkFlags: c_int,
) -> ncclResult_t {
    member("ncclCommShrink", || {
        let count = natural("excludeRanksCount", excludeRanksCount)?;
        // SAFETY: the header's contract.
        let (destination, config, excluded) = unsafe {
            let destination = Destination::new("newcomm", newcomm)?;
            (
                destination,
                config::of_communicator(config)?,
                array("excludeRanksList", excludeRanksList, count)?,
            )
        };
        let excluded = excluded.iter().map(|&rank| natural("a rank of excludeRanksList", rank));
        let excluded = excluded.collect::<Result<Vec<_>>>()?;
        let mode = enumerator("shrinkFlags", shrinkFlags, &[Shrink::Keep, Shrink::Abort])?;
        destination.fill(comm.with(|comm| life::shrink(&comm.inner, &excluded, mode, config))?)
    })
}

/// Makes the id for one ncclCommGrow.
#[unsafe(no_mangle)]
extern "C" fn ncclCommGetUniqueId(
    comm: ncclComm_t,
    uniqueId: Option<&mut ncclUniqueId>,
) -> ncclResult_t {
    enter("ncclCommGetUniqueId", || {
        let place = comm.with(|_| present("uniqueId", uniqueId))?;
        ncclUniqueId::generate().map(|id| *place = id)
    })
}

/// Makes a communicator of more ranks. Members pass their comm and rank -1, and keep their ranks;
/// at least one of them passes the id. Newcomers pass NULL, the id and their rank.
#[unsafe(no_mangle)]
unsafe extern "C" fn ncclCommGrow(
    comm: ncclComm_t,
    nRanks: c_int,
    uniqueId: Option<&ncclUniqueId>,
    rank: c_int,
    newcomm: *mut ncclComm_t,
    config: *mut ncclConfig_t,
) -> ncclResult_t {
    member("ncclCommGrow", || {
        // SAFETY: the header's contract.
        let (destination, config) =
            unsafe { (Destination::new("newcomm", newcomm)?, config::of_communicator(config)?) };
        if comm.is_null() {
            return join(destination, &[*present("uniqueId", uniqueId)?], rank, nRanks, config);
        }
        if rank != -1 {
            return Err(invalid!("rank is {rank}, but a member keeps its rank and must pass -1"));
        }
        let (size, id) = (natural("nRanks", nRanks)?, uniqueId.map(ncclUniqueId::get));
        destination.connect(comm.with(|comm| life::grow(&comm.inner, size, id, config))?)
    })
}

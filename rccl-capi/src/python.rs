//! What the Python package needs beyond the header: devices, streams and events for its stand-in
//! for `cuda.core`, and three more calls. None is public: they change with that package.
//!
//! A device is an index of the default back end.

use std::any::Any;
use std::collections::BTreeMap;
use std::ffi::{c_int, c_uint};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rccl::raw::runtime::{self, Event};
use rccl::{Device, Fp8Format, Result, Status, Stream};

use crate::boundary::{enter, invalid, ncclResult_t};
use crate::config::{self, ncclConfig_t};
use crate::convert::{BACKENDS, present, rcclBackend_t};
use crate::group::member;
use crate::handle::ncclComm_t;
use crate::init::{Destination, join, ncclUniqueId};

/// The GPU streams and events that were made here, by their runtime's handles.
fn objects() -> MutexGuard<'static, BTreeMap<usize, Box<dyn Any + Send>>> {
    static OBJECTS: Mutex<BTreeMap<usize, Box<dyn Any + Send>>> = Mutex::new(BTreeMap::new());
    OBJECTS.lock().unwrap_or_else(PoisonError::into_inner)
}

fn device(index: c_uint) -> Result<Device> {
    Device::new(Device::default_backend()?, index)
}

fn give<T>(name: &str, place: Option<&mut T>, make: impl FnOnce() -> Result<T>) -> ncclResult_t {
    enter(name, || {
        let place = present("the result's place", place)?;
        make().map(|value| *place = value)
    })
}

#[unsafe(no_mangle)]
extern "C" fn rcclPyDefaultBackend(backend: Option<&mut rcclBackend_t>) -> ncclResult_t {
    give("rcclPyDefaultBackend", backend, || {
        let default = Some(Device::default_backend()?);
        Ok(BACKENDS.iter().take_while(|&&backend| backend != default).count() as c_int)
    })
}

#[unsafe(no_mangle)]
extern "C" fn rcclPyDeviceCount(count: Option<&mut c_uint>) -> ncclResult_t {
    give("rcclPyDeviceCount", count, || Device::count(Device::default_backend()?))
}

#[unsafe(no_mangle)]
extern "C" fn rcclPyGetDevice(index: Option<&mut c_uint>) -> ncclResult_t {
    give("rcclPyGetDevice", index, || Ok(Device::current()?.index()))
}

#[unsafe(no_mangle)]
extern "C" fn rcclPySetDevice(index: c_uint) -> ncclResult_t {
    enter("rcclPySetDevice", || runtime::make_current(device(index)?))
}

#[unsafe(no_mangle)]
extern "C" fn rcclPyStreamCreate(index: c_uint, handle: Option<&mut usize>) -> ncclResult_t {
    give("rcclPyStreamCreate", handle, || {
        let stream = Stream::new(device(index)?)?;
        let handle = stream.handle().ok_or_else(|| invalid!("use rcclStreamCreate on the host"))?;
        objects().insert(handle, Box::new(stream));
        Ok(handle)
    })
}

/// # Safety
/// The stream is live.
#[unsafe(no_mangle)]
unsafe extern "C" fn rcclPyStreamSynchronize(index: c_uint, stream: usize) -> ncclResult_t {
    // SAFETY: the caller's contract.
    enter("rcclPyStreamSynchronize", || unsafe { runtime::synchronize(device(index)?, stream) })
}

#[unsafe(no_mangle)]
extern "C" fn rcclPyEventCreate(index: c_uint, handle: Option<&mut usize>) -> ncclResult_t {
    give("rcclPyEventCreate", handle, || {
        let event = Event::new(device(index)?)?;
        let handle = event.handle();
        objects().insert(handle, Box::new(event));
        Ok(handle)
    })
}

/// # Safety
/// The event and the stream are live.
#[unsafe(no_mangle)]
unsafe extern "C" fn rcclPyEventRecord(index: c_uint, event: usize, stream: usize) -> ncclResult_t {
    // SAFETY: the caller's contract.
    enter("rcclPyEventRecord", || unsafe { runtime::record(device(index)?, event, stream) })
}

#[unsafe(no_mangle)]
extern "C" fn rcclPyEventQuery(event: usize) -> ncclResult_t {
    enter("rcclPyEventQuery", || {
        let objects = objects();
        let event = objects.get(&event).and_then(|object| object.downcast_ref::<Event>());
        let event = event.ok_or_else(|| invalid!("the event was not made by this library"))?;
        Ok(if event.is_reached()? { Status::Ready } else { Status::InProgress })
    })
}

#[unsafe(no_mangle)]
extern "C" fn rcclPyRelease(handle: usize) -> ncclResult_t {
    enter("rcclPyRelease", || {
        let object = objects().remove(&handle);
        object.map(drop).ok_or_else(|| invalid!("no stream or event has this handle"))
    })
}

/// Joins on the host, with one limit for that and for every call.
#[unsafe(no_mangle)]
unsafe extern "C" fn rcclPyCommInitHost(
    comm: *mut ncclComm_t,
    nranks: c_int,
    id: ncclUniqueId,
    rank: c_int,
    config: *mut ncclConfig_t,
    seconds: f64,
) -> ncclResult_t {
    member("rcclPyCommInitHost", || {
        // SAFETY: as for ncclCommInitRankConfig.
        let (destination, config) =
            unsafe { (Destination::new("comm", comm)?, config::of_communicator(config)?) };
        let config = config.unwrap_or_default().device(Device::HOST).timeout(limit(seconds)?);
        join(destination, &[id], rank, nranks, Some(config))
    })
}

fn limit(seconds: f64) -> Result<Duration> {
    Duration::try_from_secs_f64(seconds).map_err(|error| invalid!("{error}"))
}

#[unsafe(no_mangle)]
extern "C" fn rcclPyCommSetTimeout(comm: ncclComm_t, seconds: f64) -> ncclResult_t {
    enter("rcclPyCommSetTimeout", || {
        let limit = limit(seconds)?;
        comm.with(|comm| {
            comm.inner.set_timeout(Some(limit));
            Ok(())
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn rcclPyCommUsesFnuz(comm: ncclComm_t, answer: Option<&mut bool>) -> ncclResult_t {
    give("rcclPyCommUsesFnuz", answer, || {
        comm.with(|comm| Ok(comm.inner.device().fp8_format() == Fp8Format::Fnuz))
    })
}

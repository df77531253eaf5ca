//! Streams and events.

use super::api::{self, Opaque, call};
use super::{Current, Gpu};
use crate::retire::Retiring;
use crate::{Error, Result};

/// Somebody's `hipStream_t` or `cudaStream_t`. The default is the null stream.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stream(pub usize);

/// A stream of our own, which does not synchronise with the null stream.
pub struct OwnedStream {
    pub(super) gpu: &'static Gpu,
    handle: Stream,
    _release: Retiring,
}

impl OwnedStream {
    /// Valid while `self` lives.
    pub fn handle(&self) -> Stream {
        self.handle
    }

    /// Whether all the work on the stream has finished.
    pub fn is_idle(&self) -> Result<bool> {
        let gpu = self.gpu;
        // SAFETY: the stream lives as long as `self`.
        let query = |_: &_| unsafe { call!(gpu.vendor, gpu.api().stream_query, self.handle.0) };
        readiness(gpu.outside_capture(query))
    }

    /// Waits for all the work on the stream.
    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: the stream lives as long as `self`.
        unsafe { self.gpu.enter()?.synchronize(self.handle) }
    }
}

/// A point in a stream's work, without timing.
pub struct Event {
    gpu: &'static Gpu,
    pub(super) handle: Opaque,
    _release: Retiring,
}

impl Event {
    /// Its `hipEvent_t` or `cudaEvent_t`, valid while `self` lives.
    pub fn handle(&self) -> usize {
        self.handle
    }

    /// Whether the work before its last record has finished. True if it was never recorded.
    pub fn is_reached(&self) -> Result<bool> {
        let gpu = self.gpu;
        // SAFETY: the event lives as long as `self`.
        let query = |_: &_| unsafe { call!(gpu.vendor, gpu.api().event_query, self.handle) };
        readiness(gpu.outside_capture(query))
    }
}

fn readiness(query: Result<()>) -> Result<bool> {
    match query {
        Err(Error::Runtime { code: api::ERROR_NOT_READY, .. }) => Ok(false),
        queried => queried.map(|()| true),
    }
}

impl Current {
    /// Creates a stream on this GPU.
    pub fn create_stream(&self) -> Result<OwnedStream> {
        let (gpu, mut handle) = (self.gpu, 0);
        // SAFETY: the output is a local, and the stream is destroyed once, after its last use.
        let _release = unsafe {
            call!(gpu.vendor, gpu.api().stream_create, &mut handle, api::STREAM_NON_BLOCKING)?;
            gpu.on_drop(move || call!(gpu.vendor, gpu.api().stream_destroy, handle))
        };
        Ok(OwnedStream { gpu, handle: Stream(handle), _release })
    }

    /// Creates an event on this GPU.
    pub fn create_event(&self) -> Result<Event> {
        let (gpu, mut handle) = (self.gpu, 0);
        // SAFETY: the output is a local, and the event is destroyed once, after its last use.
        let _release = unsafe {
            call!(gpu.vendor, gpu.api().event_create, &mut handle, api::EVENT_DISABLE_TIMING)?;
            gpu.on_drop(move || call!(gpu.vendor, gpu.api().event_destroy, handle))
        };
        Ok(Event { gpu, handle, _release })
    }

    /// A number that no other stream has or will have, if the runtime can give one. A handle is
    /// no such thing: it may come back after its stream is destroyed, or differ by thread.
    ///
    /// # Safety
    /// `stream` is live.
    pub unsafe fn stream_id(&self, stream: Stream) -> Result<Option<u64>> {
        // SAFETY: the caller's contract.
        unsafe { self.gpu.vendor.stream_id(stream) }
    }

    /// Moves `event` to the present end of `stream`.
    ///
    /// # Safety
    /// `stream` is live.
    pub unsafe fn record(&self, event: &Event, stream: Stream) -> Result<()> {
        // SAFETY: the caller's contract.
        unsafe { self.record_raw(event.handle, stream) }
    }

    /// [`Self::record`] for somebody's `hipEvent_t` or `cudaEvent_t`.
    ///
    /// # Safety
    /// `event` and `stream` are live.
    pub unsafe fn record_raw(&self, event: usize, stream: Stream) -> Result<()> {
        // SAFETY: the caller's contract.
        unsafe { call!(self.gpu.vendor, self.gpu.api().event_record, event, stream.0) }
    }

    /// Holds back later work on `stream` until the last record of `event` is reached.
    ///
    /// # Safety
    /// `stream` is live.
    pub unsafe fn wait(&self, stream: Stream, event: &Event) -> Result<()> {
        // SAFETY: the caller's contract.
        unsafe { call!(self.gpu.vendor, self.gpu.api().stream_wait, stream.0, event.handle, 0) }
    }

    /// Waits for all the work on `stream`.
    ///
    /// # Safety
    /// `stream` is live.
    pub unsafe fn synchronize(&self, stream: Stream) -> Result<()> {
        // SAFETY: the caller's contract.
        unsafe { call!(self.gpu.vendor, self.gpu.api().stream_synchronize, stream.0) }
    }

    /// Enqueues a copy between addresses of this GPU or of the host.
    ///
    /// # Safety
    /// `stream` is live, and the ranges are disjoint and stay valid until it has done the copy.
    pub unsafe fn copy(&self, to: usize, from: usize, bytes: usize, stream: Stream) -> Result<()> {
        // SAFETY: the caller's contract.
        unsafe { self.gpu.vendor.copy(to, from, bytes, stream) }
    }
}

//! Streams, and graphs of the work on them.

use std::fmt;
use std::sync::Arc;

use rccl_device::gpu::{self, OwnedStream};

use crate::error::failure;
use crate::worker::Worker;
use crate::{Device, Result};

/// A queue of work on one device, which runs in order while the caller goes on.
///
/// On the host it is a thread. Dropping it lets the queued work finish in the background.
pub struct Stream {
    device: Device,
    pub(crate) kind: Kind,
}

pub(crate) enum Kind {
    Gpu(OwnedStream),
    Host(Arc<Worker>),
}

impl Stream {
    /// A new stream. On a GPU it does not synchronise with the null stream.
    pub fn new(device: Device) -> Result<Self> {
        let kind = match device.gpu {
            Some(gpu) => Kind::Gpu(gpu.outside_capture(gpu::Current::create_stream)?),
            None => Kind::Host(Worker::start()?),
        };
        Ok(Self { device, kind })
    }

    /// Where its work runs.
    pub fn device(&self) -> Device {
        self.device
    }

    /// Its `hipStream_t` or `cudaStream_t`, for kernels of your own. `None` on the host.
    pub fn handle(&self) -> Option<usize> {
        self.on_gpu().ok().map(|stream| stream.handle().0)
    }

    /// Whether all its work has ended.
    pub fn is_idle(&self) -> Result<bool> {
        match &self.kind {
            Kind::Host(worker) => worker.is_idle(),
            Kind::Gpu(stream) => Ok(stream.is_idle()?),
        }
    }

    /// Waits for the work that is on it now. On the host it returns that work's first error. A
    /// GPU's work ends early if its communicator fails, which only that one's
    /// [status](crate::Communicator::status) shows.
    pub fn synchronize(&self) -> Result<()> {
        match &self.kind {
            Kind::Gpu(stream) => Ok(stream.synchronize()?),
            Kind::Host(worker) => worker.synchronize(),
        }
    }

    /// Records what `enqueue` puts on this GPU stream, without running it.
    pub(crate) fn record(&self, enqueue: impl FnOnce() -> Result<()>) -> Result<Graph> {
        let (graph, enqueued) = self.on_gpu()?.capture(enqueue)?;
        enqueued.map(|()| Graph(graph))
    }

    fn on_gpu(&self) -> Result<&OwnedStream> {
        match &self.kind {
            Kind::Gpu(stream) => Ok(stream),
            Kind::Host(_) => Err(failure!(InvalidUsage, "only a GPU's stream has graphs")),
        }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if let Kind::Host(worker) = &self.kind {
            worker.close();
        }
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Stream({})", self.device)
    }
}

/// Calls that [`Stream::capture`] recorded.
pub struct Graph(gpu::Graph);

impl Graph {
    /// Enqueues the calls again. Every rank has to replay its own graph of them.
    ///
    /// # Safety
    /// The buffers that they named still exist, and nothing else writes to them, or reads the
    /// outputs, until the replay has finished.
    pub unsafe fn replay(&self, stream: &Stream) -> Result<()> {
        // SAFETY: the caller's contract.
        Ok(unsafe { self.0.replay(stream.on_gpu()?) }?)
    }
}

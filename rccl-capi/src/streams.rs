//! Streams: a GPU runtime's, or ours for the host.

use std::ffi::c_void;

use rccl::raw::Queue;
use rccl::{Communicator, Device, Result, Status, Stream};

use crate::boundary::{enter, invalid, ncclResult_t};
use crate::convert::present;
use crate::handle::{Registry, Slot};

static STREAMS: Registry<Stream> = Registry::new(b"rcclStrm");

/// A stream as C passed it.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub(crate) struct rcclStream_t(*mut c_void);

impl rcclStream_t {
    /// Runs `call` with what this stream means to `comm`.
    #[inline]
    pub(crate) fn on(
        self,
        comm: &Communicator,
        call: impl FnOnce(Queue) -> Result<()>,
    ) -> Result<()> {
        if self.0.is_null() || comm.device() != Device::HOST {
            call(Queue::Foreign(self.0 as usize))
        } else {
            self.with(|stream| call(Queue::Own(stream)))
        }
    }

    fn with<T>(self, call: impl FnOnce(&Stream) -> Result<T>) -> Result<T> {
        call(self.slot()?.read().as_ref().ok_or_else(|| invalid!("stream has been destroyed"))?)
    }

    fn slot(self) -> Result<&'static Slot<Stream>> {
        // SAFETY: C passed it as a stream, and a GPU runtime's are addresses or small numbers.
        unsafe { STREAMS.find(self.0) }.ok_or_else(|| {
            invalid!(
                "stream is not from rcclStreamCreate, as it must be on the host; if a GPU was \
                 meant, set RCCL_BACKEND to see why none was found"
            )
        })
    }
}

/// Makes a stream for communicators on the host: a thread that runs their calls in order. An
/// extension, as are the other rcclStream calls.
#[unsafe(no_mangle)]
extern "C" fn rcclStreamCreate(stream: Option<&mut rcclStream_t>) -> ncclResult_t {
    enter("rcclStreamCreate", || {
        let place = present("stream", stream)?;
        Stream::new(Device::HOST).map(|made| place.0 = STREAMS.insert(made).address())
    })
}

/// Returns ncclInProgress while the stream has work, and then what rcclStreamSynchronize would.
#[unsafe(no_mangle)]
extern "C" fn rcclStreamQuery(stream: rcclStream_t) -> ncclResult_t {
    enter("rcclStreamQuery", || {
        stream.with(|stream| match stream.is_idle()? {
            true => stream.synchronize().map(|()| Status::Ready),
            false => Ok(Status::InProgress),
        })
    })
}

/// Waits for the stream's work, and returns its first error since the last wait.
#[unsafe(no_mangle)]
extern "C" fn rcclStreamSynchronize(stream: rcclStream_t) -> ncclResult_t {
    enter("rcclStreamSynchronize", || stream.with(Stream::synchronize))
}

/// Frees the stream. Its work finishes in the background.
#[unsafe(no_mangle)]
extern "C" fn rcclStreamDestroy(stream: rcclStream_t) -> ncclResult_t {
    enter("rcclStreamDestroy", || stream.with(|_| stream.slot()).map(|slot| STREAMS.remove(slot)))
}

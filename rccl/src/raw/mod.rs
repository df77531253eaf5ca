//! The untyped interface, on which the safe one and the C ABI are built.
//!
//! Here buffers are addresses, types are values, streams may be the program's own, and a call on a
//! stream returns once it is enqueued. Messages name arguments as `rccl.h` does.
//!
//! ```
//! use rccl::raw::{self, Call, Collective, Queue, Reduction};
//! use rccl::{Communicator, DataType, Device};
//!
//! let comm = Communicator::all(&[Device::HOST])?.remove(0);
//! let (input, mut output) = ([1.5_f32, 2.5], [0.0_f32; 2]);
//! let (from, to) = (input.as_ptr() as usize, output.as_mut_ptr() as usize);
//! let call = Call::new(Collective::AllReduce, from, to, 2, DataType::F32).reduction(Reduction::Max);
//! // SAFETY: both arrays hold two floats, and the host's null stream finishes before it returns.
//! unsafe { raw::issue(&comm, &call, Queue::NULL)? };
//! assert_eq!(output, input);
//! # Ok::<(), rccl::Error>(())
//! ```

mod call;
mod group;
pub mod life;
pub mod memory;
pub mod runtime;
mod task;

use std::slice;
use std::sync::Arc;

pub use rccl_device::Reduction;
use rccl_device::gpu;
use rccl_plan::Work;
pub use rccl_plan::{Collective, Direction, Scalar};

pub use self::call::{Blocks, Call, Transfer};
pub use self::group::Group;
pub(crate) use self::task::guarded;
pub use self::task::{Running, Task};
use crate::error::failure;
use crate::rank::Rank;
use crate::stream::Kind;
use crate::worker::Worker;
use crate::{Communicator, Result, Stream};

/// The stream that a call is ordered on.
#[derive(Clone, Copy, Debug)]
pub enum Queue<'a> {
    /// A `hipStream_t` or `cudaStream_t` of the communicator's GPU.
    Foreign(usize),
    /// A stream of the communicator's device.
    Own(&'a Stream),
}

impl Queue<'_> {
    /// The null stream. On the host, its work is done when the call or the group's launch returns.
    pub const NULL: Self = Self::Foreign(0);
}

/// A [`Queue`] that has been checked against a rank.
#[derive(Clone, Copy)]
enum Target<'a> {
    Gpu(gpu::Stream),
    Caller,
    Worker(&'a Arc<Worker>),
}

impl<'a> Queue<'a> {
    #[inline]
    fn target(self, rank: &Rank) -> Result<Target<'a>> {
        let device = rank.device;
        match self {
            Self::Foreign(handle) if device.gpu.is_some() => Ok(Target::Gpu(gpu::Stream(handle))),
            Self::Foreign(0) => Ok(Target::Caller),
            Self::Foreign(_) => Err(failure!(
                InvalidArgument,
                "stream is neither NULL nor from rcclStreamCreate, and the communicator is on the \
                 host; if a GPU was meant, set RCCL_BACKEND to see why none was found"
            )),
            Self::Own(stream) if stream.device() != device => Err(failure!(
                InvalidArgument,
                "the stream is on {}, but the communicator is on {device}",
                stream.device()
            )),
            Self::Own(stream) => Ok(match &stream.kind {
                Kind::Gpu(stream) => Target::Gpu(stream.handle()),
                Kind::Host(worker) => Target::Worker(worker),
            }),
        }
    }
}

/// Makes one collective call outside any [`Group`].
///
/// # Safety
/// The call's addresses are valid on the communicator's device for the lengths that its count
/// implies, and nothing else writes to them, or reads the output, until the work has finished.
/// A foreign stream is live.
#[inline]
pub unsafe fn issue(comm: &Communicator, call: &Call, queue: Queue<'_>) -> Result<()> {
    let rank = &*comm.rank;
    rank.admit()?;
    let target = queue.target(rank).map_err(|error| rank.sign(error))?;
    let Some(checked) = call.check(rank).map_err(|error| rank.sign(error))? else { return Ok(()) };
    let streams = match &target {
        Target::Gpu(stream) => slice::from_ref(stream),
        Target::Caller => {
            rank.queued.drain();
            &[]
        }
        Target::Worker(_) => {
            let mut group = Group::new();
            group.call(comm, call, queue)?;
            // SAFETY: the caller's contract.
            return unsafe { group.launch() };
        }
    };
    // SAFETY: the caller's contract.
    unsafe { rank.submit(Work { calls: slice::from_ref(&checked), ..Work::default() }, streams) }
}

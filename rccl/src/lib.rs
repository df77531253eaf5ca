//! Collective communication for AMD GPUs, NVIDIA GPUs and CPUs.
//!
//! Each *rank* of a job makes a [`Communicator`] from one [`UniqueId`], and all of them then make
//! the same [calls](Collectives) in the same order. Ranks may be processes or threads.
//!
//! ```
//! use rccl::{Collectives, Communicator, Config, Device, Op, UniqueId};
//!
//! fn rank(id: UniqueId, rank: usize) -> rccl::Result<[f32; 2]> {
//!     let comm = Communicator::join(&id, rank, 3, Config::default().device(Device::HOST))?;
//!     let mut data = [1.0, rank as f32];
//!     comm.all_reduce_in_place(&mut data, Op::Sum)?;
//!     Ok(data)
//! }
//!
//! let id = UniqueId::generate()?;
//! for thread in [0, 1, 2].map(|index| std::thread::spawn(move || rank(id, index))) {
//!     assert_eq!(thread.join().unwrap()?, [3.0, 3.0]);
//! }
//! # Ok::<(), rccl::Error>(())
//! ```
//!
//! | To | Use |
//! |---|---|
//! | make a call and wait for it | the [`Collectives`] on a [`Communicator`] |
//! | exchange messages, or drive several ranks from one thread | [`group`] |
//! | compute while a call runs | [`Stream::scope`] |
//! | work in a GPU's memory | [`Buffer`] |
//! | replay calls on a GPU | [`Stream::capture`] |
//! | pass pointers and streams of your own | [`raw`] |
//! | go on after a rank has died | [`Communicator::shrink`] |
//!
//! # Results
//! A result depends on the inputs, on how the ranks are grouped into nodes and, for 8-bit floats,
//! on the device's [`Fp8Format`]. It does not depend on the size of the call, the algorithm, the
//! back end or the run, unless `RCCL_REDUCING_RINGS=1` lets float sums and products be reordered.
//!
//! # Failures
//! A call never waits for a rank that has died, left or made another call. It returns an [`Error`]
//! that names that rank, and so does every later call on every rank.

mod buffer;
mod collectives;
mod communicator;
mod config;
mod device;
mod element;
mod error;
mod executor;
pub mod log;
mod process;
mod rank;
pub mod raw;
mod scope;
pub mod settings;
mod shareable;
pub mod status;
mod stream;
mod sync;
mod trace;
mod transport;
mod watch;
mod worker;

pub use buffer::{Buffer, Input, Output};
pub use collectives::Collectives;
pub use communicator::{Communicator, MemoryStats, Shrink, Status};
pub use config::{Config, UniqueId};
pub use device::Device;
pub use element::{Element, F8E4M3, F8E5M2, Op};
pub use error::{Error, ErrorKind, Result};
pub use half::{bf16, f16};
pub use rccl_device::{Backend, DataType, Fp8Format};
pub use scope::{Group, Grouped, Queued, Scope, group};
pub use stream::{Graph, Stream};

/// Tells this library from RCCL and NCCL.
pub const IMPLEMENTATION: &str = concat!("RCCL in Rust ", env!("CARGO_PKG_VERSION"));

/// The version of NCCL whose behaviour this library provides, as major, minor and patch.
pub const NCCL_VERSION: [u32; 3] = [2, 29, 7];

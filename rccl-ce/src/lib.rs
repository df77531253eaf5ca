//! Collectives that a GPU's copy engines run, with no kernel.
//!
//! A call is a barrier, a batch of copies into the peers' windows and another barrier, all on the
//! user's stream. The barriers are writes to and waits on words of shared host memory, so a
//! [`Monitor`] can see who is missing, and can release a stream, without calling the runtime.

mod batch;
mod board;
mod engine;
mod gate;
mod monitor;
mod route;

pub use board::board_bytes;
pub use engine::Engine;
pub use gate::{Facts, POLICY_ZERO, Refusal, gate};
pub use monitor::Monitor;
pub use route::Route;

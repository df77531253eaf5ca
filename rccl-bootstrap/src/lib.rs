//! How ranks find each other, and how they learn that one has failed.
//!
//! One process makes a [`UniqueId`] and hands it to the ranks. Each starts a [`Session`] from it,
//! learns who the [`Member`]s are, and from then on hears of every death, fault and goodbye as an
//! [`Event`].
//!
//! ```
//! use rccl_bootstrap::{Options, Session, UniqueId};
//!
//! let mut options = Options::default();
//! options.socket_ifname = Some("lo".into());
//! let id = UniqueId::generate(&options)?;
//! let start = |rank, card| Session::start(&[id], rank, 2, card, &options, |_event| ());
//! let (first, second) = (start(0, b"left ")?, start(1, b"right")?);
//! assert_eq!(first.members()?[1].card, b"right");
//! assert_eq!(second.members()?[0].card, b"left ");
//! # Ok::<(), rccl_bootstrap::Error>(())
//! ```
//!
//! The protocol (`proto`) is a set of state machines with no I/O and no clock. One thread per
//! process (`driver`) runs them on sockets, for as long as a session or an id needs it.

mod driver;
mod error;
mod event;
mod id;
mod identity;
mod options;
mod proto;
mod session;
#[cfg(any(test, feature = "simulation"))]
#[doc(hidden)]
pub mod simulation;

pub use error::{Error, Result};
pub use event::{Event, Loss};
pub use id::UniqueId;
pub use options::{Family, Options};
pub use session::{Member, Missing, Parcel, Session};

/// The most ranks in a session.
pub const MAX_RANKS: usize = 1 << 20;
/// The most bytes in a card, an `all_gather` contribution or an `exchange_local` message.
pub const MAX_PAYLOAD: usize = 64 << 10;
/// The most bytes in a card or an `all_gather` contribution, times the number of ranks.
pub const MAX_TOTAL: usize = 256 << 20;
/// The most bytes in a goodbye or a fault's text. Longer ones are cut.
pub const MAX_NOTE: usize = 4 << 10;
/// The most descriptors in one `exchange_local`.
pub const MAX_DESCRIPTORS: usize = 8;

/// The most bytes that each of `size` ranks may give to all.
fn payload_limit(size: usize) -> usize {
    MAX_PAYLOAD.min(MAX_TOTAL / size)
}

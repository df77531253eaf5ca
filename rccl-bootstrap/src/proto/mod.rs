//! The protocol, with no I/O and no clock: bytes and time go into a [`Node`], [`Action`]s come out.

mod auth;
mod desk;
mod gather;
mod joiner;
mod ledger;
mod links;
mod mailbox;
mod node;
mod peers;
mod rank;
mod table;
#[cfg(test)]
mod tests;
mod tree;
mod uplink;
mod vigil;
mod wire;

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use auth::{Key, VERSION};
pub(crate) use gather::split as split_gathered;
pub(crate) use joiner::{Plan, derived_desks};
pub(crate) use links::{Action, End, LinkId};
pub(crate) use node::Node;
pub(crate) use rank::Rank;
pub(crate) use table::{Endpoint, Record, Slot, Table};
pub(crate) use uplink::{Origin, Ticket};
pub(crate) use wire::Chunk;

/// A moment, counted from whenever the driver likes.
pub(crate) type Time = Duration;

/// Descriptors on their way to a peer. The protocol only carries them.
pub(crate) type Descriptors = Vec<Arc<OwnedFd>>;

/// Names ascending ranks for a message: "rank 2", "ranks 1, 4-7", the first few runs only.
fn name_ranks(ranks: impl IntoIterator<Item = usize>) -> String {
    const SHOWN: usize = 16;
    let ranks: Vec<usize> = ranks.into_iter().collect();
    let mut runs = ranks.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    let shown = runs.by_ref().take(SHOWN).collect::<Vec<_>>().join(", ");
    match (ranks.len(), runs.next()) {
        (1, _) => format!("rank {shown}"),
        (_, None) => format!("ranks {shown}"),
        (count, Some(_)) => format!("ranks {shown}, ... ({count} in all)"),
    }
}

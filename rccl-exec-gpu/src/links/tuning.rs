//! Sizes for links. They are the same on every machine, because both ends of a link must agree.

use std::ops::RangeInclusive;

use crate::Options;

/// The most that a lane of a collective sends to one peer in a round.
pub(super) const MESSAGE_BYTES: usize = 256 << 10;
/// One lane's cells in one round.
pub(crate) const LINKED_SLOT_BYTES: usize = 1 << 20;
/// A collective is spread over further lanes, each with links of its own, only in shares of this.
pub(super) const MIN_LANE_BYTES: usize = 32 << 10;
/// Where every rank sends to every other, lanes are given up to stay within this many links.
pub(super) const DIRECT_LINKS: usize = 128;
/// A long send takes a lane for each NIC, within these bounds.
pub(super) const TRANSFER_LANES: RangeInclusive<usize> = 2..=4;

/// The lanes of a collective. Each waits a round for its message, so it takes several to keep a
/// NIC busy.
pub(crate) fn link_lanes(options: &Options) -> usize {
    options.max_blocks.min(8)
}

/// The lanes of a send within the team. Sends to other teams need blocks of the same launch.
pub(crate) fn ring_lanes(options: &Options) -> usize {
    if options.has_links { options.max_blocks.div_ceil(2) } else { options.max_blocks }
}

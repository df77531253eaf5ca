//! Who links to whom.
//!
//! Ranks form blocks of 16, blocks of those blocks, and so on; the lowest rank still present leads
//! a block. A rank's parent leads the smallest block around it that it does not lead itself. So
//! whoever leaves, depth and degree stay logarithmic, and only the leaver's neighbours relink.

use std::ops::Range;

const RADIX: usize = 16;

/// One rank's place in the tree.
#[derive(Debug, Default)]
pub(super) struct Place {
    pub(super) parent: Option<usize>,
    /// Ascending. While nobody has left, their subtrees are consecutive runs of ranks.
    pub(super) children: Vec<usize>,
}

impl Place {
    pub(super) fn of(rank: usize, size: usize, present: impl Fn(usize) -> bool) -> Self {
        let leader = |mut ranks: Range<usize>| ranks.find(|&other| present(other));
        let mut place = Self::default();
        let mut width = 1;
        while width < size {
            let block = block_around(rank, width * RADIX, size);
            let own = block_around(rank, width, size);
            place.parent = leader(block.start..own.start);
            if place.parent.is_some() {
                break;
            }
            let later = (own.end..block.end).step_by(width);
            place.children.extend(later.filter_map(|r| leader(block_around(r, width, size))));
            width *= RADIX;
        }
        place
    }

    pub(super) fn neighbours(&self) -> impl Iterator<Item = usize> {
        self.parent.iter().chain(&self.children).copied()
    }
}

/// The other ranks of the smallest block. They all link to each other, so that a death or a
/// goodbye has several witnesses, and in a small job needs no rank to pass it on.
pub(super) fn siblings(rank: usize, size: usize) -> impl Iterator<Item = usize> {
    block_around(rank, RADIX, size).filter(move |&other| other != rank)
}

fn block_around(rank: usize, width: usize, size: usize) -> Range<usize> {
    let start = rank - rank % width;
    start..size.min(start + width)
}

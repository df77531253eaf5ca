//! How a test's ranks are spread over nodes, which are all on this machine.

use std::fmt;
use std::sync::Mutex;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use super::Body;
use crate::system::process::{Setting, set};

#[derive(Clone, Copy, PartialEq, Eq, Debug, ValueEnum, Serialize, Deserialize)]
pub(crate) enum Layout {
    /// One node that shares memory
    Node,
    /// One node that shares nothing
    Tcp,
    /// Nodes of two consecutive ranks: 2x2, 4x2
    Pairs,
    /// The same, but no ranks share memory
    TcpPairs,
    /// Nodes of four consecutive ranks
    Fours,
    /// The last rank has a node of its own: 3+1
    LastApart,
    /// The even ranks are one node, and the odd ranks another
    Interleaved,
    /// Each rank is a node
    Apart,
}

/// The layout of the test that is running, and its size.
static CURRENT: Mutex<(Layout, usize)> = Mutex::new((Layout::Node, 0));

impl Layout {
    /// Whether all ranks of the running test share memory, and so see all that the others do.
    pub(crate) fn is_shared() -> bool {
        CURRENT.lock().expect("no panic unwinds").0 == Self::Node
    }

    /// The nodes of these ranks of the running test.
    pub(crate) fn nodes(ranks: impl IntoIterator<Item = usize>) -> Vec<usize> {
        let (layout, size) = *CURRENT.lock().expect("no panic unwinds");
        ranks.into_iter().map(|rank| layout.node(rank, size)).collect()
    }

    fn node(self, rank: usize, size: usize) -> usize {
        match self {
            Self::Node | Self::Tcp => 0,
            Self::Pairs | Self::TcpPairs => rank / 2,
            Self::Fours => rank / 4,
            Self::LastApart => usize::from(rank + 1 == size),
            Self::Interleaved => rank % 2,
            Self::Apart => rank,
        }
    }

    /// Whether a test can have it. Threads share one `NCCL_HOSTID`, and a few ranks may not be
    /// enough for a second node.
    pub(super) fn suits(self, body: Body, size: usize) -> bool {
        let are_threads = matches!(body, Body::Threads(_) | Body::OneThread(_));
        self.is_one_node()
            || (!are_threads && (0..size).any(|rank| self.node(rank, size) != self.node(0, size)))
    }

    fn is_one_node(self) -> bool {
        matches!(self, Self::Node | Self::Tcp)
    }

    /// Puts this process in the place of `rank`.
    pub(super) fn enter(self, rank: usize, size: usize) -> Vec<Setting> {
        *CURRENT.lock().expect("no panic unwinds") = (self, size);
        let mut settings = Vec::new();
        if !self.is_one_node() {
            settings.push(set("NCCL_HOSTID", format!("node{}", self.node(rank, size))));
        }
        if matches!(self, Self::Tcp | Self::TcpPairs) {
            settings.extend(["NCCL_P2P_DISABLE", "NCCL_SHM_DISABLE"].map(|name| set(name, "1")));
        }
        settings
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.to_possible_value().expect("none is hidden").get_name())
    }
}

//! Collective algorithms as data, with their verifier and cost model. Nothing here does I/O.
//!
//! A [`Call`] says what the user wants. A [`Plan`] says how one rank does its part, whatever the
//! size. The executors, the verifier and the cost model all read the same plans.

mod algorithm;
mod call;
mod cluster;
mod cost;
mod fault;
mod network;
mod offer;
mod order;
mod plan;
mod routed;
mod strategy;
mod verify;
mod wiring;

pub use algorithm::Algorithm;
pub use call::{
    Call, Collective, Direction, LocalCopy, Put, Scalar, Signal, Signature, Transfer, Work,
};
pub use cluster::Cluster;
pub use cost::{Cost, Fabric, Machine};
pub use fault::{Fault, Progress, Vigil};
pub use network::{Menu, Network};
pub use offer::Offer;
pub use order::Order;
pub use plan::{Chunks, Cut, Greeting, Op, Place, Plan, Step};
pub use routed::Way;
pub use strategy::Strategy;
pub use verify::{Claim, Flaw};
pub use wiring::{Estimate, Unfit, Wire, Wiring};

/// The most ranks that one node may hold, so that a set of them fits in a `u64`.
pub const MAX_NODE_RANKS: usize = 64;

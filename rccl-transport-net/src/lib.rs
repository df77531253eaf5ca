//! Links between nodes: TCP, RDMA verbs and network plugins.
//!
//! Each rank opens an [`Endpoint`] and publishes its address. From a peer's address it makes the
//! ends of a link, which are the [`Sender`](rccl_device::link::Sender) and
//! [`Receiver`](rccl_device::link::Receiver) of `rccl-device`, whatever carries them.
//!
//! Every link starts as a TCP connection, which the endpoint's thread makes and authenticates
//! (`switchboard`). TCP links (`tcp`) then send their messages on it. RDMA links (`rdma`) use it to
//! introduce their queues, which come from verbs or a plugin, and to notice a death.

mod endpoint;
mod error;
mod parts;
mod switchboard;
mod tcp;

pub use endpoint::{Endpoint, Link, Options};
pub use error::{Error, Result};

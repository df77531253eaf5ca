//! Links between nodes: TCP, RDMA verbs and network plugins.
//!
//! Each rank finds its [`Network`], opens an [`Endpoint`] on it and publishes that address. From a
//! peer's address it makes the ends of a link, which are the same traits of
//! [`rccl_device::link`] whatever carries them.
//!
//! Every link starts as a TCP connection, which the endpoint's thread makes and authenticates
//! (`switchboard`). TCP links (`tcp`) then send their messages on it. RDMA links (`rdma`) use it to
//! introduce their queues, which come from `verbs` or a `plugin`, and to notice a death.

mod endpoint;
mod error;
mod network;
mod parts;
mod plugin;
mod rdma;
mod settings;
mod switchboard;
mod tcp;
mod verbs;

pub use endpoint::{Endpoint, Link, Options};
pub use error::{Error, Result};
pub use network::{Network, Nic};
pub use settings::{Settings, VerbsSettings};

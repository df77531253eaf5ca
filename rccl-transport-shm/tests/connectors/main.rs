//! The SHM transport on its own, on the host.

mod contract;

use rccl_transport_shm::{RecvConnector, SendConnector};

//! Who is who: each rank's record, and the table of them all.

use std::fmt;
use std::net::SocketAddr;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

/// Names a rank or a desk within its process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Slot(pub(crate) u64);

/// Where a process listens.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Endpoint {
    pub(crate) socket: SocketAddr,
    pub(crate) host: u64,
    /// Names the process's [`Node`](super::Node), and with it its Unix socket.
    pub(crate) node: u64,
}

/// What a rank tells the others about itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Record {
    pub(crate) endpoint: Endpoint,
    pub(crate) slot: Slot,
    pub(crate) host_name: String,
    pub(crate) pid: u32,
    pub(crate) process: [u8; 16],
    pub(crate) card: Vec<u8>,
}

impl fmt::Display for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "pid {} on {}", self.pid, self.host_name)
    }
}

/// The records of all ranks as they travel: an offset for each, then the records. A rank passes
/// it on without a copy, and decodes only the records that it needs.
#[derive(Clone, Debug)]
pub(crate) struct Table(pub(crate) Bytes);

impl Table {
    pub(crate) fn new<'a>(records: impl ExactSizeIterator<Item = &'a Record>) -> Self {
        let mut bytes = vec![0; 4 * records.len()];
        for (rank, record) in records.enumerate() {
            let offset = bytes.len() as u32;
            bytes[4 * rank..][..4].copy_from_slice(&offset.to_le_bytes());
            bytes = postcard::to_extend(record, bytes).expect("a vector takes any record");
        }
        Self(bytes.into())
    }

    /// `None` if the table is damaged.
    pub(crate) fn get(&self, rank: usize) -> Option<Record> {
        let offset = u32::from_le_bytes(*self.0.get(4 * rank..)?.first_chunk()?);
        postcard::from_bytes(self.0.get(offset as usize..)?).ok()
    }
}

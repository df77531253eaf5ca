//! What running ranks say about themselves. This is the source of `rccl status`.
//!
//! ```no_run
//! for pid in rccl::status::processes()? {
//!     for report in rccl::status::query(pid)? {
//!         if let Some(wait) = report.waiting {
//!             println!("rank {} waits in {} for {:?}", report.rank, wait.call, wait.ranks);
//!         }
//!     }
//! }
//! # Ok::<(), rccl::Error>(())
//! ```

mod endpoint;

use serde::{Deserialize, Serialize};

pub(crate) use self::endpoint::Endpoint;
pub use self::endpoint::{processes, query};

/// One rank at one moment.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Report {
    /// Equal for the ranks of one communicator. `None` until they have met.
    pub communicator: Option<u64>,
    /// The name in the rank's configuration.
    pub name: Option<String>,
    /// Its number.
    pub rank: usize,
    /// How many ranks the communicator has.
    pub size: usize,
    /// Its host's name.
    pub host: String,
    /// Its process.
    pub pid: u32,
    /// Its device, in words.
    pub device: String,
    /// `P2P`, `SHM`, `NET`, `P2P+NET`, `SHM+NET` or `none`.
    pub transport: String,
    /// `connecting`, `ready`, `suspended`, `revoked`, `finalized`, `closed` or `failed`.
    pub state: String,
    /// Why it has failed.
    pub error: Option<String>,
    /// The collectives that it has issued. A captured one counts once, however often it is replayed.
    pub collectives: u64,
    /// What it is waiting for.
    pub waiting: Option<Wait>,
    /// Its last calls, oldest first.
    pub recent_calls: Vec<String>,
}

/// A call that cannot go on without other ranks.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Wait {
    /// The call, in words.
    pub call: String,
    /// The ranks that it needs. In the init of a large job, only some ranks are told.
    pub ranks: Vec<usize>,
    /// How long it has waited.
    pub seconds: f64,
}

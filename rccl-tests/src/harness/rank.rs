//! What a test's body is given.

use std::cell::Cell;
use std::fmt::Display;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::thread;
use std::time::Duration;

use super::{Order, activity_file, doom_file};
use crate::system::abi::Config;
use crate::system::{Backend, Comm, Device, Heap, Stream, UniqueId};

/// One rank of a test: its device, its memory, and a way to its peers that avoids the library.
pub(crate) struct Rank {
    pub(crate) index: usize,
    pub(crate) size: usize,
    pub(crate) seed: usize,
    pub(crate) heap: Heap,
    pub(crate) folder: PathBuf,
    activity: File,
    steps: Cell<u64>,
    exchanges: Cell<u64>,
}

impl Rank {
    pub(super) fn new(index: usize, order: &Order, backend: Backend) -> Self {
        let Order { size, seed, ref folder, .. } = *order;
        Self {
            index,
            size,
            seed,
            heap: Heap::new(Device::for_rank(backend, index)),
            folder: folder.to_owned(),
            activity: File::create(activity_file(folder, index)).expect("the activity file"),
            steps: Cell::new(0),
            exchanges: Cell::new(0),
        }
    }

    pub(crate) fn device(&self) -> Device {
        self.heap.stream().device()
    }

    pub(crate) fn stream(&self) -> &Stream {
        self.heap.stream()
    }

    /// Tells the watchdog that this rank advances, and what to report if it stops here.
    pub(crate) fn announce(&self, activity: impl Display) {
        self.steps.set(self.steps.get() + 1);
        let line = format!("step {}: {activity}\n", self.steps.get());
        self.activity.write_all_at(line.as_bytes(), 0).expect("writing the activity file");
    }

    /// Says that this rank's process is about to exit or be killed, which is then no failure.
    pub(crate) fn doom(&self) {
        File::create(doom_file(&self.folder, self.index)).expect("the doom file");
    }

    /// Gives every rank the bytes of all, through files. A doomed rank's may be empty.
    pub(crate) fn exchange(&self, mine: &[u8]) -> Vec<Vec<u8>> {
        let round = self.exchanges.replace(self.exchanges.get() + 1);
        self.announce(format_args!("the test's own meeting {round}"));
        let file = |rank| self.folder.join(format!("exchange-{round}-{rank}"));
        let draft = file(self.index).with_extension("draft");
        fs::write(&draft, mine).and_then(|()| fs::rename(draft, file(self.index))).expect("a file");
        let wait_for = |rank| loop {
            let is_doomed = doom_file(&self.folder, rank).exists();
            match fs::read(file(rank)) {
                Ok(bytes) => return bytes,
                Err(_) if is_doomed => return Vec::new(),
                Err(_) => thread::sleep(Duration::from_millis(1)),
            }
        };
        (0..self.size).map(wait_for).collect()
    }

    pub(crate) fn barrier(&self) {
        self.exchange(&[]);
    }

    /// An id that rank `maker` creates and all ranks get.
    pub(crate) fn id_from(&self, maker: usize) -> UniqueId {
        let mine = if self.index == maker { UniqueId::new().0.to_vec() } else { Vec::new() };
        UniqueId(self.exchange(&mine)[maker][..].try_into().expect("an id's 128 bytes"))
    }

    /// A new communicator of all ranks.
    pub(crate) fn world(&self) -> Comm {
        let id = self.id_from(0);
        self.announce("ncclCommInitRank");
        self.device().make_current();
        Comm::init(self.size, id, self.index).expect("ncclCommInitRank")
    }

    /// The same with a configuration, ready for use.
    pub(crate) fn world_with(&self, config: Config) -> Comm {
        let id = self.id_from(0);
        self.announce("ncclCommInitRankConfig");
        self.device().make_current();
        Comm::init_with(self.size, id, self.index, config).expect("ncclCommInitRankConfig")
    }
}

//! Maps and unmaps peers' buffers when they ask, whatever this rank's own threads are doing.

use std::collections::HashMap;
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, Weak};

use rccl_bootstrap::Parcel;
use rccl_device::Handle;
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::rank::{Rank, card};
use crate::shareable::Mapping;
use crate::sync::{lock, spawn};

/// What ranks tell each other, mostly about a buffer that its owner gave a `number`.
#[derive(Serialize, Deserialize)]
pub(super) enum Letter {
    /// From the owner: a handle, whose descriptor is attached. The last one asks for a mapping.
    Piece { number: u64, message: Vec<u8>, is_last: bool },
    /// To the owner: where the first piece begins, or why it could not be mapped.
    Mapped { number: u64, address: Result<usize, String> },
    /// From the owner: it will not name the mapping again.
    Recall { number: u64 },
    /// From a rank of another team: puts or signals will follow on a link.
    Introduction,
}

/// Has a thread only while there are letters, since mapping can wait for the GPU.
pub(in crate::rank) struct Clerk {
    rank: Weak<Rank>,
    is_summoned: AtomicBool,
    /// The pieces that have come, by owner and number. Its lock keeps letters in their order.
    desk: Mutex<HashMap<(usize, u64), Vec<Handle>>>,
}

impl Clerk {
    pub(in crate::rank) fn new(rank: &Arc<Rank>) -> Arc<Self> {
        let (is_summoned, desk) = Default::default();
        Arc::new(Self { rank: Arc::downgrade(rank), is_summoned, desk })
    }

    /// Has it read the rank's letters. It never waits.
    pub(in crate::rank) fn summon(self: &Arc<Self>) {
        let clerk = Arc::clone(self);
        // Without a thread the letters wait for the next one, and their buffers are staged.
        if !self.is_summoned.swap(true, SeqCst)
            && spawn("rccl-clerk", move || clerk.work()).is_err()
        {
            self.is_summoned.store(false, SeqCst);
        }
    }

    fn work(&self) -> Option<()> {
        let mut desk = lock(&self.desk);
        self.is_summoned.store(false, SeqCst);
        let rank = self.rank.upgrade()?;
        for (peer, Parcel { bytes, fds }) in rank.session().ok()?.take_letters() {
            match card::decode(peer, &bytes).ok()? {
                Letter::Piece { number, message, is_last } => {
                    // A handle that has lost its descriptor is refused when it is opened.
                    let descriptor = fds.into_iter().next().and_then(|fd| fd.try_clone().ok());
                    desk.entry((peer, number)).or_default().push(Handle { message, descriptor });
                    if is_last {
                        rank.borrow(peer, number, &desk.remove(&(peer, number))?);
                    }
                }
                Letter::Introduction => rank.listen_to(peer),
                Letter::Mapped { number, address } => rank.note_mapping(number, peer, address),
                Letter::Recall { number } => {
                    let regions = lock(&rank.memory.books).borrowed.remove(&(peer, number));
                    drop(regions);
                    tracing::info!(target: "REG", "{rank}: lets go of a buffer of rank {peer}");
                }
            }
        }
        Some(())
    }
}

impl Rank {
    fn borrow(&self, owner: usize, number: u64, pieces: &[Handle]) {
        let keep = |Mapping { address, regions }| {
            lock(&self.memory.books).borrowed.insert((owner, number), regions);
            tracing::info!(target: "REG", "{self}: maps a buffer of rank {owner} at {address:#x}");
            address
        };
        let address = Mapping::new(self.device, pieces).map(keep).map_err(|why| why.to_string());
        self.write(&[owner], &Letter::Mapped { number, address }, None);
    }

    pub(super) fn write_to_team(&self, letter: &Letter, attachment: Option<&Handle>) {
        let (mut peers, seat) = self.team();
        peers.remove(seat);
        self.write(&peers, letter, attachment);
    }

    /// A letter that is lost leaves a buffer staged, or mapped until the communicator ends.
    pub(super) fn write(&self, peers: &[usize], letter: &Letter, attachment: Option<&Handle>) {
        let descriptor = attachment.and_then(|handle| Some(handle.descriptor.as_ref()?.as_fd()));
        if let Ok(session) = self.session()
            && let Err(error) = session.post(peers, &card::encode(letter), descriptor.as_slice())
        {
            tracing::info!(target: "REG", "{self}: could not write to ranks {peers:?}: {error}");
        }
    }
}

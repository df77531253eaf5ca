//! A queue on a reliable connection.
//!
//! Transfers are sends and receives, so a peer holds no key to the caller's memory. The receiver
//! writes the number of receives that it has posted into a word of the sender's, who sends no more.

use std::ffi::c_uint;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use rccl_device::link::{Error, Memory, Place, Span};
use rccl_device::{Device, Host, Region};
use serde::{Deserialize, Serialize};

use super::ffi;
use super::objects::{QueuePair, Registration};
use super::port::{Address, Port};
use crate::error::{LinkResult, failed};
use crate::rdma::{self, Card, DEPTH, Key};
use crate::switchboard::Half;

/// The ids of requests.
const DATA: u64 = 0;
const CREDIT: u64 = 1;

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Peer {
    address: Address,
    /// The address and the key of its credit.
    credit: (u64, u32),
}

pub(super) struct Queue {
    // The NIC stops before memory is unregistered, and that before it is unmapped.
    pair: QueuePair,
    /// Connected to itself, where a GPU's memory is received into.
    flusher: Option<QueuePair>,
    registered: Vec<Registration>,
    words_key: Registration,
    /// The credit, and a word for flushes to land in.
    words: Region,
    port: Arc<Port>,
    half: Half,
    peer: Option<Peer>,
    posted: u64,
    announced: u64,
    announcing: bool,
    flushing: bool,
}

impl Queue {
    pub(super) fn new(port: &Arc<Port>, half: Half) -> LinkResult<Self> {
        let words = Host.allocate(16).map_err(failed("get a buffer"))?;
        let memory = Memory { span: Span::from(&words), place: Place::Host };
        let access = ffi::ACCESS_LOCAL_WRITE | ffi::ACCESS_REMOTE_WRITE;
        Ok(Self {
            pair: new_pair(port)?,
            flusher: None,
            registered: Vec::new(),
            // SAFETY: the words outlive their registration.
            words_key: unsafe { register(port, &memory, access)? },
            words,
            port: port.clone(),
            half,
            peer: None,
            posted: 0,
            announced: 0,
            announcing: false,
            flushing: false,
        })
    }

    fn credit(&self) -> &AtomicU64 {
        // SAFETY: the region is ours and aligned, and only a NIC touches the word otherwise.
        unsafe { AtomicU64::from_ptr(self.words.address() as *mut u64) }
    }

    /// Tells the sender of new receives. One write at a time is in flight, so they come in batches.
    fn announce(&mut self) -> io::Result<()> {
        if let Some(peer) = self.peer
            && !self.announcing
            && self.announced < self.posted
        {
            (self.announced, self.announcing) = (self.posted, true);
            self.credit().store(self.posted.to_le(), Release);
            let word = self.words_key.local(Span { address: self.words.address(), bytes: 8 });
            // SAFETY: the word stays as it is until the write completes.
            unsafe { self.pair.post_send(CREDIT, ffi::WR_RDMA_WRITE, word, peer.credit)? };
        }
        Ok(())
    }

    fn next_length(&mut self) -> io::Result<Option<usize>> {
        while let Some(completion) = next_success(&mut self.pair)? {
            match completion.wr_id {
                DATA => return Ok(Some(completion.byte_len as usize)),
                _ => self.announcing = false,
            }
        }
        if self.half == Half::Receiving {
            self.announce()?;
        }
        Ok(None)
    }

    fn failure(&self, cause: io::Error) -> Error {
        let peer = self.peer.map(|peer| peer.address.to_string()).unwrap_or_default();
        failed(format_args!("reach {peer} from {}", self.port))(cause)
    }
}

impl rdma::Queue for Queue {
    fn card(&self) -> Card {
        let credit = (self.words.address() as u64, self.words_key.remote_key());
        let mut card = [0; size_of::<Card>()];
        postcard::to_slice(&Peer { address: self.port.address(&self.pair), credit }, &mut card)
            .expect("it takes half of a card at most");
        card
    }

    fn meet(&mut self, card: &Card) -> LinkResult<()> {
        let peer: Peer = postcard::from_bytes(card).map_err(failed("read the peer's address"))?;
        self.peer = Some(peer);
        let access = if self.half == Half::Sending { ffi::ACCESS_REMOTE_WRITE } else { 0 };
        self.port.connect(&mut self.pair, peer.address, access).map_err(|cause| self.failure(cause))
    }

    fn connect(&mut self) -> LinkResult<bool> {
        Ok(true)
    }

    unsafe fn register(&mut self, memory: &Memory) -> LinkResult<Key> {
        let access = match (self.half, &memory.place) {
            (Half::Sending, _) => 0,
            (Half::Receiving, Place::Host) => ffi::ACCESS_LOCAL_WRITE,
            (Half::Receiving, Place::Gpu { .. }) => {
                if self.flusher.is_none() {
                    let flusher = self.flusher.insert(new_pair(&self.port)?);
                    let itself = self.port.address(flusher);
                    let connected = self.port.connect(flusher, itself, ffi::ACCESS_REMOTE_READ);
                    connected.map_err(failed(format_args!("connect {} to itself", self.port)))?;
                }
                ffi::ACCESS_LOCAL_WRITE | ffi::ACCESS_REMOTE_READ
            }
        };
        // A completion is ordered after its data even so, and some PCIe roots are slow without it.
        let access = access | ffi::ACCESS_RELAXED_ORDERING;
        // SAFETY: the caller's contract.
        self.registered.push(unsafe { register(&self.port, memory, access)? });
        Ok(self.registered.len() - 1)
    }

    unsafe fn post(&mut self, span: Span, key: Key) -> LinkResult<bool> {
        let local = self.registered[key].local(span);
        let outcome = match self.half {
            Half::Sending if u64::from_le(self.credit().load(Acquire)) <= self.posted => {
                return Ok(false);
            }
            // SAFETY: the caller's contract.
            Half::Sending => unsafe { self.pair.post_send(DATA, ffi::WR_SEND, local, (0, 0)) },
            // SAFETY: as above.
            Half::Receiving => unsafe { self.pair.post_receive(DATA, local) },
        };
        self.posted += 1;
        outcome.map(|()| true).map_err(|cause| self.failure(cause))
    }

    fn finish(&mut self) -> LinkResult<Option<usize>> {
        self.next_length().map_err(|cause| self.failure(cause))
    }

    /// A PCIe read does not overtake the writes before it, so the NIC reads back the last byte.
    fn flush(&mut self, span: Span, key: Key) -> LinkResult<bool> {
        let flusher = self.flusher.as_mut().expect("the GPU's memory has been registered");
        let failed = || failed(format!("flush from {} to the GPU", self.port));
        if !self.flushing {
            let word = self.words_key.local(Span { address: self.words.address() + 8, bytes: 1 });
            let last = span.address + span.bytes.saturating_sub(1);
            let remote = (last as u64, self.registered[key].remote_key());
            // SAFETY: nothing reads the word.
            let posted = unsafe { flusher.post_send(DATA, ffi::WR_RDMA_READ, word, remote) };
            posted.map_err(|cause| failed()(cause))?;
        }
        self.flushing = next_success(flusher).map_err(|cause| failed()(cause))?.is_none();
        Ok(!self.flushing)
    }
}

fn new_pair(port: &Port) -> LinkResult<QueuePair> {
    QueuePair::new(&port.adapter, DEPTH as u32)
        .map_err(with_remedy)
        .map_err(failed(format_args!("make a queue pair on {port}")))
}

/// # Safety
/// The memory stays mapped while the registration lives.
unsafe fn register(port: &Port, memory: &Memory, access: c_uint) -> LinkResult<Registration> {
    let kind = match memory.place {
        Place::Host => "host memory",
        Place::Gpu { dma_buf: Some(_) } => "a GPU's dma-buf",
        Place::Gpu { dma_buf: None } => "GPU memory",
    };
    // SAFETY: the caller's contract.
    unsafe { Registration::new(&port.adapter, memory, access) }
        .map_err(with_remedy)
        .map_err(failed(format_args!("register {} bytes of {kind} with {port}", memory.span.bytes)))
}

fn with_remedy(error: io::Error) -> io::Error {
    match error.kind() {
        ErrorKind::OutOfMemory | ErrorKind::PermissionDenied => {
            io::Error::other(format!("{error}; raise the limit on locked memory (ulimit -l)"))
        }
        _ => error,
    }
}

fn next_success(pair: &mut QueuePair) -> io::Result<Option<ffi::Wc>> {
    match pair.poll()? {
        Some(ffi::Wc { status, vendor_err, .. }) if status != ffi::WC_SUCCESS => {
            let remedy = match status {
                ffi::WC_RETRY_EXC_ERR => {
                    "; check that the ports can reach each other (NCCL_IB_HCA, NCCL_IB_GID_INDEX), \
                     or raise NCCL_IB_TIMEOUT"
                }
                _ => "",
            };
            let status = pair.explain(status);
            Err(io::Error::other(format!("{status} (vendor code {vendor_err:#x}){remedy}")))
        }
        completion => Ok(completion),
    }
}

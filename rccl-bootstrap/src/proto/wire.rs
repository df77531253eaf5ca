//! What travels on a link after the handshake: frames of two lengths, a message and a body.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use serde::{Deserialize, Serialize};

use super::ledger::News;
use super::{Descriptors, Record, Ticket};
use crate::{Error, MAX_DESCRIPTORS, MAX_TOTAL};

/// Room for the largest table: all cards, and the rest of every record.
pub(super) const MAX_FRAME: usize = 2 * MAX_TOTAL;
const HEADER_LEN: usize = 8;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Message {
    /// To a desk.
    Join(Box<Join>),
    /// From a desk that cannot keep the link open: ask again later.
    Noted,
    /// From a desk: all have come. The body is the table, or empty if that comes down the tree.
    /// To a desk: this rank has the table already.
    Complete,
    /// To or from a desk: the rendezvous has failed.
    Failed(Verdict),
    /// The first word of each of two ranks. The body is the table, if the other needs it.
    Greet {
        rank: usize,
    },
    Ping,
    Pong,
    News(Vec<News>),
    /// Up the tree. The body is what a subtree adds to a gather.
    Part,
    /// Down the tree. The body is a gather's result.
    Whole,
    /// The body and `fds` descriptors, unless the sender found that they cannot pass.
    Parcel {
        fds: usize,
        passes: bool,
    },
    /// A parcel that nobody waits for.
    Letter {
        fds: usize,
    },
    /// To a desk or a rank that has kept the sender waiting.
    WhoIsMissing,
    /// The answer.
    Missing(Vec<usize>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Join {
    pub(super) size: usize,
    /// How many ranks come to this desk in person; `None` from a desk that relays for its own.
    pub(super) share: Option<usize>,
    pub(super) entries: Vec<(usize, Record)>,
    /// The first id, with its key masked, if this desk serves another.
    pub(super) referral: Option<Ticket>,
    pub(super) timeout: Duration,
    /// A rank's timeout has passed: name the absent.
    pub(super) expired: bool,
}

/// Why a rendezvous failed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Verdict {
    Mismatch(String),
    Timeout(String),
    Remote(String),
}

impl From<Verdict> for Error {
    fn from(verdict: Verdict) -> Self {
        match verdict {
            Verdict::Mismatch(text) => Self::Mismatch(text),
            Verdict::Timeout(text) => Self::Timeout(text),
            Verdict::Remote(text) => Self::Remote(text),
        }
    }
}

/// A piece of a link's stream. Descriptors travel with its first byte.
#[derive(Debug)]
pub(crate) struct Chunk {
    pub(crate) bytes: Bytes,
    pub(crate) fds: Descriptors,
}

impl From<Bytes> for Chunk {
    fn from(bytes: Bytes) -> Self {
        Self { bytes, fds: Vec::new() }
    }
}

/// The body is kept apart from the message so that it is passed on without a copy.
#[derive(Clone, Debug)]
pub(super) struct Frame {
    pub(super) message: Message,
    pub(super) body: Bytes,
    pub(super) fds: Descriptors,
}

impl Message {
    pub(super) fn with(self, body: Bytes) -> Frame {
        Frame { message: self, body, fds: Vec::new() }
    }
}

impl From<Message> for Frame {
    fn from(message: Message) -> Self {
        message.with(Bytes::new())
    }
}

impl Frame {
    pub(super) fn encode(self) -> impl Iterator<Item = Chunk> {
        let mut head = postcard::to_extend(&self.message, vec![0; HEADER_LEN])
            .expect("a vector takes any message");
        let message_len = head.len() - HEADER_LEN;
        let mut header = &mut head[..];
        header.put_u32_le(message_len as u32);
        header.put_u32_le(self.body.len() as u32);
        let chunks = [Chunk { bytes: head.into(), fds: self.fds }, self.body.into()];
        chunks.into_iter().filter(|chunk| !chunk.bytes.is_empty())
    }
}

/// The stream is not ours, or breaks a limit.
#[derive(Debug)]
pub(super) struct Malformed;

/// Cuts a stream into frames. It holds only what has arrived, whatever length is announced.
#[derive(Default)]
pub(super) struct Decoder {
    chunks: VecDeque<Bytes>,
    buffered: usize,
    lengths: Option<(u32, u32)>,
    fds: Descriptors,
}

impl Decoder {
    pub(super) fn push(&mut self, chunk: Chunk) {
        self.buffered += chunk.bytes.len();
        self.chunks.push_back(chunk.bytes);
        // The end of one parcel can arrive with the start of the next, but no more than that.
        self.fds.extend(chunk.fds);
        self.fds.truncate(2 * MAX_DESCRIPTORS);
    }

    /// The next `len` bytes, if they have all arrived.
    pub(super) fn take(&mut self, len: usize) -> Option<Bytes> {
        self.buffered = self.buffered.checked_sub(len)?;
        let mut joined = BytesMut::new();
        while joined.len() < len {
            let front = self.chunks.front_mut()?;
            let piece = front.split_to(front.len().min(len - joined.len()));
            if front.is_empty() {
                self.chunks.pop_front();
            }
            if piece.len() == len {
                return Some(piece);
            }
            joined.reserve(len - joined.len());
            joined.put(piece);
        }
        Some(joined.freeze())
    }

    pub(super) fn next_frame(&mut self) -> Result<Option<Frame>, Malformed> {
        if self.lengths.is_none() {
            self.lengths = self.take(HEADER_LEN).map(|mut h| (h.get_u32_le(), h.get_u32_le()));
        }
        let Some((message_len, body_len)) = self.lengths else { return Ok(None) };
        let (message_len, body_len) = (message_len as usize, body_len as usize);
        if message_len + body_len > MAX_FRAME {
            return Err(Malformed);
        }
        if self.buffered < message_len + body_len {
            return Ok(None);
        }
        self.lengths = None;
        let (message, body) = self.take(message_len).zip(self.take(body_len)).ok_or(Malformed)?;
        let message = postcard::from_bytes(&message).map_err(|_| Malformed)?;
        let fds = match message {
            Message::Parcel { fds, .. } | Message::Letter { fds } => {
                self.fds.drain(..fds.min(self.fds.len())).collect()
            }
            _ => Vec::new(),
        };
        Ok(Some(Frame { message, body, fds }))
    }
}

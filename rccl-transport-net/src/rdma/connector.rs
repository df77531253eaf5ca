//! Either end of a link, from its first poll to its end.

use std::collections::VecDeque;
use std::mem;
use std::time::{Duration, Instant};

use rccl_device::link::{self, Error, Memory, Message, Place, Sleep, Span, Tag};

use super::Meeting;
use super::stream::{Pending, Stream};
use crate::error::{LinkResult, cut_short};
use crate::parts::Parts;
use crate::switchboard::Half;

/// How often a link that is still asks whether the peer is there.
const CHECK_INTERVAL: Duration = Duration::from_millis(50);
/// How long a link stays open after bad news. The peer's last data and the news that it has gone
/// take different paths, and a queue's error may be only another form of that news.
const GRACE: Duration = Duration::from_secs(1);

pub(crate) struct Connector {
    /// Declared before the queues, so that the peer hears of our end before its own queues fail.
    meeting: Meeting,
    stream: Option<Stream>,
    unregistered: Vec<Memory>,
    pending: VecDeque<Pending>,
    moved: Instant,
    checked: Instant,
    /// When bad news was seen, if nothing has moved since.
    troubled: Option<Instant>,
    failure: Option<Error>,
}

fn is_gpu(memory: &Memory) -> bool {
    matches!(memory.place, Place::Gpu { .. })
}

impl Connector {
    pub(crate) fn new(meeting: Meeting) -> Self {
        Self {
            meeting,
            stream: None,
            unregistered: Vec::new(),
            pending: VecDeque::new(),
            moved: Instant::now(),
            checked: Instant::now(),
            troubled: None,
            failure: None,
        }
    }

    fn advance(&mut self) -> LinkResult<Option<Message>> {
        let mut moved = false;
        if self.stream.is_none() {
            let has_gpu_memory = self.unregistered.iter().any(is_gpu);
            let met = self.meeting.advance(has_gpu_memory)?;
            self.stream = met.map(|met| Stream::new(met, self.meeting.half, has_gpu_memory));
            moved = true;
        }
        let Some(stream) = &mut self.stream else { return Ok(None) };
        let mut finished = None;
        if stream.connect() {
            for memory in self.unregistered.drain(..) {
                if is_gpu(&memory) && !stream.has_gpu_memory {
                    return Err(Error::Failed("a GPU's memory was registered too late".to_owned()));
                }
                // SAFETY: the caller of `register` vouched for it.
                unsafe { stream.pieces.register(memory)? };
            }
            moved |= stream.advance(&mut self.pending)?;
            finished = stream.finish(&mut self.pending);
        }
        if moved || finished.is_some() {
            self.note_progress();
        } else if !self.pending.is_empty() {
            self.check_health()?;
        }
        Ok(finished)
    }

    fn note_progress(&mut self) {
        self.moved = Instant::now();
        (self.checked, self.troubled) = (self.moved, None);
    }

    fn check_health(&mut self) -> LinkResult<()> {
        let Some(stream) = &self.stream else { return Ok(()) };
        if self.checked.elapsed() < CHECK_INTERVAL {
            return Ok(());
        }
        self.checked = Instant::now();
        let begun = self.meeting.half == Half::Receiving && stream.headed > 0;
        match self.meeting.parting().or_else(|| stream.failure().cloned()) {
            None => Ok(()),
            Some(_) if self.troubled.get_or_insert(self.checked).elapsed() < GRACE => Ok(()),
            Some(Error::Closed) if begun => Err(cut_short()),
            Some(error) => Err(error),
        }
    }

    fn queue(&mut self, parts: Parts, message: Message) {
        self.pending.push_back(Pending::new(parts, message));
        self.note_progress();
    }
}

impl link::Connector for Connector {
    fn poll(&mut self) -> LinkResult<Option<Message>> {
        self.failure.clone().map_or(Ok(()), Err)?;
        self.advance().inspect_err(|error| self.failure = Some(error.clone()))
    }

    fn watch<'a>(&'a self, sleep: &mut Sleep<'a>) {
        sleep.nap(self.moved.elapsed());
    }

    unsafe fn register(&mut self, memory: Memory) {
        if memory.span.bytes > 0 {
            self.unregistered.push(memory);
        }
    }
}

impl link::Sender for Connector {
    unsafe fn send(&mut self, tag: Tag, parts: &[Span]) {
        let parts = Parts::new(parts);
        let message = Message { tag, bytes: parts.bytes };
        self.queue(parts, message);
    }
}

impl link::Receiver for Connector {
    unsafe fn receive(&mut self, parts: &[Span]) {
        self.queue(Parts::new(parts), Message::default());
    }
}

impl Drop for Connector {
    fn drop(&mut self) {
        // A forked child would destroy its parent's queues.
        if self.meeting.is_forked() {
            mem::forget((self.stream.take(), self.meeting.queues.take()));
        }
    }
}

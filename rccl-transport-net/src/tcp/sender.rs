use std::collections::VecDeque;

use rccl_device::link::{self, Connector, Memory, Message, Sleep, Span, Tag};

use super::{Stripes, transfer};
use crate::error::LinkResult;
use crate::parts::{self, HEADER, Parts};
use crate::switchboard::{Half, Line};

pub(crate) struct Sender {
    stripes: Stripes,
    queue: VecDeque<(Tag, Parts)>,
    /// How much of the oldest message's header has left, once that message has begun.
    header_sent: Option<usize>,
}

impl Sender {
    pub(crate) fn new(lines: Vec<Line>) -> Self {
        Self { stripes: Stripes::new(lines), queue: VecDeque::new(), header_sent: None }
    }

    fn advance(&mut self) -> LinkResult<Option<Message>> {
        let Some((tag, parts)) = self.queue.front() else { return Ok(None) };
        let message = Message { tag: *tag, bytes: parts.bytes };
        let header = parts::encode(message);
        let header_sent = self.header_sent.get_or_insert_with(|| {
            self.stripes.begin(message.bytes);
            0
        });
        for (index, stripe) in self.stripes.all.iter_mut().enumerate() {
            let head = if index == 0 { &header[*header_sent..] } else { &[] };
            if head.is_empty() && stripe.left.is_empty() {
                continue;
            }
            let head = Span { address: head.as_ptr() as usize, bytes: head.len() };
            let pieces = [head].into_iter().chain(parts.slice(stripe.left.clone()));
            // SAFETY: the header is a local, and the caller of `send` vouched for the parts.
            let sent = unsafe { transfer(&stripe.line, Half::Sending, pieces)? };
            *header_sent += sent.min(head.bytes);
            stripe.left.start += sent.saturating_sub(head.bytes);
        }
        if *header_sent < HEADER || !self.stripes.finished() {
            return Ok(None);
        }
        self.header_sent = None;
        self.queue.pop_front();
        Ok(Some(message))
    }
}

impl Connector for Sender {
    fn poll(&mut self) -> LinkResult<Option<Message>> {
        self.stripes.failure.clone().map_or(Ok(()), Err)?;
        self.advance().inspect_err(|error| self.stripes.failure = Some(error.clone()))
    }

    fn watch<'a>(&'a self, sleep: &mut Sleep<'a>) {
        self.stripes.watch(!self.queue.is_empty() && self.header_sent != Some(HEADER), sleep);
    }

    unsafe fn register(&mut self, memory: Memory) {
        self.stripes.register(&memory);
    }
}

impl link::Sender for Sender {
    unsafe fn send(&mut self, tag: Tag, parts: &[Span]) {
        self.queue.push_back((tag, Parts::new(parts)));
    }
}

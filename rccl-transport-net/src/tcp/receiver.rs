use std::collections::VecDeque;
use std::ops::Range;

use rccl_device::link::{self, Connector, Error, Memory, Message, Sleep, Span};

use super::{Stripes, transfer};
use crate::error::{LinkResult, cut_short};
use crate::parts::{self, HEADER, Parts};
use crate::switchboard::{Half, Line};

/// A header is read with whatever follows it: up to this size, a copy costs less than a second
/// system call.
const READ_AHEAD: usize = HEADER + (8 << 10);

pub(crate) struct Receiver {
    stripes: Stripes,
    queue: VecDeque<Parts>,
    /// The oldest message, once its header is in.
    current: Option<Message>,
    buffer: Box<[u8]>,
    unread: Range<usize>,
}

impl Receiver {
    pub(crate) fn new(lines: Vec<Line>) -> Self {
        let (stripes, buffer) = (Stripes::new(lines), vec![0; READ_AHEAD].into());
        Self { stripes, queue: VecDeque::new(), current: None, buffer, unread: 0..0 }
    }

    fn advance(&mut self) -> LinkResult<Option<Message>> {
        if self.queue.is_empty() || (self.current.is_none() && !self.begin()?) {
            return Ok(None);
        }
        for stripe in self.stripes.all.iter_mut().filter(|stripe| !stripe.left.is_empty()) {
            let pieces = self.queue[0].slice(stripe.left.clone());
            // SAFETY: the caller of `receive` vouched for the parts.
            stripe.left.start += unsafe { transfer(&stripe.line, Half::Receiving, pieces)? };
        }
        if !self.stripes.finished() {
            return Ok(None);
        }
        self.queue.pop_front();
        Ok(self.current.take())
    }

    /// Reads the next header and hands on the payload that came with it. False if it is not in.
    fn begin(&mut self) -> LinkResult<bool> {
        if self.unread.len() < HEADER {
            self.buffer.copy_within(self.unread.clone(), 0);
            self.unread = 0..self.unread.len();
            let free = &mut self.buffer[self.unread.end..];
            let free = Span { address: free.as_mut_ptr() as usize, bytes: free.len() };
            // SAFETY: the span is the rest of our buffer.
            self.unread.end +=
                unsafe { transfer(&self.stripes.all[0].line, Half::Receiving, [free])? };
        }
        let Some((&header, rest)) = self.buffer[self.unread.clone()].split_first_chunk() else {
            return Ok(false);
        };
        let message = parts::decode(header, self.queue[0].bytes)?;
        self.current = Some(message);
        self.stripes.begin(message.bytes);
        let left = &mut self.stripes.all[0].left;
        left.start = rest.len().min(left.end);
        // SAFETY: the caller of `receive` vouched for the parts, and `rest` is long enough.
        unsafe { self.queue[0].scatter(0..left.start, rest.as_ptr() as usize) };
        self.unread.start += HEADER + left.start;
        Ok(true)
    }
}

impl Connector for Receiver {
    fn poll(&mut self) -> LinkResult<Option<Message>> {
        self.stripes.failure.clone().map_or(Ok(()), Err)?;
        self.advance().map_err(|error| {
            let begun = self.current.is_some() || !self.unread.is_empty();
            let error = if error == Error::Closed && begun { cut_short() } else { error };
            self.stripes.failure.insert(error).clone()
        })
    }

    fn watch<'a>(&'a self, sleep: &mut Sleep<'a>) {
        self.stripes.watch(!self.queue.is_empty() && self.current.is_none(), sleep);
    }

    unsafe fn register(&mut self, memory: Memory) {
        self.stripes.register(&memory);
    }
}

impl link::Receiver for Receiver {
    unsafe fn receive(&mut self, parts: &[Span]) {
        self.queue.push_back(Parts::new(parts));
    }
}

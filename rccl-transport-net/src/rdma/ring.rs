//! A queue with its transfers in flight, its registered memory and a staging buffer for each.

use std::collections::VecDeque;

use rccl_device::link::{Error, Memory, Place, Span};
use rccl_device::{Device, Host, Region};

use super::{DEPTH, Key, Queue};
use crate::error::{LinkResult, failed};
use crate::switchboard::Half;

#[derive(Clone, Copy)]
pub(super) struct Transfer {
    /// A receive's shrinks to what came.
    pub(super) span: Span,
    /// Whether it lies in the ring's buffer.
    pub(super) staged: bool,
    key: Key,
    in_gpu: bool,
}

pub(super) struct Ring {
    /// Declared before the staging buffers, so that it lets go of them first.
    queue: Box<dyn Queue>,
    half: Half,
    connected: bool,
    registered: Vec<(Memory, Key)>,
    staging: Option<(Region, Key)>,
    slot_bytes: usize,
    next_slot: usize,
    /// Oldest first. The counts below each cover a prefix, and each is at most the one before.
    transfers: VecDeque<Transfer>,
    posted: usize,
    finished: usize,
    visible: usize,
    /// The queue's first error. What has arrived is still delivered.
    pub(super) failure: Option<Error>,
}

impl Ring {
    /// The queue has met its peer. No staged transfer is longer than `slot_bytes`.
    pub(super) fn new(queue: Box<dyn Queue>, half: Half, slot_bytes: usize) -> Self {
        Self {
            queue,
            half,
            connected: false,
            registered: Vec::new(),
            staging: None,
            slot_bytes,
            next_slot: 0,
            transfers: VecDeque::with_capacity(DEPTH),
            posted: 0,
            finished: 0,
            visible: 0,
            failure: None,
        }
    }

    /// Goes on connecting, and tells whether that is done. Nothing else works before it is.
    pub(super) fn connect(&mut self) -> bool {
        if !self.connected && self.failure.is_none() {
            match self.queue.connect() {
                Ok(connected) => self.connected = connected,
                Err(error) => self.failure = Some(error),
            }
        }
        self.connected
    }

    /// # Safety
    /// The memory stays mapped until the ring is dropped.
    pub(super) unsafe fn register(&mut self, memory: Memory) -> LinkResult<()> {
        // SAFETY: the caller's contract.
        let key = unsafe { self.queue.register(&memory)? };
        self.registered.push((memory, key));
        Ok(())
    }

    pub(super) fn has_room(&self) -> bool {
        self.transfers.len() < DEPTH
    }

    /// Adds a transfer of `span` itself, if that is registered.
    ///
    /// # Safety
    /// The span is not empty, and is the ring's until it is popped.
    pub(super) unsafe fn push_in_place(&mut self, span: Span) -> bool {
        let holds = |whole: Span| {
            whole.address <= span.address
                && span.address + span.bytes <= whole.address + whole.bytes
        };
        let Some((memory, key)) = self.registered.iter().find(|(memory, _)| holds(memory.span))
        else {
            return false;
        };
        let in_gpu = matches!(memory.place, Place::Gpu { .. });
        self.transfers.push_back(Transfer { span, staged: false, key: *key, in_gpu });
        true
    }

    /// Adds a transfer of `bytes` in the ring's buffer, which a sender fills before it next drives.
    pub(super) fn push_staged(&mut self, bytes: usize) -> LinkResult<Span> {
        assert!(self.has_room() && (1..=self.slot_bytes).contains(&bytes));
        if self.staging.is_none() {
            let region = Host.allocate(DEPTH * self.slot_bytes).map_err(failed("get a buffer"))?;
            let memory = Memory { span: Span::from(&region), place: Place::Host };
            // SAFETY: the region outlives the queue.
            self.staging = Some((region, unsafe { self.queue.register(&memory)? }));
        }
        let (region, key) = self.staging.as_ref().expect("it was made above");
        let span = Span { address: region.address() + self.next_slot * self.slot_bytes, bytes };
        self.next_slot = (self.next_slot + 1) % DEPTH;
        self.transfers.push_back(Transfer { span, staged: true, key: *key, in_gpu: false });
        Ok(span)
    }

    /// Moves the transfers on, and tells whether any finished.
    pub(super) fn drive(&mut self) -> bool {
        let before = self.visible;
        if let Err(error) = self.post() {
            self.failure = Some(error);
        }
        if let Err(error) = self.finish() {
            self.failure.get_or_insert(error);
            // The queue is not to be asked about them again.
            (self.posted, self.finished) = (self.visible, self.visible);
        }
        self.visible != before
    }

    fn post(&mut self) -> LinkResult<()> {
        while let Some(&Transfer { span, key, .. }) = self.transfers.get(self.posted)
            && self.failure.is_none()
            // SAFETY: both ways to push a transfer see to that.
            && unsafe { self.queue.post(span, key)? }
        {
            self.posted += 1;
        }
        Ok(())
    }

    fn finish(&mut self) -> LinkResult<()> {
        while self.visible < self.posted {
            let transfer = &mut self.transfers[self.visible];
            let receiving = self.half == Half::Receiving;
            if self.finished == self.visible {
                let Some(bytes) = self.queue.finish()? else { break };
                if receiving {
                    transfer.span.bytes = transfer.span.bytes.min(bytes);
                }
                self.finished += 1;
            }
            if receiving && transfer.in_gpu && !self.queue.flush(transfer.span, transfer.key)? {
                break;
            }
            self.visible += 1;
        }
        Ok(())
    }

    /// The oldest transfer, if it has finished.
    pub(super) fn front(&self) -> Option<Transfer> {
        (self.visible > 0).then(|| self.transfers[0])
    }

    /// Is done with the [`front`](Self::front).
    pub(super) fn pop(&mut self) {
        self.transfers.pop_front();
        for count in [&mut self.posted, &mut self.finished, &mut self.visible] {
            *count -= 1;
        }
    }
}

//! Keeps one communicator's kernels in the order of their calls, whatever streams and graphs they
//! are on. They share scratch memory and counters, so two must never overlap.
//!
//! One event always marks the end of the latest work. Direct calls record it, and wait for it when
//! the stream changes. A graph waits for it before its first call and records it after its last;
//! within the graph, edges chain the calls.

use std::collections::VecDeque;
use std::sync::Arc;

use rccl_device::gpu::{Current, Event, Node, OwnedStream, Stream};

use crate::executor::Resident;
use crate::{Error, Result};

/// Nothing tells us that a capture has ended, so the oldest of this many is forgotten.
const CAPTURES: usize = 32;

/// Our latest work in one capture.
struct Tail {
    capture: u64,
    kernel: Node,
    /// The node after it that records the event.
    record: Option<Node>,
}

pub(crate) struct Order {
    resident: Arc<Resident>,
    order_graphs: bool,
    /// Joins the streams of one group.
    junction: Event,
    /// Used when another communicator of the group is on the same stream.
    side: Option<OwnedStream>,
    /// The id of the stream of the latest direct call.
    last_stream: Option<u64>,
    tails: VecDeque<Tail>,
    /// Where the present group's kernels go, and whether that is a capture.
    lead: Stream,
    captured: bool,
}

impl Order {
    pub(crate) fn new(
        current: &Current,
        resident: Arc<Resident>,
        order_graphs: bool,
    ) -> rccl_device::Result<Self> {
        Ok(Self {
            resident,
            order_graphs,
            junction: current.create_event()?,
            side: None,
            last_stream: None,
            tails: VecDeque::new(),
            lead: Stream::default(),
            captured: false,
        })
    }

    pub(crate) fn lead(&self) -> Stream {
        self.lead
    }

    pub(crate) fn is_captured(&self) -> bool {
        self.captured
    }

    /// Picks the stream for a group's kernels, and enqueues nothing.
    ///
    /// # Safety
    /// `streams` are live, here and in the three calls that follow with the same ones.
    pub(crate) unsafe fn choose(
        &mut self,
        current: &Current,
        streams: &[Stream],
        shared: bool,
    ) -> Result<()> {
        // SAFETY: the caller's contract.
        let capture_of =
            |stream: &Stream| unsafe { current.capture(*stream).map(|c| c.map(|c| c.id)) };
        let first = capture_of(&streams[0])?;
        for stream in &streams[1..] {
            if capture_of(stream)? != first {
                return Err(Error::MixedCaptures);
            }
        }
        self.captured = first.is_some();
        self.lead = match &self.side {
            _ if !shared => streams[0],
            Some(side) => side.handle(),
            None => self
                .side
                .insert(self.resident.gpu.outside_capture(Current::create_stream)?)
                .handle(),
        };
        Ok(())
    }

    /// Has the lead stream wait for the group's streams and for the communicator's earlier work.
    ///
    /// # Safety
    /// See [`Self::choose`].
    pub(crate) unsafe fn begin(&mut self, current: &Current, streams: &[Stream]) -> Result<()> {
        // SAFETY: the lead is one of the caller's streams or our own.
        unsafe {
            for &stream in streams.iter().filter(|&&stream| stream != self.lead) {
                current.record(&self.junction, stream)?;
                current.wait(self.lead, &self.junction)?;
            }
            if !self.captured {
                let stream = current.stream_id(self.lead)?;
                if stream.is_none() || stream != self.last_stream || self.resident.has_graphs() {
                    current.wait(self.lead, &self.resident.finished)?;
                }
                self.last_stream = stream;
            } else if let Some(capture) = current.capture(self.lead)? {
                match self.tails.iter().find(|tail| tail.capture == capture.id) {
                    Some(tail) if capture.tips.contains(&tail.kernel) => {}
                    Some(tail) => capture.follow(tail.kernel)?,
                    None => {
                        capture.retain(Arc::new(self.resident.hold()))?;
                        if self.order_graphs {
                            capture.wait_outside(&self.resident.finished)?;
                        }
                    }
                }
            }
        }
        Ok(())
    }

    /// Marks the end of the kernels just launched.
    ///
    /// # Safety
    /// See [`Self::choose`].
    pub(crate) unsafe fn mark(&mut self, current: &Current) -> Result<()> {
        let finished = &self.resident.finished;
        if !self.captured {
            // SAFETY: the lead is one of the caller's streams or our own.
            return unsafe { current.record(finished, self.lead) }.map_err(Error::Device);
        }
        // SAFETY: as above.
        let Some(capture) = (unsafe { current.capture(self.lead)? }) else { return Ok(()) };
        let &[kernel] = &capture.tips[..] else { return Ok(()) };
        if let Some(tail) = self.tails.iter_mut().find(|tail| tail.capture == capture.id) {
            if let Some(record) = tail.record.filter(|_| tail.kernel != kernel) {
                capture.reattach(record, tail.kernel, kernel)?;
            }
            tail.kernel = kernel;
        } else {
            let record = self.order_graphs.then(|| capture.record_outside(finished, kernel));
            self.tails.truncate(CAPTURES - 1);
            self.tails.push_front(Tail {
                capture: capture.id,
                kernel,
                record: record.transpose()?,
            });
        }
        Ok(())
    }

    /// Has the group's streams wait for the lead.
    ///
    /// # Safety
    /// See [`Self::choose`].
    pub(crate) unsafe fn end(&self, current: &Current, streams: &[Stream]) -> Result<()> {
        for &stream in streams.iter().filter(|&&stream| stream != self.lead) {
            // SAFETY: the caller's streams, or our own.
            unsafe {
                current.record(&self.junction, self.lead)?;
                current.wait(stream, &self.junction)?;
            }
        }
        Ok(())
    }
}

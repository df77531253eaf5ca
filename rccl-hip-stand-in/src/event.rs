//! Events, inside and outside captures.

use std::ffi::c_uint;
use std::sync::Arc;

use crate::call::{Error, Handle, Out, Result, entry, require, undefined_if};
use crate::capture::Captured;
use crate::device::{self, Device};
use crate::stream::{Queues, queues};
use crate::task::Task;

pub(crate) struct Event {
    device: Device,
    pub(crate) mark: Mark,
}

/// Where an event was last recorded.
#[derive(Clone)]
pub(crate) enum Mark {
    Never,
    After(Arc<Task>),
    In(Captured),
}

impl Queues {
    /// What an event stands for outside any capture.
    pub(crate) fn marked_by(&mut self, event: Handle) -> Result<Arc<Task>> {
        match self.events.get(event)?.mark.clone() {
            Mark::Never => Ok(Task::done()),
            Mark::After(task) => Ok(task),
            Mark::In(captured) => self.invalidate(captured.graph, Error::CapturedEvent),
        }
    }
}

entry! {
    fn hipEventCreateWithFlags(event: Out<Handle>, flags: c_uint) {
        require(flags <= 3, Error::InvalidValue)?;
        event.set(queues().events.add(Event { device: device::current(), mark: Mark::Never }))
    }

    fn hipEventDestroy(event: Handle) {
        queues().events.remove(event).map(drop)
    }

    fn hipEventRecord(event: Handle, stream: Handle) {
        let mut queues = queues();
        let (ours, theirs) = (queues.events.get(event)?.device, queues.stream(stream)?.device);
        undefined_if!(ours != theirs, "puts an event of device {ours} on a stream of device {theirs}");
        queues.events.get(event)?.mark = match queues.stream(stream)?.captured.clone() {
            Some(captured) => Mark::In(captured),
            None => {
                // Part of the stream, so that whoever has waited for that finds the event reached.
                let end = queues.end_of(stream)?;
                queues.extend(stream, Arc::clone(&end))?;
                Mark::After(end)
            }
        };
        Ok(())
    }

    fn hipEventQuery(event: Handle) {
        let mut queues = queues();
        queues.check_captures()?;
        require(queues.marked_by(event)?.is_finished(), Error::NotReady)
    }

    fn hipStreamWaitEvent(stream: Handle, event: Handle, flags: c_uint) {
        require(flags == 0, Error::InvalidValue)?;
        let mut queues = queues();
        let capturing = queues.stream(stream)?.captured.as_ref().map(|part| part.graph);
        match (queues.events.get(event)?.mark.clone(), capturing) {
            (Mark::Never, _) => Ok(()),
            (Mark::In(captured), _) => queues.join_capture(stream, captured),
            (Mark::After(_), Some(graph)) => queues.invalidate(graph, Error::StreamCaptureIsolation),
            (Mark::After(task), None) => {
                let end = queues.end_of(stream)?;
                queues.extend(stream, Task::after(&[end, task], None))
            }
        }
    }
}

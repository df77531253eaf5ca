//! Streams, and the order of the work on them.

use std::collections::BTreeMap;
use std::ffi::c_uint;
use std::sync::{Arc, Mutex, MutexGuard};

use crate::call::{Error, Handle, Objects, Out, Result, entry, new_handle, require, undefined_if};
use crate::capture::{Capture, Captured};
use crate::device::{self, Device};
use crate::event::Event;
use crate::graph::{Executable, Graph, Step};
use crate::machine::MACHINE;
use crate::task::{Task, Work};

/// `hipStreamLegacy`. It and 0 name the current device's null stream.
pub(crate) const LEGACY: Handle = 1;

pub(crate) struct Stream {
    id: usize,
    pub(crate) device: Device,
    /// Whether it takes turns with the null stream.
    is_blocking: bool,
    tail: Arc<Task>,
    pub(crate) captured: Option<Captured>,
}

impl Stream {
    fn new(is_blocking: bool) -> Self {
        let (id, device) = (new_handle(), device::current());
        Self { id, device, is_blocking, tail: Task::done(), captured: None }
    }
}

/// All that orders work. Nothing waits while it is locked.
pub(crate) struct Queues {
    pub(crate) streams: Objects<Stream>,
    null_streams: BTreeMap<Device, Stream>,
    /// Streams that were destroyed while they still had work.
    orphans: Vec<Stream>,
    pub(crate) events: Objects<Event>,
    /// By the graph that each builds.
    pub(crate) captures: BTreeMap<Handle, Capture>,
    pub(crate) graphs: Objects<Graph>,
    pub(crate) executables: Objects<Executable>,
}

pub(crate) fn queues() -> MutexGuard<'static, Queues> {
    static QUEUES: Mutex<Queues> = Mutex::new(Queues {
        streams: Objects::new(),
        null_streams: BTreeMap::new(),
        orphans: Vec::new(),
        events: Objects::new(),
        captures: BTreeMap::new(),
        graphs: Objects::new(),
        executables: Objects::new(),
    });
    QUEUES.lock().unwrap()
}

impl Queues {
    pub(crate) fn stream(&mut self, handle: Handle) -> Result<&mut Stream> {
        if handle > LEGACY {
            return self.streams.get(handle);
        }
        Ok(self.null_streams.entry(device::current()).or_insert_with(|| Stream::new(false)))
    }

    /// What new work on a stream that is not capturing has to follow.
    pub(crate) fn end_of(&mut self, handle: Handle) -> Result<Arc<Task>> {
        let &mut Stream { device, is_blocking, ref tail, .. } = self.stream(handle)?;
        let mut tails = vec![Arc::clone(tail)];
        if handle <= LEGACY {
            for other in self.streams.iter().filter(|s| s.is_blocking && s.device == device) {
                undefined_if!(other.captured.is_some(), "has the null stream wait for a capture");
                tails.push(Arc::clone(&other.tail));
            }
        } else if is_blocking {
            tails.extend(self.null_streams.get(&device).map(|null| Arc::clone(&null.tail)));
        }
        Ok(Task::after(&tails, None))
    }

    /// Has a stream that is not capturing go on after `task`, which follows its end.
    pub(crate) fn extend(&mut self, handle: Handle, task: Arc<Task>) -> Result {
        self.stream(handle)?.tail = task;
        Ok(())
    }

    /// The end of a stream, for the host to wait for or ask about.
    pub(crate) fn end_for_host(&mut self, handle: Handle) -> Result<Arc<Task>> {
        if let Some(graph) = self.stream(handle)?.captured.as_ref().map(|part| part.graph) {
            return self.invalidate(graph, Error::StreamCaptureUnsupported);
        }
        self.check_captures()?;
        self.end_of(handle)
    }
}

/// Puts work on a stream, or in the graph that the stream is capturing.
pub(crate) fn enqueue(stream: Handle, work: Work) -> Result {
    let mut queues = queues();
    if queues.stream(stream)?.captured.is_some() {
        return queues.capture_step(stream, Step::Run(work));
    }
    let end = queues.end_of(stream)?;
    queues.extend(stream, Task::after(&[end], Some(work)))
}

/// The device of a stream that is about to get work, which has to be the current one.
pub(crate) fn working_device(stream: Handle) -> Result<Device> {
    let (device, current) = (queues().stream(stream)?.device, device::current());
    undefined_if!(device != current, "uses a stream of device {device} while {current} is current");
    Ok(device)
}

/// Waits for all the work of the current device, as every call that frees memory does.
pub(crate) fn synchronize_device() -> Result {
    let mut guard = queues();
    guard.check_captures()?;
    let Queues { streams, null_streams, orphans, .. } = &mut *guard;
    let all = streams.iter().chain(null_streams.values_mut()).chain(orphans);
    let ours = all.filter(|stream| stream.device == device::current());
    let end = Task::after(&Vec::from_iter(ours.map(|stream| Arc::clone(&stream.tail))), None);
    drop(guard);
    end.wait();
    Ok(())
}

entry! {
    fn hipStreamCreateWithFlags(stream: Out<Handle>, flags: c_uint) {
        require(flags <= 1, Error::InvalidValue)?;
        stream.set(queues().streams.add(Stream::new(flags == 0)))
    }

    fn hipStreamDestroy(stream: Handle) {
        let mut queues = queues();
        let stream = queues.streams.remove(stream)?;
        undefined_if!(stream.captured.is_some(), "destroys a stream that is capturing");
        queues.orphans.push(stream);
        queues.orphans.retain(|orphan| !orphan.tail.is_finished());
        Ok(())
    }

    fn hipStreamGetId(stream: Handle, id: Out<u64>) {
        MACHINE.since((7, 1));
        id.set(queues().stream(stream)?.id as u64)
    }

    fn hipStreamQuery(stream: Handle) {
        require(queues().end_for_host(stream)?.is_finished(), Error::NotReady)
    }

    fn hipStreamSynchronize(stream: Handle) {
        let end = queues().end_for_host(stream)?;
        end.wait();
        Ok(())
    }

    fn hipDeviceSynchronize() {
        synchronize_device()
    }
}

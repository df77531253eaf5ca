//! Stream capture, and what it forbids meanwhile.

use std::cell::Cell;
use std::ffi::{c_int, c_uint};
use std::thread::{self, ThreadId};

use crate::call::{Error, Handle, IS_TO_FAIL, Out, Result, entry, list, require};
use crate::graph::{Graph, Step};
use crate::stream::{Queues, queues};

const GLOBAL: c_int = 0;
const RELAXED: c_int = 2;

thread_local!(static THREAD_MODE: Cell<c_int> = const { Cell::new(GLOBAL) });

pub(crate) struct Capture {
    origin: Handle,
    thread: ThreadId,
    mode: c_int,
    is_valid: bool,
}

/// A place in a capture.
#[derive(Clone)]
pub(crate) struct Captured {
    pub(crate) graph: Handle,
    /// The nodes that the next work follows.
    tips: Vec<Handle>,
}

impl Captured {
    fn follow(&mut self, nodes: &[Handle]) {
        self.tips.retain(|tip| !nodes.contains(tip));
        self.tips.extend(nodes);
    }
}

impl Queues {
    /// Spoils a capture, if it is still under way, and fails.
    pub(crate) fn invalidate<T>(&mut self, graph: Handle, error: Error) -> Result<T> {
        self.captures.entry(graph).and_modify(|capture| capture.is_valid = false);
        Err(error)
    }

    /// Comes before each call that may allocate or wait, which most captures do not allow.
    pub(crate) fn check_captures(&mut self) -> Result {
        let mode = THREAD_MODE.get();
        let objects = |capture: &Capture| match capture.thread == thread::current().id() {
            true => mode != RELAXED && capture.mode != RELAXED,
            false => mode == GLOBAL && capture.mode == GLOBAL,
        };
        match self.captures.iter().find(|(_, capture)| objects(capture)) {
            Some((&graph, _)) => self.invalidate(graph, Error::StreamCaptureUnsupported),
            None => Ok(()),
        }
    }

    pub(crate) fn capture_step(&mut self, stream: Handle, step: Step) -> Result {
        let Captured { graph, tips } = self.captured(stream)?.clone();
        require(self.captures[&graph].is_valid, Error::StreamCaptureInvalidated)?;
        self.captured(stream)?.tips = vec![self.graphs.get(graph)?.add(&tips, step)?];
        Ok(())
    }

    pub(crate) fn join_capture(&mut self, stream: Handle, place: Captured) -> Result {
        require(self.captures.contains_key(&place.graph), Error::CapturedEvent)?;
        let ours = self.streams.get(stream)?.captured.get_or_insert_with(|| place.clone());
        if ours.graph != place.graph {
            return self.invalidate(place.graph, Error::StreamCaptureMerge);
        }
        ours.follow(&place.tips);
        Ok(())
    }

    fn captured(&mut self, stream: Handle) -> Result<&mut Captured> {
        self.stream(stream)?.captured.as_mut().ok_or(Error::IllegalState)
    }

    fn end_capture(&mut self, stream: Handle) -> Result<Handle> {
        let Captured { graph, tips } = self.captured(stream)?.clone();
        let Capture { origin, thread, mode, is_valid } = self.captures[&graph];
        require(origin == stream, Error::StreamCaptureUnmatched)?;
        let is_own = mode == RELAXED || thread == thread::current().id();
        require(is_own, Error::StreamCaptureWrongThread)?;
        self.captures.remove(&graph);
        let joined = self.graphs.get(graph)?.in_order(&tips);
        let parts = self.streams.iter().filter_map(|s| s.captured.take_if(|c| c.graph == graph));
        let loose = parts.flat_map(|part| part.tips).filter(|tip| !joined.contains(tip)).count();
        require(is_valid && !IS_TO_FAIL.get(), Error::StreamCaptureInvalidated)
            .and(require(loose == 0, Error::StreamCaptureUnjoined))
            .map(|()| graph)
            .inspect_err(|_| drop(self.graphs.remove(graph)))
    }
}

entry! {
    fn hipThreadExchangeStreamCaptureMode(mode: Option<&mut c_int>) {
        let mode = mode.filter(|mode| (GLOBAL..=RELAXED).contains(mode)).ok_or(Error::InvalidValue)?;
        *mode = THREAD_MODE.replace(*mode);
        Ok(())
    }

    fn hipStreamBeginCapture(stream: Handle, mode: c_int) {
        let mut queues = queues();
        let origin = queues.streams.get(stream).or(Err(Error::StreamCaptureUnsupported))?;
        require(origin.captured.is_none(), Error::IllegalState)?;
        let graph = queues.graphs.add(Graph::default());
        let capture = Capture { origin: stream, thread: thread::current().id(), mode, is_valid: true };
        queues.captures.insert(graph, capture);
        queues.join_capture(stream, Captured { graph, tips: Vec::new() })
    }

    fn hipStreamEndCapture(stream: Handle, graph: Out<Handle>) {
        graph.set(queues().end_capture(stream)?)
    }

    fn hipStreamGetCaptureInfo_v2(
        stream: Handle,
        status: Out<c_int>,
        id: Out<u64>,
        graph: Out<Handle>,
        tips: Out<*const Handle>,
        tip_count: Out<usize>,
    ) {
        let mut queues = queues();
        let Some(captured) = &queues.stream(stream)?.captured else { return status.set(0) };
        let handle = captured.graph;
        id.set_if_wanted(handle as u64);
        graph.set_if_wanted(handle);
        tips.set_if_wanted(captured.tips.as_ptr());
        tip_count.set_if_wanted(captured.tips.len());
        status.set(if queues.captures[&handle].is_valid { 1 } else { 2 })
    }

    fn hipStreamUpdateCaptureDependencies(
        stream: Handle,
        nodes: *const Handle,
        count: usize,
        replace: c_uint,
    ) {
        // SAFETY: HIP's contract.
        let nodes = unsafe { list(nodes, count) };
        let mut queues = queues();
        let graph = queues.captured(stream)?.graph;
        require(replace <= 1 && queues.graphs.get(graph)?.has(nodes), Error::InvalidValue)?;
        let captured = queues.captured(stream)?;
        captured.tips.retain(|_| replace == 0);
        captured.follow(nodes);
        Ok(())
    }
}

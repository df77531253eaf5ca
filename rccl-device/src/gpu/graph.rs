//! Graphs: adding to a capture that the user has begun, and capturing and replaying our own.

use std::any::Any;
use std::ffi::c_void;
use std::sync::Arc;
use std::{ptr, slice};

use super::api::{self, Opaque, call};
use super::{Current, Event, Gpu, OwnedStream, Stream};
use crate::Result;
use crate::retire::Retiring;

/// A node of a graph under capture.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct Node(Opaque);

/// A capture as one of its streams saw it at one moment.
pub struct Capture<'a> {
    /// The same for all streams of the capture, and never reused.
    pub id: u64,
    /// The nodes that the stream's next work would follow.
    pub tips: Vec<Node>,
    current: &'a Current,
    stream: Stream,
    graph: Opaque,
}

impl Current {
    /// The capture that `stream` is part of, if any.
    ///
    /// # Safety
    /// `stream` is live, and neither it nor its capture ends while the result is in use.
    pub unsafe fn capture(&self, stream: Stream) -> Result<Option<Capture<'_>>> {
        let (vendor, api) = (self.gpu.vendor, self.gpu.api());
        let (mut status, mut id, mut graph, mut tips, mut count) = (0, 0, 0, ptr::null(), 0);
        // SAFETY: the caller vouches for the stream; the outputs are locals.
        unsafe {
            call!(
                vendor,
                api.capture_info,
                stream.0,
                &mut status,
                &mut id,
                &mut graph,
                &mut tips,
                &mut count
            )?
        };
        if status == api::CAPTURE_NONE {
            return Ok(None);
        }
        let tips = match count {
            0 => Vec::new(),
            // SAFETY: the runtime's array is valid until the next call on the stream.
            _ => unsafe { slice::from_raw_parts(tips.cast::<Node>(), count) }.to_vec(),
        };
        Ok(Some(Capture { id, tips, current: self, stream, graph }))
    }
}

impl Capture<'_> {
    /// Has the stream's next work follow `node` too.
    pub fn follow(&self, node: Node) -> Result<()> {
        self.update(node, api::CAPTURE_ADD_DEPENDENCIES)
    }

    /// Has the stream's next work wait, in each replay, for an event from outside the graph.
    pub fn wait_outside(&self, event: &Event) -> Result<()> {
        let (gpu, mut node) = (self.current.gpu, 0);
        let (tips, count) = (self.tips.as_ptr().cast(), self.tips.len());
        // SAFETY: the graph and its nodes live while the capture does; the output is a local.
        unsafe {
            call!(
                gpu.vendor,
                gpu.api().graph_add_wait,
                &mut node,
                self.graph,
                tips,
                count,
                event.handle
            )?
        };
        self.update(Node(node), api::CAPTURE_SET_DEPENDENCIES)
    }

    /// Adds a node, which nothing follows, that records `event` after `node` in each replay.
    pub fn record_outside(&self, event: &Event, node: Node) -> Result<Node> {
        let (gpu, mut record) = (self.current.gpu, 0);
        // SAFETY: the graph and its nodes live while the capture does; the output is a local.
        unsafe {
            call!(
                gpu.vendor,
                gpu.api().graph_add_record,
                &mut record,
                self.graph,
                &node.0,
                1,
                event.handle
            )?
        };
        Ok(Node(record))
    }

    /// Has `node` follow `new` instead of `old`.
    pub fn reattach(&self, node: Node, old: Node, new: Node) -> Result<()> {
        let gpu = self.current.gpu;
        // SAFETY: the graph and its nodes live while the capture does.
        unsafe {
            call!(gpu.vendor, gpu.api().graph_add_edges, self.graph, &new.0, &node.0, 1)?;
            call!(gpu.vendor, gpu.api().graph_remove_edges, self.graph, &old.0, &node.0, 1)
        }
    }

    /// Keeps `owner` until the graph and everything instantiated from it has been destroyed.
    /// It is then dropped on a thread of the runtime's, where it must not call the runtime.
    pub fn retain(&self, owner: Arc<dyn Any + Send + Sync>) -> Result<()> {
        type Owner = Arc<dyn Any + Send + Sync>;
        unsafe extern "C" fn release(owner: *mut c_void) {
            // SAFETY: the box made below, which is handed back once.
            drop(unsafe { Box::from_raw(owner.cast::<Owner>()) });
        }
        let (vendor, api) = (self.current.gpu.vendor, self.current.gpu.api());
        let (owner, mut object) = (Box::into_raw(Box::new(owner)).cast(), 0);
        // SAFETY: the runtime owns the box once the object exists; until then we do.
        unsafe {
            call!(
                vendor,
                api.object_create,
                &mut object,
                owner,
                release,
                1,
                api::USER_OBJECT_NO_DESTRUCTOR_SYNC
            )
            .inspect_err(|_| release(owner))?;
            call!(
                vendor,
                api.graph_retain_object,
                self.graph,
                object,
                1,
                api::GRAPH_USER_OBJECT_MOVE
            )
            .inspect_err(|_| _ = call!(vendor, api.object_release, object, 1))
        }
    }

    fn update(&self, node: Node, mode: u32) -> Result<()> {
        let gpu = self.current.gpu;
        // SAFETY: the stream and the node live while the capture does.
        unsafe { call!(gpu.vendor, gpu.api().capture_update, self.stream.0, &node.0, 1, mode) }
    }
}

/// Captured work, ready to replay.
pub struct Graph {
    gpu: &'static Gpu,
    executable: Opaque,
    _release: Retiring,
}

impl OwnedStream {
    /// Captures what `enqueue` puts on this stream, and returns it beside `enqueue`'s result.
    pub fn capture<T>(&self, enqueue: impl FnOnce() -> T) -> Result<(Graph, T)> {
        let (gpu, stream) = (self.gpu, self.handle().0);
        let (vendor, api) = (gpu.vendor, gpu.api());
        let (mut graph, mut executable) = (0, 0);
        let _current = gpu.enter()?;
        // SAFETY: the stream lives as long as `self`, the outputs are locals, and each of them is
        // destroyed once, after its last use.
        unsafe {
            call!(vendor, api.capture_begin, stream, api::CAPTURE_MODE_RELAXED)?;
            let result = enqueue();
            call!(vendor, api.capture_end, stream, &mut graph)?;
            let _template = gpu.on_drop(move || call!(vendor, api.graph_destroy, graph));
            call!(vendor, api.graph_instantiate, &mut executable, graph, 0)?;
            let _release = gpu.on_drop(move || call!(vendor, api.executable_destroy, executable));
            Ok((Graph { gpu, executable, _release }, result))
        }
    }
}

impl Graph {
    /// Enqueues the captured work again.
    ///
    /// # Safety
    /// Whatever that work reads or writes stays valid until the replay has finished.
    pub unsafe fn replay(&self, stream: &OwnedStream) -> Result<()> {
        let (gpu, _current) = (self.gpu, self.gpu.enter()?);
        // SAFETY: the caller's contract; graph and stream are borrowed.
        unsafe { call!(gpu.vendor, gpu.api().graph_launch, self.executable, stream.handle().0) }
    }
}

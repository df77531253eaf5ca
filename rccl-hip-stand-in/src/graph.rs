//! Graphs, their replay, and the objects that they keep alive.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::c_uint;
use std::sync::{Arc, Mutex};

use crate::call::{
    Error, Handle, Objects, Out, Result, entry, list, new_handle, require, undefined_if,
};
use crate::event::Mark;
use crate::stream::{queues, working_device};
use crate::task::{Task, Work};

#[derive(Clone)]
pub(crate) enum Step {
    Run(Work),
    Wait(Handle),
    Record(Handle),
}

#[derive(Clone)]
struct Node {
    after: BTreeSet<Handle>,
    step: Step,
}

#[derive(Clone, Default)]
pub(crate) struct Graph {
    nodes: BTreeMap<Handle, Node>,
    objects: Vec<Arc<UserObject>>,
}

impl Graph {
    pub(crate) fn has(&self, nodes: &[Handle]) -> bool {
        nodes.iter().all(|node| self.nodes.contains_key(node))
    }

    pub(crate) fn add(&mut self, after: &[Handle], step: Step) -> Result<Handle> {
        require(self.has(after), Error::InvalidValue)?;
        let node = new_handle();
        self.nodes.insert(node, Node { after: after.iter().copied().collect(), step });
        Ok(node)
    }

    /// `ends` and all that they follow, each after what it follows.
    pub(crate) fn in_order(&self, ends: &[Handle]) -> Vec<Handle> {
        let (mut order, mut seen) = (Vec::new(), BTreeSet::new());
        let mut stack = Vec::from_iter(ends.iter().map(|&node| (node, false)));
        while let Some((node, is_ready)) = stack.pop() {
            if is_ready {
                order.push(node);
            } else if seen.insert(node) {
                stack.push((node, true));
                stack.extend(self.nodes[&node].after.iter().map(|&before| (before, false)));
            }
        }
        order
    }
}

pub(crate) struct Executable {
    graph: Arc<Graph>,
    order: Vec<Handle>,
    /// Two replays of one executable never overlap.
    last_replay: Arc<Task>,
}

type Destructor = unsafe extern "C" fn(usize);

struct UserObject {
    destructor: Destructor,
    data: usize,
}

impl Drop for UserObject {
    fn drop(&mut self) {
        let Self { destructor, data } = *self;
        // SAFETY: the caller of `hipUserObjectCreate` asked for this call, on any thread.
        Task::after(&[], Some(Work::new(move || unsafe { destructor(data) })));
    }
}

/// Objects that no graph has taken over yet.
static OBJECTS: Mutex<Objects<UserObject>> = Mutex::new(Objects::new());

/// # Safety
/// HIP's contract for the list.
unsafe fn add_node(
    graph: Handle,
    after: *const Handle,
    count: usize,
    step: Step,
) -> Result<Handle> {
    // SAFETY: the caller's contract.
    queues().graphs.get(graph)?.add(unsafe { list(after, count) }, step)
}

/// Applies `change`, which says whether it could, to each edge.
fn change_edges(
    graph: Handle,
    (from, to): (&[Handle], &[Handle]),
    change: fn(&mut BTreeSet<Handle>, Handle) -> bool,
) -> Result {
    let mut queues = queues();
    let graph = queues.graphs.get(graph)?;
    require(graph.has(from), Error::InvalidValue)?;
    from.iter().zip(to).try_for_each(|(&from, to)| {
        let node = graph.nodes.get_mut(to).ok_or(Error::InvalidValue)?;
        require(change(&mut node.after, from), Error::InvalidValue)
    })
}

entry! {
    fn hipGraphAddEventWaitNode(
        node: Out<Handle>, graph: Handle, after: *const Handle, count: usize, event: Handle,
    ) {
        // SAFETY: HIP's contract.
        node.set(unsafe { add_node(graph, after, count, Step::Wait(event))? })
    }

    fn hipGraphAddEventRecordNode(
        node: Out<Handle>, graph: Handle, after: *const Handle, count: usize, event: Handle,
    ) {
        // SAFETY: HIP's contract.
        node.set(unsafe { add_node(graph, after, count, Step::Record(event))? })
    }

    fn hipGraphAddDependencies(graph: Handle, from: *const Handle, to: *const Handle, count: usize) {
        // SAFETY: HIP's contract.
        change_edges(graph, unsafe { (list(from, count), list(to, count)) }, BTreeSet::insert)
    }

    fn hipGraphRemoveDependencies(
        graph: Handle, from: *const Handle, to: *const Handle, count: usize,
    ) {
        // SAFETY: HIP's contract.
        let edges = unsafe { (list(from, count), list(to, count)) };
        change_edges(graph, edges, |after, from| after.remove(&from))
    }

    fn hipGraphDestroy(graph: Handle) {
        queues().graphs.remove(graph).map(drop)
    }

    fn hipGraphInstantiateWithFlags(executable: Out<Handle>, graph: Handle, flags: u64) {
        require(flags == 0, Error::InvalidValue)?;
        let mut queues = queues();
        let graph = Arc::new(queues.graphs.get(graph)?.clone());
        let order = graph.in_order(&Vec::from_iter(graph.nodes.keys().copied()));
        executable.set(queues.executables.add(Executable { graph, order, last_replay: Task::done() }))
    }

    fn hipGraphExecDestroy(executable: Handle) {
        let Executable { graph, last_replay, .. } = queues().executables.remove(executable)?;
        Task::after(&[last_replay], Some(Work::new(move || _ = &graph)));
        Ok(())
    }

    fn hipGraphLaunch(executable: Handle, stream: Handle) {
        working_device(stream)?;
        let mut queues = queues();
        require(queues.stream(stream)?.captured.is_none(), Error::StreamCaptureUnsupported)?;
        let end = queues.end_of(stream)?;
        let Executable { graph, order, last_replay } = queues.executables.get(executable)?;
        let start = Task::after(&[end, Arc::clone(last_replay)], None);
        let (graph, mut tasks) = (Arc::clone(graph), BTreeMap::new());
        for handle in order.clone() {
            let Node { after, step } = &graph.nodes[&handle];
            let mut earlier = Vec::from_iter(after.iter().map(|node| Arc::clone(&tasks[node])));
            earlier.push(Arc::clone(&start));
            if let Step::Wait(event) | Step::Record(event) = *step {
                undefined_if!(queues.events.get(event).is_err(), "replays an event that was destroyed");
            }
            let task = match *step {
                Step::Run(ref work) => Task::after(&earlier, Some(work.clone())),
                Step::Wait(event) => {
                    earlier.push(queues.marked_by(event)?);
                    Task::after(&earlier, None)
                }
                Step::Record(event) => {
                    let task = Task::after(&earlier, None);
                    queues.events.get(event)?.mark = Mark::After(Arc::clone(&task));
                    task
                }
            };
            tasks.insert(handle, task);
        }
        let end = Task::after(&Vec::from_iter(tasks.into_values().chain([start])), None);
        queues.executables.get(executable)?.last_replay = Arc::clone(&end);
        queues.extend(stream, end)
    }

    fn hipUserObjectCreate(
        object: Out<Handle>, data: usize, destructor: Destructor, references: c_uint, flags: c_uint,
    ) {
        const NO_DESTRUCTOR_SYNC: c_uint = 1;
        require(references == 1 && flags == NO_DESTRUCTOR_SYNC, Error::InvalidValue)?;
        object.set(OBJECTS.lock().unwrap().add(UserObject { destructor, data }))
    }

    fn hipUserObjectRelease(object: Handle, references: c_uint) {
        require(references == 1, Error::InvalidValue)?;
        OBJECTS.lock().unwrap().remove(object).map(drop)
    }

    fn hipGraphRetainUserObject(graph: Handle, object: Handle, references: c_uint, flags: c_uint) {
        const MOVE: c_uint = 1;
        require(references == 1 && flags == MOVE, Error::InvalidValue)?;
        let mut queues = queues();
        let objects = &mut queues.graphs.get(graph)?.objects;
        objects.push(Arc::new(OBJECTS.lock().unwrap().remove(object)?));
        Ok(())
    }
}

//! Each thread's open group, and the calls that behave differently inside one.

use std::cell::{Cell, RefCell};
use std::mem::{self, ManuallyDrop};

use rccl::raw::{self, Running, Task, life};
use rccl::{Communicator, Error, Result, Status};

use crate::boundary::{Success, enter, invalid, misuse, ncclResult_t};
use crate::config::{self, ncclSimInfo_t};
use crate::convert::present;
use crate::handle::ncclComm_t;
use crate::init::Newborn;

thread_local! {
    static DEPTH: Cell<usize> = const { Cell::new(0) };
    /// It has no destructor, since exit handlers open groups after their thread's have run.
    static OPEN: RefCell<ManuallyDrop<Open>> = const { RefCell::new(ManuallyDrop::new(Open::new())) };
    static SWEEPER: Sweeper = const { Sweeper };
}

/// Frees what [`OPEN`] holds when the thread ends.
struct Sweeper;

impl Drop for Sweeper {
    fn drop(&mut self) {
        OPEN.with_borrow_mut(|open| open.work = raw::Group::new());
    }
}

/// What the outermost `ncclGroupEnd` has to do, in this order.
struct Open {
    /// The first call's that failed, which drops the work and the steps.
    error: Option<Error>,
    work: raw::Group,
    steps: Vec<Step>,
    newborns: Vec<Newborn>,
    endings: Vec<(ncclComm_t, Ending)>,
}

type Ending = fn(&Communicator);

/// A task that has yet to be started.
struct Step {
    is_blocking: bool,
    start: Box<dyn FnOnce() -> Result<Running>>,
}

fn with_open<T>(change: impl FnOnce(&mut Open) -> T) -> T {
    _ = SWEEPER.try_with(|_| ());
    OPEN.with_borrow_mut(|open| change(open))
}

#[inline]
pub(crate) fn is_open() -> bool {
    DEPTH.get() > 0
}

/// As [`enter`], for a call that is part of the open group, and whose failure is the group's.
#[inline]
pub(crate) fn member<T: Success>(name: &str, body: impl FnOnce() -> Result<T>) -> ncclResult_t {
    enter(name, || body().inspect_err(spoil))
}

#[cold]
fn spoil(error: &Error) {
    if is_open() {
        with_open(|open| _ = open.error.get_or_insert_with(|| error.clone()));
    }
}

/// Has `add` put communication into the open group, or into a group of its own.
///
/// # Safety
/// As for [`raw::Group::launch`].
pub(crate) unsafe fn communicate(add: impl FnOnce(&mut raw::Group) -> Result<()>) -> Result<()> {
    with_open(|Open { work, .. }| match add(work) {
        added if is_open() => added,
        // SAFETY: the caller's contract.
        Ok(()) => unsafe { work.launch() },
        Err(error) => {
            work.clear();
            Err(error)
        }
    })
}

/// Takes a step now or at the group's end, and in the background if it is non-blocking.
pub(crate) fn step<T: 'static>(
    task: Task<T>,
    deliver: impl FnOnce(T) -> Result<()> + Send + 'static,
) -> Result<Status> {
    let is_blocking = task.is_blocking();
    if is_open() {
        let start = Box::new(|| task.spawn(deliver));
        with_open(|open| open.steps.push(Step { is_blocking, start }));
        Ok(Status::Ready)
    } else if is_blocking {
        deliver(task.run()?).map(|()| Status::Ready)
    } else {
        task.spawn(deliver).map(|_| Status::InProgress)
    }
}

/// The [`step`] that connects `newborn`, which is taken back if that is seen to fail.
pub(crate) fn connect(newborn: Newborn, task: Task<()>) -> Result<Status> {
    let status = step(task, Ok)?;
    if is_open() {
        with_open(|open| open.newborns.push(newborn))
    } else {
        newborn.keep()
    }
    Ok(status)
}

/// Destroys a communicator now, or after the group's work.
pub(crate) fn destroy(comm: ncclComm_t) -> Result<()> {
    end(comm, |_| (), life::destroy)
}

/// Stops a communicator's work now, and frees it now or at the group's end.
pub(crate) fn abort(comm: ncclComm_t) -> Result<()> {
    end(comm, life::interrupt, Communicator::abort)
}

fn end(comm: ncclComm_t, begin: Ending, finish: Ending) -> Result<()> {
    if comm.is_null() {
        return Ok(());
    }
    if !is_open() {
        return comm.end(finish);
    }
    comm.with(|comm| {
        begin(&comm.inner);
        Ok(())
    })?;
    with_open(|open| open.endings.push((comm, finish)));
    Ok(())
}

impl Open {
    const fn new() -> Self {
        Self {
            error: None,
            work: raw::Group::new(),
            steps: Vec::new(),
            newborns: Vec::new(),
            endings: Vec::new(),
        }
    }

    /// Leaves nothing behind, whatever the outcome.
    fn close(&mut self, finish: impl FnOnce(&mut Self) -> Result<Status>) -> Result<Status> {
        let outcome = self.error.take().map_or_else(|| finish(self), Err);
        self.work.clear();
        self.steps.clear();
        self.newborns.clear();
        let ended =
            self.endings.drain(..).map(|(comm, end)| comm.end(end)).fold(Ok(()), Result::and);
        outcome.and_then(|status| ended.map(|()| status))
    }

    fn take_steps(&mut self) -> Result<Status> {
        let Some(&Step { is_blocking, .. }) = self.steps.first() else { return Ok(Status::Ready) };
        if self.steps.iter().any(|step| step.is_blocking != is_blocking) {
            return Err(invalid!("the group mixes blocking and non-blocking communicators"));
        }
        let start = |step: Step| (step.start)();
        let running =
            mem::take(&mut self.steps).into_iter().map(start).collect::<Result<Vec<_>>>()?;
        if is_blocking {
            running.into_iter().map(Running::wait).fold(Ok(()), Result::and)?;
        }
        self.newborns.drain(..).for_each(Newborn::keep);
        Ok(if is_blocking { Status::Ready } else { Status::InProgress })
    }
}

fn leave(finish: impl FnOnce(&mut Open) -> Result<Status>) -> Result<Status> {
    let depth = DEPTH.get().checked_sub(1);
    DEPTH.set(depth.ok_or_else(|| misuse!("no group is open; call ncclGroupStart first"))?);
    if is_open() { Ok(Status::Ready) } else { with_open(|open| open.close(finish)) }
}

/// Opens a group on this thread. Its calls start together at the outermost ncclGroupEnd.
#[unsafe(no_mangle)]
extern "C" fn ncclGroupStart() -> ncclResult_t {
    DEPTH.set(DEPTH.get() + 1);
    ().code()
}

/// Closes a group. If one of its calls was refused, none runs and that call's error is returned.
/// A group's collectives run in order, before its sends, receives and AlltoAllv.
#[unsafe(no_mangle)]
unsafe extern "C" fn ncclGroupEnd() -> ncclResult_t {
    enter("ncclGroupEnd", || {
        leave(|open| {
            // SAFETY: the contract of the calls that made up the group.
            unsafe { open.work.launch()? };
            open.take_steps()
        })
    })
}

/// Closes a group without running it, and estimates its time in microseconds.
#[unsafe(no_mangle)]
unsafe extern "C" fn ncclGroupSimulateEnd(simInfo: *mut ncclSimInfo_t) -> ncclResult_t {
    enter("ncclGroupSimulateEnd", || {
        leave(|open| {
            // SAFETY: the structure is NULL or as long as it says.
            let mut info = present("simInfo", unsafe { config::read(simInfo) }?)?;
            info.estimatedTime = open.work.estimate().as_secs_f32() * 1e6;
            // SAFETY: as above.
            unsafe { config::write(simInfo, &info) };
            Ok(Status::Ready)
        })
    })
}

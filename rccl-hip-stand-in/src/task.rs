//! Asynchronous work: tasks that start once those before them have finished.
//!
//! A stream is only its last task, and an event the task that it marks.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Condvar, Mutex, mpsc};
use std::thread;

/// What a task does: `parts` calls of `run`, all at once, each on a thread.
#[derive(Clone)]
pub(crate) struct Work {
    pub(crate) parts: usize,
    pub(crate) run: Arc<dyn Fn(usize) + Send + Sync>,
}

impl Work {
    pub(crate) fn new(run: impl Fn() + Send + Sync + 'static) -> Self {
        Self { parts: 1, run: Arc::new(move |_| run()) }
    }
}

pub(crate) struct Task {
    work: Mutex<Option<Work>>,
    /// Tasks before it that have not finished; later, its own parts.
    outstanding: AtomicUsize,
    /// `None` once it has finished.
    followers: Mutex<Option<Vec<Arc<Task>>>>,
    finished: Condvar,
}

impl Task {
    pub(crate) fn after(earlier: &[Arc<Self>], work: Option<Work>) -> Arc<Self> {
        let task = Arc::new(Self {
            work: Mutex::new(work),
            outstanding: AtomicUsize::new(1),
            followers: Mutex::new(Some(Vec::new())),
            finished: Condvar::new(),
        });
        for before in earlier {
            if let Some(followers) = &mut *before.followers.lock().unwrap() {
                task.outstanding.fetch_add(1, Ordering::Relaxed);
                followers.push(Arc::clone(&task));
            }
        }
        Self::advance(Arc::clone(&task));
        task
    }

    pub(crate) fn done() -> Arc<Self> {
        Self::after(&[], None)
    }

    pub(crate) fn is_finished(&self) -> bool {
        self.followers.lock().unwrap().is_none()
    }

    pub(crate) fn wait(&self) {
        drop(self.finished.wait_while(self.followers.lock().unwrap(), |left| left.is_some()));
    }

    /// Counts off one thing that `task` waited for. After the last, it starts or has finished.
    fn advance(task: Arc<Self>) {
        let mut advancing = vec![task];
        while let Some(task) = advancing.pop() {
            if task.outstanding.fetch_sub(1, Ordering::AcqRel) > 1 {
                continue;
            }
            let Some(work) = task.work.lock().unwrap().take() else {
                advancing.extend(task.followers.lock().unwrap().take().unwrap_or_default());
                task.finished.notify_all();
                continue;
            };
            task.outstanding.store(work.parts, Ordering::Relaxed);
            for part in 0..work.parts {
                spawn(Part { task: Arc::clone(&task), work: work.clone(), index: part });
            }
        }
    }
}

struct Part {
    task: Arc<Task>,
    work: Work,
    index: usize,
}

/// Runs `part` at once, on the thread that was busy last, whose stacks are still in the cache.
fn spawn(part: Part) {
    static IDLE: Mutex<Vec<mpsc::Sender<Part>>> = Mutex::new(Vec::new());
    let idle = IDLE.lock().unwrap().pop();
    let thread = idle.unwrap_or_else(|| {
        let (sender, parts) = mpsc::channel();
        let own = sender.clone();
        let serve = move || {
            for Part { task, work, index } in parts {
                (work.run)(index);
                drop(work);
                IDLE.lock().unwrap().push(own.clone());
                Task::advance(task);
            }
        };
        thread::Builder::new().name("hip-stand-in".into()).spawn(serve).expect("a new thread");
        sender
    });
    thread.send(part).expect("the threads never end");
}

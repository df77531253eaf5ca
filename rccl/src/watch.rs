//! The process's open ranks, and the one thread that watches them.
//!
//! Kernels fail and stall while no call is there to see it. The watcher finds that out, and answers
//! `rccl status`. It exists only while there are ranks.

use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crate::Result;
use crate::process::PerProcess;
use crate::rank::Rank;
use crate::status::Endpoint;
use crate::sync::{lock, spawn};

const PERIOD: Duration = Duration::from_millis(50);

static OPEN: PerProcess<Mutex<Open>> = PerProcess::new();

#[derive(Default)]
struct Open {
    ranks: Vec<Arc<Rank>>,
    watcher: Option<Watcher>,
}

struct Watcher {
    endpoint: Arc<Endpoint>,
    thread: JoinHandle<()>,
}

pub(crate) fn add(rank: &Arc<Rank>) -> Result<()> {
    let mut open = lock(OPEN.get());
    if open.watcher.is_none() {
        let endpoint = Arc::new(Endpoint::open()?);
        let served = Arc::clone(&endpoint);
        let thread = spawn("rccl-watch", move || watch(&served))?;
        open.watcher = Some(Watcher { endpoint, thread });
    }
    open.ranks.push(Arc::clone(rank));
    Ok(())
}

pub(crate) fn remove(rank: &Rank) {
    let mut open = lock(OPEN.get());
    open.ranks.retain(|other| !std::ptr::eq(&**other, rank));
    let is_last = open.ranks.is_empty();
    let watcher = open.watcher.take_if(|_| is_last);
    drop(open);
    if let Some(Watcher { endpoint, thread }) = watcher {
        endpoint.close();
        thread.thread().unpark();
        _ = thread.join();
    }
}

pub(crate) fn ranks() -> Vec<Arc<Rank>> {
    OPEN.existing().map(|open| lock(open).ranks.clone()).unwrap_or_default()
}

fn watch(endpoint: &Endpoint) {
    while endpoint.is_open() {
        endpoint.answer(|| ranks().iter().map(|rank| rank.report()).collect());
        ranks().iter().for_each(|rank| rank.patrol());
        thread::park_timeout(PERIOD);
    }
}

/// Tells the peers of ranks that were never destroyed that this is an exit and not a death. It runs
/// after the program's own exit handlers and destructors, which may still communicate.
#[used]
#[unsafe(link_section = ".fini_array")]
static AT_EXIT: extern "C" fn() = {
    extern "C" fn say_goodbye() {
        _ = std::panic::catch_unwind(|| ranks().iter().for_each(|rank| rank.exit()));
    }
    say_goodbye
};

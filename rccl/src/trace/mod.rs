//! The timeline that `RCCL_TRACE` asks for, in the JSON format that Perfetto opens.
//!
//! A communicator appears as a process, and each rank as two of its threads: one with the calls,
//! and one that says whom the rank was seen waiting for.

mod file;

use std::fmt::Write as _;
use std::mem;
use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use rccl_plan::{Direction, Work};
use serde_json::{Value, json};

use self::file::SharedFile;
use crate::status::Report;
use crate::sync::lock;

/// A longer wait is drawn in pieces, so that it is in the file even if the job is then killed.
const LONGEST_WAIT: Duration = Duration::from_secs(1);
const LAST_WRITE_PATIENCE: Duration = Duration::from_secs(1);

/// One rank's part of the timeline.
pub(crate) struct Trace {
    file: SharedFile,
    unwritten: Mutex<Vec<Slice>>,
    drawing: Mutex<Drawing>,
}

/// A call that is under way. It ends when this is dropped.
pub(crate) struct Span<'a> {
    trace: &'a Trace,
    name: String,
    start: Duration,
}

struct Slice {
    track: Track,
    name: String,
    start: Duration,
    end: Duration,
}

#[derive(Clone, Copy)]
enum Track {
    Calls,
    Waits,
}

#[derive(Default)]
struct Drawing {
    has_names: bool,
    wait: Option<Slice>,
    /// When the last wait ended.
    drawn_to: Duration,
    /// Events that wait for the file, each after a comma.
    text: String,
}

impl Trace {
    /// A trace that cannot be written is not worth failing a job for.
    pub(crate) fn open(path: &str) -> Option<Self> {
        let file = SharedFile::open(path).inspect_err(|error| {
            tracing::error!(target: "ENV", "RCCL_TRACE={path} cannot be written: {error}");
        });
        Some(Self { file: file.ok()?, unwritten: Mutex::default(), drawing: Mutex::default() })
    }

    /// `number` is that of the work's first collective.
    #[cold]
    pub(crate) fn begin(&self, work: Work<'_>, number: u64) -> Span<'_> {
        let name = match (work.calls, work.transfers) {
            ([call], []) => format!("#{number} {}", call.signature),
            ([], [one]) => match one.direction {
                Direction::Send => format!("Send({} bytes to rank {})", one.bytes, one.peer),
                Direction::Receive => format!("Recv({} bytes from rank {})", one.bytes, one.peer),
            },
            ([], transfers) => format!("Group({} sends and receives)", transfers.len()),
            (calls, transfers) => format!(
                "#{number} Group({} collectives, {} sends and receives)",
                calls.len(),
                transfers.len()
            ),
        };
        Span { trace: self, name, start: now() }
    }

    /// Notes whom the rank waits for now, and writes what has happened since the last time.
    pub(crate) fn advance(&self, rank: &Report) {
        self.write(rank, Duration::ZERO);
    }

    /// Writes the rest.
    pub(crate) fn finish(&self, mut rank: Report) {
        rank.waiting = None;
        self.write(&rank, LAST_WRITE_PATIENCE);
    }

    fn write(&self, rank: &Report, patience: Duration) {
        let Some(communicator) = rank.communicator else { return };
        // Perfetto wants ids of 31 bits, and those of threads to differ between processes.
        let pid = (communicator >> 34) + 1;
        let tid = |track| pid + 1 + 2 * rank.rank as u64 + track as u64;
        let mut drawing = lock(&self.drawing);
        if !mem::replace(&mut drawing.has_names, true) {
            let title = rank.name.clone().unwrap_or(format!("communicator {communicator:016x}"));
            let calls = format!("rank {} ({}, pid {})", rank.rank, rank.host, rank.pid);
            for (kind, track, name) in [
                ("process_name", Track::Calls, title),
                ("thread_name", Track::Calls, calls),
                ("thread_name", Track::Waits, format!("rank {} waits", rank.rank)),
            ] {
                drawing.add(json!({"ph": "M", "name": kind, "pid": pid, "tid": tid(track), "args": {"name": name}}));
            }
        }
        let calls = mem::take(&mut *lock(&self.unwritten));
        for Slice { track, name, start, end } in calls.into_iter().chain(drawing.sample(rank)) {
            let (start, end) = (start.as_micros() as u64, end.as_micros() as u64);
            let length = end.saturating_sub(start);
            drawing.add(json!({"ph": "X", "name": name, "pid": pid, "tid": tid(track), "ts": start, "dur": length}));
        }
        if !drawing.text.is_empty() && self.file.append(&drawing.text, patience) {
            drawing.text.clear();
        }
    }
}

impl Drawing {
    fn add(&mut self, event: Value) {
        _ = write!(self.text, ",\n{event}");
    }

    /// Extends the open wait, or returns it if it is over.
    fn sample(&mut self, rank: &Report) -> Option<Slice> {
        let end = now();
        let seen = rank.waiting.as_ref().map(|wait| {
            let ranks = Vec::from_iter(wait.ranks.iter().map(|rank| format!("rank {rank}")));
            let name = format!("waits for {} in {}", ranks.join(" and "), wait.call);
            let start = end.saturating_sub(Duration::from_secs_f64(wait.seconds));
            Slice { track: Track::Waits, name, start: start.max(self.drawn_to), end }
        });
        self.drawn_to = end;
        match (&mut self.wait, seen) {
            (Some(open), Some(seen))
                if open.name == seen.name && end < open.start + LONGEST_WAIT =>
            {
                open.end = end;
                None
            }
            (open, seen) => mem::replace(open, seen),
        }
    }
}

impl Drop for Span<'_> {
    fn drop(&mut self) {
        let name = mem::take(&mut self.name);
        let slice = Slice { track: Track::Calls, name, start: self.start, end: now() };
        lock(&self.trace.unwritten).push(slice);
    }
}

/// By the one clock that hosts share.
fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

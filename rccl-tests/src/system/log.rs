//! The library's log, as a test's witness.

use std::cell::Cell;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::process::{Setting, set};

/// Has the communicators that this process makes from now on log to a file.
pub(crate) struct Log {
    path: PathBuf,
    seen: Cell<usize>,
    _settings: [Setting; 3],
}

impl Log {
    pub(crate) fn start(folder: &Path, subsystems: &str) -> Self {
        let path = folder.join(format!("witness-{}.log", std::process::id()));
        let _settings = [
            set("NCCL_DEBUG", "INFO"),
            set("NCCL_DEBUG_SUBSYS", subsystems),
            set("NCCL_DEBUG_FILE", &path),
        ];
        Self { path, seen: Cell::new(0), _settings }
    }

    /// What has been written since the last look.
    pub(crate) fn news(&self) -> String {
        let text = fs::read_to_string(&self.path).expect("the log");
        text[self.seen.replace(text.len())..].to_owned()
    }

    /// Panics unless the news hold `phrase` that many times.
    #[track_caller]
    pub(crate) fn expect(&self, phrase: &str, times: usize) {
        let news = self.news();
        assert_eq!(news.matches(phrase).count(), times, "the count of {phrase:?} in:\n{news}");
    }

    /// The same for what the library does in the background.
    #[track_caller]
    pub(crate) fn await_news(&self, phrase: &str, times: usize) {
        let (start, mut news) = (Instant::now(), self.news());
        while news.matches(phrase).count() < times && start.elapsed() < Duration::from_secs(20) {
            std::thread::sleep(Duration::from_millis(5));
            news += &self.news();
        }
        assert_eq!(news.matches(phrase).count(), times, "the count of {phrase:?} in:\n{news}");
    }
}

//! The log that `NCCL_DEBUG` asks for.
//!
//! The library emits [`tracing`] events, whose targets are NCCL's subsystems: `INIT`, `COLL` and so
//! on. A program with a subscriber of its own gets them there. Any other can call [`install`].

use std::fmt::{self, Write as _};
use std::fs::File;
use std::io::{self, Write as _};
use std::process;
use std::sync::Mutex;

use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};

use crate::process::{PerProcess, host_name};
use crate::settings::Settings;
use crate::sync::lock;

/// Logs as `NCCL_DEBUG`, `NCCL_DEBUG_SUBSYS` and `NCCL_DEBUG_FILE` say now, unless the program has
/// set a global subscriber. Call it again when they change.
pub fn install() {
    _ = tracing::subscriber::set_global_default(Logger);
    if tracing::dispatcher::get_default(|current| current.is::<Logger>()) {
        let options = Settings::read().log;
        lock(SINK.get()).configure(options);
        tracing::callsite::rebuild_interest_cache();
    }
}

#[derive(Default)]
pub(crate) struct Options {
    pub(crate) level: Option<Level>,
    pub(crate) subsystems: Subsystems,
    pub(crate) file: Option<String>,
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(crate) enum Level {
    None,
    Error,
    Version,
    Warn,
    Info,
    Trace,
}

impl Level {
    pub(crate) const NAMES: [(&str, Self); 7] = [
        ("NONE", Self::None),
        ("ERROR", Self::Error),
        ("VERSION", Self::Version),
        ("WARN", Self::Warn),
        ("INFO", Self::Info),
        ("ABORT", Self::Info),
        ("TRACE", Self::Trace),
    ];
}

/// A set of [`Self::NAMES`], one bit each.
pub(crate) struct Subsystems(u32);

impl Subsystems {
    const NAMES: &str = "INIT BOOTSTRAP ENV COLL P2P SHM NET GRAPH TUNING ALLOC CALL PROXY NVLS REG \
                         PROFILE RAS DESTROY ALLOC_HOST VERBS";

    pub(crate) fn parse(list: &str) -> Option<Self> {
        let names = list.trim_start_matches('^').split_terminator(',');
        let bits = names.map(str::trim).try_fold(0, |bits, name| Some(bits | Self::bits(name)?))?;
        Some(Self(if list.starts_with('^') { !bits } else { bits }))
    }

    fn bits(name: &str) -> Option<u32> {
        if name.eq_ignore_ascii_case("ALL") {
            return Some(u32::MAX);
        }
        Some(1 << Self::NAMES.split(' ').position(|known| known.eq_ignore_ascii_case(name))?)
    }
}

impl Default for Subsystems {
    fn default() -> Self {
        Self(0b111)
    }
}

impl Options {
    fn admits(&self, event: &Metadata<'_>) -> bool {
        let Some(subsystem) = Subsystems::bits(event.target()) else { return false };
        let (level, chosen) = (self.level.unwrap_or(Level::Error), self.subsystems.0 & subsystem);
        match *event.level() {
            tracing::Level::ERROR => level >= Level::Error,
            tracing::Level::WARN => level >= Level::Warn,
            tracing::Level::INFO => level >= Level::Info && chosen != 0,
            _ => level >= Level::Trace && chosen != 0,
        }
    }
}

static SINK: PerProcess<Mutex<Sink>> = PerProcess::new();

#[derive(Default)]
struct Sink {
    options: Options,
    file: Option<File>,
    /// Paths that this process has begun to write, and must not overwrite again.
    opened: Vec<String>,
    greeted: bool,
}

impl Sink {
    fn configure(&mut self, options: Options) {
        let previous = std::mem::replace(&mut self.options, options);
        if self.options.file != previous.file {
            (self.file, self.greeted) = (None, false);
            if let Some(pattern) = self.options.file.clone() {
                self.open(&pattern);
            }
        }
        if !self.greeted && self.options.level >= Some(Level::Version) {
            self.greeted = true;
            let ([major, minor, patch], name) = (crate::NCCL_VERSION, crate::IMPLEMENTATION);
            self.write("INFO", format_args!("NCCL version {major}.{minor}.{patch} ({name})"));
        }
    }

    fn open(&mut self, pattern: &str) {
        let path = pattern.replace("%p", &process::id().to_string()).replace("%h", &host_name());
        let again = self.opened.contains(&path);
        match File::options().create(true).write(true).append(again).truncate(!again).open(&path) {
            Ok(file) => {
                self.file = Some(file);
                self.opened.extend((!again).then_some(path));
            }
            Err(error) => self.write("WARN", format_args!("NCCL_DEBUG_FILE={path}: {error}")),
        }
    }

    fn write(&mut self, label: &str, text: impl fmt::Display) {
        let (host, thread) = (host_name(), rustix::thread::gettid().as_raw_nonzero());
        let line = format!("{host}:{}:{thread} NCCL {label} {text}\n", process::id());
        // A log that cannot be written has nowhere to say so.
        _ = match (&mut self.file, self.options.level) {
            (Some(file), _) => file.write_all(line.as_bytes()),
            (None, Some(_)) => io::stdout().write_all(line.as_bytes()),
            (None, None) => io::stderr().write_all(line.as_bytes()),
        };
    }
}

struct Logger;

impl Subscriber for Logger {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event() && lock(SINK.get()).options.admits(metadata)
    }

    fn event(&self, event: &Event<'_>) {
        let mut text = String::new();
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            _ = match field.name() {
                "message" => write!(text, "{value:?}"),
                name => write!(text, " {name}={value:?}"),
            };
        });
        // Tools search logs for NCCL's labels, among which an error is a warning.
        let label = match *event.metadata().level() {
            tracing::Level::ERROR | tracing::Level::WARN => "WARN",
            tracing::Level::INFO => "INFO",
            _ => "TRACE",
        };
        lock(SINK.get()).write(label, text);
    }

    // `enabled` admits no spans.
    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }
    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

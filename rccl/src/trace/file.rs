//! A JSON array that many processes extend, and that is well formed after every write.
//!
//! Locks on two bytes order them, also over NFS. A process holds [`IN_USE`] for its whole life, so
//! the first of a new job can tell that the file is an old job's, and empty it.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::json;

use crate::process::PerProcess;
use crate::sync::{lock, poll};

const IN_USE: i64 = 0;
const WRITING: i64 = 1;
const END: &str = "\n]\n";
const OPEN_PATIENCE: Duration = Duration::from_secs(10);

/// They stay open, since closing any descriptor of a file ends the process's locks on it.
static FILES: PerProcess<Mutex<BTreeMap<String, SharedFile>>> = PerProcess::new();

/// `None` once a write has failed.
#[derive(Clone)]
pub(super) struct SharedFile(Arc<Mutex<Option<File>>>);

impl SharedFile {
    pub(super) fn open(path: &str) -> io::Result<Self> {
        let mut files = lock(FILES.get());
        if let Some(known) = files.get(path) {
            return Ok(known.clone());
        }
        let file =
            File::options().read(true).write(true).create(true).truncate(false).open(path)?;
        exclusively(&file, OPEN_PATIENCE, || {
            if set_lock(&file, IN_USE, libc::F_WRLCK).is_ok() {
                let first =
                    json!({"ph": "M", "name": "library", "args": {"name": crate::IMPLEMENTATION}});
                file.set_len(0)?;
                file.write_all_at(format!("[\n{first}{END}").as_bytes(), 0)?;
            }
            set_lock(&file, IN_USE, libc::F_RDLCK)
        })?;
        let shared = Self(Arc::new(Mutex::new(Some(file))));
        Ok(files.entry(path.to_owned()).or_insert(shared).clone())
    }

    /// Adds `items`, each after a comma. Returns `false` if another process kept the file busy.
    pub(super) fn append(&self, items: &str, patience: Duration) -> bool {
        let mut slot = lock(&self.0);
        let Some(file) = &*slot else { return true };
        let written = exclusively(file, patience, || {
            let end = file.metadata()?.len().saturating_sub(END.len() as u64);
            file.write_all_at(format!("{items}{END}").as_bytes(), end)
        });
        match written {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return false,
            Err(error) => {
                tracing::error!(target: "ENV", "the trace ends here, as RCCL_TRACE cannot be written: {error}");
                *slot = None;
            }
            Ok(()) => {}
        }
        true
    }
}

fn exclusively(
    file: &File,
    patience: Duration,
    change: impl FnOnce() -> io::Result<()>,
) -> io::Result<()> {
    let is_busy = |locked: &io::Result<()>| {
        locked.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
    };
    let attempt = || Some(set_lock(file, WRITING, libc::F_WRLCK)).filter(|locked| !is_busy(locked));
    poll(patience, attempt).unwrap_or(Err(io::ErrorKind::WouldBlock.into()))?;
    change().and(set_lock(file, WRITING, libc::F_UNLCK))
}

fn set_lock(file: &File, byte: i64, kind: c_int) -> io::Result<()> {
    let range = libc::flock {
        l_type: kind as _,
        l_whence: libc::SEEK_SET as _,
        l_start: byte,
        l_len: 1,
        l_pid: 0,
    };
    // SAFETY: the descriptor is open, and the structure is the one that this command reads.
    match unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETLK, &range) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

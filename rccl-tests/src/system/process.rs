//! The worker's own process.

use std::env;
use std::ffi::{CStr, OsStr, OsString};
use std::fs::File;
use std::os::fd::AsRawFd;
use std::process::{Command, id};
use std::time::Duration;

use rustix::process::{self, Pid, Resource, Rlimit, Signal, WaitOptions};

/// An environment variable that is set until this is dropped. Only for ranks that are processes.
#[must_use]
pub(crate) struct Setting {
    name: &'static str,
    before: Option<OsString>,
}

pub(crate) fn set(name: &'static str, value: impl AsRef<OsStr>) -> Setting {
    Setting::replace(name, Some(value.as_ref()))
}

pub(crate) fn unset(name: &'static str) -> Setting {
    Setting::replace(name, None)
}

impl Setting {
    fn replace(name: &'static str, value: Option<&OsStr>) -> Self {
        let before = env::var_os(name);
        write(name, value);
        Self { name, before }
    }
}

impl Drop for Setting {
    fn drop(&mut self) {
        write(self.name, self.before.as_deref());
    }
}

fn write(name: &str, value: Option<&OsStr>) {
    // SAFETY: the library and the GPU runtime read the environment during calls, and the one
    // thread that makes calls is here.
    unsafe {
        match value {
            Some(value) => env::set_var(name, value),
            None => env::remove_var(name),
        }
    }
}

/// Keeps a rank from spinning for ever after its watchdog was killed.
pub(crate) fn die_with_parent() {
    // SAFETY: this request takes one signal number.
    unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as libc::c_ulong) };
}

/// Fails without running exit handlers, which might wait for a stuck kernel.
pub(crate) fn exit_at_once() -> ! {
    // SAFETY: it has no precondition.
    unsafe { libc::_exit(1) }
}

pub(crate) fn at_exit(handler: extern "C" fn()) {
    // SAFETY: the handler is a function of this program.
    assert_eq!(unsafe { libc::atexit(handler) }, 0, "atexit");
}

pub(crate) fn kill_self() -> ! {
    _ = process::kill_process(process::getpid(), Signal::KILL);
    unreachable!("SIGKILL did nothing")
}

/// Stops every thread of this process for a while, as a debugger does.
pub(crate) fn stop_self(span: Duration) {
    let script = format!("kill -STOP {0}; sleep {1}; kill -CONT {0}", id(), span.as_secs_f32());
    assert!(Command::new("sh").args(["-c", &script]).status().expect("sh").success());
}

/// A resource limit that holds until this is dropped.
#[must_use]
pub(crate) struct Limit(Resource, Rlimit);

pub(crate) fn limit(resource: Resource, most: usize) -> Limit {
    let before = process::getrlimit(resource);
    process::setrlimit(resource, Rlimit { current: Some(most as u64), ..before }).expect("a limit");
    Limit(resource, before)
}

impl Drop for Limit {
    fn drop(&mut self) {
        process::setrlimit(self.0, self.1).expect("restoring a limit");
    }
}

/// The limit under which nothing can be opened. It bounds descriptors' numbers, which have gaps.
pub(crate) fn lowest_free_descriptor() -> usize {
    File::open("/dev/null").expect("/dev/null").as_raw_fd() as usize
}

/// Keeps a limit on addresses from failing `malloc`, which ends the process in glibc and in Rust.
/// A new thread would otherwise map a heap of its own.
pub(crate) fn reserve_heap() {
    // SAFETY: these only tune the allocator.
    let accepted =
        unsafe { [libc::mallopt(libc::M_ARENA_MAX, 1), libc::mallopt(libc::M_TOP_PAD, 32 << 20)] };
    assert_eq!(accepted, [1; 2], "mallopt");
}

/// Covers `/dev/shm` with a new file system. The process has a mount namespace of its own.
pub(crate) fn cover_dev_shm(flags: libc::c_ulong, options: &CStr) {
    let (kind, path) = (c"tmpfs".as_ptr(), c"/dev/shm".as_ptr());
    // SAFETY: all four are C strings.
    let status = unsafe { libc::mount(kind, path, kind, flags, options.as_ptr().cast()) };
    assert_eq!(status, 0, "mounting /dev/shm");
}

/// A forked copy of this process.
pub(crate) struct Fork(Pid);

impl Fork {
    /// Runs `body` in the copy, which then leaves through `exit` and its handlers.
    pub(crate) fn new(body: impl FnOnce()) -> Self {
        // SAFETY: the tests have no other thread now, and the library claims to bear a fork.
        let pid = unsafe { libc::fork() };
        if pid == 0 {
            // The driver takes the end of this descriptor for the end of the rank.
            // SAFETY: the copy never reads it.
            unsafe { libc::close(0) };
            body();
            std::process::exit(0);
        }
        Self(Pid::from_raw(pid).expect("a fork"))
    }

    pub(crate) fn expect_success(self) {
        let ended = process::waitpid(Some(self.0), WaitOptions::empty()).expect("waitpid");
        assert_eq!(ended.and_then(|(_, status)| status.exit_status()), Some(0), "the fork's end");
    }
}

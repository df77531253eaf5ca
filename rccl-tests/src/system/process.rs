//! The worker's own process.

use std::env;
use std::ffi::{OsStr, OsString};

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

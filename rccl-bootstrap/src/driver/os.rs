//! The system calls that need `unsafe`, and the poller.

use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::time::Duration;
use std::{io, ptr};

use rustix::buffer::spare_capacity;
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::event::{EventfdFlags, Timespec, eventfd};
use rustix::io::Errno;
use rustix::process::{Pid, geteuid};

/// Edge-triggered epoll, and a way to wake it.
pub(crate) struct Poller {
    epoll: OwnedFd,
    waker: OwnedFd,
}

impl Poller {
    /// The token of a wake-up.
    pub(super) const WOKEN: u64 = u64::MAX;

    pub(super) fn new() -> io::Result<Self> {
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        let waker = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        epoll::add(
            &epoll,
            &waker,
            EventData::new_u64(Self::WOKEN),
            EventFlags::IN | EventFlags::ET,
        )?;
        Ok(Self { epoll, waker })
    }

    pub(super) fn watch(&self, fd: impl AsFd, token: u64) -> io::Result<()> {
        let flags = EventFlags::IN | EventFlags::OUT | EventFlags::ET;
        Ok(epoll::add(&self.epoll, fd, EventData::new_u64(token), flags)?)
    }

    pub(super) fn wake(&self) {
        // Every write is an edge, so the counter is never read. It cannot overflow in a lifetime.
        let _ = rustix::io::write(&self.waker, &1u64.to_ne_bytes());
    }

    pub(super) fn wait(&self, ready: &mut Vec<epoll::Event>, timeout: Duration) {
        // Older kernels take no timeout that overflows their count of milliseconds.
        let timeout = Timespec::try_from(timeout.min(Duration::from_secs(3600))).ok();
        ready.clear();
        if epoll::wait(&self.epoll, spare_capacity(ready), timeout.as_ref()) == Err(Errno::INTR) {
            // The process was stopped. What arrived meanwhile must be seen before any timer fires.
            self.wait(ready, Duration::ZERO);
        }
    }
}

/// The process at the other end of a Unix socket.
pub(super) struct Credentials {
    pub(super) same_user: bool,
    /// `None` if it is outside this pid namespace.
    pub(super) pid: Option<Pid>,
}

pub(super) fn credentials(socket: impl AsFd) -> io::Result<Credentials> {
    let mut found = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let mut len = size_of_val(&found) as libc::socklen_t;
    let (fd, out) = (socket.as_fd().as_raw_fd(), (&raw mut found).cast());
    // SAFETY: `out` is valid for `len` bytes. (The safe wrapper's pid type cannot hold the 0 that
    // the kernel gives for a process of another namespace.)
    if unsafe { libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_PEERCRED, out, &mut len) } != 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(Credentials { same_user: found.uid == geteuid().as_raw(), pid: Pid::from_raw(found.pid) })
}

/// Runs `spawn` with all signals blocked, so that its thread inherits that. A handler that calls
/// `exit` on the I/O thread would otherwise wait for the lock that this thread holds.
pub(super) fn without_signals<T>(spawn: impl FnOnce() -> T) -> T {
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: `sigfillset` initialises `all`, and `before` is valid for one write.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
    }
    let spawned = spawn();
    // SAFETY: the call above, which cannot fail with a valid first argument, initialised `before`.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), ptr::null_mut()) };
    spawned
}

pub(super) fn at_fork(before: extern "C" fn(), parent: extern "C" fn(), child: extern "C" fn()) {
    // SAFETY: the handlers are safe functions, and libc forgets them if this library is unloaded.
    unsafe { libc::pthread_atfork(Some(before), Some(parent), Some(child)) };
}

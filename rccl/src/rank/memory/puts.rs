//! Checks puts and signals, and finds their way to the peer.

use std::time::Duration;

use rccl_plan::{LocalCopy, Put, Signal};

use super::{Letter, WindowId};
use crate::Result;
use crate::error::ensure;
use crate::rank::Rank;
use crate::sync::{lock, poll};

/// How long an introduction waits for a rank that has yet to finish its init.
const TO_CONNECT: Duration = Duration::from_secs(60);

impl Rank {
    /// Whether every rank can be put to.
    pub(crate) fn can_put(&self) -> bool {
        self.expect_direct_access().is_ok()
            && (self.device.gpu.is_none() || self.team().0.len() == self.size)
    }

    /// What writes `bytes` at `from` to a peer's window, and then signals that peer.
    pub(crate) fn prepare_put(
        &self,
        from: usize,
        bytes: usize,
        peer: usize,
        (window, offset): (WindowId, usize),
    ) -> Result<(Option<LocalCopy>, Signal)> {
        let to = self.window_address(window, peer, offset, bytes)?;
        let is_in_window = || {
            lock(&self.memory.books)
                .windows
                .values()
                .any(|own| own.range.contains(&from) && bytes <= own.range.end - from)
        };
        ensure!(
            bytes == 0 || is_in_window(),
            InvalidArgument,
            "{self}: localbuff is not in a window"
        );
        let (number, own_start) = self.with_window(window, |window| {
            // Whether this call is being captured shows only at its launch.
            window.debt.loan.iter().for_each(|loan| loan.note_capture());
            Ok((window.shared().number, window.range.start))
        })?;
        let to = to.map(|to| if peer == self.index { own_start + offset } else { to });
        let overlaps = to.is_some_and(|to| to != from && to.abs_diff(from) < bytes);
        ensure!(!overlaps, InvalidArgument, "{self}: the put to itself overlaps its source");
        let copy = to.filter(|&to| to != from && bytes > 0).map(|to| LocalCopy { from, to, bytes });
        let put = to.is_none().then_some(Put { from, bytes, window: number, offset });
        Ok((copy, self.prepare_signal(peer, put)?))
    }

    pub(crate) fn prepare_signal(&self, peer: usize, put: Option<Put>) -> Result<Signal> {
        if !self.expect_signal_path(peer)? && lock(&self.memory.books).introduced.insert(peer) {
            self.write(&[peer], &Letter::Introduction, None);
        }
        Ok(Signal::Send { peer, put })
    }

    pub(crate) fn prepare_wait(&self, peer: usize, count: u64) -> Result<Signal> {
        // A sender that leaves at once may never get its introduction out.
        if !self.expect_signal_path(peer)? {
            self.listen_to(peer);
        }
        Ok(Signal::Wait { peer, count })
    }

    /// Has the executor take what a rank of another team is about to send.
    pub(super) fn listen_to(&self, peer: usize) {
        poll(TO_CONNECT, || {
            self.health.update(|state| {
                let monitor = state.monitor.as_ref().inspect(|monitor| monitor.introduce(peer));
                (monitor.is_some() || state.is_halted()).then_some(())
            })
        });
    }

    /// Says whether `peer` is in this rank's team.
    fn expect_signal_path(&self, peer: usize) -> Result<bool> {
        let size = self.size;
        ensure!(peer < size, InvalidArgument, "{self}: peer is {peer}, but must be below {size}");
        let team = self.team().0;
        ensure!(
            self.device.gpu.is_none() || team.len() == size,
            InvalidArgument,
            "{self}: GPUs have puts and signals only in a communicator within one node"
        );
        Ok(team.contains(&peer))
    }
}

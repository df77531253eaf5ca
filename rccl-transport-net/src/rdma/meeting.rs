//! How the ends of a link introduce their queues, and later notice that the other has gone.

use std::io::ErrorKind;
use std::mem::MaybeUninit;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use rccl_device::link::Error;

use super::{Card, Fabric, Queue};
use crate::error::{LinkResult, failed};
use crate::switchboard::{Arrival, Half, Line};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Introduction {
    cards: [Card; 2],
    has_gpu_memory: u8,
}

/// Queues that have met their peers.
pub(super) struct Met {
    pub(super) queues: [Box<dyn Queue>; 2],
    pub(super) peer_has_gpu_memory: bool,
}

pub(crate) struct Meeting {
    pub(super) half: Half,
    /// Both halves of one connection.
    lines: [Line; 2],
    fabric: Arc<dyn Fabric>,
    nic: usize,
    channel: u32,
    pub(super) queues: Option<[Box<dyn Queue>; 2]>,
    arrival: Arrival<Introduction>,
}

impl Meeting {
    pub(crate) fn new(
        half: Half,
        lines: [Line; 2],
        fabric: Arc<dyn Fabric>,
        nic: usize,
        channel: u32,
    ) -> Self {
        Self { half, lines, fabric, nic, channel, queues: None, arrival: Arrival::new() }
    }

    /// The receiver speaks first, and the sender answers once its queues can be spoken to.
    pub(super) fn advance(&mut self, has_gpu_memory: bool) -> LinkResult<Option<Met>> {
        let Some(socket) = self.lines[0].socket()? else { return Ok(None) };
        let introduce = |queues: &[Box<dyn Queue>; 2]| {
            let cards = queues.each_ref().map(|queue| queue.card());
            let ours = Introduction { cards, has_gpu_memory: has_gpu_memory.into() };
            // A new connection's buffer takes it whole, and a failure shows when we next read.
            _ = socket.send_with_flags(bytemuck::bytes_of(&ours), libc::MSG_NOSIGNAL);
        };
        if self.queues.is_none() {
            let open = || self.fabric.open(self.nic, self.half, self.channel);
            let queues = self.queues.insert([open()?, open()?]);
            if self.half == Half::Receiving {
                introduce(queues);
            }
        }
        let theirs = match self.arrival.read(socket) {
            Ok(theirs) => theirs,
            Err(error) => match error.kind() {
                ErrorKind::WouldBlock => return Ok(None),
                ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset => return Err(Error::Closed),
                _ => return Err(failed("hear from the peer")(error)),
            },
        };
        let mut queues = self.queues.take().expect("they were opened above");
        queues.iter_mut().zip(&theirs.cards).try_for_each(|(queue, card)| queue.meet(card))?;
        if self.half == Half::Sending {
            introduce(&queues);
        }
        Ok(Some(Met { queues, peer_has_gpu_memory: theirs.has_gpu_memory != 0 }))
    }

    /// How the connection has ended, if it has. Nothing follows the introductions on it.
    pub(super) fn parting(&self) -> Option<Error> {
        match self.lines[0].socket().ok()??.peek(&mut [MaybeUninit::uninit()]) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => None,
            Err(error) if error.kind() != ErrorKind::ConnectionReset => {
                Some(failed("hear from the peer")(error))
            }
            _ => Some(Error::Closed),
        }
    }

    pub(super) fn is_forked(&self) -> bool {
        self.lines[0].is_forked()
    }
}

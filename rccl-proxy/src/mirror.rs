//! One FIFO and its link.

use rccl_device::fifo::Fifo;
use rccl_device::link::{Error, Receiver, Sender, Sleep, Span};

enum End {
    Sending(Box<dyn Sender>),
    Receiving(Box<dyn Receiver>),
}

pub(crate) struct Mirror {
    pub(crate) peer: u32,
    /// Declared before the FIFO, so that it lets go of that memory first.
    end: End,
    fifo: Fifo,
    /// How many messages the connector has been given, and how many it has finished.
    queued: u64,
    finished: u64,
}

impl Mirror {
    pub(crate) fn sending(peer: u32, fifo: Fifo, mut sender: Box<dyn Sender>) -> Self {
        // SAFETY: the FIFO outlives the connector.
        unsafe { sender.register(fifo.memory()) };
        Self { peer, end: End::Sending(sender), fifo, queued: 0, finished: 0 }
    }

    pub(crate) fn receiving(peer: u32, fifo: Fifo, mut receiver: Box<dyn Receiver>) -> Self {
        // SAFETY: the FIFO outlives the connector.
        unsafe { receiver.register(fifo.memory()) };
        Self { peer, end: End::Receiving(receiver), fifo, queued: 0, finished: 0 }
    }

    /// Moves what can move, a FIFO's worth at most, and tells whether anything did.
    pub(crate) fn step(&mut self) -> Result<bool, Error> {
        let (control, before) = (self.fifo.control(), self.queued + self.finished);
        match &mut self.end {
            End::Sending(sender) => {
                while let Some(message) = control.message(self.queued) {
                    let slot = self.fifo.slot(self.queued);
                    if message.bytes > slot.bytes || !control.has_room(self.queued) {
                        return Err(Error::Failed("a kernel overran its FIFO".to_owned()));
                    }
                    // SAFETY: the range lies in the slot, which is ours until we free it.
                    unsafe { sender.send(message.tag, &[Span { bytes: message.bytes, ..slot }]) };
                    self.queued += 1;
                }
                // An idle link is polled too: an RDMA link connects only while both ends poll.
                while sender.poll()?.is_some() {
                    control.free(self.finished);
                    self.finished += 1;
                }
            }
            End::Receiving(receiver) => {
                while control.has_room(self.queued) {
                    // SAFETY: the slot is ours until we post it.
                    unsafe { receiver.receive(&[self.fifo.slot(self.queued)]) };
                    self.queued += 1;
                }
                while let Some(message) = receiver.poll()? {
                    control.post(self.finished, message);
                    self.finished += 1;
                }
            }
        }
        Ok(self.queued + self.finished != before)
    }

    /// Whether a kernel has posted something that has not left.
    pub(crate) fn has_unsent(&self) -> bool {
        matches!(self.end, End::Sending(_)) && self.fifo.control().message(self.finished).is_some()
    }

    pub(crate) fn watch<'a>(&'a self, sleep: &mut Sleep<'a>) {
        match &self.end {
            End::Sending(sender) => sender.watch(sleep),
            End::Receiving(receiver) => receiver.watch(sleep),
        }
    }
}

impl Drop for Mirror {
    fn drop(&mut self) {
        self.fifo.control().set_broken();
    }
}

//! Buffers that the library has been told about, so that it need not stage them.

use anyhow::{Context, Result};
use rccl::raw::memory::{self, RegistrationId, WindowId, WindowKind};
use rccl::{Buffer, Communicator};

/// The values are nccl-tests'.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(super) enum Registration {
    #[value(alias = "0")]
    Plain,
    #[value(alias = "1")]
    Local,
    #[value(alias = "2")]
    Window,
}

pub(super) struct Memory<'a> {
    pub(super) buffer: Buffer<u8>,
    comm: &'a Communicator,
    registration: Option<RegistrationId>,
    window: Option<WindowId>,
}

impl<'a> Memory<'a> {
    pub(super) fn new(comm: &'a Communicator, bytes: usize, kind: Registration) -> Result<Self> {
        let allocate = if kind == Registration::Plain { Buffer::zeroed } else { Buffer::shareable };
        let buffer = allocate(comm.device(), bytes)
            .with_context(|| format!("cannot allocate {bytes} bytes"))?;
        let address = buffer.address();
        let mut own = Self { buffer, comm, registration: None, window: None };
        match kind {
            Registration::Plain => {}
            Registration::Local => {
                // SAFETY: `drop` deregisters the buffer before it is freed.
                own.registration = unsafe { memory::register(comm, address, bytes)? }
            }
            Registration::Window => {
                // SAFETY: as above.
                let task = unsafe {
                    memory::register_window(comm, address, bytes, WindowKind::Symmetric)?
                };
                own.window = Some(
                    task.run()?
                        .context("these ranks cannot have windows; NCCL_DEBUG=INFO says why")?,
                );
            }
        }
        Ok(own)
    }
}

impl Drop for Memory<'_> {
    fn drop(&mut self) {
        // Neither fails for an id of this communicator.
        _ = self.registration.map(|id| memory::deregister(self.comm, id));
        _ = self.window.map(|id| memory::deregister_window(self.comm, id));
    }
}

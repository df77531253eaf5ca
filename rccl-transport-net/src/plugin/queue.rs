//! A queue on one of a plugin's connections.

use std::collections::VecDeque;
use std::ffi::c_int;
use std::os::fd::AsRawFd;
use std::ptr::null_mut;
use std::sync::Arc;

use rccl_device::link::{Error, Memory, Place, Span};

use super::ffi::{self, Object, Status};
use super::{Plugin, Version, log};
use crate::error::LinkResult;
use crate::rdma::{self, Card, Key};
use crate::switchboard::Half;

/// AMD's plugin indexes arrays of this length with the channel.
const CHANNELS: u32 = 128;

/// A plugin keeps the state of a connection in the making here, so it is aligned and never moves.
#[repr(C, align(16))]
struct Handle(Card);

/// Each of its objects is null while there is none.
pub(super) struct Queue {
    plugin: Arc<Plugin>,
    nic: usize,
    half: Half,
    channel: u32,
    handle: Box<Handle>,
    listener: Object,
    connection: Object,
    registered: Vec<Object>,
    requests: VecDeque<Object>,
    flush: Object,
}

// SAFETY: a connection may move between threads.
unsafe impl Send for Queue {}

impl Plugin {
    fn call(&self, name: &str, function: impl FnOnce() -> Status) -> LinkResult<()> {
        log::call(name, function)
            .map_err(|reason| Error::Failed(format!("the network plugin {}: {reason}", self.name)))
    }
}

impl Queue {
    pub(super) fn new(
        plugin: Arc<Plugin>,
        nic: usize,
        half: Half,
        channel: u32,
    ) -> LinkResult<Self> {
        let (mut handle, mut listener) = (Box::new(Handle([0; size_of::<Card>()])), null_mut());
        if half == Half::Receiving {
            let (device, handle) = (plugin.devices[nic].0, handle.0.as_mut_ptr());
            // SAFETY: the device is the plugin's, and the handle has the size that it may fill.
            plugin.call("listen", || unsafe {
                match plugin.version {
                    Version::V10(table) => (table.listen)(device, handle, &mut listener),
                    Version::V11(v11, context) => {
                        (v11.table.listen)(context, device, handle, &mut listener)
                    }
                }
            })?;
        }
        Ok(Self {
            plugin,
            nic,
            half,
            channel,
            handle,
            listener,
            connection: null_mut(),
            registered: Vec::new(),
            requests: VecDeque::new(),
            flush: null_mut(),
        })
    }

    /// The size that a request moved, once it is done. That is the request's end.
    fn test(&self, request: Object) -> LinkResult<Option<usize>> {
        let (mut done, mut sizes) = (0, [0; 8]);
        // SAFETY: the request is alive, and no plugin groups more receives than there are sizes.
        let test = || unsafe { (self.plugin.table.test)(request, &mut done, sizes.as_mut_ptr()) };
        self.plugin.call("test", test)?;
        Ok((done != 0).then_some(sizes[0] as usize))
    }
}

impl rdma::Queue for Queue {
    fn card(&self) -> Card {
        self.handle.0
    }

    fn meet(&mut self, peer: &Card) -> LinkResult<()> {
        if self.half == Half::Sending {
            self.handle.0 = *peer;
        }
        Ok(())
    }

    fn connect(&mut self) -> LinkResult<bool> {
        let (plugin, mut made) = (&self.plugin, null_mut());
        let (device, handle) = (plugin.devices[self.nic].0, self.handle.0.as_mut_ptr());
        let config = &mut ffi::Config { traffic_class: plugin.traffic_class };
        // Others may return an object for kernels here; AMD's plugin reads its channel from it.
        let last = &mut ((self.channel % CHANNELS) as usize as Object);
        let name = if self.half == Half::Sending { "connect" } else { "accept" };
        // SAFETY: the listener is alive, and the handle is the same at every attempt.
        plugin.call(name, || unsafe {
            match (self.half, plugin.version) {
                (Half::Receiving, _) => (plugin.table.accept)(self.listener, &mut made, last),
                (_, Version::V10(table)) => {
                    (table.connect)(device, config, handle, &mut made, last)
                }
                (_, Version::V11(v11, context)) => {
                    (v11.table.connect)(context, device, handle, &mut made, last)
                }
            }
        })?;
        self.connection = made;
        if !made.is_null() && !self.listener.is_null() {
            let listener = std::mem::replace(&mut self.listener, null_mut());
            // SAFETY: it has served its one connection.
            plugin.call("closeListen", || unsafe { (plugin.table.close_listen)(listener) })?;
        }
        Ok(!made.is_null())
    }

    unsafe fn register(&mut self, memory: &Memory) -> LinkResult<Key> {
        let (plugin, connection, mut key) = (&self.plugin, self.connection, null_mut());
        let (Span { address, bytes }, kinds) = (memory.span, plugin.devices[self.nic].1);
        let by_dma_buf = plugin.table.register_dma_buf.filter(|_| kinds & ffi::DMA_BUF != 0);
        let kind = if matches!(memory.place, Place::Host) { ffi::HOST } else { ffi::GPU };
        // SAFETY: the connection is alive, and the caller vouches for the memory.
        unsafe {
            match (&memory.place, by_dma_buf) {
                (Place::Gpu { dma_buf: Some(file) }, Some(register)) => plugin
                    .call("regMrDmaBuf", || {
                        register(connection, address, bytes, kind, 0, file.as_raw_fd(), &mut key)
                    }),
                _ if kinds & kind != 0 => plugin.call("regMr", || {
                    (plugin.table.register)(connection, address, bytes, kind, &mut key)
                }),
                _ => Err(Error::Failed(format!("{} cannot reach a GPU's memory", plugin.name))),
            }?;
        }
        self.registered.push(key);
        Ok(self.registered.len() - 1)
    }

    unsafe fn post(&mut self, mut span: Span, key: Key) -> LinkResult<bool> {
        let (table, connection, mut key) =
            (self.plugin.table, self.connection, self.registered[key]);
        let (mut request, mut unprofiled) = (null_mut(), null_mut());
        let Span { address, bytes } = &mut span;
        // SAFETY: the caller's contract. Each array has the one element that the count announces.
        unsafe {
            match self.half {
                Half::Sending => self.plugin.call("isend", || {
                    (table.send)(connection, *address, *bytes, 0, key, unprofiled, &mut request)
                }),
                Half::Receiving => self.plugin.call("irecv", || {
                    let (key, profile) = (&mut key, &mut unprofiled);
                    (table.receive)(
                        connection,
                        1,
                        address,
                        bytes,
                        &mut 0,
                        key,
                        profile,
                        &mut request,
                    )
                }),
            }?;
        }
        if !request.is_null() {
            self.requests.push_back(request);
        }
        Ok(!request.is_null())
    }

    fn finish(&mut self) -> LinkResult<Option<usize>> {
        let Some(&oldest) = self.requests.front() else { return Ok(None) };
        Ok(self.test(oldest)?.inspect(|_| _ = self.requests.pop_front()))
    }

    fn flush(&mut self, mut span: Span, key: Key) -> LinkResult<bool> {
        if let Some(flush) = self.plugin.table.flush.filter(|_| self.flush.is_null()) {
            let (mut bytes, mut key) = (span.bytes as c_int, self.registered[key]);
            // SAFETY: as in `post`.
            self.plugin.call("iflush", || unsafe {
                flush(self.connection, 1, &mut span.address, &mut bytes, &mut key, &mut self.flush)
            })?;
        }
        // A plugin that needs no flush makes no request.
        if !self.flush.is_null() && self.test(self.flush)?.is_some() {
            self.flush = null_mut();
        }
        Ok(self.flush.is_null())
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        let table = self.plugin.table;
        let close = if self.half == Half::Sending { table.close_send } else { table.close_receive };
        // SAFETY: each object is alive, and is not used again.
        unsafe {
            for &key in &self.registered {
                (table.deregister)(self.connection, key);
            }
            for (object, close) in [(self.connection, close), (self.listener, table.close_listen)] {
                if !object.is_null() {
                    close(object);
                }
            }
        }
    }
}

//! libibverbs' objects, as types that free themselves. Each keeps alive what it was made from.

use std::ffi::{CStr, c_int, c_uint};
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::{io, slice};

use bytemuck::Zeroable;
use rccl_device::link::{Memory, Place, Span};

use super::ffi::{self, Api};

struct Owned<T> {
    pointer: NonNull<T>,
    destroy: unsafe extern "C" fn(*mut T) -> c_int,
}

// SAFETY: libibverbs' objects may be used from any thread.
unsafe impl<T> Send for Owned<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Owned<T> {}

impl<T> Owned<T> {
    /// # Safety
    /// `made` is null, with `errno` set, or a new object that `destroy` frees.
    unsafe fn new(
        made: *mut T,
        destroy: unsafe extern "C" fn(*mut T) -> c_int,
    ) -> io::Result<Self> {
        Ok(Self { pointer: NonNull::new(made).ok_or_else(io::Error::last_os_error)?, destroy })
    }

    fn raw(&self) -> *mut T {
        self.pointer.as_ptr()
    }

    /// For the fields that never change.
    fn get(&self) -> &T {
        // SAFETY: the object lives until we are dropped.
        unsafe { self.pointer.as_ref() }
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: the contract of `new`.
        unsafe { (self.destroy)(self.raw()) };
    }
}

fn check(status: c_int) -> io::Result<()> {
    if status == 0 { Ok(()) } else { Err(io::Error::from_raw_os_error(status.abs())) }
}

/// An open RDMA device, with one protection domain.
pub(super) struct Adapter {
    api: &'static Api,
    domain: Owned<ffi::Pd>,
    context: Owned<ffi::Context>,
    pub(super) name: String,
    /// Its folder in sysfs.
    pub(super) path: PathBuf,
}

impl Adapter {
    /// Opens each InfiniBand or RoCE device whose name is `wanted`.
    pub(super) fn open_all(
        api: &'static Api,
        wanted: impl Fn(&str) -> bool,
    ) -> Vec<(String, io::Result<Self>)> {
        let text = |field: &[u8]| {
            CStr::from_bytes_until_nul(field).unwrap_or_default().to_string_lossy().into_owned()
        };
        let (mut count, mut all) = (0, Vec::new());
        // SAFETY: a list has `count` devices, which live until it is freed or they are closed.
        unsafe {
            let list = (api.ibv_get_device_list)(&mut count);
            if list.is_null() {
                return all;
            }
            for &device in slice::from_raw_parts(list, count as usize) {
                let (name, path) = (text(&(*device).name), text(&(*device).ibdev_path).into());
                if (*device).transport_type != ffi::TRANSPORT_IB || !wanted(&name) {
                    continue;
                }
                let context = Owned::new((api.ibv_open_device)(device), api.ibv_close_device);
                let adapter = context.and_then(|context| {
                    let domain = Owned::new((api.ibv_alloc_pd)(context.raw()), api.ibv_dealloc_pd)?;
                    Ok(Self { api, domain, context, name: name.clone(), path })
                });
                all.push((name, adapter));
            }
            (api.ibv_free_device_list)(list);
        }
        all
    }

    /// Ports count from 1.
    pub(super) fn port(&self, number: u8) -> io::Result<ffi::PortAttr> {
        // The second is room for the fields that later versions append.
        let mut found = [ffi::PortAttr::zeroed(); 2];
        // SAFETY: the context is open, and there is room for the answer.
        check(unsafe {
            (self.api.ibv_query_port)(self.context.raw(), number, found.as_mut_ptr())
        })?;
        Ok(found[0])
    }

    /// `None` for an empty entry.
    pub(super) fn gid(&self, port: u8, index: u8) -> Option<ffi::GidEntry> {
        let (mut entry, query) = (ffi::GidEntry::zeroed(), self.api._ibv_query_gid_ex);
        let size = size_of_val(&entry);
        // SAFETY: as above.
        let status =
            unsafe { query(self.context.raw(), port.into(), index.into(), &mut entry, 0, size) };
        (status == 0 && entry.gid != [0; 2]).then_some(entry)
    }
}

/// Memory that an adapter can reach.
pub(super) struct Registration {
    region: Owned<ffi::Mr>,
    _adapter: Arc<Adapter>,
}

impl Registration {
    /// # Safety
    /// The memory stays mapped while the registration lives.
    pub(super) unsafe fn new(
        adapter: &Arc<Adapter>,
        memory: &Memory,
        access: c_uint,
    ) -> io::Result<Self> {
        let (api, domain) = (adapter.api, adapter.domain.raw());
        let Span { address, bytes } = memory.span;
        // SAFETY: the domain is alive, and the caller vouches for the memory.
        let region = unsafe {
            let made = match &memory.place {
                Place::Gpu { dma_buf: Some(file) } => (api.ibv_reg_dmabuf_mr)(
                    domain,
                    0,
                    bytes,
                    address as _,
                    file.as_raw_fd(),
                    access,
                ),
                _ => (api.ibv_reg_mr_iova2)(domain, address as _, bytes, address as _, access),
            };
            Owned::new(made, api.ibv_dereg_mr)?
        };
        Ok(Self { region, _adapter: adapter.clone() })
    }

    pub(super) fn local(&self, span: Span) -> ffi::Sge {
        let (addr, length) = (span.address as u64, span.bytes as u32);
        ffi::Sge { addr, length, lkey: self.region.get().lkey }
    }

    pub(super) fn remote_key(&self) -> u32 {
        self.region.get().rkey
    }
}

/// A reliable connection's end, with a completion queue of its own. Every request completes there.
pub(super) struct QueuePair {
    pair: Owned<ffi::Qp>,
    completions: Owned<ffi::Cq>,
    adapter: Arc<Adapter>,
}

impl QueuePair {
    /// One with room for `depth` requests each way.
    pub(super) fn new(adapter: &Arc<Adapter>, depth: u32) -> io::Result<Self> {
        let (api, none) = (adapter.api, ptr::null_mut());
        // SAFETY: the context and the domain are alive, and we keep them so.
        unsafe {
            let made =
                (api.ibv_create_cq)(adapter.context.raw(), 2 * depth as c_int, none, none, 0);
            let completions = Owned::new(made, api.ibv_destroy_cq)?;
            let mut wish = ffi::QpInitAttr {
                send_cq: completions.raw(),
                recv_cq: completions.raw(),
                max_send_wr: depth,
                max_recv_wr: depth,
                max_send_sge: 1,
                max_recv_sge: 1,
                qp_type: ffi::QPT_RC,
                sq_sig_all: 1,
                ..Zeroable::zeroed()
            };
            let made = (api.ibv_create_qp)(adapter.domain.raw(), &mut wish);
            Ok(Self {
                pair: Owned::new(made, api.ibv_destroy_qp)?,
                completions,
                adapter: adapter.clone(),
            })
        }
    }

    pub(super) fn number(&self) -> u32 {
        self.pair.get().qp_num
    }

    /// Moves it to `state`, and sets the `fields` of `attributes`.
    pub(super) fn enter(
        &mut self,
        state: u32,
        attributes: ffi::QpAttr,
        fields: c_int,
    ) -> io::Result<()> {
        let mut attributes = ffi::QpAttr { qp_state: state, ..attributes };
        let modify = self.adapter.api.ibv_modify_qp;
        // SAFETY: the pair is alive.
        check(unsafe { modify(self.pair.raw(), &mut attributes, fields | ffi::QP_STATE) })
    }

    /// `remote` is an address and its key, for a write or a read.
    ///
    /// # Safety
    /// The local memory is the NIC's until the request completes or the pair is dropped.
    pub(super) unsafe fn post_send(
        &mut self,
        wr_id: u64,
        opcode: u32,
        mut local: ffi::Sge,
        (remote_addr, rkey): (u64, u32),
    ) -> io::Result<()> {
        let sg_list = &raw mut local;
        let mut request = ffi::SendWr {
            wr_id,
            sg_list,
            num_sge: 1,
            opcode,
            remote_addr,
            rkey,
            ..Zeroable::zeroed()
        };
        let post = self.adapter.context.get().post_send.ok_or(io::ErrorKind::Unsupported)?;
        // SAFETY: the caller's contract. The request is read during the call.
        check(unsafe { post(self.pair.raw(), &mut request, &mut ptr::null_mut()) })
    }

    /// # Safety
    /// As for [`Self::post_send`].
    pub(super) unsafe fn post_receive(
        &mut self,
        wr_id: u64,
        mut local: ffi::Sge,
    ) -> io::Result<()> {
        let mut request =
            ffi::RecvWr { wr_id, sg_list: &mut local, num_sge: 1, next: ptr::null_mut() };
        let post = self.adapter.context.get().post_recv.ok_or(io::ErrorKind::Unsupported)?;
        // SAFETY: as above.
        check(unsafe { post(self.pair.raw(), &mut request, &mut ptr::null_mut()) })
    }

    /// The next completion, which may be of a request that failed.
    pub(super) fn poll(&mut self) -> io::Result<Option<ffi::Wc>> {
        let mut completion = ffi::Wc::zeroed();
        let poll = self.adapter.context.get().poll_cq.ok_or(io::ErrorKind::Unsupported)?;
        // SAFETY: the queue is alive, and there is room for one.
        match unsafe { poll(self.completions.raw(), 1, &mut completion) } {
            ..0 => Err(io::Error::other("the completion queue has failed")),
            found => Ok((found == 1).then_some(completion)),
        }
    }

    /// A completion's status, in words.
    pub(super) fn explain(&self, status: u32) -> String {
        // SAFETY: it gives a static string for any number.
        unsafe { CStr::from_ptr((self.adapter.api.ibv_wc_status_str)(status)) }
            .to_string_lossy()
            .into()
    }
}

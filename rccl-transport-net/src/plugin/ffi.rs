//! The tables that network plugins export.

use std::ffi::{c_char, c_int, c_void};
use std::mem::offset_of;

use static_assertions::const_assert_eq;

use super::log::Logger;

/// An `ncclResult_t`.
pub(super) type Status = c_int;
/// Anything that a plugin hands out.
pub(super) type Object = *mut c_void;
pub(super) type Close = unsafe extern "C" fn(Object) -> Status;
pub(super) type Profiler = extern "C" fn(*mut Object, c_int, Object, i64, Object) -> Status;

/// Kinds of memory.
pub(super) const HOST: c_int = 1;
pub(super) const GPU: c_int = 2;
pub(super) const DMA_BUF: c_int = 4;

#[repr(C)]
pub(super) struct Config {
    /// -1 if it is not set.
    pub(super) traffic_class: c_int,
}

/// Version 11's, which starts with version 10's.
#[repr(C)]
pub(super) struct Properties {
    pub(super) name: *const c_char,
    pub(super) pci_path: *const c_char,
    _guid: u64,
    pub(super) memory_kinds: c_int,
    _registration_is_global: c_int,
    _force_flush: c_int,
    pub(super) speed: c_int,
    pub(super) port: c_int,
    _limits: [c_int; 3],
    /// Not 0 if kernels have to take part.
    pub(super) device_type: c_int,
    _merging: [c_int; 7],
    _largest: [usize; 3],
}

/// What the versions share: all but the signatures of three functions, and what follows.
#[repr(C)]
pub(super) struct Table<Init, Listen, Connect> {
    pub(super) name: *const c_char,
    pub(super) init: Init,
    pub(super) devices: unsafe extern "C" fn(*mut c_int) -> Status,
    pub(super) properties: unsafe extern "C" fn(c_int, *mut Properties) -> Status,
    pub(super) listen: Listen,
    pub(super) connect: Connect,
    pub(super) accept: unsafe extern "C" fn(Object, *mut Object, *mut Object) -> Status,
    pub(super) register: unsafe extern "C" fn(Object, usize, usize, c_int, *mut Object) -> Status,
    pub(super) register_dma_buf: Option<RegisterDmaBuf>,
    pub(super) deregister: unsafe extern "C" fn(Object, Object) -> Status,
    pub(super) send: Send,
    pub(super) receive: Receive,
    pub(super) flush: Option<Flush>,
    pub(super) test: unsafe extern "C" fn(Object, *mut c_int, *mut c_int) -> Status,
    pub(super) close_send: Close,
    pub(super) close_receive: Close,
    pub(super) close_listen: Close,
    _for_kernels_and_merging: [usize; 3],
}

type RegisterDmaBuf =
    unsafe extern "C" fn(Object, usize, usize, c_int, u64, c_int, *mut Object) -> Status;
type Send =
    unsafe extern "C" fn(Object, usize, usize, c_int, Object, Object, *mut Object) -> Status;
/// After the count come arrays: addresses, sizes, tags, keys and the profiler's handles.
type Receive = unsafe extern "C" fn(
    Object,
    c_int,
    *mut usize,
    *mut usize,
    *mut c_int,
    *mut Object,
    *mut Object,
    *mut Object,
) -> Status;
type Flush =
    unsafe extern "C" fn(Object, c_int, *mut usize, *mut c_int, *mut Object, *mut Object) -> Status;

/// Either version, without the three functions.
pub(super) type Common = Table<usize, usize, usize>;

pub(super) type V10 = Table<
    unsafe extern "C" fn(Logger, Profiler) -> Status,
    unsafe extern "C" fn(c_int, *mut u8, *mut Object) -> Status,
    unsafe extern "C" fn(c_int, *mut Config, *mut u8, *mut Object, *mut Object) -> Status,
>;

#[repr(C)]
pub(super) struct V11 {
    #[allow(clippy::type_complexity)]
    pub(super) table: Table<
        unsafe extern "C" fn(*mut Object, u64, *mut Config, Logger, Profiler) -> Status,
        unsafe extern "C" fn(Object, c_int, *mut u8, *mut Object) -> Status,
        unsafe extern "C" fn(Object, c_int, *mut u8, *mut Object, *mut Object) -> Status,
    >,
    pub(super) finalize: Option<Close>,
    _set_attributes: usize,
}

const_assert_eq!(size_of::<V10>(), 160);
const_assert_eq!(size_of::<V11>(), 176);
const_assert_eq!(size_of::<Properties>(), 112);
const_assert_eq!(offset_of!(Properties, speed), 36);
const_assert_eq!(offset_of!(Properties, device_type), 56);

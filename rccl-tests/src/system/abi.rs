//! The C ABI, written out here so that the tests don't take the library's word for it.

use std::ffi::{c_char, c_int, c_void};
use std::sync::LazyLock;
use std::{fmt, ptr};

use bytemuck::{AnyBitPattern, NoUninit};
use libloading::Library;

use super::last_error;
use crate::OPTIONS;

pub(crate) type Ptr = *mut c_void;

/// `ncclResult_t`.
#[repr(transparent)]
#[derive(Clone, Copy, PartialEq)]
#[must_use]
pub(crate) struct Code(pub(crate) c_int);

impl Code {
    pub(crate) const SUCCESS: Self = Self(0);
    pub(crate) const INVALID_ARGUMENT: Self = Self(4);
    pub(crate) const INVALID_USAGE: Self = Self(5);
    pub(crate) const REMOTE_ERROR: Self = Self(6);
    pub(crate) const IN_PROGRESS: Self = Self(7);

    pub(crate) fn ok(self) -> Result<(), Self> {
        if self == Self::SUCCESS { Ok(()) } else { Err(self) }
    }

    #[track_caller]
    pub(crate) fn expect(self, call: impl fmt::Display) {
        assert!(self == Self::SUCCESS, "{call} returned {self:?}");
    }
}

impl fmt::Debug for Code {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::SUCCESS => write!(f, "success"),
            Self(code) => write!(f, "code {code} (last error: {})", last_error()),
        }
    }
}

#[repr(C)]
#[derive(Clone, Copy, PartialEq, Debug)]
pub(crate) struct UniqueId(pub(crate) [u8; 128]);

impl UniqueId {
    pub(crate) fn new() -> Self {
        let mut id = Self([0; 128]);
        // SAFETY: `id` is valid for the write.
        unsafe { ncclGetUniqueId(&mut id) }.expect("ncclGetUniqueId");
        id
    }
}

/// `ncclConfig_t` of version 2.18.
#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct Config {
    pub(crate) size: usize,
    pub(crate) magic: u32,
    pub(crate) version: u32,
    pub(crate) blocking: c_int,
    pub(crate) cga_cluster_size: c_int,
    pub(crate) min_ctas: c_int,
    pub(crate) max_ctas: c_int,
    pub(crate) net_name: *const c_char,
    pub(crate) split_share: c_int,
}

impl Config {
    pub(crate) const UNSET: Self = Self {
        size: size_of::<Self>(),
        magic: 0xcafe_beef,
        version: 21800,
        blocking: c_int::MIN,
        cga_cluster_size: c_int::MIN,
        min_ctas: c_int::MIN,
        max_ctas: c_int::MIN,
        net_name: ptr::null(),
        split_share: c_int::MIN,
    };

    pub(crate) fn blocking(blocking: bool) -> Self {
        Self { blocking: blocking.into(), ..Self::UNSET }
    }
}

/// Any of the structures that begin with size, magic and version, addressed by byte offset.
#[repr(C, align(8))]
#[derive(Clone, Copy, PartialEq, Debug)]
pub(crate) struct Versioned(pub(crate) [u8; 160]);

impl Versioned {
    /// Its integers are unset, and what lies past `size` is garbage.
    pub(crate) fn new(size: usize, version: u32) -> Self {
        let blank = (16..size).step_by(4).fold(Self([0x5a; 160]), |all, at| all.with(at, i32::MIN));
        blank.with(0, size).with(8, 0xcafe_beef_u32).with(12, version)
    }

    pub(crate) fn with<T: NoUninit>(mut self, offset: usize, value: T) -> Self {
        self.0[offset..][..size_of::<T>()].copy_from_slice(bytemuck::bytes_of(&value));
        self
    }

    pub(crate) fn get<T: AnyBitPattern>(&self, offset: usize) -> T {
        bytemuck::pod_read_unaligned(&self.0[offset..][..size_of::<T>()])
    }
}

pub(super) fn find(name: &'static str) -> (&'static Library, &'static str) {
    static LIBRARY: LazyLock<Library> = LazyLock::new(|| {
        let path = std::path::absolute(&OPTIONS.library).expect("the library's path");
        // SAFETY: the library does nothing when it is loaded.
        unsafe { Library::new(path) }.expect("loading the library")
    });
    (&LIBRARY, name)
}

super::dynamic! {
    find;
    fn ncclGetVersion(version: *mut c_int) -> Code;
    fn ncclGetErrorString(code: Code) -> *const c_char;
    fn ncclGetLastError(comm: Ptr) -> *const c_char;
    fn ncclGetUniqueId(id: *mut UniqueId) -> Code;

    fn ncclCommInitRank(comm: *mut Ptr, size: c_int, id: UniqueId, rank: c_int) -> Code;
    fn ncclCommInitRankConfig(comm: *mut Ptr, size: c_int, id: UniqueId, rank: c_int,
        config: *const Config) -> Code;
    fn ncclCommInitRankScalable(comm: *mut Ptr, size: c_int, rank: c_int, id_count: c_int,
        ids: *const UniqueId, config: *const Config) -> Code;
    fn ncclCommInitAll(comms: *mut Ptr, size: c_int, devices: *const c_int) -> Code;
    fn ncclCommFinalize(comm: Ptr) -> Code;
    fn ncclCommDestroy(comm: Ptr) -> Code;
    fn ncclCommAbort(comm: Ptr) -> Code;
    fn ncclCommRevoke(comm: Ptr, flags: c_int) -> Code;
    fn ncclCommSuspend(comm: Ptr, flags: c_int) -> Code;
    fn ncclCommResume(comm: Ptr) -> Code;
    fn ncclCommSplit(comm: Ptr, color: c_int, key: c_int, child: *mut Ptr, config: *const Config)
        -> Code;
    fn ncclCommShrink(comm: Ptr, excluded: *mut c_int, count: c_int, child: *mut Ptr,
        config: *const Config, flags: c_int) -> Code;
    fn ncclCommGetUniqueId(comm: Ptr, id: *mut UniqueId) -> Code;
    fn ncclCommGrow(comm: Ptr, size: c_int, id: *const UniqueId, rank: c_int, child: *mut Ptr,
        config: *const Config) -> Code;
    fn ncclCommMemStats(comm: Ptr, statistic: c_int, value: *mut u64) -> Code;
    fn ncclCommQueryProperties(comm: Ptr, properties: *mut Versioned) -> Code;
    fn ncclCommCount(comm: Ptr, size: *mut c_int) -> Code;
    fn ncclCommUserRank(comm: Ptr, rank: *mut c_int) -> Code;
    fn ncclCommCuDevice(comm: Ptr, device: *mut c_int) -> Code;
    fn ncclCommGetAsyncError(comm: Ptr, state: *mut Code) -> Code;

    fn ncclRedOpCreatePreMulSum(op: *mut c_int, scalar: Ptr, dtype: c_int, residence: c_int,
        comm: Ptr) -> Code;
    fn ncclRedOpDestroy(op: c_int, comm: Ptr) -> Code;
    fn ncclGroupStart() -> Code;
    fn ncclGroupEnd() -> Code;
    fn ncclGroupSimulateEnd(info: *mut Versioned) -> Code;

    fn ncclParamBind(handle: *mut Ptr, key: *const c_char) -> Code;
    fn ncclParamGetI8(handle: Ptr, value: *mut i8) -> Code;
    fn ncclParamGetU64(handle: Ptr, value: *mut u64) -> Code;
    fn ncclParamGetStr(handle: Ptr, value: *mut *const c_char) -> Code;
    fn ncclParamGet(handle: Ptr, value: *mut u8, room: c_int, length: *mut c_int) -> Code;
    fn ncclParamGetParameter(key: *const c_char, value: *mut *const c_char, length: *mut c_int)
        -> Code;
    fn ncclParamGetAllParameterKeys(keys: *mut *const *const c_char, count: *mut c_int) -> Code;

    fn rcclStreamCreate(stream: *mut Ptr) -> Code;
    fn rcclStreamSynchronize(stream: Ptr) -> Code;
    fn rcclStreamDestroy(stream: Ptr) -> Code;

    fn ncclAllReduce(send: Ptr, recv: Ptr, count: usize, dtype: c_int, op: c_int, comm: Ptr,
        stream: Ptr) -> Code;
    fn ncclAllReduceWithBias(send: Ptr, recv: Ptr, count: usize, dtype: c_int, op: c_int, comm: Ptr,
        stream: Ptr, acc: Ptr) -> Code;
    fn ncclReduce(send: Ptr, recv: Ptr, count: usize, dtype: c_int, op: c_int, root: c_int,
        comm: Ptr, stream: Ptr) -> Code;
    fn ncclReduceScatter(send: Ptr, recv: Ptr, count: usize, dtype: c_int, op: c_int, comm: Ptr,
        stream: Ptr) -> Code;
    fn ncclBroadcast(send: Ptr, recv: Ptr, count: usize, dtype: c_int, root: c_int, comm: Ptr,
        stream: Ptr) -> Code;
    fn ncclBcast(buffer: Ptr, count: usize, dtype: c_int, root: c_int, comm: Ptr, stream: Ptr)
        -> Code;
    fn ncclAllGather(send: Ptr, recv: Ptr, count: usize, dtype: c_int, comm: Ptr, stream: Ptr)
        -> Code;
    fn ncclGather(send: Ptr, recv: Ptr, count: usize, dtype: c_int, root: c_int, comm: Ptr,
        stream: Ptr) -> Code;
    fn ncclScatter(send: Ptr, recv: Ptr, count: usize, dtype: c_int, root: c_int, comm: Ptr,
        stream: Ptr) -> Code;
    fn ncclAlltoAll(send: Ptr, recv: Ptr, count: usize, dtype: c_int, comm: Ptr, stream: Ptr)
        -> Code;
    fn ncclAllToAll(send: Ptr, recv: Ptr, count: usize, dtype: c_int, comm: Ptr, stream: Ptr)
        -> Code;
    fn ncclAlltoAllv(send: Ptr, send_counts: *const usize, send_starts: *const usize, recv: Ptr,
        recv_counts: *const usize, recv_starts: *const usize, dtype: c_int, comm: Ptr, stream: Ptr)
        -> Code;
    fn ncclAllToAllv(send: Ptr, send_counts: *const usize, send_starts: *const usize, recv: Ptr,
        recv_counts: *const usize, recv_starts: *const usize, dtype: c_int, comm: Ptr, stream: Ptr)
        -> Code;
    fn ncclAllReduceConfig(send: Ptr, recv: Ptr, count: usize, dtype: c_int, op: c_int, comm: Ptr,
        stream: Ptr, config: &Versioned) -> Code;
    fn ncclReduceConfig(send: Ptr, recv: Ptr, count: usize, dtype: c_int, op: c_int, root: c_int,
        comm: Ptr, stream: Ptr, config: &Versioned) -> Code;
    fn ncclReduceScatterConfig(send: Ptr, recv: Ptr, count: usize, dtype: c_int, op: c_int,
        comm: Ptr, stream: Ptr, config: &Versioned) -> Code;
    fn ncclBroadcastConfig(send: Ptr, recv: Ptr, count: usize, dtype: c_int, root: c_int, comm: Ptr,
        stream: Ptr, config: &Versioned) -> Code;
    fn ncclAllGatherConfig(send: Ptr, recv: Ptr, count: usize, dtype: c_int, comm: Ptr, stream: Ptr,
        config: &Versioned) -> Code;
    fn ncclGatherConfig(send: Ptr, recv: Ptr, count: usize, dtype: c_int, root: c_int, comm: Ptr,
        stream: Ptr, config: &Versioned) -> Code;
    fn ncclScatterConfig(send: Ptr, recv: Ptr, count: usize, dtype: c_int, root: c_int, comm: Ptr,
        stream: Ptr, config: &Versioned) -> Code;
    fn ncclAlltoAllConfig(send: Ptr, recv: Ptr, count: usize, dtype: c_int, comm: Ptr, stream: Ptr,
        config: &Versioned) -> Code;
    fn ncclSend(send: Ptr, count: usize, dtype: c_int, peer: c_int, comm: Ptr, stream: Ptr) -> Code;
    fn ncclRecv(recv: Ptr, count: usize, dtype: c_int, peer: c_int, comm: Ptr, stream: Ptr) -> Code;
}

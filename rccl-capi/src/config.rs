//! The structures that grow from version to version.
//!
//! A caller's may be shorter or longer than ours. Its size is not enough to tell which fields it
//! has, since some lie in what was padding.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::mem::offset_of;
use std::num::NonZeroUsize;
use std::ops::RangeInclusive;
use std::ptr;

use rccl::{Config, Error, ErrorKind, Result};
use static_assertions::const_assert_eq;

use crate::boundary::invalid;
use crate::convert::string;

const UNSET: c_int = c_int::MIN;
const MAGIC: c_uint = 0xcafe_beef;

/// A structure that begins with its size, a magic number and a version.
///
/// # Safety
/// It does begin so, and any bits are a value of it.
pub(crate) unsafe trait Versioned: Copy {
    const BLANK: Self;
    const INITIALIZER: &str;
    const MAGIC: c_uint = MAGIC;
    const REFUSAL: ErrorKind = ErrorKind::InvalidArgument;
}

#[repr(C)]
struct Head {
    size: usize,
    magic: c_uint,
    version: c_uint,
}

/// The caller's structure, with the fields that it is too short for left blank.
///
/// # Safety
/// `theirs` is NULL, or as long as its head says if that has the right magic.
pub(crate) unsafe fn read<T: Versioned>(theirs: *const T) -> Result<Option<T>> {
    // SAFETY: the caller's contract.
    let Some(head) = (unsafe { theirs.cast::<Head>().as_ref() }) else { return Ok(None) };
    if head.magic != T::MAGIC || head.size < size_of::<Head>() {
        let advice =
            format_args!("the magic or size is wrong; initialise it with {}", T::INITIALIZER);
        return Err(Error::new(T::REFUSAL, advice));
    }
    let (mut ours, bytes) = (T::BLANK, head.size.min(size_of::<T>()));
    // SAFETY: both are at least that long.
    unsafe { theirs.cast::<u8>().copy_to((&raw mut ours).cast(), bytes) };
    Ok(Some(ours))
}

/// # Safety
/// `ours` was [`read`] from `theirs`, which can be written.
pub(crate) unsafe fn write<T: Versioned>(theirs: *mut T, ours: &T) {
    // SAFETY: the caller's contract.
    unsafe {
        let bytes = (*theirs.cast::<Head>()).size.min(size_of::<T>());
        theirs.cast::<u8>().copy_from(ptr::from_ref(ours).cast(), bytes);
    }
}

/// A communicator's options. Start from NCCL_CONFIG_INITIALIZER. Those without a comment tune RCCL
/// and NCCL; here they are only checked.
#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct ncclConfig_t {
    size: usize,
    magic: c_uint,
    version: c_uint,
    /// With 0, calls that wait for other ranks to arrive return ncclInProgress instead.
    blocking: c_int,
    cgaClusterSize: c_int,
    minCTAs: c_int,
    /// The most thread blocks that a kernel may occupy.
    maxCTAs: c_int,
    /// The network between nodes: "Socket", "IB" or a plugin's name.
    netName: *const c_char,
    splitShare: c_int,
    /// The traffic class of packets on RoCE or a plugin's network.
    trafficClass: c_int,
    /// What messages and `rccl status` call the communicator.
    commName: *const c_char,
    collnetEnable: c_int,
    CTAPolicy: c_int,
    shrinkShare: c_int,
    nvlsCTAs: c_int,
    nChannelsPerNetPeer: c_int,
    nvlinkCentricSched: c_int,
    graphUsageMode: c_int,
    numRmaCtx: c_int,
    maxP2pPeers: c_int,
    graphStreamOrdering: c_int,
    launchOrderImplicit: c_int,
    numRmaSig: c_int,
    rmaEagerInit: c_int,
    hostCftMode: c_int,
    nvlsHostMode: c_int,
}

const_assert_eq!(size_of::<ncclConfig_t>(), 120);
const_assert_eq!(offset_of!(ncclConfig_t, commName), 48);
const_assert_eq!(offset_of!(ncclConfig_t, graphStreamOrdering), 92);

// SAFETY: it has the head, and holds integers and raw pointers.
unsafe impl Versioned for ncclConfig_t {
    const INITIALIZER: &str = "NCCL_CONFIG_INITIALIZER";
    const BLANK: Self = {
        // SAFETY: any bits are a value.
        let unset = unsafe { std::mem::transmute::<[c_int; 30], Self>([UNSET; 30]) };
        Self { netName: ptr::null(), commName: ptr::null(), ..unset }
    };
}

const FLAG: RangeInclusive<c_int> = 0..=1;
const NATURAL: RangeInclusive<c_int> = 0..=c_int::MAX;
const POSITIVE: RangeInclusive<c_int> = 1..=c_int::MAX;

/// The value of a field, if the caller's version has it and the caller has set it.
macro_rules! field {
    ($config:ident.$field:ident, $since:literal, $range:expr) => {
        checked(stringify!($field), $config.$field, ($since..).contains(&$config.version), $range)
    };
}

fn checked(
    name: &str,
    value: c_int,
    exists: bool,
    range: RangeInclusive<c_int>,
) -> Result<Option<c_int>> {
    match (*range.start(), *range.end()) {
        _ if !exists || value == UNSET => Ok(None),
        _ if range.contains(&value) => Ok(Some(value)),
        (least, c_int::MAX) => {
            Err(invalid!("config.{name} is {value}, but must be at least {least}"))
        }
        (least, most) => {
            Err(invalid!("config.{name} is {value}, but must be from {least} to {most}"))
        }
    }
}

fn check_blocks(least: Option<c_int>, most: Option<c_int>) -> Result<()> {
    match least.zip(most) {
        Some((least, most)) if least > most => {
            Err(invalid!("config.minCTAs is {least}, which is above maxCTAs, {most}"))
        }
        _ => Ok(()),
    }
}

/// # Safety
/// As for [`read`], and its strings are NULL or terminated.
pub(crate) unsafe fn of_communicator(config: *const ncclConfig_t) -> Result<Option<Config>> {
    // SAFETY: the caller's contract.
    let Some(config) = (unsafe { read(config) })? else { return Ok(None) };
    let blocking = field!(config.blocking, 0, FLAG)?;
    let max_blocks = field!(config.maxCTAs, 21700, POSITIVE)?;
    check_blocks(field!(config.minCTAs, 21700, POSITIVE)?, max_blocks)?;
    field!(config.cgaClusterSize, 21700, NATURAL)?;
    field!(config.splitShare, 21800, FLAG)?;
    field!(config.collnetEnable, 22700, FLAG)?;
    let policy = field!(config.CTAPolicy, 22700, 0..=3)?;
    field!(config.shrinkShare, 22700, FLAG)?;
    field!(config.nvlsCTAs, 22700, POSITIVE)?;
    field!(config.nChannelsPerNetPeer, 22800, POSITIVE)?;
    field!(config.nvlinkCentricSched, 22800, FLAG)?;
    field!(config.graphUsageMode, 22900, 0..=2)?;
    field!(config.numRmaCtx, 22900, NATURAL)?;
    field!(config.maxP2pPeers, 23000, POSITIVE)?;
    field!(config.graphStreamOrdering, 23005, FLAG)?;

    let mut chosen =
        Config::default().blocking(blocking != Some(0)).copy_engines(matches!(policy, Some(2 | 3)));
    if let Some(blocks) = max_blocks.and_then(|blocks| NonZeroUsize::new(blocks as usize)) {
        chosen = chosen.max_blocks(blocks);
    }
    let name = if config.version >= 22700 { config.commName } else { ptr::null() };
    // SAFETY: the caller's contract.
    if let Some(name) = unsafe { string(name) } {
        chosen = chosen.name(name);
    }
    // SAFETY: as above.
    let network = (config.version >= 21700).then(|| unsafe { string(config.netName) });
    if let Some(name) = network.flatten() {
        chosen = chosen.network(name);
    }
    // Plugins take -1 for no class, and so some callers pass it.
    if let Some(Ok(class)) = field!(config.trafficClass, 22500, -1..=255)?.map(u8::try_from) {
        chosen = chosen.traffic_class(class);
    }
    Ok(Some(chosen))
}

/// One collective's options. Start from NCCL_COLLCONFIG_INITIALIZER. Those without a comment tune
/// RCCL and NCCL, and have no effect here.
#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct ncclCollConfig_t {
    size: usize,
    magic: c_uint,
    version: c_uint,
    ext: *mut c_void,
    minCTAs: c_int,
    maxCTAs: c_int,
    nvlsCTAs: c_int,
    cgaClusterSize: c_int,
    algSelection: *const c_char,
    forceAlgSelection: c_int,
    CTAPolicy: c_int,
    userProfilerTag: u64,
    /// A hipEvent_t or cudaEvent_t to record on the stream after the call.
    launchCompletionEvent: *mut c_void,
}

const_assert_eq!(size_of::<ncclCollConfig_t>(), 72);

// SAFETY: it has the head, and holds integers and raw pointers.
unsafe impl Versioned for ncclCollConfig_t {
    const INITIALIZER: &str = "NCCL_COLLCONFIG_INITIALIZER";
    const BLANK: Self = {
        // SAFETY: any bits are a value.
        let unset = unsafe { std::mem::transmute::<[c_int; 18], Self>([UNSET; 18]) };
        Self { launchCompletionEvent: ptr::null_mut(), ..unset }
    };
}

/// The event that a collective's options ask to have recorded.
///
/// # Safety
/// As for [`read`].
#[inline]
pub(crate) unsafe fn event_of(config: *const ncclCollConfig_t) -> Result<Option<usize>> {
    // SAFETY: the caller's contract.
    let Some(config) = (unsafe { read(config) })? else { return Ok(None) };
    check_blocks(field!(config.minCTAs, 0, POSITIVE)?, field!(config.maxCTAs, 0, POSITIVE)?)?;
    field!(config.CTAPolicy, 0, 0..=3)?;
    let event = config.launchCompletionEvent as usize;
    Ok((config.version >= 23200 && event != 0).then_some(event))
}

/// The answer of ncclGroupSimulateEnd. Start from NCCL_SIM_INFO_INITIALIZER.
#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct ncclSimInfo_t {
    size: usize,
    magic: c_uint,
    version: c_uint,
    /// In microseconds.
    pub(crate) estimatedTime: f32,
}

// SAFETY: it has the head, and holds numbers.
unsafe impl Versioned for ncclSimInfo_t {
    const INITIALIZER: &str = "NCCL_SIM_INFO_INITIALIZER";
    const MAGIC: c_uint = 0x7468_5283;
    const BLANK: Self = Self { size: 0, magic: 0, version: 0, estimatedTime: -1.0 };
}

/// The answer of ncclCommQueryProperties. Start from NCCL_COMM_PROPERTIES_INITIALIZER.
#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct ncclCommProperties_t {
    size: usize,
    magic: c_uint,
    pub(crate) version: c_uint,
    pub(crate) rank: c_int,
    pub(crate) nRanks: c_int,
    pub(crate) cudaDev: c_int,
    pub(crate) nvmlDev: c_int,
    pub(crate) deviceApiSupport: u8,
    pub(crate) multimemSupport: u8,
    pub(crate) ginType: c_int,
    pub(crate) nLsaTeams: c_int,
    pub(crate) hostRmaSupport: u8,
    pub(crate) railedGinType: c_int,
    /// The same on all ranks of a communicator, and different for every communicator.
    pub(crate) commHash: u64,
}

const_assert_eq!(offset_of!(ncclCommProperties_t, commHash), 56);

// SAFETY: it has the head, and holds integers.
unsafe impl Versioned for ncclCommProperties_t {
    const INITIALIZER: &str = "NCCL_COMM_PROPERTIES_INITIALIZER";
    const REFUSAL: ErrorKind = ErrorKind::InvalidUsage;
    // SAFETY: any bits are a value.
    const BLANK: Self = unsafe { std::mem::zeroed() };
}

//! AMD's HIP runtime, from ROCm 6.2 on.

mod api;

use std::ffi::{CStr, c_int, c_uint};
use std::ptr;

use libloading::os::unix::Library;

use self::api::{ErrorText, Own, Properties, Since71};
use super::api::{self as shared, Api, Batches, Opaque, Symbol, call};
use super::vendor::{Description, Peer, Sharing, Vendor};
use super::{Gpu, Launch, Stream, ipc, vmm};
use crate::{Backend, Error, Handle, Region, Result};

pub(super) const LIBRARIES: &[&str] =
    &["libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so", "/opt/rocm/lib/libamdhip64.so"];

/// Major and minor.
type Version = (c_int, c_int);

const OLDEST: Version = (6, 2);
const UNCACHED_HOST_MEMORY: Version = (7, 0);
const VIRTUAL_MEMORY: Version = (7, 0);
const STREAM_IDS: Version = (7, 1);
/// Before, an import took the descriptor's address.
const DESCRIPTOR_BY_VALUE: Version = (7, 1);
/// `hipMemCreate` accepts the uncached type from 7.1, but the flag reached the driver only in
/// March 2026. Until then it gave memory that is coherent only between kernels.
const UNCACHED_VIRTUAL_MEMORY: Version = (7, 13);

/// The runtime cuts smaller allocations from a common block, all of which a handle would expose.
const IPC_BLOCK_BYTES: usize = 2 << 20;

/// `HSA_AMD_LINK_INFO_TYPE_XGMI`.
const LINK_XGMI: u32 = 4;
/// Other chips buffer what arrives over PCIe in the HDP, so a flag can overtake its data.
const ORDERED_OVER_PCIE: [&str; 3] = ["gfx90a", "gfx942", "gfx950"];

pub(super) struct Hip {
    api: Api,
    batches: Batches,
    own: Own,
    since_71: Option<Since71>,
    error_text: Symbol<ErrorText>,
    version: Version,
}

impl Hip {
    pub(super) fn new(library: &'static Library) -> Result<Self> {
        let backend = Backend::Hip;
        let mut hip = Self {
            api: Api::find(library, backend)?,
            batches: Batches::find(library, backend),
            own: Own::find(library, backend)?,
            since_71: None,
            // SAFETY: the symbol's type, in a library that lives for ever.
            error_text: unsafe { Symbol::find(library, backend, "hipGetErrorString")? },
            version: OLDEST,
        };
        let mut version = 0;
        // SAFETY: the output is a local.
        unsafe { call!(hip, hip.api.version, &mut version)? };
        hip.version = (version / 10_000_000, version / 100_000 % 100);
        if hip.version < OLDEST {
            return Err(Error::OldRuntime { backend, symbol: "what came with ROCm 6.2" });
        }
        if hip.version >= STREAM_IDS {
            hip.since_71 = Some(Since71::find(library, backend)?);
        }
        Ok(hip)
    }

    fn architecture(&self, index: c_int) -> Result<String> {
        let mut properties = Properties::EMPTY;
        // SAFETY: the output is a local.
        unsafe { call!(self, self.own.properties, &mut properties, index)? };
        // As in `gfx942:sramecc+:xnack-`. Our images run with either setting of each feature.
        let name = properties.architecture.iter().take_while(|byte| !b":\0".contains(byte));
        Ok(name.map(|&byte| char::from(byte)).collect())
    }

    /// Memory from `hipExtMallocWithFlags` on `gpu`, which is current, with an IPC handle.
    fn allocate_legacy(
        &'static self,
        gpu: &'static Gpu,
        bytes: usize,
        flags: c_uint,
    ) -> Result<(Region, Handle)> {
        // A size that overflows is left for the runtime to refuse.
        let rounded = bytes.max(1).checked_next_multiple_of(IPC_BLOCK_BYTES).unwrap_or(bytes);
        let mut address = 0;
        // SAFETY: the output is a local, and the memory is freed once, after the last lease.
        unsafe {
            call!(self, self.own.allocate, &mut address, rounded, flags)?;
            let memory = gpu.on_drop(move || call!(self, self.api.free, address));
            let (leases, handle) = ipc::export(gpu, address, bytes)?;
            Ok((Region::new(address, bytes, leases.hold_back(memory)), handle))
        }
    }

    fn is_xgmi(&self, index: c_int, peer: c_int) -> Result<bool> {
        let (mut kind, mut hops) = (0, 0);
        // SAFETY: the outputs are locals.
        unsafe { call!(self, self.own.link, index, peer, &mut kind, &mut hops)? };
        Ok(kind == LINK_XGMI)
    }
}

/// Whether a runtime that is too old to use has a device, which would then go unused.
pub(super) fn sees_a_device(library: &'static Library) -> bool {
    type Count = unsafe extern "C" fn(*mut c_int) -> c_int;
    let mut count = 0;
    // SAFETY: the symbol's type, in a library that lives for ever; the output is a local.
    unsafe {
        Symbol::<Count>::find(library, Backend::Hip, "hipGetDeviceCount")
            .is_ok_and(|symbol| (symbol.function)(&mut count) == 0 && count > 0)
    }
}

impl Vendor for Hip {
    fn api(&self) -> &Api {
        &self.api
    }

    fn batches(&self) -> &Batches {
        &self.batches
    }

    fn version(&self) -> Result<String> {
        Ok(format!("ROCm {}.{}", self.version.0, self.version.1))
    }

    fn explain(&self, code: c_int) -> String {
        // SAFETY: the runtime returns a static C string for any code.
        unsafe { CStr::from_ptr((self.error_text.function)(code)).to_string_lossy().into_owned() }
    }

    fn forget_error(&self) {
        // SAFETY: it has no arguments.
        unsafe { (self.own.take_error.function)() };
    }

    fn describe(&self, index: c_int) -> Result<Description> {
        Ok(Description {
            architecture: self.architecture(index)?,
            compute_units: self.attribute(api::ATTRIBUTE_COMPUTE_UNITS, index)? as usize,
        })
    }

    fn obstacle(&self, index: c_int, peer: Peer) -> Result<Option<String>> {
        // Without it, a request for uncached memory is quietly served with the ordinary kind.
        if self.attribute(api::ATTRIBUTE_FINE_GRAIN, index)? == 0 {
            let why = "it has no fine-grained memory (try HSA_FORCE_FINE_GRAIN_PCIE=1)";
            return Ok(Some(why.to_owned()));
        }
        let chip = self.architecture(index)?;
        let link = match peer {
            _ if ORDERED_OVER_PCIE.contains(&chip.as_str()) => return Ok(None),
            Peer::Gpu(peer) if peer == index || self.is_xgmi(index, peer)? => return Ok(None),
            Peer::Gpu(_) => "they are linked by PCIe",
            Peer::Nic => "a NIC writes by PCIe",
            Peer::Hidden => "the peer is hidden from this process and may be linked by PCIe",
        };
        Ok(Some(format!("{link}, over which {chip} needs an HDP flush that this library omits")))
    }

    fn current_device(&self) -> Result<c_int> {
        let mut index = 0;
        // SAFETY: the output is a local.
        unsafe { call!(self, self.own.get_device, &mut index)? };
        Ok(index)
    }

    fn context(&self, index: c_int) -> Result<Opaque> {
        Ok(index as Opaque)
    }

    fn switch(&self, context: Opaque) -> Result<Opaque> {
        let previous = self.current_device()? as Opaque;
        if previous != context {
            // SAFETY: it takes a plain number.
            unsafe { call!(self, self.own.set_device, context as c_int)? };
        }
        Ok(previous)
    }

    unsafe fn stream_id(&self, stream: Stream) -> Result<Option<u64>> {
        let (Some(table), mut id) = (&self.since_71, 0) else { return Ok(None) };
        // SAFETY: the caller vouches for the stream; the output is a local.
        unsafe { call!(self, table.stream_id, stream.0, &mut id)? };
        Ok(Some(id))
    }

    unsafe fn launch(&self, launch: &Launch<'_>, stream: Stream) -> Result<()> {
        let &Launch { kernel, blocks, threads, arguments } = launch;
        let (kernel, arguments) = (kernel.function, [arguments.as_ptr().cast()]);
        let (list, extra) = (arguments.as_ptr(), ptr::null());
        let launch = &self.own.launch;
        // SAFETY: the caller's contract; the runtime copies the arguments before it returns.
        unsafe {
            call!(self, launch, kernel, blocks, 1, 1, threads, 1, 1, 0, stream.0, list, extra)
        }
    }

    unsafe fn copy(&self, to: usize, from: usize, bytes: usize, stream: Stream) -> Result<()> {
        // SAFETY: the caller's contract. Unified addressing tells host from device.
        unsafe { call!(self, self.own.copy, to, from, bytes, api::COPY_DEFAULT, stream.0) }
    }

    unsafe fn pin(&self, address: usize, bytes: usize) -> Result<()> {
        let register = |more| {
            let flags = shared::HOST_REGISTER_PORTABLE_MAPPED | more;
            // SAFETY: the caller's contract.
            unsafe { call!(self, self.api.host_register, address, bytes, flags) }
        };
        if self.version < UNCACHED_HOST_MEMORY {
            return register(0);
        }
        match register(api::HOST_REGISTER_UNCACHED) {
            // The flag came with a patch release. The default is fine-grained, which is enough.
            Err(Error::Runtime { code: shared::ERROR_INVALID_VALUE, .. }) => register(0),
            registered => registered,
        }
    }

    fn allocate_shared(
        &'static self,
        gpu: &'static Gpu,
        bytes: usize,
        sharing: Sharing,
    ) -> Result<(Region, Handle)> {
        let (kind, flags, since) = match sharing {
            Sharing::DuringKernels => {
                (api::ALLOCATION_UNCACHED, api::MALLOC_UNCACHED, UNCACHED_VIRTUAL_MEMORY)
            }
            Sharing::BetweenKernels => {
                (shared::ALLOCATION_PINNED, api::MALLOC_DEFAULT, VIRTUAL_MEMORY)
            }
        };
        let is_virtual = self.version >= since
            && self.attribute(api::ATTRIBUTE_VIRTUAL_MEMORY, gpu.info.index as c_int)? != 0;
        match is_virtual {
            true => vmm::allocate(gpu, bytes, kind),
            false => self.allocate_legacy(gpu, bytes, flags),
        }
    }

    fn takes_descriptor_by_value(&self) -> bool {
        self.version >= DESCRIPTOR_BY_VALUE
    }

    fn enable_peer_access(&self, peer: c_int) -> Result<()> {
        // SAFETY: it takes plain numbers.
        unsafe { call!(self, self.own.enable_peer_access, peer, 0) }
    }
}

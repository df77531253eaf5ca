//! NVIDIA GPUs and their links, from the driver's management library, opened at run time.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_int, c_void};
use std::path::Path;
use std::ptr;

use libloading::Library;
use tracing::info;

use super::DriverGpu;
use super::sysfs::Sysfs;
use crate::BusId;
use crate::xml::Element;

pub(super) const LIBRARY: &str = "libnvidia-ml.so.1";

const MAX_NVLINKS: u32 = 18;
const CAPABILITY_P2P: u32 = 0;
const FIELD_C2C_LINK_COUNT: u32 = 170;
const FIELD_C2C_LINK_STATUS: u32 = 171;
const FIELD_C2C_LINK_BANDWIDTH: u32 = 172;

/// The GPUs that are `wanted`, in NVML's order; none if there is no driver.
pub(super) fn gpus(
    library: &Path,
    sysfs: &Sysfs,
    wanted: impl Fn(BusId) -> bool,
) -> Vec<DriverGpu> {
    let Some(nvml) = Nvml::open(library) else {
        info!(target: "GRAPH", "{} is not usable, so no NVLink is known", library.display());
        return Vec::new();
    };
    let devices = nvml.devices();
    let describe = |&(device, bus_id): &(Device, BusId)| {
        let mut peers = BTreeMap::<_, u32>::new();
        for link in (0..MAX_NVLINKS).filter(|&link| nvml.carries_p2p(device, link)) {
            *peers.entry(nvml.far_end(device, link)).or_default() += 1;
        }
        let nvlink = |(peer, count): (Option<BusId>, u32)| {
            // A virtual machine shows its GPUs, and hides its NVSwitches.
            let class = match peer {
                Some(peer) if devices.iter().any(|&(_, id)| id == peer) => Some("0x030200".into()),
                _ => peer.and_then(|peer| sysfs.class(peer)),
            };
            Element::new("nvlink")
                .with("target", peer.unwrap_or(BusId::new(0xffff, 0xff, 0xff, 0)))
                .with("count", count)
                .with("tclass", class.as_deref().unwrap_or("0x068000"))
        };
        let c2c = nvml
            .c2c(device)
            .map(|(count, bw)| Element::new("c2c").with("bw", bw).with("count", count));
        DriverGpu {
            bus_id,
            arch: format!("sm_{}", nvml.capability(device).unwrap_or(0)),
            units: None,
            pcie: nvml.pcie(device),
            links: peers.into_iter().map(nvlink).chain(c2c).collect(),
        }
    };
    devices.iter().filter(|&&(_, bus_id)| wanted(bus_id)).map(describe).collect()
}

/// `nvmlDevice_t`. Only [`Nvml::devices`] makes one, and none outlives [`gpus`].
type Device = *mut c_void;

/// `nvmlPciInfo_t`.
#[repr(C)]
#[derive(Default)]
struct PciInfo {
    legacy_bus_id: [u8; 16],
    numbers: [u32; 5],
    bus_id: [u8; 32],
}

impl PciInfo {
    fn id(&self) -> Option<BusId> {
        BusId::parse(CStr::from_bytes_until_nul(&self.bus_id).ok()?.to_str().ok()?)
    }
}

/// `nvmlFieldValue_t`, with its union read as an `unsigned int`.
#[repr(C)]
#[derive(Default)]
struct FieldValue {
    field: u32,
    scope: u32,
    times: [i64; 2],
    value_type: c_int,
    status: c_int,
    value: [u32; 2],
}

const _: () = assert!(size_of::<PciInfo>() == 68 && size_of::<FieldValue>() == 40);

/// Calls a function of NVML, and gives `Some` if it exists and succeeds.
macro_rules! call {
    ($library:expr, $name:literal $(, $argument:expr => $type:ty)*) => {
        // SAFETY: each use spells out the signature that nvml.h gives this name. Its pointers are
        // references to what NVML fills, and its devices came from this library while it is open.
        unsafe {
            let function = $library.get::<unsafe extern "C" fn($($type),*) -> c_int>($name);
            function.ok().and_then(|function| (function($($argument),*) == 0).then_some(()))
        }
    };
}

/// The library, between its initialisation and its shutdown.
struct Nvml(Library);

impl Nvml {
    fn open(path: &Path) -> Option<Self> {
        // SAFETY: NVML's initialisers and finalisers ask nothing of the process that loads it.
        let library = unsafe { Library::new(path) }.ok()?;
        call!(library, "nvmlInit_v2")?;
        Some(Self(library))
    }

    fn devices(&self) -> Vec<(Device, BusId)> {
        let mut count = 0;
        call!(self.0, "nvmlDeviceGetCount_v2", &mut count => *mut u32);
        let device = |index: u32| {
            let (mut device, mut info) = (ptr::null_mut(), PciInfo::default());
            call!(self.0, "nvmlDeviceGetHandleByIndex_v2",
                index => u32, &mut device => *mut Device)?;
            call!(self.0, "nvmlDeviceGetPciInfo_v3", device => Device, &mut info => *mut PciInfo);
            // Some sandboxes keep the address to themselves.
            Some((device, info.id().unwrap_or(BusId::new(0xffff, index as u8, 0, 0))))
        };
        (0..count).filter_map(device).collect()
    }

    fn capability(&self, device: Device) -> Option<c_int> {
        let (mut major, mut minor) = (0, 0);
        call!(self.0, "nvmlDeviceGetCudaComputeCapability",
            device => Device, &mut major => *mut c_int, &mut minor => *mut c_int)?;
        Some(major * 10 + minor)
    }

    fn pcie(&self, device: Device) -> Option<(u32, u32)> {
        let (mut generation, mut lanes) = (0, 0);
        call!(self.0, "nvmlDeviceGetMaxPcieLinkGeneration",
            device => Device, &mut generation => *mut u32)?;
        call!(self.0, "nvmlDeviceGetMaxPcieLinkWidth", device => Device, &mut lanes => *mut u32)?;
        Some((generation, lanes))
    }

    fn carries_p2p(&self, device: Device, link: u32) -> bool {
        let (mut active, mut capable) = (0, 0);
        call!(self.0, "nvmlDeviceGetNvLinkState",
            device => Device, link => u32, &mut active => *mut u32);
        if active == 1 {
            call!(self.0, "nvmlDeviceGetNvLinkCapability",
                device => Device, link => u32, CAPABILITY_P2P => u32, &mut capable => *mut u32);
        }
        capable != 0
    }

    fn far_end(&self, device: Device, link: u32) -> Option<BusId> {
        let mut info = PciInfo::default();
        call!(self.0, "nvmlDeviceGetNvLinkRemotePciInfo_v2",
            device => Device, link => u32, &mut info => *mut PciInfo)?;
        info.id()
    }

    /// The active C2C links, and the MB/s of each.
    fn c2c(&self, device: Device) -> Option<(usize, u32)> {
        let field = |field, scope| {
            let mut value = FieldValue { field, scope, ..FieldValue::default() };
            call!(self.0, "nvmlDeviceGetFieldValues",
                device => Device, 1 => c_int, &mut value => *mut FieldValue)?;
            (value.status == 0).then_some(value.value[0])
        };
        let links = 0..field(FIELD_C2C_LINK_COUNT, 0)?;
        let active: Vec<_> =
            links.filter(|&link| field(FIELD_C2C_LINK_STATUS, link) == Some(1)).collect();
        Some((active.len(), field(FIELD_C2C_LINK_BANDWIDTH, *active.first()?)?))
    }
}

impl Drop for Nvml {
    fn drop(&mut self) {
        call!(self.0, "nvmlShutdown");
    }
}

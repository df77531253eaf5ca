//! The sites' own networks, through NCCL's plugin interface, versions 10 and 11.

mod ffi;
mod log;
mod queue;

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char, c_int};
use std::sync::{Arc, Mutex, PoisonError};
use std::{mem, ptr};

use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};

use self::ffi::{Object, Status};
use self::log::{call, logger};
use crate::error::{LinkResult, root_cause};
use crate::rdma::{Fabric, Queue};
use crate::switchboard::Half;
use crate::{Error, Nic, Result};

const PREFIXES: [&str; 2] = ["librccl-net", "libnccl-net"];

#[derive(Clone, Copy)]
enum Version {
    V10(&'static ffi::V10),
    /// With the context of this communicator.
    V11(&'static ffi::V11, Object),
}

/// A plugin that has been initialised, and has at least one NIC.
pub(crate) struct Plugin {
    pub(crate) name: String,
    pub(crate) nics: Vec<Nic>,
    version: Version,
    table: &'static ffi::Common,
    /// For each NIC, the plugin's number and the kinds of memory that it takes.
    devices: Vec<(c_int, c_int)>,
    traffic_class: c_int,
}

// SAFETY: a plugin may be called from any thread, as long as each connection has one at a time.
unsafe impl Send for Plugin {}
// SAFETY: as above.
unsafe impl Sync for Plugin {}

impl Plugin {
    /// Loads the plugin that `wish` names, as a file or by its suffix, or else the default one.
    /// Unless `name` is its own, it is not started.
    pub(crate) fn load(
        wish: Option<&str>,
        name: Option<&str>,
        communicator: u64,
        traffic_class: Option<u8>,
    ) -> Result<Self> {
        let (file, library) = open(wish).map_err(Error::Unavailable)?;
        let traffic_class = traffic_class.map_or(-1, c_int::from);
        // SAFETY: whoever installs a plugin vouches that it keeps to the interface.
        unsafe { Self::start(library, name, communicator, traffic_class) }
            .map_err(|reason| Error::Unavailable(format!("{file}: {reason}")))
    }

    /// # Safety
    /// The library keeps to the interface.
    unsafe fn start(
        library: Library,
        wanted: Option<&str>,
        communicator: u64,
        traffic_class: c_int,
    ) -> Result<Self, String> {
        // Its threads and exit handlers may run at any time, so it is never unloaded.
        let library = mem::ManuallyDrop::new(library);
        // SAFETY: the symbols are tables of these types, and the arguments are what `init` takes.
        unsafe {
            let symbol = |name: &str| Some(*library.get::<*const ffi::Common>(name).ok()?);
            let newer = symbol("ncclNetPlugin_v11");
            let address = (newer.or_else(|| symbol("ncclNetPlugin_v10")))
                .ok_or("it exports neither ncclNetPlugin_v11 nor ncclNetPlugin_v10")?;
            let name = text((*address).name).unwrap_or_default();
            if wanted.is_some_and(|wanted| !wanted.eq_ignore_ascii_case(&name)) {
                return Err(format!("its name is {name}"));
            }
            // Versions 10 start once a process, and no two starts may overlap.
            static STARTED: Mutex<BTreeMap<usize, Result<(), String>>> =
                Mutex::new(BTreeMap::new());
            let mut started = STARTED.lock().unwrap_or_else(PoisonError::into_inner);
            let version = if newer.is_some() {
                let (v11, mut context) = (&*address.cast::<ffi::V11>(), ptr::null_mut());
                let (init, config) = (v11.table.init, &mut ffi::Config { traffic_class });
                call("init", || init(&mut context, communicator, config, logger, no_profiler))?;
                Version::V11(v11, context)
            } else {
                let v10 = &*address.cast::<ffi::V10>();
                let start = || call("init", || (v10.init)(logger, no_profiler));
                started.entry(address as usize).or_insert_with(start).clone()?;
                Version::V10(v10)
            };
            let (table, nics, devices) = (&*address, Vec::new(), Vec::new());
            let mut plugin = Self { name, nics, version, table, devices, traffic_class };
            plugin.list_devices()?;
            Ok(plugin)
        }
    }

    fn list_devices(&mut self) -> Result<(), String> {
        let mut count = 0;
        // SAFETY: the plugin has started, and fills what it is given. Zeroes are valid properties.
        unsafe {
            call("devices", || (self.table.devices)(&mut count))?;
            for device in 0..count {
                let mut found: ffi::Properties = mem::zeroed();
                call("getProperties", || (self.table.properties)(device, &mut found))?;
                if found.device_type == 0 && found.memory_kinds & ffi::HOST != 0 {
                    self.devices.push((device, found.memory_kinds));
                    self.nics.push(Nic {
                        name: text(found.name).unwrap_or_default(),
                        port: found.port.try_into().unwrap_or(1),
                        path: text(found.pci_path).map(Into::into),
                        speed: found.speed.try_into().ok().filter(|&speed| speed > 0),
                        may_reach_gpus: found.memory_kinds & (ffi::GPU | ffi::DMA_BUF) != 0,
                    });
                }
            }
        }
        if self.nics.is_empty() { Err("it has no usable device".to_owned()) } else { Ok(()) }
    }
}

impl Drop for Plugin {
    fn drop(&mut self) {
        if let Version::V11(ffi::V11 { finalize: Some(finalize), .. }, context) = self.version {
            // SAFETY: every queue holds the plugin, so none is left.
            unsafe { finalize(context) };
        }
    }
}

impl Fabric for Arc<Plugin> {
    fn open(&self, nic: usize, half: Half, channel: u32) -> LinkResult<Box<dyn Queue>> {
        Ok(Box::new(queue::Queue::new(self.clone(), nic, half, channel)?))
    }
}

fn open(wish: Option<&str>) -> Result<(String, Library), String> {
    let files = match wish {
        None => PREFIXES.map(|prefix| format!("{prefix}.so")).to_vec(),
        Some(path) if path.contains('/') => vec![path.to_owned()],
        Some(word) => [word.to_owned()]
            .into_iter()
            .chain(PREFIXES.map(|it| format!("{it}-{word}.so")))
            .collect(),
    };
    let mut reasons = Vec::new();
    for file in files {
        // SAFETY: whoever installs a plugin vouches for its initialisers.
        match unsafe { Library::open(Some(&file), RTLD_NOW | RTLD_LOCAL) } {
            Ok(library) => return Ok((file, library)),
            Err(error) => reasons.push(root_cause(&error)),
        }
    }
    Err(reasons.join(", "))
}

/// # Safety
/// `pointer` is null or a C string.
unsafe fn text(pointer: *const c_char) -> Option<String> {
    // SAFETY: the caller's contract.
    (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into_owned())
}

extern "C" fn no_profiler(_: *mut Object, _: c_int, _: Object, _: i64, _: Object) -> Status {
    0
}

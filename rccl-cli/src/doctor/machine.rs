//! Gathers the facts. What cannot be learned is a fact too, so nothing here fails.

use std::collections::BTreeMap;
use std::{env, fs};

use rccl::settings;
use rccl::{Backend, Device};
use rccl_device::gpu::Runtime;
use rccl_kernels::{IMAGES, Image};
use rustix::fs::{Access, access};
use rustix::process::{Resource, getrlimit};
use serde::Serialize;

/// How the variables of the vendors' runtimes start.
const RUNTIME_VARIABLES: [&str; 7] =
    ["HIP_", "HSA_", "ROCR_", "GPU_MAX_", "CUDA_VISIBLE_", "CUDA_DEVICE_", "CUDA_MPS_"];

#[derive(Serialize)]
pub(super) struct Machine {
    pub(super) library: &'static str,
    pub(super) kernels: Vec<&'static str>,
    pub(super) system: String,
    /// What a communicator would run on.
    pub(super) backend: Option<String>,
    pub(super) runtimes: Vec<GpuRuntime>,
    pub(super) limits: BTreeMap<&'static str, String>,
    /// Those that may carry data, best first.
    pub(super) interfaces: Vec<String>,
    pub(super) rdma_devices: Vec<String>,
    pub(super) settings: BTreeMap<String, String>,
    /// What keeps any communicator from being made.
    pub(super) problems: Vec<String>,
}

#[derive(Serialize)]
pub(super) struct GpuRuntime {
    pub(super) backend: String,
    pub(super) release: Option<String>,
    pub(super) driver: Option<i32>,
    pub(super) devices: Vec<Gpu>,
    /// Why it cannot be used.
    pub(super) error: Option<String>,
}

#[derive(Serialize)]
pub(super) struct Gpu {
    pub(super) name: String,
    pub(super) architecture: String,
    pub(super) bus_id: String,
    pub(super) compute_units: usize,
    pub(super) fp8: String,
    pub(super) has_kernels: bool,
    /// The devices that it has no peer access to, by the reason.
    pub(super) cannot_reach: BTreeMap<String, Vec<u32>>,
}

impl Machine {
    pub(super) fn examine() -> Self {
        let mut problems = Vec::new();
        let backend = Device::default_backend().and_then(|it| Device::count(it).map(|_| it));
        let backend = backend.map_err(|error| problems.push(error.to_string())).ok();
        let settings = variables();
        let mut options = rccl_bootstrap::Options::default();
        options.socket_ifname = settings.get("NCCL_SOCKET_IFNAME").cloned();
        let interfaces =
            options.data_interfaces().map_err(|error| problems.push(error.to_string()));
        let system = rustix::system::uname();
        let system = [system.sysname(), system.release(), system.machine()];
        Self {
            library: rccl::IMPLEMENTATION,
            kernels: IMAGES.iter().map(|image| image.name).collect(),
            system: system.map(|word| word.to_string_lossy()).join(" "),
            backend: backend.map(|backend| backend.to_string()),
            runtimes: [Backend::Hip, Backend::Cuda].map(GpuRuntime::examine).into(),
            limits: limits(),
            interfaces: interfaces
                .into_iter()
                .flatten()
                .map(|(name, ip)| format!("{name} ({ip})"))
                .collect(),
            rdma_devices: names_in("/sys/class/infiniband"),
            settings,
            problems,
        }
    }

    pub(super) fn gpu_count(&self) -> usize {
        let in_use = self.runtimes.iter().find(|it| self.backend.as_ref() == Some(&it.backend));
        in_use.map_or(0, |runtime| runtime.devices.len())
    }
}

impl GpuRuntime {
    fn examine(backend: Backend) -> Self {
        let name = backend.to_string();
        let mut found =
            Self { backend: name, release: None, driver: None, devices: Vec::new(), error: None };
        found.error = found.fill(backend).err().map(|error| error.to_string());
        found
    }

    fn fill(&mut self, backend: Backend) -> rccl_device::Result<()> {
        let runtime = Runtime::open(backend)?;
        self.release = Some(runtime.version()?);
        self.driver = Some(runtime.driver_version()?);
        let devices = (0..runtime.device_count()).map(|index| runtime.describe(index));
        let devices = devices.collect::<Result<Vec<_>, _>>()?;
        for device in &devices {
            let mut cannot_reach = BTreeMap::<_, Vec<_>>::new();
            for peer in devices.iter().filter(|peer| peer.index != device.index) {
                if let Some(why) = runtime.obstacle(device.index, &peer.bus_id)? {
                    cannot_reach.entry(why).or_default().push(peer.index);
                }
            }
            self.devices.push(Gpu {
                name: device.name.clone(),
                architecture: device.architecture.clone(),
                bus_id: device.bus_id.clone(),
                compute_units: device.compute_units,
                fp8: format!("{:?}", device.fp8).to_uppercase(),
                has_kernels: Image::find(&device.architecture).is_some(),
                cannot_reach,
            });
        }
        Ok(())
    }
}

/// The library's settings, whose secrets it hides, and the runtimes'.
fn variables() -> BTreeMap<String, String> {
    let ours = settings::list().into_iter().filter_map(|it| Some((it.name, it.value?)));
    let all = env::vars_os()
        .map(|(name, value)| (name.display().to_string(), value.display().to_string()));
    let theirs = all.filter(|(name, _)| RUNTIME_VARIABLES.iter().any(|it| name.starts_with(it)));
    theirs.chain(ours).collect()
}

fn limits() -> BTreeMap<&'static str, String> {
    let limit = |resource, unit: u64| match getrlimit(resource).current {
        Some(limit) => (limit / unit).to_string(),
        None => "unlimited".to_owned(),
    };
    let mut limits = BTreeMap::from([
        ("open files", limit(Resource::Nofile, 1)),
        ("locked memory (KiB)", limit(Resource::Memlock, 1024)),
    ]);
    for (name, path) in [
        ("vm.max_map_count", "/proc/sys/vm/max_map_count"),
        ("kernel.yama.ptrace_scope", "/proc/sys/kernel/yama/ptrace_scope"),
        ("kernel.numa_balancing", "/proc/sys/kernel/numa_balancing"),
    ] {
        limits.extend(fs::read_to_string(path).map(|text| (name, text.trim().to_owned())));
    }
    // The usual reason for which HIP finds no device.
    let driver = access("/dev/kfd", Access::READ_OK | Access::WRITE_OK);
    limits.insert("/dev/kfd", driver.map_or_else(|error| error.to_string(), |()| "usable".into()));
    limits
}

fn names_in(folder: &str) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names = Vec::from_iter(entries.map(|entry| entry.file_name().display().to_string()));
    names.sort();
    names
}

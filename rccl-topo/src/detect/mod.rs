//! Describing the running machine.

mod kfd;
mod merge;
mod nvml;
mod sysfs;

use std::path::{Path, PathBuf};

use tracing::{info, warn};

use self::sysfs::Sysfs;
use crate::xml::Element;
use crate::{BusId, Description, Dialect, Error};

/// Where NVIDIA's hypervisor service leaves a partial file for its guests.
const VIRTUAL_TOPOLOGY: &str = "var/run/nvidia-topologyd/virtualTopology.xml";

/// The devices of this host that a communicator uses. Either list may be empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Job {
    /// One for each rank; several may have the same bus id.
    pub gpus: Vec<JobGpu>,
    /// The network devices.
    pub ports: Vec<JobPort>,
}

/// A rank's GPU, as its runtime knows it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct JobGpu {
    /// The rank.
    pub rank: usize,
    /// The device's index on this host.
    pub dev: usize,
    /// Its address.
    pub bus_id: BusId,
    /// Such as `gfx942:sramecc+` or `sm_90`.
    pub arch: String,
    /// Whether it can do GPU-direct RDMA; true at first.
    pub gdr: bool,
}

impl JobGpu {
    /// A GPU that can do GPU-direct RDMA.
    pub fn new(rank: usize, dev: usize, bus_id: BusId, arch: &str) -> Self {
        Self { rank, dev, bus_id, arch: arch.into(), gdr: true }
    }

    fn is_nvidia(&self) -> bool {
        self.arch.starts_with("sm_")
    }
}

/// A network device, as its transport knows it. What is `None` is looked up by name.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct JobPort {
    /// The transport's number for it.
    pub dev: usize,
    /// An interface such as `eth0`, or an RDMA device such as `mlx5_0`.
    pub name: String,
    /// Which port of an RDMA device; 1 at first.
    pub port: u8,
    /// Its address.
    pub bus_id: Option<BusId>,
    /// Its speed in Mbit/s.
    pub speed: Option<u32>,
    /// Whether it can do GPU-direct RDMA; false at first.
    pub gdr: bool,
}

impl JobPort {
    /// A device that is known by its name alone.
    pub fn new(dev: usize, name: &str) -> Self {
        Self { dev, name: name.into(), port: 1, bus_id: None, speed: None, gdr: false }
    }
}

/// What a GPU's driver says.
struct DriverGpu {
    bus_id: BusId,
    arch: String,
    /// AMD's compute units.
    units: Option<u64>,
    /// The PCIe generation and lanes, for where sysfs hides them.
    pcie: Option<(u32, u32)>,
    /// Its `xgmi`, `nvlink` and `c2c` elements.
    links: Vec<Element>,
}

/// Looks at a machine through sysfs, AMD's KFD and NVIDIA's NVML.
///
/// It never fails for lack of them. A device that sysfs does not show, as in many virtual machines
/// and containers, is hung directly under a CPU, with a link of 12 GB/s.
#[derive(Clone, Debug)]
pub struct Detector {
    sysfs: Sysfs,
    nvml: PathBuf,
}

impl Default for Detector {
    /// The running machine.
    fn default() -> Self {
        Self { sysfs: Sysfs { root: "/".into() }, nvml: nvml::LIBRARY.into() }
    }
}

impl Detector {
    /// A machine whose `sys` and `proc` are in this folder, and whose NVML is in its `usr/lib`.
    ///
    /// That library is loaded and run, so the folder must be one that you trust.
    pub fn under(root: impl AsRef<Path>) -> Self {
        let root = root.as_ref();
        Self { sysfs: Sysfs { root: root.into() }, nvml: root.join("usr/lib").join(nvml::LIBRARY) }
    }

    /// A job with a rank on every GPU, which uses the active RDMA ports or else the interfaces.
    pub fn whole_machine(&self) -> Job {
        let mut found = kfd::gpus(&self.sysfs, None);
        if found.is_empty() {
            found = nvml::gpus(&self.nvml, &self.sysfs, |_| true);
        }
        let gpu =
            |(index, gpu): (usize, &DriverGpu)| JobGpu::new(index, index, gpu.bus_id, &gpu.arch);
        Job { gpus: found.iter().enumerate().map(gpu).collect(), ports: self.ports() }
    }

    /// The active RDMA ports, or else the interfaces that are up.
    pub fn ports(&self) -> Vec<JobPort> {
        self.sysfs.ports()
    }

    /// Describes the part of the machine that a job uses.
    ///
    /// `file` is `NCCL_TOPO_FILE`. Where it places a device or gives a value, it wins, and the rest
    /// is detected. A file that cannot be read, or names none of the job's devices, is only a
    /// warning in the log. One that is faulty is an error.
    pub fn describe(&self, job: &Job, file: Option<&Path>) -> Result<Description, Error> {
        let mut job = job.clone();
        for port in &mut job.ports {
            port.bus_id = port.bus_id.or_else(|| self.sysfs.port_bus_id(&port.name));
        }
        let nvidia = job.gpus.iter().any(JobGpu::is_nvidia);
        let fallback = self.sysfs.root.join(VIRTUAL_TOPOLOGY);
        let file = file.or_else(|| (nvidia && fallback.exists()).then_some(&fallback));
        let empty = Description::empty(if nvidia { Dialect::Nccl } else { Dialect::Rccl });
        let mut description = match file.map(Description::load) {
            None => empty,
            Some(Ok(file)) if file.mentions(&job) => {
                info!(target: "GRAPH", "using the topology in {}", file.origin);
                file
            }
            Some(Ok(Description { origin, .. })) => {
                warn!(target: "GRAPH", "{origin} is unused: it names no GPU or NIC of this job");
                empty
            }
            Some(Err(error @ Error::Read { .. })) => {
                warn!(target: "GRAPH", "{error}; detecting the topology without it");
                empty
            }
            Some(Err(error)) => return Err(error),
        };
        merge::complete(&mut description.system, &job, &self.ask_driver(&job, nvidia), &self.sysfs);
        Ok(description)
    }

    fn ask_driver(&self, job: &Job, nvidia: bool) -> Vec<DriverGpu> {
        let used: Vec<_> = job.gpus.iter().map(|gpu| gpu.bus_id).collect();
        // NVML is slow to start, and a lone GPU has no link worth asking for but Grace's C2C.
        let may_have_links = used.iter().any(|id| *id != used[0]) || cfg!(target_arch = "aarch64");
        match (used.is_empty(), nvidia) {
            (false, false) => kfd::gpus(&self.sysfs, Some(&used)),
            (false, true) if may_have_links => {
                nvml::gpus(&self.nvml, &self.sysfs, |id| used.contains(&id))
            }
            _ => Vec::new(),
        }
    }
}

impl Description {
    /// Whether it places any of a job's devices.
    pub fn mentions(&self, job: &Job) -> bool {
        let is_used = |element: &Element| {
            job.gpus.iter().any(|gpu| merge::is_pci(element, gpu.bus_id))
                || job.ports.iter().any(|port| merge::is_net(element, port))
                || job
                    .ports
                    .iter()
                    .filter_map(|port| port.bus_id)
                    .any(|id| merge::is_pci(element, id))
        };
        self.system.find(&is_used).is_some()
    }
}

//! The links of a GPU machine, and what a collective library decides from them.
//!
//! A [`Description`] is a machine in the XML of RCCL or NCCL. It comes from a file, or from a
//! [`Detector`], which looks at the running system and completes a cloud vendor's partial file.
//! A [`Topology`] is its graph under given [`Settings`]: it knows the path between any two devices,
//! who may use P2P and GPU-direct RDMA, which NIC serves a rank, and the rings that fill the links.
//!
//! Nothing here needs a GPU or reads the environment.
//!
//! ```
//! use rccl_topo::{Description, PathType, Settings, Shape, Topology};
//!
//! let machine: Description = r#"
//!     <system version="2">
//!       <cpu numaid="0" arch="x86_64" vendor="AuthenticAMD" familyid="175" modelid="1">
//!         <pci busid="0000:10:00.0" class="0x120000" link_speed="32 GT/s" link_width="16">
//!           <gpu dev="0" rank="0" gcn="gfx942" gdr="1">
//!             <xgmi target="0000:20:00.0" count="1" tclass="0x120000"/>
//!           </gpu>
//!         </pci>
//!         <pci busid="0000:20:00.0" class="0x120000" link_speed="32 GT/s" link_width="16">
//!           <gpu dev="1" rank="1" gcn="gfx942" gdr="1">
//!             <xgmi target="0000:10:00.0" count="1" tclass="0x120000"/>
//!           </gpu>
//!         </pci>
//!         <nic><net name="eth0" dev="0" speed="100000"/></nic>
//!       </cpu>
//!     </system>"#
//!     .parse()?;
//! let topology = Topology::new(&machine, &Settings::default())?;
//! let (first, second) = (topology.gpu(0).unwrap(), topology.gpu(1).unwrap());
//!
//! assert_eq!(topology.shape(), Shape::FullMesh);
//! assert_eq!(topology.gpu_path(first, second).kind, PathType::Nvl);
//! assert_eq!(topology.p2p(first, second).why, "XGMI is within the default level, SYS");
//! assert_eq!(topology.nic(first, 0).unwrap().name, "eth0");
//! assert_eq!(topology.rings()[0].bw, 48.0);
//! # Ok::<(), rccl_topo::Error>(())
//! ```
//!
//! A communicator describes its own part of the running machine:
//!
//! ```
//! use rccl_topo::{Detector, Job, JobGpu, JobPort, Settings, Topology};
//!
//! let mut settings = Settings::default();
//! settings.set("NCCL_NETDEVS_POLICY", "MAX:2")?;
//! let mut job = Job::default();
//! job.gpus.push(JobGpu::new(0, 0, "0000:c1:00.0".parse()?, "gfx942"));
//! job.ports.push(JobPort::new(0, "eth0"));
//!
//! let machine = Detector::default().describe(&job, settings.topo_file.as_deref())?;
//! let topology = Topology::new(&machine, &settings)?;
//! assert_eq!(topology.gpus().len(), 1);
//! # Ok::<(), rccl_topo::Error>(())
//! ```
//!
//! Bandwidths are GB/s in one direction.

mod access;
mod advice;
mod bus_id;
mod detect;
mod error;
mod graph;
mod nics;
mod paths;
mod rings;
mod settings;
mod topology;
mod xml;

pub use access::{Decision, Direction};
pub use bus_id::BusId;
pub use detect::{Detector, Job, JobGpu, JobPort};
pub use error::Error;
pub use graph::{Cpu, CpuVendor, Gpu, Link, LinkKind, Node, NodeKind, Pcie, Port, Vacancy};
pub use nics::Route;
pub use paths::{Path, PathType};
pub use rings::Ring;
pub use settings::{CrossNic, NetdevsPolicy, PxnLevel, Settings};
pub use topology::{Shape, Topology};
pub use xml::{Description, Dialect};

//! The GPU kernels, their argument layouts, and the SIMD reductions of the host.
//!
//! The kernels are one HIP C++ source in `hip/`, which the build script compiles for AMD and NVIDIA
//! when it finds a clang. These are its kinds:
//!
//! | Kernel | Arguments | Runs |
//! |---|---|---|
//! | `rccl_packets_TYPE` | [`layout::PacketArgs`] | small collectives, with the flag in the data |
//! | `rccl_fused_TYPE` | [`layout::FusedArgs`] | several of them at once |
//! | `rccl_plan_TYPE` | [`layout::PlanArgs`] | any plan |
//! | `rccl_transfers` | [`layout::TransferArgs`] | a group's sends and receives |
//! | `rccl_upload` | [`layout::UploadArgs`] | before it, if the group is long |
//! | `rccl_linked_plan` | [`layout::LinkedArgs`] | any plan for several teams |
//! | `rccl_linked_transfers` | [`layout::LinkedTransferArgs`] | sends and receives, some of them with other teams |

pub mod host;
mod images;
pub mod layout;
mod signedness;

pub use images::{IMAGES, Image};
pub use signedness::{reduction_code, unsigned};

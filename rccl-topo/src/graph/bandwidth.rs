//! What each kind of link carries, as RCCL and NCCL rate it.

use super::{Cpu, CpuVendor, LOCAL_BW};

/// The GT/s of PCIe 1 to 6.
pub(crate) const PCIE_SPEEDS: [&str; 6] = ["2.5", "5.0", "8.0", "16.0", "32.0", "64.0"];

/// Knows the spellings that RCCL and NCCL know, and no others, so that a file rates the same here.
pub(super) fn pcie_generation(link_speed: &str) -> Option<u8> {
    const BEFORE_LINUX_5_7: [&str; 5] = ["2.5", "5", "8", "16", "32"];
    let (number, unit) = link_speed.split_once(' ')?;
    let among = |speeds: &[&str], prefix| {
        speeds.iter().position(|&speed| speed == number && unit.starts_with(prefix))
    };
    let index = among(&BEFORE_LINUX_5_7, "GT/s").or_else(|| among(&PCIE_SPEEDS, "GT/s PCIe"))?;
    Some(index as u8 + 1)
}

pub(super) fn pcie(generation: Option<u8>, width: Option<u8>) -> f64 {
    let per_16_lanes = 3 << (generation.unwrap_or(3) - 1);
    f64::from(per_16_lanes) * f64::from(width.unwrap_or(16)) / 16.0
}

pub(super) fn xgmi(arch: &str) -> f64 {
    match arch {
        "gfx90a" => 36.0,
        "gfx1250" => 64.0,
        _ if arch.starts_with("gfx94") || arch.starts_with("gfx95") => 48.0,
        _ => 24.0,
    }
}

pub(super) fn nvlink(sm: u32) -> f64 {
    match sm {
        60..70 => 18.0,
        86 => 12.0,
        90..100 => 20.6,
        100.. => 40.1,
        _ => 20.0,
    }
}

pub(super) fn between_cpus(cpu: Cpu) -> f64 {
    match (cpu.vendor, cpu.family, cpu.model) {
        (CpuVendor::Intel, 6, 0xCF..) => 40.0,
        (CpuVendor::Intel, 6, 0x8F..) => 22.0,
        (CpuVendor::Intel, 6, 0x55..) => 10.0,
        (CpuVendor::Zhaoxin, 7, 0x5B) => 9.0,
        (CpuVendor::Intel | CpuVendor::Zhaoxin | CpuVendor::Arm, ..) => 6.0,
        (CpuVendor::Amd, ..) => 16.0,
        (CpuVendor::Power, ..) => 32.0,
        (CpuVendor::Unknown, ..) => LOCAL_BW,
    }
}

//! The report, for people.

use std::borrow::Borrow;
use std::io::{Result, Write};

use super::machine::{Gpu, GpuRuntime, Machine};
use super::self_test::Trial;

pub(super) fn write_machine(out: &mut impl Write, machine: &Machine) -> Result<()> {
    writeln!(out, "{} on {}", machine.library, machine.system)?;
    writeln!(out, "  kernels: {}", list(&machine.kernels))?;
    writeln!(out, "  back end: {}", machine.backend.as_deref().unwrap_or("none"))?;
    machine.runtimes.iter().try_for_each(|runtime| write_runtime(out, runtime))?;
    writeln!(out, "\nLimits")?;
    machine.limits.iter().try_for_each(|(name, value)| writeln!(out, "  {name}: {value}"))?;
    writeln!(out, "\nNetwork")?;
    writeln!(out, "  interfaces: {}", list(&machine.interfaces))?;
    writeln!(out, "  RDMA devices: {}", list(&machine.rdma_devices))?;
    writeln!(out, "\nSettings{}", if machine.settings.is_empty() { ": none" } else { "" })?;
    machine.settings.iter().try_for_each(|(name, value)| writeln!(out, "  {name}={value}"))?;
    machine.problems.iter().try_for_each(|problem| writeln!(out, "\nFAILED: {problem}"))
}

fn write_runtime(out: &mut impl Write, runtime: &GpuRuntime) -> Result<()> {
    write!(out, "\n{}", runtime.backend.to_uppercase())?;
    match runtime.release.as_ref().zip(runtime.driver) {
        Some((release, driver)) => writeln!(out, ": {release}, driver {driver}")?,
        None => writeln!(out)?,
    }
    for (index, gpu) in runtime.devices.iter().enumerate() {
        let Gpu { name, architecture, bus_id, compute_units, fp8, .. } = gpu;
        writeln!(
            out,
            "  {index}: {name}, {architecture}, {bus_id}, {compute_units} compute units, {fp8} fp8"
        )?;
        if !gpu.has_kernels {
            writeln!(out, "     this build has no kernels for it")?;
        }
        for (why, peers) in &gpu.cannot_reach {
            writeln!(out, "     no peer access to {peers:?}: {why}")?;
        }
    }
    if runtime.devices.len() > 1 && runtime.devices.iter().all(|gpu| gpu.cannot_reach.is_empty()) {
        writeln!(out, "  all have peer access to each other")?;
    }
    runtime.error.iter().try_for_each(|error| writeln!(out, "  {error}"))
}

pub(super) fn write_trial(out: &mut impl Write, trial: &Trial, is_first: bool) -> Result<()> {
    if is_first {
        writeln!(out, "\nSelf-test, with {} processes", trial.ranks)?;
    }
    let transport = trial.transport.as_ref().map_or(String::new(), |name| format!(" ({name})"));
    let verdict = if trial.problems.is_empty() { "passed" } else { "FAILED" };
    writeln!(out, "  over {}{transport}: {verdict}", trial.route)?;
    trial.problems.iter().chain(&trial.log).try_for_each(|line| writeln!(out, "    {line}"))
}

fn list(items: &[impl Borrow<str>]) -> String {
    if items.is_empty() { "none".to_owned() } else { items.join(", ") }
}

//! Rings through all GPUs that together fill the links.
//!
//! All rings have one speed, so data is split evenly among them. For each speed worth trying,
//! [`Packer`] fits as many rings as it can, and the largest total wins.

mod packer;

use std::collections::BTreeSet;

use packer::{Packer, Step};

use crate::graph::LOCAL_BW;
use crate::{CpuVendor, Gpu, LinkKind, Path, PathType, Topology};

/// More rings than this gain too little for the channels that they take.
const MAX_RINGS: u64 = 64;

/// The search counts in these parts of a GB/s, so that its sums are exact.
const UNITS: f64 = 1e6;

/// A cycle through the GPUs.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Ring {
    /// The ranks in order, from the lowest; the last one sends to the first.
    pub order: Vec<usize>,
    /// What the ring carries while all the others run too.
    pub bw: f64,
}

impl Topology {
    /// Searches for rings through the first GPU and all that it reaches without the network.
    ///
    /// Together they ask no link for more than its bandwidth. The search takes milliseconds, and
    /// gives the same rings every time.
    pub fn rings(&self) -> Vec<Ring> {
        let mut devices = self.graph.devices();
        let Some(&first) = devices.first() else { return Vec::new() };
        devices.retain(|gpu| self.gpu_path(first, gpu).kind != PathType::Net);
        if devices.len() == 1 {
            return vec![self.ring(&devices, &[0], LOCAL_BW)];
        }
        // A step through a third GPU takes two links to do the work of one, so it is a last resort.
        let (speed, orders) = self
            .search(&devices, false)
            .or_else(|| self.search(&devices, true))
            .unwrap_or_default();
        let mut rings: Vec<_> =
            orders.iter().map(|order| self.ring(&devices, order, speed as f64 / UNITS)).collect();
        rings.sort_by(|a, b| a.order.cmp(&b.order));
        rings
    }

    fn search(&self, devices: &[&Gpu], nvb: bool) -> Option<(u64, Vec<Vec<usize>>)> {
        let capacity: Vec<_> =
            self.links().iter().map(|link| (link.bw * UNITS).round() as u64).collect();
        let steps_from = |from: &&Gpu| {
            let paths = devices.iter().map(|to| self.gpu_path(from, to)).enumerate();
            let usable = paths.filter(|(_, path)| match path.kind {
                PathType::Loc | PathType::Net => false,
                kind => nvb || kind != PathType::Nvb,
            });
            usable.map(|(to, path)| self.step(to, path)).collect()
        };
        let steps: Vec<Vec<Step>> = devices.iter().map(steps_from).collect();
        let ceiling = ceiling(&steps, &capacity);

        // The best speed divides some link evenly. Four GPUs need halves: their full mesh does not
        // split into three rings, but does into six.
        let widths = steps.iter().flatten().map(|step| step.width(&capacity));
        let speeds: BTreeSet<_> = widths.flat_map(|width| [width, width / 2]).collect();

        let (mut best, mut total) = (None, 0);
        for speed in speeds.into_iter().rev().filter(|&speed| speed > 0) {
            let most = (ceiling / speed).min(MAX_RINGS);
            if most * speed > total {
                let orders = Packer::new(&steps, &capacity, speed).pack(most as usize);
                if orders.len() as u64 * speed > total {
                    total = orders.len() as u64 * speed;
                    best = Some((speed, orders));
                }
            }
        }
        // A ring that crosses one link more than twice needs a speed that was not tried.
        best.or_else(|| {
            let slowest = steps.iter().flatten().map(|step| step.width(&capacity)).min()?;
            let speed = slowest / steps.len() as u64;
            let orders = Packer::new(&steps, &capacity, speed).pack(1);
            (!orders.is_empty()).then_some((speed, orders))
        })
    }

    fn step(&self, to: usize, path: &Path) -> Step {
        // An Intel root complex cuts P2P traffic into small packets, whose headers take a fifth more.
        let wasteful = path.kind == PathType::Phb && self.graph.cpu().vendor == CpuVendor::Intel;
        let load = |&link: &usize| {
            (link, if wasteful && self.links()[link].kind == LinkKind::Pcie { 120 } else { 100 })
        };
        Step { to, kind: path.kind, loads: path.links.iter().map(load).collect() }
    }

    /// Ranks that share a device follow each other.
    fn ring(&self, devices: &[&Gpu], order: &[usize], bw: f64) -> Ring {
        let ranks_on = |&device: &usize| {
            self.gpus()
                .iter()
                .filter(move |gpu| gpu.node == devices[device].node)
                .map(|gpu| gpu.rank)
        };
        let mut order: Vec<_> = order.iter().flat_map(ranks_on).collect();
        let lowest = (0..order.len()).min_by_key(|&position| order[position]).unwrap_or(0);
        order.rotate_left(lowest);
        Ring { order, bw }
    }
}

/// A bound on the total, which lets the search stop early.
///
/// Every ring leaves every group of GPUs, so the total is at most what some set of links carries
/// that all steps out of a group must use. The groups tried are those that better paths hold together.
fn ceiling(steps: &[Vec<Step>], capacity: &[u64]) -> u64 {
    let mut bound = u64::MAX;
    for level in [PathType::Loc, PathType::Nvb, PathType::Pxb, PathType::Phb] {
        let mut group_of = vec![None; steps.len()];
        for seed in 0..steps.len() {
            if group_of[seed].is_some() {
                continue;
            }
            group_of[seed] = Some(seed);
            let (mut pending, mut others) = (vec![seed], Vec::new());
            while let Some(member) = pending.pop() {
                for step in &steps[member] {
                    if step.kind > level || group_of[step.to].is_some() {
                        others.push(step);
                    } else {
                        group_of[step.to] = Some(seed);
                        pending.push(step.to);
                    }
                }
            }
            others.retain(|step| group_of[step.to] != Some(seed));
            if !others.is_empty() {
                bound = bound.min(cut(&others, capacity));
            }
        }
    }
    bound
}

/// What these steps can carry together: all must pass their first links, and their narrowest.
fn cut(steps: &[&Step], capacity: &[u64]) -> u64 {
    let first = steps.iter().map(|step| step.loads[0].0);
    let narrowest = steps.iter().filter_map(|step| {
        step.loads.iter().map(|&(link, _)| link).min_by_key(|&link| capacity[link])
    });
    let sum = |links: BTreeSet<usize>| {
        links.into_iter().map(|link| capacity[link]).fold(0, u64::saturating_add)
    };
    sum(first.collect()).min(sum(narrowest.collect()))
}

//! Rings through all GPUs that together fill the links.
//!
//! All rings have one speed, so data is split evenly among them. For each speed worth trying,
//! [`Packer`] fits as many rings as it can, and the largest total wins.

mod packer;

use std::collections::{BTreeMap, BTreeSet};

use packer::{Packer, Step};

use crate::graph::LOCAL_BW;
use crate::{CpuVendor, Gpu, LinkKind, Path, PathType, Topology};

/// More rings than this gain too little for the channels that they take.
const MAX_RINGS: u64 = 64;

/// Real machines have fewer speeds to try than this.
const MAX_SPEEDS: usize = 16;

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
        let capacity: Vec<_> = self
            .links()
            .iter()
            .map(|link| (link.bw.min(LOCAL_BW) * UNITS).round() as u64)
            .collect();
        let plain = self.plain_ring(&devices, &capacity);
        // A step through a third GPU takes two links to do the work of one, so it is a last resort.
        let mut searches = [false, true]
            .into_iter()
            .map(|nvb| search(&self.steps(&devices, nvb), &capacity, plain.speed));
        let best = searches.find(|found| found.total() >= plain.total().max(1)).unwrap_or(plain);

        let ring = |order: &Vec<_>| self.ring(&devices, order, best.speed as f64 / UNITS);
        let mut rings: Vec<_> = best.orders.iter().map(ring).collect();
        rings.sort_by(|a, b| a.order.cmp(&b.order));
        rings
    }

    /// The one to beat: a ring in the order of the description, as fast as its busiest link allows.
    fn plain_ring(&self, devices: &[&Gpu], capacity: &[u64]) -> Packing {
        let mut loads = BTreeMap::<usize, u64>::new();
        for (from, to) in devices.iter().zip(devices.iter().cycle().skip(1)) {
            let path = self.gpu_path(from, to);
            if path.kind == PathType::Net {
                return Packing::default();
            }
            for (link, load) in self.step(0, path).loads {
                *loads.entry(link).or_default() += load;
            }
        }
        let speed = loads.into_iter().map(|(link, load)| capacity[link] * 100 / load).min();
        Packing { speed: speed.unwrap_or(0), orders: vec![(0..devices.len()).collect()] }
    }

    /// For each device, the ways onward.
    fn steps(&self, devices: &[&Gpu], nvb: bool) -> Vec<Vec<Step>> {
        let steps_from = |from: &&Gpu| {
            let paths = devices.iter().map(|to| self.gpu_path(from, to)).enumerate();
            let usable = paths.filter(|(_, path)| match path.kind {
                PathType::Loc | PathType::Net => false,
                kind => nvb || kind != PathType::Nvb,
            });
            usable.map(|(to, path)| self.step(to, path)).collect()
        };
        devices.iter().map(steps_from).collect()
    }

    /// What a path's traffic takes of one of its links, in percent of its bytes.
    pub fn load_percent(&self, path: &Path, link: usize) -> u64 {
        // An Intel root complex cuts P2P traffic into small packets, whose headers add a fifth.
        let wasteful = path.kind == PathType::Phb && self.graph.cpu().vendor == CpuVendor::Intel;
        if wasteful && self.links()[link].kind == LinkKind::Pcie { 120 } else { 100 }
    }

    fn step(&self, to: usize, path: &Path) -> Step {
        let load = |&link: &usize| (link, self.load_percent(path, link));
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

/// Rings of one speed, each as positions in the list of devices.
#[derive(Default)]
struct Packing {
    speed: u64,
    orders: Vec<Vec<usize>>,
}

impl Packing {
    fn total(&self) -> u64 {
        self.speed * self.orders.len() as u64
    }
}

fn search(steps: &[Vec<Step>], capacity: &[u64], plain_speed: u64) -> Packing {
    // The best speed divides some link evenly. Four GPUs need halves: their full mesh does not
    // split into three rings, but does into six.
    let widths = steps.iter().flatten().map(|step| step.width(capacity));
    let speeds: BTreeSet<_> =
        widths.flat_map(|width| [width, width / 2]).chain([plain_speed]).collect();

    let ceiling = ceiling(steps, capacity);
    let widest = |onward: &Vec<Step>| onward.iter().map(|step| step.width(capacity)).max();
    let fastest = steps.iter().filter_map(widest).fold(ceiling, u64::min);
    let mut best = Packing::default();
    for &speed in speeds.range(1..=fastest).rev().take(MAX_SPEEDS) {
        let most = (ceiling / speed).min(MAX_RINGS);
        if most * speed > best.total() {
            let found =
                Packing { speed, orders: Packer::new(steps, capacity, speed).pack(most as usize) };
            if found.total() > best.total() {
                best = found;
            }
        }
    }
    best
}

/// A bound on the total, which lets the search stop early.
///
/// Every ring leaves every group of GPUs, so the total is at most what some set of links carries
/// that all steps out of a group must use. The groups tried are held together by better paths.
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
    let sum = |links: BTreeSet<usize>| links.into_iter().map(|link| capacity[link]).sum::<u64>();
    sum(first.collect()).min(sum(narrowest.collect()))
}

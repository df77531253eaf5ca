//! Which port carries a rank's traffic, and which GPU drives it.

use crate::{CrossNic, Dialect, Direction, Gpu, Path, PathType, Port, PxnLevel, Topology};

/// How a rank reaches a peer on another host.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Route<'a> {
    /// The port that carries the data.
    pub port: &'a Port,
    /// The GPU that does the network I/O: the rank's own, or a neighbour.
    pub proxy: &'a Gpu,
}

/// GPUs and ports are given by their indices.
#[derive(Clone, Debug, Default)]
pub(crate) struct NicChoice {
    /// For each port, the GPUs that are nearest to it.
    sharers: Vec<Vec<usize>>,
    /// For each GPU, its ports for channels 0, 1, ... up to where they repeat.
    cycles: Vec<Vec<usize>>,
    /// For each port, the nearest GPU that uses it on the lowest channel.
    owners: Vec<Option<usize>>,
}

impl Topology {
    /// A GPU's pool: the ports that it reaches with the most bandwidth, and then the best type.
    pub fn nic_pool(&self, gpu: &Gpu) -> Vec<&Port> {
        self.nearest_ports(gpu).into_iter().map(|port| &self.ports()[port]).collect()
    }

    /// The GPUs that are nearest to a port, by the same measure.
    pub fn sharers(&self, port: &Port) -> Vec<&Gpu> {
        self.choice.sharers[port.index].iter().map(|&gpu| &self.gpus()[gpu]).collect()
    }

    /// A GPU's ports for channels 0, 1, ... up to where they repeat.
    pub fn nic_cycle(&self, gpu: &Gpu) -> Vec<&Port> {
        self.choice.cycles[gpu.index].iter().map(|&port| &self.ports()[port]).collect()
    }

    /// A GPU's port for a channel, unless its host has no port.
    pub fn nic(&self, gpu: &Gpu, channel: usize) -> Option<&Port> {
        let cycle = &self.choice.cycles[gpu.index];
        Some(&self.ports()[cycle[channel.checked_rem(cycle.len())?]])
    }

    /// The port and the proxy for a channel to a remote peer, whose GPU is `peer_dev` on its host.
    ///
    /// Hosts are taken to be alike, so the local GPU of that number shows the peer's rail.
    pub fn route<'a>(&'a self, gpu: &'a Gpu, channel: usize, peer_dev: usize) -> Option<Route<'a>> {
        let own = Route { port: self.nic(gpu, channel)?, proxy: gpu };
        let is_twin = |g: &&Gpu| g.dev == peer_dev && self.graph.same_host(g.node, gpu.node);
        let twin = self.gpus().iter().find(is_twin);
        let Some(port) = twin.and_then(|twin| self.nic(twin, channel)) else { return Some(own) };
        let proxy = match self.settings.pxn_level {
            _ if !self.pxn_enabled() => None,
            PxnLevel::Off => None,
            PxnLevel::WhenNeeded => (self.nic_path(gpu, port).kind <= PathType::Pxn)
                .then(|| self.relay(gpu, port).unwrap_or(gpu)),
            PxnLevel::Always => {
                self.able_owner(port).filter(|owner| self.are_neighbours(owner, gpu))
            }
        };
        Some(match proxy {
            Some(proxy) => Route { port, proxy },
            None if self.settings.cross_nic == CrossNic::Never => Route { port, proxy: gpu },
            None => own,
        })
    }

    /// The GPU in the middle of a PXN path.
    pub(crate) fn relay(&self, gpu: &Gpu, port: &Port) -> Option<&Gpu> {
        self.relayed.get(&(gpu.index, port.index)).map(|&(relay, _)| &self.gpus()[relay])
    }

    pub(crate) fn nearest_ports(&self, gpu: &Gpu) -> Vec<usize> {
        nearest(self.ports().iter().map(|port| self.nic_path(gpu, port)))
    }

    /// Owners are the relays of PXN paths, and those paths can in turn change a pool.
    pub(crate) fn choose_nics(&mut self) {
        let sharers = |port| nearest(self.own_nic_paths.iter().map(|paths| &paths[port]));
        self.choice.sharers = (0..self.ports().len()).map(sharers).collect();
        self.assign_ports();
        if self.pxn_enabled() {
            self.add_relays();
            self.assign_ports();
        }
    }

    fn assign_ports(&mut self) {
        self.choice.cycles = self.gpus().iter().map(|gpu| self.cycle(gpu)).collect();
        let NicChoice { sharers, cycles, owners } = &mut self.choice;
        let owner = |(port, sharers): (usize, &Vec<usize>)| {
            let channel = |gpu: usize| cycles[gpu].iter().position(|&used| used == port);
            sharers.iter().filter_map(|&gpu| Some((channel(gpu)?, gpu))).min().map(|(_, gpu)| gpu)
        };
        *owners = sharers.iter().enumerate().map(owner).collect();
    }

    fn cycle(&self, gpu: &Gpu) -> Vec<usize> {
        let pool = self.nearest_ports(gpu);
        let Some(&first) = pool.first() else { return pool };
        let (ports, sharers) = (pool.len(), self.choice.sharers[first].len());
        let width = self.settings.netdevs_policy.width(ports, sharers);
        let mut start = match self.dialect() {
            Dialect::Rccl => gpu.dev,
            Dialect::Nccl => gpu.dev % sharers,
        };
        // With the bits reversed, consecutive GPUs start far apart in the pool.
        if ports.is_power_of_two() {
            start = start.reverse_bits().unbounded_shr(usize::BITS - ports.ilog2());
        }
        (0..width).map(|channel| pool[(start + channel) % ports]).collect()
    }

    fn add_relays(&mut self) {
        let mut relayed = Vec::new();
        for port in self.ports() {
            let Some(owner) = self.able_owner(port) else { continue };
            let last_leg = self.nic_path(owner, port);
            if last_leg.kind == PathType::P2c
                && !self.settings.pxn_c2c.unwrap_or(self.dialect() == Dialect::Nccl)
            {
                continue;
            }
            for gpu in self.gpus().iter().filter(|gpu| gpu.gdr && gpu.node != owner.node) {
                let own = self.nic_path(gpu, port);
                if self.are_neighbours(owner, gpu)
                    && (last_leg.bw > own.bw || own.kind > PathType::Pxn)
                {
                    let path =
                        Path { kind: PathType::Pxn, ..self.gpu_path(gpu, owner).then(last_leg) };
                    relayed.push(((gpu.index, port.index), (owner.index, path)));
                }
            }
        }
        self.relayed.extend(relayed);
    }

    /// A port's owner, if that GPU reaches it well enough to work for others.
    fn able_owner(&self, port: &Port) -> Option<&Gpu> {
        let owner = &self.gpus()[self.choice.owners[port.index]?];
        let near = self.nic_path(owner, port).kind <= PathType::P2c;
        (near && self.gdr(owner, port, Direction::Receive).allowed).then_some(owner)
    }

    fn are_neighbours(&self, a: &Gpu, b: &Gpu) -> bool {
        self.gpu_path(a, b).kind <= PathType::Nvl && self.graph.same_host(a.node, b.node)
    }

    fn pxn_enabled(&self) -> bool {
        let ranks = self.settings.job_size;
        match (self.settings.pxn_disable, self.dialect(), self.gpus().first().map(|g| &*g.arch)) {
            (Some(disable), ..) => !disable,
            (None, Dialect::Nccl, _) => true,
            (None, Dialect::Rccl, Some("gfx942")) => ranks >= 64,
            (None, Dialect::Rccl, Some("gfx950")) => ranks >= 32,
            (None, Dialect::Rccl, _) => false,
        }
    }
}

/// The positions of the widest paths, and among those of the ones with the best type.
fn nearest<'a>(paths: impl Iterator<Item = &'a Path> + Clone) -> Vec<usize> {
    let on_host = paths.clone().filter(|path| path.kind != PathType::Net);
    let best = on_host.min_by(|a, b| b.bw.total_cmp(&a.bw).then(a.kind.cmp(&b.kind)));
    let ties = |path: &Path| best.is_some_and(|best| (best.bw, best.kind) == (path.bw, path.kind));
    paths.enumerate().filter(|(_, path)| ties(path)).map(|(position, _)| position).collect()
}

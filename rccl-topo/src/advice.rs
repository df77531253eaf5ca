//! What will be slow on a machine, in words.

use crate::{Direction, Gpu, NodeKind, PathType, Port, Topology};

/// A file with one mistake on every line needs no more than the first few named.
const MAX_ODDITIES: usize = 10;

impl Topology {
    /// What will be slow, and what the description says that was ignored. One sentence each.
    pub fn warnings(&self) -> Vec<String> {
        let oddities = &self.graph.oddities;
        let mut warnings: Vec<_> = oddities.iter().take(MAX_ODDITIES).cloned().collect();
        if oddities.len() > MAX_ODDITIES {
            warnings.push(format!("and {} more such lines", oddities.len() - MAX_ODDITIES));
        }
        let mut gpus: Vec<_> = self.gpus().iter().collect();
        gpus.sort_by_key(|gpu| gpu.rank);
        for check in [Self::narrow_gpu_link, Self::no_p2p, Self::far_nic] {
            let findings = gpus.iter().filter_map(|gpu| Some((gpu.rank, check(self, gpu)?)));
            warnings.extend(grouped("GPU", findings));
        }
        let findings = self.ports().iter().filter_map(|p| Some((p.dev, self.narrow_nic_link(p)?)));
        warnings.extend(grouped("NIC", findings));
        warnings
    }

    /// Whether a node's PCIe link holds back a device at or below it.
    ///
    /// That is a GPU with fewer than 16 lanes, a NIC whose link is slower than a port's wire, or a
    /// switch above a faster GPU with fewer than 16 lanes or a quarter of that GPU's bandwidth.
    pub fn is_narrow(&self, node: usize) -> bool {
        let Some(link) = self.nodes()[node].pcie else { return false };
        let few_lanes = link.width.is_some_and(|lanes| lanes < 16);
        match self.nodes()[node].kind {
            NodeKind::Gpu => few_lanes,
            // Links are rated a little under their raw speed: 24 GB/s does serve 200 Gb/s.
            NodeKind::Nic => {
                link.generation.is_some()
                    && self.ports().iter().any(|port| port.node == node && link.bw < 0.9 * port.bw)
            }
            NodeKind::Switch => {
                // A host one generation behind its GPUs is common, and no fault.
                let slack = if few_lanes { 2.0 } else { 4.0 };
                let starves = |gpu: &Gpu| {
                    self.nodes()[gpu.node].pcie.is_some_and(|own| link.bw * slack <= own.bw)
                        && self.graph.lineage(gpu.node).any(|above| above == node)
                };
                link.generation.is_some() && self.gpus().iter().any(starves)
            }
            _ => false,
        }
    }

    fn narrow_gpu_link(&self, gpu: &Gpu) -> Option<String> {
        let own = self.nodes()[gpu.node].pcie?;
        let narrow = self.graph.lineage(gpu.node).filter(|&node| self.is_narrow(node));
        let links = narrow.filter_map(|node| self.nodes()[node].pcie);
        let worst = links.min_by(|a, b| a.bw.total_cmp(&b.bw))?;
        Some(if worst.bw < own.bw {
            format!(
                "a narrow PCIe link above carries {} GB/s, where the GPU's own has {}",
                worst.bw, own.bw
            )
        } else {
            format!("the PCIe link is narrow: x{} where x16 is usual, {} GB/s", own.width?, own.bw)
        })
    }

    fn narrow_nic_link(&self, port: &Port) -> Option<String> {
        let link = self.nodes()[port.node].pcie.filter(|_| self.is_narrow(port.node))?;
        Some(format!("a narrow PCIe link carries {} GB/s of the wire's {}", link.bw, port.bw))
    }

    fn no_p2p(&self, gpu: &Gpu) -> Option<String> {
        let on_host =
            |peer: &&Gpu| peer.node != gpu.node && self.graph.same_host(peer.node, gpu.node);
        let mut decisions = self.gpus().iter().filter(on_host).map(|peer| self.p2p(gpu, peer));
        let why = decisions.find(|decision| !decision.allowed)?.why;
        Some(format!("some peers are reached through host memory, without P2P ({why})"))
    }

    fn far_nic(&self, gpu: &Gpu) -> Option<String> {
        let port = self.nic(gpu, 0)?;
        let (path, gdr) = (self.nic_path(gpu, port), self.gdr(gpu, port, Direction::Receive));
        if path.kind == PathType::Sys {
            Some(format!(
                "no NIC is near; the best is on another NUMA node (SYS, {} GB/s)",
                path.bw
            ))
        } else {
            let why = (!gdr.allowed).then_some(gdr.why)?;
            Some(format!("network traffic is staged in host memory ({why})"))
        }
    }
}

/// One line for all the devices that have the same finding, as in "GPUs 0-3, 6: ...".
fn grouped(noun: &str, findings: impl Iterator<Item = (usize, String)>) -> Vec<String> {
    let mut groups: Vec<(String, Vec<usize>)> = Vec::new();
    for (device, finding) in findings {
        match groups.iter_mut().find(|(known, _)| *known == finding) {
            Some((_, devices)) => devices.push(device),
            None => groups.push((finding, vec![device])),
        }
    }
    let line = |(finding, mut devices): (String, Vec<usize>)| {
        devices.sort_unstable();
        let runs = devices.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
            [first, .., last] => format!("{first}-{last}"),
            _ => run[0].to_string(),
        });
        let plural = if devices.len() > 1 { "s" } else { "" };
        format!("{noun}{plural} {}: {finding}", runs.collect::<Vec<_>>().join(", "))
    };
    groups.into_iter().map(line).collect()
}

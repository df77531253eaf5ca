//! Asks the planner what the library would ask it, and prices the plans that it chooses.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use rccl_plan::{
    Cluster, Collective, Estimate, Machine, Menu, Network, Offer, Signature, Way, Wire, Wiring,
};
use rccl_topo::NodeKind;
use serde::Serialize;

use super::Args;
use crate::bench::case::Operation;
use crate::topo::view::{View, short};

#[derive(Serialize)]
pub(super) struct Row {
    pub(super) operation: Operation,
    /// Rounded up to whole elements in each block.
    pub(super) bytes: usize,
    pub(super) algorithm: String,
    pub(super) seconds: f64,
    /// In GB/s, as nccl-tests defines it.
    pub(super) bus_bandwidth: f64,
    pub(super) busiest_link: String,
    /// Where reducing rings are off, and would be faster.
    pub(super) bus_bandwidth_with_reducing_rings: Option<f64>,
}

pub(super) struct Model<'a> {
    view: &'a View<'a>,
    args: &'a Args,
    reducing_rings: bool,
    wiring: Wiring,
    machine: Machine,
    cluster: Cluster,
    /// If there are several nodes.
    network: Option<Network>,
}

impl<'a> Model<'a> {
    pub(super) fn new(view: &'a View<'a>, args: &'a Args, reducing_rings: bool) -> Result<Self> {
        let gaps = view.topology.gaps().join("; ");
        let remedy = "complete it on its machine, with NCCL_TOPO_FILE and NCCL_TOPO_DUMP_FILE";
        ensure!(gaps.is_empty() || !view.topology.gpus().is_empty(), "{gaps}; {remedy}");
        let wiring = Wiring::new(view.topology)?;
        let cluster = Cluster::uniform(args.nodes as usize, wiring.ranks()).wired(&wiring);
        let network = wiring.network().filter(|_| cluster.has_links());
        ensure!(network.is_some() || !cluster.has_links(), "it has no NIC to join the nodes");
        let machine = rccl_exec_gpu::machine(wiring.fabric());
        Ok(Self { view, args, reducing_rings, wiring, machine, cluster, network })
    }

    pub(super) fn rows(&self, operation: Operation) -> Vec<Row> {
        match (operation.collective(), &self.network) {
            (None, _) => Vec::new(),
            (Some(collective), None) => self.in_a_node(operation, collective),
            (Some(collective), Some(network)) => self.across(operation, collective, network),
        }
    }

    pub(super) fn notes(&self, rows: &[Row]) -> Vec<String> {
        let mut notes =
            Vec::from_iter(self.view.topology.gaps().iter().map(|gap| format!("{gap}.")));
        if self.wiring.is_via_host() {
            let what = if self.wiring.has_annex() { "part of the" } else { "all" };
            notes.push(format!(
                "Some GPUs may not use P2P, so {what} data passes through host memory: see \
                 `rccl topo` and NCCL_P2P_LEVEL."
            ));
        }
        let gains =
            rows.iter().filter_map(|row| Some((row, row.bus_bandwidth_with_reducing_rings?)));
        let first = gains.clone().next().map(|(row, _)| row.operation);
        let gains = gains.filter(|(row, _)| Some(row.operation) == first);
        if let Some((row, faster)) = gains.max_by(|a, b| a.1.total_cmp(&b.1)) {
            notes.push(format!(
                "The fixed order of arithmetic holds {} to {:.1} GB/s. RCCL_REDUCING_RINGS=1 gives \
                 {faster:.1}, with last bits that depend on the size.",
                super::text::name(row.operation),
                row.bus_bandwidth,
            ));
        }
        notes
    }

    fn in_a_node(&self, operation: Operation, collective: Collective) -> Vec<Row> {
        let offers = Offer::all(&self.wiring, &self.machine, collective, 0);
        let row = |signature: Signature| {
            let best = Offer::choose(&offers, &signature, self.reducing_rings);
            let plans = best.way.plans(&self.wiring, collective, 0).expect("it was offered");
            let name = match best.way {
                Way::Plain(algorithm) => format!("{algorithm:?}"),
                routed => format!("{routed:?}"),
            };
            let row =
                self.row(operation, &signature, name, self.wiring.estimate(&self.machine, &plans));
            let gain = row.seconds
                / Offer::choose(&offers, &signature, true).cost.seconds(signature.bytes());
            let with_rings = (gain > 1.0).then_some(gain * row.bus_bandwidth);
            Row { bus_bandwidth_with_reducing_rings: with_rings, ..row }
        };
        self.signatures(operation, collective).map(row).collect()
    }

    fn across(&self, operation: Operation, collective: Collective, network: &Network) -> Vec<Row> {
        let Self { wiring, machine, cluster, .. } = self;
        let (menu, mut known) = (Menu::new(cluster, collective, machine, network), HashMap::new());
        let row = |signature: Signature| {
            let strategy = menu.choose(signature.bytes());
            let estimate = known.entry(strategy).or_insert_with(|| {
                wiring.estimate_across(machine, strategy, cluster, collective).expect("it serves")
            });
            self.row(operation, &signature, format!("{strategy:?}"), *estimate)
        };
        self.signatures(operation, collective).map(row).collect()
    }

    fn signatures(
        &self,
        operation: Operation,
        collective: Collective,
    ) -> impl Iterator<Item = Signature> {
        let Args { datatype, op: reduction, .. } = *self.args;
        let unit = datatype.size() * operation.blocks_in_size(self.cluster.ranks());
        let counts = self.args.sizes.iter().map(move |size| size.div_ceil(unit).max(1));
        counts.map(move |count| Signature { collective, datatype, reduction, root: 0, count })
    }

    fn row(&self, operation: Operation, call: &Signature, name: String, estimate: Estimate) -> Row {
        let (ranks, seconds) = (self.cluster.ranks(), estimate.cost.seconds(call.bytes()));
        let bytes = call.bytes() * operation.blocks_in_size(ranks);
        Row {
            operation,
            bytes,
            algorithm: name,
            seconds,
            bus_bandwidth: bytes as f64 / seconds / 1e9 * operation.bus_factor(ranks),
            busiest_link: self.wire_name(estimate.busiest),
            bus_bandwidth_with_reducing_rings: None,
        }
    }

    fn wire_name(&self, wire: Wire) -> String {
        let topology = self.view.topology;
        let end = |index: usize| match &topology.nodes()[index] {
            node @ rccl_topo::Node { kind: NodeKind::Switch, .. } => {
                node.pcie.map_or("switch".into(), |pcie| format!("switch {}", pcie.bus_id))
            }
            _ => self.view.label(index).title,
        };
        match wire {
            Wire::Link(index) => {
                let link = topology.links()[index];
                format!("{} to {}, {} GB/s", end(link.from), end(link.to), short(link.bw))
            }
            Wire::Port(index) => {
                let port = &topology.ports()[index];
                format!("the cable of NIC {}, {} GB/s", port.dev, short(port.bw))
            }
            Wire::Memory(rank) => format!("the memory of rank {rank}"),
        }
    }
}

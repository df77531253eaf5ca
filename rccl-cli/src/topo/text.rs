//! The report for people.

use std::collections::BTreeSet;
use std::fmt::{self, Display, Formatter};

use rccl_topo::{Direction, Gpu, LinkKind, Path, PathType, Port};

use super::view::{View, joined, short};

pub(super) struct Text<'a>(pub(super) &'a View<'a>);

impl Display for Text<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let view = self.0;
        writeln!(f, "{}: {}", view.name, view.summary())?;
        if let Some(partial) = view.partial() {
            writeln!(f, "{partial}")?;
            writeln!(
                f,
                "It is shown as far as it goes; as NCCL_TOPO_FILE, detection completes it."
            )?;
        }
        let mut tree = Vec::new();
        view.cpus().for_each(|cpu| self.branch(&mut tree, cpu, "", ""));
        section(f, "", &tree)?;
        if let Some(link) = view.links(LinkKind::Cpu).next() {
            writeln!(f, "NUMA nodes are joined at {} GB/s.", short(link.bw))?;
        }

        let mut types = BTreeSet::new();
        if view.gpus.len() > 1 {
            section(
                f,
                "From GPU to GPU, GB/s (! through host memory, without P2P)",
                &self.gpu_matrix(&mut types),
            )?;
        }
        if !view.gpus.is_empty() && !view.ports.is_empty() {
            section(f, "From GPU to NIC, GB/s (* GPU-direct RDMA)", &self.nic_matrix(&mut types))?;
            section(f, "NIC choice", &self.nic_choice())?;
        }
        let explain =
            |kind: PathType| vec![kind.name(view.topology.dialect()).into(), meaning(kind).into()];
        section(f, "Path types", &types.into_iter().map(explain).collect::<Vec<_>>())?;
        if let Some(summary) = view.ring_summary() {
            let rings: Vec<_> =
                view.rings.iter().map(|ring| vec![joined(&ring.order, " ")]).collect();
            section(f, &summary, &rings)?;
        }
        section(
            f,
            "Warnings",
            &view.warnings.iter().map(|line| vec![line.clone()]).collect::<Vec<_>>(),
        )
    }
}

type Row = Vec<String>;

impl Text<'_> {
    /// `lead` stands before the node itself, `indent` before all that is below it.
    fn branch(&self, rows: &mut Vec<Row>, node: usize, lead: &str, indent: &str) {
        let (view, label) = (self.0, self.0.label(node));
        let link = view.topology.nodes()[node].pcie.map(|pcie| {
            let narrow = if view.topology.is_narrow(node) { ", narrow" } else { "" };
            match (pcie.generation, pcie.width.unwrap_or(16)) {
                (Some(generation), lanes) => {
                    format!("PCIe {generation} x{lanes}, {} GB/s{narrow}", short(pcie.bw))
                }
                (None, _) => format!("unknown, counts as {} GB/s{narrow}", short(pcie.bw)),
            }
        });
        rows.push(vec![format!("{lead}{}", label.title), label.detail, link.unwrap_or_default()]);
        let children = &view.children[node];
        for child in children {
            let (lead, below) = if Some(child) == children.last() {
                ("└─ ", "   ")
            } else {
                ("├─ ", "│  ")
            };
            self.branch(rows, *child, &format!("{indent}{lead}"), &format!("{indent}{below}"));
        }
    }

    fn gpu_matrix(&self, types: &mut BTreeSet<PathType>) -> Vec<Row> {
        let View { gpus, topology, .. } = self.0;
        self.matrix(gpus.iter().map(|gpu| format!("GPU {}", gpu.rank)), |from, column| {
            let to = gpus[column];
            let mark = if topology.p2p(from, to).allowed { "" } else { "!" };
            (from.rank != to.rank).then(|| self.cell(topology.gpu_path(from, to), mark, types))
        })
    }

    fn nic_matrix(&self, types: &mut BTreeSet<PathType>) -> Vec<Row> {
        let View { ports, topology, .. } = self.0;
        self.matrix(ports.iter().map(|port| format!("NIC {}", port.dev)), |gpu, column| {
            let (port, path) = (ports[column], topology.nic_path(gpu, ports[column]));
            let mark = if topology.gdr(gpu, port, Direction::Receive).allowed { "*" } else { "" };
            (path.kind != PathType::Net).then(|| self.cell(path, mark, types))
        })
    }

    /// A row for each GPU, under these column heads.
    fn matrix(
        &self,
        heads: impl Iterator<Item = String>,
        mut cell: impl FnMut(&Gpu, usize) -> Option<String>,
    ) -> Vec<Row> {
        let mut rows = vec![[String::new()].into_iter().chain(heads).collect::<Row>()];
        for gpu in &self.0.gpus {
            let cells = (0..rows[0].len() - 1)
                .map(|column| cell(gpu, column).unwrap_or_else(|| "-".into()));
            rows.push([format!("GPU {}", gpu.rank)].into_iter().chain(cells).collect());
        }
        rows
    }

    fn cell(&self, path: &Path, mark: &str, types: &mut BTreeSet<PathType>) -> String {
        types.insert(path.kind);
        match path.kind {
            PathType::Loc | PathType::Net => self.0.path_type(path).into(),
            _ => format!("{} {}{mark}", self.0.path_type(path), short(path.bw)),
        }
    }

    fn nic_choice(&self) -> Vec<Row> {
        let topology = self.0.topology;
        let devs = |ports: Vec<&Port>| joined(ports.iter().map(|port| port.dev), " ");
        let row = |gpu: &&Gpu| {
            vec![
                format!("GPU {}", gpu.rank),
                devs(topology.nic_pool(gpu)),
                devs(topology.nic_cycle(gpu)),
            ]
        };
        let head = ["", "nearest", "on channels 0, 1, ..."].map(String::from).to_vec();
        [head].into_iter().chain(self.0.gpus.iter().map(row)).collect()
    }
}

fn meaning(kind: PathType) -> &'static str {
    match kind {
        PathType::Loc => "the same device",
        PathType::Nvl => "a GPU link",
        PathType::Nvb => "two GPU links, through a third GPU",
        PathType::C2c => "the coherent link to the CPU",
        PathType::Pix => "through one PCIe switch",
        PathType::Pxb => "through several PCIe switches",
        PathType::P2c => "C2C to the CPU, then PCIe",
        PathType::Pxn => "a GPU link, then that GPU's PCIe: upstream's route, only shown here",
        PathType::Phb => "through a CPU",
        PathType::Sys => "across NUMA nodes",
        _ => "over the network",
    }
}

/// Rows in aligned columns, indented under the title if there is one. No rows, no section.
fn section(f: &mut Formatter<'_>, title: &str, rows: &[Row]) -> fmt::Result {
    let Some(first) = rows.first() else { return Ok(()) };
    let indent = if title.is_empty() { "" } else { "  " };
    writeln!(f)?;
    if !title.is_empty() {
        writeln!(f, "{title}")?;
    }
    // One long name must not push a whole column off the screen.
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count().min(100)).max();
    let widths: Vec<_> = (0..first.len()).filter_map(width).collect();
    for row in rows {
        let cells = row.iter().zip(&widths).map(|(cell, &width)| format!("{cell:width$}"));
        writeln!(f, "{indent}{}", joined(cells, "  ").trim_end())?;
    }
    Ok(())
}

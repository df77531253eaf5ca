//! The report for people.

use std::fmt::{self, Display, Formatter};

use clap::ValueEnum;

use super::Report;
use crate::bench::case::Operation;
use crate::topo::view::short;

impl Display for Report {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self { file, machine, nodes, ranks, datatype, op, .. } = self;
        writeln!(f, "{file}: {machine}")?;
        writeln!(f, "Nodes: {nodes}. Ranks: {ranks}. Type: {datatype}. Operator: {op}.")?;
        writeln!(f, "Modelled from the plans and the links' rated speeds, not measured.")?;
        for rows in self.rows.chunk_by(|a, b| a.operation == b.operation) {
            let title = name(rows[0].operation);
            writeln!(f, "\n{title:14}  algorithm    time, µs  busbw, GB/s  busiest link")?;
            for row in rows {
                let (size, time) = (size(row.bytes), row.seconds * 1e6);
                let (algorithm, bandwidth) = (&row.algorithm, row.bus_bandwidth);
                write!(f, "{size:>14}  {algorithm:9} {time:11.1} {bandwidth:12.2}")?;
                writeln!(f, "  {}", row.busiest_link)?;
            }
        }
        self.notes.iter().try_for_each(|note| writeln!(f, "\n{}", textwrap::fill(note, 100)))
    }
}

pub(super) fn name(operation: Operation) -> String {
    operation.to_possible_value().expect("none is hidden").get_name().into()
}

fn size(bytes: usize) -> String {
    let step = (bytes.ilog2() / 10).min(3);
    let unit = ["B", "KiB", "MiB", "GiB"][step as usize];
    format!("{} {unit}", short(bytes as f64 / f64::from(1 << (10 * step))))
}

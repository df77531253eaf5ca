//! The results, in nccl-tests' columns or as JSON.

use std::io::{self, Write};

use clap::ValueEnum;
use serde::Serialize;
use serde_json::json;

use super::case::{Case, Operation};
use super::options::{Args, datatype_name, reduction_name};

#[derive(Serialize)]
pub(super) struct Row {
    operation: Operation,
    size: usize,
    count: usize,
    #[serde(rename = "type")]
    datatype: &'static str,
    redop: Option<String>,
    root: Option<usize>,
    out_of_place: Timing,
    in_place: Option<Timing>,
    ungrouped: Option<Timing>,
}

#[derive(Clone, Copy, Serialize)]
pub(super) struct Timing {
    time_us: f64,
    algbw_gb_s: f64,
    busbw_gb_s: f64,
    wrong: Option<u64>,
}

impl Timing {
    pub(super) fn new(case: &Case, seconds: f64, wrong: Option<u64>) -> Self {
        let algbw_gb_s = case.size() as f64 / seconds / 1e9;
        Self {
            time_us: seconds * 1e6,
            algbw_gb_s,
            busbw_gb_s: algbw_gb_s * case.operation.bus_factor(case.ranks),
            wrong,
        }
    }
}

impl Row {
    pub(super) fn new(
        case: &Case,
        out_of_place: Timing,
        in_place: Option<Timing>,
        ungrouped: Option<Timing>,
    ) -> Self {
        Self {
            operation: case.operation,
            size: case.size(),
            count: case.count,
            datatype: datatype_name(case.datatype),
            redop: case.operation.reduces().then(|| reduction_name(case.reduction)),
            root: case.operation.has_root().then_some(case.root),
            out_of_place,
            in_place,
            ungrouped,
        }
    }

    fn forms(&self) -> impl Iterator<Item = Timing> {
        [self.out_of_place].into_iter().chain(self.in_place)
    }
}

pub(super) struct Table<'a> {
    out: Box<dyn Write>,
    args: &'a Args,
    ranks: Vec<String>,
    rows: Vec<Row>,
}

impl<'a> Table<'a> {
    pub(super) fn start(
        mut out: Box<dyn Write>,
        args: &'a Args,
        ranks: Vec<String>,
    ) -> io::Result<Self> {
        if !args.json {
            let Args { warmup_iters, iters, agg_iters, check, graph, offset, .. } = args;
            writeln!(out, "# {}", rccl::IMPLEMENTATION)?;
            writeln!(
                out,
                "# warmup iters: {warmup_iters} iters: {iters} agg iters: {agg_iters} \
                 validation: {check} graph: {graph} offset: {offset} buffers: {}",
                name(&args.register)
            )?;
            for (rank, line) in ranks.iter().enumerate() {
                writeln!(out, "#  Rank {rank:2}  {line}")?;
            }
        }
        Ok(Self { out, args, ranks, rows: Vec::new() })
    }

    pub(super) fn add(&mut self, row: Row) -> io::Result<()> {
        if !self.args.json {
            if self.rows.last().is_none_or(|last| last.operation != row.operation) {
                self.write_heading(&row)?;
            }
            self.write_row(&row)?;
        }
        self.rows.push(row);
        Ok(())
    }

    /// Returns how many elements were wrong.
    pub(super) fn finish(mut self) -> io::Result<u64> {
        let timings = self.rows.iter().flat_map(|row| row.forms().chain(row.ungrouped));
        let wrong = timings.map(|timing| timing.wrong).sum::<Option<u64>>();
        let speeds = Vec::from_iter(self.rows.iter().flat_map(Row::forms).map(|t| t.busbw_gb_s));
        let average = speeds.iter().sum::<f64>() / speeds.len() as f64;
        if self.args.json {
            let Args { warmup_iters, iters, agg_iters, check, graph, offset, .. } = self.args;
            let report = json!({
                "library": rccl::IMPLEMENTATION,
                "ranks": self.ranks,
                "warmup_iters": warmup_iters,
                "iters": iters,
                "agg_iters": agg_iters,
                "check": check,
                "graph": graph,
                "offset": offset,
                "buffers": name(&self.args.register),
                "rows": self.rows,
                "wrong": wrong,
                "average_busbw_gb_s": average,
            });
            writeln!(self.out, "{report:#}")?;
        } else {
            let verdict = match wrong {
                Some(0) => "0 OK".to_owned(),
                Some(wrong) => format!("{wrong} FAILED"),
                None => "not checked".to_owned(),
            };
            writeln!(self.out, "# Out of bounds values : {verdict}")?;
            writeln!(self.out, "# Avg bus bandwidth    : {average:.4}")?;
        }
        Ok(wrong.unwrap_or(0))
    }

    fn write_heading(&mut self, row: &Row) -> io::Result<()> {
        let title =
            format!("# {:<49}{:^34}{:^34}", name(&row.operation), "out-of-place", "in-place");
        let line =
            |case, timing| format!("#{}{}", &case_cells(case)[1..], timing_cells(timing).repeat(2));
        let names =
            line(["size", "count", "type", "redop", "root"], ["time", "algbw", "busbw", "#wrong"]);
        let units = line(["(B)", "(elements)", "", "", ""], ["(us)", "(GB/s)", "(GB/s)", ""]);
        let more = match row.ungrouped {
            Some(_) => ["    ungrouped", "     time    gain", "     (us)"],
            None => [""; 3],
        };
        writeln!(self.out, "#")?;
        for (line, more) in [title, names, units].iter().zip(more) {
            writeln!(self.out, "{}", format!("{line}{more}").trim_end())?;
        }
        Ok(())
    }

    fn write_row(&mut self, row: &Row) -> io::Result<()> {
        let [size, count] = [row.size, row.count].map(|number| number.to_string());
        let root = row.root.map_or("-1".into(), |root| root.to_string());
        let redop = row.redop.as_deref().unwrap_or("none");
        let mut line = case_cells([&size, &count, row.datatype, redop, &root]);
        for timing in [Some(row.out_of_place), row.in_place] {
            let Some(Timing { time_us, algbw_gb_s, busbw_gb_s, wrong }) = timing else {
                line += &timing_cells(["N/A"; 4]);
                continue;
            };
            let [time, algbw, busbw] = [time_us, algbw_gb_s, busbw_gb_s].map(|x| format!("{x:.2}"));
            let wrong = wrong.map_or("N/A".into(), |wrong| wrong.to_string());
            line += &timing_cells([&time, &algbw, &busbw, &wrong]);
        }
        if let Some(Timing { time_us, .. }) = row.ungrouped {
            line += &format!(" {time_us:8.2} {:7.2}", time_us / row.out_of_place.time_us);
        }
        writeln!(self.out, "{line}")
    }
}

fn name(value: &impl ValueEnum) -> String {
    value.to_possible_value().expect("none is hidden").get_name().to_owned()
}

fn case_cells([size, count, datatype, redop, root]: [&str; 5]) -> String {
    format!("{size:>12}  {count:>12} {datatype:>9} {redop:>7} {root:>6}")
}

fn timing_cells([time, algbw, busbw, wrong]: [&str; 4]) -> String {
    format!(" {time:>9} {algbw:>7} {busbw:>7} {wrong:>7}")
}

//! `rccl plan`: the algorithm that each call would take on a machine, and what the model expects.

mod model;
mod text;

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use rccl::raw::Reduction;
use rccl::{DataType, settings};
use rccl_topo::{Description, Topology};
use serde::Serialize;

use self::model::{Model, Row};
use crate::bench::case::Operation;
use crate::bench::options::{bytes, datatype_name, datatypes, reduction_name, reductions};
use crate::topo::{self, view::View};

const EXAMPLES: &str = "\
Examples:
  rccl plan machine.xml                           every collective, on one such node
  rccl plan machine.xml all_reduce --nodes 64
  rccl plan machine.xml -d float --sizes 64K,1G --json
  RCCL_REDUCING_RINGS=1 rccl plan machine.xml     what a setting changes
  NCCL_NETDEVS_POLICY=ALL rccl plan machine.xml --nodes 2
  NCCL_TOPO_DUMP_FILE=machine.xml rccl topo       make the file for this machine";

/// Plans for an all-gather grow with the ranks, and past this they take the model too long.
const MOST_RANKS: usize = 1 << 17;

/// Show the algorithm that each collective would take, with its modelled time and busiest link
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// The topology file of one node, with a rank on each GPU
    file: PathBuf,
    /// What to model [default: every collective]
    #[arg(value_name = "OPERATION")]
    operations: Vec<Operation>,
    /// How many such nodes there are
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    nodes: u32,
    /// Sizes of a rank's largest buffer, in bytes or with K, M or G
    #[arg(long, default_value = "1K,1M,32M,1G", value_delimiter = ',', value_parser = bytes)]
    sizes: Vec<usize>,
    /// The element type
    #[arg(short = 'd', long, default_value = "bfloat16", value_parser = |text: &str| one(datatypes(text)))]
    datatype: DataType,
    /// The operator
    #[arg(short = 'o', long, default_value = "sum", value_parser = |text: &str| one(reductions(text)))]
    op: Reduction,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Report {
    /// Always true: nothing was run.
    modelled: bool,
    file: String,
    machine: String,
    nodes: usize,
    ranks: usize,
    datatype: &'static str,
    op: String,
    rows: Vec<Row>,
    notes: Vec<String>,
}

pub(crate) fn run(args: Args) -> Result<()> {
    let report = report(&args)?;
    let mut out = io::BufWriter::new(io::stdout().lock());
    match args.json {
        true => writeln!(out, "{}", serde_json::to_string_pretty(&report)?)?,
        false => write!(out, "{report}")?,
    }
    Ok(out.flush()?)
}

fn report(args: &Args) -> Result<Report> {
    let is_collective = |operation: &Operation| operation.collective().is_some();
    ensure!(args.operations.iter().all(is_collective), "sendrecv has no algorithm to choose");
    let (description, mut settings) = (Description::load(&args.file)?, topo::settings());
    // As in a communicator, where no GPU relays.
    settings.pxn_disable = Some(true);
    let topology = Topology::new(&description, &settings)?;
    let nodes = args.nodes as usize;
    let ranks = nodes * topology.gpus().len();
    ensure!(ranks <= MOST_RANKS, "that is {ranks} ranks, and the model takes up to {MOST_RANKS}");
    let view = View::new(&topo::title(&args.file), &topology);
    let model = Model::new(&view, args, reducing_rings()?);
    let model = model.with_context(|| format!("cannot model {}", view.name))?;

    let all = args.operations.is_empty();
    let operations = if all { Operation::value_variants() } else { &args.operations };
    let rows = Vec::from_iter(operations.iter().flat_map(|&operation| model.rows(operation)));
    Ok(Report {
        modelled: true,
        machine: view.summary(),
        file: view.name.clone(),
        nodes,
        ranks,
        datatype: datatype_name(args.datatype),
        op: reduction_name(args.op),
        notes: model.notes(&rows),
        rows,
    })
}

fn reducing_rings() -> Result<bool> {
    const NAME: &str = "RCCL_REDUCING_RINGS";
    let variable = settings::list().into_iter().find(|variable| variable.name == NAME);
    let Some(text) = variable.and_then(|variable| variable.value) else { return Ok(false) };
    settings::flag(&text).with_context(|| format!("{NAME}={text} is not valid: it takes 0 or 1"))
}

fn one<T: Copy>(list: Result<Vec<T>, String>) -> Result<T, String> {
    match list?[..] {
        [only] => Ok(only),
        _ => Err("name one".into()),
    }
}

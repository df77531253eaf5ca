//! `rccl topo`: a machine's links, and the routes that the library takes over them.

mod dot;
mod json;
mod svg;
mod text;
pub(crate) mod view;

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rccl::settings::Variable;
use rccl_topo::{Description, Detector, Settings, Topology};

use self::view::View;

const EXAMPLES: &str = "\
Examples:
  rccl topo                                   this machine
  rccl topo dump.xml --svg machine.svg        a file of RCCL or NCCL, and its picture
  rccl topo dump.xml --dot | dot -Tpdf >m.pdf
  NCCL_NETDEVS_POLICY=ALL rccl topo --json    what a setting changes
  NCCL_TOPO_DUMP_FILE=here.xml rccl topo      save this machine";

/// Show a machine's GPUs, NICs and links, the routes over them, and what will be slow
#[derive(clap::Args)]
#[command(after_help = format!("{EXAMPLES}\n\nSettings:\n  {}", Settings::VARIABLES.join("\n  ")))]
pub(crate) struct Args {
    /// A topology file, shown as it is [default: this machine, with NCCL_TOPO_FILE]
    file: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Print the graph for Graphviz
    #[arg(long, conflicts_with = "json")]
    dot: bool,
    /// Also draw the machine into this file
    #[arg(long, value_name = "OUT")]
    svg: Option<PathBuf>,
}

pub(crate) fn run(args: Args) -> Result<()> {
    let settings = settings();
    let (name, description) = match &args.file {
        Some(file) => (title(file), Description::load(file)?),
        None => this_machine(&settings)?,
    };
    let topology = Topology::new(&description, &settings)?;
    if let Some(file) = &settings.dump_file {
        description.save(file)?;
    }
    let view = View::new(&name, &topology);
    if let Some(file) = &args.svg {
        fs::write(file, svg::Svg(&view).to_string())
            .with_context(|| format!("cannot write {}", file.display()))?;
    }
    let mut out = io::BufWriter::new(io::stdout().lock());
    match (args.json, args.dot) {
        (true, _) => writeln!(out, "{}", serde_json::to_string_pretty(&json::report(&view))?)?,
        (_, true) => write!(out, "{}", dot::Dot(&view))?,
        _ => write!(out, "{}", text::Text(&view))?,
    }
    Ok(out.flush()?)
}

pub(crate) fn title(file: &Path) -> String {
    file.file_name().unwrap_or_default().display().to_string()
}

pub(crate) fn settings() -> Settings {
    let mut settings = Settings::default();
    for Variable { name, value, .. } in rccl::settings::list() {
        if Settings::VARIABLES.contains(&name.as_str())
            && let Err(error) = settings.set(&name, &value.unwrap_or_default())
        {
            eprintln!("rccl: warning: {error}; using the default");
        }
    }
    settings
}

fn this_machine(settings: &Settings) -> Result<(String, Description)> {
    let detector = Detector::default();
    let job = detector.whole_machine();
    let Some(file) = &settings.topo_file else {
        return Ok(("this machine".into(), detector.describe(&job, None)?));
    };
    let (name, alone) = (title(file), Description::load(file)?);
    // Every machine has an eth0, so only a GPU shows that the file is about this one.
    let mut gpus = job.clone();
    gpus.ports.clear();
    if alone.mentions(&gpus) {
        return Ok((format!("this machine with {name}"), detector.describe(&job, Some(file))?));
    }
    eprintln!("rccl: note: {name} names no GPU of this machine, so it is shown as it is");
    Ok((name, alone))
}

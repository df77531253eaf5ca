//! `rccl env`: the settings, from the library's own table.

use std::io::{self, Write};

use anyhow::{Result, ensure};
use rccl::settings::{self, Variable};

const EXAMPLES: &str = "\
Examples:
  rccl env                     every setting, its value and what it does
  rccl env timeout ib_         those whose names contain either text
  rccl env --set               what is set here, and where; fails if a value is bad
  rccl env --markdown          the reference page, docs/settings.md";

const PAGE_HEAD: &str = "\
# Settings

<!-- Written by `rccl env --markdown`. -->

Each new communicator reads its settings afresh. `rccl env` shows their present values and where each comes from.

The first of these places to name a variable decides its value, and an empty value stands for the default:

1. the environment
2. the file in `NCCL_CONF_FILE`, or else `~/.rccl.conf` and `~/.nccl.conf`
3. `/etc/rccl.conf` and `/etc/nccl.conf`

A file holds `NAME=value` lines, and may have comments, quotes and `export`. A bad value fails init with a message that
names it; one for the log's own settings is only reported. Every other `NCCL_` or `RCCL_` variable is accepted and ignored.

| Variable | Takes | Default | Effect |
|---|---|---|---|";

/// Show the settings: their values, where those come from, and what they do
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// Show only the variables whose names contain one of these
    #[arg(value_name = "TEXT")]
    filters: Vec<String>,
    /// Show only those that are set
    #[arg(long)]
    set: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Print the reference page
    #[arg(long, exclusive = true)]
    markdown: bool,
}

pub(crate) fn run(args: Args) -> Result<()> {
    let mut out = io::stdout().lock();
    if args.markdown {
        return Ok(write_page(&mut out)?);
    }
    let mut variables = settings::list();
    if !args.filters.is_empty() {
        variables.retain(|variable| {
            args.filters.iter().any(|text| variable.name.contains(&text.to_uppercase()))
        });
        ensure!(!variables.is_empty(), "no setting's name contains {}", args.filters.join(" or "));
    }
    variables.retain(|variable| variable.value.is_some() || !args.set);
    if args.json {
        writeln!(out, "{}", serde_json::to_string_pretty(&variables)?)?;
    } else {
        variables.iter().try_for_each(|variable| write_variable(&mut out, variable))?;
    }
    let bad = variables.iter().filter(|variable| variable.problem.is_some());
    let bad = Vec::from_iter(bad.map(|variable| variable.name.as_str()));
    ensure!(bad.is_empty(), "not valid: {}", bad.join(", "));
    Ok(())
}

fn write_variable(out: &mut impl Write, variable: &Variable) -> io::Result<()> {
    let Variable { name, setting, value, source, problem, .. } = variable;
    match (value.as_ref().zip(source.as_ref()), setting.and_then(|setting| setting.default)) {
        (Some((value, source)), _) => writeln!(out, "{name}={value}  (from {source})")?,
        (None, Some(default)) => writeln!(out, "{name}={default}  (default)")?,
        (None, None) => writeln!(out, "{name}  (unset)")?,
    }
    if let Some(problem) = problem {
        writeln!(out, "    NOT VALID: {problem}")?;
    }
    let help = match setting {
        Some(setting) => format!("{} Takes {}.", setting.help, setting.takes),
        None => "Has no effect on this library.".to_owned(),
    };
    let layout = textwrap::Options::new(100).initial_indent("    ").subsequent_indent("    ");
    writeln!(out, "{}", textwrap::fill(&help, layout))
}

fn write_page(out: &mut impl Write) -> io::Result<()> {
    writeln!(out, "{PAGE_HEAD}")?;
    for setting in settings::table() {
        let default = setting.default.map_or(String::new(), |default| format!("`{default}`"));
        let [takes, help] = [setting.takes, setting.help].map(|text| text.replace('|', "\\|"));
        writeln!(out, "| `{}` | {takes} | {default} | {help} |", setting.name)?;
    }
    Ok(())
}

//! The names that the libraries export.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

const LIST: &str = include_str!("../../rccl-capi/exports.txt");

pub(crate) type Names = BTreeSet<String>;

pub(crate) fn of(sh: &Shell, library: &Path) -> Result<Names> {
    let table = cmd!(sh, "nm --dynamic --defined-only --portability {library}").quiet().read()?;
    Ok(table.lines().filter_map(|line| line.split(' ').next()).map(str::to_owned).collect())
}

/// The names in the list, and their aliases.
pub(crate) fn listed() -> Names {
    let lines = LIST.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    let names = lines.map(|line| line.trim_end_matches(" +p").to_owned());
    names.chain(aliased().map(|name| format!("p{name}"))).collect()
}

/// The names that have an alias for profilers.
pub(crate) fn aliased() -> impl Iterator<Item = &'static str> {
    LIST.lines().filter_map(|line| line.strip_suffix(" +p"))
}

/// The C functions in the first column of the tables in a description's "Functions" section.
pub(crate) fn described_in(markdown: &str) -> Names {
    let section = markdown.split("\n## ").find(|section| section.starts_with("2. Functions"));
    let rows = section.unwrap_or_default().lines().filter(|row| !row.contains("C++ linkage"));
    let cells = rows.filter_map(|row| row.strip_prefix('|')?.split('|').next());
    cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)).map(str::to_owned).collect()
}

pub(crate) fn ensure_none_missing(wanted: &Names, found: &Names, problem: &str) -> Result<()> {
    let missing: Vec<_> = wanted.difference(found).collect();
    ensure!(missing.is_empty(), "{problem}: {missing:?}");
    Ok(())
}

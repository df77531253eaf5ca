//! Where values come from: the environment, then the user's file, then the machine's.

use std::collections::BTreeMap;
use std::env;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::TABLE;

const MAX_FILE_BYTES: u64 = 1 << 20;

#[derive(Default)]
pub(super) struct Assignments {
    /// By name: the value, and where it comes from.
    pub(super) values: BTreeMap<String, (String, String)>,
    /// Files and lines that could not be used.
    pub(super) problems: Vec<String>,
}

impl Assignments {
    pub(super) fn read() -> Self {
        let mut all = Self::default();
        // Under RTLD_DEEPBIND the list of variables is empty, and only a lookup by name works.
        let known = TABLE.iter().filter_map(|it| Some((it.name.into(), env::var_os(it.name)?)));
        for (name, value) in known.chain(env::vars_os()) {
            all.assign(&name.to_string_lossy(), &value.to_string_lossy(), "the environment");
        }
        let standard = |folder: &Path, prefix: &str| {
            ["rccl", "nccl"].map(|library| folder.join(format!("{prefix}{library}.conf")))
        };
        let chosen = all.values.get("NCCL_CONF_FILE").map(|(path, _)| PathBuf::from(path));
        let home = env::var_os("HOME").filter(|_| chosen.is_none());
        let users = home.into_iter().flat_map(|home| standard(home.as_ref(), "."));
        for path in chosen.iter().cloned().chain(users).chain(standard("/etc".as_ref(), "")) {
            match read_text(&path) {
                Ok(text) => all.add_file(&path, &text),
                Err(error)
                    if error.kind() == io::ErrorKind::NotFound
                        && chosen.as_ref() != Some(&path) => {}
                Err(error) => all.problems.push(format!(
                    "the configuration file {} is not used: {error}",
                    path.display()
                )),
            }
        }
        all.values.retain(|_, (value, _)| !value.is_empty());
        all
    }

    /// The first assignment of a name holds. An empty one stands for the default.
    fn assign(&mut self, name: &str, value: &str, source: &str) {
        let is_ours = name.starts_with("NCCL_") || name.starts_with("RCCL_");
        if is_ours || TABLE.iter().any(|setting| setting.name == name) {
            let assignment = || (value.trim().to_owned(), source.to_owned());
            self.values.entry(name.to_owned()).or_insert_with(assignment);
        }
    }

    fn add_file(&mut self, path: &Path, text: &str) {
        for (line, number) in text.trim_start_matches('\u{feff}').lines().map(str::trim).zip(1..) {
            if line.is_empty() || line.starts_with('#') {
                continue;
            }
            let source = format!("{}:{number}", path.display());
            match line.strip_prefix("export ").unwrap_or(line).split_once('=') {
                Some((name, value)) => self.assign(name.trim(), bare(value), &source),
                None => self.problems.push(format!("{source} is not of the form NAME=value")),
            }
        }
    }
}

/// A value without its quotes, or without the comment that follows it.
fn bare(value: &str) -> &str {
    let quoted = |quote| Some(value.trim_start().strip_prefix(quote)?.split_once(quote)?.0);
    let uncommented = || value.split(" #").flat_map(|text| text.split("\t#")).next();
    quoted('"').or_else(|| quoted('\'')).or_else(uncommented).unwrap_or(value)
}

fn read_text(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    if File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_FILE_BYTES {
        return Err(io::Error::other("it is longer than 1 MiB"));
    }
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_as_people_write_it_reads_like_a_clean_one() {
        for text in [
            "NCCL_DEBUG=INFO",
            "\u{feff}NCCL_DEBUG=INFO\r\n",
            "  # a comment\n\n  NCCL_DEBUG = INFO  \n",
            "export NCCL_DEBUG=\"INFO\" # loud",
            "NCCL_DEBUG='INFO'",
            "NCCL_DEBUG=INFO\t# loud",
            "NCCL_DEBUG=INFO\nNCCL_DEBUG=WARN",
        ] {
            let mut all = Assignments::default();
            all.add_file("f".as_ref(), text);
            assert_eq!((&*all.values["NCCL_DEBUG"].0, all.problems.len()), ("INFO", 0), "{text:?}");
        }
    }

    #[test]
    fn a_line_that_assigns_nothing_is_named() {
        let mut all = Assignments::default();
        all.add_file("f".as_ref(), "\nNCCL_DEBUG INFO");
        assert_eq!(all.problems, ["f:2 is not of the form NAME=value"]);
    }
}

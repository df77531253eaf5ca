//! What can go wrong.

use std::io;
use std::path::PathBuf;

/// A file or a value that cannot be used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file could not be read.
    #[error("cannot read the topology file {}: {cause}", file.display())]
    Read {
        /// The file.
        file: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// A file could not be written.
    #[error("cannot write the topology file {}: {cause}", file.display())]
    Write {
        /// The file.
        file: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// A description is malformed, contradicts itself or is past a limit.
    #[error("{origin}{}: {cause}", line.map(|line| format!(", line {line}")).unwrap_or_default())]
    Faulty {
        /// The file's name, or words for a description that has none.
        origin: String,
        /// The line at fault, unless the whole file or a detected part is.
        line: Option<usize>,
        /// What is wrong.
        cause: String,
    },
    /// A setting or a bus id has a value that it cannot take.
    #[error("{name} is {value:?}, but must be {expected}")]
    Value {
        /// What was being set.
        name: String,
        /// The value given.
        value: String,
        /// The values that it can take.
        expected: &'static str,
    },
}

/// An [`Error::Faulty`] that does not know its file yet.
#[derive(Debug)]
pub(crate) struct Fault {
    pub(crate) line: Option<usize>,
    pub(crate) cause: String,
}

impl Fault {
    pub(crate) fn within(self, origin: &str) -> Error {
        Error::Faulty { origin: origin.to_owned(), line: self.line, cause: self.cause }
    }
}

//! Topology files: their elements, and how they are read and written.

mod element;
mod read;
mod write;

use std::fmt;
use std::fs::{self, File};
use std::io::Read;
use std::path::Path;
use std::str::FromStr;

pub(crate) use element::Element;

use crate::Error;
use crate::error::Fault;

/// Whose format a description has, and so whose rules apply to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Dialect {
    /// Version 1, with the rules of NCCL 2.30.
    Nccl,
    /// Version 2, with the rules of RCCL in 2026.
    Rccl,
}

impl Dialect {
    /// The `version` attribute of its files.
    pub fn version(self) -> u32 {
        match self {
            Self::Nccl => 1,
            Self::Rccl => 2,
        }
    }
}

/// A machine as a topology file states it, whole or in part.
///
/// Any well-formed XML of up to 8 MiB, 50,000 elements and 64 levels is read. Printing it and
/// [`save`](Self::save) write the plain subset that the parsers of RCCL and NCCL accept.
#[derive(Clone, Debug)]
pub struct Description {
    pub(crate) system: Element,
    pub(crate) dialect: Dialect,
    /// What error messages call it.
    pub(crate) origin: String,
}

impl Description {
    /// Reads a file.
    pub fn load(file: impl AsRef<Path>) -> Result<Self, Error> {
        let file = file.as_ref();
        let mut bytes = Vec::new();
        File::open(file)
            .and_then(|open| open.take(read::MAX_BYTES as u64 + 1).read_to_end(&mut bytes))
            .map_err(|cause| Error::Read { file: file.into(), cause })?;
        Self::from_bytes(&bytes, file.display().to_string())
    }

    /// Writes a file.
    pub fn save(&self, file: impl AsRef<Path>) -> Result<(), Error> {
        let file = file.as_ref();
        fs::write(file, self.to_string()).map_err(|cause| Error::Write { file: file.into(), cause })
    }

    /// Whose format it has.
    pub fn dialect(&self) -> Dialect {
        self.dialect
    }

    pub(crate) fn empty(dialect: Dialect) -> Self {
        let system = Element::new("system").with("version", dialect.version());
        Self { system, dialect, origin: "the detected topology".into() }
    }

    fn from_bytes(bytes: &[u8], origin: String) -> Result<Self, Error> {
        match read::document(bytes).and_then(|system| Ok((dialect_of(&system)?, system))) {
            Ok((dialect, system)) => Ok(Self { system, dialect, origin }),
            Err(fault) => Err(fault.within(&origin)),
        }
    }
}

fn dialect_of(root: &Element) -> Result<Dialect, Fault> {
    if root.name != "system" {
        return Err(root.fault("is the root, but a topology's root is <system>"));
    }
    match root.integer::<i64>("version")? {
        Some(1) => Ok(Dialect::Nccl),
        Some(2) => Ok(Dialect::Rccl),
        _ => Err(root.fault("needs version=\"1\" (NCCL's format) or version=\"2\" (RCCL's)")),
    }
}

impl FromStr for Description {
    type Err = Error;

    fn from_str(xml: &str) -> Result<Self, Error> {
        Self::from_bytes(xml.as_bytes(), "the topology text".into())
    }
}

impl fmt::Display for Description {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write::element(f, &self.system, 0)
    }
}

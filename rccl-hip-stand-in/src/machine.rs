//! The machine that is played, from the environment.

use std::env;
use std::ffi::c_int;
use std::str::FromStr;
use std::sync::LazyLock;

use crate::call::undefined_if;

/// Major and minor.
pub(crate) type Version = (c_int, c_int);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Link {
    Xgmi,
    Pcie,
    None,
}

pub(crate) struct Chip {
    pub(crate) name: &'static str,
    /// Its number in a code object's flags.
    pub(crate) code: u8,
}

const CHIPS: [Chip; 5] = [
    Chip { name: "gfx90a", code: 0x3f },
    Chip { name: "gfx942", code: 0x4c },
    Chip { name: "gfx950", code: 0x4f },
    Chip { name: "gfx1100", code: 0x41 },
    Chip { name: "gfx1201", code: 0x4e },
];

pub(crate) struct Machine {
    pub(crate) devices: c_int,
    pub(crate) rocm: Version,
    pub(crate) patch: c_int,
    pub(crate) chip: &'static Chip,
    pub(crate) link: Link,
    /// A call's name, and which of its uses in this process fails, from 1.
    pub(crate) fail: Option<(String, usize)>,
    pub(crate) trace: bool,
}

pub(crate) static MACHINE: LazyLock<Machine> = LazyLock::new(Machine::from_environment);

impl Machine {
    fn from_environment() -> Self {
        let devices = |text: &str| text.parse().ok().filter(|count| (0..=16).contains(count));
        let release = |text: &str| {
            let (major, rest): (_, String) = pair(text, '.')?;
            let (minor, patch) = pair(&rest, '.').or_else(|| Some((rest.parse().ok()?, 0)))?;
            Some(((major, minor), patch))
        };
        let chip = |text: &str| CHIPS.iter().find(|chip| chip.name == text);
        let link = |text: &str| match text {
            "xgmi" => Some(Link::Xgmi),
            "pcie" => Some(Link::Pcie),
            "none" => Some(Link::None),
            _ => None,
        };
        let (rocm, patch) = setting("ROCM", release).unwrap_or(((7, 14), 0));
        Self {
            devices: setting("DEVICES", devices).unwrap_or(8),
            rocm,
            patch,
            chip: setting("CHIP", chip).unwrap_or(&CHIPS[1]),
            link: setting("LINK", link).unwrap_or(Link::Xgmi),
            fail: setting("FAIL", |text| pair(text, ':')),
            trace: setting("TRACE", |text| text.parse::<u8>().ok()).is_some_and(|level| level > 0),
        }
    }

    /// As `hipRuntimeGetVersion` gives it.
    pub(crate) fn version(&self) -> c_int {
        self.rocm.0 * 10_000_000 + self.rocm.1 * 100_000 + self.patch
    }

    /// Few, since each block is a thread. All devices together have room for 40 ranks.
    pub(crate) fn compute_units(&self) -> c_int {
        (40 / self.devices).min(20)
    }

    /// Ends the process in a call that the release being played does not have.
    pub(crate) fn since(&self, first: Version) {
        undefined_if!(self.rocm < first, "came only with ROCm {}.{}", first.0, first.1);
    }
}

fn setting<T>(name: &str, parse: impl FnOnce(&str) -> Option<T>) -> Option<T> {
    let text = env::var(format!("STAND_IN_{name}")).ok()?;
    let value = parse(&text);
    undefined_if!(value.is_none(), "cannot read STAND_IN_{name}={text}");
    value
}

fn pair<A: FromStr, B: FromStr>(text: &str, separator: char) -> Option<(A, B)> {
    let (first, second) = text.split_once(separator)?;
    Some((first.parse().ok()?, second.parse().ok()?))
}

//! The user's choices, under the names that NCCL gives them.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use crate::{Error, PathType};

/// How many of its nearest NICs a GPU spreads its channels over.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum NetdevsPolicy {
    /// Its share, among the GPUs that are as near to them.
    #[default]
    Auto,
    /// All of them.
    All,
    /// At most so many.
    Max(NonZeroUsize),
}

impl NetdevsPolicy {
    /// How many of a pool of `ports` each of its `sharers` uses.
    pub fn width(self, ports: usize, sharers: usize) -> usize {
        match self {
            Self::Auto => ports.div_ceil(sharers),
            Self::All => ports,
            Self::Max(most) => ports.min(most.get()),
        }
    }
}

/// Whether the two ends of a connection may be on different rails.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum CrossNic {
    /// Use the peer's rail, however far its NIC is.
    Never,
    /// Rails do not matter.
    Allowed,
    /// Stay on one rail where that costs nothing.
    #[default]
    Avoided,
}

/// When a send goes through a neighbouring GPU to reach the peer's rail.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum PxnLevel {
    /// Never.
    Off,
    /// When the rank cannot reach that rail well by itself.
    WhenNeeded,
    /// Whenever the NIC's owner is a neighbour, so that messages can be merged.
    #[default]
    Always,
}

/// Everything besides the machine that decides a route.
///
/// `None` stands for the default of the description's [`Dialect`](crate::Dialect).
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Settings {
    /// `NCCL_TOPO_FILE`, for [`Detector::describe`](crate::Detector::describe).
    pub topo_file: Option<PathBuf>,
    /// `NCCL_TOPO_DUMP_FILE`, for [`Description::save`](crate::Description::save).
    pub dump_file: Option<PathBuf>,
    /// `NCCL_NETDEVS_POLICY`.
    pub netdevs_policy: NetdevsPolicy,
    /// `NCCL_CROSS_NIC`.
    pub cross_nic: CrossNic,
    /// `NCCL_P2P_PXN_LEVEL`.
    pub pxn_level: PxnLevel,
    /// `NCCL_PXN_DISABLE`: no GPU relays another's network traffic.
    pub pxn_disable: Option<bool>,
    /// `NCCL_PXN_C2C`: a relay may reach its NIC over C2C.
    pub pxn_c2c: Option<bool>,
    /// `NCCL_NVB_DISABLE`: no path between GPUs leads through a third.
    pub nvb_disable: bool,
    /// `NCCL_P2P_DISABLE`.
    pub p2p_disable: bool,
    /// `NCCL_P2P_LEVEL`: the worst path that P2P may take.
    pub p2p_level: Option<PathType>,
    /// `NCCL_NET_GDR_LEVEL`: the worst path that GPU-direct RDMA may take.
    pub gdr_level: Option<PathType>,
    /// `NCCL_NET_GDR_READ`: whether sends use GPU-direct RDMA too.
    pub gdr_read: Option<bool>,
    /// `NCCL_NET_GDR_C2C`: whether GPU-direct RDMA may cross a C2C link.
    pub gdr_c2c: Option<bool>,
    /// The ranks of the whole job, on all hosts: RCCL turns PXN on in large jobs.
    pub job_size: usize,
}

impl Settings {
    /// The names that [`set`](Self::set) takes.
    pub const VARIABLES: &[&str] = &[
        "NCCL_TOPO_FILE",
        "NCCL_TOPO_DUMP_FILE",
        "NCCL_NETDEVS_POLICY",
        "NCCL_CROSS_NIC",
        "NCCL_P2P_PXN_LEVEL",
        "NCCL_PXN_DISABLE",
        "NCCL_PXN_C2C",
        "NCCL_NVB_DISABLE",
        "NCCL_P2P_DISABLE",
        "NCCL_P2P_LEVEL",
        "NCCL_NET_GDR_LEVEL",
        "NCCL_NET_GDR_READ",
        "NCCL_NET_GDR_C2C",
    ];

    /// Takes the value of one of the [`VARIABLES`](Self::VARIABLES), in either case.
    ///
    /// An empty value changes nothing. Neither does a bad one, which the error names.
    pub fn set(&mut self, name: &str, value: &str) -> Result<(), Error> {
        if value.trim().is_empty() {
            return Ok(());
        }
        self.assign(name, value).map_err(|expected| Error::Value {
            name: name.into(),
            value: value.into(),
            expected,
        })
    }

    fn assign(&mut self, name: &str, value: &str) -> Result<(), Expected> {
        let word = &value.trim().to_ascii_uppercase();
        match name {
            "NCCL_TOPO_FILE" => self.topo_file = Some(value.into()),
            "NCCL_TOPO_DUMP_FILE" => self.dump_file = Some(value.into()),
            "NCCL_NETDEVS_POLICY" => self.netdevs_policy = policy(word)?,
            "NCCL_CROSS_NIC" => {
                self.cross_nic =
                    of_three(word, [CrossNic::Never, CrossNic::Allowed, CrossNic::Avoided])?;
            }
            "NCCL_P2P_PXN_LEVEL" => {
                self.pxn_level =
                    of_three(word, [PxnLevel::Off, PxnLevel::WhenNeeded, PxnLevel::Always])?;
            }
            "NCCL_PXN_DISABLE" => self.pxn_disable = Some(flag(word)?),
            "NCCL_PXN_C2C" => self.pxn_c2c = Some(flag(word)?),
            "NCCL_NVB_DISABLE" => self.nvb_disable = flag(word)?,
            "NCCL_P2P_DISABLE" => self.p2p_disable = flag(word)?,
            "NCCL_P2P_LEVEL" => self.p2p_level = Some(level(word)?),
            "NCCL_NET_GDR_LEVEL" => self.gdr_level = Some(level(word)?),
            "NCCL_NET_GDR_READ" if word == "-2" => self.gdr_read = None,
            "NCCL_NET_GDR_READ" => self.gdr_read = Some(flag(word)?),
            "NCCL_NET_GDR_C2C" => self.gdr_c2c = Some(flag(word)?),
            _ => return Err("unset, since it is no topology setting"),
        }
        Ok(())
    }
}

type Expected = &'static str;

fn flag(word: &str) -> Result<bool, Expected> {
    match word {
        "0" | "FALSE" | "NO" | "OFF" => Ok(false),
        "1" | "TRUE" | "YES" | "ON" => Ok(true),
        _ => Err("0 or 1"),
    }
}

fn of_three<T: Copy>(word: &str, choices: [T; 3]) -> Result<T, Expected> {
    word.parse().ok().and_then(|index: usize| choices.get(index).copied()).ok_or("0, 1 or 2")
}

fn policy(word: &str) -> Result<NetdevsPolicy, Expected> {
    let max = |count: &str| {
        let digits = count.trim_start().split(|c: char| !c.is_ascii_digit()).next()?;
        digits.parse().ok().map(NetdevsPolicy::Max)
    };
    match word {
        "AUTO" => Ok(NetdevsPolicy::Auto),
        "ALL" => Ok(NetdevsPolicy::All),
        _ => word.strip_prefix("MAX:").and_then(max).ok_or("AUTO, ALL or MAX:N with N above 0"),
    }
}

fn level(word: &str) -> Result<PathType, Expected> {
    use PathType::*;
    Ok(match word {
        "LOC" | "0" => Loc,
        "NVL" | "XGMI" => Nvl,
        "NVB" => Nvb,
        "C2C" => C2c,
        "PIX" | "1" => Pix,
        "PXB" | "2" => Pxb,
        "P2C" => P2c,
        "PXN" => Pxn,
        "PHB" | "3" => Phb,
        _ if word == "SYS" || word.parse::<u32>().is_ok_and(|number| number >= 4) => Sys,
        _ => return Err("a path type from LOC to SYS, or a number from 0 to 4"),
    })
}

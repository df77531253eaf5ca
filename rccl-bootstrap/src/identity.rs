//! Who this host and this process are.

use std::fs;

use crate::error::cannot;
use crate::options::given;
use crate::{Options, Result};

pub(crate) fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// The boot id tells apart machines that were given the same name.
pub(crate) fn host(options: &Options) -> Result<u64> {
    const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";
    let text = match given(&options.host_id) {
        Some(text) => text.to_owned(),
        None => {
            host_name() + &fs::read_to_string(BOOT_ID).map_err(cannot(format!("read {BOOT_ID}")))?
        }
    };
    let hash = blake3::hash(text.as_bytes());
    Ok(u64::from_le_bytes(std::array::from_fn(|i| hash.as_bytes()[i])))
}

pub(crate) fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    // The kernel never cuts short a request of 256 bytes or fewer.
    rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())
        .map_err(cannot("get random bytes"))?;
    Ok(bytes)
}

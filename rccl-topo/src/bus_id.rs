//! PCI addresses.

use std::fmt;
use std::str::FromStr;

use crate::Error;

/// A PCI address, written `0000:c1:00.0`.
///
/// Parsing takes either case, NVML's eight-digit domain, and `lspci`'s form with no domain.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BusId {
    pub(crate) domain: u32,
    pub(crate) bus: u8,
    pub(crate) device: u8,
    pub(crate) function: u8,
}

impl BusId {
    /// The address with these parts.
    pub fn new(domain: u32, bus: u8, device: u8, function: u8) -> Self {
        Self { domain, bus, device, function }
    }

    /// The hex digits joined into one number.
    pub(crate) fn number(self) -> u64 {
        u64::from(self.domain) << 20
            | u64::from(self.bus) << 12
            | u64::from(self.device) << 4
            | u64::from(self.function)
    }

    pub(crate) fn parse(text: &str) -> Option<Self> {
        let (rest, function) = text.trim().rsplit_once('.')?;
        let (rest, device) = rest.rsplit_once(':')?;
        let (domain, bus) = rest.rsplit_once(':').unwrap_or(("0", rest));
        let byte = |digits| u8::from_str_radix(digits, 16).ok();
        let domain = u32::from_str_radix(domain, 16).ok()?;
        Some(Self::new(domain, byte(bus)?, byte(device)?, byte(function)?))
    }
}

impl FromStr for BusId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Self::parse(text).ok_or_else(|| Error::Value {
            name: "a bus id".into(),
            value: text.into(),
            expected: "like 0000:c1:00.0",
        })
    }
}

impl fmt::Display for BusId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:04x}:{:02x}:{:02x}.{:x}", self.domain, self.bus, self.device, self.function)
    }
}

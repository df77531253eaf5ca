//! Which ports to use, and which of a port's addresses.

use std::net::Ipv6Addr;

use super::ffi::{self, GidEntry};
use crate::{Error, Result};

/// `NCCL_IB_HCA`: a comma list of `name[:port]`. A leading `^` excludes; `=` asks for whole names.
#[derive(Default)]
pub(super) struct Filter {
    excludes: bool,
    exact: bool,
    entries: Vec<(String, Option<u8>)>,
}

impl Filter {
    pub(super) fn parse(text: &str) -> Result<Self> {
        let list = text.trim_start_matches(['^', '=', ' ']);
        let marks = &text[..text.len() - list.len()];
        let entry = |entry: &str| {
            // Later fields name a rail and a plane, which we take from the topology.
            let mut fields = entry.split(':').map(str::trim);
            let name = fields.next().unwrap_or_default().to_owned();
            let port = fields.next().filter(|port| !port.is_empty()).map(str::parse).transpose();
            port.map(|port| (name, port)).map_err(|_| {
                Error::Invalid(format!("NCCL_IB_HCA={text}: the port in `{entry}` is no number"))
            })
        };
        let entries = list.split(',').filter(|entry| !entry.trim().is_empty()).map(entry);
        let entries = entries.collect::<Result<_>>()?;
        Ok(Self { excludes: marks.contains('^'), exact: marks.contains('='), entries })
    }

    pub(super) fn admits(&self, device: &str, port: u8) -> bool {
        let listed = self.entries.iter().any(|(name, wanted)| {
            let named = if self.exact { device == name } else { device.starts_with(name) };
            named && wanted.is_none_or(|wanted| wanted == port)
        });
        self.entries.is_empty() || listed != self.excludes
    }
}

pub(super) fn as_address(gid: [u64; 2]) -> Ipv6Addr {
    bytemuck::cast::<_, [u8; 16]>(gid).into()
}

/// The entry most likely to be routed: RoCE v2 before v1, and IPv4, then IPv6, before link-local.
pub(super) fn best_gid(entries: impl Iterator<Item = GidEntry>) -> Option<GidEntry> {
    entries.min_by_key(|entry| {
        let address = as_address(entry.gid);
        let ipv4 = address.to_ipv4_mapped();
        let link_local = ipv4.map_or(address.is_unicast_link_local(), |ip| ip.is_link_local());
        (entry.gid_type != ffi::GID_TYPE_ROCE_V2, link_local, ipv4.is_none())
    })
}

/// In Mbit/s. A width and a lane's speed are each one bit of a mask.
pub(super) fn speed(width: u8, lane: u8) -> Option<u32> {
    let lanes = [1, 4, 8, 12, 2].get(width.trailing_zeros() as usize)?;
    let speeds = [2_500, 5_000, 10_000, 10_000, 14_000, 25_000, 50_000, 100_000];
    Some(lanes * speeds.get(lane.trailing_zeros() as usize)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_filter_reads_as_nccl_documents_it() {
        let ports = [("mlx5_1", 1), ("mlx5_1", 2), ("mlx5_10", 1), ("bnxt_re0", 1)];
        for (text, expected) in [
            ("", "1111"),
            ("mlx5", "1110"),
            ("mlx5_1", "1110"),
            ("=mlx5_1", "1100"),
            ("=mlx5_1:2, bnxt_re0,", "0101"),
            ("mlx5_1:1:0:0", "1010"),
            ("mlx5_1::3", "1110"),
            ("^mlx5_1:1", "0101"),
            ("^=mlx5_1", "0011"),
            ("=^mlx5_1", "0011"),
        ] {
            let filter = Filter::parse(text).unwrap();
            let admitted =
                ports.map(|(name, port)| u8::from(filter.admits(name, port)).to_string());
            assert_eq!(admitted.concat(), expected, "{text}");
        }
        let refusal = Filter::parse("mlx5_0:one").err().unwrap().to_string();
        assert!(refusal.contains("NCCL_IB_HCA") && refusal.contains("mlx5_0:one"), "{refusal}");
    }

    #[test]
    fn the_address_that_routes_best_is_taken() {
        let worst_first = [
            ("fe80::1", 1),
            ("::ffff:10.0.0.1", 1),
            ("fe80::1", 2),
            ("::ffff:169.254.0.1", 2),
            ("2001:db8::1", 2),
            ("::ffff:10.0.0.1", 2),
        ];
        let entries = worst_first.iter().zip(0..).map(|(&(text, gid_type), gid_index)| {
            let gid = bytemuck::cast(text.parse::<Ipv6Addr>().unwrap().octets());
            GidEntry { gid, gid_index, gid_type, port_num: 1, ndev_ifindex: 0 }
        });
        for count in 1..=worst_first.len() {
            assert_eq!(best_gid(entries.clone().take(count)).unwrap().gid_index, count as u32 - 1);
        }
    }

    #[test]
    fn speeds_are_those_on_the_box() {
        assert_eq!(
            [speed(2, 32), speed(2, 128), speed(16, 64)],
            [100_000, 400_000, 100_000].map(Some)
        );
        assert_eq!(speed(0, 0), None);
    }
}

//! Settings, and the addresses that follow from them.

use std::collections::HashSet;
use std::fmt;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::time::Duration;

use crate::error::cannot;
use crate::{Error, Result};

/// The settings of a session. Start from `Options::default()`. An empty text counts as none.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// `NCCL_SOCKET_IFNAME`: prefixes of the interfaces to use, best first, between commas.
    /// A leading `^` excludes them instead, and a leading `=` asks for whole names.
    pub socket_ifname: Option<String>,
    /// `NCCL_SOCKET_FAMILY`.
    pub socket_family: Option<Family>,
    /// `NCCL_COMM_ID`: `host:port` or `[v6]:port`, where rank 0 listens so that no id need travel.
    pub comm_id: Option<String>,
    /// `RCCL_SECRET`: with `comm_id`, what ranks prove to each other.
    pub secret: Option<String>,
    /// `NCCL_HOSTID`: ranks that give the same text count as one host.
    pub host_id: Option<String>,
    /// `RCCL_TIMEOUT`: how long to wait for all ranks to come (600 s).
    pub init_timeout: Duration,
    /// How long a rank may be silent before it counts as lost (600 s).
    pub heartbeat_limit: Duration,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            socket_ifname: None,
            socket_family: None,
            comm_id: None,
            secret: None,
            host_id: None,
            init_timeout: Duration::from_secs(600),
            heartbeat_limit: Duration::from_secs(600),
        }
    }
}

/// An address family.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    /// `AF_INET`.
    Ipv4,
    /// `AF_INET6`.
    Ipv6,
}

impl fmt::Display for Family {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Ipv4 { "AF_INET" } else { "AF_INET6" })
    }
}

/// An address of an interface that is up.
struct Interface {
    name: String,
    ip: IpAddr,
    prefix_len: u8,
}

impl Options {
    /// The address in `comm_id`.
    pub(crate) fn fixed_address(&self) -> Result<Option<SocketAddr>> {
        let Some(text) = given(&self.comm_id) else { return Ok(None) };
        let bad = |why: &dyn fmt::Display| {
            Error::BadSetting(format!("NCCL_COMM_ID={text} is not a usable host:port: {why}"))
        };
        let found = text.to_socket_addrs().map_err(|error| bad(&error))?;
        match found.filter(|address| self.allows(address.ip())).min_by_key(SocketAddr::is_ipv6) {
            Some(address) if address.port() == 0 => Err(bad(&"the port is 0")),
            Some(address) => Ok(Some(address)),
            None => Err(bad(&"it has no address of the family in NCCL_SOCKET_FAMILY")),
        }
    }

    /// The address at which to listen. If the choice is open, one on the network of `peer`.
    pub(crate) fn local_address(&self, peer: Option<IpAddr>) -> Result<IpAddr> {
        self.choose(&interfaces_up()?, peer)
    }

    /// The name and one address of each interface that may carry data, best first: those that
    /// `socket_ifname` lists, or else all of the best kind.
    pub fn data_interfaces(&self) -> Result<Vec<(String, IpAddr)>> {
        self.data_interfaces_beside(None)
    }

    pub(crate) fn data_interfaces_beside(
        &self,
        proven: Option<IpAddr>,
    ) -> Result<Vec<(String, IpAddr)>> {
        self.choose_all(&interfaces_up()?, proven)
    }

    /// With no rule, it is the kind of the `proven` address that counts as the best.
    fn choose_all(
        &self,
        interfaces: &[Interface],
        proven: Option<IpAddr>,
    ) -> Result<Vec<(String, IpAddr)>> {
        let (rule, first) = (given(&self.socket_ifname), self.choose(interfaces, proven)?);
        let rated =
            interfaces.iter().filter(|i| i.ip.is_ipv6() == first.is_ipv6()).filter_map(|i| {
                let rating =
                    rule.map_or(Some(rate_by_kind(i, None)), |it| rate_by_rule(&i.name, it));
                Some((rating?, i.name.clone(), i.ip))
            });
        let mut rated: Vec<_> = rated.collect();
        let leads = |ip: IpAddr| rule.is_none() && proven == Some(ip);
        rated.sort_by_key(|(rating, name, ip)| (!leads(*ip), *rating, name.clone()));
        let (best, listed) = (rated[0].0, rule.is_some_and(|rule| !rule.starts_with('^')));
        let (alone, mut seen) = (rule.is_none() && best == VIRTUAL, HashSet::new());
        rated.retain(|(rating, name, _)| (listed || *rating == best) && seen.insert(name.clone()));
        rated.truncate(if alone { 1 } else { usize::MAX });
        Ok(rated.into_iter().map(|(_, name, ip)| (name, ip)).collect())
    }

    fn choose(&self, interfaces: &[Interface], peer: Option<IpAddr>) -> Result<IpAddr> {
        let rule = given(&self.socket_ifname);
        let rated = interfaces.iter().filter(|i| self.allows(i.ip)).filter_map(|interface| {
            let rating = match rule {
                Some(rule) => rate_by_rule(&interface.name, rule)?,
                None => rate_by_kind(interface, peer),
            };
            Some(((rating, interface.ip.is_ipv6()), interface.ip))
        });
        rated.min_by_key(|&(rating, _)| rating).map(|(_, ip)| ip).ok_or_else(|| {
            let rule = rule.map(|rule| format!(" and matches NCCL_SOCKET_IFNAME={rule}"));
            let family =
                self.socket_family.map(|family| format!(" of NCCL_SOCKET_FAMILY={family}"));
            let all: Vec<_> = interfaces.iter().map(|i| format!("{} {}", i.name, i.ip)).collect();
            Error::BadSetting(format!(
                "no network interface is up with an address{}{}; this host has [{}]",
                family.unwrap_or_default(),
                rule.unwrap_or_default(),
                all.join(", ")
            ))
        })
    }

    fn allows(&self, ip: IpAddr) -> bool {
        self.socket_family.is_none_or(|family| (family == Family::Ipv6) == ip.is_ipv6())
    }
}

fn interfaces_up() -> Result<Vec<Interface>> {
    let all = if_addrs::get_if_addrs().map_err(cannot("list the network interfaces"))?;
    let up = all.into_iter().filter(if_addrs::Interface::is_oper_up).map(|found| {
        let prefix_len = match &found.addr {
            if_addrs::IfAddr::V4(address) => address.prefixlen,
            if_addrs::IfAddr::V6(address) => address.prefixlen,
        };
        Interface { ip: found.ip(), name: found.name, prefix_len }
    });
    Ok(up.collect())
}

pub(crate) fn given(setting: &Option<String>) -> Option<&str> {
    setting.as_deref().map(str::trim).filter(|text| !text.is_empty())
}

/// Lower is better; `None` is ruled out.
fn rate_by_rule(name: &str, rule: &str) -> Option<usize> {
    let (exclude, rule) = rule.strip_prefix('^').map_or((false, rule), |rest| (true, rest));
    let (exact, rule) = rule.strip_prefix('=').map_or((false, rule), |rest| (true, rest));
    let mut listed = rule.split(',').map(str::trim).filter(|item| !item.is_empty());
    let position =
        listed.position(|item| if exact { name == item } else { name.starts_with(item) });
    // Excluding some interfaces is no wish for loopback, which no other host can reach.
    if exclude { position.is_none().then_some(usize::from(name == "lo")) } else { position }
}

/// The rating of bridges and tunnels, of which each leads somewhere else.
const VIRTUAL: usize = 3;
const VIRTUAL_NAMES: [&str; 10] =
    ["br-", "cali", "cilium", "cni", "docker", "flannel", "kube", "tailscale", "tun", "wg"];

fn rate_by_kind(interface: &Interface, peer: Option<IpAddr>) -> usize {
    let same_bits = match (interface.ip, peer) {
        (IpAddr::V4(a), Some(IpAddr::V4(b))) => (a.to_bits() ^ b.to_bits()).leading_zeros(),
        (IpAddr::V6(a), Some(IpAddr::V6(b))) => (a.to_bits() ^ b.to_bits()).leading_zeros(),
        _ => 0,
    };
    let near_peer = same_bits >= u32::from(interface.prefix_len).max(1);
    match interface.name.as_str() {
        name if name.starts_with("ib") => 0,
        "lo" => 4,
        _ if near_peer => 1,
        name if VIRTUAL_NAMES.iter().any(|prefix| name.starts_with(prefix)) => VIRTUAL,
        name if name.starts_with("virbr") => 5,
        _ => 2,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_interface_follows_the_settings() {
        let interfaces = [
            ("lo", "127.0.0.1", 8),
            ("docker0", "172.17.0.1", 16),
            ("eth10", "fd00::1", 64),
            ("eth10", "10.0.0.1", 24),
            ("eth1", "10.0.1.1", 24),
            ("flannel.1", "10.244.0.0", 32),
        ]
        .map(|(name, ip, prefix_len)| Interface {
            name: name.into(),
            ip: ip.parse().unwrap(),
            prefix_len,
        });
        for (rule, proven, expected) in [
            ("", None, "eth1 eth10"),
            ("", Some("10.0.0.1"), "eth10 eth1"),
            ("", Some("10.244.0.0"), "flannel.1"),
            ("lo,eth", Some("10.0.0.1"), "lo eth1 eth10"),
            ("^eth10,f", None, "docker0 eth1"),
        ] {
            let proven = proven.map(|ip: &str| ip.parse().unwrap());
            let options = Options { socket_ifname: Some(rule.into()), ..Options::default() };
            let (names, _): (Vec<_>, Vec<_>) =
                options.choose_all(&interfaces, proven).unwrap().into_iter().unzip();
            assert_eq!(names.join(" "), expected);
        }
        for (rule, socket_family, peer, expected) in [
            ("", None, None, "10.0.0.1"),
            ("", None, Some("10.0.1.9"), "10.0.1.1"),
            ("", Some(Family::Ipv6), None, "fd00::1"),
            ("eth1", None, None, "10.0.0.1"),
            ("=eth1", None, None, "10.0.1.1"),
            (" ib, docker ,eth,", None, None, "172.17.0.1"),
            ("^docker", None, None, "10.0.0.1"),
            ("^=eth10,docker0", None, None, "10.0.1.1"),
            ("^eth,docker,f", None, None, "127.0.0.1"),
            ("=eth", None, None, "NCCL_SOCKET_IFNAME==eth; this host has [lo 127.0.0.1, "),
            ("lo", Some(Family::Ipv6), None, "NCCL_SOCKET_FAMILY=AF_INET6 and matches"),
        ] {
            let options =
                Options { socket_ifname: Some(rule.into()), socket_family, ..Options::default() };
            match options.choose(&interfaces, peer.map(|ip: &str| ip.parse().unwrap())) {
                Ok(ip) => assert_eq!(ip.to_string(), expected, "{rule:?}"),
                Err(error) => {
                    assert!(
                        expected.starts_with("NCCL") && error.to_string().contains(expected),
                        "{rule:?}: {error}"
                    );
                }
            }
        }
    }
}

//! Finds the network that a rank is to use.

use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;

use crate::plugin::Plugin;
use crate::rdma::Fabric;
use crate::verbs::Verbs;
use crate::{Error, Options, Result, Settings};

pub(crate) const SOCKET: &str = "Socket";
const VERBS: &str = "IB";

/// A network device, as its driver describes it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Nic {
    /// Such as `eth0` or `mlx5_0`.
    pub name: String,
    /// Which of its device's ports it is, from 1.
    pub port: u8,
    /// Its device's folder in sysfs, whose name is mostly a PCI address.
    pub path: Option<PathBuf>,
    /// In Mbit/s.
    pub speed: Option<u32>,
    /// Whether an [`Endpoint::test_gpu_access`](crate::Endpoint::test_gpu_access) could pass.
    pub may_reach_gpus: bool,
}

/// One kind of network, and this machine's NICs on it.
pub struct Network {
    pub(crate) name: String,
    nics: Vec<Nic>,
    /// `None` for TCP, whose NICs are the interfaces.
    pub(crate) fabric: Option<Arc<dyn Fabric>>,
    pub(crate) interfaces: Vec<IpAddr>,
    pub(crate) sockets: u8,
}

impl Network {
    /// Takes the one that the settings name, or else the first that works of a plugin, verbs and
    /// TCP. `interfaces` are those that TCP may use, by name and address, best first.
    pub fn find(
        options: &Options,
        settings: &Settings,
        interfaces: &[(String, IpAddr)],
    ) -> Result<Self> {
        let nic = |(name, _): &(String, _)| Nic {
            name: name.clone(),
            port: 1,
            path: None,
            speed: None,
            may_reach_gpus: false,
        };
        let tcp = Self {
            name: SOCKET.to_owned(),
            nics: interfaces.iter().map(nic).collect(),
            fabric: None,
            interfaces: interfaces.iter().map(|&(_, address)| address).collect(),
            sockets: settings.sockets,
        };
        let wanted = settings.network.as_deref();
        let is_wanted = |name: &str| wanted.is_some_and(|wanted| wanted.eq_ignore_ascii_case(name));
        let mut reasons = Vec::new();
        let mut pass_over = |error, was_asked_for: bool| match error {
            Error::Unavailable(reason) => {
                match was_asked_for && wanted.is_none() {
                    true => tracing::warn!(target: "NET", "{reason}"),
                    false => tracing::info!(target: "NET", "{reason}"),
                }
                reasons.push(reason);
                Ok(())
            }
            error => Err(error),
        };

        if is_wanted(SOCKET) {
            return Ok(tcp);
        }
        // Plugins may be called IB too, so they come first even then.
        let communicator = u64::from_le_bytes(options.derive("plugins' name for a communicator"));
        for wish in plugin_wishes(settings.plugins.as_deref()) {
            match Plugin::load(wish, wanted, communicator, settings.verbs.traffic_class) {
                Ok(plugin) => {
                    let (name, nics) = (plugin.name.clone(), plugin.nics.clone());
                    return Ok(Self {
                        name,
                        nics,
                        fabric: Some(Arc::new(Arc::new(plugin))),
                        ..tcp
                    });
                }
                Err(error) => pass_over(error.about("a network plugin"), wish.is_some())?,
            }
        }
        if wanted.is_none() || is_wanted(VERBS) {
            let asked_for = settings.verbs.ports.is_some() && !settings.verbs.disabled;
            match Verbs::find(&settings.verbs) {
                Ok(verbs) => {
                    let (name, nics) = (VERBS.to_owned(), verbs.nics());
                    return Ok(Self { name, nics, fabric: Some(Arc::new(verbs)), ..tcp });
                }
                Err(error) => pass_over(error.about("verbs"), asked_for)?,
            }
        }
        let Some(wanted) = wanted else { return Ok(tcp) };
        reasons.insert(0, format!("NCCL_NET={wanted} is not available"));
        Err(Error::Unavailable(reasons.join("; ")))
    }

    /// As `NCCL_NET` names it.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether it is verbs or a plugin's, as opposed to TCP.
    pub fn is_rdma(&self) -> bool {
        self.fabric.is_some()
    }

    /// Its NICs on this machine.
    pub fn nics(&self) -> &[Nic] {
        &self.nics
    }
}

/// `None` stands for the default plugin.
fn plugin_wishes(list: Option<&str>) -> Vec<Option<&str>> {
    let Some(list) = list else { return vec![None] };
    let wishes = list.split(',').map(str::trim);
    wishes.filter(|wish| !wish.is_empty() && !wish.eq_ignore_ascii_case("none")).map(Some).collect()
}

//! InfiniBand and RoCE, through libibverbs.

mod choice;
mod ffi;
mod objects;
mod port;
mod queue;

use std::sync::Arc;

use self::choice::Filter;
use self::objects::Adapter;
use self::port::Port;
use crate::error::LinkResult;
use crate::rdma::{Fabric, Queue};
use crate::switchboard::Half;
use crate::{Error, Nic, Result, VerbsSettings};

/// The active ports that the settings allow, of which there is at least one.
pub(crate) struct Verbs {
    ports: Vec<Arc<Port>>,
}

impl Verbs {
    pub(crate) fn find(settings: &VerbsSettings) -> Result<Self> {
        if settings.disabled {
            return Err(Error::Unavailable("NCCL_IB_DISABLE is set".to_owned()));
        }
        let filter = Filter::parse(settings.ports.as_deref().unwrap_or_default())?;
        let api = ffi::api().map_err(|reason| Error::Unavailable(reason.to_owned()))?;
        let (mut ports, mut reasons) = (Vec::new(), Vec::new());
        let numbers = || 1..=u8::MAX;
        let mut adapters =
            Adapter::open_all(api, |name| numbers().any(|number| filter.admits(name, number)));
        // Rails pair up by position, so mlx5_10 comes after mlx5_9 on every node.
        adapters.sort_by_key(|(name, _)| (name.len(), name.clone()));
        for (name, adapter) in adapters {
            let opened =
                adapter.map_err(|error| reasons.push(format!("cannot open {name}: {error}")));
            let Ok(adapter) = opened.map(Arc::new) else { continue };
            let all = numbers().map_while(|number| Some((number, adapter.port(number).ok()?)));
            for (number, attributes) in all.filter(|&(number, _)| filter.admits(&name, number)) {
                match Port::new(&adapter, number, attributes, settings) {
                    Ok(port) => ports.push(Arc::new(port)),
                    Err(Error::Unavailable(reason)) => reasons.push(reason),
                    Err(error) => return Err(error),
                }
            }
        }
        if !ports.is_empty() {
            reasons.iter().for_each(|reason| tracing::info!(target: "NET", "{reason}"));
            return Ok(Self { ports });
        }
        Err(Error::Unavailable(match &settings.ports {
            _ if !reasons.is_empty() => reasons.join(", "),
            Some(list) => format!("no RDMA port matches NCCL_IB_HCA={list}"),
            None => "there is no InfiniBand or RoCE device".to_owned(),
        }))
    }

    pub(crate) fn nics(&self) -> Vec<Nic> {
        self.ports.iter().map(|port| port.nic()).collect()
    }
}

impl Fabric for Verbs {
    fn open(&self, nic: usize, half: Half, _: u32) -> LinkResult<Box<dyn Queue>> {
        Ok(Box::new(queue::Queue::new(&self.ports[nic], half)?))
    }
}

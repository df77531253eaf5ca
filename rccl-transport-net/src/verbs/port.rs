//! An active port, and the connections that start from it.

use std::ffi::c_uint;
use std::sync::Arc;
use std::{fmt, fs, io};

use bytemuck::Zeroable;
use serde::{Deserialize, Serialize};

use super::objects::{Adapter, QueuePair};
use super::{choice, ffi};
use crate::{Error, Nic, Result, VerbsSettings};

/// Where a queue pair is.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Address {
    pub(super) is_roce: bool,
    gid: [u64; 2],
    lid: u16,
    mtu: u32,
    pair: u32,
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.is_roce {
            true => write!(f, "RoCE address {}", choice::as_address(self.gid).to_canonical()),
            false => write!(f, "InfiniBand LID {}", self.lid),
        }
    }
}

pub(super) struct Port {
    pub(super) adapter: Arc<Adapter>,
    number: u8,
    attributes: ffi::PortAttr,
    gid: ffi::GidEntry,
    settings: VerbsSettings,
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{} (GID {})", self.adapter.name, self.number, self.gid.gid_index)
    }
}

impl Port {
    pub(super) fn new(
        adapter: &Arc<Adapter>,
        number: u8,
        attributes: ffi::PortAttr,
        settings: &VerbsSettings,
    ) -> Result<Self> {
        let name = format!("{}:{number}", adapter.name);
        if attributes.state != ffi::PORT_ACTIVE {
            return Err(Error::Unavailable(format!("{name} is down")));
        }
        let gid = match settings.gid_index {
            // Jobs set it for their RoCE ports; InfiniBand has one address that matters.
            _ if attributes.link_layer != ffi::LINK_LAYER_ETHERNET => adapter.gid(number, 0),
            Some(index) => Some(adapter.gid(number, index).ok_or_else(|| {
                Error::Invalid(format!(
                    "NCCL_IB_GID_INDEX={index}: {name} has no such address; unset it, or leave the \
                     port out with NCCL_IB_HCA"
                ))
            })?),
            None => {
                let indices = (0..=u8::MAX).take(attributes.gid_tbl_len as usize);
                choice::best_gid(indices.filter_map(|index| adapter.gid(number, index)))
            }
        };
        let gid = gid.ok_or_else(|| Error::Unavailable(format!("{name} has no address")))?;
        Ok(Self { adapter: adapter.clone(), number, attributes, gid, settings: settings.clone() })
    }

    pub(super) fn nic(&self) -> Nic {
        Nic {
            name: self.adapter.name.clone(),
            port: self.number,
            path: fs::canonicalize(self.adapter.path.join("device")).ok(),
            speed: choice::speed(self.attributes.active_width, self.attributes.active_speed),
            may_reach_gpus: true,
        }
    }

    pub(super) fn address(&self, pair: &QueuePair) -> Address {
        let ffi::PortAttr { lid, active_mtu: mtu, link_layer, .. } = self.attributes;
        let is_roce = link_layer == ffi::LINK_LAYER_ETHERNET;
        Address { is_roce, gid: self.gid.gid, lid, mtu, pair: pair.number() }
    }

    /// Connects a new `pair` to `peer`, which may then do what `access` allows.
    pub(super) fn connect(
        &self,
        pair: &mut QueuePair,
        peer: Address,
        access: c_uint,
    ) -> io::Result<()> {
        let (ours, settings) = (self.address(pair), &self.settings);
        if ours.is_roce != peer.is_roce {
            return Err(io::Error::other("choose ports of one kind with NCCL_IB_HCA"));
        }
        let other_subnet = ours.gid[0] != peer.gid[0];
        let needs_route = self.attributes.flags & ffi::QPF_GRH_REQUIRED != 0;
        let grh = ffi::GlobalRoute {
            dgid: peer.gid,
            flow_label: 0,
            sgid_index: self.gid.gid_index as u8,
            hop_limit: u8::MAX,
            traffic_class: settings.traffic_class.unwrap_or(0),
        };
        let attributes = ffi::QpAttr {
            port_num: self.number,
            qp_access_flags: access,
            path_mtu: ours.mtu.min(peer.mtu),
            dest_qp_num: peer.pair,
            ah_attr: ffi::AhAttr {
                grh,
                dlid: peer.lid,
                sl: settings.service_level,
                is_global: (ours.is_roce || other_subnet || needs_route).into(),
                port_num: self.number,
                ..Zeroable::zeroed()
            },
            max_rd_atomic: 1,
            max_dest_rd_atomic: 1,
            timeout: settings.timeout,
            retry_cnt: settings.retries,
            // Credits see to it that a receive is always posted: 0.64 ms, for ever, is a safety net.
            min_rnr_timer: 12,
            rnr_retry: 7,
            ..Zeroable::zeroed()
        };
        let port = ffi::QP_PKEY_INDEX | ffi::QP_PORT | ffi::QP_ACCESS_FLAGS;
        let path = ffi::QP_AV | ffi::QP_PATH_MTU | ffi::QP_DEST_QPN;
        let receiving = ffi::QP_RQ_PSN | ffi::QP_MAX_DEST_RD_ATOMIC | ffi::QP_MIN_RNR_TIMER;
        let retries = ffi::QP_TIMEOUT | ffi::QP_RETRY_CNT | ffi::QP_RNR_RETRY;
        pair.enter(ffi::QPS_INIT, attributes, port)?;
        pair.enter(ffi::QPS_RTR, attributes, path | receiving)?;
        pair.enter(ffi::QPS_RTS, attributes, retries | ffi::QP_SQ_PSN | ffi::QP_MAX_QP_RD_ATOMIC)
    }
}

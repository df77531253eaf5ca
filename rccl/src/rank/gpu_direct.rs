//! Which NICs reach a rank's GPU memory, so that its FIFOs need not lie in the host's.

use std::sync::Arc;

use rccl_device::fifo::{Fifo, SLOTS};
use rccl_device::link::{Memory, Place, Span};
use rccl_device::{Device, Gpu, Region};
use rccl_topo::{Direction, Topology};
use rccl_transport_net::Endpoint;

use super::Rank;

const TEST_BYTES: usize = 512 << 10;
/// A dma-buf has whole pages, of 64 KiB on some hosts.
const SLOT_UNIT: usize = (64 << 10) / SLOTS;

/// How a NIC's driver learns where the memory is.
#[derive(Clone, Copy, PartialEq)]
enum Way {
    DmaBuf,
    PeerMemory,
}

impl Way {
    fn allocate(self, gpu: &'static Gpu, bytes: usize) -> rccl_device::Result<(Region, Place)> {
        let region = gpu.allocate_unfilled(bytes)?;
        let dma_buf = (self == Self::DmaBuf).then(|| gpu.dma_buf(&region)).transpose()?;
        Ok((region, Place::Gpu { dma_buf: dma_buf.map(Arc::new) }))
    }

    fn test(self, gpu: &'static Gpu, endpoint: &Endpoint, rail: usize) -> Result<(), String> {
        let (region, place) = self.allocate(gpu, TEST_BYTES).map_err(|error| error.to_string())?;
        let memory = Memory { span: Span::from(&region), place };
        // SAFETY: the region is the GPU's, and ours alone.
        unsafe { endpoint.test_gpu_access(rail as u32, &gpu, &memory) }.map_err(|it| it.to_string())
    }

    fn name(self) -> &'static str {
        if self == Self::DmaBuf { "dma-buf" } else { "peer memory" }
    }
}

/// How one NIC writes into a GPU's memory.
#[derive(Clone, Copy)]
struct Access {
    gpu: &'static Gpu,
    way: Way,
    /// Whether it is to read there too.
    sends: bool,
}

/// For each rail of an endpoint, its access, if it has any.
#[derive(Default)]
pub(super) struct GpuDirect {
    rails: Vec<Option<Access>>,
}

impl GpuDirect {
    /// Tests the rails that `topology` allows. `nics` are the ports' numbers there, by rail.
    pub(super) fn probe(
        rank: &Rank,
        gpu: &'static Gpu,
        topology: &Topology,
        endpoint: &Endpoint,
        nics: &[usize],
    ) -> Self {
        // The test cannot stand in for this: data that is held back shows only to a running kernel.
        let obstacle = gpu.nic_obstacle().unwrap_or_else(|error| Some(error.to_string()));
        let probe = |(rail, &nic): (usize, &usize)| {
            let (node, port) =
                (topology.gpu(rank.index)?, topology.ports().iter().find(|it| it.dev == nic)?);
            let [receive, send] =
                [Direction::Receive, Direction::Send].map(|it| topology.gdr(node, port, it));
            let way = match &obstacle {
                Some(why) => Err(why.clone()),
                None if receive.allowed => working_way(rank, gpu, endpoint, rail),
                None => Err(receive.why),
            };
            let outcome = match &way {
                Ok(way) if send.allowed => format!("reaches GPU memory by {}", way.name()),
                Ok(way) => {
                    format!("only receives into GPU memory, by {}: {}", way.name(), send.why)
                }
                Err(why) => format!("goes through host memory: {why}"),
            };
            tracing::info!(target: "NET", "{rank}: {} {outcome}", port.name);
            way.ok().map(|way| Access { gpu, way, sends: send.allowed })
        };
        Self { rails: nics.iter().enumerate().map(probe).collect() }
    }

    /// A FIFO for a link on `rail`, in the best memory that its NIC reaches.
    pub(super) fn fifo(
        &self,
        device: &dyn Device,
        rail: usize,
        sending: bool,
        slot_bytes: usize,
    ) -> rccl_device::Result<Fifo> {
        let slot_bytes = slot_bytes.next_multiple_of(SLOT_UNIT);
        let access = rail.checked_rem(self.rails.len()).and_then(|rail| self.rails[rail]);
        match access.filter(|access| access.sends || !sending) {
            Some(Access { gpu, way, .. }) => {
                let (region, place) = way.allocate(gpu, SLOTS * slot_bytes)?;
                Fifo::in_device(device, region, place)
            }
            None => Fifo::new(device, slot_bytes),
        }
    }
}

fn working_way(
    rank: &Rank,
    gpu: &'static Gpu,
    endpoint: &Endpoint,
    rail: usize,
) -> Result<Way, String> {
    let ways = [Way::DmaBuf, Way::PeerMemory];
    let mut reasons = Vec::new();
    for way in ways.into_iter().filter(|&way| way != Way::DmaBuf || rank.settings.dma_buf_enabled) {
        match way.test(gpu, endpoint, rail) {
            Ok(()) => return Ok(way),
            Err(reason) => reasons.push(format!("the test by {} failed: {reason}", way.name())),
        }
    }
    Err(reasons.join("; "))
}

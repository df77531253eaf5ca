//! A rank's work in a communicator of several teams.
//!
//! Kernels post and read messages in FIFOs, which the proxy mirrors, so a graph replays with no
//! help from the host. What a group needs for the first time is set up before any of its launches,
//! on any rank that the thread drives. That waits for no peer, and puts nothing on a stream.

mod plans;
mod ports;
mod program;
mod shelf;
mod strands;
pub(crate) mod tuning;
mod watch;

use std::sync::Arc;

use bytemuck::bytes_of;
use rccl_device::Gpu;
use rccl_device::link::Dialer;
use rccl_kernels::layout::{BULK_THREADS, LinkedArgs};
use rccl_plan::{Cluster, Network, Transfer, Work};

use self::plans::Plans;
use self::ports::Ports;
pub(crate) use self::strands::{Strands, strand_bytes};
pub(crate) use self::watch::Watch;
use crate::executor::Launcher;
use crate::lender::Lender;
use crate::scratch::Seats;
use crate::transfers::Transfers;
use crate::{Options, Result};

/// A rank's way to the other teams.
pub struct Uplink {
    /// The rank, in the communicator.
    pub rank: usize,
    /// Every rank's node and team.
    pub cluster: Arc<Cluster>,
    /// Opens the links. The executor is its only owner.
    pub dialer: Arc<dyn Dialer>,
    /// What the cost model is to assume, which is the same on all ranks.
    pub network: Network,
}

pub(crate) struct Links {
    ports: Ports,
    plans: Plans,
    /// The group that has been prepared: its calls, its transfers within the team, and the others.
    calls: Vec<LinkedArgs>,
    near: Vec<Transfer>,
    strands: Strands,
}

impl Links {
    pub(crate) fn new(
        gpu: &'static Gpu,
        options: &Options,
        seats: Seats,
        uplink: Uplink,
    ) -> Result<Self> {
        let Uplink { rank, cluster, dialer, network } = uplink;
        Ok(Self {
            ports: Ports::new(gpu, dialer, cluster.team(rank))?,
            plans: Plans::new(options, seats, rank, cluster, network),
            calls: Vec::new(),
            near: Vec::new(),
            strands: Strands::default(),
        })
    }

    pub(crate) fn watch(&self) -> Arc<Watch> {
        Arc::clone(&self.ports.watch)
    }

    /// Opens the links that `work` needs, and works out its launches.
    pub(crate) fn prepare(&mut self, work: &Work<'_>) -> Result<()> {
        self.calls.clear();
        for call in work.calls {
            self.calls.push(self.plans.arguments(call, &mut self.ports)?);
        }
        let watch = self.watch();
        let seated =
            |transfer: &Transfer| Some(Transfer { peer: watch.seat(transfer.peer)?, ..*transfer });
        self.near.clear();
        self.near.extend(work.transfers.iter().filter_map(seated));
        let far = work.transfers.iter().filter(|transfer| seated(transfer).is_none());
        self.strands.tabulate(far, &mut self.ports)
    }

    /// # Safety
    /// `work` was the last to be prepared. The rest is as for [`Transfers::launch`].
    pub(crate) unsafe fn launch(
        &self,
        launcher: &Launcher<'_>,
        work: &Work<'_>,
        transfers: &mut Transfers,
        lender: &Lender<'_>,
        table: usize,
    ) -> Result<()> {
        self.ports.wake_proxy();
        for call in &self.calls {
            let args = LinkedArgs {
                team: launcher.team(call.team.blocks as usize, BULK_THREADS),
                ..*call
            };
            // SAFETY: the kernel's own arguments. The watch keeps the program and the FIFOs until
            // the kernels have stopped.
            unsafe { launcher.launch(launcher.kernels.linked_plan, &args.team, bytes_of(&args))? };
        }
        let near = Work { transfers: &self.near, ..*work };
        // SAFETY: the caller's contract.
        unsafe { transfers.launch(launcher, &near, Some(&self.strands), lender, table) }
    }

    /// Closes every link for good.
    pub(crate) fn hang_up(&mut self) {
        self.ports.hang_up();
    }
}

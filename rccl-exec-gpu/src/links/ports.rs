//! The ends of links that this rank has opened, each with its FIFO.

use std::collections::HashMap;
use std::sync::Arc;

use bytemuck::Zeroable;
use rccl_device::Gpu;
use rccl_device::fifo::{self, Control};
use rccl_device::link::{self, Dialer, Route, Traffic};
use rccl_kernels::layout::{self, Door, TRANSFER_SLOT_BYTES};
use rccl_plan::{Direction, Plan};
use rccl_proxy::Proxy;
use static_assertions::{const_assert, const_assert_eq};

use super::Watch;
use super::shelf::{Shelf, Spot};
use super::tuning::MESSAGE_BYTES;
use crate::{Error, Result};

const_assert!(fifo::SLOTS >= Plan::FIFO_DEPTH);
const_assert_eq!(layout::FIFO_SLOTS, fifo::SLOTS);
const_assert_eq!(layout::FIFO_POSTED, Control::POSTED);
const_assert_eq!(layout::FIFO_FREED, Control::FREED);
const_assert_eq!(layout::FIFO_HEADERS, Control::HEADERS);
const_assert_eq!(layout::FIFO_HEADER_BYTES, Control::HEADER_BYTES);
const_assert_eq!(layout::FIFO_AWAITED, Control::AWAITED);

pub(super) struct Ports {
    gpu: &'static Gpu,
    proxy: Proxy,
    /// Gone once the rank has hung up.
    dialer: Option<Arc<dyn Dialer>>,
    doors: HashMap<(Route, Direction), Door>,
    shelf: Shelf,
    pub(super) watch: Arc<Watch>,
}

impl Ports {
    pub(super) fn new(gpu: &'static Gpu, dialer: Arc<dyn Dialer>, team: &[usize]) -> Result<Self> {
        let watch = Arc::new(Watch::new(team));
        let listener = Arc::clone(&watch);
        let proxy =
            Proxy::start(move |failure| listener.explain(failure.peer as usize, failure.error));
        Ok(Self {
            gpu,
            proxy: proxy.map_err(Error::Proxy)?,
            dialer: Some(dialer),
            doors: HashMap::new(),
            shelf: Shelf::default(),
            watch,
        })
    }

    /// The lanes that it takes to use every NIC between here and `peer`.
    pub(super) fn lanes(&self, peer: usize) -> usize {
        self.dialer.as_ref().map_or(1, |dialer| dialer.lanes(peer))
    }

    /// One end of `route`, which is opened at first use. If the network refuses, the FIFO is broken
    /// from the start, so that the kernel fails as it would after any other failure of the link.
    pub(super) fn door(&mut self, route: Route, direction: Direction) -> Result<Door> {
        if let Some(door) = self.doors.get(&(route, direction)) {
            return Ok(*door);
        }
        let dialer = self.dialer.as_deref().ok_or(Error::HungUp)?;
        let (peer, sends) = (route.peer as u32, direction == Direction::Send);
        let slot_bytes = match route.traffic {
            Traffic::Collectives => MESSAGE_BYTES,
            Traffic::Transfers | Traffic::Puts => TRANSFER_SLOT_BYTES,
        };
        let fifo = dialer.fifo(&self.gpu, route, sends, slot_bytes)?;
        self.watch.add(route.peer, direction, fifo.clone());
        let opened: Result<(), link::Error> = match direction {
            Direction::Send => {
                dialer.sender(route).map(|end| self.proxy.send(peer, fifo.clone(), end))
            }
            Direction::Receive => {
                dialer.receiver(route).map(|end| self.proxy.receive(peer, fifo.clone(), end))
            }
        };
        if let Err(cause) = opened {
            self.watch.explain(route.peer, cause);
            fifo.control().set_broken();
        }
        let fifo::Layout { control, data, slot_bytes } = fifo.layout();
        let (slot_bytes, sends) = (slot_bytes as u32, sends.into());
        let door = Door { control, data, slot_bytes, peer, sends, ..Door::zeroed() };
        self.doors.insert((route, direction), door);
        Ok(door)
    }

    /// Room for a program, which lasts as long as the FIFOs do.
    pub(super) fn reserve(&mut self, bytes: usize) -> Result<Spot> {
        Ok(self.shelf.reserve(self.gpu, bytes, |pinned| self.watch.keep(pinned))?)
    }

    pub(super) fn wake_proxy(&self) {
        self.proxy.wake();
    }

    /// Kernels wait until their messages have left, so there is nothing to flush.
    pub(super) fn hang_up(&mut self) {
        self.proxy.abort();
        self.dialer = None;
    }
}

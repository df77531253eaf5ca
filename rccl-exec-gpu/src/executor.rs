//! One rank's device state, from init to teardown, and the submission of a group.

use std::mem::offset_of;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};
use std::{ptr, thread};

use rccl_ce::Engine;
use rccl_device::gpu::{Current, Event, Kernel, Launch, Stream};
use rccl_device::loans::Loans;
use rccl_device::retire::{self, Retiring};
use rccl_device::{Device, Gpu, Region};
use rccl_kernels::layout::{Counters, MAX_LANES, State, Team};
use rccl_plan::{Wiring, Work};

use crate::collective::Collectives;
use crate::kernels::Kernels;
use crate::lender::Lender;
use crate::links::{Links, strand_bytes};
use crate::order::Order;
use crate::scratch::{Layout, Scratch, Seats};
use crate::transfers::{Transfers, table_bytes};
use crate::{Error, Monitor, Options, Result, Uplink};

/// An offset in [`Resident::memory`], which holds the [`State`], the programs and then the table.
const PROGRAMS: usize = size_of::<State>();

/// What a stopped kernel still touches. A graph that has captured one keeps this alive, so it can
/// be replayed, to no effect, or destroyed after its communicator has gone.
pub(crate) struct Resident {
    pub(crate) gpu: &'static Gpu,
    /// The end of the latest work.
    pub(crate) finished: Event,
    memory: Region,
    status: Region,
    /// Has a clone for each graph.
    graphs: Arc<()>,
}

impl Resident {
    /// What a graph holds.
    pub(crate) fn hold(self: &Arc<Self>) -> impl Send + Sync + use<> {
        (Arc::clone(self), Arc::clone(&self.graphs))
    }

    pub(crate) fn has_graphs(&self) -> bool {
        Arc::strong_count(&self.graphs) > 1
    }

    fn write(&self, offset: usize, bytes: &[u8]) -> rccl_device::Result<()> {
        assert!(offset + bytes.len() <= self.memory.bytes());
        // SAFETY: the range is within our memory. Kernels that run meanwhile read only whole words
        // of it, atomically.
        unsafe {
            self.gpu.copy(self.memory.address() + offset, bytes.as_ptr() as usize, bytes.len())
        }
    }

    fn may_run_again(&self) -> rccl_device::Result<bool> {
        Ok(self.has_graphs() || !self.finished.is_reached()?)
    }

    /// Makes the kernels that have yet to start leave at once.
    fn stop(&self) -> rccl_device::Result<()> {
        self.write(offset_of!(State, stopped), &1_u64.to_ne_bytes())
    }

    /// [`Self::stop`], ahead of the queue of releases, which may be waiting for another
    /// communicator's kernels. The copy too can be held up, so it gets a thread.
    fn stop_within(self: &Arc<Self>, limit: Duration) {
        if !self.may_run_again().inspect_err(warn_unstopped).unwrap_or(true) {
            return;
        }
        let (resident, (done, wait)) = (Arc::clone(self), mpsc::channel());
        // If no thread can be had, the wait ends at once, and the release stops the kernels.
        _ = thread::Builder::new().name("rccl-stop".into()).spawn(move || {
            _ = resident.stop().inspect_err(warn_unstopped);
            drop(resident);
            _ = done.send(());
        });
        _ = wait.recv_timeout(limit);
    }

    /// Returns once no kernel will touch scratch memory again, or the GPU has failed.
    fn quiesce(&self) -> rccl_device::Result<()> {
        if self.may_run_again()? {
            self.stop()?;
        }
        while !self.finished.is_reached()? {
            thread::sleep(Duration::from_micros(200));
        }
        Ok(())
    }
}

/// A GPU that has failed runs nothing any more, so this is no error.
fn warn_unstopped(error: &rccl_device::Error) {
    tracing::warn!(target: "INIT", "stopping a communicator's kernels: {error}");
}

/// One rank of one communicator on a GPU. Dropping it stops its kernels and then frees its memory,
/// in the background.
pub struct Executor {
    /// First, so that the kernels have left before anything else is released.
    _teardown: Retiring,
    resident: Arc<Resident>,
    kernels: &'static Kernels,
    team: Team,
    collectives: Collectives,
    transfers: Transfers,
    /// The address of the transfers' table.
    table: usize,
    /// If there are other teams. It then runs the collectives.
    links: Option<Links>,
    loans: Arc<Loans>,
    engine: Option<Engine>,
    /// The number of the next collective.
    sequence: u64,
    order: Order,
    monitor: Monitor,
}

impl Executor {
    /// Plans are fitted to `wiring`, which all ranks then agree on, and otherwise to the fabric.
    pub fn new(
        gpu: &'static Gpu,
        options: &Options,
        wiring: Option<&Wiring>,
        scratch: Scratch,
        uplink: Option<Uplink>,
    ) -> Result<Self> {
        assert!((1..=MAX_LANES).contains(&options.max_blocks));
        assert_eq!(options.has_links, uplink.is_some());
        assert!(options.ranks == 1 || scratch.regions.len() == options.ranks);
        let layout = Layout::new(options);
        assert!(scratch.regions.iter().all(|region| region.bytes() >= layout.bytes));
        let seats @ Seats { addresses, .. } = Seats::new(&scratch, &layout);
        let (collectives, programs) = Collectives::new(options, wiring, &seats);

        let table = PROGRAMS + size_of_val(&programs[..]);
        let strand_bytes = uplink.as_ref().map_or(0, |uplink| strand_bytes(uplink.cluster.ranks()));
        let links = uplink.map(|uplink| Links::new(gpu, options, seats, uplink)).transpose()?;
        let monitor = Monitor::new(links.as_ref().map(Links::watch))?;
        let resident = Arc::new(Resident {
            gpu,
            finished: gpu.outside_capture(Current::create_event)?,
            memory: gpu.allocate(table + table_bytes(strand_bytes))?,
            status: gpu.map_host(monitor.page.clone())?,
            graphs: Arc::default(),
        });
        let mut state: Box<State> = bytemuck::zeroed_box();
        let first = options.first_sequence;
        let slots = first << layout.packets.shift;
        state.counters = [Counters { calls: first, slots }; MAX_LANES];
        (state.scratch, state.barriers) = (addresses, [first; MAX_LANES]);
        resident.write(0, &bytemuck::bytes_of(&*state)[..offset_of!(State, links)])?;
        resident.write(PROGRAMS, bytemuck::cast_slice(&programs))?;

        let (leaving, stopper) = (Arc::clone(&resident), monitor.clone());
        Ok(Self {
            _teardown: Retiring::new(move || {
                stopper.abort();
                _ = leaving.quiesce().inspect_err(warn_unstopped);
                // The monitor keeps the FIFOs.
                drop((scratch, stopper));
            }),
            kernels: Kernels::of(gpu)?,
            team: Team {
                state: resident.memory.address() as u64,
                status: resident.status.address() as u64,
                scratch: addresses[options.rank],
                rank: options.rank as u32,
                ranks: options.ranks as u32,
                blocks: 0,
                threads: 0,
            },
            collectives,
            transfers: Transfers::new(options),
            table: resident.memory.address() + table,
            links,
            loans: Arc::default(),
            engine: None,
            sequence: first,
            order: gpu.outside_capture(|current| {
                Order::new(current, Arc::clone(&resident), options.order_graphs)
            })?,
            resident,
            monitor,
        })
    }

    /// A handle that other threads can use.
    pub fn monitor(&self) -> Monitor {
        self.monitor.clone()
    }

    /// Lets calls on buffers within `loans` skip the scratch memory.
    pub fn use_loans(&mut self, loans: Arc<Loans>) {
        self.loans = loans;
    }

    /// Has `engine` run the calls that it can. Every rank calls this before its first work, or none.
    pub fn use_copy_engines(&mut self, engine: Engine) {
        self.monitor.engine.get_or_init(|| engine.monitor());
        self.engine = Some(engine);
    }

    /// Whether all that was submitted or replayed so far has left the GPU.
    pub fn is_idle(&self) -> Result<bool> {
        Ok(self.resident.finished.is_reached()?)
    }

    /// Whether a graph that has captured its work still exists.
    pub fn has_graphs(&self) -> bool {
        self.resident.has_graphs()
    }

    /// The device memory that it holds besides scratch.
    pub fn device_bytes(&self) -> usize {
        self.resident.memory.bytes()
    }

    /// Closes its links for good, when it has no work left.
    pub fn hang_up(&mut self) {
        self.links.iter_mut().for_each(Links::hang_up);
    }

    /// Stops the kernels, and waits at most `limit` for them to leave and for the memory to be freed.
    pub fn close(self, limit: Duration) {
        let start = Instant::now();
        self.monitor.abort();
        self.resident.stop_within(limit);
        drop(self);
        retire::flush(limit.saturating_sub(start.elapsed()));
    }

    /// # Safety
    /// As for [`submit`], after [`Order::begin`].
    unsafe fn launch(&mut self, current: &Current, work: &Work<'_>) -> Result<()> {
        let launcher =
            Launcher { kernels: self.kernels, current, stream: self.order.lead(), team: self.team };
        let (ranks, captured) = (self.team.ranks as usize, self.order.is_captured());
        let lender = Lender { loans: &self.loans, ranks, captured };
        if let Some(links) = &self.links {
            // SAFETY: the caller's contract, and `submit` has prepared the work.
            unsafe {
                let launched =
                    links.launch(&launcher, work, &mut self.transfers, &lender, self.table);
                return launched.and(self.order.mark(current));
            }
        }
        let memory = self.resident.memory.address();
        // SAFETY: the caller's contract; `new` put the programs and the table at these offsets, and
        // teardown and the recall of a window wait for the mark.
        unsafe {
            let mut launch_all = || {
                let mut first = 0;
                for (index, call) in work.calls.iter().enumerate() {
                    let Some(engine) = &mut self.engine else { break };
                    let Some(route) = engine.route(call, &self.loans, captured) else { continue };
                    self.collectives.launch(
                        &launcher,
                        &work.calls[first..index],
                        &lender,
                        memory + PROGRAMS,
                    )?;
                    engine.enqueue(
                        current,
                        launcher.stream,
                        route,
                        self.sequence.wrapping_add(index as u64),
                    )?;
                    first = index + 1;
                }
                self.sequence = self.sequence.wrapping_add(work.calls.len() as u64);
                self.collectives.launch(
                    &launcher,
                    &work.calls[first..],
                    &lender,
                    memory + PROGRAMS,
                )?;
                self.transfers.launch(&launcher, work, None, &lender, self.table)?;
                crate::signals::launch(&launcher, work.signals)
            };
            // Teardown has to wait for the first kernels even if a later one was refused.
            launch_all().and(self.order.mark(current))
        }
    }
}

/// Puts one executor's kernels on one stream.
pub(crate) struct Launcher<'a> {
    pub(crate) kernels: &'static Kernels,
    current: &'a Current,
    stream: Stream,
    team: Team,
}

impl Launcher<'_> {
    pub(crate) fn team(&self, blocks: usize, threads: usize) -> Team {
        Team { blocks: blocks as u32, threads: threads as u32, ..self.team }
    }

    /// # Safety
    /// `arguments` are the kernel's, and what they point to stays valid until it has run.
    pub(crate) unsafe fn launch(
        &self,
        kernel: Kernel,
        team: &Team,
        arguments: &[u8],
    ) -> Result<()> {
        let launch = Launch { kernel, blocks: team.blocks, threads: team.threads, arguments };
        // SAFETY: the caller's contract, and `submit`'s for the stream.
        unsafe { self.current.launch(&launch, self.stream) }.map_err(Error::Device)
    }
}

/// What a group holds for one communicator.
pub struct Batch<'a> {
    /// The communicator's executor.
    pub executor: &'a mut Executor,
    /// The calls.
    pub work: Work<'a>,
    /// The streams that the calls named, at least one. The work follows all of them, and they
    /// all follow the work.
    pub streams: &'a [Stream],
}

/// Enqueues a group. Nothing that could wait for a kernel comes before another's launch, so one
/// thread can drive several ranks.
///
/// # Safety
/// The streams are live and belong to their executors' GPUs. The buffers are addressable by those
/// GPUs, and stay so, untouched by anything else, until the work has run.
pub unsafe fn submit(batches: &mut [Batch<'_>]) -> Result<()> {
    for index in 0..batches.len() {
        // On one stream, one rank's kernel would wait for another's that is queued behind it.
        let ours = &batches[index];
        let shared = batches.iter().any(|other| {
            !ptr::eq(other, ours)
                && ptr::eq(other.executor.resident.gpu, ours.executor.resident.gpu)
                && other.streams.iter().any(|stream| ours.streams.contains(stream))
        });
        let Batch { executor, work, streams } = &mut batches[index];
        Transfers::check(work)?;
        executor.links.iter_mut().try_for_each(|links| links.prepare(work))?;
        // SAFETY: the caller's contract.
        unsafe { executor.order.choose(&executor.resident.gpu.enter()?, streams, shared)? };
    }
    // SAFETY: the caller's contract.
    unsafe {
        for Batch { executor, streams, .. } in batches.iter_mut() {
            executor.order.begin(&executor.resident.gpu.enter()?, streams)?;
        }
        for Batch { executor, work, .. } in batches.iter_mut() {
            executor.launch(&executor.resident.gpu.enter()?, work)?;
        }
        for Batch { executor, streams, .. } in batches {
            executor.order.end(&executor.resident.gpu.enter()?, streams)?;
        }
    }
    Ok(())
}

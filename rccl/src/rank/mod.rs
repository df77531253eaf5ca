//! One rank of one communicator: the state behind a [`Communicator`](crate::Communicator).
//!
//! The caller's threads, the bootstrap's I/O thread, host streams and the watcher all reach it.
//! `executor` is locked for as long as work is submitted or, on the host, runs. Whatever has to end
//! or report on such work goes through [`Health`], whose lock is never held across a wait.

mod card;
mod connect;
mod copy_engines;
mod diagnosis;
mod family;
mod gpu_direct;
mod health;
mod history;
mod life;
mod meeting;
mod memory;
mod network;
mod roster;
mod team;
mod terms;
mod topology;

use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::Duration;

use rccl_bootstrap::{Event, Session};
use rccl_device::gpu::Stream;
use rccl_plan::Work;

use self::card::Card;
use self::health::{Health, Phase};
use self::history::{History, Mark};
use self::memory::{Clerk, Memory};
pub use self::memory::{RegistrationId, WindowId, WindowKind};
use self::roster::Roster;
use crate::error::{ensure, failure};
use crate::executor::Executor;
use crate::process::Generation;
use crate::settings::Settings;
use crate::sync::{Line, lock};
use crate::trace::{Span, Trace};
use crate::{Config, Device, Error, ErrorKind, Result, watch};

pub(crate) struct Rank {
    pub(crate) index: usize,
    pub(crate) size: usize,
    pub(crate) device: Device,
    /// With the settings' overrides applied.
    pub(crate) config: Config,
    /// Init, split and the like, while they are under way.
    pub(crate) tasks: Arc<Line>,
    /// Work that waits on host streams.
    pub(crate) queued: Arc<Line>,
    /// Carries the safe API's blocking calls on a GPU. Made on first use.
    pub(crate) own_stream: Mutex<Option<Arc<crate::Stream>>>,
    /// How long a call may wait for other ranks.
    pub(crate) call_timeout: Mutex<Option<Duration>>,
    trace: Option<Trace>,
    /// Why this rank will not get past the meeting.
    handicap: Option<Error>,
    settings: Settings,
    generation: Generation,
    roster: OnceLock<Roster>,
    health: Arc<Health>,
    history: History,
    executor: Mutex<Option<Box<dyn Executor>>>,
    /// After `executor`, whose work uses it.
    memory: Memory,
    /// Held while a task hands over its result, which must not happen after an abort has returned.
    delivery: Mutex<()>,
}

/// What a new rank's session is started with.
struct Introduction {
    card: Vec<u8>,
    listener: Box<dyn Fn(Event) + Send + Sync>,
}

impl Rank {
    /// A rank that has yet to [adopt](Self::adopt) a session and to [connect](Self::connect).
    ///
    /// One with a bad setting or device still goes to the meeting, so that all learn why it fails.
    fn new(index: usize, size: usize, mut config: Config) -> Result<(Arc<Self>, Introduction)> {
        let mut settings = Settings::read();
        settings.announce();
        if let Some(limit) = config.timeout {
            (settings.bootstrap.init_timeout, settings.call_timeout) = (limit, Some(limit));
        }
        let device = settings.check().and_then(|()| config.device.map_or_else(Device::current, Ok));
        config.non_blocking = settings.blocking.map_or(config.non_blocking, |blocking| !blocking);
        config.max_blocks = settings.max_blocks.or(config.max_blocks);

        let health = Arc::new(Health::default());
        let (hearer, card) = (Arc::clone(&health), card::encode(&Card::new(&device, &settings)));
        let rank = Arc::new(Self {
            index,
            size,
            handicap: device.as_ref().err().cloned(),
            device: device.unwrap_or(Device::HOST),
            config,
            tasks: Arc::default(),
            queued: Arc::default(),
            own_stream: Mutex::new(None),
            call_timeout: Mutex::new(settings.call_timeout),
            trace: settings.trace.as_deref().and_then(Trace::open),
            settings,
            generation: Generation::current(),
            roster: OnceLock::new(),
            health,
            history: History::default(),
            executor: Mutex::new(None),
            memory: Memory::default(),
            delivery: Mutex::new(()),
        });
        watch::add(&rank).map_err(|error| rank.sign(error))?;
        let clerk = Clerk::new(&rank);
        let listener = Box::new(move |event| match event {
            Event::Letter { .. } => clerk.summon(),
            _ => hearer.hear(event),
        });
        Ok((rank, Introduction { card, listener }))
    }

    fn adopt(&self, session: Session) -> Result<Arc<Session>> {
        let session = Arc::new(session);
        self.health.update(|state| {
            if state.phase == Phase::Closed {
                return Err(Phase::Closed.refusal());
            }
            Ok(Arc::clone(state.session.insert(Arc::clone(&session))))
        })
    }

    /// Whether this is a forked child's copy of its parent's rank.
    pub(crate) fn is_inherited(&self) -> bool {
        !self.generation.is_current()
    }

    pub(crate) fn expect_own(&self) -> Result<()> {
        ensure!(
            !self.is_inherited(),
            InvalidUsage,
            "{self}: the communicator belongs to the process that this one was forked from"
        );
        Ok(())
    }

    /// Whether the rank can take work now.
    #[inline]
    pub(crate) fn admit(&self) -> Result<()> {
        if self.health.is_usable() && self.tasks.is_empty() && !self.is_inherited() {
            return Ok(());
        }
        self.expect(&[Phase::Ready])?;
        self.expect_no_task()
    }

    /// Whether work that has left its stream really finished.
    pub(crate) fn confirm(&self) -> Result<()> {
        if self.device.gpu.is_none() {
            return Ok(());
        }
        self.expect(&[Phase::Ready, Phase::Suspended, Phase::Finalized])
    }

    /// Fails unless the rank is sound and in one of `phases`.
    #[cold]
    fn expect(&self, phases: &[Phase]) -> Result<()> {
        self.examine()?;
        let phase = self.health.update(|state| state.phase);
        if phases.contains(&phase) { Ok(()) } else { Err(self.sign(phase.refusal())) }
    }

    fn expect_no_task(&self) -> Result<()> {
        ensure!(self.tasks.is_empty(), InvalidArgument, "{self}: {}", Phase::Connecting.refusal());
        Ok(())
    }

    /// Enqueues `work` on a GPU, or does it on the host.
    ///
    /// # Safety
    /// As for [`Executor::submit`].
    #[inline(always)]
    pub(crate) unsafe fn submit(&self, work: Work<'_>, streams: &[Stream]) -> Result<()> {
        let mut submission = self.begin(work)?;
        // SAFETY: the caller's contract.
        let outcome = unsafe { submission.executor().submit(work, streams) };
        submission.finish(&outcome)
    }

    /// Takes the executor for `work`.
    #[inline]
    pub(crate) fn begin(&self, work: Work<'_>) -> Result<Submission<'_>> {
        let executor = lock(&self.executor);
        if executor.is_none() {
            return Err(self.interruption());
        }
        for call in work.calls {
            tracing::info!(target: "COLL", "{self}: {}", call.signature);
        }
        let _span = self.trace.as_ref().map(|trace| trace.begin(work, self.history.collectives()));
        Ok(Submission { rank: self, mark: self.history.record(work), _span, executor })
    }

    /// Why work that had been admitted did not finish.
    #[cold]
    fn interruption(&self) -> Error {
        let unexplained = || self.sign(failure!(Internal, "work ended for no known reason"));
        self.expect(&[Phase::Ready]).err().unwrap_or_else(unexplained)
    }

    /// Puts this rank's name to an error.
    #[cold]
    pub(crate) fn sign(&self, error: Error) -> Error {
        error.at(self)
    }
}

/// A rank's executor, held while one group's work is handed to it.
pub(crate) struct Submission<'a> {
    rank: &'a Rank,
    mark: Mark,
    _span: Option<Span<'a>>,
    executor: MutexGuard<'a, Option<Box<dyn Executor>>>,
}

impl Submission<'_> {
    #[inline]
    pub(crate) fn executor(&mut self) -> &mut dyn Executor {
        self.executor.as_deref_mut().expect("`begin` saw an executor")
    }

    /// What the launch's `outcome` means for this rank.
    #[inline]
    pub(crate) fn finish(mut self, outcome: &Result<()>) -> Result<()> {
        match outcome {
            Ok(()) if self.executor().gave_up() => Err(self.rank.interruption()),
            Ok(()) => Ok(()),
            Err(refusal) if refusal.kind() == ErrorKind::InvalidUsage => {
                self.rank.history.rewind(self.mark);
                Err(self.rank.sign(refusal.clone()))
            }
            Err(error) => Err(self.rank.fail(error.clone())),
        }
    }
}

impl std::fmt::Display for Rank {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "rank {} of {}", self.index, self.size)?;
        if let Some(name) = &self.config.name {
            write!(f, " in {name:?}")?;
        }
        self.roster.get().map_or(Ok(()), |roster| write!(f, " ({})", roster.seats[self.index]))
    }
}

//! A random rank is killed, stopped or aborted at a random moment of a communicator's life.
//!
//! Nobody may hang or crash, what is reported as a success must be right, and a stop must cause no
//! error at all. The survivors' processes go on to the next seed.

use std::sync::mpsc;
use std::thread::{self, sleep};
use std::time::Duration;

use crate::case::{Call, Case, attempt};
use crate::harness::{Rank, Test, test};
use crate::reference::{Type, hash};
use crate::suite::{KIB, few_on_a_gpu, short_or_soak};
use crate::system::abi::{Code, Config};
use crate::system::process::{self, set};
use crate::system::{Comm, Handle, Place, UniqueId, last_error};

pub(super) fn test() -> Test {
    let runs = short_or_soak(few_on_a_gpu(12, 60), few_on_a_gpu(100, 1000));
    test!(nobody_hangs_crashes_or_gets_a_wrong_result).ranks([4]).runs(runs)
}

#[derive(Clone, Copy, PartialEq, Debug)]
enum Blow {
    Kill,
    Stop,
    Abort,
}

#[derive(Clone, Copy, PartialEq, Debug)]
enum Stage {
    Init,
    Collectives,
    Split,
    Destroy,
}

#[derive(Clone, Copy, Debug)]
struct Plot {
    victim: usize,
    blow: Blow,
    stage: Stage,
    /// From the start of the stage.
    delay: Duration,
    blocking: bool,
}

impl Plot {
    /// Any twelve seeds in a row have every blow at every stage.
    fn new(seed: usize, size: usize) -> Self {
        let draw = |what, choices| hash([seed, what]) % choices;
        Self {
            victim: draw(0, size as u64) as usize,
            blow: [Blow::Kill, Blow::Stop, Blow::Abort][seed % 3],
            stage: [Stage::Init, Stage::Collectives, Stage::Split, Stage::Destroy][seed % 4],
            // Stages last from microseconds to milliseconds.
            delay: Duration::from_micros(draw(1, 16 << draw(2, 11))),
            blocking: draw(3, 2) == 0,
        }
    }

    /// A rank that ends before its first contact can be missed only by the clock.
    fn may_time_out(&self) -> bool {
        self.stage == Stage::Init && self.blow != Blow::Stop
    }
}

fn nobody_hangs_crashes_or_gets_a_wrong_result(rank: &Rank) {
    let plot = Plot::new(rank.seed, rank.size);
    eprintln!("{plot:?}");
    let _timeout = plot.may_time_out().then(|| set("RCCL_TIMEOUT", few_on_a_gpu("4", "1")));
    let (id, place) = (rank.id_from(rank.seed / 12 % rank.size), &Place::default());
    let is_victim = rank.index == plot.victim;
    let (cue, cued) = mpsc::channel();
    thread::scope(|scope| {
        scope.spawn(move || cued.recv().map(|()| strike(plot, place)));
        let mut life = Life { rank, plot, cue: is_victim.then_some(cue), open: Vec::new() };
        if is_victim && plot.blow == Blow::Kill {
            rank.doom();
        }
        if let Err(code) = life.live(id, place) {
            let message = last_error();
            assert!(plot.blow != Blow::Stop, "a stop caused {code:?}");
            assert!(code != Code(3), "{code:?}");
            let is_own_abort = is_victim && plot.blow == Blow::Abort;
            assert!(is_own_abort || names_another(&message), "nobody is named: {message}");
            assert!(!message.contains("timed out after"), "a call waited for the clock: {code:?}");
            // A victim that failed before its stage is still due its blow.
            life.cue.take().inspect(|cue| _ = cue.send(()));
            rank.announce("the aborts");
            life.open.iter().for_each(|handle| _ = handle.abort());
        }
    });
    rank.barrier();
}

/// Whether a message names more than the rank that signs it. That need not be the victim: a
/// survivor that aborts can be missed first.
fn names_another(message: &str) -> bool {
    let words = Vec::from_iter(message.split(' '));
    let is_a_name = |pair: &&[&str]| {
        matches!(pair[0], "rank" | "ranks") && pair[1].starts_with(|c: char| c.is_ascii_digit())
    };
    words.windows(2).filter(is_a_name).count() > 1 || message.contains("made the unique id")
}

fn strike(plot: Plot, place: &Place) {
    sleep(plot.delay);
    match plot.blow {
        Blow::Kill => process::kill_self(),
        Blow::Stop => process::stop_self(Duration::from_millis(30)),
        // The rank's own thread may be ending it too, and then one of the two is refused.
        Blow::Abort => _ = place.get().map(Handle::abort),
    }
}

struct Life<'a> {
    rank: &'a Rank,
    plot: Plot,
    cue: Option<mpsc::Sender<()>>,
    open: Vec<Handle>,
}

impl Life<'_> {
    fn live(&mut self, id: UniqueId, place: &Place) -> Result<(), Code> {
        let Rank { index, size, .. } = *self.rank;
        self.enter(Stage::Init);
        let code = place.init(size, id, index, Config::blocking(self.plot.blocking));
        let parent = place.get().ok_or(code)?;
        self.open.push(parent);
        parent.settle(code)?;

        self.enter(Stage::Collectives);
        self.work(parent, index, size)?;

        self.enter(Stage::Split);
        let child = parent.split(index as i32 % 2, 0)?.expect("a colour was given");
        self.open.push(child);
        self.work(child, index / 2, size / 2)?;

        self.enter(Stage::Destroy);
        parent.settle(parent.finalize())?;
        child.destroy().ok()?;
        parent.destroy().ok()
    }

    fn enter(&mut self, stage: Stage) {
        self.rank.announce(format_args!("{stage:?}"));
        self.cue.take_if(|_| stage == self.plot.stage).inspect(|cue| _ = cue.send(()));
    }

    fn work(&self, handle: Handle, index: usize, size: usize) -> Result<(), Code> {
        let (comm, calls) = (Comm::unchecked(handle, index, size), Vec::from_iter(Call::all()));
        let outcome = (0..4).try_for_each(|step| {
            let draw = |what| hash([self.rank.seed, size, step, what]) as usize;
            let bytes = [100, 30 * KIB, 1500 * KIB][draw(0) % 3];
            let case = Case::of_bytes(calls[draw(1) % calls.len()], Type::F32, bytes, size);
            attempt(self.rank, &comm, Case { root: draw(2) % size, ..case })
        });
        comm.release();
        outcome
    }
}

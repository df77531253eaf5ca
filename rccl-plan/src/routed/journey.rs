//! The way that one chunk takes through a node, and the steps that take it there.

use super::{Hop, Job, Path, hops};
use crate::Collective::{AllGather, Reduce, ReduceScatter};
use crate::{Op, Place, Plan, Step};

pub(super) struct Journey {
    pub(super) parts: Parts,
    /// The first rank to have the finished chunk.
    pub(super) origin: usize,
    /// How it goes on from there. A rank receives it before it sends it.
    pub(super) onward: Vec<Hop>,
}

/// How the origin comes by the chunk.
pub(super) enum Parts {
    /// It is the origin's input.
    Single,
    /// Each rank's part takes a path to the origin, which folds them all.
    Relayed(Vec<Path>),
    /// The result so far takes these paths in turn. The rank at the end of each adds its part.
    Chained(Vec<Path>),
}

impl Journey {
    pub(super) fn hops(&self) -> impl Iterator<Item = Hop> {
        let paths = match &self.parts {
            Parts::Single => &[][..],
            Parts::Relayed(paths) | Parts::Chained(paths) => paths,
        };
        paths.iter().flat_map(|path| hops(path)).chain(self.onward.iter().copied())
    }
}

/// The plans of all ranks, with a journey for each chunk.
pub(super) fn plans(job: &Job<'_>, journeys: &[Journey]) -> Vec<Plan> {
    let ranks = job.wiring.ranks();
    let mut annexed = vec![0; ranks];
    for (from, to) in journeys.iter().flat_map(Journey::hops) {
        annexed[to] += usize::from(job.wiring.is_annexed(from, to));
    }
    let annexed = annexed.into_iter().fold(0, usize::max);
    let mut team = Team { job, steps: vec![Vec::new(); ranks], cells: vec![[annexed, 0]; ranks] };
    for (chunk, journey) in journeys.iter().enumerate() {
        let finished = team.gather(chunk, journey);
        team.spread(finished, journey);
    }
    let stages = team.steps.iter().flatten().fold(0, |stages, step| stages.max(step.stage + 1));
    let cells = team.cells.into_iter().flatten().fold(0, usize::max);
    let plan = |mut steps: Vec<Step>| {
        steps.sort_by_key(|step| step.stage);
        Plan { annexed, ..Plan::local(job.cut, stages, cells, steps) }
    };
    team.steps.into_iter().map(plan).collect()
}

struct Team<'a> {
    job: &'a Job<'a>,
    /// By rank.
    steps: Vec<Vec<Step>>,
    /// By rank, the next cell in scratch and in the annex. Each hop has its own at the receiver.
    cells: Vec<[usize; 2]>,
}

impl Team<'_> {
    /// The origin's step that has the finished chunk, still without a target.
    fn gather(&mut self, chunk: usize, journey: &Journey) -> Step {
        let index = if self.job.collective == AllGather { 0 } else { chunk };
        let input = |rank| Place::Input { rank, chunk: index };
        match &journey.parts {
            Parts::Single => Step::copy(0, chunk, input(journey.origin)),
            Parts::Relayed(paths) => {
                // A part with a shorter way starts later, so that all arrive together.
                let stage = paths.iter().fold(0, |longest, path| longest.max(path.len() - 1));
                let part = |path: &Path| match path.len() - 1 {
                    0 => input(path[0]),
                    hops => self.carry(Step::copy(stage - hops, chunk, input(path[0])), path),
                };
                Step::new(stage, chunk, Op::Reduce, paths.iter().map(part))
            }
            Parts::Chained(legs) => {
                legs.iter().fold(Step::copy(0, chunk, input(legs[0][0])), |step, leg| {
                    let (stage, next) = (step.stage + leg.len() - 1, leg[leg.len() - 1]);
                    Step::new(stage, chunk, Op::Reduce, [self.carry(step, leg), input(next)])
                })
            }
        }
    }

    /// Takes the result of `step` along `path`, and returns the cell where it ends.
    fn carry(&mut self, mut step: Step, path: &[usize]) -> Place {
        for (from, to) in hops(path) {
            let next = self.send(&mut step, (from, to));
            self.steps[from].push(std::mem::replace(&mut step, next));
        }
        step.sources[0]
    }

    fn spread(&mut self, finished: Step, journey: &Journey) {
        let (collective, chunk) = (self.job.collective, finished.chunk);
        let mut holders = vec![None; self.steps.len()];
        holders[journey.origin] = Some(finished);
        for &(from, to) in &journey.onward {
            holders[to] = holders[from].as_mut().map(|step| self.send(step, (from, to)));
        }
        for (rank, step) in holders.into_iter().enumerate() {
            let output = match collective {
                Reduce | ReduceScatter if self.job.terminus(chunk) != Some(rank) => None,
                ReduceScatter => Some(Place::Output { rank, chunk: 0 }),
                _ => Some(Place::Output { rank, chunk }),
            };
            let Some(mut step) = step else { continue };
            step.targets.splice(..0, output);
            self.steps[rank].push(step);
        }
    }

    /// Makes `step` write to a new cell of the receiver, and returns the step that reads it there.
    fn send(&mut self, step: &mut Step, (from, to): Hop) -> Step {
        let next = &mut self.cells[to][usize::from(self.job.wiring.is_annexed(from, to))];
        let cell = Place::Cell { rank: to, index: *next };
        *next += 1;
        step.targets.push(cell);
        Step::copy(step.stage + 1, step.chunk, cell)
    }
}

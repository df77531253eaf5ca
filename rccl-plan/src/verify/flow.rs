//! Follows one tile through every rank's steps, stage by stage.

use std::collections::{HashMap, VecDeque};

use super::terms::{Term, Terms};
use super::{Claim, Flaw};
use crate::{Collective, Cut, Place, Plan, Step};

/// A step, and the rank that runs it.
#[derive(Clone, Copy)]
struct Actor<'a> {
    rank: usize,
    step: &'a Step,
}

/// A tile in a cell or on a link, with the step that put it there.
type Parcel<'a> = (&'a Step, Term);

/// One chunk of a user's memory.
#[derive(Clone, Default)]
struct Chunk<'a> {
    value: Option<Term>,
    writer: Option<&'a Step>,
    /// The steps that have read it in the latest stage that did.
    readers: Vec<&'a Step>,
}

struct Flow<'a> {
    claim: &'a Claim<'a>,
    shape: &'a Plan,
    terms: Terms,
    /// By rank. See [`Self::locate`].
    memory: Vec<Vec<Chunk<'a>>>,
    /// By rank, index and page.
    cells: Vec<Option<Parcel<'a>>>,
    /// By sender and receiver.
    links: HashMap<(usize, usize), VecDeque<Parcel<'a>>>,
}

pub(super) fn check(claim: &Claim<'_>, plans: &[Plan]) -> Result<(), Flaw> {
    let mut flow = Flow::new(claim, &plans[0]);
    let mut actors: Vec<_> = (plans.iter().enumerate())
        .flat_map(|(rank, plan)| plan.steps.iter().map(move |step| Actor { rank, step }))
        .collect();
    actors.sort_by_key(|actor| actor.step.stage);
    let mut operands = Vec::new();
    for actor in actors {
        operands.clear();
        for &place in &actor.step.sources {
            operands.push(flow.read(actor, place)?);
        }
        let result = flow.terms.apply(claim.order, actor.step.op, &operands);
        let result = result.ok_or(actor.malformed("a step's sources do not suit its operation"))?;
        actor.step.targets.iter().try_for_each(|&place| flow.write(actor, place, result))?;
    }
    flow.compare_outputs()
}

impl Actor<'_> {
    fn malformed(self, what: &'static str) -> Flaw {
        Flaw::Malformed { rank: self.rank, what }
    }
}

impl<'a> Flow<'a> {
    fn new(claim: &'a Claim<'a>, shape: &'a Plan) -> Self {
        let ranks = claim.cluster.ranks();
        let cells = vec![None; ranks * shape.cells * shape.interval];
        let (terms, memory, links) = Default::default();
        let mut flow = Self { claim, shape, terms, memory, cells, links };
        for rank in 0..ranks {
            let (inputs, outputs) = flow.chunks(rank);
            let mut memory = vec![Chunk::default(); inputs + outputs];
            for chunk in 0..inputs {
                memory[flow.starts(rank).0 + chunk].value = Some(Term::Input { rank, chunk });
            }
            flow.memory.push(memory);
        }
        flow
    }

    /// The chunks in the input and the output of `rank`.
    fn chunks(&self, rank: usize) -> (usize, usize) {
        let Claim { collective, cluster, root, .. } = *self.claim;
        let (inputs, outputs) = collective.blocks(rank, cluster.ranks(), root);
        match self.shape.cut {
            Cut::Blocks => (inputs, outputs),
            Cut::Shards(shards) => (inputs * shards, outputs * shards),
        }
    }

    /// Where the input and the output of `rank` start in its memory.
    fn starts(&self, rank: usize) -> (usize, usize) {
        let (inputs, outputs) = self.chunks(rank);
        match self.claim.collective {
            _ if !self.claim.in_place || inputs == 0 || outputs == 0 => (0, inputs),
            Collective::AllGather | Collective::Gather => (rank, 0),
            Collective::ReduceScatter | Collective::Scatter => (0, rank),
            _ => (0, 0),
        }
    }

    fn locate(&mut self, actor: Actor<'a>, place: Place) -> Result<&mut Chunk<'a>, Flaw> {
        let (rank, stage) = (actor.rank, actor.step.stage);
        let owner = self.claim.cluster.team(rank)[place.rank()];
        // Before the first barrier and after the last, the owner may be in another call.
        if owner != rank && (stage == 0 || stage + 1 == self.shape.stages) {
            return Err(Flaw::OutsideCall { rank, stage, place });
        }
        let (chunk, start, chunks) = match place {
            Place::Input { chunk, .. } => (chunk, self.starts(owner).0, self.chunks(owner).0),
            Place::Output { chunk, .. } => (chunk, self.starts(owner).1, self.chunks(owner).1),
            _ => unreachable!("only buffers are located"),
        };
        if chunk >= chunks {
            return Err(actor.malformed("a step reaches past a buffer"));
        }
        self.check_length(actor, chunk)?;
        Ok(&mut self.memory[owner][start + chunk])
    }

    fn check_length(&self, actor: Actor<'_>, chunk: usize) -> Result<(), Flaw> {
        match self.shape.cut == Cut::Blocks || chunk == actor.step.chunk {
            true => Ok(()),
            false => Err(actor.malformed("a step has the length of another shard")),
        }
    }

    /// The cell as every round of the page of `stage` leaves it.
    fn cell(&mut self, owner: usize, index: usize, stage: usize) -> &mut Option<Parcel<'a>> {
        let Plan { cells, interval, .. } = *self.shape;
        &mut self.cells[(owner * cells + index) * interval + stage % interval]
    }

    fn read(&mut self, actor: Actor<'a>, place: Place) -> Result<Term, Flaw> {
        let Actor { rank, step: step @ &Step { stage, .. } } = actor;
        let stale = Flaw::Stale { rank, stage, place };
        let is_fresh = |(writer, _): &Parcel<'_>| writer.stage + 1 == stage;
        match place {
            Place::Cell { rank: owner, index } => {
                let owner = self.claim.cluster.team(rank)[owner];
                let parcel = *self.cell(owner, index, stage + self.shape.interval - 1);
                let (writer, term) = parcel.filter(is_fresh).ok_or(stale)?;
                self.check_length(actor, writer.chunk).map(|()| term)
            }
            Place::Link { peer } => {
                let parcel = self.links.get_mut(&(peer, rank)).and_then(VecDeque::pop_front);
                let parcel =
                    parcel.filter(is_fresh).filter(|(writer, _)| writer.chunk == step.chunk);
                parcel.map(|(_, term)| term).ok_or(Flaw::Garbled { from: peer, to: rank })
            }
            _ => {
                let chunk = self.locate(actor, place)?;
                if chunk.writer.is_some_and(|writer| writer.stage == stage) {
                    return Err(Flaw::Race { rank, stage, place });
                }
                chunk.readers.retain(|reader| reader.stage == stage);
                chunk.readers.push(step);
                chunk.value.ok_or(stale)
            }
        }
    }

    fn write(&mut self, actor: Actor<'a>, place: Place, term: Term) -> Result<(), Flaw> {
        let Actor { rank, step: step @ &Step { stage, .. } } = actor;
        let race = Err(Flaw::Race { rank, stage, place });
        match place {
            // No barrier follows the last stage, so the next call may be writing this copy.
            Place::Cell { .. } if stage + 1 == self.shape.stages => {
                Err(Flaw::OutsideCall { rank, stage, place })
            }
            Place::Cell { rank: owner, index } => {
                let owner = self.claim.cluster.team(rank)[owner];
                self.cell(owner, index, stage).replace((step, term)).map_or(Ok(()), |_| race)
            }
            Place::Link { peer } => {
                self.links.entry((rank, peer)).or_default().push_back((step, term));
                Ok(())
            }
            _ => {
                let chunk = self.locate(actor, place)?;
                let is_rival = |other: &Step| other.stage == stage && !std::ptr::eq(other, step);
                match chunk.writer {
                    Some(writer) if writer.stage == stage => return race,
                    // A bias, which may lie in the output, is applied at each write.
                    Some(_) => return Err(actor.malformed("an output is written twice")),
                    // In place, a copy onto itself changes nothing.
                    None if chunk.value == Some(term) => return Ok(()),
                    None if chunk.readers.iter().any(|reader| is_rival(reader)) => return race,
                    None => (chunk.value, chunk.writer) = (Some(term), Some(step)),
                }
                Ok(())
            }
        }
    }

    fn compare_outputs(mut self) -> Result<(), Flaw> {
        let unread = self.links.iter().filter(|(_, parcels)| !parcels.is_empty());
        if let Some((from, to)) = unread.map(|(&ends, _)| ends).min() {
            return Err(Flaw::Garbled { from, to });
        }
        for rank in 0..self.claim.cluster.ranks() {
            for chunk in 0..self.chunks(rank).1 {
                let found = self.memory[rank][self.starts(rank).1 + chunk].value;
                let defined = self.terms.defined(self.claim, rank, chunk);
                if found != Some(defined) {
                    let found = found.map_or("unwritten".into(), |term| self.terms.show(term));
                    let defined = self.terms.show(defined);
                    return Err(Flaw::WrongResult { rank, chunk, found, defined });
                }
            }
        }
        Ok(())
    }
}

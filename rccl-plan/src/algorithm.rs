//! The algorithms. Each one folds in rank order, so all of them give the same bits.

use crate::Collective::{self, *};
use crate::{Cut, Op, Place, Plan, Step};

/// A way to run a collective within a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Algorithm {
    /// Every block goes straight to the ranks that need it.
    OneShot,
    /// Each rank completes one shard of the result, and the others fetch it from there.
    TwoShot,
    /// Blocks pass from each rank to the next. It only copies: a ring cannot fold in rank order.
    Ring,
    /// Each rank reads what it needs from the others' inputs.
    Pull,
    /// Each rank completes one shard from the others' inputs, and they read it from its output.
    PullTwoShot,
    /// Each rank completes one shard or block, and writes it to every output that needs it.
    Push,
}

impl Algorithm {
    /// Every algorithm, indexed by its discriminant.
    pub const ALL: [Self; 6] =
        [Self::OneShot, Self::TwoShot, Self::Ring, Self::Pull, Self::PullTwoShot, Self::Push];

    /// Whether it uses other ranks' buffers. It then uses no cell, and its first and last stages
    /// are empty: they wait until the buffers are ready, and until nobody uses them any more.
    /// No rank may have a bias, which peers would read as part of its output.
    pub const fn is_zero_copy(self) -> bool {
        matches!(self, Self::Pull | Self::PullTwoShot | Self::Push)
    }

    /// Whether it writes to other ranks' buffers, which it may still do after they have aborted.
    pub const fn writes_to_peers(self) -> bool {
        matches!(self, Self::Push)
    }

    /// Whether any of the ranks may use the collective's in-place form.
    pub const fn allows_in_place(self, collective: Collective) -> bool {
        !matches!((self, collective), (Self::Pull, Collective::AlltoAll))
    }

    /// The part of `rank`, or `None` if the algorithm does not serve this collective and size.
    pub fn plan(
        self,
        collective: Collective,
        rank: usize,
        ranks: usize,
        root: usize,
    ) -> Option<Plan> {
        let part = Part { collective, rank, ranks, root };
        match self {
            Self::OneShot if ranks == 1 => Some(part.alone()),
            _ if ranks == 1 => None,
            Self::OneShot => Some(part.one_shot()),
            Self::TwoShot => part.two_shot(),
            Self::Ring => part.ring(),
            Self::Pull => part.pull(),
            Self::PullTwoShot => part.pull_two_shot(),
            Self::Push => part.push(),
        }
    }
}

struct Part {
    collective: Collective,
    rank: usize,
    ranks: usize,
    root: usize,
}

impl Part {
    fn alone(&self) -> Plan {
        let op = if self.collective.reduces() { Op::Reduce } else { Op::Copy };
        let step = Step { op, ..copy(0, self.input(0), [self.output(0)]) };
        Plan::local(Cut::Blocks, 1, 0, vec![step])
    }

    /// A block that several ranks need is written once, to its owner's cell, and they all read it.
    /// A block for one rank is written to a cell of that rank's.
    fn one_shot(&self) -> Plan {
        let Self { collective, rank, ranks, root } = *self;
        let shared = matches!(collective, AllReduce | Broadcast | AllGather);
        let blocks = |rank| collective.blocks(rank, ranks, root);
        let (sends, receives) = (|rank| blocks(rank).0 > 0, |rank| blocks(rank).1 > 0);
        let input_for = |to| self.input(if blocks(rank).0 > 1 { to } else { 0 });
        let output_from = |from| self.output(if blocks(rank).1 > 1 { from } else { 0 });
        let cell = |from, to| match collective {
            _ if shared => Place::Cell { rank: from, index: 0 },
            Scatter => Place::Cell { rank: to, index: 0 },
            _ => self.inbox(from, to),
        };
        let source = |from| if from == rank { input_for(rank) } else { cell(from, rank) };

        let mut steps = Vec::new();
        let keeps_own = sends(rank) && receives(rank) && !collective.reduces();
        if sends(rank) && shared {
            let own = keeps_own.then(|| output_from(rank));
            steps.push(copy(0, self.input(0), [cell(rank, rank)].into_iter().chain(own)));
        } else if sends(rank) {
            let peers = self.peers().filter(|&to| receives(to));
            steps.extend(peers.map(|to| copy(0, input_for(to), [cell(rank, to)])));
            steps.extend(keeps_own.then(|| copy(0, input_for(rank), [output_from(rank)])));
        }
        if receives(rank) && collective.reduces() {
            steps.push(reduce(1, (0..ranks).map(source), [self.output(0)]));
        } else if receives(rank) {
            let peers = self.peers().filter(|&from| sends(from));
            steps.extend(peers.map(|from| copy(1, source(from), [output_from(from)])));
        }
        let cells = if shared || collective == Scatter { 1 } else { ranks - 1 };
        Plan::local(Cut::Blocks, 2, cells, steps)
    }

    /// A root owns no shard, since its links are full with the whole block.
    fn two_shot(&self) -> Option<Plan> {
        let Self { collective, rank, ranks, root } = *self;
        let shards = match collective {
            AllReduce => ranks,
            Reduce | Broadcast if ranks > 2 => ranks - 1,
            _ => return None,
        };
        let shard = |owner: usize| match collective.has_root() {
            true => (owner != root).then(|| owner - usize::from(owner > root)),
            false => Some(owner),
        };
        let others = || self.peers().filter_map(|owner| Some((owner, shard(owner)?)));
        let inboxes = if collective.reduces() { ranks - 1 } else { 1 };
        let inbox = |from, to| match collective.reduces() {
            true => self.inbox(from, to),
            false => Place::Cell { rank: to, index: 0 },
        };
        let finished = |rank| Place::Cell { rank, index: inboxes };
        let (inputs, outputs) = collective.blocks(rank, ranks, root);
        // The root of a broadcast has every shard already.
        let has_all = inputs > 0 && !collective.reduces();

        let mut steps = Vec::new();
        for (to, chunk) in others().filter(|_| inputs > 0) {
            let targets = [inbox(rank, to)].into_iter().chain(has_all.then(|| self.output(chunk)));
            steps.push(copy(0, self.input(chunk), targets).of(chunk));
        }
        if let Some(chunk) = shard(rank) {
            let source = |from| if from == rank { self.input(chunk) } else { inbox(from, rank) };
            let own = (outputs > 0).then(|| self.output(chunk));
            let targets = [finished(rank)].into_iter().chain(own);
            steps.push(match collective.reduces() {
                true => reduce(1, (0..ranks).map(source), targets).of(chunk),
                false => copy(1, source(root), targets).of(chunk),
            });
        }
        for (from, chunk) in others().filter(|_| outputs > 0 && !has_all) {
            steps.push(copy(2, finished(from), [self.output(chunk)]).of(chunk));
        }
        Some(Plan::local(Cut::Shards(shards), 3, inboxes + 1, steps))
    }

    /// A block reaches the rank that is `stage` hops from its owner in that stage.
    fn ring(&self) -> Option<Plan> {
        let Self { collective, rank, ranks, root } = *self;
        let gathers = match collective {
            AllGather => true,
            Broadcast => false,
            _ => return None,
        };
        let owner = |hops| (rank + ranks - hops) % ranks;
        let cell = |rank, hops| Place::Cell { rank, index: if gathers { hops - 1 } else { 0 } };
        let steps = (0..ranks).filter(|&hops| gathers || owner(hops) == root).map(|hops| {
            let source = if hops == 0 { self.input(0) } else { cell(rank, hops) };
            let onward = (hops + 1 < ranks).then(|| cell((rank + 1) % ranks, hops + 1));
            let output = self.output(if gathers { owner(hops) } else { 0 });
            copy(hops, source, onward.into_iter().chain([output]))
        });
        let cells = if gathers { ranks - 1 } else { 1 };
        Some(Plan::local(Cut::Blocks, ranks, cells, steps.collect()))
    }

    fn pull(&self) -> Option<Plan> {
        let Self { collective, rank, ranks, root } = *self;
        let blocks = |rank| collective.blocks(rank, ranks, root);
        let source =
            |from| Place::Input { rank: from, chunk: if blocks(from).0 > 1 { rank } else { 0 } };
        let target = |from| self.output(if blocks(rank).1 > 1 { from } else { 0 });
        let steps = match collective {
            // In place, a rank would overwrite what the others still read.
            AllReduce => return None,
            _ if blocks(rank).1 == 0 => Vec::new(),
            Reduce | ReduceScatter => vec![reduce(1, (0..ranks).map(source), [self.output(0)])],
            _ => (self.peers().chain([rank]).filter(|&from| blocks(from).0 > 0))
                .map(|from| copy(1, source(from), [target(from)]))
                .collect(),
        };
        Some(Plan::local(Cut::Blocks, 3, 0, steps))
    }

    fn pull_two_shot(&self) -> Option<Plan> {
        let Self { collective, rank, ranks, root } = *self;
        let input = |from, chunk| Place::Input { rank: from, chunk };
        let shard = match collective {
            AllReduce => reduce(1, (0..ranks).map(|from| input(from, rank)), [self.output(rank)]),
            Broadcast => copy(1, input(root, rank), [self.output(rank)]),
            _ => return None,
        };
        let has_all = collective == Broadcast && rank == root;
        let others = self.peers().map(|chunk| {
            let finished = Place::Output { rank: chunk, chunk };
            copy(2, if has_all { self.input(chunk) } else { finished }, [self.output(chunk)])
                .of(chunk)
        });
        let steps = [shard.of(rank)].into_iter().chain(others).collect();
        Some(Plan::local(Cut::Shards(ranks), 4, 0, steps))
    }

    fn push(&self) -> Option<Plan> {
        let Self { collective, rank, ranks, root } = *self;
        let input = |from| Place::Input { rank: from, chunk: rank };
        let outputs = (self.peers().chain([rank]))
            .filter(|&to| collective.blocks(to, ranks, root).1 > 0)
            .map(|to| Place::Output { rank: to, chunk: rank });
        let shards = Cut::Shards(ranks);
        let (cut, step) = match collective {
            AllReduce | Reduce => (shards, reduce(1, (0..ranks).map(input), outputs).of(rank)),
            Broadcast => (shards, copy(1, input(root), outputs).of(rank)),
            AllGather | Gather => (Cut::Blocks, copy(1, self.input(0), outputs)),
            _ => return None,
        };
        Some(Plan::local(cut, 3, 0, vec![step]))
    }

    /// The other ranks, starting with the next, so that the ranks do not all start on one link.
    fn peers(&self) -> impl Iterator<Item = usize> {
        (1..self.ranks).map(|distance| (self.rank + distance) % self.ranks)
    }

    /// The one of its `ranks - 1` cells that `to` keeps for `from`.
    fn inbox(&self, from: usize, to: usize) -> Place {
        Place::Cell { rank: to, index: (from + self.ranks - to - 1) % self.ranks }
    }

    fn input(&self, chunk: usize) -> Place {
        Place::Input { rank: self.rank, chunk }
    }

    fn output(&self, chunk: usize) -> Place {
        Place::Output { rank: self.rank, chunk }
    }
}

fn copy(stage: usize, source: Place, targets: impl IntoIterator<Item = Place>) -> Step {
    Step { op: Op::Copy, ..reduce(stage, [source], targets) }
}

fn reduce(
    stage: usize,
    sources: impl IntoIterator<Item = Place>,
    targets: impl IntoIterator<Item = Place>,
) -> Step {
    let (sources, targets) = (Vec::from_iter(sources), Vec::from_iter(targets));
    Step { stage, chunk: 0, op: Op::Reduce, sources, targets }
}

impl Step {
    fn of(self, chunk: usize) -> Self {
        Self { chunk, ..self }
    }
}

//! Plans in which each chunk climbs or descends the pairwise tree, to or from its *home* node.
//!
//! Consecutive homes spread the vertices evenly over the nodes, which makes the climb a recursive
//! halving and the descent a recursive doubling. A vertex works as late as it can on the way up,
//! so no partial result waits.
//!
//! A page has room for one *wave* of chunks: one for each of a few homes on each rail. Every
//! further wave starts a stage later, and lengthens the interval by one.

use std::iter::successors;

use super::draft::{Draft, Shape, Share};
use super::span::{Fork, Span};
use crate::Collective::{self, *};
use crate::routed::Detours;
use crate::{Cluster, Cut, Op, Place, Plan, Step};

/// More homes in a wave would shrink the tiles, and hardly the traffic.
const MAX_HOMES: usize = 32;

/// The waves of shards where one wave would leave the top three levels or more to the same nodes.
const TALL_TREE_WAVES: usize = 8;

/// The trees of all chunks of a collective.
#[derive(Clone, Copy)]
pub(super) struct Forest<'a> {
    cluster: &'a Cluster,
    collective: Collective,
    root: usize,
    /// Whether there is one chunk, whose home is the root.
    is_single: bool,
    rails: usize,
    /// The homes in a wave, a power of two.
    homes: usize,
    detours: Option<&'a Detours>,
}

/// A chunk, and the way that it takes.
#[derive(Clone, Copy)]
struct Route {
    chunk: usize,
    wave: usize,
    home: usize,
    rail: usize,
    /// A rank that owns it in place of its node's rail, because the chunk starts or ends there.
    anchor: Option<usize>,
}

impl<'a> Forest<'a> {
    pub(super) const fn single(cluster: &'a Cluster, collective: Collective, root: usize) -> Self {
        Self { cluster, collective, root, is_single: true, rails: 1, homes: 1, detours: None }
    }

    /// As many rails, and then as many homes, as fit in a page.
    pub(super) fn widest(
        cluster: &'a Cluster,
        collective: Collective,
        root: usize,
        detours: Option<&'a Detours>,
    ) -> Self {
        let narrowest =
            Self { is_single: false, detours, ..Self::single(cluster, collective, root) };
        let halves = |from: usize| successors(Some(from), |&n| (n > 1).then(|| n.div_ceil(2)));
        let turns = detours.map_or(1, Detours::turns).next_power_of_two();
        let homes = halves((1 << narrowest.tree().levels()).clamp(turns, MAX_HOMES));
        halves(cluster.nodes.smallest)
            .flat_map(|rails| homes.clone().map(move |homes| Self { rails, homes, ..narrowest }))
            .find(|forest| forest.most_words() <= Plan::PAGE_WORDS)
            .unwrap_or(narrowest)
    }

    pub(super) fn plan(self, rank: usize) -> Plan {
        let node = self.cluster.nodes.group(rank);
        let seat = node - usize::from(self.skipped().is_some_and(|skipped| node > skipped));
        let mut draft = Draft::new(self.cluster, rank, self.shape());
        self.detours.inspect(|detours| draft.follow(detours, self.homes));
        let mut walk = Walk { forest: self, draft, node, seat, path: self.tree().path(seat) };
        (0..self.waves()).flat_map(|wave| self.routes(wave)).for_each(|route| walk.follow(route));
        walk.draft.finish()
    }

    /// The root's node stays out of the trees of a sharded broadcast, so it sends each byte once.
    fn skipped(&self) -> Option<usize> {
        let skips = self.collective == Broadcast && !self.is_single;
        skips.then(|| self.cluster.nodes.group(self.root))
    }

    fn tree(&self) -> Span {
        Span::all(self.cluster.nodes.len() - usize::from(self.skipped().is_some()))
    }

    /// Whether each chunk is the block of one rank, rather than a shard.
    const fn has_blocks(&self) -> bool {
        matches!(self.collective, ReduceScatter | AllGather)
    }

    /// The waves that it takes to reach every rank of a node.
    const fn layers(&self) -> usize {
        self.cluster.nodes.largest.div_ceil(self.rails)
    }

    fn waves(&self) -> usize {
        let is_tall = self.homes * TALL_TREE_WAVES <= 1 << self.tree().levels();
        match self.has_blocks() {
            true => self.cluster.nodes.len().div_ceil(self.homes) * self.layers(),
            false if is_tall && !self.is_single => TALL_TREE_WAVES,
            false => 1,
        }
    }

    fn routes(self, wave: usize) -> impl Iterator<Item = Route> {
        let (nodes, width) = (&self.cluster.nodes, self.homes * self.rails);
        (0..width).filter_map(move |index| {
            let (slot, rail) = (index / self.rails, index % self.rails);
            let (chunk, home, anchor) = if self.is_single {
                (0, nodes.group(self.root), Some(self.root))
            } else if self.has_blocks() {
                let groups = nodes.len().div_ceil(self.homes);
                let home = wave % groups * self.homes + slot;
                let rank = *nodes.members.get(home)?.get(wave / groups * self.rails + rail)?;
                (rank, home, Some(rank))
            } else {
                (wave * width + index, wave * self.homes + slot, None)
            };
            Some(Route { chunk, wave, home, rail, anchor })
        })
    }

    fn owner(&self, node: usize, route: Route) -> usize {
        let nodes = &self.cluster.nodes;
        let anchor = route.anchor.filter(|&rank| nodes.group(rank) == node);
        anchor.unwrap_or(nodes.members[node][route.rail])
    }

    /// The owner that works at a vertex.
    fn host(&self, span: Span, route: Route) -> usize {
        let seat = span.host(route.home);
        self.owner(seat + usize::from(self.skipped().is_some_and(|node| seat >= node)), route)
    }

    /// The stages that a tile takes to its owner within a node, and from it.
    fn pooling(&self) -> [usize; 2] {
        self.detours.map_or([self.cluster.pooling(); 2], |detours| detours.stages)
    }

    /// The stage of the top of the first wave's trees.
    fn top(&self) -> usize {
        match self.skipped() {
            _ if self.collective.reduces() => self.pooling()[0] + self.tree().levels(),
            Some(_) => self.cluster.pooling() + usize::from(self.cluster.nodes.len() > 1),
            None => self.cluster.greeting_round(),
        }
    }

    /// Whether the homes of a reduce pass their shards on to the root's node.
    fn relays(&self) -> bool {
        self.collective == Reduce && !self.is_single && self.cluster.nodes.len() > 1
    }

    const fn descends(&self) -> bool {
        matches!(self.collective, AllReduce | Broadcast | AllGather)
    }

    fn shape(&self) -> Shape {
        let Self { cluster, collective, homes, .. } = *self;
        let (waves, climbs, descends) = (self.waves(), collective.reduces(), self.descends());
        let below_top = match collective {
            _ if descends => self.tree().levels() + self.pooling()[1],
            Reduce if !self.is_single => usize::from(self.relays()) + cluster.pooling(),
            _ => 0,
        };
        // A link carries a wave once, or once towards the homes and once away from them.
        let passes = if self.is_single || self.has_blocks() { 1 } else { 2 };
        let per_pass = if cluster.has_split_node() { homes } else { homes.div_ceil(2) };
        let hosted = self.tree().most_hosted(homes);
        Shape {
            cut: Cut::new(if self.has_blocks() { 1 } else { waves * homes * self.rails }),
            stages: self.top() + below_top + waves,
            interval: waves,
            message_tiles: passes * per_pass,
            posted: if climbs || self.skipped().is_some() { homes } else { 0 },
            shown: if below_top > 0 { homes } else { 0 },
            kept: hosted * (usize::from(climbs) + usize::from(descends))
                + homes * usize::from(self.relays()),
        }
    }

    /// No rank has more words than this in a page.
    fn most_words(&self) -> usize {
        let Self { cluster, collective, rails, homes, .. } = *self;
        let (ranks, hosted) = (cluster.nodes.largest, self.tree().most_hosted(homes));
        // A copy for each chunk that another rank of the node owns.
        let others = if ranks > cluster.nodes.smallest.min(rails) { rails } else { rails - 1 };
        let (copies, legs) = self.detours.map_or((3 * others, 0), |it| (0, homes * it.words));
        let audience = if cluster.has_split_node() { ranks } else { 1 };
        let climb = homes * (copies + ranks + 5) + 7 * hosted;
        let hand_out = homes * (copies + audience + 4);
        legs + match collective {
            ReduceScatter => climb,
            Reduce => climb + hand_out,
            AllReduce => climb + hand_out + 5 * hosted,
            _ => hand_out + homes * rails + 5 * hosted,
        }
    }
}

/// One rank's way through the trees.
struct Walk<'a> {
    forest: Forest<'a>,
    draft: Draft<'a>,
    node: usize,
    /// The node's place among those in the trees.
    seat: usize,
    path: Vec<Fork>,
}

impl Walk<'_> {
    fn follow(&mut self, route: Route) {
        let Route { chunk, wave, home, .. } = route;
        let (forest, rank) = (self.forest, self.draft.rank);
        let share =
            Share { chunk, owner: forest.owner(self.node, route), slot: home % forest.homes };
        let top = forest.top() + wave;
        if forest.skipped() == Some(self.node) {
            return self.launch(route, share);
        }
        let at_top = if forest.collective.reduces() {
            let partial = self.draft.fold(share, top - self.path.len());
            partial.and_then(|partial| self.climb(route, partial))
        } else {
            let source = match forest.skipped() {
                Some(node) => Place::Link { peer: forest.owner(node, route) },
                None => self.draft.input(0),
            };
            (forest.host(forest.tree(), route) == rank).then(|| Step::copy(top, chunk, source))
        };
        match at_top {
            _ if forest.descends() && share.owner != rank => {
                self.draft.spread(share, top + self.path.len(), None);
            }
            _ if forest.descends() => self.descend(route, share, at_top),
            _ if route.anchor.is_none() => self.deliver(route, share, at_top),
            Some(result) => self.draft.push(result.to(self.draft.output(0))),
            None => {}
        }
    }

    /// Merges for as long as this rank is the host. At the top, it gets the step with the result.
    fn climb(&mut self, route: Route, mut step: Step) -> Option<Step> {
        for (depth, fork) in self.path.iter().enumerate().rev() {
            if fork.whole.host(route.home) != self.seat {
                self.draft.push(step.to(self.link(fork.whole, route)));
                return None;
            }
            let (stage, op) = (step.stage + 1, if depth == 0 { Op::Finish } else { Op::Merge });
            let parts = fork.ordered(self.draft.keep(step), self.link(fork.far, route));
            step = Step::new(stage, route.chunk, op, parts);
        }
        Some(step)
    }

    /// An owner gets the chunk at one fork, or at the top, and passes it on at each fork below.
    fn descend(&mut self, route: Route, share: Share, at_top: Option<Step>) {
        let Route { chunk, wave, home, .. } = route;
        let first = self.path.iter().take_while(|fork| fork.whole.host(home) != self.seat).count();
        let arrival = || {
            let source = self.link(self.path[first - 1].whole, route);
            Step::copy(self.forest.top() + wave + first, chunk, source)
        };
        let mut step = at_top.unwrap_or_else(arrival).to(self.draft.output(chunk));
        for (depth, fork) in self.path.iter().enumerate().skip(first) {
            step = step.to(self.link(fork.far, route));
            if depth + 1 < self.path.len() || self.draft.node().len() > 1 {
                step = Step::copy(step.stage + 1, chunk, self.draft.keep(step));
            }
        }
        self.draft.spread(share, step.stage, Some(step));
    }

    /// Takes a reduced shard from its home to the root, through the owner in the root's node.
    fn deliver(&mut self, route: Route, share: Share, mut step: Option<Step>) {
        let Forest { cluster, root, .. } = self.forest;
        let (rank, relay) = (self.draft.rank, self.forest.owner(cluster.nodes.group(root), route));
        let stage = self.forest.top() + route.wave + usize::from(self.forest.relays());
        if self.forest.relays() {
            let source = match step {
                Some(step) if rank == relay => self.draft.keep(step),
                _ => {
                    step.into_iter().for_each(|step| {
                        self.draft.push(step.to(Place::Link { peer: relay }));
                    });
                    self.link(self.forest.tree(), route)
                }
            };
            step = (rank == relay).then(|| Step::copy(stage, route.chunk, source));
        }
        match step {
            Some(step) if rank == root => self.draft.push(step.to(self.draft.output(route.chunk))),
            Some(step) => self.draft.show(step, share.slot, &[root]),
            None if rank == root => self.draft.collect(share, stage + 1),
            None => {}
        }
    }

    /// Takes a shard of a broadcast from the root to the rest of its node, and to the shard's home.
    fn launch(&mut self, route: Route, share: Share) {
        let (Forest { cluster, root, .. }, rank) = (self.forest, self.draft.rank);
        let (Share { chunk, owner, slot }, stage) = (share, route.wave + cluster.pooling());
        let (input, output) = (self.draft.input(chunk), self.draft.output(chunk));
        if rank == owner {
            let source = if rank == root { input } else { self.draft.post(root, owner, slot) };
            let mut step = Step::copy(stage, chunk, source).to(output);
            if cluster.nodes.len() > 1 {
                step = step.to(self.link(self.forest.tree(), route));
            }
            let audience = self.draft.node().iter().copied().filter(|&rank| rank != root);
            self.draft.show(step, slot, &Vec::from_iter(audience));
        } else if rank == root {
            let inbox = self.draft.post(root, owner, slot);
            self.draft.push(Step::copy(stage - 1, chunk, input).to(inbox).to(output));
        } else {
            self.draft.collect(share, stage + 1);
        }
    }

    fn link(&self, span: Span, route: Route) -> Place {
        Place::Link { peer: self.forest.host(span, route) }
    }
}

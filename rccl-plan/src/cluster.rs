//! How a communicator's ranks are grouped.

use std::collections::HashMap;
use std::hash::Hash;

use crate::routed::Detours;
use crate::{Collective, Greeting, Wiring};

/// Ranks in groups. Groups are ordered by their lowest rank, and their members by rank.
#[derive(Clone, Debug)]
pub(crate) struct Groups {
    pub(crate) members: Vec<Vec<usize>>,
    /// The sizes of the smallest and the largest group.
    pub(crate) smallest: usize,
    pub(crate) largest: usize,
    /// By rank: its group, and its place there.
    seats: Vec<(u32, u32)>,
}

impl Groups {
    fn new<K: Hash + Eq>(keys: impl Iterator<Item = K>) -> Self {
        let (mut known, mut members) = (HashMap::new(), Vec::new());
        let seat = |(rank, key)| {
            let group = *known.entry(key).or_insert_with(|| {
                members.push(Vec::new());
                members.len() - 1
            });
            members[group].push(rank);
            (group as u32, members[group].len() as u32 - 1)
        };
        let seats = keys.enumerate().map(seat).collect();
        let sizes = members.iter().map(Vec::len);
        let (smallest, largest) = (sizes.clone().min().unwrap_or(0), sizes.max().unwrap_or(0));
        Self { members, smallest, largest, seats }
    }

    pub(crate) fn len(&self) -> usize {
        self.members.len()
    }

    pub(crate) fn group(&self, rank: usize) -> usize {
        self.seats[rank].0 as usize
    }

    pub(crate) fn place(&self, rank: usize) -> usize {
        self.seats[rank].1 as usize
    }

    pub(crate) fn around(&self, rank: usize) -> &[usize] {
        &self.members[self.group(rank)]
    }
}

/// The nodes of a communicator, which decide its arithmetic, and its teams, which share memory.
#[derive(Clone, Debug)]
pub struct Cluster {
    pub(crate) nodes: Groups,
    pub(crate) teams: Groups,
    /// The links within every node, if routes over them can help.
    pub(crate) wiring: Option<Wiring>,
    /// Those routes, by collective.
    detours: [Option<Detours>; Collective::ALL.len()],
}

impl Cluster {
    /// `homes` has a pair for each rank. Ranks with the same first part are a node, which holds at
    /// most [`MAX_NODE_RANKS`](crate::MAX_NODE_RANKS), and those with the same pair are a team.
    pub fn new<N: Hash + Eq, T: Hash + Eq>(homes: &[(N, T)]) -> Self {
        let nodes = Groups::new(homes.iter().map(|(node, _)| node));
        Self { nodes, teams: Groups::new(homes.iter()), wiring: None, detours: Default::default() }
    }

    /// The same, where every team has `wiring`. All ranks say so, or none.
    #[must_use]
    pub fn wired(self, wiring: &Wiring) -> Self {
        let sizes = [self.nodes.smallest, self.nodes.largest];
        let is_uniform = !self.has_split_node() && sizes == [wiring.ranks(); 2];
        let helps = is_uniform && self.has_links() && !wiring.rings.is_empty();
        let wiring = helps.then(|| wiring.clone().within_the_node());
        let route = |collective| Detours::new(wiring.as_ref()?, collective, self.nodes.len());
        Self { detours: Collective::ALL.map(route), wiring, ..self }
    }

    /// Whether some of its plans are fitted to the links within its nodes.
    pub const fn is_wired(&self) -> bool {
        self.wiring.is_some()
    }

    pub(crate) const fn detours(&self, collective: Collective) -> Option<&Detours> {
        self.detours[collective as usize].as_ref()
    }

    /// `nodes` nodes of `each` consecutive ranks that share memory.
    pub fn uniform(nodes: usize, each: usize) -> Self {
        Self::new(&Vec::from_iter((0..nodes * each).map(|rank| (rank / each, ()))))
    }

    /// The size of the communicator.
    pub fn ranks(&self) -> usize {
        self.nodes.seats.len()
    }

    /// The ranks that share memory with `rank`, itself included, in order.
    pub fn team(&self, rank: usize) -> &[usize] {
        self.teams.around(rank)
    }

    /// Whether there is more than one team.
    pub fn has_links(&self) -> bool {
        self.teams.len() > 1
    }

    /// The greeting in every plan of `rank`. The teams' first ranks form a binomial tree.
    pub fn greeting(&self, rank: usize) -> Greeting {
        let (team, teams) = (self.teams.group(rank), self.teams.len());
        let parent = (team > 0).then(|| team & (team - 1));
        let children = (0..team.trailing_zeros()).map(|bit| team + (1 << bit));
        let neighbours = parent.into_iter().chain(children.take_while(|&child| child < teams));
        let peers = neighbours.filter(|_| self.teams.place(rank) == 0);
        let peers = peers.map(|team| self.teams.members[team][0]).collect();
        Greeting { round: self.greeting_round(), peers }
    }

    /// A greeting rides with the first data, which leaves a team once its ranks have pooled theirs.
    pub(crate) fn greeting_round(&self) -> usize {
        if self.has_links() && !self.has_split_node() { self.pooling() } else { 0 }
    }

    /// The stages that a tile takes from one rank of a node to another: 1, unless all are alone.
    pub(crate) fn pooling(&self) -> usize {
        usize::from(self.nodes.largest > 1)
    }

    pub(crate) fn has_split_node(&self) -> bool {
        self.teams.len() > self.nodes.len()
    }
}

//! Chooses algorithms, and keeps the plans that have been used.

use std::collections::HashMap;
use std::sync::Arc;

use rccl_plan::{
    Algorithm, Cluster, Collective, Cost, Fabric, Machine, Menu, Network, Signature, Strategy,
};

use crate::direct::Reach;
use crate::program::Program;

/// The host, as the cost model sees it. A round costs that much between cores that share no cache.
pub const MACHINE: Machine =
    Machine { fabric: Fabric::Memory, barrier: 1e-6, memory: 40e9, link: f64::INFINITY };

/// The host when the kernel does the reading. It pins each page first, and can only copy.
const THROUGH_KERNEL: Machine = Machine { barrier: 2e-6, memory: 20e9, ..MACHINE };

/// Finds a [`Program`] in its catalog.
#[derive(Clone, Copy, Default)]
pub(crate) struct Key(usize);

struct Candidate {
    algorithm: Algorithm,
    /// What it needs to have this cost.
    reach: Reach,
    cost: Cost,
    /// By root.
    keys: Vec<Option<Key>>,
}

/// The ways to run one collective in one team. The first is one-shot.
#[derive(Default)]
struct Candidates {
    list: Vec<Candidate>,
    /// No other beats the first on blocks shorter than this, whatever the reach.
    undisputed_bytes: usize,
}

/// Filled on first use, because 64 ranks have thousands of plans and a job needs few of them.
pub(crate) struct Catalog {
    rank: usize,
    pub(crate) cluster: Arc<Cluster>,
    programs: Vec<Program>,
    /// For one team.
    candidates: [Candidates; Collective::ALL.len()],
    /// For several.
    network: Network,
    menus: [Option<Menu>; Collective::ALL.len()],
    planned: HashMap<(Strategy, Collective, usize), Key>,
    #[cfg(test)]
    pub(crate) preferred: Option<Strategy>,
}

impl Catalog {
    pub(crate) fn new(cluster: Arc<Cluster>, rank: usize, network: Network) -> Self {
        let (programs, candidates, menus, planned) = Default::default();
        Self {
            rank,
            cluster,
            programs,
            candidates,
            network,
            menus,
            planned,
            #[cfg(test)]
            preferred: None,
        }
    }

    pub(crate) fn program(&self, key: Key) -> &Program {
        &self.programs[key.0]
    }

    /// The fastest plan, which is the same on every rank that passes the same arguments.
    #[inline]
    pub(crate) fn choose(&mut self, signature: &Signature, reach: Reach, in_place: bool) -> Key {
        let Candidates { list, undisputed_bytes } = &self.candidates[signature.collective as usize];
        let known = (signature.bytes() < *undisputed_bytes).then(|| list[0].keys[signature.root]);
        known.flatten().unwrap_or_else(|| self.compare(signature, reach, in_place))
    }

    fn compare(&mut self, signature: &Signature, reach: Reach, in_place: bool) -> Key {
        if self.cluster.has_links() {
            return self.choose_strategy(signature);
        }
        let Signature { collective, root, .. } = *signature;
        let candidates = &mut self.candidates[collective as usize];
        if candidates.list.is_empty() {
            *candidates = Candidates::new(Candidate::all(collective, self.cluster.ranks()));
        }
        let seconds = |candidate: &Candidate| candidate.cost.seconds(signature.bytes());
        let best = (candidates.list.iter_mut())
            .filter(|candidate| candidate.reach <= reach)
            .filter(|candidate| !in_place || candidate.algorithm.allows_in_place(collective))
            .min_by(|a, b| seconds(a).total_cmp(&seconds(b)))
            .expect("one-shot serves every call");
        *best.keys[root].get_or_insert_with(|| {
            self.programs.push(Program::local(best.algorithm, signature, &self.cluster, self.rank));
            Key(self.programs.len() - 1)
        })
    }

    fn choose_strategy(&mut self, signature: &Signature) -> Key {
        let Signature { collective, root, .. } = *signature;
        let menu = self.menus[collective as usize]
            .get_or_insert_with(|| Menu::new(&self.cluster, collective, &MACHINE, &self.network));
        let strategy = menu.choose(signature.bytes());
        #[cfg(test)]
        let strategy =
            self.preferred.filter(|way| way.serves(&self.cluster, collective)).unwrap_or(strategy);
        *self.planned.entry((strategy, collective, root)).or_insert_with(|| {
            self.programs.push(Program::linked(strategy, signature, &self.cluster, self.rank));
            Key(self.programs.len() - 1)
        })
    }
}

impl Candidates {
    fn new(list: Vec<Candidate>) -> Self {
        let first = list[0].cost;
        let catches_up = |Cost { latency, per_byte }| {
            ((latency - first.latency) / (first.per_byte - per_byte)) as usize
        };
        let rivals = list.iter().map(|rival| rival.cost).filter(|it| it.per_byte < first.per_byte);
        Self { undisputed_bytes: rivals.map(catches_up).fold(usize::MAX, usize::min), list }
    }
}

impl Candidate {
    #[cold]
    fn all(collective: Collective, ranks: usize) -> Vec<Self> {
        let ways = Algorithm::ALL.into_iter().flat_map(|algorithm| {
            let ways: &[_] = match algorithm.is_zero_copy() {
                _ if algorithm.writes_to_peers() => &[(Reach::Windows, MACHINE)],
                true => &[(Reach::Pointers, MACHINE), (Reach::Kernel, THROUGH_KERNEL)],
                false => &[(Reach::Scratch, MACHINE)],
            };
            ways.iter().filter_map(move |&(reach, machine)| {
                let cost = machine.cost(algorithm, collective, ranks)?;
                Some(Self { algorithm, reach, cost, keys: vec![None; ranks] })
            })
        });
        ways.collect()
    }
}

#[cfg(test)]
impl Catalog {
    /// Makes `algorithm` win wherever it may run.
    pub(crate) fn prefer(&mut self, algorithm: Algorithm) {
        self.candidates = Collective::ALL.map(|collective| {
            let mut list = Candidate::all(collective, self.cluster.ranks());
            for candidate in list.iter_mut().filter(|candidate| candidate.algorithm == algorithm) {
                candidate.cost = Cost { latency: 0.0, per_byte: 0.0 };
            }
            Candidates::new(list)
        });
    }
}

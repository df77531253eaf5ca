//! Chooses algorithms, and keeps the plans that have been used.

use std::collections::HashMap;

use rccl_plan::{Algorithm, Collective, Cost, Fabric, Machine, Place, Plan, Signature};

use crate::direct::Reach;
use crate::scratch::{LINE_PAIR, Layout};

/// The host, as the cost model sees it.
pub const MACHINE: Machine =
    Machine { fabric: Fabric::Memory, barrier: 0.2e-6, memory: 40e9, link: f64::INFINITY };

/// The host when the kernel does the reading, which pins each page first.
const THROUGH_KERNEL: Machine = Machine { barrier: 2e-6, memory: 25e9, ..MACHINE };

/// Zero-copy plans need tiles only so that an abort is noticed.
const ZERO_COPY_TILE: usize = 256 << 10;

/// A plan, fitted to the host.
pub(crate) struct Program {
    /// Each cell has been moved to the rank that writes it, and so next to that rank's flag.
    pub(crate) plan: Plan,
    /// The most cells that a rank writes.
    pub(crate) cells: usize,
    /// The longest tile.
    pub(crate) tile: usize,
}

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

/// Filled on first use, because 64 ranks have thousands of plans and a job needs few of them.
pub(crate) struct Catalog {
    rank: usize,
    ranks: usize,
    candidates: [Vec<Candidate>; Collective::ALL.len()],
    programs: Vec<Program>,
}

impl Catalog {
    pub(crate) fn new(rank: usize, ranks: usize) -> Self {
        Self { rank, ranks, candidates: Default::default(), programs: Vec::new() }
    }

    pub(crate) fn program(&self, key: Key) -> &Program {
        &self.programs[key.0]
    }

    /// The fastest algorithm, which is the same on every rank that passes the same arguments.
    pub(crate) fn choose(
        &mut self,
        signature: &Signature,
        reach: Reach,
        in_place: bool,
    ) -> (Algorithm, Key) {
        let Signature { collective, root, .. } = *signature;
        let candidates = &mut self.candidates[collective as usize];
        if candidates.is_empty() {
            *candidates = Candidate::all(collective, self.ranks);
        }
        let seconds = |candidate: &Candidate| candidate.cost.seconds(signature.bytes());
        let best = (candidates.iter_mut())
            .filter(|candidate| candidate.reach <= reach)
            .filter(|candidate| !in_place || candidate.algorithm.allows_in_place(collective))
            .min_by(|a, b| seconds(a).total_cmp(&seconds(b)))
            .expect("one-shot serves every call");
        let key = best.keys[root].get_or_insert_with(|| {
            self.programs.push(Program::new(best.algorithm, signature, self.rank, self.ranks));
            Key(self.programs.len() - 1)
        });
        (best.algorithm, *key)
    }
}

impl Candidate {
    #[cold]
    fn all(collective: Collective, ranks: usize) -> Vec<Self> {
        let ways = Algorithm::ALL.into_iter().flat_map(|algorithm| {
            let ways: &[_] = match algorithm.is_zero_copy() {
                _ if algorithm.writes_to_peers() => &[],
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

impl Program {
    #[cold]
    fn new(algorithm: Algorithm, signature: &Signature, rank: usize, ranks: usize) -> Self {
        let plan = |rank| {
            let plan = algorithm.plan(signature.collective, rank, ranks, signature.root);
            plan.expect("an algorithm that has a cost has a plan")
        };
        let (mut moved, mut cells) = (HashMap::new(), 0);
        for writer in 0..ranks {
            let targets = plan(writer).steps.into_iter().flat_map(|step| step.targets);
            for (index, cell) in targets.filter(|to| matches!(to, Place::Cell { .. })).enumerate() {
                moved.insert(cell, Place::Cell { rank: writer, index });
                cells = cells.max(index + 1);
            }
        }
        let mut plan = plan(rank);
        for step in &mut plan.steps {
            for place in step.sources.iter_mut().chain(&mut step.targets) {
                *place = *moved.get(place).unwrap_or(place);
            }
        }
        let share = Layout::new(ranks).cell_bytes.checked_div(cells);
        Self { plan, cells, tile: share.map_or(ZERO_COPY_TILE, |share| share - share % LINE_PAIR) }
    }
}

#[cfg(test)]
impl Catalog {
    /// Makes `algorithm` win wherever it may run.
    pub(crate) fn prefer(&mut self, algorithm: Algorithm) {
        self.candidates = Collective::ALL.map(|collective| Candidate::all(collective, self.ranks));
        for candidate in self.candidates.iter_mut().flatten() {
            if candidate.algorithm == algorithm {
                candidate.cost = Cost { latency: 0.0, per_byte: 0.0 };
            }
        }
    }
}

//! Predicts how long a plan takes, so that executors can choose between algorithms.

use crate::{Algorithm, Collective, Place, Plan};

/// How the ranks of a node are wired.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fabric {
    /// Each pair of ranks has a link of its own, as with xGMI.
    Mesh,
    /// Each rank has one link, which all its peers share, as with NVSwitch or PCIe.
    Switch,
    /// Neighbours in rank order have a link of their own, and all other pairs share one.
    Ring,
    /// All ranks work on one memory: the host's, or that of a GPU that they share.
    Memory,
}

/// What the cost model knows about a kind of machine.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Machine {
    /// How its ranks are wired.
    pub fabric: Fabric,
    /// Seconds from the end of one round to the start of the next.
    pub barrier: f64,
    /// Bytes a second that one rank reads and writes, in all.
    pub memory: f64,
    /// Bytes a second over one link, in one direction. Unused with [`Fabric::Memory`].
    pub link: f64,
}

/// A plan's time, as a straight line over the call's size.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cost {
    /// Seconds for the smallest call.
    pub latency: f64,
    /// Seconds for each byte of a block.
    pub per_byte: f64,
}

impl Cost {
    /// Seconds for a call whose blocks have `bytes`.
    pub fn seconds(&self, bytes: usize) -> f64 {
        self.latency + self.per_byte * bytes as f64
    }
}

impl Machine {
    /// The cost of the busiest rank or link, the same for every root, or `None` if there is no
    /// such plan.
    pub fn cost(&self, algorithm: Algorithm, collective: Collective, ranks: usize) -> Option<Cost> {
        let plans = (0..ranks).map(|rank| algorithm.plan(collective, rank, ranks, 0));
        let plans = plans.collect::<Option<Vec<_>>>()?;
        let latency = (plans[0].stages - 1) as f64 * self.barrier;
        Some(Cost { latency, per_byte: self.per_byte(&plans) })
    }

    /// Seconds for each byte of a block, at the busiest rank or link of the team with these plans.
    pub(crate) fn per_byte(&self, plans: &[Plan]) -> f64 {
        let ranks = plans.len();
        // Chunks that each rank touches, and that go from one rank to another.
        let (mut touched, mut moved) = (vec![0; ranks], vec![vec![0; ranks]; ranks]);
        let in_team = |place: &&Place| !matches!(place, Place::Link { .. });
        for (rank, plan) in plans.iter().enumerate() {
            for step in &plan.steps {
                touched[rank] += step.sources.len() + step.targets.len();
                step.sources
                    .iter()
                    .filter(in_team)
                    .for_each(|place| moved[place.rank()][rank] += 1);
                step.targets
                    .iter()
                    .filter(in_team)
                    .for_each(|place| moved[rank][place.rank()] += 1);
            }
            moved[rank][rank] = 0;
        }
        let port = |rank: usize| {
            moved[rank].iter().sum::<usize>().max(moved.iter().map(|row| row[rank]).sum())
        };
        let on_link = match self.fabric {
            Fabric::Mesh => moved.iter().flatten().copied().fold(0, usize::max),
            Fabric::Switch => (0..ranks).map(port).fold(0, usize::max),
            Fabric::Ring => {
                let neighbours = |rank| [(rank + 1) % ranks, (rank + ranks - 1) % ranks];
                let (mut own, mut shared) = (0, 0);
                for (from, row) in moved.iter().enumerate() {
                    for (to, &chunks) in row.iter().enumerate() {
                        match neighbours(from).contains(&to) {
                            true => own = chunks.max(own),
                            false => shared += chunks,
                        }
                    }
                }
                own.max(shared)
            }
            Fabric::Memory => 0,
        };
        let touched = touched.into_iter().fold(0, usize::max);
        let per_chunk = f64::max(touched as f64 / self.memory, on_link as f64 / self.link);
        per_chunk / plans[0].cut.shards() as f64
    }
}

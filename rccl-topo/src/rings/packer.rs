//! Fits rings of one speed into the links.
//!
//! Adding rings greedily soon leaves spare capacity that forms no ring. Backtracking over all rings
//! at once is too slow to undo an early bad choice. So when nothing more fits, a few rings are
//! taken out at random and the gap is filled again, in a new random order.

use crate::PathType;

// Work is counted in steps looked at, not in time, so that every rank finds the same rings.
const WORK_PER_PAIR: usize = 1_500;
const MAX_WORK: usize = 4_000_000;
const WORK_PER_RING: usize = 1_500;

/// The way from one device to the next.
pub(super) struct Step {
    pub(super) to: usize,
    pub(super) kind: PathType,
    /// Each link, and what the step takes from it as a percentage of the ring's speed.
    pub(super) loads: Vec<(usize, u64)>,
}

impl Step {
    /// The fastest ring that can take this step.
    pub(super) fn width(&self, capacity: &[u64]) -> u64 {
        let widths = self.loads.iter().map(|&(link, load)| capacity[link] * 100 / load);
        widths.min().unwrap_or(0)
    }

    fn cost(&self) -> (PathType, usize) {
        (self.kind, self.loads.len())
    }
}

type Cycle<'a> = Vec<&'a Step>;

pub(super) struct Packer<'a> {
    /// For each device, its steps with the cheapest first.
    choices: Vec<Vec<&'a Step>>,
    /// What each link has left, in hundredths of a unit.
    free: Vec<i64>,
    speed: u64,
    work: usize,
    random: u64,
}

impl<'a> Packer<'a> {
    pub(super) fn new(steps: &'a [Vec<Step>], capacity: &[u64], speed: u64) -> Self {
        let choices = steps.iter().enumerate().map(|(from, onward)| {
            let mut wide: Vec<_> =
                onward.iter().filter(|step| step.width(capacity) >= speed).collect();
            wide.sort_by_key(|step| (step.cost(), step.to < from));
            wide
        });
        let free = capacity.iter().map(|&units| units as i64 * 100).collect();
        Self { choices: choices.collect(), free, speed, work: 0, random: 0x9e37_79b9_7f4a_7c15 }
    }

    /// Up to `most` rings, each as its devices in order.
    pub(super) fn pack(mut self, most: usize) -> Vec<Vec<usize>> {
        let (mut rings, mut best) = (Vec::new(), Vec::new());
        let budget = (WORK_PER_PAIR * self.choices.len().pow(2)).min(MAX_WORK);
        let mut start = 0;
        while best.len() < most && self.work < budget {
            if let Some(ring) = self.find_ring(start) {
                rings.push(ring);
                if rings.len() > best.len() {
                    best.clone_from(&rings);
                }
            } else {
                // Staying near the best keeps the search where a better packing is close.
                let keep = best.len().saturating_sub(1 + self.below(3));
                while rings.len() > keep {
                    let unlucky = self.below(rings.len());
                    rings.swap_remove(unlucky).into_iter().for_each(|step| self.release(step));
                }
            }
            self.shuffle();
            start = self.below(self.choices.len());
        }
        best.iter().map(|ring| ring.iter().map(|step| step.to).collect()).collect()
    }

    /// Finds a ring in what is free, and books it.
    fn find_ring(&mut self, start: usize) -> Option<Cycle<'a>> {
        let devices = self.choices.len();
        let (mut ring, mut visited) = (Vec::new(), vec![false; devices]);
        let deadline = self.work + WORK_PER_RING + devices * devices;
        self.extend(&mut ring, &mut visited, start, deadline).then_some(ring)
    }

    fn extend(
        &mut self,
        ring: &mut Cycle<'a>,
        visited: &mut [bool],
        start: usize,
        deadline: usize,
    ) -> bool {
        if ring.len() == visited.len() {
            return true;
        }
        let here = ring.last().map_or(start, |step| step.to);
        let closing = ring.len() + 1 == visited.len();
        for choice in 0..self.choices[here].len() {
            let step = self.choices[here][choice];
            if visited[step.to] || (step.to == start) != closing {
                continue;
            } else if self.work >= deadline {
                break;
            }
            self.work += 1;
            if self.book(step) {
                visited[step.to] = true;
                ring.push(step);
                if self.extend(ring, visited, start, deadline) {
                    return true;
                }
                ring.pop();
                visited[step.to] = false;
            }
            self.release(step);
        }
        false
    }

    /// Takes the step's share of its links, and tells whether they had that much.
    fn book(&mut self, step: &Step) -> bool {
        let mut fits = true;
        for &(link, load) in &step.loads {
            self.free[link] -= (load * self.speed) as i64;
            fits &= self.free[link] >= 0;
        }
        fits
    }

    fn release(&mut self, step: &Step) {
        for &(link, load) in &step.loads {
            self.free[link] += (load * self.speed) as i64;
        }
    }

    /// Reorders the steps that cost the same.
    fn shuffle(&mut self) {
        let mut choices = std::mem::take(&mut self.choices);
        for equals in
            choices.iter_mut().flat_map(|steps| steps.chunk_by_mut(|a, b| a.cost() == b.cost()))
        {
            for last in 1..equals.len() {
                equals.swap(last, self.below(last + 1));
            }
        }
        self.work += choices.iter().map(Vec::len).sum::<usize>().max(1);
        self.choices = choices;
    }

    /// Xorshift, spelled out because the rings must not change with a library's version.
    fn below(&mut self, bound: usize) -> usize {
        self.random ^= self.random << 13;
        self.random ^= self.random >> 7;
        self.random ^= self.random << 17;
        (((self.random >> 32) * bound as u64) >> 32) as usize
    }
}

//! Algorithms that are fitted to the links of one node, where not every pair has its own.

mod detours;
mod journey;
mod router;

pub(crate) use self::detours::{Detours, Leg};
use self::journey::{Journey, Parts};
use self::router::Router;
use crate::Collective::{self, *};
use crate::{Algorithm, Cut, Order, Plan, Wiring};

/// A way to run a collective on a node whose links are known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    /// An algorithm that is the same on every machine.
    Plain(Algorithm),
    /// Other ranks pass unreduced parts on to a chunk's owner, and the result down a tree.
    Relay,
    /// A running result visits the ranks in rank order, and then goes down a tree.
    Chain,
    /// Running results, and then finished ones, go round the rings that fill the links.
    Rings,
}

impl Way {
    /// The ways that depend on the links.
    pub const ROUTED: [Self; 3] = [Self::Relay, Self::Chain, Self::Rings];

    /// See [`Algorithm::is_zero_copy`].
    pub const fn is_zero_copy(self) -> bool {
        matches!(self, Self::Plain(algorithm) if algorithm.is_zero_copy())
    }

    /// The liberty that it takes with the fold.
    pub const fn order(self) -> Order {
        match self {
            Self::Plain(_) | Self::Relay => Order::Whole,
            Self::Chain => Order::Stepwise,
            Self::Rings => Order::Any,
        }
    }

    /// The plans of all ranks, or `None` if the way does not serve this collective and machine.
    pub fn plans(self, wiring: &Wiring, collective: Collective, root: usize) -> Option<Vec<Plan>> {
        let (ranks, rings) = (wiring.ranks(), wiring.rings.len());
        // More shards share the links more evenly, so the most that fit in a page win.
        let shards = match (self, collective) {
            (Self::Plain(algorithm), _) => {
                return (0..ranks).map(|at| algorithm.plan(collective, at, ranks, root)).collect();
            }
            _ if rings == 0 => return None,
            (_, Gather | Scatter | AlltoAll) | (Self::Chain, Broadcast | AllGather) => return None,
            (_, ReduceScatter | AllGather) => vec![1],
            (Self::Relay, AllReduce | Reduce) => vec![4 * ranks, 2 * ranks, ranks],
            (Self::Rings, AllReduce) => vec![rings * ranks, rings],
            (Self::Rings, _) => vec![rings],
            (Self::Relay | Self::Chain, _) => vec![12, 4],
        };
        let plans = |shards| {
            let job = Job { way: self, wiring, collective, root, cut: Cut::new(shards) };
            let plans = journey::plans(&job, &job.journeys());
            plans.iter().all(Plan::fits_a_page).then_some(plans)
        };
        shards.into_iter().filter(|&shards| shards <= Plan::PAGE_WORDS / 3).find_map(plans)
    }
}

/// A collective to be routed.
struct Job<'a> {
    way: Way,
    wiring: &'a Wiring,
    collective: Collective,
    root: usize,
    cut: Cut,
}

impl Job<'_> {
    fn journeys(&self) -> Vec<Journey> {
        let has_blocks = matches!(self.collective, ReduceScatter | AllGather);
        let chunks = if has_blocks { self.wiring.ranks() } else { self.cut.shards() };
        match self.way {
            Way::Rings => (0..chunks).map(|chunk| self.round_a_ring(chunk)).collect(),
            _ => Router::balance(self.wiring, chunks, |router, chunk| self.route(router, chunk)),
        }
    }

    /// The one rank where a chunk starts or ends, if there is such a rank.
    const fn terminus(&self, chunk: usize) -> Option<usize> {
        match self.collective {
            Reduce | Broadcast => Some(self.root),
            ReduceScatter | AllGather => Some(chunk),
            _ => None,
        }
    }

    fn route(&self, router: &mut Router<'_>, chunk: usize) -> Journey {
        let (ranks, terminus) = (self.wiring.ranks(), self.terminus(chunk));
        let (parts, origin) = match terminus {
            Some(source) if !self.collective.reduces() => (Parts::Single, source),
            _ if self.way == Way::Chain => {
                let legs = (1..ranks).map(|next| router.path(next - 1, next));
                (Parts::Chained(legs.collect()), ranks - 1)
            }
            _ => {
                let owner = chunk % ranks;
                (Parts::Relayed((0..ranks).map(|from| router.path(from, owner)).collect()), owner)
            }
        };
        let onward = match terminus {
            Some(end) if self.collective.reduces() => hops(&router.path(origin, end)).collect(),
            _ => router.tree(origin),
        };
        Journey { parts, origin, onward }
    }

    fn round_a_ring(&self, chunk: usize) -> Journey {
        let rings = &self.wiring.rings;
        let mut ring = rings[chunk % rings.len()].clone();
        let origin = self.terminus(chunk).unwrap_or(chunk / rings.len());
        let start = ring.iter().take_while(|&&rank| rank != origin).count();
        ring.rotate_left(start);
        let spreads = !matches!(self.collective, Reduce | ReduceScatter);
        let onward = hops(&ring).filter(|_| spreads).collect();
        ring.rotate_left(1);
        let parts = match self.collective.reduces() {
            true => Parts::Chained(ring.windows(2).map(<[_]>::to_vec).collect()),
            false => Parts::Single,
        };
        Journey { parts, origin, onward }
    }
}

/// The ranks that a tile visits, from its sender to its receiver.
type Path = Vec<usize>;

/// A sender and a receiver.
type Hop = (usize, usize);

fn hops(path: &[usize]) -> impl Iterator<Item = Hop> {
    path.windows(2).map(|pair| (pair[0], pair[1]))
}

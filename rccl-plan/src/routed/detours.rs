//! Routes within a node for plans that span several: to each chunk's owner, and away from it.

use super::journey::{Journey, Parts};
use super::router::Router;
use super::{Hop, Path, hops};
use crate::Collective::{self, AllGather, AllReduce, ReduceScatter};
use crate::Wiring;

/// More turns share the links more evenly, but each needs a home in every wave.
const TURNS: usize = 4;

/// A hop, and the cell at its receiver. Annexed cells and the others are counted apart.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Leg {
    pub(crate) from: usize,
    pub(crate) to: usize,
    pub(crate) is_annexed: bool,
    pub(crate) cell: usize,
}

/// The way of one chunk within a node.
#[derive(Clone, Debug)]
pub(crate) struct Detour {
    /// By rank, the legs that its part takes to the owner.
    pub(crate) inward: Vec<Vec<Leg>>,
    /// The legs from the owner to all others, each with the number of those before it.
    pub(crate) outward: Vec<(usize, Leg)>,
}

/// The ways of one collective's chunks. An owner has several, which its chunks take in turn.
#[derive(Clone, Debug)]
pub(crate) struct Detours {
    /// By turn and owner.
    turns: Vec<Vec<Detour>>,
    /// The longest way to an owner, and from one.
    pub(crate) stages: [usize; 2],
    /// The most cells of a rank in one turn: those in scratch, and those in its annex.
    pub(crate) cells: [usize; 2],
    /// The most words of a rank's legs in one turn.
    pub(crate) words: usize,
    pub(crate) has_annex: bool,
}

impl Detours {
    /// For a cluster of `nodes`, or `None` if the collective is not routed.
    pub(crate) fn new(wiring: &Wiring, collective: Collective, nodes: usize) -> Option<Self> {
        // A buffer of blocks gives each owner just one chunk for each node.
        let (folds, spreads, turns) = match collective {
            AllReduce => (true, true, TURNS),
            ReduceScatter => (true, false, TURNS.min(nodes)),
            AllGather => (false, true, TURNS.min(nodes)),
            _ => return None,
        };
        let ranks = wiring.ranks();
        let route = |router: &mut Router<'_>, chunk: usize| {
            let (origin, senders) = (chunk % ranks, 0..if folds { ranks } else { 0 });
            let parts = Parts::Relayed(senders.map(|from| router.path(from, origin)).collect());
            Journey {
                parts,
                origin,
                onward: if spreads { router.tree(origin) } else { Vec::new() },
            }
        };
        let journeys = Router::balance(wiring, turns * ranks, route);

        let has_annex = wiring.has_annex();
        let mut all =
            Self { turns: Vec::new(), stages: [0; 2], cells: [0; 2], words: 0, has_annex };
        for turn in journeys.chunks(ranks) {
            let mut tally = Tally { wiring, cells: vec![[0; 2]; ranks], words: vec![0; ranks] };
            all.turns.push(turn.iter().map(|journey| tally.detour(journey)).collect());
            let most =
                |kind: usize| tally.cells.iter().fold(all.cells[kind], |a, b| a.max(b[kind]));
            all.cells = [most(0), most(1)];
            all.words = tally.words.into_iter().fold(all.words, usize::max);
        }
        for Detour { inward, outward } in all.turns.iter().flatten() {
            all.stages[0] = inward.iter().map(Vec::len).fold(all.stages[0], usize::max);
            all.stages[1] = outward.iter().map(|leg| leg.0 + 1).fold(all.stages[1], usize::max);
        }
        Some(all)
    }

    pub(crate) const fn turns(&self) -> usize {
        self.turns.len()
    }

    /// The way of the chunk that `owner` has for the home in `slot`.
    pub(crate) fn of(&self, owner: usize, slot: usize) -> &Detour {
        &self.turns[slot % self.turns()][owner]
    }
}

/// What the legs of one turn take, by rank.
struct Tally<'a> {
    wiring: &'a Wiring,
    cells: Vec<[usize; 2]>,
    words: Vec<usize>,
}

impl Tally<'_> {
    fn detour(&mut self, journey: &Journey) -> Detour {
        let Parts::Relayed(paths) = &journey.parts else { unreachable!("parts are relayed") };
        // A leg inwards is a copy of its own. Outwards it is one more target, and a copy to the output.
        let mut legs = |path: &Path| hops(path).map(|hop| self.leg(hop, [3, 0])).collect();
        let inward = paths.iter().map(&mut legs).collect();
        let mut depths = vec![0; self.words.len()];
        let leg = |&(from, to): &Hop| {
            depths[to] = depths[from] + 1;
            (depths[from], self.leg((from, to), [1, 3]))
        };
        Detour { inward, outward: journey.onward.iter().map(leg).collect() }
    }

    fn leg(&mut self, (from, to): Hop, [at_sender, at_receiver]: [usize; 2]) -> Leg {
        self.words[from] += at_sender;
        self.words[to] += at_receiver;
        let is_annexed = self.wiring.is_annexed(from, to);
        let count = &mut self.cells[to][usize::from(is_annexed)];
        *count += 1;
        Leg { from, to, is_annexed, cell: *count - 1 }
    }
}

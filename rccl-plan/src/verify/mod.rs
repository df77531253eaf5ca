//! Proves that the plans of all ranks carry out a collective, at every size.
//!
//! Tiles share nothing but cells and links, and use those alike modulo the interval. So it is
//! enough to follow one tile, and to check those two page by page.

mod flow;
mod terms;
mod waits;

use crate::{Cluster, Collective, Order, Place, Plan, Step};

/// What a set of plans is said to do.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Claim<'a> {
    pub cluster: &'a Cluster,
    pub collective: Collective,
    pub root: usize,
    /// Whether the ranks use the in-place form. What can go wrong in a buffer depends only on its
    /// own rank's form, so the two proofs cover every mix.
    pub in_place: bool,
    /// The liberty that the plans may take with a node's fold.
    pub order: Order,
    /// The slots of each link's FIFO.
    pub fifo_depth: usize,
}

/// Why a claim does not hold.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs)]
pub enum Flaw {
    #[error("rank {rank}: {what}")]
    Malformed { rank: usize, what: &'static str },
    #[error("rank {rank}: chunk {chunk} of the output is {found}, not {defined}")]
    WrongResult { rank: usize, chunk: usize, found: String, defined: String },
    #[error("rank {rank}, stage {stage}: another step may use {place:?} at the same time")]
    Race { rank: usize, stage: usize, place: Place },
    #[error("rank {rank}, stage {stage}: {place:?} was not written in the round before")]
    Stale { rank: usize, stage: usize, place: Place },
    #[error("rank {rank}, stage {stage}: {place:?} may belong to another call by then")]
    OutsideCall { rank: usize, stage: usize, place: Place },
    #[error("rank {to} does not read the tiles of rank {from} as they are sent")]
    Garbled { from: usize, to: usize },
    #[error("rank {rank} waits for rank {peer} for ever")]
    Deadlock { rank: usize, peer: usize },
}

impl Claim<'_> {
    /// Checks `plans`, which has one for each rank, and returns the first flaw. Without one:
    ///
    /// - Each output is written once, with the defined result, by the defined folds and roundings.
    /// - No two steps race, and no cell or peer's buffer is used outside its time.
    /// - Both ends of a link agree on each message, and no order of execution deadlocks.
    /// - Cells, messages and pages stay within the stated bounds.
    pub fn verify(&self, plans: &[Plan]) -> Result<(), Flaw> {
        assert_eq!(plans.len(), self.cluster.ranks());
        for (rank, plan) in plans.iter().enumerate() {
            let form = self.check_form(rank, plan, &plans[0]);
            form.map_err(|what| Flaw::Malformed { rank, what })?;
        }
        waits::check(self, plans)?;
        flow::check(self, plans)
    }

    fn check_form(&self, rank: usize, plan: &Plan, first: &Plan) -> Result<(), &'static str> {
        let require = |holds: bool, what| holds.then_some(()).ok_or(what);
        let shape = |plan: &Plan| (plan.cut, plan.stages, plan.interval, plan.cells, plan.annexed);
        let same = shape(plan) == shape(first) && plan.message_tiles == first.message_tiles;
        require(same, "its shape differs from that of rank 0")?;
        require(plan.greeting == self.cluster.greeting(rank), "it greets in its own way")?;
        let meets = self.cluster.ranks() == 1 || plan.stages > plan.greeting.round + 1;
        require(meets && plan.interval > 0, "it ends before the ranks have compared calls")?;
        require(plan.steps.is_sorted_by_key(|step| step.stage), "its steps are out of order")?;

        let (teams, team) = (&self.cluster.teams, self.cluster.team(rank));
        let exists = |&place: &Place| match place {
            Place::Link { peer } => peer < self.cluster.ranks() && teams.around(peer) != team,
            Place::Cell { rank, index } => rank < team.len() && index < plan.cells,
            _ => place.rank() < team.len(),
        };
        let mut words = vec![0; plan.interval];
        for step @ Step { stage, sources, targets, .. } in &plan.steps {
            require(*stage < plan.stages, "a step comes after the last stage")?;
            require(!targets.is_empty(), "a step has no target")?;
            require(sources.iter().chain(targets).all(exists), "a step names no real place")?;
            let is_input = |place: &Place| matches!(place, Place::Input { .. });
            require(!targets.iter().any(is_input), "a step writes to an input")?;
            let is_output = |place: &Place| matches!(place, Place::Output { .. });
            let may_be_biased =
                self.collective == Collective::AllReduce && self.cluster.has_links();
            require(!may_be_biased || !sources.iter().any(is_output), "a step may read a bias")?;
            let hides_output =
                !step.reduces() && !is_output(&targets[0]) && targets.iter().any(is_output);
            require(
                self.collective != Collective::AllReduce || !hides_output,
                "a copy's output is not its first target",
            )?;
            words[stage % plan.interval] += step.words();
        }
        let fits = words.iter().all(|&words| words <= Plan::PAGE_WORDS);
        require(fits || !self.cluster.has_links(), "a page is too long")
    }
}

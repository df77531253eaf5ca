//! Runs the ranks' waits, without their data, through two calls in a row.
//!
//! No round ever takes from another rank what that rank waits for. So if one order of execution
//! reaches the end, all do.

use std::collections::HashMap;

use super::{Claim, Flaw};
use crate::Direction::{Receive, Send};
use crate::{Direction, Plan};

/// For each round of a call, the peers that a rank has a message for or from.
fn messages(
    plan: &Plan,
    direction: Direction,
    tiles: usize,
) -> Result<Vec<Vec<usize>>, &'static str> {
    let mut rounds = vec![Vec::new(); plan.rounds(tiles)];
    for step in plan.steps.iter().filter(|step| step.links(direction).next().is_some()) {
        if direction == Receive && step.stage <= plan.greeting.round {
            return Err("it waits for a message before it has greeted");
        }
        for tile in 0..tiles {
            rounds[tile * plan.interval + step.stage].extend(step.links(direction));
        }
    }
    for (round, peers) in rounds.iter_mut().enumerate() {
        peers.sort_unstable();
        if peers.chunk_by(usize::eq).any(|message| message.len() > plan.message_tiles) {
            return Err("a message is too long");
        }
        if round == plan.greeting.round + usize::from(direction == Receive) {
            peers.extend(&plan.greeting.peers);
            peers.sort_unstable();
        }
        peers.dedup();
    }
    Ok(rounds)
}

pub(super) fn check(claim: &Claim<'_>, plans: &[Plan]) -> Result<(), Flaw> {
    // Enough for a round in which every stage is busy.
    let tiles = plans[0].stages.div_ceil(plans[0].interval) + 1;
    let rounds = plans[0].rounds(tiles);
    let of_all = |direction| {
        let of_rank = |(rank, plan)| {
            messages(plan, direction, tiles).map_err(|what| Flaw::Malformed { rank, what })
        };
        plans.iter().enumerate().map(of_rank).collect::<Result<Vec<_>, _>>()
    };
    let (sends, receives) = (of_all(Send)?, of_all(Receive)?);

    let mut done = vec![0; plans.len()];
    let mut queued = HashMap::<(usize, usize), usize>::new();
    loop {
        let (mut moved, mut stuck) = (false, None);
        for rank in 0..plans.len() {
            if done[rank] == 2 * rounds {
                continue;
            }
            let round = done[rank] % rounds;
            let (to, from) = (&sends[rank][round], &receives[rank][round]);
            let held = |ends| queued.get(&ends).copied().unwrap_or(0);
            let link = (from.iter().find(|&&peer| held((peer, rank)) == 0))
                .or_else(|| to.iter().find(|&&peer| held((rank, peer)) == claim.fifo_depth));
            let is_behind = |&&peer: &&usize| round > 0 && done[peer] < done[rank];
            match link.or_else(|| claim.cluster.team(rank).iter().find(is_behind)) {
                Some(&peer) => stuck = stuck.or(Some(Flaw::Deadlock { rank, peer })),
                None => {
                    from.iter().for_each(|&peer| *queued.entry((peer, rank)).or_default() -= 1);
                    to.iter().for_each(|&peer| *queued.entry((rank, peer)).or_default() += 1);
                    done[rank] += 1;
                    moved = true;
                }
            }
        }
        if !moved {
            return stuck.map_or(Ok(()), Err);
        }
    }
}

//! Who is in a communicator, and whether they can work together.

use std::fmt;

use rccl_bootstrap::Member;
use rccl_plan::MAX_NODE_RANKS;

use super::card::{self, Card};
use crate::Result;
use crate::error::{ensure, failure};

pub(super) struct Roster {
    /// By rank.
    pub(super) seats: Vec<Seat>,
}

#[derive(Clone, Default)]
pub(super) struct Seat {
    host_name: String,
    host: u64,
    pid: u32,
    process: u128,
    pub(super) card: Card,
}

impl Roster {
    pub(super) fn new(members: &[Member]) -> Result<Self> {
        let cards = card::decode_all(members.iter().map(|member| &member.card))?;
        let seat = |(member, card): (&Member, Card)| Seat {
            host_name: member.host_name.clone(),
            host: member.host,
            pid: member.pid,
            process: member.process,
            card,
        };
        Ok(Self { seats: members.iter().zip(cards).map(seat).collect() })
    }

    /// The same on every rank, and different for every communicator.
    pub(super) fn id(&self) -> u64 {
        self.seats[0].card.nonce
    }

    /// How messages name a rank.
    pub(super) fn name(&self, rank: usize) -> String {
        format!("rank {rank} ({})", self.seats[rank])
    }

    /// The first rank whose card passes `test`.
    pub(super) fn find(&self, test: impl Fn(&Card) -> bool) -> Option<usize> {
        self.seats.iter().position(|seat| test(&seat.card))
    }

    /// The ranks on the GPU of `rank`, itself included.
    pub(super) fn sharers(&self, rank: usize) -> impl Iterator<Item = usize> {
        let own = &self.seats[rank];
        let shares =
            move |seat: &Seat| seat.host == own.host && seat.card.bus_id == own.card.bus_id;
        (0..self.seats.len()).filter(move |&other| shares(&self.seats[other]))
    }

    /// Every rank reaches the same verdict.
    pub(super) fn check(&self) -> Result<()> {
        self.agree(|card| &card.version, "runs version", "load the same library on every rank")?;
        for (rank, seat) in self.seats.iter().enumerate() {
            if let Some(reason) = &seat.card.handicap {
                return Err(failure!(Remote, "{} cannot join: {reason}", self.name(rank)));
            }
        }
        self.agree(|card| &card.backend, "uses the back end", "set RCCL_BACKEND alike on all")?;
        self.agree(|card| &card.fp8, "has the fp8 format", "these GPUs cannot work together")?;
        self.check_one_node()?;
        (0..self.seats.len()).try_for_each(|rank| self.check_queues(rank))
    }

    fn agree(&self, value: fn(&Card) -> &String, verb: &str, remedy: &str) -> Result<()> {
        let first = value(&self.seats[0].card);
        let Some(rank) = self.find(|card| value(card) != first) else { return Ok(()) };
        let (ours, theirs, other) = (self.name(0), self.name(rank), value(&self.seats[rank].card));
        Err(failure!(InvalidUsage, "{ours} {verb} {first}, but {theirs} {verb} {other}; {remedy}"))
    }

    fn check_one_node(&self) -> Result<()> {
        if let Some(rank) = self.seats.iter().position(|seat| seat.host != self.seats[0].host) {
            return Err(failure!(
                InvalidUsage,
                "{} and {} are on different nodes, and this version has no network transport; \
                 keep a communicator on one host, with one NCCL_HOSTID",
                self.name(0),
                self.name(rank)
            ));
        }
        let ranks = self.seats.len();
        ensure!(
            ranks <= MAX_NODE_RANKS,
            InvalidUsage,
            "{ranks} ranks are on one node, which can hold {MAX_NODE_RANKS}"
        );
        Ok(())
    }

    /// A kernel that is stuck in a hardware queue behind one that waits for it never runs.
    fn check_queues(&self, rank: usize) -> Result<()> {
        let Seat { process, card: Card { bus_id, backend, queues, .. }, .. } = &self.seats[rank];
        let ranks =
            self.sharers(rank).filter(|&other| self.seats[other].process == *process).count();
        let variable = match backend.as_str() {
            "hip" => "GPU_MAX_HW_QUEUES",
            _ => "CUDA_DEVICE_MAX_CONNECTIONS",
        };
        ensure!(
            bus_id.is_empty() || ranks <= *queues,
            InvalidUsage,
            "{ranks} ranks of the process of {} share GPU {bus_id}, which gives a process {queues} \
             hardware queues, so their kernels cannot all run; raise {variable} or use more processes",
            self.name(rank)
        );
        Ok(())
    }
}

impl fmt::Display for Seat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "host {}, pid {}", self.host_name, self.pid)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Five ranks of one process on five GPUs, after `change` to all but the first.
    fn verdict(change: fn(&mut Seat)) -> String {
        let card = |gpu| Card {
            backend: "hip".into(),
            bus_id: format!("{gpu}"),
            queues: 4,
            ..Card::default()
        };
        let mut seats =
            Vec::from_iter((0..5).map(|gpu| Seat { card: card(gpu), ..Seat::default() }));
        seats[1..].iter_mut().for_each(change);
        Roster { seats }.check().map_or_else(|error| error.to_string(), |()| "accepted".into())
    }

    #[test]
    fn ranks_that_cannot_work_together_are_told_why() {
        let cases: [(fn(&mut Seat), &str); 8] = [
            (|_| {}, "accepted"),
            (|seat| seat.card.version = "9.9".into(), "runs version 9.9"),
            (|seat| seat.card.handicap = Some("no driver".into()), "cannot join: no driver"),
            (|seat| seat.card.backend = "host".into(), "uses the back end host"),
            (|seat| seat.card.fp8 = "FNUZ".into(), "has the fp8 format FNUZ"),
            (|seat| seat.host = 1, "on different nodes"),
            (|seat| seat.card.bus_id = "0".into(), "raise GPU_MAX_HW_QUEUES"),
            (|seat| (seat.card.bus_id, seat.process) = ("0".into(), 1), "accepted"),
        ];
        for (change, expected) in cases {
            let found = verdict(change);
            assert!(found.contains(expected), "{found:?} lacks {expected:?}");
        }
    }
}

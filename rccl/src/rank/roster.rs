//! Who is in a communicator, and whether they can work together.

use std::collections::HashMap;
use std::fmt;

use rccl_bootstrap::Member;
use rccl_plan::{Cluster, MAX_NODE_RANKS};

use super::card::{self, Card};
use crate::Result;
use crate::error::{ensure, failure};

pub(super) struct Roster {
    /// By rank.
    pub(super) seats: Vec<Seat>,
    /// The ranks of each host.
    nodes: HashMap<u64, Vec<usize>>,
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
        Ok(Self::of(members.iter().zip(cards).map(seat).collect()))
    }

    fn of(seats: Vec<Seat>) -> Self {
        let mut nodes = HashMap::<_, Vec<_>>::new();
        for (rank, seat) in seats.iter().enumerate() {
            nodes.entry(seat.host).or_default().push(rank);
        }
        Self { seats, nodes }
    }

    /// The ranks of the node of `rank`, itself included, in order.
    pub(super) fn node(&self, rank: usize) -> &[usize] {
        &self.nodes[&self.seats[rank].host]
    }

    /// The nodes, with the teams that have these first ranks.
    pub(super) fn cluster(&self, leaders: &[usize]) -> Cluster {
        Cluster::new(&Vec::from_iter(self.seats.iter().map(|seat| seat.host).zip(leaders)))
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
    fn find(&self, test: impl Fn(&Card) -> bool) -> Option<usize> {
        self.seats.iter().position(|seat| test(&seat.card))
    }

    pub(super) fn is_one_process(&self) -> bool {
        self.seats.iter().all(|seat| seat.process == self.seats[0].process)
    }

    /// The ranks on the GPU of `rank`, itself included.
    pub(super) fn sharers(&self, rank: usize) -> impl Iterator<Item = usize> {
        let own = &self.seats[rank].card;
        let shares = move |Seat { card, .. }: &Seat| {
            card.boot_id == own.boot_id && card.bus_id == own.bus_id
        };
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
        self.check_nodes()?;
        self.check_queues()
    }

    fn agree(&self, value: fn(&Card) -> &String, verb: &str, remedy: &str) -> Result<()> {
        let first = value(&self.seats[0].card);
        let Some(rank) = self.find(|card| value(card) != first) else { return Ok(()) };
        let (ours, theirs, other) = (self.name(0), self.name(rank), value(&self.seats[rank].card));
        Err(failure!(InvalidUsage, "{ours} {verb} {first}, but {theirs} {verb} {other}; {remedy}"))
    }

    fn check_nodes(&self) -> Result<()> {
        let crowded = (0..self.seats.len()).find(|&rank| self.node(rank).len() > MAX_NODE_RANKS);
        let Some(rank) = crowded else { return Ok(()) };
        Err(failure!(
            InvalidUsage,
            "{} ranks are on the node of {}, which can hold {MAX_NODE_RANKS}; NCCL_HOSTID can \
             divide a host into several nodes",
            self.node(rank).len(),
            self.name(rank)
        ))
    }

    /// A kernel that is stuck in a hardware queue behind one that waits for it never runs.
    fn check_queues(&self) -> Result<()> {
        let mut sharers = HashMap::<_, usize>::new();
        for seat in &self.seats {
            *sharers.entry((seat.process, &seat.card.bus_id)).or_default() += 1;
        }
        for (rank, Seat { process, card, .. }) in self.seats.iter().enumerate() {
            let Card { bus_id, backend, queues, .. } = card;
            let ranks = sharers[&(*process, bus_id)];
            let variable = match backend.as_str() {
                "hip" => "GPU_MAX_HW_QUEUES",
                _ => "CUDA_DEVICE_MAX_CONNECTIONS",
            };
            ensure!(
                bus_id.is_empty() || ranks <= *queues,
                InvalidUsage,
                "{ranks} ranks of the process of {} share GPU {bus_id}, which gives a process \
                 {queues} hardware queues, so their kernels cannot all run; raise {variable} or use \
                 more processes",
                self.name(rank)
            );
        }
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
        Roster::of(seats).check().map_or_else(|error| error.to_string(), |()| "accepted".into())
    }

    #[test]
    fn a_node_is_limited_but_a_communicator_is_not() {
        let roster = |each| {
            let seat = |rank: u64| Seat { host: rank / each, ..Seat::default() };
            Roster::of((0..100_000).map(seat).collect())
        };
        assert_eq!(roster(64).check(), Ok(()));
        assert!(roster(65).check().unwrap_err().to_string().contains("65 ranks are on the node"));
    }

    #[test]
    fn ranks_that_cannot_work_together_are_told_why() {
        type Change = fn(&mut Seat);
        let cases: [(Change, &str); 8] = [
            (|_| {}, "accepted"),
            (|seat| seat.card.version = "9.9".into(), "runs version 9.9"),
            (|seat| seat.card.handicap = Some("no driver".into()), "cannot join: no driver"),
            (|seat| seat.card.backend = "host".into(), "uses the back end host"),
            (|seat| seat.card.fp8 = "FNUZ".into(), "has the fp8 format FNUZ"),
            (|seat| seat.host = 1, "accepted"),
            (|seat| seat.card.bus_id = "0".into(), "raise GPU_MAX_HW_QUEUES"),
            (|seat| (seat.card.bus_id, seat.process) = ("0".into(), 1), "accepted"),
        ];
        for (change, expected) in cases {
            let found = verdict(change);
            assert!(found.contains(expected), "{found:?} lacks {expected:?}");
        }
    }
}

//! The real protocol code on simulated sockets, one process a rank and eight ranks a host.

mod network;
#[cfg(test)]
mod tests;

use std::time::Duration;

use self::network::{Network, Process, Round, Usage};
use crate::proto::{Key, Origin, Plan, Rank, Record, Slot, Ticket, split_gathered};
use crate::{Event, Loss};

const RANKS_PER_HOST: usize = 8;
/// About that of a rank on a GPU.
const CARD_LEN: usize = 256;
const SLOT: Slot = Slot(u64::MAX);

/// What it took to bring up a job, and to use it.
#[derive(Clone, Debug)]
pub struct Report {
    /// Until every rank has the table and all its links.
    pub init_rounds: u64,
    /// For an all-gather.
    pub gather_rounds: u64,
    /// From the death of rank 0 until every other rank knows of it.
    pub death_rounds: u64,
    /// Sent during init by the average process, and by the busiest.
    pub messages: (usize, usize),
    /// Likewise.
    pub bytes: (usize, usize),
    /// The most that any process held at once.
    pub descriptors: usize,
    /// By rank: its host, as the table has it, and the descriptors that it holds after init.
    pub members: Vec<(String, usize)>,
}

/// Brings up `size` ranks that all start at once from `ids` ids, gathers, and kills rank 0.
///
/// # Panics
/// If a rank fails, hangs, or ends up with a wrong table, result or event.
pub fn measure(size: usize, ids: usize) -> Report {
    let mut job = Job::new(size, ids);
    (0..size).for_each(|rank| job.start(rank));

    // Equal payloads share their memory here, so one check of the content serves all ranks.
    let mut first = None;
    let init_rounds = job.network.run_until(1000, |_, process| {
        let Some(table) = rank_of(process).poll_table().map(Result::unwrap) else { return false };
        assert_eq!(first.get_or_insert(table.clone()).0.as_ptr_range(), table.0.as_ptr_range());
        true
    });
    let table = first.expect("a rank has the table");
    let member = |(rank, process): (usize, &Process)| {
        let record = table.get(rank).expect("the table has every rank");
        assert!(record == job.record(rank));
        (record.host_name, process.descriptors)
    };
    let members = job.network.processes.iter().enumerate().map(member).collect();
    let sent = |of: fn(Usage) -> usize| {
        let all = job.network.processes.iter().map(|process| of(process.usage));
        (all.clone().sum::<usize>() / size, all.max().unwrap_or(0))
    };
    let (messages, bytes) = (sent(|usage| usage.messages_sent), sent(|usage| usage.bytes_sent));

    for rank in 0..size {
        job.network.call(rank, |node| node.start_gather(SLOT, &rank.to_le_bytes()));
    }
    let mut first = None;
    let gather_rounds = job.network.run_until(1000, |_, process| {
        let Some(whole) = rank_of(process).poll_gather().map(Result::unwrap) else { return false };
        assert_eq!(first.get_or_insert(whole.clone()).as_ptr_range(), whole.as_ptr_range());
        true
    });
    let expected = (0..size).map(|rank| rank.to_le_bytes().to_vec()).collect();
    assert!(first.and_then(|whole| split_gathered(&whole, size)) == Some(expected));

    job.network.kill(0);
    let death = [Event::Lost { rank: 0, cause: Loss::Died }];
    let death_rounds = job.network.run_until(1000, |_, process| process.events == death);

    let rounds = |rounds: Option<Round>| rounds.expect("no rank hangs");
    Report {
        init_rounds: rounds(init_rounds),
        gather_rounds: rounds(gather_rounds),
        death_rounds: rounds(death_rounds),
        messages,
        bytes,
        members,
        descriptors: job
            .network
            .processes
            .iter()
            .map(|it| it.usage.peak_descriptors)
            .max()
            .unwrap_or(0),
    }
}

struct Job {
    network: Network,
    tickets: Vec<Ticket>,
    timeout: Duration,
    heartbeat_limit: Duration,
}

impl Job {
    /// The ids are made by ranks spread evenly over the job, as PyTorch does it.
    fn new(size: usize, ids: usize) -> Self {
        let mut network = Network::new(size, RANKS_PER_HOST);
        let make_id = |index: usize| {
            let maker = (index * size).div_ceil(ids);
            let endpoint = network.processes[maker].endpoint;
            let key = Key([0; 32]).derive("simulation", &index.to_le_bytes());
            network.call(maker, |node| node.open_desk(key, endpoint.host));
            Ticket { endpoint, key, origin: Origin::Generated }
        };
        let tickets = (0..ids).map(make_id).collect();
        let crate::Options { init_timeout: timeout, heartbeat_limit, .. } = Default::default();
        Self { network, tickets, timeout, heartbeat_limit }
    }

    fn record(&self, rank: usize) -> Record {
        Record {
            endpoint: self.network.processes[rank].endpoint,
            slot: SLOT,
            host_name: format!("node-{:05}", rank / RANKS_PER_HOST),
            pid: 1_000_000 + rank as u32,
            process: (rank as u128).to_le_bytes(),
            card: vec![rank as u8; CARD_LEN],
        }
    }

    fn start(&mut self, rank: usize) {
        let Self { timeout, heartbeat_limit, .. } = *self;
        let (size, record) = (self.network.processes.len(), self.record(rank));
        let plan = Plan { rank, size, record, tickets: &self.tickets, timeout, heartbeat_limit };
        self.network.call(rank, |node| node.join(plan));
    }
}

fn rank_of(process: &mut Process) -> &mut Rank {
    process.node.as_mut().and_then(|node| node.rank(SLOT)).expect("the rank has started")
}

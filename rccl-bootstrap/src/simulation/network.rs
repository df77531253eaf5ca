//! A driver for many nodes at once, on simulated sockets and a simulated clock.
//!
//! A round is one trip of a packet, and lasts a millisecond. Processes compute in no time and links
//! have no limit of bandwidth. TCP takes two rounds to connect before anything can be sent.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::Event;
use crate::proto::{Action, Chunk, End, Endpoint, LinkId, Node};

/// A poller, its waker and two listeners.
const FIXED_DESCRIPTORS: usize = 4;

pub(super) type Round = u64;

pub(super) struct Process {
    /// `None` once it has ended.
    pub(super) node: Option<Node>,
    pub(super) endpoint: Endpoint,
    pub(super) events: Vec<Event>,
    pub(super) usage: Usage,
    /// What has come for it while it is stopped.
    held: Option<Vec<Packet>>,
    sockets: BTreeMap<LinkId, Side>,
    pub(super) descriptors: usize,
    timer: Option<Round>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Usage {
    /// What one write puts on one socket is a message.
    pub(super) messages_sent: usize,
    pub(super) bytes_sent: usize,
    pub(super) peak_descriptors: usize,
}

struct Connection {
    /// The caller and the callee, each with its link while its socket is open.
    ends: [(usize, Option<LinkId>); 2],
    established: Round,
    latency: Round,
    /// Of each end: a Unix socket comes with a pidfd.
    descriptors: usize,
}

/// A connection, and one of its ends.
#[derive(Clone, Copy)]
struct Side(usize, usize);

enum Packet {
    Open(Side),
    Data(Side, Chunk),
    End(Side, End),
    Timer,
}

pub(super) struct Network {
    pub(super) now: Round,
    pub(super) processes: Vec<Process>,
    /// Gives each new connection the rounds that its packets take.
    pub(super) latency: Box<dyn FnMut() -> Round>,
    connections: Vec<Connection>,
    calendar: BTreeMap<Round, Vec<(usize, Packet)>>,
}

impl Network {
    pub(super) fn new(processes: usize, per_host: usize) -> Self {
        let process = |index: usize| {
            let host = (index / per_host) as u64;
            let socket = ((0x0a00_0000 + host as u32).to_be_bytes(), 40_000).into();
            // As long on the wire as the random numbers that they stand for.
            let endpoint = Endpoint { socket, host: !host, node: !(index as u64) };
            Process {
                node: Some(Node::new(endpoint.node)),
                endpoint,
                events: Vec::new(),
                usage: Usage::default(),
                held: None,
                sockets: BTreeMap::new(),
                descriptors: FIXED_DESCRIPTORS,
                timer: None,
            }
        };
        let processes = (0..processes).map(process).collect();
        let (connections, calendar) = Default::default();
        Self { now: 0, processes, latency: Box::new(|| 1), connections, calendar }
    }

    /// Calls a process's node, if it is alive, and does what the node then asks for.
    pub(super) fn call<T>(&mut self, index: usize, call: impl FnOnce(&mut Node) -> T) -> Option<T> {
        let node = self.processes[index].node.as_mut()?;
        node.set_time(Duration::from_millis(self.now));
        let outcome = call(node);
        let actions: Vec<_> = std::iter::from_fn(|| node.poll_action()).collect();
        let events: Vec<_> = std::iter::from_fn(|| node.poll_event()).collect();
        let timer = node.next_timeout().map(|at| at.as_nanos().div_ceil(1_000_000) as Round);

        let process = &mut self.processes[index];
        process.events.extend(events.into_iter().map(|(_, event)| event));
        if let Some(at) = timer.filter(|&at| process.timer.is_none_or(|set| at < set)) {
            process.timer = Some(at);
            self.calendar.entry(at.max(self.now)).or_default().push((index, Packet::Timer));
        }
        let mut written = BTreeSet::new();
        for action in actions {
            match action {
                Action::Dial { link, to, same_host } => self.dial(index, link, to, same_host),
                Action::Send(link, chunk) => {
                    let process = &mut self.processes[index];
                    let Some(&side) = process.sockets.get(&link) else { continue };
                    process.usage.messages_sent += usize::from(written.insert(link));
                    process.usage.bytes_sent += chunk.bytes.len();
                    self.send(side, |to| Packet::Data(to, chunk));
                }
                Action::Close(link) => self.close(index, link),
            }
        }
        Some(outcome)
    }

    /// Runs until `done` holds of every live process, and gives the rounds that took. `None` if it
    /// has not happened within `limit`.
    pub(super) fn run_until(
        &mut self,
        limit: Round,
        mut done: impl FnMut(usize, &mut Process) -> bool,
    ) -> Option<Round> {
        let start = self.now;
        let mut waiting: Vec<usize> = (0..self.processes.len()).collect();
        loop {
            waiting
                .retain(|&i| self.processes[i].node.is_some() && !done(i, &mut self.processes[i]));
            if waiting.is_empty() {
                return Some(self.now - start);
            }
            let Some(next) = self.calendar.first_entry().filter(|it| *it.key() <= start + limit)
            else {
                self.now = start + limit;
                return None;
            };
            let packets;
            (self.now, packets) = next.remove_entry();
            for (index, packet) in packets {
                self.deliver(index, packet);
            }
        }
    }

    pub(super) fn kill(&mut self, index: usize) {
        self.processes[index].node = None;
        self.resume(index);
        while let Some((&link, _)) = self.processes[index].sockets.first_key_value() {
            self.close(index, link);
        }
    }

    #[cfg(test)]
    pub(super) fn stop(&mut self, index: usize) {
        self.processes[index].held.get_or_insert_default();
    }

    pub(super) fn resume(&mut self, index: usize) {
        let mut held = self.processes[index].held.take().unwrap_or_default();
        // Like the real driver, it reads its sockets before it looks at its timers.
        held.sort_by_key(|packet| matches!(packet, Packet::Timer));
        for packet in held {
            self.deliver(index, packet);
        }
    }

    fn deliver(&mut self, index: usize, packet: Packet) {
        if let Some(held) = &mut self.processes[index].held {
            return held.push(packet);
        }
        match packet {
            Packet::Open(side) => match self.call(index, Node::handle_accept) {
                Some(link) => self.attach(side, link),
                None => self.send(side, |to| Packet::End(to, End::Refused)),
            },
            Packet::Data(side, chunk) => {
                if let Some(link) = self.link(side) {
                    self.call(index, |node| node.handle_data(link, chunk));
                }
            }
            Packet::End(side, end) => {
                if let Some(link) = self.link(side) {
                    self.call(index, |node| node.handle_end(link, end));
                }
            }
            Packet::Timer => {
                let now = self.now;
                if self.processes[index].timer.take_if(|at| *at <= now).is_some() {
                    self.call(index, Node::handle_timeout);
                }
            }
        }
    }

    fn dial(&mut self, from: usize, link: LinkId, to: Endpoint, unix: bool) {
        let latency = (self.latency)();
        let side = Side(self.connections.len(), 0);
        self.connections.push(Connection {
            ends: [(from, None), (!to.node as usize, None)],
            established: self.now + if unix { 0 } else { 2 * latency },
            latency,
            descriptors: if unix { 2 } else { 1 },
        });
        self.attach(side, link);
        self.send(side, Packet::Open);
    }

    fn attach(&mut self, side: Side, link: LinkId) {
        let connection = &mut self.connections[side.0];
        connection.ends[side.1].1 = Some(link);
        let process = &mut self.processes[connection.ends[side.1].0];
        process.sockets.insert(link, side);
        process.descriptors += connection.descriptors;
        process.usage.peak_descriptors = process.usage.peak_descriptors.max(process.descriptors);
    }

    fn close(&mut self, index: usize, link: LinkId) {
        let Some(side) = self.processes[index].sockets.remove(&link) else { return };
        self.processes[index].descriptors -= self.connections[side.0].descriptors;
        self.connections[side.0].ends[side.1].1 = None;
        self.send(side, |to| Packet::End(to, End::Closed));
    }

    fn send(&mut self, from: Side, packet: impl FnOnce(Side) -> Packet) {
        let connection = &self.connections[from.0];
        let to = Side(from.0, 1 - from.1);
        let arrival = self.now.max(connection.established) + connection.latency;
        self.calendar.entry(arrival).or_default().push((connection.ends[to.1].0, packet(to)));
    }

    fn link(&self, side: Side) -> Option<LinkId> {
        self.connections[side.0].ends[side.1].1
    }
}

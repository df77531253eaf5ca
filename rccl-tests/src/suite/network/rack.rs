//! Nodes that are network namespaces, cabled to one switch for each rail.
//!
//! Nothing leads out of them, and they end with the test's processes.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::fd::AsFd;
use std::process::{self, Child, Command, Stdio};

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::harness::Rank;
use crate::system::process::{Setting, unset};

/// Starts each rank in a namespace of its own, whose loopback is up.
pub(super) const ISOLATED: &[&str] =
    &["unshare", "--net", "sh", "-c", "ip link set lo up && exec \"$@\"", "sh"];

pub(super) const RAILS: usize = 3;

/// One rank's place. Its process was started under [`ISOLATED`].
pub(super) struct Rack<'a> {
    rank: &'a Rank,
    node: usize,
    is_first_of_node: bool,
    /// The process in whose namespace the switches are.
    switches: u32,
    /// That process, on rank 0. It ends when its input does.
    _keeper: Option<Child>,
    _any_interface: Setting,
}

impl<'a> Rack<'a> {
    /// Puts `each` consecutive ranks in a namespace, with the interfaces `rail0` and up.
    pub(super) fn join(rank: &'a Rank, each: usize) -> Self {
        let (node, is_first_of_node) = (rank.index / each, rank.index.is_multiple_of(each));
        let keeper = (rank.index == 0).then(start_switches);
        let switches = pid_from(rank, 0, keeper.as_ref().map_or(0, Child::id));
        follow(rank, node * each);
        let _any_interface = unset("NCCL_SOCKET_IFNAME");
        let rack = Self { rank, node, is_first_of_node, switches, _keeper: keeper, _any_interface };
        if is_first_of_node {
            rack.cable();
        }
        rank.barrier();
        rack
    }

    fn cable(&self) {
        let Self { node, switches, .. } = self;
        for rail in 0..RAILS {
            let (ours, port) = (format!("rail{rail}"), format!("port{node}.{rail}"));
            shell(&format!(
                "ip link add name {ours} type veth peer name {port} netns {switches}
                 ip address add 198.18.{rail}.{}/24 dev {ours}
                 ip link set {ours} up
                 nsenter --net -t {switches} ip link set {port} master switch{rail} up",
                node + 1
            ));
        }
        self.rank.announce("the wait for the cables");
        shell(&format!(
            "until [ $(ip link | grep -c 'rail.*state UP') = {RAILS} ]; do sleep .05; done"
        ));
    }

    /// Takes this node off the switches, so that its packets are lost without a word.
    pub(super) fn cut_off(&self) {
        let Self { node, switches, .. } = self;
        for rail in (0..RAILS).filter(|_| self.is_first_of_node) {
            shell(&format!("nsenter --net -t {switches} ip link set port{node}.{rail} nomaster"));
        }
    }

    /// The bytes that each interface of this node has sent and received.
    pub(super) fn counters(&self) -> [[usize; 2]; RAILS] {
        let table = fs::read_to_string("/proc/thread-self/net/dev").expect("the counters");
        std::array::from_fn(|rail| {
            let row = table.split_once(&format!("rail{rail}:")).expect("the interface").1;
            [8, 0].map(|column| row.split_whitespace().nth(column).unwrap().parse().unwrap())
        })
    }
}

/// Moves this rank to the namespace of `leader`. All ranks call it.
pub(super) fn follow(rank: &Rank, leader: usize) {
    let path = format!("/proc/{}/ns/net", pid_from(rank, leader, process::id()));
    let home = File::open(path).expect("the leader's namespace");
    move_into_link_name_space(home.as_fd(), Some(LinkNameSpaceType::Network)).expect("setns");
}

fn pid_from(rank: &Rank, giver: usize, own: u32) -> u32 {
    u32::from_le_bytes(rank.exchange(&own.to_le_bytes())[giver][..].try_into().expect("a pid"))
}

fn start_switches() -> Child {
    let add = |rail| format!("ip link add name switch{rail} up type bridge; ");
    let script = String::from_iter((0..RAILS).map(add)) + "echo ready; exec cat";
    let mut command = Command::new("unshare");
    command.args(["--net", "sh", "-ec", &script]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut keeper = command.spawn().expect("unshare");
    let word = BufReader::new(keeper.stdout.take().expect("a pipe")).lines().next();
    assert_eq!(word.and_then(Result::ok).as_deref(), Some("ready"), "the switches");
    keeper
}

fn shell(script: &str) {
    assert!(Command::new("sh").args(["-ec", script]).status().expect("sh").success(), "{script}");
}

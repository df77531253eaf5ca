//! Ranks in network namespaces of the test's own.

use std::process::Command;

use crate::{Puppet, expect, init, order, start, tests};

tests![
    a_host_with_only_loopback_needs_no_setting,
    containers_of_one_host_meet_by_tcp_and_see_a_partition,
    ranks_that_cannot_reach_each_others_family_say_so,
];

/// A child in a new namespace that has only loopback.
fn isolated() -> Option<Puppet> {
    let isolate = ["unshare", "-rn", "sh", "-c", "ip link set lo up && exec \"$@\"", "sh"];
    let possible = Command::new("env").args(isolate).arg("true").status().unwrap().success();
    if !possible {
        eprintln!("not run: cannot make a network namespace");
    }
    possible.then(|| Puppet::spawn_under(&isolate))
}

/// The command that runs `rest` in the namespaces of process `pid`.
fn beside<'a>(pid: &'a str, rest: &[&'a str]) -> Vec<&'a str> {
    [&["nsenter", "--preserve-credentials", "-U", "-n", "-t", pid], rest].concat()
}

fn shell(puppet: &Puppet, script: &str) {
    let status = Command::new("env")
        .args(beside(&puppet.pid().to_string(), &["sh", "-ec", script]))
        .status();
    assert!(status.unwrap().success(), "{script}");
}

/// Two children in two namespaces, joined by a cable that carries IPv4.
fn cabled_pair() -> Option<[Puppet; 2]> {
    let first = isolated()?;
    let second = Puppet::spawn_under(&beside(&first.pid().to_string(), &["unshare", "-n"]));
    shell(&first, &format!("ip link add cable type veth peer name cable netns {}", second.pid()));
    let pair = [first, second];
    for (puppet, end) in pair.iter().zip(1..) {
        shell(puppet, &format!("ip addr add 192.0.2.{end}/24 dev cable; ip link set cable up"));
    }
    for puppet in &pair {
        shell(
            puppet,
            "timeout 10 sh -c 'until ip link show cable | grep -q \"state UP\"; do :; done'",
        );
    }
    order(&pair, "ifname ");
    Some(pair)
}

fn a_host_with_only_loopback_needs_no_setting() {
    let Some(first) = isolated() else { return };
    let pid = first.pid().to_string();
    let mut ranks = vec![first];
    ranks.extend((1..4).map(|_| Puppet::spawn_under(&beside(&pid, &[]))));
    order(&ranks, "ifname ");
    order(&ranks[2..], "host other");
    init(&ranks);
}

fn containers_of_one_host_meet_by_tcp_and_see_a_partition() {
    let Some(ranks) = cabled_pair() else { return };
    order(&ranks, "heartbeat 1000");
    init(&ranks);
    expect(&ranks, "exchange 0 1", &["NoDescriptorPassing"]);
    shell(&ranks[1], "ip link set cable down");
    expect(&ranks[..1], "event", &["Lost { rank: 1, cause: Silent }"]);
    expect(&ranks[1..], "event", &["Lost { rank: 0, cause: Silent }"]);
}

fn ranks_that_cannot_reach_each_others_family_say_so() {
    let Some(ranks) = cabled_pair() else { return };
    shell(&ranks[1], "ip addr add 2001:db8::2/64 dev cable nodad");
    ranks[1].order("family 6");
    start(&ranks, &ranks[0].ask("id"), 2);
    expect(
        &ranks,
        "gather 1",
        &["cannot connect to rank 1", "NCCL_SOCKET_FAMILY (AF_INET, AF_INET6)"],
    );
}

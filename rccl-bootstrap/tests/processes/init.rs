//! Finding each other, and failing to.

use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

use crate::{LAYOUTS, Layout, Puppet, expect, init, order, spawn, start, tests};

tests![
    a_failed_init_gives_all_the_reason_and_a_new_id_then_works,
    a_rank_that_dies_after_first_contact_is_named,
    the_death_of_the_ids_maker_ends_the_wait,
    several_ids_from_several_processes_make_one_session,
    a_process_that_is_no_rank_may_fork_the_ranks,
    a_fixed_address_needs_no_id_but_the_right_secret,
    strangers_neither_stall_nor_fail_a_job,
    interface_and_family_settings_work_or_are_named,
];

fn a_failed_init_gives_all_the_reason_and_a_new_id_then_works() {
    // What the last of four processes does: its limit of descriptors, its rank and size, and what
    // the others are told.
    let cases: [(_, _, &[&str]); 4] = [
        (256, Some("3 5"), &["Mismatch", "rank 3 (pid", "a size of 5", "states 4"]),
        (256, Some("1 4"), &["Mismatch", "rank 1 came twice"]),
        (256, None, &["Timeout", "rank 3 of 4 did not come", "RCCL_TIMEOUT"]),
        (4, Some("3 4"), &["Timeout", "rank 3 of 4 did not come"]),
    ];
    for layout in LAYOUTS {
        let ranks = spawn(4, layout);
        for (descriptors, claim, reason) in cases {
            order(&ranks, if reason[0] == "Timeout" { "timeout 1000" } else { "timeout 30000" });
            let id = ranks[0].ask("id");
            start(&ranks[..3], &id, 4);
            ranks[3].order(&format!("descriptors {descriptors}"));
            match claim.map(|claim| format!("start {id} {claim}")) {
                Some(start) if descriptors == 4 => {
                    expect(&ranks[3..], &start, &["Too many open files"])
                }
                Some(start) => {
                    // The message names whichever came second.
                    thread::sleep(Duration::from_millis(50));
                    ranks[3].order(&start);
                    expect(&ranks[3..], "members", reason);
                }
                None => {}
            }
            expect(&ranks[..3], "members", reason);
            for command in ["drop", "descriptors 256", "timeout 30000"] {
                order(&ranks, command);
            }
            init(&ranks);
            order(&ranks, "drop");
        }
    }
}

fn a_rank_that_dies_after_first_contact_is_named() {
    for layout in LAYOUTS {
        let mut ranks = spawn(4, layout);
        let late = ranks.pop().unwrap();
        let id = ranks[0].ask("id");
        start(&ranks, &id, 4);
        drop(ranks.pop());
        expect(&ranks, "members", &["rank 2 (pid", "left during init"]);
        late.order(&format!("start {id} 3 4"));
        expect([&late], "members", &["rank 2 (pid", "left during init"]);
    }
}

fn the_death_of_the_ids_maker_ends_the_wait() {
    for layout in LAYOUTS {
        let mut ranks = spawn(3, layout);
        let maker = ranks.pop().unwrap();
        start(&ranks, &maker.ask("id"), 3);
        drop(maker);
        expect(&ranks, "members", &["Remote", "the process that made the unique id", "ended"]);
    }
}

fn several_ids_from_several_processes_make_one_session() {
    let ranks = spawn(7, Layout::HostEach);
    let ids = || [0, 3, 5].map(|rank| ranks[rank].ask("id")).join(",");
    start(&ranks, &ids(), 7);
    order(&ranks, "gather 3");

    order(&ranks, "timeout 1000");
    start(&ranks[..4], &ids(), 7);
    expect(&ranks[..4], "members", &["ranks 4-6 of 7 did not come"]);
}

fn a_process_that_is_no_rank_may_fork_the_ranks() {
    let launcher = Puppet::spawn();
    for _ in 0..3 {
        launcher.order("fork_ranks 4");
    }
}

/// A free port, on a loopback address that only this test process uses.
fn free_address() -> String {
    let [_, a, b, c] = std::process::id().to_be_bytes();
    TcpListener::bind(format!("127.{}.{b}.{c}:0", a + 1)).unwrap().local_addr().unwrap().to_string()
}

fn a_fixed_address_needs_no_id_but_the_right_secret() {
    let ranks = spawn(3, Layout::OneHost);
    for bad in ["127.0.0.1", "127.0.0.1:0", "127.0.0.1:99999"] {
        ranks[0].order(&format!("comm_id {bad}"));
        expect(&ranks[..1], "id", &["BadSetting", "NCCL_COMM_ID"]);
    }
    order(&ranks, &format!("comm_id {}", free_address()));
    order(&ranks, "secret sesame");
    // Rank 0 comes last. One rank has an id of its own making, and one has none.
    for _ in 0..3 {
        for (rank, id) in [(2, "00".into()), (1, ranks[1].ask("id")), (0, ranks[0].ask("id"))] {
            ranks[rank].order(&format!("start {id} {rank} 3"));
        }
        order(&ranks, "gather 1");
    }

    ranks[2].order("secret guess");
    order(&ranks, "timeout 1000");
    start(&ranks, "00", 3);
    expect(&ranks[..2], "members", &["rank 2 of 3 did not come"]);
    expect(&ranks[2..], "members", &["Timeout", "RCCL_SECRET"]);
}

fn strangers_neither_stall_nor_fail_a_job() {
    let ranks = spawn(3, Layout::HostEach);
    let address = free_address();
    order(&ranks, &format!("comm_id {address}"));
    ranks[0].order("start 00 0 3");
    // More of them than rank 0 may have descriptors.
    let mut strangers = Vec::new();
    for index in 0..400 {
        let mut stream = TcpStream::connect(&address).unwrap();
        let words: &[u8] = match index % 8 {
            0 => b"GET / HTTP/1.1\r\n\r\n",
            1 => &[0xff; 10_000],
            2 => &[b"RCCLlink".as_slice(), &[0; 56]].concat(),
            _ => b"",
        };
        // It may have been hung up on already.
        let _ = stream.write_all(words);
        strangers.push(stream);
    }
    for (rank, puppet) in ranks.iter().enumerate().skip(1) {
        puppet.order(&format!("start 00 {rank} 3"));
    }
    order(&ranks, "gather 1");
    drop(strangers);
    order(&ranks, "gather 1");
    order(&ranks, "no_event");
}

fn interface_and_family_settings_work_or_are_named() {
    let ranks = spawn(4, Layout::HostEach);
    let has_ipv6 = TcpListener::bind("[::1]:0").is_ok();
    for rule in ["lo", "=lo"] {
        order(&ranks, &format!("ifname {rule}"));
        for families in [[4, 4, 4, 4], [6, 6, 6, 6], [4, 6, 6, 4]] {
            if families.contains(&6) && !has_ipv6 {
                eprintln!("not run: {families:?}, since loopback has no IPv6 address");
                continue;
            }
            for (puppet, family) in ranks.iter().zip(families) {
                puppet.order(&format!("family {family}"));
            }
            init(&ranks);
            let members = ranks[0].ask("describe");
            let found = members
                .split("address: ")
                .skip(1)
                .map(|it| if it.starts_with("::1") { 6 } else { 4 });
            assert_eq!(found.collect::<Vec<_>>(), families);
        }
    }
    let id = ranks[0].ask("id");
    order(&ranks, "ifname absent0");
    for command in ["id".into(), format!("start {id} 0 4")] {
        expect(&ranks, &command, &["BadSetting", "NCCL_SOCKET_IFNAME=absent0"]);
    }
}

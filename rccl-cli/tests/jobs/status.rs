use std::time::{Duration, Instant};
use std::{process, thread};

use rccl::{Collectives, Communicator, Device, Op};
use serde_json::json;

use crate::{assert_has, assert_refused, json, rccl, text};

#[test]
fn it_names_the_rank_that_the_others_wait_for() {
    let ranks = Communicator::all(&[Device::HOST; 3]).unwrap();
    let status = || rccl(&format!("status {}", process::id()));
    let sum = |rank: usize| ranks[rank].all_reduce_in_place(&mut [1.0_f32; 5], Op::Sum).unwrap();
    let (report, listing) = thread::scope(|scope| {
        scope.spawn(|| sum(0));
        scope.spawn(|| sum(2));
        let start = Instant::now();
        let is_waiting = |rank: usize| {
            ranks[rank].report().unwrap().waiting.is_some_and(|wait| wait.ranks == [1])
        };
        while !(is_waiting(0) && is_waiting(2)) && start.elapsed() < Duration::from_secs(20) {
            thread::sleep(Duration::from_millis(10));
        }
        let seen =
            std::panic::catch_unwind(|| (json(&mut status()), text(status().arg("--calls"))));
        sum(1);
        seen.unwrap()
    });
    assert_eq!(report["communicators"][0]["held_up_by"], json!([1]));
    for part in [
        ": 3 of 3 ranks answered\n",
        "the host, ready: #0 AllReduce(count 5, float32, sum) has waited ",
        " s for rank 1\n      #0 AllReduce(count 5, float32, sum)\n",
        "the host, ready: it has made no call\n",
        "  held up by rank 1\n",
    ] {
        assert_has(&listing, part);
    }
}

#[test]
fn a_process_without_a_communicator_is_named() {
    assert_refused(&mut rccl("status 0"), "you have no process 0 with a communicator");
}

use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::doctor::on_stand_in;
use crate::{assert_has, assert_refused, json, rccl, stdout, text};

const OPERATIONS: &str =
    "all_reduce reduce reduce_scatter broadcast all_gather gather scatter alltoall sendrecv";

fn column(report: &Value, name: &str) -> Value {
    report["rows"].as_array().unwrap().iter().map(|row| row[name].clone()).collect()
}

#[test]
fn the_table_has_nccl_tests_columns() {
    let table = text(&mut rccl("bench all_gather -b 1K -e 1K -n 2 -w 0 -g 1 -d half"));
    let rows = Vec::from_iter(table.lines().filter(|line| !line.starts_with('#')));
    let [row] = rows[..] else { panic!("{table}") };
    let cells = Vec::from_iter(row.split_whitespace());
    assert_eq!(cells[..5], ["1024", "256", "half", "none", "-1"]);
    assert_eq!((cells.len(), cells[8], cells[12]), (13, "0", "0"));
    assert_has(&table, "#  Rank  1  pid ");
    assert_has(&table, "# Out of bounds values : 0 OK\n");
}

#[test]
fn every_operation_type_and_operator_is_right() {
    for ranks in [1, 3] {
        let root = ranks - 1;
        let options =
            format!("--ranks {ranks} -r {root} -d all -o all -b 9K -e 9K --odd --offset 1");
        let report = json(&mut rccl(&format!("bench {OPERATIONS} {options} -n 1 -w 0")));
        assert_eq!(report["rows"].as_array().unwrap().len(), 12 * (3 * 6 + 6));
        assert_eq!(report["wrong"], 0);
    }
}

#[test]
fn registered_buffers_are_right_too() {
    for (flag, buffers) in [("1", "local"), ("window", "window")] {
        let report =
            json(&mut rccl(&format!("bench {OPERATIONS} -b 1M -e 1M -n 1 -w 0 -R {flag}")));
        assert_eq!((&report["buffers"], &report["wrong"]), (&json!(buffers), &json!(0)));
    }
}

#[test]
fn sizes_follow_the_flags() {
    for (flags, counts) in [
        ("-b 8 -e 128", json!([2, 8, 32])),
        ("-b 1K -e 3K -f 1.5", json!([256, 384, 576])),
        ("-b 0 -e 12 -i 2", json!([1, 2, 3])),
        ("-b 1K -e 2K -f 2 --odd", json!([257, 513])),
    ] {
        let report = json(&mut rccl(&format!("bench --ranks 1 -n 1 {flags}")));
        assert_eq!(column(&report, "count"), counts, "{flags}");
    }
}

#[test]
fn a_group_is_timed_beside_separate_calls() {
    let report = json(&mut rccl("bench all_reduce sendrecv -b 100 -e 100 -m 5 -c 2 -n 2"));
    for timing in column(&report, "ungrouped").as_array().unwrap() {
        assert!(timing["time_us"].as_f64().unwrap() > 0.0);
        assert_eq!(timing["wrong"], 0);
    }
    assert_eq!(report["wrong"], 0);
}

#[test]
fn graphs_are_replayed_and_checked_on_a_gpu() {
    let flags = "-b 1K -e 1K -n 2 -w 1 -G 2 -m 2 -d float,f8e4m3 -o avg --odd --offset 1";
    let Some(mut bench) = on_stand_in(&format!("bench all_reduce sendrecv {flags}")) else {
        return;
    };
    let table = text(&mut bench);
    assert_has(&table, "hip device 1 (");
    assert_has(&table, ": 0 OK\n");
}

#[test]
fn an_unchecked_run_does_not_claim_to_be_right() {
    assert_has(&text(&mut rccl("bench -e 8 -c 0")), "# Out of bounds values : not checked\n");
}

#[test]
fn bad_flags_are_named() {
    for (flags, reason) in [
        ("-b 2M -e 1M", "-b is 2097152, which is more than -e"),
        ("-f 1", "-f is 1, but must be more than 1"),
        ("-i 0", "-i must be more than 0"),
        ("-i 1", "take larger steps"),
        ("-d float,int16", "\"int16\" is none of int8, "),
        ("-r 2", "-r is 2, but the ranks are 0 to 1"),
        ("-G 1", "-G needs a GPU"),
        ("-g 8", "use --ranks"),
        ("-n 0", "--iters"),
    ] {
        assert_refused(&mut rccl(&format!("bench {flags}")), reason);
    }
}

/// One test, because siblings meet under their parent's name.
#[test]
fn it_joins_under_each_launcher() {
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    for variables in [
        "RANK=? WORLD_SIZE=2 LOCAL_RANK=? LOCAL_WORLD_SIZE=2",
        "OMPI_COMM_WORLD_RANK=? OMPI_COMM_WORLD_SIZE=2 OMPI_COMM_WORLD_LOCAL_RANK=? OMPI_COMM_WORLD_LOCAL_SIZE=2",
        "PMI_RANK=? PMI_SIZE=2 MPI_LOCALRANKID=? MPI_LOCALNRANKS=2",
        "SLURM_PROCID=? SLURM_STEP_NUM_TASKS=2 SLURM_LOCALID=? SLURM_STEP_TASKS_PER_NODE=2",
        &format!("RANK=? WORLD_SIZE=2 LOCAL_RANK=0 MASTER_ADDR=127.0.0.1 MASTER_PORT={}", port - 1),
    ] {
        let start = |rank| {
            let variables = variables.replace('?', rank);
            let variables = variables.split(' ').filter_map(|pair| pair.split_once('='));
            rccl("bench -e 8").envs(variables).stdout(Stdio::piped()).spawn().unwrap()
        };
        let [first, second] =
            ["0", "1"].map(start).map(|rank| stdout(rank.wait_with_output().unwrap()));
        assert_has(&first, "#  Rank  1  pid ");
        assert_has(&first, ": 0 OK\n");
        assert_eq!(second, "");
    }
    let apart = [("PMI_RANK", "0"), ("PMI_SIZE", "2"), ("MPI_LOCALRANKID", "0")];
    assert_refused(rccl("bench").envs(apart), "need NCCL_COMM_ID");
}

#[test]
fn a_rank_that_dies_ends_the_run_and_is_named() {
    let mut command = rccl("bench -e 8 -n 1000000000");
    let mut job = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(job.stdout.take().unwrap()).lines().map(Result::unwrap);
    let pid = lines
        .find_map(|line| line.strip_prefix("#  Rank  1  pid ")?.split(' ').next()?.parse().ok());
    kill_process(Pid::from_raw(pid.unwrap()).unwrap(), Signal::KILL).unwrap();
    let output = job.wait_with_output().unwrap();
    assert!(!output.status.success());
    assert_has(&String::from_utf8_lossy(&output.stderr), "rccl: rank 1 failed (signal: 9");
}

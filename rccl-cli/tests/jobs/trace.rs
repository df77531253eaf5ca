use std::fs;
use std::path::Path;

use serde_json::Value;

use crate::{assert_has, rccl, text};

fn events(file: &Path) -> Vec<Value> {
    serde_json::from_slice(&fs::read(file).unwrap()).unwrap()
}

#[test]
fn all_processes_write_one_timeline_and_a_new_job_replaces_it() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for (ranks, calls) in [(4, 5000), (2, 7)] {
        let job = format!("bench broadcast --ranks {ranks} -b 44 -e 44 -n {calls} -w 0 -c 0");
        text(rccl(&job).env("RCCL_TRACE", file.path()));
        let events = events(file.path());
        let tracks = events.iter().filter(|event| {
            event["args"]["name"].as_str().is_some_and(|name| name.contains("pid"))
        });
        assert_eq!(tracks.clone().count(), ranks);
        for track in tracks {
            let own = events.iter().filter(|event| event["tid"] == track["tid"]);
            let is_timed =
                |event: &&Value| event["name"].as_str().unwrap().contains("Broadcast(count 11,");
            assert_eq!(own.filter(is_timed).count(), 2 * calls);
        }
    }
}

#[test]
fn a_trace_that_cannot_be_written_is_reported_and_the_job_runs() {
    let folder = tempfile::tempdir().unwrap();
    let output = rccl("bench -e 8").env("RCCL_TRACE", folder.path()).output().unwrap();
    assert!(output.status.success());
    assert_has(&String::from_utf8_lossy(&output.stderr), "cannot be written: Is a directory");
}

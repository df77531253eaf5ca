//! What the machine code has to show. Each rule returns its complaints.

use crate::listing::Event::{self, *};
use crate::listing::Kernel;

/// The events that a kernel of `probes.hip` has, in this order, among others.
fn expected(target: &str, probe: &str) -> Vec<Event> {
    let flag_store = if matches!(target, "gfx90a" | "gfx1100") { Store } else { SystemStore };
    let is_ptx = target.starts_with("sm_");
    match probe {
        "relaxed" => vec![SystemLoad, flag_store],
        "packet" if is_ptx => vec![SystemLoad, SystemStore],
        "packet" => vec![SystemLoad, SystemLoad, flag_store, flag_store],
        "send" | "send_early" if is_ptx => vec![Store, Barrier, ReleaseStore],
        // Its L2 cache holds nothing back from other devices.
        "send" | "send_early" if target == "gfx1100" => vec![Store, Drain, Barrier, Store],
        "send" | "send_early" => {
            vec![Store, WriteBack, Drain, Barrier, WriteBack, Drain, flag_store]
        }
        "receive" if is_ptx => vec![AcquireLoad, Barrier, Load],
        "receive" => vec![SystemLoad, Invalidate, Barrier, Load],
        _ => panic!("{probe} is no probe"),
    }
}

pub(crate) fn for_probe(target: &str, probe: &Kernel) -> Vec<String> {
    let (expected, mut found) = (expected(target, &probe.name), probe.events.iter());
    let is_met = expected.iter().all(|wanted| found.any(|event| event == wanted));
    let complaint = (!is_met).then(|| format!("has {:?}, but needs {expected:?}", probe.events));
    complaint.into_iter().chain(for_any(probe)).collect()
}

pub(crate) fn for_kernel(target: &str, kernel: &Kernel) -> Vec<String> {
    let mut complaints = for_any(kernel);
    if kernel.stack_bytes > 0 {
        complaints.push(format!("spills {} bytes a thread", kernel.stack_bytes));
    }
    // All ranks run the same kernel, so one that hands data over also takes some. Elsewhere a
    // barrier that releases looks like any other.
    if target.starts_with("gfx") && target != "gfx1100" {
        let mut events = kernel.events.clone();
        events.dedup();
        let releases = events.windows(3).any(|three| three == [WriteBack, Drain, Barrier]);
        match (releases, events.contains(&Invalidate)) {
            (true, false) => complaints.push("releases, but never acquires".to_owned()),
            (false, true) => complaints.push("acquires, but has no releasing barrier".to_owned()),
            _ => {}
        }
    }
    complaints
}

fn for_any(kernel: &Kernel) -> Vec<String> {
    let mut complaints = Vec::new();
    if kernel.events.contains(&TooNarrow) {
        complaints.push("orders memory at less than system scope".to_owned());
    }
    let mut events = kernel.events.iter().filter(|event| !matches!(event, Load | SystemLoad));
    while events.any(|&event| event == WriteBack) {
        if let Some(next) = events.clone().next().filter(|next| !matches!(next, Drain | WriteBack))
        {
            complaints.push(format!("has a {next:?} before its write-back has landed"));
        }
    }
    complaints
}

#[test]
fn a_flag_may_not_overtake_the_write_back() {
    let complaints =
        |events: &[Event]| for_any(&Kernel { events: events.into(), ..Kernel::default() });
    assert_eq!(complaints(&[WriteBack, Load, Drain, SystemStore]), [""; 0]);
    // What clang 18 to 22 make of a release store.
    assert_eq!(
        complaints(&[WriteBack, Drain, Barrier, WriteBack, SystemStore, Drain]),
        ["has a SystemStore before its write-back has landed"]
    );
}

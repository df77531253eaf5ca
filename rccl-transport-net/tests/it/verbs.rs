//! Verbs, where there is an active port. `cargo xtask soft-roce` provides one.

use std::env;

use rccl_device::link::{Memory, Place};
use rccl_transport_net::{Settings, VerbsSettings};
use rustix::process::{Resource, Rlimit, setrlimit};
use rustix::thread::{CapabilitySet, capabilities, set_capabilities};

use crate::body::in_own_process;
use crate::gpu;
use crate::pair::{Pair, exchange, find, finish, span};

fn with(verbs: VerbsSettings) -> Settings {
    let (network, plugins) = (Some("IB".to_owned()), Some("none".to_owned()));
    Settings { network, plugins, verbs, ..Settings::default() }
}

fn pair() -> Option<Pair> {
    let settings = with(VerbsSettings::default());
    match find(&settings) {
        Ok(_) => Some(Pair::on(&settings, &[0])),
        Err(reason) => {
            assert!(env::var_os("RCCL_TEST_SOFT_ROCE").is_none(), "{reason}");
            eprintln!("not run: {reason}");
            None
        }
    }
}

/// For tests that know the guest's ports: `rxe0` and `rxe1`, which cannot reach each other, and
/// `rxe2`, which is down.
fn in_guest() -> bool {
    let inside = env::var_os("RCCL_TEST_SOFT_ROCE").is_some();
    if !inside {
        eprintln!("not run: it needs the guest of `cargo xtask soft-roce`");
    }
    inside
}

crate::body::suite!(pair());

#[test]
fn a_gpu_is_flushed_and_passes_the_self_test() {
    let Some(pair) = pair() else { return };
    gpu::either_end_may_be_a_gpu(&pair);
    gpu::the_cpu_never_copies_for_a_gpu(&pair);
    gpu::self_test(&pair, 0, None).unwrap();
    let no_dma_buf = tempfile::tempfile().unwrap().into();
    let reason = gpu::self_test(&pair, 0, Some(no_dma_buf)).unwrap_err().to_string();
    assert!(reason.starts_with("cannot register 8192 bytes of a GPU's dma-buf with"), "{reason}");
}

#[test]
fn settings_choose_ports_and_addresses() {
    if !in_guest() {
        return;
    }
    for (ports, gid_index, expected) in [
        (None, None, "rxe0 rxe1"),
        (Some("^rxe0"), None, "rxe1"),
        (Some("=rxe0:1"), Some(1), "rxe0"),
        (Some("rxe0:2"), None, "no RDMA port matches NCCL_IB_HCA=rxe0:2"),
        (Some("rxe2"), None, "rxe2:1 is down"),
        (None, Some(9), "NCCL_IB_GID_INDEX=9: rxe0:1 has no such address"),
    ] {
        let ports = ports.map(str::to_owned);
        match find(&with(VerbsSettings { ports, gid_index, ..VerbsSettings::default() })) {
            Ok(network) => {
                assert!(network.nics().iter().map(|nic| &nic.name).eq(expected.split(' ')))
            }
            Err(reason) => assert!(reason.to_string().contains(expected), "{reason}"),
        }
    }
    let tuned = VerbsSettings { traffic_class: Some(106), service_level: 3, ..Default::default() };
    exchange(&mut Pair::on(&with(tuned), &[1]).link(0, 0), 20_000);
}

#[test]
fn ports_that_cannot_reach_each_other_are_named() {
    if !in_guest() {
        return;
    }
    let settings = with(VerbsSettings { timeout: 8, retries: 1, ..VerbsSettings::default() });
    let [[first, _], [_, second]] = [0, 1].map(|nic| Pair::on(&settings, &[nic]).0);
    let (mut sender, mut receiver) = Pair([first, second]).link(0, 0);
    // SAFETY: there are no parts.
    unsafe { (sender.send([0; 4], &[]), receiver.receive(&[])) };
    let error = finish([(&mut *sender, 1), (&mut *receiver, 1)]).unwrap_err().to_string();
    assert!(
        error.starts_with("cannot reach RoCE address") && error.contains(" from rxe"),
        "{error}"
    );
}

#[test]
fn a_limit_on_locked_memory_is_named() {
    if pair().is_none() || !in_own_process(&[]) {
        return;
    }
    let mut powers = capabilities(None).unwrap();
    powers.effective.remove(CapabilitySet::IPC_LOCK);
    set_capabilities(None, powers).unwrap();
    setrlimit(Resource::Memlock, Rlimit { current: Some(1 << 20), maximum: Some(1 << 20) })
        .unwrap();
    let mut large = vec![0; 2 << 20];
    let (mut sender, mut receiver) = pair().unwrap().link(0, 0);
    // SAFETY: the buffer outlives the connector.
    unsafe { sender.register(Memory { span: span(&mut large), place: Place::Host }) };
    let error = finish([(&mut *sender, 1), (&mut *receiver, 0)]).unwrap_err().to_string();
    assert!(
        error.contains("2097152 bytes of host memory") && error.contains("ulimit -l"),
        "{error}"
    );
}

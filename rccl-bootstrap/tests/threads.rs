//! Sessions whose ranks are threads of one process.

use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

use rccl_bootstrap::{Error, Event, MAX_NOTE, MAX_PAYLOAD, Options, Session, UniqueId};
use rustix::fs::{MemfdFlags, memfd_create};

const PATIENCE: Duration = Duration::from_secs(30);

fn options() -> Options {
    let mut options = Options::default();
    options.socket_ifname = Some("lo".into());
    options.init_timeout = PATIENCE;
    options
}

fn start(ids: &[UniqueId], rank: usize, size: usize) -> (Session, Receiver<Event>) {
    let (sender, events) = mpsc::channel();
    let on_event = move |event| drop(sender.send(event));
    let card = rank.to_string();
    (Session::start(ids, rank, size, card.as_bytes(), &options(), on_event).unwrap(), events)
}

/// Runs `body` for each rank on a thread of its own. No rank leaves before all bodies have ended,
/// unless its body makes it.
fn run(size: usize, ids: usize, body: impl Fn(&Session, Receiver<Event>) + Sync) {
    let ids: Vec<_> = (0..ids).map(|_| UniqueId::generate(&options()).unwrap()).collect();
    let (sessions, events): (Vec<_>, Vec<_>) =
        (0..size).map(|rank| start(&ids, rank, size)).unzip();
    thread::scope(|scope| {
        for (session, events) in sessions.iter().zip(events) {
            scope.spawn(|| body(session, events));
        }
    });
}

fn cards(session: &Session) -> Vec<usize> {
    let members = session.members().unwrap().iter();
    members.map(|member| str::from_utf8(&member.card).unwrap().parse().unwrap()).collect()
}

#[test]
fn every_rank_gets_every_card_and_contribution() {
    for (size, ids) in [(1, 1), (2, 1), (3, 3), (16, 1), (17, 2), (140, 1), (140, 3)] {
        run(size, ids, |session, _| {
            assert_eq!(cards(session), Vec::from_iter(0..size));
            for round in 0..3 {
                let part = |rank: usize| vec![rank as u8; (rank + round) % 3 * 100];
                let expected: Vec<_> = (0..size).map(part).collect();
                assert_eq!(session.all_gather(&part(session.rank())).unwrap(), expected);
            }
        });
    }
}

#[test]
fn descriptors_reach_the_named_peers() {
    let size = 20;
    run(size, 1, |session, _| {
        let rank = session.rank();
        let file = File::from(memfd_create("test", MemfdFlags::CLOEXEC).unwrap());
        file.write_all_at(&[rank as u8], 0).unwrap();
        let peers: Vec<_> = (0..size).rev().filter(|peer| peer % 3 == rank % 3).collect();
        for round in 0..2 {
            let parcels = session.exchange_local(&peers, &[rank as u8, round], &[file.as_fd()]);
            for (&peer, parcel) in peers.iter().zip(parcels.unwrap()) {
                let (parcel, mut content) = (parcel.unwrap(), [0xff]);
                rustix::io::pread(&parcel.fds[0], &mut content, 0).unwrap();
                assert_eq!((parcel.bytes, content), (vec![peer as u8, round], [peer as u8]));
            }
        }
    });
}

#[test]
fn a_goodbye_fails_only_the_calls_that_need_the_rank() {
    run(3, 1, |session, events| {
        session.all_gather(&[]).unwrap();
        if session.rank() == 0 {
            return session.goodbye(b"seq 7");
        }
        let goodbye = Event::Goodbye { rank: 0, payload: b"seq 7".into() };
        assert_eq!(events.recv_timeout(PATIENCE), Ok(goodbye));
        assert!(session.exchange_local(&[3 - session.rank()], &[], &[]).is_ok());
        for error in [session.all_gather(&[]).err(), session.exchange_local(&[0], &[], &[]).err()] {
            let text = error.unwrap().to_string();
            assert!(text.starts_with("rank 0 (pid") && text.contains("has left"), "{text}");
        }
    });
}

#[test]
fn a_fault_reaches_all_and_ends_their_waits() {
    run(40, 1, |session, events| {
        session.all_gather(&[]).unwrap();
        if session.rank() == 37 {
            return session.report_fault(&format!("x{}", "é".repeat(MAX_NOTE)));
        }
        assert!(
            matches!(session.all_gather(&[]), Err(Error::Remote(text)) if text.starts_with("rank 37"))
        );
        let text = format!("x{}", "é".repeat(MAX_NOTE / 2 - 1));
        assert_eq!(events.recv_timeout(PATIENCE), Ok(Event::Fault { rank: 37, text }));
    });
}

#[test]
fn cancel_ends_every_kind_of_wait() {
    fn check(session: &Session, wait: fn(&Session) -> Option<Error>) {
        thread::scope(|scope| {
            let waiter = scope.spawn(|| wait(session));
            thread::sleep(Duration::from_millis(20));
            session.cancel();
            assert!(matches!(waiter.join().unwrap(), Some(Error::Cancelled)));
        });
    }
    let id = [UniqueId::generate(&options()).unwrap()];
    check(&start(&id, 0, 2).0, |session| session.members().err());
    run(3, 1, |session, _| match session.members().map(|_| session.rank()).unwrap() {
        0 => check(session, |session| session.all_gather(&[]).err()),
        1 => check(session, |session| session.exchange_local(&[2], &[], &[]).err()),
        _ => {}
    });
}

#[test]
fn derived_sessions_follow_their_lists() {
    for size in [2, 6, 150] {
        run(size, 1, |session, _| {
            let rank = session.rank();
            let half: Vec<_> = (0..size).rev().filter(|other| other % 2 == rank % 2).collect();
            let all: Vec<_> = (0..size).rev().collect();
            let derive = |list| session.derive(list, rank.to_string().as_bytes(), drop).unwrap();
            // The same list twice, and all of them forming at once.
            for (list, child) in [&half, &all, &half].map(|list| (list, derive(list))) {
                assert_eq!((&cards(&child), list[child.rank()]), (list, rank));
                assert_eq!(child.all_gather(&[]).unwrap().len(), list.len());
            }
        });
    }
}

#[test]
fn one_rank_ignores_the_id_and_the_network() {
    let mut options = options();
    options.socket_ifname = Some("absent0".into());
    let session =
        Session::start(&[UniqueId::from_bytes([7; 128])], 0, 1, b"0", &options, drop).unwrap();
    assert_eq!(cards(&session), [0]);
    assert_eq!(session.exchange_local(&[0], b"me", &[]).unwrap()[0].as_ref().unwrap().bytes, b"me");
}

#[test]
fn an_id_serves_one_init() {
    let id = [UniqueId::generate(&options()).unwrap()];
    let first = [start(&id, 0, 2).0, start(&id, 1, 2).0];
    assert_eq!(cards(&first[0]), [0, 1]);
    let error = start(&id, 0, 2).0.members().unwrap_err().to_string();
    assert!(error.contains("each init needs a new id"), "{error}");
}

#[test]
fn bad_arguments_are_named_and_leave_the_session_usable() {
    let id = UniqueId::generate(&options()).unwrap();
    let begin = |ids: &[_], rank, size, card: &[u8]| {
        Session::start(ids, rank, size, card, &options(), drop).err()
    };
    let large = vec![0; MAX_PAYLOAD + 1];
    run(2, 1, |session, _| {
        let stdin = std::io::stdin();
        for (error, expected) in [
            (begin(&[id], 0, 0, &[]), "size 0"),
            (begin(&[id], 2, 2, &[]), "rank 2 is not in 0..2"),
            (begin(&[], 0, 2, &[]), "0 ids"),
            (begin(&[id, id], 0, 2, &[]), "listed twice"),
            (begin(&[id], 0, 2, &large), "over the limit of 65536"),
            (begin(&[id], 0, 1 << 20, &[0; 257]), "over the limit of 256"),
            (session.all_gather(&large).err(), "over the limit"),
            (session.exchange_local(&[2], &[], &[]).err(), "rank 2 is not in 0..2"),
            (session.exchange_local(&[], &[], &[stdin.as_fd(); 9]).err(), "9 descriptors"),
            (session.derive(&[0, 1, 1], &[], drop).err(), "rank 1 is listed twice"),
            (session.derive(&[], &[], drop).err(), "is not among"),
        ] {
            assert!(
                matches!(&error, Some(Error::InvalidArgument(text)) if text.contains(expected)),
                "{error:?}"
            );
        }
        assert_eq!(session.all_gather(&large[1..]).unwrap(), [&large[1..]; 2]);
    });
}

#[test]
fn letters_come_unasked_in_order_and_apart_from_exchanges() {
    run(3, 1, |session, events| {
        session.members().unwrap();
        let file = File::from(memfd_create("letter", MemfdFlags::CLOEXEC).unwrap());
        file.write_all_at(b"enclosed", 0).unwrap();
        if session.rank() == 2 {
            session.post(&[0, 1], b"first", &[file.as_fd()]).unwrap();
            session.post(&[0, 1], b"second", &[]).unwrap();
            assert!(matches!(session.post(&[2], b"", &[]), Err(Error::InvalidArgument(_))));
        }
        let parcels = session.exchange_local(&[0, 1, 2], b"parcel", &[]).unwrap();
        assert!(parcels.into_iter().all(|parcel| parcel.unwrap().bytes == b"parcel"));
        if session.rank() < 2 {
            assert_eq!(events.recv_timeout(PATIENCE), Ok(Event::Letter { rank: 2 }));
            let [(2, first), (2, second)] = &session.take_letters()[..] else { panic!() };
            assert_eq!((&first.bytes[..], &second.bytes[..]), (&b"first"[..], &b"second"[..]));
            let mut enclosed = [0; 8];
            File::from(first.fds[0].try_clone().unwrap()).read_exact_at(&mut enclosed, 0).unwrap();
            assert_eq!((&enclosed, second.fds.len()), (b"enclosed", 0));
        }
    });
}

/// Sessions that have met, and that give up after `timeout`.
fn met(size: usize, timeout: Duration) -> Vec<Session> {
    let id = [UniqueId::generate(&options()).unwrap()];
    let parents = Vec::from_iter((0..size).map(|rank| start(&id, rank, size).0));
    let all = Vec::from_iter(0..size);
    let derive = |parent: &Session| parent.derive_within(timeout, &all, &[], drop).unwrap();
    let sessions = Vec::from_iter(parents.iter().map(derive));
    sessions.iter().for_each(|session| assert_eq!(session.members().unwrap().len(), size));
    sessions
}

#[test]
fn a_rank_that_is_stuck_after_the_meeting_is_named_by_all() {
    // The root, a leaf, and a leaf below an inner rank. Its node's others wait in an exchange.
    thread::scope(|scope| {
        for (size, stuck) in [(3, 0), (5, 2), (20, 18)] {
            scope.spawn(move || {
                let sessions = met(size, Duration::from_secs(3));
                thread::scope(|scope| {
                    for session in sessions.iter().filter(|session| session.rank() != stuck) {
                        scope.spawn(move || {
                            let outcome = match session.rank() {
                                1 => session.exchange_local(&[stuck], &[], &[]).map(drop),
                                _ => session.all_gather(&[]).map(drop),
                            };
                            let text = outcome.unwrap_err().to_string();
                            let (before, _) = text.split_once(" met the others").expect(&text);
                            let named = before.rsplit("failed: ").next().unwrap();
                            assert!(named.starts_with(&format!("rank {stuck} (")), "{text}");
                        });
                    }
                });
            });
        }
    });
}

#[test]
fn ranks_that_wait_in_init_learn_who_is_missing() {
    for (ids, absent) in [(1, 2), (2, 0), (2, 3)] {
        let ids = Vec::from_iter((0..ids).map(|_| UniqueId::generate(&options()).unwrap()));
        let present = (0..4).filter(|&rank| rank != absent);
        let sessions = Vec::from_iter(present.map(|rank| start(&ids, rank, 4).0));
        while !sessions.iter().all(|session| session.missing().unwrap().ranks == [absent]) {
            thread::sleep(Duration::from_millis(10));
        }
        let _last = start(&ids, absent, 4);
        for session in &sessions {
            session.members().unwrap();
            assert_eq!(session.missing(), None);
        }
    }
}

#[test]
fn a_derived_session_names_the_absent_as_its_parent_does() {
    let parents = met(4, PATIENCE);
    let derive = |rank: usize| {
        parents[rank].derive_within(Duration::from_secs(1), &[1, 2, 3], &[], drop).unwrap()
    };
    for child in &[1, 2].map(derive) {
        let text = child.members().unwrap_err().to_string();
        assert!(text.contains("rank 3 of the parent communicator did not come"), "{text}");
    }
}

#[test]
fn every_revoke_is_announced_and_so_is_a_fault_after_them() {
    let (size, id) = (20, [UniqueId::generate(&options()).unwrap()]);
    let ranks = Vec::from_iter((0..size).map(|rank| start(&id, rank, size)));
    ranks.iter().for_each(|(session, _)| assert_eq!(cards(session).len(), size));
    let heard = || ranks[0].1.recv_timeout(PATIENCE).unwrap();
    for (rank, (session, _)) in ranks.iter().enumerate().skip(2) {
        session.revoke();
        assert_eq!(heard(), Event::Revoked { rank });
    }
    ranks[1].0.report_fault("broken");
    assert_eq!(heard(), Event::Fault { rank: 1, text: "broken".into() });
}

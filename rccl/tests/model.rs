//! Model-checks the ring of a rank's last calls, unchanged, on loom's atomics.

#[path = "../src/rank/history/ring.rs"]
mod ring;

use loom::sync::{Arc, atomic};

#[test]
fn a_reader_never_sees_a_torn_entry_while_the_writer_comes_round() {
    loom::model(|| {
        let ring = Arc::new(ring::Ring::<2>::default());
        ring.push([1; 3]);
        let reader = Arc::clone(&ring);
        let reader = loom::thread::spawn(move || Vec::from_iter(reader.recent()));
        ring.push([2; 3]);
        ring.retract_from(1);
        ring.push([3; 3]);
        for entry in reader.join().unwrap() {
            assert!([[1; 3], [2; 3], [3; 3]].contains(&entry), "{entry:?}");
        }
        assert_eq!(Vec::from_iter(ring.recent()), [[3; 3]]);
    });
}

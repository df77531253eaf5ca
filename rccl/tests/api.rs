//! The safe API, with a thread for each rank on the host.

use std::sync::Barrier;
use std::thread;
use std::time::Duration;

use rccl::{
    Buffer, Collectives, Communicator, Config, Device, ErrorKind, Op, Result, Shrink, Status,
    Stream, UniqueId, bf16, status,
};

fn on_ranks(size: usize, body: impl Fn(Communicator) -> Result<()> + Sync) {
    let body = &body;
    thread::scope(|scope| {
        for comm in Communicator::all(&vec![Device::HOST; size]).unwrap() {
            scope.spawn(move || body(comm).unwrap());
        }
    });
}

fn sum_of_ranks(comm: &Communicator) -> Result<u64> {
    let mut sum = [comm.rank() as u64];
    comm.all_reduce_in_place(&mut sum, Op::Sum).map(|()| sum[0])
}

#[track_caller]
fn expect_error<T>(outcome: Result<T>, kind: ErrorKind, part: &str) {
    let error = outcome.err().expect("an error");
    assert!(error.kind() == kind && error.to_string().contains(part), "{error:?}");
}

#[test]
fn every_reduction_gives_its_result() {
    on_ranks(3, |comm| {
        let me = comm.rank() as i32;
        let (input, mut output, mut block) = ([me + 1, -me, 7], [0; 3], [0]);
        for (op, wanted) in [
            (Op::Sum, [6, -3, 21]),
            (Op::Product, [6, 0, 343]),
            (Op::Max, [3, 0, 7]),
            (Op::Min, [1, -2, 7]),
            (Op::Average, [2, -1, 7]),
            (Op::PreMulSum(me), [8, -5, 21]),
        ] {
            comm.all_reduce(&input, &mut output, op)?;
            assert_eq!(output, wanted, "{op:?}");
            comm.reduce_scatter(&input, &mut block, op)?;
            assert_eq!(block[0], wanted[comm.rank()], "{op:?}");
        }
        comm.all_reduce_with_bias(&input, &[me; 3], &mut output, Op::Sum)?;
        assert_eq!(output, [6 + me, me - 3, 21 + me]);

        let mut at_root = vec![0; if me == 1 { 3 } else { 0 }];
        comm.reduce(&input, &mut at_root, Op::Sum, 1)?;
        assert_eq!(at_root, [6, -3, 21][..at_root.len()]);
        let mut data = input;
        comm.reduce_scatter_in_place(&mut data, Op::Sum)?;
        assert_eq!(data[comm.rank()], [6, -3, 21][comm.rank()]);

        // Summed in bf16, each 1 would be lost beside 256.
        let mut narrow = [bf16::from_f32(if me == 0 { 256.0 } else { 1.0 })];
        comm.all_reduce_in_place(&mut narrow, Op::Sum)?;
        assert_eq!(narrow[0].to_f32(), 258.0);
        Ok(())
    });
}

#[test]
fn every_copy_puts_its_blocks_in_place() {
    on_ranks(3, |comm| {
        let me = comm.rank() as u8;
        let (row, mut all, mut one) = ([0, 1, 2].map(|to| 10 * me + to), [0; 3], [me]);
        comm.all_gather(&one, &mut all)?;
        assert_eq!(all, [0, 1, 2]);
        comm.broadcast_in_place(&mut one, 2)?;
        assert_eq!(one, [2]);
        comm.scatter(&row, &mut one, 1)?;
        assert_eq!(one, [10 + me]);
        comm.gather(&one, &mut all, 0)?;
        assert_eq!(all, if me == 0 { [10, 11, 12] } else { [0, 1, 2] });
        comm.all_to_all(&row, &mut all)?;
        assert_eq!(all, [me, 10 + me, 20 + me]);
        all = row;
        comm.all_gather_in_place(&mut all)?;
        assert_eq!(all, [0, 11, 22]);

        // Rank r sends r elements to each.
        let rank = comm.rank();
        comm.all_to_all_v(&vec![me; 3 * rank], &[rank; 3], &mut all, &[0, 1, 2])?;
        assert_eq!(all, [1, 2, 2]);
        Ok(())
    });
}

#[test]
fn rooted_calls_and_all_to_all_have_both_forms() {
    on_ranks(3, |comm| {
        let me = comm.rank() as u32;
        for count in [1, 300_001] {
            let blocks = |values: &[u32]| -> Vec<u32> {
                values
                    .iter()
                    .flat_map(|&value| (0..count).map(move |at| value * (at + 1)))
                    .collect()
            };
            let by_role = |root: &[u32], other: &[u32]| blocks(if me == 1 { root } else { other });

            let mut data = blocks(&[me]);
            comm.reduce_in_place(&mut data, Op::Sum, 1)?;
            assert!(data == by_role(&[3], &[me]), "reduce of {count}");
            comm.broadcast(&by_role(&[7], &[]), &mut data, 1)?;
            assert!(data == blocks(&[7]), "broadcast of {count}");
            data = by_role(&[9, 1, 9], &[me]);
            comm.gather_in_place(&mut data, 1)?;
            assert!(data == by_role(&[0, 1, 2], &[me]), "gather of {count}");
            data = by_role(&[4, 5, 6], &[0]);
            comm.scatter_in_place(&mut data, 1)?;
            assert!(data == by_role(&[4, 5, 6], &[4 + me]), "scatter of {count}");
            data = blocks(&[0, 1, 2].map(|to| 10 * me + to));
            comm.all_to_all_in_place(&mut data)?;
            assert!(data == blocks(&[me, 10 + me, 20 + me]), "all-to-all of {count}");
        }
        Ok(())
    });
}

#[test]
fn a_scope_runs_groups_and_calls_in_order() {
    on_ranks(3, |comm| {
        let (next, previous) = ((comm.rank() + 1) % 3, (comm.rank() + 2) % 3);
        let sent = Buffer::from_slice(comm.device(), &vec![comm.rank() as f64; 300_000])?;
        let (mut received, mut count) = (Buffer::<f64>::zeroed(comm.device(), 300_000)?, [1_u32]);
        Stream::new(comm.device())?.scope(|scope| {
            scope.group(|group| {
                group.on(&comm).send(&sent, next)?;
                group.on(&comm).recv(&mut received, previous)
            })?;
            scope.on(&comm).all_reduce_in_place(&mut count, Op::Sum)
        })?;
        assert!(received.to_vec()?.iter().all(|&value| value == previous as f64) && count == [3]);
        Ok(())
    });
}

#[test]
fn a_buffer_of_the_wrong_length_is_refused_and_harms_nothing() {
    on_ranks(2, |comm| {
        if comm.rank() == 0 {
            let refused = |outcome, part| expect_error(outcome, ErrorKind::InvalidArgument, part);
            refused(comm.all_reduce(&[1, 2], &mut [0], Op::Sum), "has 1 elements, but needs 2");
            refused(comm.all_gather(&[1, 2], &mut [0; 3]), "has 3 elements, but needs 4");
            refused(comm.all_gather_in_place(&mut [0; 3]), "has 3 elements");
            refused(comm.all_to_all_v(&[1], &[1, 1], &mut [0; 2], &[1, 1]), "the input");
            refused(comm.broadcast_in_place(&mut [0], 2), "root is 2");
        }
        assert_eq!(sum_of_ranks(&comm)?, 1);
        Ok(())
    });
}

#[test]
fn survivors_of_a_panic_shrink_and_grow_again() {
    let (id, ready) = (UniqueId::generate().unwrap(), Barrier::new(3));
    on_ranks(3, |comm| {
        ready.wait();
        let grown = if comm.rank() == 1 {
            let crash = move || {
                let _comm = comm;
                std::panic::resume_unwind(Box::new(()))
            };
            let _: thread::Result<()> = thread::spawn(crash).join();
            Communicator::join(&id, 2, 3, Config::default().device(Device::HOST))?
        } else {
            expect_error(sum_of_ranks(&comm), ErrorKind::Remote, "aborted its communicator");
            let pair = comm.shrink(&[1], Shrink::Keep, None)?;
            assert_eq!(sum_of_ranks(&pair)?, 1);
            pair.grow(3, (pair.rank() == 0).then_some(id), None)?
        };
        assert_eq!(sum_of_ranks(&grown)?, 3);
        Ok(())
    });
}

#[test]
fn status_shows_who_is_waited_for_and_abort_ends_the_wait() {
    let id = UniqueId::generate().unwrap();
    let config = Config::default().device(Device::HOST).blocking(false).name("watched");
    let ranks = [0, 1].map(|rank| Communicator::join(&id, rank, 2, config.clone()).unwrap());
    while ranks.iter().any(|comm| comm.status().unwrap() == Status::InProgress) {
        thread::sleep(Duration::from_millis(1));
    }
    thread::scope(|scope| {
        let lonely = scope.spawn(|| sum_of_ranks(&ranks[0]));
        let wait = (0..600).find_map(|_| {
            let mut reports = status::query(std::process::id()).ok()?.into_iter();
            reports.find(|it| it.name.as_deref() == Some("watched") && it.rank == 0)?.waiting
        });
        ranks[0].abort();
        expect_error(lonely.join().unwrap(), ErrorKind::Aborted, "aborted");
        let wait = wait.expect("a wait in the report");
        assert_eq!((&*wait.call, &*wait.ranks), ("#0 AllReduce(count 1, uint64, sum)", &[1][..]));
    });
}

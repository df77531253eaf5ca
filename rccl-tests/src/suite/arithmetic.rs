//! A result depends on its inputs alone, to the last bit.

use super::{KIB, MIB, tour};
use crate::OPTIONS;
use crate::case::{Call, Case, Staged, check};
use crate::harness::{Rank, Test, test};
use crate::reference::{Op, PERIOD, Pattern, Type, Values};
use crate::system::{Comm, Device, Heap, process};

pub(super) fn tests() -> Vec<Test> {
    vec![
        test!(every_type_and_operator_matches_the_reference),
        test!(every_pair_of_fp8_values_matches_the_reference).ranks([2]),
        test!(bits_depend_on_neither_size_nor_offset_nor_collective).ranks([4, 8]),
        test!(min_and_max_skip_a_nan_and_sum_keeps_it).ranks([4]),
        test!(the_gpu_and_the_host_give_the_same_bytes).needs_gpu(),
    ]
}

fn every_type_and_operator_matches_the_reference(rank: &Rank) {
    let comm = rank.world();
    for dtype in Type::ALL {
        for op in Op::ALL {
            let case = |call, count| {
                let case = Case::new(call, dtype, count).varied(op as usize, rank.size);
                Case { op, ..case }
            };
            let small = Call::REDUCTIONS.map(|call| case(call, 509));
            let whole_period = Call::REDUCTIONS.map(|call| case(call, PERIOD + 2));
            let large = case(Call::AllReduce, 600 * KIB / dtype.size() + 1);
            check(rank, &comm, small.into_iter().chain(whole_period).chain([large]));
        }
    }
}

fn every_pair_of_fp8_values_matches_the_reference(rank: &Rank) {
    const PAIRS: u64 = 256 * 256;
    let comm = rank.world();
    for dtype in [Type::E4m3, Type::E5m2] {
        let inputs = [8, 0].map(|shift| Pattern::new(dtype, (0..PAIRS).map(|n| n >> shift & 255)));
        for op in Op::ALL {
            let values = Values::of(op, inputs.to_vec(), rank.index, &comm.nodes);
            for call in [Call::AllReduce, Call::AllReduceWithBias, Call::ReduceScatter] {
                for count in [PAIRS as usize, 17 * PAIRS as usize] {
                    let case = Case { op, ..Case::new(call, dtype, count) };
                    Staged::with(rank, &comm, case, &values).run();
                }
            }
        }
    }
}

/// The data repeats with an odd period, so a long message holds the same values at many offsets,
/// and each copy must give the same bits.
fn bits_depend_on_neither_size_nor_offset_nor_collective(rank: &Rank) {
    let comm = rank.world();
    for dtype in [Type::Bf16, Type::F32] {
        for bytes in [PERIOD * dtype.size(), 64_000, 1_000_000, 20_000_000] {
            let case = |call| Case::of_bytes(call, dtype, bytes, rank.size);
            let reductions = (0..rank.size).map(|root| Case { root, ..case(Call::Reduce) });
            let others = [Call::AllReduce, Call::ReduceScatter].map(case);
            check(rank, &comm, reductions.chain(others));
        }
    }
}

fn min_and_max_skip_a_nan_and_sum_keeps_it(rank: &Rank) {
    const NAN: f64 = f64::NAN;
    let comm = rank.world();
    for (inputs, min, max) in [
        ([NAN, 1.0, 3.0, 4.0], 1.0, 4.0),
        ([1.0, NAN, 3.0, 4.0], 1.0, 4.0),
        ([1.0, 3.0, NAN, 4.0], 1.0, 4.0),
        ([1.0, 3.0, 4.0, NAN], 1.0, 4.0),
        ([NAN; 4], NAN, NAN),
    ] {
        for dtype in [Type::F16, Type::Bf16, Type::F32, Type::F64] {
            let everywhere = |value| Pattern::new(dtype, [dtype.element(value)]);
            for (op, result) in [(Op::Min, min), (Op::Max, max), (Op::Sum, NAN)] {
                let values =
                    Values::of(op, inputs.map(everywhere).to_vec(), rank.index, &comm.nodes);
                let values = Values { reduced: everywhere(result).computed(), ..values };
                for count in [3, 1027, 100_003] {
                    let case = Case { op, ..Case::new(Call::AllReduce, dtype, count) };
                    Staged::with(rank, &comm, case, &values).run();
                }
            }
        }
    }
}

/// Compares the two outputs with each other, and not with the reference.
fn the_gpu_and_the_host_give_the_same_bytes(rank: &Rank) {
    let gpu = rank.world();
    let host = {
        let _backend = process::set("RCCL_BACKEND", "host");
        Comm::init(rank.size, rank.id_from(0), rank.index).expect("a host communicator")
    };
    let host_heap = Heap::new(Device::HOST);
    let all_reduce = |dtype, op| Case { op, ..Case::new(Call::AllReduce, dtype, PERIOD) };
    let all_reduces = Type::ALL.into_iter().flat_map(|t| Op::ALL.map(|op| all_reduce(t, op)));
    let same_format =
        |case: &Case| !(OPTIONS.fnuz && matches!(case.dtype, Type::E4m3 | Type::E5m2));
    for case in all_reduces.chain(tour(rank.size, &[100 * KIB, 2 * MIB])).filter(same_format) {
        let mut on_gpu = Staged::new(rank, &gpu, case);
        let mut on_host = Staged::on(&host_heap, rank, &host, case);
        on_gpu.issue(rank.stream());
        on_host.issue(host_heap.stream());
        rank.stream().wait();
        let output = on_host.buffer("output");
        if output.count > 0 {
            let wanted = Pattern::from_bytes(case.dtype, output.read().into()).computed();
            let name = format_args!("rank {}: {case}: the GPU against the host", rank.index);
            on_gpu.buffer("output").expect(&wanted.take(output.count), name);
        }
    }
}

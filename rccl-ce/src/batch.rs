//! Which copies a rank makes, and when it pauses between them.

use rccl_plan::{Algorithm, Collective, Place};

/// The copies between two barriers of a synchronised batch.
pub(crate) const BATCH_SIZE: usize = 8;
const SYNCHRONISED_BYTES: usize = 512 << 20;

/// A copy of one block of this rank's input to a block of the output of `seat`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Move {
    pub(crate) from: usize,
    pub(crate) seat: usize,
    pub(crate) to: usize,
}

pub(crate) fn is_served(collective: Collective) -> bool {
    use Collective::*;
    matches!(collective, AllGather | AlltoAll | Scatter | Gather)
}

/// The copies of the pulling plan that read the input of `rank`. Only outputs are known to be in
/// a window, so the owner of the source makes them. Each rank starts with itself and goes upwards.
pub(crate) fn lower(collective: Collective, rank: usize, ranks: usize, root: usize) -> Vec<Move> {
    let seats = (0..ranks).map(|distance| (rank + distance) % ranks);
    let plans = seats.filter_map(|seat| Algorithm::Pull.plan(collective, seat, ranks, root));
    let ours = |step: rccl_plan::Step| match (&step.sources[..], &step.targets[..]) {
        (
            &[Place::Input { rank: owner, chunk: from }],
            &[Place::Output { rank: seat, chunk: to }],
        ) => (owner == rank).then_some(Move { from, seat, to }),
        _ => unreachable!("{collective:?} pulls whole blocks from inputs to outputs"),
    };
    plans.flat_map(|plan| plan.steps).filter_map(ours).collect()
}

/// Whether the ranks meet between a batch's copies, so that they stay on different links.
pub(crate) fn is_synchronised(collective: Collective, copies: usize, block_bytes: usize) -> bool {
    // With a root, the other ranks have no copies to keep in step.
    !collective.has_root()
        && copies > BATCH_SIZE
        && block_bytes.saturating_mul(copies) >= SYNCHRONISED_BYTES
}

#[cfg(test)]
mod tests {
    use rccl_plan::Collective::*;

    use super::*;

    const MIB: usize = 1 << 20;

    #[test]
    fn a_batch_is_synchronised_above_eight_copies_and_from_512_mib() {
        for (collective, copies, block_bytes, expected) in [
            (AllGather, 8, 1024 * MIB, false),
            (AllGather, 9, 1024 * MIB, true),
            (AllGather, 9, 512 * MIB / 9, false),
            (AllGather, 9, 512 * MIB / 9 + 1, true),
            (AlltoAll, 16, 32 * MIB - 1, false),
            (AlltoAll, 16, 32 * MIB, true),
            (AlltoAll, 64, usize::MAX, true),
            (Scatter, 16, 32 * MIB, false),
        ] {
            let found = is_synchronised(collective, copies, block_bytes);
            assert_eq!(found, expected, "{collective:?} in {copies} copies of {block_bytes} bytes");
        }
    }

    #[test]
    fn rank_1_of_3_pushes_its_blocks_starting_with_its_own() {
        let cases: [(_, _, &[_]); 6] = [
            (AllGather, 0, &[(0, 1, 1), (0, 2, 1), (0, 0, 1)]),
            (AlltoAll, 0, &[(1, 1, 1), (2, 2, 1), (0, 0, 1)]),
            (Scatter, 1, &[(1, 1, 0), (2, 2, 0), (0, 0, 0)]),
            (Scatter, 2, &[]),
            (Gather, 1, &[(0, 1, 1)]),
            (Gather, 2, &[(0, 2, 1)]),
        ];
        for (collective, root, expected) in cases {
            let expected =
                Vec::from_iter(expected.iter().map(|&(from, seat, to)| Move { from, seat, to }));
            assert_eq!(lower(collective, 1, 3, root), expected, "{collective:?}, root {root}");
        }
    }
}

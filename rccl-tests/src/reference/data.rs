//! Seeded inputs, and their results. Both repeat, so a large message costs no more arithmetic than
//! a small one.

use std::cell::RefCell;
use std::collections::HashMap;

use super::float::Format;
use super::{Op, Pattern, Type};

/// A prime, so that data which lands a chunk or a tile away from its place is noticed.
pub(crate) const PERIOD: usize = 4099;

/// Mixes its words with the steps of SplitMix64.
pub(crate) fn hash<const N: usize>(words: [usize; N]) -> u64 {
    words.iter().fold(0, |state: u64, &word| {
        let x = (state ^ word as u64).wrapping_add(0x9e37_79b9_7f4a_7c15);
        let x = (x ^ x >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let x = (x ^ x >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        x ^ x >> 31
    })
}

/// A rank's data. At each index all ranks draw from the same family of values, so that subnormals
/// meet subnormals and large numbers overflow.
pub(crate) fn input(dtype: Type, rank: usize) -> Pattern {
    thread_local!(static INPUTS: RefCell<HashMap<(Type, usize), Pattern>> = RefCell::default());
    let element = |index| {
        let family = hash([index]) % 64;
        let (choice, bits) = (hash([index, rank]), hash([index, rank, dtype as usize]));
        match dtype.format() {
            Some(format) => float(format, family, choice, bits),
            None => dtype.wrap(integer(dtype, family, choice, bits)),
        }
    };
    let generate = || Pattern::new(dtype, (0..PERIOD).map(element));
    INPUTS.with_borrow_mut(|inputs| inputs.entry((dtype, rank)).or_insert_with(generate).clone())
}

fn float(format: Format, family: u64, choice: u64, bits: u64) -> u64 {
    let (negative, choice) = (choice & 1 == 1, choice >> 1);
    let unit = 1 << format.fraction_bits;
    let near_one = |spread: u64| {
        let exponent = (format.bias as u64 + choice % (2 * spread + 1)).saturating_sub(spread);
        (exponent * unit + bits % unit).min(format.largest())
    };
    let magnitude = match family {
        0 if choice.is_multiple_of(4) => return format.nan(),
        0 | 1 if choice.is_multiple_of(3) => format.top(),
        2..4 => 0,
        4..10 => bits % (2 * unit),
        10..14 => format.largest() - bits % (2 * unit),
        14..18 => bits % format.largest(),
        18..40 => near_one(u64::from(format.fraction_bits) / 2 + 8),
        _ => near_one(1),
    };
    format.signed(negative, magnitude)
}

fn integer(dtype: Type, family: u64, choice: u64, bits: u64) -> i128 {
    let half_range = 1 << (8 * dtype.size() - 1);
    match family {
        0..4 => [0, -1, half_range, half_range - 1][choice as usize % 4],
        4..16 => i128::from(bits % 19) - 9,
        // Products of odd numbers never wrap to zero.
        16..32 => (bits | 1).into(),
        _ => bits.into(),
    }
}

/// A rank's PreMulSum scalar, in one of several editions.
fn scalar(dtype: Type, rank: usize, edition: usize) -> u64 {
    let size = (rank + 2 * edition + 2) as f64 * if rank % 3 == 1 { -1.0 } else { 1.0 };
    dtype.element(if dtype.format().is_some() { size / 7.0 } else { size })
}

/// The ranks of each node, given the node of each rank. Nodes are ordered by their lowest ranks.
fn group(nodes: &[usize]) -> Vec<Vec<usize>> {
    let members = |node| Vec::from_iter((0..nodes.len()).filter(|&rank| nodes[rank] == node));
    let groups = nodes.iter().map(|&node| members(node)).enumerate();
    groups.filter(|(rank, members)| members[0] == *rank).map(|(_, members)| members).collect()
}

/// The data of one call, as one rank sees it.
#[derive(Clone)]
pub(crate) struct Values {
    /// By rank.
    pub(crate) inputs: Vec<Pattern>,
    /// This rank's, for PreMulSum.
    pub(crate) scalar: u64,
    /// This rank's, for AllReduceWithBias.
    pub(crate) bias: Pattern,
    pub(crate) reduced: Pattern,
    pub(crate) biased: Pattern,
}

impl Values {
    /// The seeded data, which differs from round to round. So does a scalar on the device.
    pub(crate) fn seeded(dtype: Type, op: Op, rank: usize, nodes: &[usize], round: usize) -> Self {
        type Key = (Type, Op, usize, Vec<usize>, usize);
        thread_local!(static KNOWN: RefCell<HashMap<Key, Values>> = RefCell::default());
        let edition = if op == Op::DevicePreMul { round % 2 } else { 0 };
        let compute = || {
            let size = nodes.len();
            let inputs = (0..size).map(|rank| input(dtype, rank)).collect();
            Self::compute(op, inputs, input(dtype, size + rank), rank, nodes, edition)
        };
        KNOWN.with_borrow_mut(|known| {
            let key = (dtype, op, rank, nodes.to_vec(), edition);
            known.entry(key).or_insert_with(compute).skip(round * 1021)
        })
    }

    /// The results of these inputs, whose periods are equal.
    pub(crate) fn of(op: Op, inputs: Vec<Pattern>, rank: usize, nodes: &[usize]) -> Self {
        let bias = inputs[rank].skip(1);
        Self::compute(op, inputs, bias, rank, nodes, 0)
    }

    fn compute(
        op: Op,
        inputs: Vec<Pattern>,
        bias: Pattern,
        rank: usize,
        nodes: &[usize],
        edition: usize,
    ) -> Self {
        let (dtype, indices) = (bias.dtype, 0..bias.period());
        let scalars: Vec<_> = (0..inputs.len()).map(|rank| scalar(dtype, rank, edition)).collect();
        let nodes = group(nodes);
        let reduce = |index| {
            let column: Vec<_> = inputs.iter().map(|input| input.get(index)).collect();
            dtype.reduce(op, &column, &scalars, &nodes)
        };
        let reduced = Pattern::new(dtype, indices.clone().map(reduce)).computed();
        let apply_bias = |index| dtype.apply_bias(op, reduced.get(index), bias.get(index));
        let biased = Pattern::new(dtype, indices.map(apply_bias)).computed();
        Self { inputs, scalar: scalars[rank], bias, reduced, biased }
    }

    fn skip(&self, elements: usize) -> Self {
        Self {
            inputs: self.inputs.iter().map(|input| input.skip(elements)).collect(),
            scalar: self.scalar,
            bias: self.bias.skip(elements),
            reduced: self.reduced.skip(elements),
            biased: self.biased.skip(elements),
        }
    }
}

//! Inputs whose reduction is known exactly, in any type, at any number of ranks and in any order.
//!
//! Each element's result is drawn first, and then dealt out among the ranks as small integers.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use rccl::raw::Reduction;
use rccl::{DataType, Fp8Format, bf16, f16};

use super::case::Case;

/// The data repeats after so many elements. A prime, so that a misplaced block still shows.
const PERIOD: usize = 1021;

/// Every rank's scalar in a pre-multiplied sum.
const FACTOR: u64 = 2;

/// How far apart the ranks may be.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reach {
    Node,
    Network,
}

pub(super) struct Data<'a> {
    pub(super) case: &'a Case,
    pub(super) fp8: Fp8Format,
    /// Differs from call to call, so that stale data is wrong.
    pub(super) seed: u64,
}

impl Data<'_> {
    /// The first `elements` of the input of `rank`.
    pub(super) fn input(&self, rank: usize, elements: usize) -> Vec<u8> {
        let period = self.period(Some(rank), 0, elements);
        let mut bytes = period.repeat(elements.div_ceil(PERIOD));
        bytes.truncate(elements * self.case.datatype.size());
        bytes
    }

    /// How many elements of the `output` of `rank` are wrong.
    pub(super) fn wrong(&self, rank: usize, output: &[u8], reach: Reach) -> usize {
        let (case, width) = (self.case, self.case.datatype.size());
        let mut wrong = 0;
        for (index, block) in output.chunks(case.block_bytes()).enumerate() {
            let origin = case.origin(rank, index);
            let wanted = self.period(origin.rank, origin.block * case.count, case.count);
            for found in block.chunks(wanted.len()).filter(|found| !wanted.starts_with(found)) {
                let pairs = found.chunks(width).zip(wanted.chunks(width));
                wrong += pairs
                    .filter(|(a, b)| bits(a).abs_diff(bits(b)) > self.tolerance(reach))
                    .count();
            }
        }
        wrong
    }

    pub(super) fn factor(&self) -> u64 {
        self.encode(FACTOR as f64)
    }

    /// Up to one period of a rank's input, or of the reduction, from the element `first` on.
    fn period(&self, rank: Option<usize>, first: usize, elements: usize) -> Vec<u8> {
        let element = |index: usize| match rank {
            Some(rank) if !self.case.operation.reduces() => self.draw((index % PERIOD, rank)),
            Some(rank) => self.encode(self.share(self.draw(index % PERIOD), rank) as f64),
            None => self.encode(self.result(self.draw(index % PERIOD))),
        };
        let bytes = |bits: u64| bits.to_le_bytes().into_iter().take(self.case.datatype.size());
        (first..first + elements.min(PERIOD)).map(element).flat_map(bytes).collect()
    }

    fn draw(&self, key: impl std::hash::Hash) -> u64 {
        BuildHasherDefault::<DefaultHasher>::new().hash_one((self.seed, key))
    }

    /// A number from 1 to half of what the type can count to.
    fn goal(&self, draw: u64) -> u64 {
        let limit = match self.case.datatype {
            DataType::F8E5M2 => 4,
            DataType::F8E4M3 => 8,
            DataType::I8 | DataType::U8 => 63,
            DataType::Bf16 => 128,
            DataType::F16 => 1024,
            _ => 1 << 22,
        };
        1 + draw % limit
    }

    fn share(&self, draw: u64, rank: usize) -> u64 {
        let (goal, ranks) = (self.goal(draw), self.case.ranks as u64);
        let turn = (rank as u64 + (draw >> 32)) % ranks;
        match (self.case.reduction, turn) {
            (Reduction::Sum | Reduction::Average | Reduction::PreMulSum, _) => {
                goal / ranks + u64::from(turn < goal % ranks)
            }
            (_, 0) => goal,
            (Reduction::Product, 1) => 2,
            (Reduction::Product, _) => 1,
            (Reduction::Max, _) => turn % goal,
            (Reduction::Min, _) => goal + 1 + turn % goal,
            (other, _) => unreachable!("{other} has no test data"),
        }
    }

    fn result(&self, draw: u64) -> f64 {
        let goal = self.goal(draw) as f64;
        match self.case.reduction {
            Reduction::Average => goal / self.case.ranks as f64,
            Reduction::PreMulSum => goal * FACTOR as f64,
            Reduction::Product if self.case.ranks > 1 => goal * 2.0,
            _ => goal,
        }
    }

    /// In units of the last place. Each node rounds its part of an average that isn't exact.
    fn tolerance(&self, reach: Reach) -> u64 {
        use DataType::*;
        let Case { datatype, reduction, ranks, .. } = *self.case;
        let is_float = matches!(datatype, F16 | F32 | F64 | Bf16 | F8E4M3 | F8E5M2);
        let is_inexact = is_float && reduction == Reduction::Average && !ranks.is_power_of_two();
        if is_inexact && reach == Reach::Network { 2 } else { 0 }
    }

    /// The bits of a value that is not negative.
    fn encode(&self, value: f64) -> u64 {
        match self.case.datatype {
            DataType::F64 => value.to_bits(),
            DataType::F32 => (value as f32).to_bits().into(),
            DataType::F16 => f16::from_f64(value).to_bits().into(),
            DataType::Bf16 => bf16::from_f64(value).to_bits().into(),
            DataType::F8E4M3 => self.encode_fp8(value, 3, 7),
            DataType::F8E5M2 => self.encode_fp8(value, 2, 15),
            _ => value as u64,
        }
    }

    fn encode_fp8(&self, value: f64, fraction_bits: i32, ocp_bias: i32) -> u64 {
        let least_exponent = 1 - ocp_bias - i32::from(self.fp8 == Fp8Format::Fnuz);
        let exponent = ((value.to_bits() >> 52) as i32 - 1023).max(least_exponent);
        let steps = (value * 2_f64.powi(fraction_bits - exponent)).round_ties_even();
        (((exponent - least_exponent) as u64) << fraction_bits) + steps as u64
    }
}

fn bits(element: &[u8]) -> u64 {
    element.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bench::case::Operation;

    fn case(operation: Operation, datatype: DataType) -> Case {
        Case { operation, datatype, reduction: Reduction::Sum, root: 0, count: 3000, ranks: 2 }
    }

    #[test]
    fn each_wrong_element_is_counted_once() {
        let case = case(Operation::AllGather, DataType::F32);
        let data = Data { case: &case, fp8: Fp8Format::Ocp, seed: 1 };
        let blocks = [data.input(0, 3000), data.input(1, 3000)];
        let mut output = blocks.concat();
        assert_eq!(data.wrong(0, &output, Reach::Node), 0);
        for byte in [0, 1, 4 * PERIOD, output.len() - 1] {
            output[byte] ^= 1;
        }
        assert_eq!(data.wrong(0, &output, Reach::Node), 3);
        assert_eq!(data.wrong(0, &[&*blocks[1], &*blocks[0]].concat(), Reach::Node), 6000);
        assert_eq!(Data { seed: 2, ..data }.wrong(0, &blocks.concat(), Reach::Node), 6000);
    }

    #[test]
    fn a_sum_that_lacks_a_rank_is_wrong() {
        for datatype in DataType::ALL {
            let case = case(Operation::AllReduce, datatype);
            let data = Data { case: &case, fp8: Fp8Format::Ocp, seed: 1 };
            assert!(data.wrong(0, &data.input(0, 3000), Reach::Node) > 2000, "{datatype}");
        }
    }

    #[test]
    fn an_average_may_be_off_only_across_the_network() {
        let sum = case(Operation::AllReduce, DataType::F32);
        let case = Case { reduction: Reduction::Average, ranks: 3, count: 1, ..sum };
        let data = Data { case: &case, fp8: Fp8Format::Ocp, seed: 1 };
        let exact = bits(&data.period(None, 0, 1)) as u32;
        for (off, wrong) in [(0, [0, 0]), (1, [1, 0]), (2, [1, 0]), (3, [1, 1])] {
            let output = (exact + off).to_le_bytes();
            assert_eq!([Reach::Node, Reach::Network].map(|it| data.wrong(0, &output, it)), wrong);
        }
    }

    #[test]
    fn fp8_is_encoded_in_the_device_s_format() {
        for (datatype, fp8, value, bits) in [
            (DataType::F8E4M3, Fp8Format::Ocp, 0.0, 0),
            (DataType::F8E4M3, Fp8Format::Ocp, 1.0, 0x38),
            (DataType::F8E4M3, Fp8Format::Ocp, 1.0 / 512.0, 1),
            (DataType::F8E4M3, Fp8Format::Fnuz, 1.0, 0x40),
            (DataType::F8E5M2, Fp8Format::Ocp, 7.0, 0x47),
            (DataType::F8E5M2, Fp8Format::Fnuz, 1.9, 0x44),
        ] {
            let case = case(Operation::AllReduce, datatype);
            assert_eq!(
                Data { case: &case, fp8, seed: 0 }.encode(value),
                bits,
                "{datatype} {value}"
            );
        }
    }
}

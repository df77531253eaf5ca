//! The defined result of a reduction, an element at a time.

use std::cmp;
use std::ffi::c_int;

use super::float::Format;
use crate::OPTIONS;

/// In the order of `ncclDataType_t`.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub(crate) enum Type {
    I8,
    U8,
    I32,
    U32,
    I64,
    U64,
    F16,
    F32,
    F64,
    Bf16,
    E4m3,
    E5m2,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub(crate) enum Op {
    Sum,
    Prod,
    Max,
    Min,
    Avg,
    /// PreMulSum with a scalar that is read when the operator is created.
    HostPreMul,
    /// PreMulSum with a scalar that is read when the collective runs.
    DevicePreMul,
}

impl Op {
    pub(crate) const BUILT_IN: [Self; 5] = [Self::Sum, Self::Prod, Self::Max, Self::Min, Self::Avg];
    pub(crate) const ALL: [Self; 7] = {
        use Op::*;
        [Sum, Prod, Max, Min, Avg, HostPreMul, DevicePreMul]
    };

    /// Its `ncclRedOp_t`, if it is built in.
    pub(crate) fn code(self) -> Option<c_int> {
        Self::BUILT_IN.contains(&self).then_some(self as c_int)
    }
}

impl Type {
    pub(crate) const ALL: [Self; 12] = {
        use Type::*;
        [I8, U8, I32, U32, I64, U64, F16, F32, F64, Bf16, E4m3, E5m2]
    };

    pub(crate) fn size(self) -> usize {
        match self {
            Self::I8 | Self::U8 | Self::E4m3 | Self::E5m2 => 1,
            Self::F16 | Self::Bf16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 => 8,
        }
    }

    pub(super) fn format(self) -> Option<Format> {
        match self {
            Self::F16 => Some(Format::F16),
            Self::Bf16 => Some(Format::BF16),
            Self::F32 => Some(Format::F32),
            Self::F64 => Some(Format::F64),
            Self::E4m3 => Some(if OPTIONS.fnuz { Format::E4M3_FNUZ } else { Format::E4M3 }),
            Self::E5m2 => Some(if OPTIONS.fnuz { Format::E5M2_FNUZ } else { Format::E5M2 }),
            _ => None,
        }
    }

    /// The element nearest to `value`.
    pub(crate) fn element(self, value: f64) -> u64 {
        self.format().map_or(self.wrap(value as i128), |format| format.encode(value))
    }

    pub(super) fn is_nan(self, bits: u64) -> bool {
        self.format().is_some_and(|format| format.is_nan(bits))
    }

    pub(super) fn show(self, bits: u64) -> String {
        match self.format() {
            Some(format) => format!("{bits:#x} ({:e})", format.decode(bits)),
            None => format!("{bits:#x} ({})", self.integer(bits)),
        }
    }

    pub(super) fn wrap(self, value: i128) -> u64 {
        value as u64 & (u64::MAX >> (64 - 8 * self.size()))
    }

    fn integer(self, bits: u64) -> i128 {
        match self {
            Self::I8 => (bits as i8).into(),
            Self::I32 => (bits as i32).into(),
            Self::I64 => (bits as i64).into(),
            _ => bits.into(),
        }
    }

    /// Reduces the ranks' elements: each of `nodes` in rank order, and then the nodes in pairs. Only
    /// PreMulSum reads the `scalars`.
    pub(super) fn reduce(
        self,
        op: Op,
        inputs: &[u64],
        scalars: &[u64],
        nodes: &[Vec<usize>],
    ) -> u64 {
        let Some(format) = self.format() else { return self.reduce_integers(op, inputs, scalars) };
        // Rounding an f64 sum, product or quotient of two f32 gives the f32 result.
        let round = |x: f64| if self == Self::F64 { x } else { f64::from(x as f32) };
        let combine = |a, b| round(combine_floats(op, a, b));
        let term = |&rank: &usize| match op.code() {
            Some(_) => format.decode(inputs[rank]),
            None => round(format.decode(inputs[rank]) * format.decode(scalars[rank])),
        };
        let partial = |node: &Vec<usize>| {
            let total = node.iter().map(term).reduce(combine).expect("no node is empty");
            if op == Op::Avg { round(total / inputs.len() as f64) } else { total }
        };
        if let [node] = nodes {
            return format.encode(partial(node));
        }
        let wire = if self.size() == 1 { Format::BF16 } else { format };
        let on_wire = |x| wire.decode(wire.encode(x));
        let mut level = Vec::from_iter(nodes.iter().map(partial).map(on_wire));
        while level.len() > 1 {
            let merge = |pair: &[f64]| pair.iter().copied().reduce(combine).map(on_wire);
            level = level.chunks(2).filter_map(merge).collect();
        }
        format.encode(level[0])
    }

    /// Their order makes no difference.
    fn reduce_integers(self, op: Op, inputs: &[u64], scalars: &[u64]) -> u64 {
        let wrap = |x: i128| self.integer(self.wrap(x));
        let term = |rank: usize| match op.code() {
            Some(_) => self.integer(inputs[rank]),
            None => wrap(inputs[rank].wrapping_mul(scalars[rank]).into()),
        };
        let fold = |sofar, rank| wrap(combine_integers(op, sofar, term(rank)));
        let total = (1..inputs.len()).fold(term(0), fold);
        self.wrap(if op == Op::Avg { total / inputs.len() as i128 } else { total })
    }

    /// Applies a bias to a finished result: by the operator itself, or for the scaled sums by adding.
    pub(super) fn apply_bias(self, op: Op, result: u64, bias: u64) -> u64 {
        let op = if matches!(op, Op::Prod | Op::Max | Op::Min) { op } else { Op::Sum };
        self.reduce(op, &[result, bias], &[], &[vec![0, 1]])
    }
}

fn combine_floats(op: Op, a: f64, b: f64) -> f64 {
    match op {
        Op::Prod => a * b,
        Op::Max | Op::Min if a.is_nan() => b,
        Op::Max | Op::Min if b.is_nan() => a,
        Op::Max => cmp::max_by(a, b, f64::total_cmp),
        Op::Min => cmp::min_by(a, b, f64::total_cmp),
        _ => a + b,
    }
}

fn combine_integers(op: Op, a: i128, b: i128) -> i128 {
    match op {
        Op::Prod => a.wrapping_mul(b),
        Op::Max => a.max(b),
        Op::Min => a.min(b),
        _ => a + b,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reductions_follow_the_definition() {
        let nan = f64::NAN;
        for (dtype, op, inputs, wanted) in [
            (Type::Bf16, Op::Sum, &[256.0, 1.0, 1.0][..], 258.0), // Rounded once.
            (Type::F32, Op::Sum, &[16777216.0, 1.0, 1.0], 16777216.0), // In rank order.
            (Type::F16, Op::Avg, &[65504.0, 65504.0], 65504.0),
            (Type::F16, Op::Prod, &[256.0, 256.0], f64::INFINITY),
            (Type::F32, Op::Min, &[nan, 0.0, -0.0], -0.0),
            (Type::F64, Op::Max, &[0.0, nan, -0.0], 0.0),
            (Type::I8, Op::Avg, &[100.0, 100.0, 1.0], -18.0),
            (Type::U8, Op::Avg, &[200.0, 100.0, 1.0], 15.0),
            (Type::I32, Op::Min, &[1.0, -1.0], -1.0),
            (Type::F32, Op::HostPreMul, &[1.0, 10.0], 32.0),
        ] {
            let inputs: Vec<_> = inputs.iter().map(|&x| dtype.element(x)).collect();
            let scalars = [dtype.element(2.0), dtype.element(3.0)];
            let got = dtype.reduce(op, &inputs, &scalars, &[(0..inputs.len()).collect()]);
            assert_eq!(got, dtype.element(wanted), "{dtype:?} {op:?} gave {}", dtype.show(got));
        }
    }

    #[test]
    fn nodes_are_rounded_and_then_combined_in_pairs() {
        let apart = |ranks| Vec::from_iter((0..ranks).map(|rank| vec![rank]));
        for (dtype, op, inputs, nodes, wanted) in [
            (Type::Bf16, Op::Sum, &[256.0, 1.0, 1.0][..], apart(3), 256.0),
            (Type::Bf16, Op::Sum, &[256.0, 1.0, 1.0], vec![vec![0], vec![1, 2]], 258.0),
            (Type::Bf16, Op::Sum, &[256.0, 1.0, 1.0, 1.0], apart(4), 258.0),
            (Type::F16, Op::Avg, &[65504.0, 65504.0], apart(2), 65504.0), // Divided first.
        ] {
            let inputs: Vec<_> = inputs.iter().map(|&x| dtype.element(x)).collect();
            assert_eq!(dtype.reduce(op, &inputs, &[], &nodes), dtype.element(wanted), "{nodes:?}");
        }
    }
}

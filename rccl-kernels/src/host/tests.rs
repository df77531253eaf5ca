//! The vector loops against the arithmetic, stated one element at a time.

use rccl_device::{DataType, Fp8Format, Reduction};

use super::copy::copy_prefetching;
use super::{Reducer, copy, copy_for_peer, copy_streaming, finish_streaming};

type Type = (DataType, Fp8Format);

/// Reduces elements that are given as bits, in buffers that are not aligned.
pub(super) fn reduce(
    (datatype, fp8): Type,
    reduction: Reduction,
    sources: &[Vec<u64>],
    scalars: &[u64],
) -> Vec<u64> {
    let (size, count) = (datatype.size(), sources[0].len());
    let pack = |source: &Vec<u64>| {
        let bytes = source.iter().flat_map(|bits| bits.to_le_bytes().into_iter().take(size));
        Vec::from_iter([0xa5].into_iter().chain(bytes).chain([0xa5]))
    };
    let mut buffers = Vec::from_iter(sources.iter().map(pack));
    let addresses = Vec::from_iter(buffers.iter_mut().map(|bytes| bytes.as_mut_ptr() as usize + 1));
    let reducer = Reducer { datatype, fp8, reduction, ranks: sources.len(), scalars };
    // SAFETY: each buffer holds `count` elements, and the target is the last of them.
    unsafe { reducer.reduce(&addresses, addresses[sources.len() - 1], count * size) };
    let [0xa5, result @ .., 0xa5] = &buffers[sources.len() - 1][..] else { panic!("overrun") };
    let bits = |bytes: &[u8]| bytes.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte));
    result.chunks(size).map(bits).collect()
}

/// A float of 8 or 16 bits, as the list of its values.
struct Table {
    /// The finite magnitudes by code, and then the one that would come next.
    magnitudes: Vec<f64>,
    sign: u64,
    has_infinity: bool,
    saturates: bool,
    unsigned_zero: bool,
}

impl Table {
    fn new((datatype, fp8): Type) -> Option<Self> {
        let (mantissa, bias, largest, has_infinity) = match (datatype, fp8) {
            (DataType::F16, _) => (10, 15, 0x7bff, true),
            (DataType::Bf16, _) => (7, 127, 0x7f7f, true),
            (DataType::F8E4M3, Fp8Format::Ocp) => (3, 7, 0x7e, false),
            (DataType::F8E5M2, Fp8Format::Ocp) => (2, 15, 0x7b, true),
            (DataType::F8E4M3, Fp8Format::Fnuz) => (3, 8, 0x7f, false),
            (DataType::F8E5M2, Fp8Format::Fnuz) => (2, 16, 0x7f, false),
            _ => return None,
        };
        let magnitude = |code: i32| {
            let exponent = (code >> mantissa).max(1);
            f64::from(code - ((exponent - 1) << mantissa)) * 2_f64.powi(exponent - bias - mantissa)
        };
        Some(Self {
            magnitudes: (0..=largest + 1).map(magnitude).collect(),
            sign: 1 << (8 * datatype.size() - 1),
            has_infinity,
            saturates: datatype.size() == 1,
            unsigned_zero: datatype.size() == 1 && fp8 == Fp8Format::Fnuz,
        })
    }

    fn widen(&self, bits: u64) -> f32 {
        let (code, beyond) = ((bits & !self.sign) as usize, self.magnitudes.len() - 1);
        let magnitude = match code {
            _ if self.unsigned_zero && bits == self.sign => f32::NAN,
            _ if code < beyond => self.magnitudes[code] as f32,
            _ if code == beyond && self.has_infinity => f32::INFINITY,
            _ => f32::NAN,
        };
        if bits & self.sign == 0 { magnitude } else { -magnitude }
    }

    fn round(&self, wide: f32) -> u64 {
        let (magnitude, beyond) = (f64::from(wide.abs()), self.magnitudes.len() - 1);
        let above = self.magnitudes.partition_point(|&value| value < magnitude).clamp(1, beyond);
        let middle = (self.magnitudes[above - 1] + self.magnitudes[above]) / 2.0;
        let code = above - usize::from(magnitude < middle || magnitude == middle && above % 2 == 1);
        let code = code.min(beyond - usize::from(self.saturates)) as u64;
        let negative = wide.is_sign_negative() && !(self.unsigned_zero && code == 0);
        if negative { code | self.sign } else { code }
    }
}

macro_rules! fold_floats {
    ($reduction:expr, $values:expr, $scalars:expr, $ranks:expr) => {{
        let (values, scalars) = ($values, $scalars);
        let numbers = values.clone().filter(|value| !value.is_nan());
        let result = match $reduction {
            Reduction::Sum => values.reduce(|a, b| a + b),
            Reduction::Average => values.reduce(|a, b| a + b).map(|sum| sum / $ranks),
            Reduction::Product => values.reduce(|a, b| a * b),
            Reduction::Max => numbers.max_by(|a, b| a.total_cmp(b)),
            Reduction::Min => numbers.min_by(|a, b| a.total_cmp(b)),
            Reduction::PreMulSum => values.zip(scalars).map(|(a, b)| a * b).reduce(|a, b| a + b),
            other => unreachable!("{other} has no reference"),
        };
        result.filter(|result| !result.is_nan())
    }};
}

/// One element of the result, or `None` for any NaN.
fn defined(
    datatype: DataType,
    table: Option<&Table>,
    reduction: Reduction,
    values: &[u64],
    scalars: &[u64],
) -> Option<u64> {
    let ranks = values.len();
    if datatype == DataType::F64 {
        let [values, scalars] =
            [values, scalars].map(|all| all.iter().copied().map(f64::from_bits));
        return fold_floats!(reduction, values, scalars, ranks as f64).map(f64::to_bits);
    }
    if datatype == DataType::F32 || table.is_some() {
        let widen = |&bits: &u64| table.map_or(f32::from_bits(bits as u32), |it| it.widen(bits));
        let [values, scalars] = [values, scalars].map(|all| all.iter().map(widen));
        let wide = fold_floats!(reduction, values, scalars, ranks as f32)?;
        return Some(table.map_or(wide.to_bits().into(), |table| table.round(wide)));
    }
    let unused = 128 - 8 * datatype.size();
    let wrap = |value: i128| match datatype {
        DataType::I8 | DataType::I32 | DataType::I64 => value << unused >> unused,
        _ => ((value as u128) << unused >> unused) as i128,
    };
    let [values, scalars] = [values, scalars].map(|all| all.iter().map(|&bits| wrap(bits.into())));
    let result = match reduction {
        Reduction::Sum => values.sum(),
        Reduction::Average => wrap(values.sum()) / ranks as i128,
        Reduction::Product => values.fold(1, i128::wrapping_mul),
        Reduction::Max => values.max()?,
        Reduction::Min => values.min()?,
        Reduction::PreMulSum => values.zip(scalars).map(|(a, b)| wrap(a.wrapping_mul(b))).sum(),
        other => unreachable!("{other} has no reference"),
    };
    Some(((result as u128) << unused >> unused) as u64)
}

fn check(element: Type, reduction: Reduction, sources: &[Vec<u64>], scalars: &[u64]) {
    let table = Table::new(element);
    for (index, got) in reduce(element, reduction, sources, scalars).into_iter().enumerate() {
        let values = Vec::from_iter(sources.iter().map(|source| source[index]));
        let expected = defined(element.0, table.as_ref(), reduction, &values, scalars);
        let is_nan = defined(element.0, table.as_ref(), Reduction::Max, &[got], &[]).is_none();
        let got = (!is_nan).then_some(got);
        assert_eq!(got, expected, "{element:?} {reduction} of {values:x?} with {scalars:x?}");
    }
}

/// Seeded bits, of which a third are near zero, the largest value or the sign's flip.
fn random(datatype: DataType, seed: usize, count: usize) -> Vec<u64> {
    let width = 8 * datatype.size();
    let draw = |index: usize| {
        let mix = |bits: u64| (bits ^ bits >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let bits = mix(mix(mix((seed << 32 | index) as u64 + 1)));
        let edge = (bits & 1 << 63).wrapping_add((bits >> 8 & 3).wrapping_sub(1) << (64 - width));
        (if bits % 3 == 0 { edge } else { bits }) >> (64 - width)
    };
    (0..count).map(draw).collect()
}

#[test]
fn every_pair_of_bytes_gives_the_defined_result() {
    let sources = [0, 8].map(|shift| Vec::from_iter((0..1 << 16).map(|pair| pair >> shift & 0xff)));
    for datatype in DataType::ALL.into_iter().filter(|datatype| datatype.size() == 1) {
        for fp8 in [Fp8Format::Ocp, Fp8Format::Fnuz] {
            for reduction in Reduction::ALL {
                check((datatype, fp8), reduction, &sources, &[0x35, 0xc3]);
            }
        }
    }
}

#[test]
fn every_half_float_is_widened_and_rounded_as_defined() {
    for datatype in [DataType::F16, DataType::Bf16] {
        let all = Vec::from_iter(0..1 << 16);
        let next = Vec::from_iter(all.iter().map(|bits| (bits + 1) & 0xffff));
        // The average of neighbours is a tie, each time.
        for other in [next, random(datatype, 1, 1 << 16)] {
            let sources = [all.clone(), other];
            for reduction in Reduction::ALL {
                check((datatype, Fp8Format::Ocp), reduction, &sources, &[0x3c01, 0xb555]);
            }
        }
    }
}

#[test]
fn any_number_of_sources_and_elements_gives_the_defined_result() {
    for datatype in DataType::ALL {
        for reduction in Reduction::ALL {
            for (ranks, count) in [(1, 300), (2, 0), (2, 63), (3, 4097), (7, 1000), (64, 129)] {
                let sources = Vec::from_iter((0..ranks).map(|rank| random(datatype, rank, count)));
                check(
                    (datatype, Fp8Format::Ocp),
                    reduction,
                    &sources,
                    &random(datatype, 99, ranks),
                );
            }
        }
    }
}

#[test]
fn every_copy_moves_exactly_its_bytes_at_any_alignment() {
    let from = Vec::from_iter((1..=251_u8).cycle().take(5000));
    for (kind, copy) in [copy, copy_for_peer, copy_streaming, copy_prefetching].iter().enumerate() {
        for start in 0..64 {
            for bytes in [0, 1, 63, 64, 65, 128, 255, 256, 2047, 2048, 5000] {
                let (mut to, mut expected) = ([0; 5200], [0; 5200]);
                expected[start..][..bytes].copy_from_slice(&from[..bytes]);
                // SAFETY: both ranges lie in their arrays.
                unsafe { copy(from.as_ptr(), to.as_mut_ptr().add(start), bytes) };
                finish_streaming();
                assert!(to == expected, "copy {kind} of {bytes} bytes to {start}");
            }
        }
    }
}

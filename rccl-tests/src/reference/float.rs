//! Binary floating-point formats, converted by their definition rather than by bit tricks.

#[derive(Clone, Copy, PartialEq)]
enum Specials {
    /// The top exponent holds the infinities and the NaNs.
    Ieee,
    /// No infinity; a magnitude of all ones is NaN.
    Finite,
    /// No infinity; the code of -0 is NaN.
    Fnuz,
}

#[derive(Clone, Copy)]
pub(super) struct Format {
    exponent_bits: u32,
    pub(super) fraction_bits: u32,
    pub(super) bias: i32,
    specials: Specials,
}

impl Format {
    pub(super) const F64: Self = Self::new(11, 52, 1023, Specials::Ieee);
    pub(super) const F32: Self = Self::new(8, 23, 127, Specials::Ieee);
    pub(super) const F16: Self = Self::new(5, 10, 15, Specials::Ieee);
    pub(super) const BF16: Self = Self::new(8, 7, 127, Specials::Ieee);
    pub(super) const E4M3: Self = Self::new(4, 3, 7, Specials::Finite);
    pub(super) const E5M2: Self = Self::new(5, 2, 15, Specials::Ieee);
    pub(super) const E4M3_FNUZ: Self = Self::new(4, 3, 8, Specials::Fnuz);
    pub(super) const E5M2_FNUZ: Self = Self::new(5, 2, 16, Specials::Fnuz);

    const fn new(exponent_bits: u32, fraction_bits: u32, bias: i32, specials: Specials) -> Self {
        Self { exponent_bits, fraction_bits, bias, specials }
    }

    pub(super) fn sign(self) -> u64 {
        1 << (self.exponent_bits + self.fraction_bits)
    }

    /// The code of the largest finite number.
    pub(super) fn largest(self) -> u64 {
        match self.specials {
            Specials::Ieee => self.sign() - 1 - (1 << self.fraction_bits),
            Specials::Finite => self.sign() - 2,
            Specials::Fnuz => self.sign() - 1,
        }
    }

    /// The code of infinity, or of the largest number where there is none.
    pub(super) fn top(self) -> u64 {
        self.largest() + u64::from(self.specials == Specials::Ieee)
    }

    pub(super) fn nan(self) -> u64 {
        if self.specials == Specials::Fnuz { self.sign() } else { self.sign() - 1 }
    }

    pub(super) fn is_nan(self, code: u64) -> bool {
        code == self.nan() || code & !self.sign() > self.top()
    }

    /// The code of a number with this sign and magnitude.
    pub(super) fn signed(self, negative: bool, magnitude: u64) -> u64 {
        let has_sign = negative && (magnitude != 0 || self.specials != Specials::Fnuz);
        if has_sign { magnitude | self.sign() } else { magnitude }
    }

    pub(super) fn decode(self, code: u64) -> f64 {
        if self.fraction_bits == 52 {
            return f64::from_bits(code);
        }
        let magnitude = code & !self.sign();
        let value = if self.is_nan(code) {
            f64::NAN
        } else if magnitude > self.largest() {
            f64::INFINITY
        } else {
            let exponent = (magnitude >> self.fraction_bits).max(1);
            let steps = magnitude - ((exponent - 1) << self.fraction_bits);
            steps as f64 * self.step(exponent as i32)
        };
        if code == magnitude { value } else { -value }
    }

    /// Rounds to nearest even. The 8-bit formats saturate, even from an infinity.
    pub(super) fn encode(self, value: f64) -> u64 {
        if self.fraction_bits == 52 {
            return value.to_bits();
        }
        if value.is_nan() {
            return self.nan();
        }
        let limit = if self.sign() == 0x80 { self.largest() } else { self.top() };
        let size = value.abs().min(1e100);
        let exponent = ((size.to_bits() >> 52) as i32 - 1023 + self.bias).max(1);
        let steps = (size / self.step(exponent)).round_ties_even() as u64;
        let magnitude = ((exponent as u64 - 1) << self.fraction_bits) + steps;
        self.signed(value.is_sign_negative(), magnitude.min(limit))
    }

    /// The distance between neighbours that have this biased exponent.
    fn step(self, exponent: i32) -> f64 {
        f64::from_bits(((1023 + exponent - self.bias - self.fraction_bits as i32) as u64) << 52)
    }
}

#[cfg(test)]
mod tests {
    use half::{bf16, f16};

    use super::*;

    #[test]
    fn sixteen_bit_formats_agree_with_the_half_crate() {
        // Every tie of both formats, and its neighbours.
        let floats =
            (0..1u32 << 20).flat_map(|n| [(n << 12).wrapping_sub(1), n << 12, n << 12 | 1]);
        for x in floats.map(f32::from_bits).filter(|x| !x.is_nan()) {
            let (half, brain) = (f16::from_f32(x), bf16::from_f32(x));
            for (format, code, value) in [
                (Format::F16, half.to_bits().into(), half.to_f64()),
                (Format::BF16, brain.to_bits().into(), brain.to_f64()),
                (Format::F32, x.to_bits().into(), x.into()),
            ] {
                assert_eq!(format.encode(x.into()), code, "{x:e}");
                assert_eq!(format.decode(code).to_bits(), value.to_bits(), "{x:e}");
            }
        }
    }

    #[test]
    fn eight_bit_formats_round_to_even_and_saturate() {
        for (format, value, code, rounded) in [
            (Format::E4M3, 1e9, 0x7e, 448.0),
            (Format::E4M3, 17.0, 0x58, 16.0),
            (Format::E4M3, 19.0, 0x5a, 20.0),
            (Format::E4M3, 0.001, 0x01, 1.0 / 512.0),
            (Format::E4M3, -0.0001, 0x80, -0.0),
            (Format::E5M2, f64::NEG_INFINITY, 0xfb, -57344.0),
            (Format::E5M2, 1.0, 0x3c, 1.0),
            (Format::E4M3_FNUZ, 1e9, 0x7f, 240.0),
            (Format::E4M3_FNUZ, -0.0001, 0x00, 0.0),
            (Format::E5M2_FNUZ, 1e9, 0x7f, 57344.0),
            (Format::E5M2_FNUZ, 1.0, 0x40, 1.0),
        ] {
            assert_eq!(format.encode(value), code, "{value}");
            assert_eq!(format.decode(code).to_bits(), f64::to_bits(rounded), "{value}");
        }
    }

    #[test]
    fn eight_bit_formats_have_their_own_nans() {
        for (format, nans) in [
            (Format::E4M3, &[0x7f, 0xff][..]),
            (Format::E5M2, &[0x7d, 0x7e, 0x7f, 0xfd, 0xfe, 0xff]),
            (Format::E4M3_FNUZ, &[0x80]),
            (Format::E5M2_FNUZ, &[0x80]),
        ] {
            assert_eq!((0..256).filter(|&code| format.is_nan(code)).collect::<Vec<_>>(), nans);
        }
    }
}

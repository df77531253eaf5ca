//! Floats of 8 and 16 bits, converted with plain code that vectorises.
//!
//! The CPUs' own conversions do not serve: none knows fp8, and the one for bf16 flushes subnormals.

use super::element::Element;

const MANTISSA: u32 = f32::MANTISSA_DIGITS - 1;
const BIAS: u32 = 127;

#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Bf16(u16);

impl Element for Bf16 {
    type Wide = f32;

    #[inline(always)]
    fn widen(self) -> f32 {
        f32::from_bits(u32::from(self.0) << 16)
    }

    #[inline(always)]
    fn round(wide: f32) -> Self {
        Self(if wide.is_nan() { 0x7fff } else { shift_to_even(wide.to_bits(), 16) } as u16)
    }
}

/// An `E` that is rounded to bf16 first, as the result of several nodes is.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct ViaBf16<E>(E);

impl<E: Element<Wide = f32>> Element for ViaBf16<E> {
    type Wide = f32;

    #[inline(always)]
    fn widen(self) -> f32 {
        self.0.widen()
    }

    #[inline(always)]
    fn round(wide: f32) -> Self {
        Self(E::round(Bf16::round(wide).widen()))
    }
}

/// A float with fewer exponent bits than `f32`. Codes are given without their sign.
struct Format {
    sign_bit: u32,
    mantissa: u32,
    bias: u32,
    /// The largest finite code. Those above it are NaN, except for `infinity`.
    largest: u32,
    infinity: Option<u32>,
    /// The code of whatever is too large, infinities included.
    overflow: u32,
    /// Whether the code of -0 means NaN instead.
    unsigned_zero: bool,
}

impl Format {
    const fn sign(&self) -> u32 {
        1 << self.sign_bit
    }

    /// What sets the exponent of `f32` apart from ours.
    const fn rebias(&self) -> u32 {
        (BIAS - self.bias) << MANTISSA
    }

    /// The smallest subnormal.
    const fn quantum(&self) -> f32 {
        f32::from_bits((BIAS + 1 - self.bias - self.mantissa) << MANTISSA)
    }

    #[inline(always)]
    fn widen(&self, bits: u32) -> f32 {
        let code = bits & !self.sign();
        let magnitude = if self.infinity == Some(code) {
            f32::INFINITY
        } else if (code > self.largest) | (self.unsigned_zero & (bits == self.sign())) {
            f32::NAN
        } else if code < 1 << self.mantissa {
            code as i32 as f32 * self.quantum()
        } else {
            f32::from_bits((code << (MANTISSA - self.mantissa)) + self.rebias())
        };
        f32::from_bits(magnitude.to_bits() | (bits & self.sign()) << (31 - self.sign_bit))
    }

    #[inline(always)]
    fn round(&self, wide: f32) -> u32 {
        let magnitude = wide.abs();
        let code = if magnitude < self.quantum() * (1 << self.mantissa) as f32 {
            // The last place of this float is the quantum, so the addition does the rounding.
            let carrier = self.quantum() * (1 << MANTISSA) as f32;
            (magnitude + carrier).to_bits().wrapping_sub(carrier.to_bits())
        } else {
            let rebiased = magnitude.to_bits().wrapping_sub(self.rebias());
            shift_to_even(rebiased, MANTISSA - self.mantissa).min(self.overflow)
        };
        if wide.is_nan() {
            self.sign() - u32::from(!self.unsigned_zero)
        } else if self.unsigned_zero & (code == 0) {
            0
        } else {
            code | (wide.to_bits() >> 31) << self.sign_bit
        }
    }
}

/// Drops the low `places` bits, rounding to nearest even.
#[inline(always)]
fn shift_to_even(bits: u32, places: u32) -> u32 {
    bits.wrapping_add((1 << (places - 1)) - 1 + (bits >> places & 1)) >> places
}

macro_rules! small_floats {
    ($($name:ident($bits:ty) = $format:expr;)*) => {$(
        #[derive(Clone, Copy)]
        #[repr(transparent)]
        pub(super) struct $name($bits);

        impl Element for $name {
            type Wide = f32;

            #[inline(always)]
            fn widen(self) -> f32 {
                const { $format }.widen(self.0.into())
            }

            #[inline(always)]
            fn round(wide: f32) -> Self {
                Self(const { $format }.round(wide) as $bits)
            }
        }
    )*};
}

const fn fp8(mantissa: u32, bias: u32, largest: u32) -> Format {
    let (infinity, overflow, unsigned_zero) = (None, largest, false);
    Format { sign_bit: 7, mantissa, bias, largest, infinity, overflow, unsigned_zero }
}

small_floats! {
    F16(u16) = Format {
        sign_bit: 15,
        mantissa: 10,
        bias: 15,
        largest: 0x7bff,
        infinity: Some(0x7c00),
        overflow: 0x7c00,
        unsigned_zero: false,
    };
    E4M3(u8) = fp8(3, 7, 0x7e);
    E5M2(u8) = Format { infinity: Some(0x7c), ..fp8(2, 15, 0x7b) };
    E4M3Fnuz(u8) = Format { unsigned_zero: true, ..fp8(3, 8, 0x7f) };
    E5M2Fnuz(u8) = Format { unsigned_zero: true, ..fp8(2, 16, 0x7f) };
}

//! The arithmetic of one element. It has no branch that a compiler cannot turn into a select.

/// A type as buffers hold it. Every bit pattern is a value.
pub(super) trait Element: Copy {
    /// The type in which it is combined.
    type Wide: Number;
    fn widen(self) -> Self::Wide;
    fn round(wide: Self::Wide) -> Self;
}

/// A type that the CPU computes in.
pub(super) trait Number: Copy + Default {
    fn plus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
    fn greater(self, other: Self) -> Self;
    fn lesser(self, other: Self) -> Self;
    fn divided(self, ranks: usize) -> Self;
}

impl<T: Number> Element for T {
    type Wide = Self;

    #[inline(always)]
    fn widen(self) -> Self {
        self
    }

    #[inline(always)]
    fn round(wide: Self) -> Self {
        wide
    }
}

macro_rules! integers {
    ($($type:ty: $quotient:ty),*) => {$(
        impl Number for $type {
            #[inline(always)]
            fn plus(self, other: Self) -> Self {
                self.wrapping_add(other)
            }

            #[inline(always)]
            fn times(self, other: Self) -> Self {
                self.wrapping_mul(other)
            }

            #[inline(always)]
            fn greater(self, other: Self) -> Self {
                self.max(other)
            }

            #[inline(always)]
            fn lesser(self, other: Self) -> Self {
                self.min(other)
            }

            #[inline(always)]
            fn divided(self, ranks: usize) -> Self {
                (self as $quotient / ranks as $quotient) as Self
            }
        }
    )*};
}

// Vector units divide only floats. A truncated float quotient is exact if the dividend is.
integers!(i8: f32, u8: f32, i32: f64, u32: f64, i64: i64, u64: u64);

macro_rules! floats {
    ($($type:ty),*) => {$(
        impl Number for $type {
            #[inline(always)]
            fn plus(self, other: Self) -> Self {
                self + other
            }

            #[inline(always)]
            fn times(self, other: Self) -> Self {
                self * other
            }

            #[inline(always)]
            fn greater(self, other: Self) -> Self {
                let above = (other > self) | ((other == self) & self.is_sign_negative());
                if above | self.is_nan() { other } else { self }
            }

            #[inline(always)]
            fn lesser(self, other: Self) -> Self {
                let below = (other < self) | ((other == self) & self.is_sign_positive());
                if below | self.is_nan() { other } else { self }
            }

            #[inline(always)]
            fn divided(self, ranks: usize) -> Self {
                self / ranks as Self
            }
        }
    )*};
}

floats!(f32, f64);

// The arithmetic: widen, fold in rank order, round once. It gives the host's bits, but for a NaN's payload.
#pragma once
#include "layout.h"

// A type that is computed in as it is stored. Integers are unsigned, and wrap: the build passes -fwrapv.
template <class T> struct Native {
  using Stored = T;
  using Wide = T;
  static DEVICE T widen(T x) { return x; }
  static DEVICE T narrow(T x) { return x; }
};

// The 16-bit floats are converted two at a time.
using Floats = float __attribute__((ext_vector_type(2)));

struct Float16 {
  using Stored = _Float16;
  using Wide = float;
  using Halves = _Float16 __attribute__((ext_vector_type(2)));
  static DEVICE Floats widen(u32 two) { return __builtin_convertvector(bit_cast<Halves>(two), Floats); }
  static DEVICE u32 narrow(Floats two) { return bit_cast<u32>(__builtin_convertvector(two, Halves)); }
};

// Drops the low `shift` bits, to nearest even.
DEVICE u32 round_off(u32 bits, u32 shift) {
  return (bits + (1u << (shift - 1)) - 1 + (bits >> shift & 1)) >> shift;
}

struct Bfloat16 {
  using Stored = u16;
  using Wide = float;
  static DEVICE Floats widen(u32 two) { return {bit_cast<float>(two << 16), bit_cast<float>(two & 0xffff0000)}; }
  static DEVICE u32 narrow(Floats two) {
#if defined(__NVPTX__)
    u32 bits;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(two.y), "f"(two.x));
    return bits;
#else
    auto one = [](float x) INLINE { return x != x ? 0x7fc0 : round_off(bit_cast<u32>(x), 16); };
    return one(two.x) | one(two.y) << 16;
#endif
  }
};

#if defined(__gfx942__) || defined(EMULATE_FNUZ)
constexpr bool FNUZ = true;
#else
constexpr bool FNUZ = false;
#endif

// In software on every chip, so that each runs the code that the tests have seen.
template <u32 MANTISSA> struct Float8 {
  using Stored = u8;
  using Wide = float;
  static constexpr u32 BIAS = (1 << (6 - MANTISSA)) - 1 + FNUZ;
  static constexpr u32 LARGEST = FNUZ ? 0x7f : MANTISSA == 3 ? 0x7e : 0x7b;
  static constexpr u32 SHIFT = 23 - MANTISSA;

  static DEVICE float two_to(i32 power) { return bit_cast<float>((127 + power) << 23); }

  static DEVICE float widen(u8 x) {
    u32 magnitude = x & 0x7f;
    u32 bits = bit_cast<u32>(bit_cast<float>(magnitude << SHIFT) * two_to(127 - BIAS));
    if (FNUZ ? x == 0x80 : magnitude > LARGEST) bits = MANTISSA == 2 && magnitude == 0x7c ? 0x7f800000 : 0x7fc00000;
    return bit_cast<float>(bits | u32(x >> 7) << 31);
  }

  static DEVICE u8 narrow(float x) {
    if (x != x) return FNUZ ? 0x80 : 0x7f;
    float magnitude = __builtin_fabsf(x);
    // Adding this leaves the subnormal's digits, rounded, at the end of the mantissa.
    float aligner = two_to(24 - BIAS - MANTISSA);
    u32 code = magnitude < two_to(1 - BIAS)
                   ? bit_cast<u32>(magnitude + aligner) & 0xff
                   : min(round_off(bit_cast<u32>(magnitude), SHIFT) - ((127 - BIAS) << MANTISSA), LARGEST);
    return FNUZ && code == 0 ? 0 : code | bit_cast<u32>(x) >> 31 << 7;
  }
};

template <class T> constexpr bool IS_INTEGER = T(0.5) == 0;

// Whether a is below b, with -0 below +0. `sign` is an integer's sign bit, if it has one.
template <class T> DEVICE bool below(T a, T b, T sign) { return (a ^ sign) < (b ^ sign); }
DEVICE bool below(float a, float b, float) { return a < b || (a == b && bit_cast<i32>(a) < bit_cast<i32>(b)); }
DEVICE bool below(double a, double b, double) { return a < b || (a == b && bit_cast<i64>(a) < bit_cast<i64>(b)); }

// The widened elements of one word or vector.
template <class Element, class Raw> struct Widened {
  using Wide = typename Element::Wide;
  static constexpr u32 COUNT = sizeof(Raw) / sizeof(typename Element::Stored);

  Wide at[COUNT];

  static DEVICE Widened of(Raw raw) {
    const auto narrow = bit_cast<Units<Narrow>>(raw);
    Units<Broad> broad;
    UNROLL for (u32 i = 0; i < UNITS; i++) broad.at[i] = Element::widen(narrow.at[i]);
    return bit_cast<Widened>(broad);
  }

  DEVICE Raw rounded() const {
    const auto broad = bit_cast<Units<Broad>>(*this);
    Units<Narrow> narrow;
    UNROLL for (u32 i = 0; i < UNITS; i++) narrow.at[i] = Element::narrow(broad.at[i]);
    return bit_cast<Raw>(narrow);
  }

  DEVICE void scale(Wide factor) { UNROLL for (u32 i = 0; i < COUNT; i++) at[i] *= factor; }

  // Turns a sum into an average, if that is the reduction. Integers round towards zero.
  DEVICE void finish(u32 reduction, i32 ranks) {
    if (!unlikely(kind(reduction) == AVERAGE)) return;
    UNROLL for (u32 i = 0; i < COUNT; i++) {
      const bool is_negative = IS_INTEGER<Wide> && below(at[i], Wide(0), sign(reduction));
      const Wide quotient = (is_negative ? Wide(-at[i]) : at[i]) / ranks;
      at[i] = is_negative ? -quotient : quotient;
    }
  }

  // The branch is uniform and rare beside the memory traffic, so one kernel serves all reductions.
  DEVICE void combine(u32 reduction, const Widened& other) {
    if (unlikely(reduction == PRODUCT)) {
      UNROLL for (u32 i = 0; i < COUNT; i++) at[i] *= other.at[i];
    } else if (unlikely(kind(reduction) == MIN || kind(reduction) == MAX)) {
      UNROLL for (u32 i = 0; i < COUNT; i++) {
        Wide ours = at[i], theirs = other.at[i];
        auto is_below = [&](Wide a, Wide b) INLINE { return below(a, b, sign(reduction)); };
        if (ours != ours || (kind(reduction) == MIN ? is_below(theirs, ours) : is_below(ours, theirs))) at[i] = theirs;
      }
    } else {
      UNROLL for (u32 i = 0; i < COUNT; i++) at[i] += other.at[i];
    }
  }

private:
  // What one conversion takes and gives.
  using Broad = decltype(Element::widen(0));
  using Narrow = decltype(Element::narrow(0));
  static constexpr u32 UNITS = sizeof(Raw) / sizeof(Narrow);
  template <class Unit> struct Units {
    Unit at[UNITS];
  };

  static DEVICE u32 kind(u32 reduction) { return IS_INTEGER<Wide> ? reduction & ~SIGNED : reduction; }
  static DEVICE Wide sign(u32 reduction) { return reduction & SIGNED ? 1ull << (8 * sizeof(Wide) - 1) : 0; }
};

template <class Element, class Raw> DEVICE Raw with_bias(u32 reduction, Raw result, Raw bias) {
  auto biased = Widened<Element, Raw>::of(result);
  biased.combine(reduction, Widened<Element, Raw>::of(bias));
  return biased.rounded();
}

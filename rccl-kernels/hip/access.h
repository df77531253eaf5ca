// Reading and writing the user's buffers, which have any alignment and length.
//
// A load reads whole aligned words, each of which holds a wanted byte and so cannot fault; the
// bytes past `valid` are arbitrary. A store writes exactly `valid` bytes.
#pragma once
#include "layout.h"

DEVICE u64 funnel(u64 low, u64 high, u32 bits) { return low >> bits | high << 1 << (63 - bits); }

DEVICE u64 load_word(u64 address, u32 valid) {
  u32 skew = address % 8;
  u64 low = *global<u64>(address - skew);
  if (!unlikely(skew)) return low;
  return funnel(low, skew + valid > 8 ? *global<u64>(address - skew + 8) : 0, skew * 8);
}

DEVICE void store_word(u64 address, u64 word, u32 valid) {
  if (!unlikely((address | valid) % 8)) {
    *global<u64>(address) = word;
  } else if ((address | valid) % 4 == 0) {
    *global<u32>(address) = word;
    if (valid > 4) *global<u32>(address + 4) = word >> 32;
  } else if ((address | valid) % 2 == 0) {
    UNROLL for (u32 i = 0; i < 8; i += 2) {
      if (i < valid) *global<u16>(address + i) = word >> 8 * i;
    }
  } else {
    NO_UNROLL for (u32 i = 0; i < valid; i++) *global<u8>(address + i) = word >> 8 * i;
  }
}

// The 16 bytes that start `skew` bytes into `low`.
DEVICE Vector splice(Vector low, Vector high, u32 skew) {
  if (skew & 8) low = __builtin_shufflevector(low, high, 2, 3, 4, 5), high = high.zwzw;
  if (skew & 4) low = __builtin_shufflevector(low, high, 1, 2, 3, 4), high = high.yyyy;
  const Vector next = __builtin_shufflevector(low, high, 1, 2, 3, 4);
  UNROLL for (u32 i = 0; i < 4; i++) low[i] = (u64(next[i]) << 32 | low[i]) >> skew % 4 * 8;
  return low;
}

// Completes a load of which `low`, the aligned vector around `address`, has been made.
DEVICE Vector finish_load(Vector low, u64 address, u32 valid) {
  u32 skew = address % 16;
  if (!unlikely(skew)) return low;
  return splice(low, *global<Vector>(address - skew + (skew + valid > 16 ? 16 : 0)), skew);
}

DEVICE Vector load_vector(u64 address, u32 valid) { return finish_load(*global<Vector>(address & ~15ull), address, valid); }

DEVICE void store_vector(u64 address, Vector vector, u32 valid) {
  if (!unlikely(address % 16 || valid < 16)) return store_streaming(address, vector);
  store_word(address, bit_cast<Pair>(vector).x, min(valid, 8u));
  if (valid > 8) store_word(address + 8, bit_cast<Pair>(vector).y, min(valid - 8, 8u));
}

// Copying a piece. Pieces that are full and aligned run straight through; all others are ragged.
#pragma once
#include "crew.h"

// An address, and whether it is the user's. Their data passes once and should not push the
// scratch memory out of the cache.
struct Place {
  static constexpr u64 USER = 1ull << 63;
  u64 bits;

  DEVICE bool is_user() const { return bits & USER; }
  DEVICE u64 address() const { return bits & ~USER; }
};

template <u32 N> DEVICE void store_whole(const Place* targets, u32 count, u32 offset, const Vector (&vectors)[N]) {
  __builtin_assume(count > 0);
  NO_UNROLL for (u32 t = 0; t < count; t++) store_vectors(targets[t].address() + (offset + own_offset()), vectors, targets[t].is_user());
}

// `splice` for many vectors, which chooses the word by one branch in place of selecting in each.
template <u32 N> DEVICE void splice_all(Vector (&low)[N], const Vector (&high)[N], u32 skew) {
  auto from_word = [&](u32 word) INLINE {
    UNROLL for (u32 i = 0; i < N; i++) low[i] = splice(low[i], high[i], word * 4 + skew % 4);
    keep_branch();
  };
  if (skew & 8) skew & 4 ? from_word(3) : from_word(2);
  else skew & 4 ? from_word(1) : from_word(0);
}

// Stores whole sectors whatever the source's alignment, and the ends byte by byte.
DEVICE void copy_ragged(u64 from, Place target, u32 offset, u32 bytes) {
  constexpr u32 SECTOR_BYTES = 32;
  const u64 to = target.address() + offset;
  const u32 member = member_index(), head = min(bytes, u32(-to % SECTOR_BYTES));
  const u32 body = (bytes - head) / SECTOR_BYTES * SECTOR_BYTES, tail = head + body + member;
  const u8 first = member < head ? *global<u8>(from + member) : 0, last = tail < bytes ? *global<u8>(from + tail) : 0;

  const u64 own = from + (head + own_offset());
  const u32 count = own_vectors(body);
  Vector low[PIECE_VECTORS] = {}, high[PIECE_VECTORS] = {};
  load_vectors(own & ~15ull, low, true, count);
  load_vectors((own + 15) & ~15ull, high, true, count);
  splice_all(low, high, own % 16);
  store_vectors(to + (head + own_offset()), low, target.is_user(), count);
  if (member < head) *global<u8>(to + member) = first;
  if (tail < bytes) *global<u8>(to + tail) = last;
}

// A crew's part of a step.
struct Piece {
  u32 offset, bytes;
  // Whether it has its full size, and whether every place is aligned.
  bool is_full, is_aligned;
  // Whether there is scratch memory to keep in the cache. Otherwise plain loads are faster.
  bool streams;

  DEVICE bool is_ragged() const { return unlikely(!is_full || !is_aligned); }
};

// From the first place to the `targets` that follow it.
DEVICE void copy_piece(const Place* places, u32 targets, Piece piece) {
  __builtin_assume(targets > 0);
  if (piece.is_ragged()) {
    NO_UNROLL for (u32 t = 1; t <= targets; t++) copy_ragged(places[0].address() + piece.offset, places[t], piece.offset, piece.bytes);
    return;
  }
  Vector data[PIECE_VECTORS];
  load_vectors(places[0].address() + (piece.offset + own_offset()), data, piece.streams && places[0].is_user());
  store_whole(places + 1, targets, piece.offset, data);
}

// The same where the alignment is not known beforehand.
DEVICE void copy_piece(const Place* places, u32 targets, u32 offset, u32 bytes) {
  u32 bits = 0;
  NO_UNROLL for (u32 i = 0; i <= targets; i++) bits |= places[i].bits;
  copy_piece(places, targets, {offset, bytes, bytes == PIECE_BYTES, bits % 16 == 0, true});
}

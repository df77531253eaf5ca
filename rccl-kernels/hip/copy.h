// Work is dealt in pieces to crews of 32 threads, so that a block serves many peers at once.
// A crew never synchronises, so its size need not be the wave's.
#pragma once
#include "access.h"

constexpr u32 CREW = 32;
constexpr u32 CREW_BYTES = CREW * sizeof(Vector);
constexpr u32 PIECE_VECTORS = PIECE_BYTES / CREW_BYTES;

// An address, and whether it is the user's. Their data passes once and should not push the
// scratch memory out of the cache.
struct Place {
  static constexpr u64 USER = 1ull << 63;
  u64 bits;

  DEVICE bool is_user() const { return bits & USER; }
  DEVICE u64 address() const { return bits & ~USER; }
  DEVICE Vector load(u64 at) const { return is_user() ? load_streaming(at) : *global<Vector>(at); }
  DEVICE void store(u64 at, Vector vector) const {
    if (is_user()) store_streaming(at, vector);
    else *global<Vector>(at) = vector;
  }
};

// Calls `visit(task, offset)` for this crew's share of the pieces of `tasks` tasks of `bytes` each.
template <class Visit> DEVICE void deal_pieces(u32 threads, u32 tasks, u32 bytes, Visit visit) {
  u32 pieces = tasks * ((bytes + PIECE_BYTES - 1) / PIECE_BYTES);
  for (u32 piece = thread_index() / CREW; piece < pieces; piece += threads / CREW) {
    visit(piece % tasks, piece / tasks * PIECE_BYTES);
  }
}

// Stores aligned vectors whatever the source's alignment, and the ends byte by byte.
DEVICE void copy_ragged(u64 from, Place target, u32 offset, u32 bytes) {
  const u64 to = target.address() + offset;
  const u32 member = thread_index() % CREW;
  const u32 head = min(bytes, u32(-to % 16)), body = (bytes - head) / 16 * 16;
  const u32 edge = member < 16 ? member : head + body + member - 16;
  const bool has_edge = edge < (member < 16 ? head : bytes);
  const u8 byte = has_edge ? *global<u8>(from + edge) : 0;

  const u32 skew = (from + head) % 16;
  NO_UNROLL for (u32 own = member * 16; own < body; own += 2 * CREW_BYTES) {
    Vector low[2], high[2];
    u32 at[2] = {head + own, head + (own + CREW_BYTES < body ? own + CREW_BYTES : own)};
    UNROLL for (u32 i = 0; i < 2; i++) {
      low[i] = *global<Vector>(from + at[i] - skew);
      high[i] = *global<Vector>(from + at[i] - skew + (skew ? 16 : 0));
    }
    UNROLL for (u32 i = 0; i < 2; i++) target.store(to + at[i], splice(low[i], high[i], skew));
  }
  if (has_edge) *global<u8>(to + edge) = byte;
}

// One crew copies at most a piece, from `offset` of the source to `offset` of each target.
DEVICE void copy_piece(Place source, const Place* targets, u32 count, u32 offset, u32 bytes) {
  u32 misaligned = source.bits;
  NO_UNROLL for (u32 t = 0; t < count; t++) misaligned |= targets[t].bits;
  if (unlikely((misaligned | bytes) % 16)) {
    NO_UNROLL for (u32 t = 0; t < count; t++) copy_ragged(source.address() + offset, targets[t], offset, bytes);
    return;
  }
  const u32 own = thread_index() % CREW * 16;
  auto each_vector = [&](auto visit) INLINE {
    UNROLL for (u32 i = 0; i < PIECE_VECTORS; i++) {
      if (own + i * CREW_BYTES < bytes) visit(i, u64(offset + own) + i * CREW_BYTES);
    }
  };
  Vector data[PIECE_VECTORS];
  each_vector([&](u32 i, u64 at) INLINE { data[i] = source.load(source.address() + at); });
  NO_UNROLL for (u32 t = 0; t < count; t++) {
    Place target = targets[t];
    each_vector([&](u32 i, u64 at) INLINE { target.store(target.address() + at, data[i]); });
  }
}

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

  // These move the first `count` of a thread's vectors, which are aligned and a crew's width apart.
  template <u32 N> DEVICE void load(u64 offset, Vector (&vectors)[N], u32 count) const {
    if (is_user()) each<N>(offset, count, [&](u32 i, u64 at) INLINE { vectors[i] = load_streaming(at); });
    else each<N>(offset, count, [&](u32 i, u64 at) INLINE { vectors[i] = *global<Vector>(at); });
  }
  template <u32 N> DEVICE void store(u64 offset, const Vector (&vectors)[N], u32 count) const {
    if (is_user()) each<N>(offset, count, [&](u32 i, u64 at) INLINE { store_streaming(at, vectors[i]); });
    else each<N>(offset, count, [&](u32 i, u64 at) INLINE { *global<Vector>(at) = vectors[i]; });
  }

  // A load at any alignment, in two halves so that others can be started in between. The vectors
  // that the second half adds are in the nearest cache by then.
  template <u32 N> DEVICE void start_load(u64 offset, Vector (&vectors)[N], u32 count) const {
    load(offset - (bits + offset) % 16, vectors, count);
  }
  template <u32 N> DEVICE void finish_load(u64 offset, Vector (&vectors)[N], u32 count) const {
    const u32 skew = (bits + offset) % 16;
    if (!unlikely(skew)) return;
    constexpr u32 GROUP = N < 4 ? N : 4;
    UNROLL for (u32 done = 0; done < N; done += GROUP) {
      Vector next[GROUP] = {};
      each<GROUP>(offset - skew + 16 + done * CREW_BYTES, max(count, done) - done, [&](u32 i, u64 at) INLINE { next[i] = load_streaming(at); });
      UNROLL for (u32 i = 0; i < GROUP; i++) vectors[done + i] = splice(vectors[done + i], next[i], skew);
    }
  }

  // A store that is aligned only to `Unit`.
  template <class Unit, u32 N> DEVICE void store_skewed(u64 offset, const Vector (&vectors)[N], u32 count) const {
    each<N>(offset, count, [&](u32 i, u64 at) INLINE {
      using Units = Unit __attribute__((ext_vector_type(16 / sizeof(Unit))));
      UNROLL for (u32 u = 0; u < 16 / sizeof(Unit); u++) global<Unit>(at)[u] = bit_cast<Units>(vectors[i])[u];
    });
  }

private:
  template <u32 N, class Visit> DEVICE void each(u64 offset, u32 count, Visit visit) const {
    UNROLL for (u32 i = 0; i < N; i++) {
      if (i < count) visit(i, address() + offset + i * CREW_BYTES);
    }
  }
};

// How many vectors this thread has in its crew's `bytes`.
DEVICE u32 own_vectors(u32 bytes) { return (bytes + CREW_BYTES - 1 - thread_index() % CREW * 16) / CREW_BYTES; }

// Calls `visit(task, offset)` for this crew's share of the pieces of `tasks` tasks of `bytes` each.
template <class Visit> DEVICE void deal_pieces(u32 threads, u32 tasks, u32 bytes, Visit visit) {
  u32 pieces = tasks * ((bytes + PIECE_BYTES - 1) / PIECE_BYTES);
  for (u32 piece = thread_index() / CREW; piece < pieces; piece += threads / CREW) {
    visit(piece % tasks, piece / tasks * PIECE_BYTES);
  }
}

DEVICE bool are_aligned(const Place* places, u32 count, u32 bytes) {
  NO_UNROLL for (u32 i = 0; i < count; i++) bytes |= places[i].bits;
  return bytes % 16 == 0;
}

// Stores whole sectors of 32 bytes whatever the source's alignment, and the ends byte by byte.
DEVICE void copy_ragged(Place source, Place target, u32 offset, u32 bytes) {
  const u64 from = source.address() + offset, to = target.address() + offset;
  const u32 member = thread_index() % CREW;
  const u32 head = min(bytes, u32(-to % CREW)), body = (bytes - head) / CREW * CREW, tail = head + body + member;
  const u8 first = member < head ? *global<u8>(from + member) : 0, last = tail < bytes ? *global<u8>(from + tail) : 0;

  const u32 count = own_vectors(body);
  const u64 start = offset + head + member * 16;
  Vector data[PIECE_VECTORS] = {};
  source.start_load(start, data, count);
  source.finish_load(start, data, count);
  target.store(start, data, count);
  if (member < head) *global<u8>(to + member) = first;
  if (tail < bytes) *global<u8>(to + tail) = last;
}

// One crew copies at most a piece, from `offset` of the first place to `offset` of the others.
DEVICE void copy_piece(const Place* places, u32 count, u32 offset, u32 bytes) {
  if (unlikely(!are_aligned(places, count, bytes))) {
    NO_UNROLL for (u32 t = 1; t < count; t++) copy_ragged(places[0], places[t], offset, bytes);
    return;
  }
  offset += thread_index() % CREW * 16;
  Vector data[PIECE_VECTORS] = {};
  places[0].load(offset, data, own_vectors(bytes));
  NO_UNROLL for (u32 t = 1; t < count; t++) places[t].store(offset, data, own_vectors(bytes));
}

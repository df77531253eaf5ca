// Work is dealt in pieces to crews, so that a block serves many peers at once.
#pragma once
#include "access.h"

constexpr u32 CREWS = BULK_THREADS / CREW;
constexpr u32 CREW_BYTES = CREW * sizeof(Vector);
constexpr u32 PIECE_VECTORS = PIECE_BYTES / CREW_BYTES;

DEVICE u32 crew_index() { return thread_index() / CREW; }
// Opaque, or all that follows from it would be worked out once and held in registers.
DEVICE u32 member_index() { return opaque(thread_index()) % CREW; }

// Calls `visit(task, offset)` for one crew's share of the pieces of `tasks` tasks of `bytes` each.
template <class Visit> DEVICE void deal_pieces(u32 crew, u32 crews, u32 tasks, u32 bytes, Visit visit) {
  const u32 pieces = tasks * ((bytes + PIECE_BYTES - 1) / PIECE_BYTES);
  for (u32 piece = crew; piece < pieces; piece += crews) visit(piece % tasks, piece / tasks * PIECE_BYTES);
}

// Where this thread's first vector is in its crew's piece. The others follow a crew's width apart.
DEVICE u32 own_offset() { return member_index() * sizeof(Vector); }

// How many vectors this thread has in its crew's `bytes`.
DEVICE u32 own_vectors(u32 bytes) { return (bytes + CREW_BYTES - 1 - own_offset()) / CREW_BYTES; }

// These move the first `count` of a thread's vectors, which are aligned.
template <u32 N> DEVICE void load_vectors(u64 address, Vector (&vectors)[N], bool streams, u32 count = N) {
  UNROLL for (u32 i = 0; streams && i < N; i++) {
    if (i < count) vectors[i] = load_streaming(address + i * CREW_BYTES);
  }
  UNROLL for (u32 i = 0; !streams && i < N; i++) {
    if (i < count) vectors[i] = load_cached(address + i * CREW_BYTES);
  }
}
template <u32 N> DEVICE void store_vectors(u64 address, const Vector (&vectors)[N], bool streams, u32 count = N) {
  UNROLL for (u32 i = 0; streams && i < N; i++) {
    if (i < count) store_streaming(address + i * CREW_BYTES, vectors[i]);
  }
  UNROLL for (u32 i = 0; !streams && i < N; i++) {
    if (i < count) *global<Vector>(address + i * CREW_BYTES) = vectors[i];
  }
}

// `finish_load` for a thread's vectors in its crew's `bytes`. What it adds is in the nearest cache by then.
template <u32 N> DEVICE void finish_loads(u64 address, Vector (&vectors)[N], u32 bytes) {
  constexpr u32 GROUP = N < 4 ? N : 4;
  const u32 skew = address % 16, count = own_vectors(max(bytes + skew, 16u) - 16);
  if (!skew) return;
  UNROLL for (u32 done = 0; done < N; done += GROUP) {
    Vector next[GROUP] = {};
    load_vectors((address & ~15ull) + 16 + done * CREW_BYTES, next, true, max(count, done) - done);
    UNROLL for (u32 i = 0; i < GROUP; i++) vectors[done + i] = splice(vectors[done + i], next[i], skew);
  }
}

// Stores the crew's `bytes` at any alignment. They pass through its `tray` in shared memory, which
// shifts them down to the first aligned address; the two ends go byte by byte. It reads one vector
// past the tray, and ignores that.
template <u32 N> DEVICE void store_shifted(Vector* tray, u64 start, const Vector* vectors, u32 bytes) {
  const u32 member = member_index();
  UNROLL for (u32 i = 0; i < N; i++) tray[i * CREW + member] = vectors[i];
  crew_barrier();
  const u32 head = min(bytes, u32(-start % 16)), body = (bytes - head) / 16 * 16;
  UNROLL for (u32 at = 0; at < N * CREW_BYTES; at += CREW_BYTES) {
    const u32* words = (const u32*)tray + (head + at) / 4 + member * 4;
    const Vector shifted = splice(Vector{words[0], words[1], words[2], words[3]}, Vector(words[4]), head % 4);
    if (at + member * 16 < body) store_streaming(start + head + at + member * 16, shifted);
  }
  // Half the crew has the head, and half the tail.
  const u32 end = member < 16 ? member : head + body + member - 16;
  if (end < (member < 16 ? head : bytes)) *global<u8>(start + end) = ((const u8*)tray)[end];
  crew_barrier();
}

DEVICE Vector* own_tray() {
  SHARED Vector trays[CREWS][2 * CREW + 1];
  return trays[crew_index()];
}

template <u32 N> DEVICE void store_ragged(u64 start, const Vector (&vectors)[N], u32 bytes) {
  UNROLL for (u32 i = 0; i < N; i += 2) {
    const u32 done = i * CREW_BYTES;
    if (done < bytes) store_shifted<2>(own_tray(), start + done, &vectors[i], min(bytes - done, 2 * CREW_BYTES));
  }
}

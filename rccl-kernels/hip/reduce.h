// Reducing part of a piece. A crew issues all the loads that its registers hold before it uses one.
#pragma once
#include "copy.h"
#include "element.h"

// The usual case: a sum, times `factor`, of more than half of `MAX_SOURCES` sources.
template <class Element, u32 MAX_SOURCES>
DEVICE void sum_piece(Step step, const Place* places, typename Element::Wide factor, Piece piece) {
  using Sum = Widened<Element, Vector>;
  constexpr u32 VECTORS = 2 * PIECE_VECTORS / MAX_SOURCES, LEAST_SOURCES = MAX_SOURCES / 2 + 1;
  auto each_source = [&](auto visit) INLINE {
    UNROLL for (u32 s = 0; s < MAX_SOURCES; s++) {
      if (s < LEAST_SOURCES || s < step.sources) visit(s, places[s].address() + (piece.offset + own_offset()));
    }
  };
  Vector raw[MAX_SOURCES][VECTORS];
  // What is left undefined would take up registers all through the kernel's loop.
  auto clear_from = [&](u32 source) INLINE {
    UNROLL for (u32 i = source * VECTORS; i < MAX_SOURCES * VECTORS; i++) raw[i / VECTORS][i % VECTORS] = 0;
  };
  if (unlikely(!piece.is_full)) {
    clear_from(0);
    each_source([&](u32 s, u64 address) INLINE { load_vectors(address & ~15ull, raw[s], true, own_vectors(piece.bytes)); });
  } else {
    clear_from(LEAST_SOURCES);
    if (piece.streams) each_source([&](u32 s, u64 address) INLINE { load_vectors(address & ~15ull, raw[s], true); });
    else each_source([&](u32 s, u64 address) INLINE { load_vectors(address & ~15ull, raw[s], false); });
  }
  if (unlikely(!piece.is_aligned)) each_source([&](u32 s, u64 address) INLINE { finish_loads(address, raw[s], piece.bytes); });

  auto sum_of = [&](u32 v) INLINE {
    Sum sum = Sum::of(raw[0][v]);
    each_source([&](u32 s, u64) INLINE { if (s) sum.combine(SUM, Sum::of(raw[s][v])); });
    sum.scale(factor);
    return sum.rounded();
  };
  Vector sums[VECTORS] = {};
  if constexpr (VECTORS == 2 && Sum::COUNT > 4) {
    // Unrolled, this would crowd the instruction cache.
    NO_UNROLL for (u32 v = 0; v < 2; v++) {
      sums[0] = sums[1], sums[1] = sum_of(0);
      UNROLL for (u32 s = 0; s < MAX_SOURCES; s++) raw[s][0] = raw[s][1];
    }
  } else {
    UNROLL for (u32 v = 0; v < VECTORS; v++) sums[v] = sum_of(v);
  }

  const Place* targets = places + step.sources;
  if (!piece.is_ragged()) return store_whole(targets, step.targets, piece.offset, sums);
  NO_UNROLL for (u32 t = 0; t < step.targets; t++) {
    const u64 start = targets[t].address() + piece.offset;
    if ((start | piece.bytes) % 16) store_ragged(start, sums, piece.bytes);
    else store_vectors(start + own_offset(), sums, false, own_vectors(piece.bytes));
  }
}

// Every other case, in small loops.
template <class Element> struct Reducer {
  using Sum = Widened<Element, Vector>;
  static constexpr u32 VECTORS = Sum::COUNT <= 8 ? 2 : 1, BATCH = 4;

  const CallArgs& call;
  const typename Element::Wide* scalars;
  const u32 reduction;
  // Where this thread's first vector is in each place, and the bytes from there to the end.
  const u32 offset, left;
  Sum sums[VECTORS] = {};

  DEVICE u32 vectors() const { return VECTORS > 1 && left > CREW_BYTES ? 2 : 1; }

  // Folds in the sources from `first`, at most a batch.
  DEVICE void fold(const Place* sources, u32 first, u32 count) {
    Vector raw[BATCH][VECTORS] = {};
    UNROLL for (u32 s = 0; s < BATCH; s++) {
      if (s < count) load_vectors((sources[first + s].address() + offset) & ~15ull, raw[s], true, vectors());
    }
    NO_UNROLL for (u32 s = first; s < first + count; s++) {
      UNROLL for (u32 v = 0; v < VECTORS; v++) {
        if (v == vectors()) break;
        Sum operand = Sum::of(finish_load(raw[0][v], sources[s].address() + offset + v * CREW_BYTES, left - v * CREW_BYTES));
        if (reduction == PRE_MUL_SUM) operand.scale(scalars[s]);
        if (s == 0) sums[v] = operand;
        else sums[v].combine(reduction, operand);
      }
      // Registers cannot be indexed, so they move up.
      UNROLL for (u32 i = 0; i < (BATCH - 1) * VECTORS; i++) raw[i / VECTORS][i % VECTORS] = raw[i / VECTORS + 1][i % VECTORS];
    }
  }

  DEVICE void store(const Place* targets, u32 count, u32 ranks) {
    NO_UNROLL for (u32 v = 0; v < vectors(); v++) {
      sums[0].finish(reduction, ranks);
      const Vector result = sums[0].rounded();
      const u32 valid = left - v * CREW_BYTES;
      NO_UNROLL for (u32 t = 0; t < count; t++) {
        const u64 address = targets[t].address() + offset + v * CREW_BYTES, bias = call.bias + (address - call.output);
        if (!targets[t].is_user()) *global<Vector>(address) = result;
        else store_vector(address, call.bias ? with_bias<Element>(call.reduction, result, load_vector(bias, valid)) : result, valid);
      }
      sums[0] = sums[VECTORS - 1];
    }
  }
};

// One crew folds the step's sources and writes the result to each target. With one source and a
// step that does not reduce, this is the copy that applies a bias.
template <class Element>
DEVICE void reduce_piece(const Team& team, const CallArgs& call, Step step, const Place* places,
                         const typename Element::Wide* scalars, Piece piece) {
  using Reducer = Reducer<Element>;
  NO_UNROLL for (u32 own = own_offset(); own < piece.bytes; own += Reducer::VECTORS * CREW_BYTES) {
    Reducer reducer = {call, scalars, step.parts ? call.reduction : SUM, piece.offset + own, piece.bytes - own};
    NO_UNROLL for (u32 first = 0; first < step.sources; first += Reducer::BATCH) {
      reducer.fold(places, first, min(step.sources - first, Reducer::BATCH));
    }
    reducer.store(places + step.sources, step.targets, team.ranks);
  }
}

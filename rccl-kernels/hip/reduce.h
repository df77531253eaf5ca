// Reducing part of a piece. A crew issues all the loads that its registers hold before it uses one.
#pragma once
#include "copy.h"
#include "element.h"

// The usual case, which runs straight through: a sum of whole vectors, times `factor`.
template <class Element, u32 MAX_SOURCES>
DEVICE void sum_vectors(Step step, const Place* places, typename Element::Wide factor, u32 offset, u32 bytes) {
  using Sum = Widened<Element, Vector>;
  constexpr u32 VECTORS = 2 * PIECE_VECTORS / MAX_SOURCES;
  const u32 count = own_vectors(bytes);
  offset += thread_index() % CREW * 16;
  Vector raw[MAX_SOURCES][VECTORS] = {};
  UNROLL for (u32 s = 0; s < MAX_SOURCES; s++) {
    if (s < step.sources) places[s].start_load(offset, raw[s], count);
  }
  UNROLL for (u32 s = 0; s < MAX_SOURCES; s++) {
    if (s < step.sources) places[s].finish_load(offset, raw[s], count);
  }
  UNROLL for (u32 v = 0; v < VECTORS; v++) {
    Sum sum = Sum::of(raw[0][v]);
    UNROLL for (u32 s = 1; s < MAX_SOURCES; s++) {
      if (s < step.sources) sum.combine(SUM, Sum::of(raw[s][v]));
    }
    sum.scale(factor);
    raw[0][v] = sum.rounded();
  }
  NO_UNROLL for (u32 t = 0; t < step.targets; t++) {
    const Place target = places[step.sources + t];
    if (unlikely(target.bits % 16)) target.store_skewed<typename Element::Stored>(offset, raw[0], count);
    else target.store(offset, raw[0], count);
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
      if (s < count) sources[first + s].start_load(offset, raw[s], vectors());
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
                         const typename Element::Wide* scalars, u32 offset, u32 bytes) {
  using Wide = typename Element::Wide;
  using Reducer = Reducer<Element>;
  // Widened bytes would need too many registers.
  if constexpr (sizeof(typename Element::Stored) > 1) {
    // Dividing a float by a power of two is the same as multiplying it.
    const bool scales = call.reduction == AVERAGE && !IS_INTEGER<Wide> && (team.ranks & (team.ranks - 1)) == 0;
    if ((call.reduction == SUM || scales) && !call.bias && step.sources <= 8 && bytes % 16 == 0) {
      const Wide factor = scales ? bit_cast<float>((127 - __builtin_ctz(team.ranks)) << 23) : 1;
      if (step.parts == 1) return sum_vectors<Element, 2>(step, places, factor, offset, bytes);
      if (step.parts == 2) return sum_vectors<Element, 4>(step, places, factor, offset, bytes);
      return sum_vectors<Element, 8>(step, places, factor, offset, bytes);
    }
  }
  NO_UNROLL for (u32 own = thread_index() % CREW * 16; own < bytes; own += Reducer::VECTORS * CREW_BYTES) {
    Reducer reducer = {call, scalars, step.parts ? call.reduction : SUM, offset + own, bytes - own};
    NO_UNROLL for (u32 first = 0; first < step.sources; first += Reducer::BATCH) {
      reducer.fold(places, first, min(step.sources - first, Reducer::BATCH));
    }
    reducer.store(places + step.sources, step.targets, team.ranks);
  }
}

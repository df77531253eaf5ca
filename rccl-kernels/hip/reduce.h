// Reducing a piece.
#pragma once
#include "copy.h"
#include "element.h"

// One crew folds `sources` and writes the result to each target. With one source and a step that
// does not reduce, this is the copy that applies a bias.
template <class Element>
DEVICE void reduce_piece(const Team& team, const CallArgs& call, Step step, const Place* places,
                         const typename Element::Wide* scalars, u32 offset, u32 bytes) {
  using Sum = Widened<Element, Vector>;
  // As many loads in flight as the registers allow.
  constexpr u32 VECTORS = Sum::COUNT <= 8 ? 2 : 1, BATCH = 4;
  const u32 reduction = step.reduces ? call.reduction : SUM;

  NO_UNROLL for (u32 own = thread_index() % CREW * 16; own < bytes; own += VECTORS * CREW_BYTES) {
    // A vector past the end repeats the first.
    u32 at[VECTORS];
    UNROLL for (u32 v = 0; v < VECTORS; v++) at[v] = own + v * CREW_BYTES < bytes ? own + v * CREW_BYTES : own;

    Sum sums[VECTORS] = {};
    NO_UNROLL for (u32 first = 0; first < step.sources; first += BATCH) {
      Vector raw[BATCH][VECTORS] = {};
      UNROLL for (u32 s = 0; s < BATCH && first + s < step.sources; s++) {
        Place source = places[first + s];
        UNROLL for (u32 v = 0; v < VECTORS; v++) raw[s][v] = source.load((source.address() & ~15ull) + offset + at[v]);
      }
      UNROLL for (u32 s = 0; s < BATCH && first + s < step.sources; s++) {
        UNROLL for (u32 v = 0; v < VECTORS; v++) {
          Sum operand = Sum::of(finish_load(raw[s][v], places[first + s].address() + offset + at[v], bytes - at[v]));
          if (unlikely(reduction == PRE_MUL_SUM)) operand.scale(scalars[first + s]);
          if (s == 0 && first == 0) sums[v] = operand;
          else sums[v].combine(reduction, operand);
        }
      }
    }

    UNROLL for (u32 v = 0; v < VECTORS && (v == 0 || at[v] != own); v++) {
      if (unlikely(reduction == AVERAGE)) sums[v].divide(team.ranks);
      const Vector result = sums[v].rounded();
      NO_UNROLL for (u32 t = 0; t < step.targets; t++) {
        const Place target = places[step.sources + t];
        const u64 address = target.address() + offset + at[v], bias = call.bias + (address - call.output);
        const u32 valid = bytes - at[v];
        if (!target.is_user()) *global<Vector>(address) = result;
        else if (!unlikely(call.bias)) store_vector(address, result, valid);
        else store_vector(address, with_bias<Element>(call.reduction, result, load_vector(bias, valid)), valid);
      }
    }
  }
}

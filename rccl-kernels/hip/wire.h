// The arithmetic of plans with links, whose partial results travel in the wire type.
//
// The network is slower than a branch, so one small loop serves every type: only taking in an
// operand and rounding the result are compiled for each.
#pragma once
#include "copy.h"
#include "element.h"

// A thread's elements, widened: those of a vector, or of a word if they are bytes. So 8-bit floats
// and their wire type have the same sums.
struct Sums {
  u64 words[4];

  // Folds in an operand of rccl-device's `DataType` number `datatype`.
  DEVICE void take(u32 datatype, u32 reduction, Vector raw, bool is_first, u64 scalar) {
    with_type(datatype, [&]<class Element, class Raw>(Widened<Element, Raw> sum) INLINE {
      Raw own;
      __builtin_memcpy(&own, &raw, sizeof own);
      auto operand = sum.of(own);
      if (unlikely(reduction == PRE_MUL_SUM)) operand.scale(Widened<Element, u64>::of(scalar).at[0]);
      sum.combine(reduction, operand);
      if (is_first) sum = operand;
      __builtin_memcpy(words, &sum, sizeof sum);
    });
  }

  DEVICE Vector rounded(u32 datatype, u32 reduction, u32 ranks) const {
    Vector result = {};
    with_type(datatype, [&](auto sum) INLINE {
      sum.finish(reduction, ranks);
      const auto raw = sum.rounded();
      __builtin_memcpy(&result, &raw, sizeof raw);
    });
    return result;
  }

private:
  template <class Element, class Raw> DEVICE Widened<Element, Raw> as() const {
    Widened<Element, Raw> sum;
    __builtin_memcpy(&sum, words, sizeof sum);
    return sum;
  }

  template <class Visit> DEVICE void with_type(u32 datatype, Visit visit) const {
    switch (datatype) {
      case 0: case 1: return visit(as<Native<u8>, u64>());
      case 2: case 3: return visit(as<Native<u32>, Vector>());
      case 4: case 5: return visit(as<Native<u64>, Vector>());
      case 6: return visit(as<Float16, Vector>());
      case 7: return visit(as<Native<float>, Vector>());
      case 8: return visit(as<Native<double>, Vector>());
      case 9: return visit(as<Bfloat16, Vector>());
      case 10: return visit(as<Float8<3>, u64>());
      default: return visit(as<Float8<2>, u64>());
    }
  }
};

// A thread's vector of each source in turn, loaded a batch ahead.
struct Operands {
  static constexpr u32 BATCH = 4;
  const Place* sources;
  const u32 count, offset, valid;
  Vector raw[BATCH] = {};

  DEVICE Vector next(u32 source) {
    if (source % BATCH == 0) {
      UNROLL for (u32 i = 0; i < BATCH; i++) {
        if (source + i < count) raw[i] = *global<Vector>((sources[source + i].address() + offset) & ~15ull);
      }
    }
    const Vector first = raw[0];
    // Registers cannot be indexed, so they move up.
    UNROLL for (u32 i = 0; i + 1 < BATCH; i++) raw[i] = raw[i + 1];
    return finish_load(first, sources[source].address() + offset, valid);
  }
};

// One crew computes at most a piece of a step. `offset` and `bytes` count elements' bytes.
DEVICE void fold_piece(const LinkedArgs& args, LinkedStep step, const Place* places, const u64* scalars, u32 offset, u32 bytes) {
  // Each pass ends with a rounding. The later two start from the result of the one before.
  enum Pass : u32 { FOLD = 1, NARROW = 2, BIAS = 4 };
  const bool reads_wire = step.op == OP_MERGE || step.op == OP_FINISH;
  const bool writes_wire = step.op == OP_MERGE || step.op == OP_PARTIAL;
  const u32 passes = FOLD | (step.op == OP_FINISH && args.widening ? NARROW : 0) | (step.output && args.call.bias ? BIAS : 0);
  const u32 in = reads_wire ? args.widening : 0, out = writes_wire ? args.widening : 0;
  const u32 unit = args.element_bytes == 1 ? 8 : 16;

  NO_UNROLL for (u32 own = member_index() * unit; own < bytes; own += CREW * unit) {
    const u32 at = offset + own, valid = min(bytes - own, unit);
    Operands operands = {places, step.sources, at << in, valid << in};
    Vector bias = {}, result = {}, unbiased = {};
    if (passes & BIAS) bias = load_vector(args.call.bias + (places[step.output].address() - args.call.output) + at, valid);

    NO_UNROLL for (u32 left = passes; left; left &= left - 1) {
      const u32 pass = left & -left, count = pass == FOLD ? step.sources : pass == NARROW ? 1 : 2;
      const u32 reduction = args.reductions >> 4 * (pass == FOLD ? step.op : OP_MERGE) & 15;
      const u32 from = pass != BIAS && reads_wire ? args.wire : args.datatype;
      const u32 to = pass == FOLD && (reads_wire || writes_wire) ? args.wire : args.datatype;
      Sums sums = {};
      NO_UNROLL for (u32 s = 0; s < count; s++) {
        sums.take(from, reduction, pass == FOLD ? operands.next(s) : s == 0 ? result : bias, s == 0, scalars[s]);
      }
      result = sums.rounded(to, reduction, args.ranks);
      if (pass != BIAS) unbiased = result;
    }
    NO_UNROLL for (u32 t = step.sources; t < step.sources + step.targets; t++) {
      store_vector(places[t].address() + (at << out), t == step.output ? result : unbiased, valid << out);
    }
  }
}

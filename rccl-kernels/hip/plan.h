// The general kernel, which runs any plan of rccl-plan.
//
// A block is a lane: it takes every `blocks`-th tile, has cells of its own, and meets only the
// blocks of the same number on the other ranks, once a round.
#pragma once
#include "copy.h"
#include "element.h"
#include "wait.h"

// One crew folds `sources` and writes the result to each target. With one source and a step that
// does not reduce, this is the copy that applies a bias.
template <class Element>
DEVICE void reduce_piece(const PlanArgs& args, Step step, const Place* places, const typename Element::Wide* scalars,
                         u32 offset, u32 bytes) {
  using Sum = Widened<Element, Vector>;
  // As many loads in flight as the registers allow.
  constexpr u32 VECTORS = Sum::COUNT <= 8 ? 2 : 1, BATCH = 4;
  const u32 reduction = step.reduces ? args.call.reduction : SUM;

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
      if (unlikely(reduction == AVERAGE)) sums[v].divide(args.team.ranks);
      const Vector result = sums[v].rounded();
      NO_UNROLL for (u32 t = 0; t < step.targets; t++) {
        const Place target = places[step.sources + t];
        const u64 address = target.address() + offset + at[v], bias = args.call.bias + (address - args.call.output);
        const u32 valid = bytes - at[v];
        if (!target.is_user()) *global<Vector>(address) = result;
        else if (!unlikely(args.call.bias)) store_vector(address, result, valid);
        else store_vector(address, with_bias<Element>(args.call.reduction, result, load_vector(bias, valid)), valid);
      }
    }
  }
}

// A program as one lane sees it in one round.
struct Round {
  u64 program[MAX_PROGRAM_WORDS];
  Place places[MAX_PROGRAM_WORDS];
  u32 bytes[MAX_PROGRAM_WORDS];

  DEVICE Step step(u32 index) const { return bit_cast<Step>(program[index]); }

  // The steps are ordered by stage.
  DEVICE u32 first_step(const PlanArgs& args, u32 stage) const { return program[args.steps + args.places + stage]; }

  // Works out every address and length for round `round` of the call, after `barriers` in all.
  DEVICE void prepare(const PlanArgs& args, u32 round, u64 barriers) {
    const CallArgs& call = args.call;
    auto tile_offset = [&](u32 stage) INLINE { return (u64(round - stage) * args.team.blocks + block_index()) * args.tile_bytes; };
    for (u32 i = thread_index(); i < args.steps + args.places; i += args.team.threads) {
      if (i < args.steps) {
        u64 start = step(i).chunk * call.stride;
        i64 left = min(i64(call.stride), i64(call.end - start)) - tile_offset(step(i).stage);
        bytes[i] = max(min(left, i64(args.tile_bytes)), 0ll);
        continue;
      }
      u64 word = program[i], kind = word & 3;
      if (kind == PLACE_CELL) {
        u32 is_source = word >> 2 & 1, copy = (barriers + is_source) % 2;
        places[i] = {(word & ~7ull) + (block_index() * 2 + copy) * args.slot_bytes};
      } else {
        u32 stage = u8(word >> 8), chunk = u8(word >> 16);
        places[i] = {((kind == PLACE_INPUT ? call.input : call.output) + chunk * call.stride + tile_offset(stage)) | Place::USER};
      }
    }
  }
};

template <class Element> DEVICE void run_plan(const PlanArgs& args) {
  using Stored = typename Element::Stored;
  SHARED Round work;
  SHARED typename Element::Wide scalars[MAX_RANKS];
  SHARED u64 peer_flags[MAX_RANKS];
  const Team& team = args.team;
  const u32 lane = block_index(), peer = thread_index();
  const bool meets_peer = peer < team.ranks && peer != team.rank;
  const bool scales = args.call.reduction == PRE_MUL_SUM;
  auto widen = [](u64 bits) INLINE { return Widened<Element, u64>::of(bits).at[0]; };

  // The program and the addresses never change, so they need not wait for the previous kernel.
  for (u32 i = thread_index(); i <= args.steps + args.places + args.stages; i += team.threads) {
    work.program[i] = global<u64>(args.program)[i];
  }
  if (meets_peer) peer_flags[peer] = FIELD(ScratchHeader, state_of(team)->scratch[peer], flags[lane][team.rank]);
  await_previous_kernel();
  u64 barriers = load_relaxed(FIELD(State, team.state, lanes[lane].rounds));
  bool ok = !is_stopped(team);
  Greeting greeting(team);
  if (ok) greeting.send(team, args.call);
  if (unlikely(scales) && ok && peer < team.ranks) {
    u64 scalar = args.scalar_address ? load_word(args.scalar_address, sizeof(Stored)) : args.scalar;
    if (meets_peer) store_relaxed(FIELD(LaneFlags, peer_flags[peer], scalars[barriers % 2]), scalar);
    else scalars[peer] = widen(scalar);
  }
  // Each thread prepares the words that it loaded itself.
  work.prepare(args, 0, barriers);
  if (!barrier_all(ok)) return;
  greeting.count(team);

  const u32 rounds = args.tiles + args.stages - 1;
  for (u32 round = 0;;) {
    u32 first = work.first_step(args, round < args.tiles ? 0 : round - args.tiles + 1);
    u32 last = work.first_step(args, min(round + 1, args.stages));
    deal_pieces(team.threads, last - first, args.tile_bytes, [&](u32 task, u32 offset) INLINE {
      Step step = work.step(first + task);
      const Place* places = &work.places[args.steps + step.first_place];
      u32 size = step.reduces ? PIECE_BYTES / REDUCE_PARTS : PIECE_BYTES;
      offset += step.part * size;
      if (offset >= work.bytes[first + task]) return;
      u32 bytes = min(work.bytes[first + task] - offset, size);
      if (step.reduces || unlikely(args.call.bias && places[1].is_user())) reduce_piece<Element>(args, step, places, scalars, offset, bytes);
      else copy_piece(places[0], places + 1, step.targets, offset, bytes);
    });
    if (++round == rounds) break;

    release_barrier();
    barriers++;
    if (meets_peer) publish(FIELD(LaneFlags, peer_flags[peer], round), barriers);
    work.prepare(args, round, barriers);
    if (round == 1) ok = greeting.check(team, args.call);
    if (meets_peer && ok) {
      u64 flags = FIELD(ScratchHeader, team.scratch, flags[lane][peer]);
      ok = await(team, args.call, peer, [&]() INLINE { return poll(FIELD(LaneFlags, flags, round)) >= barriers; });
      acquire();
      if (unlikely(scales) && round == 1) scalars[peer] = widen(load_relaxed(FIELD(LaneFlags, flags, scalars[(barriers - 1) % 2])));
    }
    if (!barrier_all(ok)) return;
  }
  if (thread_index() == 0) state_of(team)->lanes[lane].rounds = barriers;
}

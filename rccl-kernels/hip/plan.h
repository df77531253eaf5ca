// The general kernel, which runs any plan of rccl-plan.
//
// A block is a lane: it takes every `blocks`-th tile, has cells of its own, and meets only the
// blocks of the same number on the other ranks, once a round.
#pragma once
#include "greeting.h"
#include "reduce.h"

// A program as one lane sees it in one round.
struct Round {
  u64 program[MAX_PROGRAM_WORDS];
  Place places[MAX_PROGRAM_WORDS];
  u32 bytes[MAX_PROGRAM_WORDS];
  // By rank: the input and the output that it lends.
  u64 borrowed[MAX_LENDING_RANKS][2];

  DEVICE Step step(u32 index) const { return bit_cast<Step>(program[index]); }

  // The steps are ordered by stage.
  DEVICE u32 first_step(const Schedule& schedule, u32 stage) const { return program[schedule.steps + schedule.places + stage]; }

  // A thread loads the words that it will prepare, so no barrier lies between the two.
  DEVICE void load(const Team& team, const Schedule& schedule) {
    for (u32 i = thread_index(); i <= schedule.steps + schedule.places + schedule.stages; i += team.threads) {
      program[i] = global<u64>(schedule.program)[i];
    }
  }

  // Works out every address and length for round `round` of the call, after `barriers` in all.
  DEVICE void prepare(const Team& team, const CallArgs& call, const Schedule& schedule, u32 round, u64 barriers) {
    auto tile_offset = [&](u32 stage) INLINE { return (u64(round - stage) * team.blocks + block_index()) * schedule.tile_bytes; };
    for (u32 i = thread_index(); i < schedule.steps + schedule.places; i += team.threads) {
      if (i < schedule.steps) {
        i64 left = min(i64(schedule.stride), i64(schedule.end - step(i).chunk * schedule.stride)) - tile_offset(step(i).stage);
        bytes[i] = max(min(left, i64(schedule.tile_bytes)), 0ll);
        continue;
      }
      u64 word = program[i], kind = word & 3;
      if (kind == PLACE_CELL) {
        u32 is_source = word >> 2 & 1, copy = (barriers + is_source) % 2;
        places[i] = {(word & ~7ull) + (block_index() * 2 + copy) * schedule.slot_bytes};
      } else {
        u32 stage = u8(word >> 8), chunk = u8(word >> 16), rank = u8(word >> 24);
        u64 buffer = rank != team.rank ? borrowed[rank][kind - PLACE_INPUT] : kind == PLACE_INPUT ? call.input : call.output;
        places[i] = {(buffer + chunk * schedule.stride + tile_offset(stage)) | Place::USER};
      }
    }
  }
};

template <class Element> DEVICE void run_plan(const PlanArgs& args) {
  using Stored = typename Element::Stored;
  SHARED Round work;
  // The loop keeps these out of its registers, which the data needs.
  SHARED Schedule schedule;
  SHARED u64 sequence, barriers_before, peer_flags[MAX_RANKS];
  SHARED typename Element::Wide scalars[MAX_RANKS];
  const Team& team = args.team;
  const CallArgs& call = args.call;
  const Greeter greeter(team);
  const u32 lane = block_index(), peer = greeter.peer;
  const bool scales = call.reduction == PRE_MUL_SUM, lends = args.direct.stages;
  auto widen = [](u64 bits) INLINE { return Widened<Element, u64>::of(bits).at[0]; };

  // The programs and the addresses never change, so they need not wait for the previous kernel.
  Schedule chosen = args.staged;
  if (lends) chosen = args.direct;
  work.load(team, chosen);
  if (greeter.has_peer) peer_flags[peer] = FIELD(ScratchHeader, greeter.peer_scratch, flags[lane][team.rank]);
  await_previous_kernel();
  const Counters counters = read_counters(team);
  u64 barriers = load_relaxed(FIELD(State, team.state, barriers[lane]));
  const bool was_running = !is_stopped(team);
  bool ok = was_running;
  const Job job = {team, counters.calls, signature_of(call)};

  // The user may free its buffers now, so a peer that comes late must not find them on offer.
  auto give_up = [&]() INLINE { if (lends && lane == 0 && was_running) greeter.greet(job); };

  u32 round = 0;
  if (lends) {
    // The greetings serve as the plan's first barrier. If a peer keeps its buffers, all ranks stage.
    Pair theirs = {1, 1};
    bool is_writable = true;
    if (ok && greeter.has_peer) {
      if (lane == 0) greeter.lend(job, Pair{args.lent[peer][0], args.lent[peer][1]}, args.read_only);
      ok = greeter.borrow(job, theirs, is_writable);
      UNROLL for (u32 i = 0; i < 2; i++) work.borrowed[peer][i] = theirs[i];
    }
    if (barrier_all(theirs.x && is_writable)) round = 1;
    else if (barrier_all(theirs.x)) round = 1, work.load(team, chosen = args.reading);
    else work.load(team, chosen = args.staged);
  } else if (ok && lane == 0) {
    greeter.greet(job);
  }
  if (unlikely(scales) && ok && peer < team.ranks) {
    u64 scalar = args.scalar_address ? load_word(args.scalar_address, sizeof(Stored)) : args.scalar;
    if (greeter.has_peer) store_relaxed(FIELD(LaneFlags, peer_flags[peer], scalars[barriers % 2]), scalar);
    else scalars[peer] = widen(scalar);
  }
  work.prepare(team, call, chosen, round, barriers);
  if (thread_index() == 0) schedule = chosen, sequence = job.sequence, barriers_before = barriers - round;
  if (!barrier_all(ok)) return give_up();
  write_counters(team, {counters.calls + 1, counters.slots});

  for (const u32 rounds = schedule.tiles + schedule.stages - 1;;) {
    u32 first = work.first_step(schedule, round < schedule.tiles ? 0 : round - schedule.tiles + 1);
    u32 last = work.first_step(schedule, min(round + 1, schedule.stages));
    deal_pieces(team.threads, last - first, schedule.tile_bytes, [&](u32 task, u32 offset) INLINE {
      Step step = work.step(first + task);
      const Place* places = &work.places[schedule.steps + step.first_place];
      u32 size = PIECE_BYTES >> step.parts / 2;
      offset += step.part * size;
      if (offset >= work.bytes[first + task]) return;
      u32 bytes = min(work.bytes[first + task] - offset, size);
      if (step.parts || unlikely(call.bias && places[1].is_user())) reduce_piece<Element>(team, call, step, places, scalars, offset, bytes);
      else copy_piece(places, 1 + step.targets, offset, bytes);
    });
    if (++round == rounds) break;

    const Job job = {team, sequence, signature_of(call)};
    if (round == 1 && lane == 0) ok = greeter.check(job);
    release_barrier();
    barriers = barriers_before + round;
    if (greeter.has_peer && ok) publish(FIELD(LaneFlags, peer_flags[peer], round), barriers);
    work.prepare(team, call, schedule, round, barriers);
    if (greeter.has_peer && ok) {
      u64 flags = FIELD(ScratchHeader, team.scratch, flags[lane][peer]);
      ok = await(job, peer, [&]() INLINE { return poll(FIELD(LaneFlags, flags, round)) >= barriers; });
      acquire();
      if (unlikely(scales) && round == 1) scalars[peer] = widen(load_relaxed(FIELD(LaneFlags, flags, scalars[(barriers - 1) % 2])));
    }
    if (!barrier_all(ok)) return give_up();
    // No sooner, since the next kernel would hold compute units while it waits.
    if (round + 1 == rounds) admit_next_kernel();
  }
  if (thread_index() == 0) state_of(team)->barriers[lane] = barriers_before + round - 1;
}

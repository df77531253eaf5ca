// A plan's program as one lane sees it. It is in shared memory, because the data needs the registers.
#pragma once
#include "copy.h"

// Every address and length of one round.
struct Round {
  // The steps of the first half start at the first of these, and those of the second at the second.
  u32 bounds[3];
  // Both by word of the program: a step has bytes, and a place has an address.
  u32 bytes[MAX_PROGRAM_WORDS];
  Place places[MAX_PROGRAM_WORDS];
};

DEVICE u32 last_round(const Schedule& schedule) { return schedule.tiles + schedule.stages - 2; }

// A thread loads, resolves and prepares the same words, so no barrier lies between the three.
struct Lane {
  Schedule schedule;
  u64 program[MAX_PROGRAM_WORDS];
  // By rank: the input and the output that it lends.
  u64 borrowed[MAX_LENDING_RANKS][2];
  // By rank: where it looks for this lane's flags.
  u64 flags[MAX_RANKS];
  u64 sequence, barriers_before;
  // By word of the program: a place's address in round 0, or the bytes that a step has left then.
  u64 origins[MAX_PROGRAM_WORDS];
  // The copy of the cells that round 0 reads.
  u32 first_copy;
  // The crews in whose wave no thread meets a peer.
  u32 workers;
  // Whether the call is a sum, times `factor`, with no bias.
  bool is_sum;
  float factor;
  bool is_staged;
  // One is prepared while the other runs.
  Round rounds[2];

  DEVICE Step step(u32 index) const { return bit_cast<Step>(program[index]); }

  DEVICE void load(const Schedule& schedule) {
    for (u32 i = thread_index(); i <= schedule.steps + schedule.places + schedule.stages; i += BULK_THREADS) {
      program[i] = global<u64>(schedule.program)[i];
    }
  }

  // Works out the origins, and says whether this thread's are aligned.
  DEVICE bool resolve(const Team& team, const CallArgs& call, const Schedule& schedule) {
    auto tile_offset = [&](u32 stage) INLINE { return (i64(block_index()) - stage * team.blocks) * schedule.tile_bytes; };
    bool is_aligned = true;
    for (u32 i = thread_index(); i < schedule.steps + schedule.places; i += BULK_THREADS) {
      const u64 word = program[i], kind = word & 3;
      if (i < schedule.steps) {
        origins[i] = min(i64(schedule.stride), i64(schedule.end - step(i).chunk * schedule.stride)) - tile_offset(step(i).stage);
      } else if (kind == PLACE_CELL) {
        origins[i] = (word & ~7ull) + block_index() * CELL_COPIES * schedule.slot_bytes;
      } else {
        const u32 stage = u8(word >> 8), chunk = u8(word >> 16), rank = u8(word >> 24);
        const u64 buffer = rank != team.rank ? borrowed[rank][kind - PLACE_INPUT] : kind == PLACE_INPUT ? call.input : call.output;
        origins[i] = buffer + chunk * schedule.stride + tile_offset(stage) + Place::USER;
        is_aligned &= origins[i] % 16 == 0;
      }
    }
    return is_aligned;
  }

  // Works out round `round`, which reads copy `copy` of the cells and writes the next. The peers wait
  // for this, so each word is taken for a step and for a place, which is quicker than asking.
  DEVICE void prepare(const Team& team, const Schedule& schedule, u32 round, u32 copy) {
    Round& next = rounds[round % 2];
    const u64 moved = u64(round) * team.blocks * schedule.tile_bytes;
    const u32 first = max(round + 1, schedule.tiles) - schedule.tiles, end = min(round + 1, schedule.stages);
    const u32 middle = round == last_round(schedule) ? end : min(end, schedule.stages - 1);
    NO_UNROLL for (u32 i = thread_index(); i <= schedule.steps + schedule.places + schedule.stages; i += BULK_THREADS) {
      const u32 word = program[i], is_target = !(word & 4);
      next.bytes[i] = max(min(i64(origins[i] - moved), i64(schedule.tile_bytes)), 0ll);
      next.places[i] = {origins[i] + ((word & 3) == PLACE_CELL ? (copy + is_target) % CELL_COPIES * schedule.slot_bytes : moved)};
      // The last words are the stages' first steps.
      const u32 stage = i - schedule.steps - schedule.places;
      if (stage == first) next.bounds[0] = word;
      if (stage == middle) next.bounds[1] = word;
      if (stage == end) next.bounds[2] = word;
    }
  }
};

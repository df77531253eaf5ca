// The kernel for plans with links, which rccl-plan's plan.rs describes.
//
// A block is a lane, as in plan.h, with FIFOs of its own. Its first threads each keep one door of
// the round's page, and its last ones each meet one rank of the team.
//
// Programs are in host memory, so that a call can add one without waiting for the device.
#pragma once
#include "fifo.h"
#include "greeting.h"
#include "wire.h"

// Reads a record of a program, which the host may have written since this cache line was last seen.
template <class Record> DEVICE Record fetch(u64 records, u32 index) {
  struct {
    Pair at[sizeof(Record) / sizeof(Pair)];
  } pairs;
  UNROLL for (u32 i = 0; i < sizeof(Record) / sizeof(Pair); i++) {
    pairs.at[i] = load_pair_relaxed(records + index * sizeof(Record) + i * sizeof(Pair));
  }
  return bit_cast<Record>(pairs);
}

DEVICE Door fetch_door(const Page& page) {
  const bool has_door = thread_index() < page.door_count;
  return has_door ? fetch<Door>(page.doors, block_index() * page.door_count + thread_index()) : Door{};
}

// A page of a program as one lane sees it in one round.
struct LinkedRound {
  LinkedStep steps[MAX_PROGRAM_WORDS];
  LinkedPlace names[MAX_PROGRAM_WORDS];
  // By step: the length of its tile, as elements.
  u32 bytes[MAX_PROGRAM_WORDS];
  Place places[MAX_PROGRAM_WORDS];
  // By place: the scalar of the rank whose input it holds.
  u64 factors[MAX_PROGRAM_WORDS];
  // By door: the payload of its message.
  u64 payloads[BULK_THREADS];
  // By door, and from the end by seat: the bits of that rank's scalar.
  u64 scalars[BULK_THREADS];

  DEVICE void load(const Page& page) {
    for (u32 i = thread_index(); i < page.place_count; i += BULK_THREADS) {
      names[i] = fetch<LinkedPlace>(page.places, i);
      if (i < page.step_count) steps[i] = fetch<LinkedStep>(page.steps, i);
    }
  }

  static DEVICE u64 tile_offset(const LinkedArgs& args, LinkedStep step, u32 round) {
    return (u64((round - step.stage) / args.interval) * args.team.blocks + block_index()) * args.tile_bytes;
  }

  // A thread measures the steps that it has loaded, so no barrier lies between the two.
  DEVICE void measure(const LinkedArgs& args, const Page& page, u32 round) {
    for (u32 i = thread_index(); i < page.step_count; i += BULK_THREADS) {
      const LinkedStep step = steps[i];
      const i64 left = min(i64(args.stride), i64(args.end - step.chunk * args.stride)) - tile_offset(args, step, round);
      bytes[i] = step.stage > round ? 0 : max(min(left, i64(args.tile_bytes)), 0ll);
    }
  }

  // The room in a message for the tile at place `last` and for all before it.
  DEVICE u32 message_bytes(const LinkedArgs& args, u32 last) const {
    u32 total = 0;
    NO_UNROLL for (u32 i = last; i != NO_PLACE; i = names[i].previous) {
      total += ((bytes[names[i].step] << (names[i].is_wire & args.widening)) + LINE_BYTES - 1) / LINE_BYTES * LINE_BYTES;
    }
    return total;
  }

  // Works out every address and factor, after `barriers` in all.
  DEVICE void resolve(const LinkedArgs& args, const Page& page, u32 round, u64 barriers) {
    for (u32 i = thread_index(); i < page.place_count; i += BULK_THREADS) {
      const LinkedPlace name = names[i];
      if (!bytes[name.step]) continue;
      if (name.kind == PLACE_LINK) {
        places[i] = {payloads[name.index] + message_bytes(args, name.previous)};
      } else if (name.kind == PLACE_CELL) {
        const u32 slot = block_index() * LINKED_CELL_COPIES + (barriers + name.is_source) % LINKED_CELL_COPIES;
        places[i] = {state_of(args.team)->scratch[name.seat] + args.cells + slot * args.slot_bytes + name.index * args.cell_bytes};
      } else {
        const u64 buffer = name.kind == PLACE_INPUT ? args.call.input : args.call.output;
        places[i] = {(buffer + name.index * args.stride + tile_offset(args, steps[name.step], round)) | Place::USER};
      }
      factors[i] = scalars[name.kind == PLACE_LINK ? name.index : BULK_THREADS - 1 - name.origin];
    }
  }

  DEVICE void run(const LinkedArgs& args, const Page& page) const {
    deal_pieces(crew_index(), CREWS, page.step_count, args.tile_bytes, [&](u32 task, u32 offset) INLINE {
      if (offset >= bytes[task]) return;
      const LinkedStep step = steps[task];
      const Place* own = &places[step.first_place];
      const u32 piece = min(bytes[task] - offset, PIECE_BYTES);
      if (step.op != OP_COPY || (step.output && args.call.bias)) fold_piece(args, step, own, &factors[step.first_place], offset, piece);
      else copy_piece(own, step.targets, offset, piece);
    });
  }
};

// Whether the message that has come is the one expected. If not, the wait goes on until the
// communicator has stopped: a thread that left the loop would stand still for the rest of its wave.
DEVICE bool accepts(const Job& job, FifoEnd& end, u32 bytes, u64& scalar) {
  const Label label = end.label();
  const bool is_same_call = label.signature.x == job.signature.x && label.signature.y == job.signature.y;
  scalar = label.scalar;
  if (!unlikely(label.sequence != job.sequence || !is_same_call || label.bytes != bytes)) return true;
  if (label.sequence == job.sequence && !is_same_call) job.stop(FAULT_MISMATCH, end.peer(), job.signature, label.signature);
  end.refuse();
  return false;
}

DEVICE void run_linked_plan(const LinkedArgs& args) {
  SHARED LinkedRound work;
  const Team& team = args.team;
  const Greeter greeter(team);
  const u32 lane = block_index();

  await_previous_kernel();
  const Counters counters = read_counters(team);
  u64 barriers = load_relaxed(FIELD(State, team.state, barriers[lane]));
  // A graph may outlive the program and the FIFOs.
  if (!barrier_all(!is_stopped(team))) return;
  write_counters(team, {counters.calls + 1, counters.slots});
  const Job job = {team, counters.calls, signature_of(args.call)};
  const u64 flags_here = FIELD(ScratchHeader, team.scratch, flags[lane][greeter.peer]);
  const u64 flags_there = FIELD(ScratchHeader, greeter.peer_scratch, flags[lane][team.rank]);

  const u64 scalar = args.scalar_address ? load_word(args.scalar_address, args.element_bytes) : args.scalar;
  if (lane == 0) greeter.greet(job);
  if (greeter.has_peer) store_relaxed(FIELD(LaneFlags, flags_there, scalars[barriers % 2]), scalar);
  if (greeter.peer == team.rank) work.scalars[thread_index()] = scalar;

  Page page;
  FifoEnd end;
  for (u32 round = 0; round < args.rounds; round++) {
    if (round == 0 || args.interval > 1) {
      page = fetch<Page>(args.pages, round % args.interval);
      end.door = fetch_door(page);
      work.load(page);
    }
    work.measure(args, page, round);
    barrier();

    const u32 bytes = end.door.control ? work.message_bytes(args, end.door.last_place) : 0;
    const bool has_message = bytes || (end.door.leads && round + end.door.sends == args.greeting_round + 1);
    bool ok = true;
    if (has_message) {
      ok = end.await(job, [&]() INLINE { return end.is_ready() && (end.door.sends || accepts(job, end, bytes, work.scalars[thread_index()])); });
      work.payloads[thread_index()] = end.payload();
    } else if (greeter.has_peer && round > 0) {
      if (round == 1 && lane == 0) ok = greeter.check(job);
      ok = ok && await(job, greeter.peer, [&]() INLINE { return poll(FIELD(LaneFlags, flags_here, round)) >= barriers; });
      acquire();
      if (round == 1) work.scalars[thread_index()] = load_relaxed(FIELD(LaneFlags, flags_here, scalars[(barriers - 1) % 2]));
    }
    if (!barrier_all(ok)) return;

    work.resolve(args, page, round, barriers);
    barrier();
    work.run(args, page);
    release_barrier();

    if (has_message && end.door.sends) end.post({job.sequence, job.signature, scalar, bytes});
    else if (has_message) end.free();
    if (round + 1 == args.rounds) break;
    barriers++;
    if (greeter.has_peer) publish(FIELD(LaneFlags, flags_there, round), barriers);
  }
  if (thread_index() == 0) state_of(team)->barriers[lane] = barriers;

  // A process may end as soon as its stream has, so nothing is left with the proxy.
  for (u32 index = 0; index < args.interval; index++) {
    if (args.interval > 1) {
      barrier();
      end.door = fetch_door(fetch<Page>(args.pages, index));
    }
    if (end.door.sends) end.await(job, [&]() INLINE { return end.is_drained(); });
  }
}

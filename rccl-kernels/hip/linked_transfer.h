// Sends and receives with other teams. The first blocks of a launch serve the team, as in
// transfer.h, and the rest share out the strands, so that a whole group progresses together.
//
// A thread serves one way of a strand. In a turn it moves at most a slot, which the whole block
// copies. Its cursor is in the table, so a block can take any number of strands, a batch at a time.
#pragma once
#include "fifo.h"
#include "transfer.h"

// What one way of a strand does in one turn.
struct WayTurn {
  Way& way;
  const Parcel* parcels;
  FifoEnd end = {way.door};
  Parcel parcel = {};
  Move move = {};
  bool moves = false;

  // A sender has one more thing to do than it has parcels: to wait until they have left.
  DEVICE bool is_done() const { return way.next == way.end + end.door.sends; }

  // Finds the move, if one can be made now. `sender` is the strand's first way.
  DEVICE bool plan(const Job& job, const Way& sender) {
    if (way.next == way.end) {
      if (!end.is_drained()) return end.goes_on(job, way.polls);
      end.end_wait(way.polls);
      return moves = true;
    }
    parcel = parcels[way.next];
    const u32 bytes = min(parcel.bytes - way.moved, u64(TRANSFER_SLOT_BYTES));
    if (!end.is_ready() || !(end.door.sends || accepts(job))) return end.goes_on(job, way.polls);
    end.end_wait(way.polls);
    // A receive in place must not overtake its send.
    if (sender.next + 1 < parcel.after || (sender.next + 1 == parcel.after && sender.moved <= way.moved)) return true;
    const Place buffer = {(parcel.address + way.moved) | Place::USER}, slot = {end.payload()};
    move = {{end.door.sends ? buffer : slot, end.door.sends ? slot : buffer}, bytes};
    return moves = true;
  }

  // After the copying.
  DEVICE void finish() {
    if (way.next < way.end) {
      if (end.door.sends) end.post({0, Pair{parcel.whole_bytes, 0}, 0, move.bytes});
      else end.free();
    }
    way.moved += move.bytes;
    if (way.moved == parcel.bytes) way.next++, way.moved = 0;
  }

private:
  // Only the first lane has a share of every message, so the others may compare the wrong two.
  DEVICE bool accepts(const Job& job) {
    const u64 sent = end.label().signature.x;
    if (!unlikely(sent != parcel.whole_bytes)) return true;
    if (end.door.leads) job.stop(FAULT_LENGTH, end.peer(), Pair{parcel.whole_bytes, 0}, Pair{sent, 0});
    return false;
  }
};

// This block is the `block`-th of `blocks`.
DEVICE void run_strands(const LinkedTransferArgs& args, u32 block, u32 blocks) {
  SHARED u64 inline_table[INLINE_WORDS];
  SHARED Move moves[BULK_THREADS];
  SHARED u32 move_count, longest_move;
  const Team& team = args.near.team;

  for (u32 i = thread_index(); i < args.near.inline_words; i += BULK_THREADS) inline_table[i] = args.near.words[i];
  await_previous_kernel();
  // A graph may outlive the FIFOs.
  if (!barrier_all(!is_stopped(team))) return;
  const Job job = {team, read_counters(team).calls, {}};
  Way* ways = (Way*)((args.near.table ? (u64*)args.near.table : inline_table) + args.first_word);
  const Parcel* parcels = (const Parcel*)(ways + 2 * args.strands);

  for (bool done = false; !barrier_all(done);) {
    done = true;
    for (u32 first = block; first < args.strands; first += BULK_THREADS / 2 * blocks) {
      if (thread_index() == 0) move_count = longest_move = 0;
      barrier();
      const u32 strand = first + thread_index() / 2 * blocks;
      Way* own = ways + 2 * min(strand, args.strands - 1);
      WayTurn turn = {own[thread_index() % 2], parcels};
      bool ok = true;
      if (strand < args.strands && !turn.is_done()) ok = turn.plan(job, own[0]);
      if (turn.move.bytes) {
        moves[__scoped_atomic_fetch_add(&move_count, 1, __ATOMIC_RELAXED, __MEMORY_SCOPE_WRKGRP)] = turn.move;
        __scoped_atomic_fetch_max(&longest_move, turn.move.bytes, __ATOMIC_RELAXED, __MEMORY_SCOPE_WRKGRP);
      }
      if (!barrier_all(ok)) return;

      copy_moves(moves, move_count, longest_move);
      release_barrier();
      if (turn.moves) turn.finish();
      done = done && (strand >= args.strands || turn.is_done());
    }
  }
}

DEVICE void run_linked_transfers(const LinkedTransferArgs& args) {
  if (block_index() < args.near_blocks) run_transfers(args.near);
  else run_strands(args, block_index() - args.near_blocks, args.near.team.blocks - args.near_blocks);
}

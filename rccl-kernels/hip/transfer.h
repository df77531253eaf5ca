// Sends and receives. Each ordered pair of ranks has a ring of bytes for each lane, in the
// receiver's scratch memory. A message is split between lanes by its length alone, and each share
// travels as one line that holds that length, then the data, padded to whole lines.
//
// A block has one thread for each queue of the group. In a turn, every queue that can move says
// how far, and the whole block does the copying, so no queue ever holds up another.
#pragma once
#include "copy.h"
#include "wait.h"

constexpr u32 MAX_QUEUES = 2 * MAX_RANKS;

// How far a queue has come on this lane.
struct Cursor {
  u32 message;
  u64 moved;
};

struct Move {
  Place from, to;
  u32 bytes;
};

// The part of a message that this lane carries.
struct Share {
  u64 start, bytes;

  DEVICE Share(u64 length, u32 lanes) {
    u64 most = max(((length + lanes - 1) / lanes + LINE_BYTES - 1) / LINE_BYTES * LINE_BYTES, u64(MIN_SHARE_BYTES));
    start = block_index() * most;
    bytes = start < length ? min(most, length - start) : 0;
  }

  // Lane 0 carries even an empty message, so that it is matched.
  DEVICE bool travels() const { return bytes || block_index() == 0; }
  DEVICE u64 in_ring() const { return LINE_BYTES + (bytes + LINE_BYTES - 1) / LINE_BYTES * LINE_BYTES; }
};

DEVICE void run_transfers(const TransferArgs& args) {
  SHARED u64 inline_table[INLINE_WORDS];
  SHARED Cursor sent_to[MAX_RANKS];
  SHARED Move moves[MAX_QUEUES];
  SHARED u32 move_count, longest_move;
  const Team& team = args.team;
  const u32 lane = block_index();

  for (u32 i = thread_index(); i < INLINE_WORDS; i += team.threads) inline_table[i] = args.words[i];
  if (thread_index() == 0) move_count = longest_move = 0;
  barrier();
  await_previous_kernel();
  bool ok = !is_stopped(team);
  const u64* table = args.table ? (const u64*)args.table : inline_table;
  const Queue queue = bit_cast<Queue>(thread_index() < args.queues ? table[thread_index()] : 0);
  const Message* messages = (const Message*)(table + args.queues) + queue.first;
  const bool sends = queue.kind == QUEUE_SEND, copies = queue.kind == QUEUE_COPY;

  // `position` counts the bytes that this end has moved through the ring, and may go up to `limit`.
  GLOBAL Link* link = &state_of(team)->links[lane][queue.peer];
  u64 position = 0, limit = 0, peer_scratch = 0;
  if (queue.count && !copies) {
    position = sends ? link->sent : link->received;
    limit = sends ? link->acknowledged + args.ring_bytes : position;
    peer_scratch = state_of(team)->scratch[queue.peer];
  }
  auto ring = [&]() INLINE {
    u32 sender = sends ? team.rank : queue.peer, receiver = sends ? queue.peer : team.rank;
    u32 index = (sender - (sender > receiver)) * args.lanes + lane;
    return (sends ? peer_scratch : team.scratch) + args.area + index * args.ring_bytes;
  };

  Cursor cursor = {};
  Wait wait;
  for (;;) {
    while (cursor.message < queue.count && !Share(messages[cursor.message].bytes, args.lanes).travels()) cursor.message++;
    const bool done = cursor.message == queue.count;
    if (queue.count && sends) sent_to[queue.peer] = cursor;
    if (barrier_all(done)) break;

    u32 step = 0;
    u64 length = 0, announced = 0;
    if (!done && ok) {
      const Message message = messages[cursor.message];
      const Share share(message.bytes, args.lanes);
      u32 in_ring = position & (args.ring_bytes - 1);
      step = min(share.in_ring() - cursor.moved, u64(min(args.ring_bytes / 2, args.ring_bytes - in_ring)));
      if (!copies && position + step > limit) {
        u64 flags = FIELD(ScratchHeader, team.scratch, flags[lane][queue.peer]);
        u64 seen = poll(sends ? FIELD(LaneFlags, flags, received) : FIELD(LaneFlags, flags, sent));
        limit = sends ? seen + args.ring_bytes : seen;
        // A sender waits for room rather than send crumbs.
        if (position + step > limit) step = sends ? 0 : limit - position;
        if (step) acquire();
      }
      // A receive in place must not overtake its send.
      if (queue.kind == QUEUE_RECEIVE && message.from && sent_to[queue.peer].message <= cursor.message) {
        Cursor sent = sent_to[queue.peer];
        step = sent.message < cursor.message ? 0 : min(u64(step), sent.moved - cursor.moved);
      }

      if (step) {
        wait.end(team, queue.peer);
        u64 line = ring() + in_ring;
        u32 header = cursor.moved ? 0 : LINE_BYTES;
        if (header && !copies) {
          length = announced = message.bytes;
          if (sends) store_relaxed(line, length);
          else announced = load_relaxed(line);
        }
        u64 offset = cursor.moved + header - LINE_BYTES;
        Place from = {(message.from + share.start + offset) | Place::USER}, to = {(message.to + share.start + offset) | Place::USER};
        if (!copies) (sends ? to : from) = {line + header};
        u32 bytes = min(u64(step - header), share.bytes - offset);
        moves[__scoped_atomic_fetch_add(&move_count, 1, __ATOMIC_RELAXED, __MEMORY_SCOPE_WRKGRP)] = {from, to, bytes};
        __scoped_atomic_fetch_max(&longest_move, bytes, __ATOMIC_RELAXED, __MEMORY_SCOPE_WRKGRP);
        cursor.moved += step;
        if (cursor.moved == share.in_ring()) cursor = {cursor.message + 1, 0};
      } else {
        ok = wait.goes_on(team, queue.peer, nullptr);
      }
    }
    if (!barrier_all(ok)) return;
    if (move_count == 0) continue;

    deal_pieces(team.threads, move_count, longest_move, [&](u32 task, u32 offset) INLINE {
      const Move& move = moves[task];
      if (offset < move.bytes) copy_piece(move.from, &move.to, 1, offset, min(move.bytes - offset, PIECE_BYTES));
    });
    release_barrier();
    if (thread_index() == 0) move_count = longest_move = 0;
    if (unlikely(announced != length)) {
      stop(team, FAULT_LENGTH, queue.peer, Pair{length, 0}, Pair{announced, 0});
      ok = false;
    } else if (step && !copies) {
      position += step;
      u64 flags = FIELD(ScratchHeader, peer_scratch, flags[lane][team.rank]);
      publish(sends ? FIELD(LaneFlags, flags, sent) : FIELD(LaneFlags, flags, received), position);
    }
  }

  if (queue.count && sends) link->sent = position, link->acknowledged = limit - args.ring_bytes;
  if (queue.kind == QUEUE_RECEIVE) link->received = position;
}

// Sends and receives. Each ordered pair of ranks has a ring of bytes for each lane, in the
// receiver's scratch memory. A message is split between lanes by its length alone, and each share
// travels as one line that holds that length, then the data, padded to whole lines. If the sender
// lends its buffer, the line has that address too and no data follows: the receiver reads it there.
//
// A block has one thread for each queue of the group. In a turn, every queue that can move says
// how far, and the whole block does the copying, so no queue ever holds up another.
#pragma once
#include "copy.h"
#include "wait.h"

constexpr u32 MAX_QUEUES = 2 * MAX_RANKS;
// Of a lent message, before the other queues get their next turn.
constexpr u32 LONGEST_STEP = 4 << 20;

// How far a queue has come on this lane.
struct Cursor {
  u32 message;
  u64 moved;
};

struct Move {
  // From the first to the second.
  Place places[2];
  u32 bytes;
};

// The whole block copies `count` moves, of which the longest has `longest` bytes.
DEVICE void copy_moves(const Move* moves, u32 count, u32 longest) {
  deal_pieces(crew_index(), CREWS, count, longest, [&](u32 task, u32 offset) INLINE {
    const Move& move = moves[task];
    if (offset < move.bytes) copy_piece(move.places, 1, offset, min(move.bytes - offset, PIECE_BYTES));
  });
}

// The part of a message that this lane carries.
struct Share {
  u64 start, bytes;

  // No subtraction here needs a guard: clang 22 drops the one in `a < b ? min(c, b - a) : 0`.
  DEVICE Share(const Message& message)
      : start(min(block_index() * message.share, message.bytes)), bytes(min(message.share, message.bytes - start)) {}

  // Lane 0 carries even an empty message, so that it is matched.
  DEVICE bool travels() const { return bytes || block_index() == 0; }
  DEVICE u64 in_ring() const { return LINE_BYTES + (bytes + LINE_BYTES - 1) / LINE_BYTES * LINE_BYTES; }
};

// One queue's end of its ring on this lane.
struct End {
  const TransferArgs& args;
  const Queue queue;
  const bool sends = queue.kind == QUEUE_SEND, copies = queue.kind == QUEUE_COPY;
  // The bytes that it has moved through the ring, and how far that may go.
  u64 position = 0, limit = 0;
  u64 peer_scratch = 0;
  Cursor cursor = {};
  // Where the receiver finds the present message, if that is lent.
  u64 lent = 0;
  // The length that the present message's first line has, once that has come.
  u64 announced = 0;

  DEVICE GLOBAL Link* link() const { return &state_of(args.team)->links[block_index()][queue.peer]; }

  DEVICE void open() {
    if (!queue.count || copies) return;
    position = sends ? link()->sent : link()->received;
    limit = sends ? link()->acknowledged + args.ring_bytes : position;
    peer_scratch = state_of(args.team)->scratch[queue.peer];
  }

  DEVICE void close() const {
    if (queue.count && sends) link()->sent = position, link()->acknowledged = limit - args.ring_bytes;
    if (queue.kind == QUEUE_RECEIVE) link()->received = position;
  }

  // The user may free its buffer now, so a receiver that comes late must not find it on offer.
  DEVICE void give_up() {
    if (!queue.count || !sends || !lent || !cursor.moved) return;
    position -= LINE_BYTES;
    store_relaxed(line() + sizeof(u64), 0);
  }

  DEVICE u64 line() const {
    u32 sender = sends ? args.team.rank : queue.peer, receiver = sends ? queue.peer : args.team.rank;
    u32 index = (sender - (sender > receiver)) * args.lanes + block_index();
    return (sends ? peer_scratch : args.team.scratch) + args.area + index * args.ring_bytes + (position & (args.ring_bytes - 1));
  }

  // How many of `wanted` bytes the peer allows: room for a sender, data for a receiver.
  DEVICE u32 allowed(u32 wanted) {
    if (position + wanted > limit) {
      u64 flags = FIELD(ScratchHeader, args.team.scratch, flags[block_index()][queue.peer]);
      u64 seen = poll(sends ? FIELD(LaneFlags, flags, received) : FIELD(LaneFlags, flags, sent)) + (sends ? args.ring_bytes : 0);
      if (seen != limit) acquire();
      limit = seen;
    }
    return min(u64(wanted), limit - position);
  }

  // How far the cursor can move in `message` now.
  DEVICE u32 next_step(const Message& message, const Share& share) {
    const u32 rest = min(share.in_ring() - cursor.moved, u64(LONGEST_STEP));
    const u32 fits = min(rest, min(args.ring_bytes / 2, args.ring_bytes - u32(position & (args.ring_bytes - 1))));
    if (copies) return fits;
    if (sends) {
      lent = message.to;
      // A loan is over when the ring is empty again. A sender waits for room rather than send crumbs.
      u32 wanted = !lent ? fits : cursor.moved ? args.ring_bytes : LINE_BYTES;
      return allowed(wanted) < wanted ? 0 : lent && cursor.moved ? rest : wanted;
    }
    const u32 come = cursor.moved && lent ? rest : allowed(fits);
    if (come && !cursor.moved) {
      Pair header = load_pair_relaxed(line());
      announced = header.x, lent = header.y;
    }
    return come && lent ? rest : come;
  }

  // Takes a step, and returns what the block has to copy for it.
  DEVICE Move take(const Message& message, const Share& share, u32 step) {
    const u32 header = cursor.moved ? 0 : LINE_BYTES;
    if (header && sends) store_pair_relaxed(line(), Pair{message.bytes, lent});
    const u64 offset = cursor.moved + header - LINE_BYTES, start = share.start + offset;
    Move move = {{{((lent ? lent : message.from) + start) | Place::USER}, {(message.to + start) | Place::USER}}, 0};
    if (!copies && !lent) (sends ? move.places[1] : move.places[0]) = {line() + header};
    if (!(sends && lent)) move.bytes = min(u64(step - header), share.bytes - offset);

    cursor.moved += step;
    const bool is_last = cursor.moved == share.in_ring();
    if (is_last) cursor = {cursor.message + 1, 0};
    position += !lent ? step : sends ? header : is_last * LINE_BYTES;
    return move;
  }

  // After the copying. A receiver frees the ring by quarters, which spares short messages a fence.
  DEVICE void tell_peer(u64 before) const {
    if (copies || position == before || !(sends || lent || (position ^ before) >= args.ring_bytes / 4)) return;
    u64 flags = FIELD(ScratchHeader, peer_scratch, flags[block_index()][args.team.rank]);
    publish(sends ? FIELD(LaneFlags, flags, sent) : FIELD(LaneFlags, flags, received), position);
  }
};

DEVICE void run_transfers(const TransferArgs& args) {
  SHARED u64 inline_table[INLINE_WORDS];
  SHARED Cursor sent_to[MAX_RANKS];
  SHARED Move moves[MAX_QUEUES];
  SHARED u32 move_count, longest_move;
  const Team& team = args.team;

  for (u32 i = thread_index(); i < args.inline_words; i += team.threads) inline_table[i] = args.words[i];
  if (thread_index() == 0) move_count = longest_move = 0;
  barrier();
  await_previous_kernel();
  bool ok = !is_stopped(team);
  const Job job = {team, read_counters(team).calls, {}};
  const u64* table = args.table ? (const u64*)args.table : inline_table;
  const Queue queue = bit_cast<Queue>(thread_index() < args.queues ? table[thread_index()] : 0);
  const Message* messages = (const Message*)(table + args.queues) + queue.first;
  End end = {args, queue};
  end.open();

  for (Wait wait;;) {
    Cursor& cursor = end.cursor;
    while (cursor.message < queue.count && !Share(messages[cursor.message]).travels()) cursor.message++;
    const bool done = cursor.message == queue.count;
    if (queue.count && end.sends) sent_to[queue.peer] = cursor;
    if (barrier_all(done)) break;

    const u64 before = end.position;
    if (!done && ok) {
      const Message message = messages[cursor.message];
      const Share share(message);
      u32 step = end.next_step(message, share);
      const bool receives = step && queue.kind == QUEUE_RECEIVE;
      // A receive in place must not overtake its send.
      if (receives && message.from && sent_to[queue.peer].message <= cursor.message) {
        Cursor sent = sent_to[queue.peer];
        step = sent.message < cursor.message ? 0 : min(u64(step), sent.moved - cursor.moved);
      }
      if (unlikely(receives && end.announced != message.bytes)) {
        job.stop(FAULT_LENGTH, queue.peer, Pair{message.bytes, 0}, Pair{end.announced, 0});
        ok = false;
      } else if (step) {
        wait.end(job, queue.peer);
        const Move move = end.take(message, share, step);
        if (move.bytes) moves[__scoped_atomic_fetch_add(&move_count, 1, __ATOMIC_RELAXED, __MEMORY_SCOPE_WRKGRP)] = move;
        __scoped_atomic_fetch_max(&longest_move, move.bytes, __ATOMIC_RELAXED, __MEMORY_SCOPE_WRKGRP);
      } else {
        ok = wait.goes_on(job, queue.peer);
      }
    }
    const bool is_last_turn = barrier_all(ok && cursor.message == queue.count);
    // No sooner, since the next kernel would hold compute units while it waits.
    if (is_last_turn) admit_next_kernel();
    else if (!barrier_all(ok)) return end.give_up();
    // A loan has nothing to copy, and its receiver need not wait while this block copies for others.
    const bool lends = end.sends && end.lent;
    if (lends) end.tell_peer(before);
    if (move_count) {
      copy_moves(moves, move_count, longest_move);
      release_barrier();
      if (thread_index() == 0) move_count = longest_move = 0;
    }
    if (!lends) end.tell_peer(before);
    if (is_last_turn) break;
  }
  end.close();
}

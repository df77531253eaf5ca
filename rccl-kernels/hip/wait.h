// Waiting for a peer in a way that can always end.
#pragma once
#include "layout.h"

DEVICE GLOBAL State* state_of(const Team& team) { return global<State>(team.state); }

// Final, so that kernels queued behind a failure touch no peer and leave at once.
DEVICE bool is_stopped(const Team& team) { return load_relaxed(FIELD(State, team.state, stopped)); }

DEVICE Counters read_counters(const Team& team) {
  return bit_cast<Counters>(load_pair_relaxed(FIELD(State, team.state, counters[block_index()])));
}

// After a barrier. A block writes its own copy and its share of those that no block reads now.
DEVICE void write_counters(const Team& team, Counters counters) {
  u32 copy = block_index() + thread_index() * team.blocks;
  if (copy < MAX_LANES) store_pair_relaxed(FIELD(State, team.state, counters[copy]), bit_cast<Pair>(counters));
}

// What a block is doing, as the host is told if that stalls or fails.
struct Job {
  const Team& team;
  // The number of its collective, or for sends and receives that of the next.
  u64 sequence;
  // Zeros for sends and receives.
  Pair signature;

  // Stops the communicator. The first thread to do so says why.
  DEVICE void stop(FaultKind kind, u32 peer, Pair ours = {}, Pair theirs = {}) const {
    if (__scoped_atomic_exchange_n(&state_of(team)->stopped, 1, __ATOMIC_RELAXED, __MEMORY_SCOPE_DEVICE)) return;
    store_relaxed(FIELD(Status, team.status, fault_peer), peer);
    store_relaxed(FIELD(Status, team.status, fault_sequence), sequence);
    UNROLL for (u32 i = 0; i < 2; i++) {
      store_relaxed(FIELD(Status, team.status, ours[i]), ours[i]);
      store_relaxed(FIELD(Status, team.status, theirs[i]), theirs[i]);
    }
    publish(FIELD(Status, team.status, fault), kind);
  }

  // Says that a long wait begins.
  DEVICE void show_stall() const {
    store_relaxed(FIELD(Status, team.status, stalled_sequence), sequence);
    UNROLL for (u32 i = 0; i < 2; i++) store_relaxed(FIELD(Status, team.status, stalled_call[i]), signature[i]);
    store_relaxed(FIELD(Status, team.status, stalls), load_relaxed(FIELD(Status, team.status, stalls)) + 1);
  }
};

// One thread's wait for one peer. The status page is across the bus, so only long waits look at it.
struct Wait {
  static constexpr u32 POLLS_PER_CHECK = 2048;
  u32 polls = 0;
  bool stalled = false;
  bool peer_departed = false;

  // After each failed poll: whether to poll again.
  DEVICE bool goes_on(const Job& job, u32 peer) {
    relax();
    if (!unlikely(++polls % POLLS_PER_CHECK == 0)) return true;
    if (is_stopped(job.team)) return false;
    const u64 status = job.team.status;
    bool aborted = load_relaxed(FIELD(Status, status, abort));
    if (aborted || peer_departed) {
      job.stop(aborted ? FAULT_NONE : FAULT_DEPARTED, peer);
      return false;
    }
    // It stored its last flags before it left, so it gets one more series of polls.
    peer_departed = load_relaxed(FIELD(Status, status, departed)) >> peer & 1;
    if (!stalled) job.show_stall();
    stalled = true;
    store_relaxed(FIELD(Status, status, waiting[peer]), 1);
    return true;
  }

  // After success. A wait that fails stays on record, to show who was missing.
  DEVICE void end(const Job& job, u32 peer) {
    if (unlikely(stalled)) store_relaxed(FIELD(Status, job.team.status, waiting[peer]), 0);
    *this = {};
  }
};

// Polls until `arrived()`. False if the communicator stopped first.
template <class Arrived> DEVICE bool await(const Job& job, u32 peer, Arrived arrived) {
  Wait wait;
  while (!arrived()) {
    if (!wait.goes_on(job, peer)) return false;
  }
  wait.end(job, peer);
  return true;
}

// Waiting for a peer in a way that can always end, and checking that it makes the same call.
#pragma once
#include "layout.h"

DEVICE GLOBAL State* state_of(const Team& team) { return global<State>(team.state); }

// Final, so that kernels queued behind a failure touch no peer and leave at once.
DEVICE bool is_stopped(const Team& team) { return load_relaxed(FIELD(State, team.state, stopped)); }

// Stops the communicator. The first thread to do so tells the host why.
DEVICE void stop(const Team& team, FaultKind kind, u32 peer, Pair ours = {}, Pair theirs = {}) {
  if (__scoped_atomic_exchange_n(&state_of(team)->stopped, 1, __ATOMIC_RELAXED, __MEMORY_SCOPE_DEVICE)) return;
  store_relaxed(FIELD(Status, team.status, fault_peer), peer);
  store_relaxed(FIELD(Status, team.status, fault_sequence), load_relaxed(FIELD(State, team.state, sequence)) - 1);
  UNROLL for (u32 i = 0; i < 2; i++) {
    store_relaxed(FIELD(Status, team.status, ours[i]), ours[i]);
    store_relaxed(FIELD(Status, team.status, theirs[i]), theirs[i]);
  }
  publish(FIELD(Status, team.status, fault), kind);
}

// One thread's wait for one peer. The status page is across the bus, so only long waits look at it.
struct Wait {
  static constexpr u32 POLLS_PER_CHECK = 2048;
  u32 polls = 0;
  bool stalled = false;
  bool peer_departed = false;

  // After each failed poll: whether to poll again. `call` is null for a send or receive.
  DEVICE bool goes_on(const Team& team, u32 peer, const CallArgs* call) {
    relax();
    if (!unlikely(++polls % POLLS_PER_CHECK == 0)) return true;
    if (is_stopped(team)) return false;
    bool aborted = load_relaxed(FIELD(Status, team.status, abort));
    if (aborted || peer_departed) {
      stop(team, aborted ? FAULT_NONE : FAULT_DEPARTED, peer);
      return false;
    }
    // It stored its last flags before it left, so it gets one more series of polls.
    peer_departed = load_relaxed(FIELD(Status, team.status, departed)) >> peer & 1;
    if (!stalled) {
      u64 begun = load_relaxed(FIELD(State, team.state, sequence)), stalls = FIELD(Status, team.status, stalls);
      store_relaxed(FIELD(Status, team.status, stalled_sequence), call ? begun - 1 : begun);
      store_relaxed(FIELD(Status, team.status, stalled_call[0]), call ? call->signature[0] : 0);
      store_relaxed(FIELD(Status, team.status, stalled_call[1]), call ? call->signature[1] : 0);
      store_relaxed(stalls, load_relaxed(stalls) + 1);
    }
    stalled = true;
    store_relaxed(FIELD(Status, team.status, waiting[peer]), 1);
    return true;
  }

  // After success. A wait that fails stays on record, to show who was missing.
  DEVICE void end(const Team& team, u32 peer) {
    if (unlikely(stalled)) store_relaxed(FIELD(Status, team.status, waiting[peer]), 0);
    *this = {};
  }
};

// Polls until `arrived()`. False if the communicator stopped first.
template <class Arrived> DEVICE bool await(const Team& team, const CallArgs& call, u32 peer, Arrived arrived) {
  Wait wait;
  while (!arrived()) {
    if (!wait.goes_on(team, peer, &call)) return false;
  }
  wait.end(team, peer);
  return true;
}

// Every collective, whatever its kernel, shows its signature to every peer at one fixed place and
// checks theirs. A peer's greeting also proves that it has left the call before, so two copies of
// anything that a call writes are enough.
//
// The last threads of block 0 do this, one for each peer.
struct Greeting {
  u32 peer;
  bool is_greeter;
  u64 sequence = 0, peer_scratch = 0;

  DEVICE Greeting(const Team& team)
      : peer(team.threads - 1 - thread_index()), is_greeter(block_index() == 0 && peer < team.ranks) {
    if (!is_greeter) return;
    sequence = load_relaxed(FIELD(State, team.state, sequence));
    peer_scratch = state_of(team)->scratch[peer];
  }

  DEVICE void send(const Team& team, const CallArgs& call) const {
    if (is_greeter && peer != team.rank) store_pair_relaxed(slot(peer_scratch, team.rank), tagged(call));
  }

  // A barrier lies between the constructor and this.
  DEVICE void count(const Team& team) const {
    if (is_greeter && peer == team.rank) store_relaxed(FIELD(State, team.state, sequence), sequence + 1);
  }

  DEVICE bool check(const Team& team, const CallArgs& call) const {
    if (!is_greeter || peer == team.rank) return true;
    Pair ours = tagged(call), theirs;
    bool arrived = await(team, call, peer, [&]() INLINE {
      theirs = load_pair_relaxed(slot(team.scratch, peer));
      return ((theirs.x ^ ours.x) | (theirs.y ^ ours.y)) >> SIGNATURE_BITS == 0;
    });
    bool same = theirs.x == ours.x && theirs.y == ours.y;
    if (unlikely(arrived && !same)) stop(team, FAULT_MISMATCH, peer, ours, theirs);
    return same;
  }

  DEVICE u64 slot(u64 scratch, u32 sender) const {
    return FIELD(ScratchHeader, scratch, mailboxes[sender].greetings[sequence % 2]);
  }

  // The top bit tells a greeting from fresh memory.
  DEVICE Pair tagged(const CallArgs& call) const {
    u64 tag = sequence << SIGNATURE_BITS | 1ull << 63;
    return {call.signature[0] | tag, call.signature[1] | tag};
  }
};

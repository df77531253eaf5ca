// Every collective, whatever its kernel, shows its signature to every peer at one fixed place and
// checks theirs. A peer's greeting also proves that it has left the launch before, so room for two
// launches is enough for anything that a call writes.
//
// The last threads of a block do this, one for each peer.
#pragma once
#include "wait.h"

DEVICE Pair signature_of(const CallArgs& call) { return {call.signature[0], call.signature[1]}; }

struct Greeter {
  u32 peer;
  bool has_peer;
  u64 peer_scratch;

  DEVICE Greeter(const Team& team)
      : peer(team.threads - 1 - thread_index()),
        has_peer(peer < team.ranks && peer != team.rank),
        peer_scratch(has_peer ? state_of(team)->scratch[peer] : 0) {}

  // Both halves are always written, so that an old tag never lasts until it is right again.
  DEVICE void greet(const Job& job) const {
    if (!has_peer) return;
    store_pair_relaxed(FIELD(Greeting, outgoing(job), signature), job.signature | tag(job));
    store_pair_relaxed(FIELD(Greeting, outgoing(job), buffers), Pair{} | tag(job));
  }

  // The same, and hands over this rank's buffers with all that earlier kernels wrote to them.
  DEVICE void lend(const Job& job, Pair buffers, u64 read_only) const {
    if (!has_peer) return;
    publish(FIELD(Greeting, outgoing(job), signature[0]), job.signature.x | read_only | tag(job));
    store_relaxed(FIELD(Greeting, outgoing(job), signature[1]), job.signature.y | tag(job));
    store_pair_relaxed(FIELD(Greeting, outgoing(job), buffers), buffers | tag(job));
  }

  DEVICE bool check(const Job& job) const {
    if (!has_peer) return true;
    Pair theirs;
    bool arrived = await(job, peer, [&]() INLINE {
      theirs = load_pair_relaxed(FIELD(Greeting, incoming(job), signature)) ^ tag(job);
      return is_fresh(theirs);
    });
    return arrived && agrees(job, theirs);
  }

  // The same, and takes the buffers that the peer lends, which are zeros if it does not.
  DEVICE bool borrow(const Job& job, Pair& buffers, bool& is_writable) const {
    if (!has_peer) return true;
    Pair theirs;
    bool arrived = await(job, peer, [&]() INLINE {
      buffers = load_pair_relaxed(FIELD(Greeting, incoming(job), buffers)) ^ tag(job);
      theirs.y = load_relaxed(FIELD(Greeting, incoming(job), signature[1])) ^ tag(job);
      theirs.x = poll(FIELD(Greeting, incoming(job), signature[0])) ^ tag(job);
      return is_fresh(theirs | buffers);
    });
    acquire();
    is_writable = !(theirs.x & READ_ONLY);
    return arrived && agrees(job, theirs);
  }

private:
  // The top bit tells a greeting from fresh memory.
  static DEVICE u64 tag(const Job& job) { return job.sequence << SIGNATURE_BITS | 1ull << 63; }
  static DEVICE bool is_fresh(Pair untagged) { return (untagged.x | untagged.y) >> SIGNATURE_BITS == 0; }

  static DEVICE u64 slot(const Job& job, u64 scratch, u32 sender) {
    return FIELD(ScratchHeader, scratch, mailboxes[sender].greetings[job.sequence % (2 * MAX_LANES)]);
  }
  DEVICE u64 outgoing(const Job& job) const { return slot(job, peer_scratch, job.team.rank); }
  DEVICE u64 incoming(const Job& job) const { return slot(job, job.team.scratch, peer); }

  DEVICE bool agrees(const Job& job, Pair theirs) const {
    theirs.x &= ~READ_ONLY;
    bool same = theirs.x == job.signature.x && theirs.y == job.signature.y;
    if (unlikely(!same)) job.stop(FAULT_MISMATCH, peer, job.signature, theirs);
    return same;
  }
};

// A thread's end of a FIFO, which the proxy mirrors on another node: see rccl-device's fifo.rs.
//
// Both counters are in the FIFO, so nothing is kept between turns. A wait never gives up by itself:
// it shows what it lacks, and the host, which knows the fate of the link and of the peer, ends it.
#pragma once
#include "wait.h"

// What the sender says of a message.
struct Label {
  u64 sequence;
  Pair signature;
  u64 scalar;
  u64 bytes;
};

struct FifoEnd {
  // Each poll crosses the bus.
  static constexpr u32 POLLS_PER_CHECK = 256;

  Door door;
  // The number of the next message to post or to read.
  u64 number = 0;

  // As a fault names the peer.
  DEVICE u32 peer() const { return MAX_RANKS + door.peer; }
  DEVICE u64 payload() const { return door.data + number % FIFO_SLOTS * door.slot_bytes; }

  // Whether the next message has come, or has room.
  DEVICE bool is_ready() { return has_reached(lead()); }
  // For a sender: whether all that it has posted has left.
  DEVICE bool is_drained() { return has_reached(0); }

  DEVICE Label label() const {
    const Pair first = load_pair_relaxed(header()), second = load_pair_relaxed(header() + 16);
    return {first.x, Pair{first.y, second.x}, second.y, load_relaxed(header() + 32)};
  }

  // These two follow a releasing barrier.
  DEVICE void post(const Label& label) const {
    store_pair_relaxed(header(), Pair{label.sequence, label.signature.x});
    store_pair_relaxed(header() + 16, Pair{label.signature.y, label.scalar});
    store_relaxed(header() + 32, label.bytes);
    publish(door.control + FIFO_POSTED, number + 1);
  }
  DEVICE void free() const { publish(door.control + FIFO_FREED, number + 1); }

  // Has the next check tell the host that the message which has come is of no use.
  DEVICE void refuse() { wanted = FIFO_REFUSED; }

  // After each failed poll, which `polls` counts: whether to poll again.
  DEVICE bool goes_on(const Job& job, u32& polls) const {
    relax();
    if (!unlikely(++polls % POLLS_PER_CHECK == 0)) return true;
    if (is_stopped(job.team)) return false;
    if (load_relaxed(FIELD(Status, job.team.status, abort))) {
      job.stop(FAULT_NONE, peer());
      return false;
    }
    if (polls == POLLS_PER_CHECK) job.show_stall();
    polls = POLLS_PER_CHECK;
    store_relaxed(door.control + FIFO_AWAITED, wanted);
    return true;
  }

  // After success. A wait that fails stays on record, to show who was missing.
  DEVICE void end_wait(u32& polls) const {
    if (unlikely(polls >= POLLS_PER_CHECK)) store_relaxed(door.control + FIFO_AWAITED, 0);
    polls = 0;
  }

  // Polls until `arrived()`. False if the communicator stopped first.
  template <class Arrived> DEVICE bool await(const Job& job, Arrived arrived) const {
    u32 polls = 0;
    while (!arrived()) {
      if (!goes_on(job, polls)) return false;
    }
    end_wait(polls);
    return true;
  }

  // What the proxy's counter had to be in the latest poll.
  u64 wanted = 0;

private:
  DEVICE u64 header() const { return door.control + FIFO_HEADERS + number % FIFO_SLOTS * FIFO_HEADER_BYTES; }
  DEVICE i64 lead() const { return door.sends ? 1 - i64(FIFO_SLOTS) : 1; }

  // Whether the proxy's counter is `lead` ahead of ours.
  DEVICE bool has_reached(i64 lead) {
    number = load_relaxed(door.control + (door.sends ? FIFO_POSTED : FIFO_FREED));
    wanted = number + lead;
    const bool reached = i64(poll(door.control + (door.sends ? FIFO_FREED : FIFO_POSTED)) - wanted) >= 0;
    if (reached) acquire();
    return reached;
  }
};

// Small collectives, with the flag in the data. A packet is two words, each with four bytes of data
// and the lap of the ring of slots, so its arrival proves itself and nobody fences.
//
// A block has a range of 8-byte words in each chunk, and a thread one word of one peer. There are
// three phases, which a call uses as it needs: send, reduce (and pass on), collect.
#pragma once
#include "access.h"
#include "element.h"
#include "greeting.h"

// Where a block's packets go, and what marks them.
struct PacketSlot {
  u32 offset;
  u32 flag;

  DEVICE PacketSlot(PacketRing ring, u64 number)
      : offset(ring.area + (u32(number) & ((1 << ring.shift) - 1)) * PACKETS_PER_SLOT * sizeof(Pair)),
        flag(number >> ring.shift | 1u << 31) {}

  DEVICE u64 at(u64 scratch, u32 index) const { return scratch + (offset + index * u32(sizeof(Pair))); }

  DEVICE void send(u64 scratch, u32 index, u64 word) const {
    store_pair_relaxed(at(scratch, index), Pair{u32(word), word >> 32} | u64(flag) << 32);
  }

  DEVICE bool receive(const Job& job, u32 peer, u32 index, u64& word) const {
    return await(job, peer, [&]() INLINE {
      Pair packet = load_pair_relaxed(at(job.team.scratch, index));
      word = u32(packet.x) | packet.y << 32;
      return packet.x >> 32 == flag && packet.y >> 32 == flag;
    });
  }

  // Flags repeat after 2^31 laps, so a slot is wiped well before an old one could pass as new.
  DEVICE bool is_due_a_wipe() const { return flag % (1 << 30) == 0; }
};

// This block is the `block`-th of call `index`, of the `calls` in its launch.
template <class Element>
DEVICE void exchange_packets(const Team& team, PacketRing ring, const Exchange& exchange, u32 block, u32 index, u32 calls) {
  SHARED u64 operands[MAX_OPERANDS];
  const CallArgs& call = exchange.call;
  const u32 words = exchange.words, packets = team.ranks * words, own = team.rank * words;

  // Packet `k` is word `k % words` of the block's range, to or from peer `k / words`.
  auto peer_of = [&](u32 k) INLINE -> u32 { return u64(2 * k) * exchange.reciprocal >> 32; };
  auto word_of = [&](u32 k) INLINE { return k - peer_of(k) * words; };
  auto offset_of = [&](u32 k) INLINE { return (block * words + word_of(k)) * 8; };
  auto exists = [&](u32 k, u64 peers) INLINE { return k < packets && (peers >> peer_of(k) & 1) && offset_of(k) < exchange.stride; };
  // Shards past the end are exchanged all the same, but neither read nor written.
  auto valid_at = [&](u32 at, u32 k) INLINE { return min(min(8, i32(exchange.stride - offset_of(k))), i32(exchange.end - at)); };
  auto read = [&](u32 k) INLINE -> u64 {
    u32 at = peer_of(k) * exchange.input_stride + offset_of(k);
    return exists(k, exchange.send_to) && valid_at(at, k) > 0 ? load_word(call.input + at, valid_at(at, k)) : 0;
  };
  auto write = [&](u32 k, u64 word) INLINE {
    u32 at = peer_of(k) * exchange.output_stride + offset_of(k);
    i32 valid = valid_at(at, k);
    if (valid <= 0) return;
    if (unlikely(call.bias)) word = with_bias<Element>(call.reduction, word, load_word(call.bias + at, valid));
    store_word(call.output + at, word, valid);
  };

  // The addresses never change. All else that the first store needs is asked for at once.
  GLOBAL State* state = state_of(team);
  const Greeter greeter(team);
  u64 peer_scratch = state->scratch[min(peer_of(thread_index()), team.ranks - 1)];
  await_previous_kernel();
  const Counters counters = read_counters(team);
  bool ok = !is_stopped(team);
  u64 word = read(thread_index());

  const Job job = {team, counters.calls + index, signature_of(call)};
  const PacketSlot slot(ring, counters.slots + block_index());
  if (ok && block == 0) greeter.greet(job);
  for (u32 k = thread_index(); ok && k < packets; k += team.threads) {
    u32 peer = peer_of(k);
    if (k != thread_index()) peer_scratch = state->scratch[peer], word = read(k);
    if (!exists(k, exchange.send_to)) continue;
    if (peer != team.rank) slot.send(peer_scratch, own + word_of(k), word);
    else if (exchange.reduce_from) operands[k] = word;
    else write(k, word);
  }
  barrier();
  write_counters(team, {counters.calls + calls, counters.slots + team.blocks});
  if (block == 0) ok = ok && greeter.check(job);

  if (exchange.reduce_from) {
    for (u32 k = thread_index(); ok && k < packets; k += team.threads) {
      if (peer_of(k) != team.rank && exists(k, exchange.reduce_from)) ok = slot.receive(job, peer_of(k), k, operands[k]);
    }
    ok = barrier_all(ok);
    admit_next_kernel();
    for (u32 i = thread_index(); ok && i < words && offset_of(i) < exchange.stride; i += team.threads) {
      auto sum = Widened<Element, u64>::of(operands[i]);
      NO_UNROLL for (u32 k = i + words; k < packets; k += words) sum.combine(call.reduction, Widened<Element, u64>::of(operands[k]));
      sum.finish(call.reduction, team.ranks);
      word = sum.rounded();
      NO_UNROLL for (u32 peer = 0; exchange.collect_from && peer < team.ranks; peer++) {
        if (peer != team.rank) slot.send(state->scratch[peer], packets + own + i, word);
      }
      write(own + i, word);
    }
  }

  for (u32 k = thread_index(); exchange.collect_from && ok && k < packets; k += team.threads) {
    if (!exists(k, exchange.collect_from)) continue;
    ok = slot.receive(job, peer_of(k), exchange.reduce_from ? packets + k : k, word);
    if (ok) write(k, word);
  }

  if (unlikely(slot.is_due_a_wipe()) && barrier_all(ok)) {
    for (u32 k = thread_index(); k < PACKETS_PER_SLOT; k += team.threads) store_pair_relaxed(slot.at(team.scratch, k), Pair{});
  }
}

template <class Element> DEVICE void run_packets(const PacketArgs& args) {
  exchange_packets<Element>(args.team, args.ring, args.exchange, block_index(), 0, 1);
}

template <class Element> DEVICE void run_fused(const FusedArgs& args) {
  const u32 index = args.owners[block_index()], calls = args.owners[args.team.blocks - 1] + 1;
  const Exchange& exchange = args.exchanges[index];
  exchange_packets<Element>(args.team, args.ring, exchange, block_index() - exchange.first_block, index, calls);
}

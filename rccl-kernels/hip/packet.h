// Small collectives, with the flag in the data. A packet is two words, each with four bytes of data
// and the number of the call, so its arrival proves itself and nobody fences.
//
// A block has a range of 8-byte words in each chunk, and a thread one word of one peer. There are
// three phases, which a call uses as it needs: send, reduce (and pass on), collect.
#pragma once
#include "access.h"
#include "element.h"
#include "wait.h"

// Where a block's packets go in this call, and what marks them.
struct PacketSlot {
  u32 offset;
  u64 flag;

  DEVICE PacketSlot(const PacketArgs& args, u64 calls)
      : offset(args.area + (block_index() * 2 + u32(calls % 2)) * PACKETS_PER_SLOT * sizeof(Pair)),
        flag(calls << 32 | 1ull << 63) {}

  DEVICE u64 at(u64 scratch, u32 index) const { return scratch + (offset + index * u32(sizeof(Pair))); }

  DEVICE void send(u64 scratch, u32 index, u64 word) const {
    store_pair_relaxed(at(scratch, index), Pair{u32(word) | flag, word >> 32 | flag});
  }

  DEVICE bool receive(const PacketArgs& args, u32 peer, u32 index, u64& word) const {
    return await(args.team, args.call, peer, [&]() INLINE {
      Pair packet = load_pair_relaxed(at(args.team.scratch, index));
      word = u32(packet.x) | packet.y << 32;
      return ((packet.x ^ flag) | (packet.y ^ flag)) >> 32 == 0;
    });
  }
};

template <class Element> DEVICE void run_packets(const PacketArgs& args) {
  SHARED u64 operands[PACKETS_PER_SLOT];
  const Team& team = args.team;
  const CallArgs& call = args.call;
  const u32 words = 1 << args.shift, packets = team.ranks << args.shift, own = team.rank << args.shift;

  // Packet `k` is word `k % words` of the block's range, to or from peer `k / words`.
  auto offset_of = [&](u32 k) INLINE { return ((block_index() << args.shift) + (k & (words - 1))) * 8; };
  auto exists = [&](u32 k, u64 peers) INLINE { return k < packets && (peers >> (k >> args.shift) & 1) && offset_of(k) < u32(call.stride); };
  // Shards past the end are exchanged all the same, but neither read nor written.
  auto valid_at = [&](u32 at, u32 k) INLINE { return min(min(8, i32(call.stride - offset_of(k))), i32(call.end - at)); };
  auto read = [&](u32 k) INLINE -> u64 {
    u32 at = (k >> args.shift) * args.input_stride + offset_of(k);
    return exists(k, args.send_to) && valid_at(at, k) > 0 ? load_word(call.input + at, valid_at(at, k)) : 0;
  };
  auto write = [&](u32 k, u64 word) INLINE {
    u32 at = (k >> args.shift) * args.output_stride + offset_of(k);
    i32 valid = valid_at(at, k);
    if (valid <= 0) return;
    if (unlikely(call.bias)) word = with_bias<Element>(call.reduction, word, load_word(call.bias + at, valid));
    store_word(call.output + at, word, valid);
  };

  // All that the first store needs is asked for at once.
  await_previous_kernel();
  GLOBAL State* state = state_of(team);
  const u64 calls = load_relaxed(FIELD(State, team.state, lanes[block_index()].packet_calls));
  bool ok = !is_stopped(team);
  Greeting greeting(team);
  u64 peer_scratch = state->scratch[min(thread_index() >> args.shift, team.ranks - 1)];
  u64 word = read(thread_index());

  const PacketSlot slot(args, calls);
  if (ok) greeting.send(team, call);
  for (u32 k = thread_index(); ok && k < packets; k += team.threads) {
    u32 peer = k >> args.shift;
    if (k != thread_index()) peer_scratch = state->scratch[peer], word = read(k);
    if (!exists(k, args.send_to)) continue;
    if (peer != team.rank) slot.send(peer_scratch, own + (k & (words - 1)), word);
    else if (args.reduce_from) operands[k] = word;
    else write(k, word);
  }
  barrier();
  greeting.count(team);
  if (thread_index() == 0) state->lanes[block_index()].packet_calls = calls + 1;
  ok = ok && greeting.check(team, call);

  if (args.reduce_from) {
    for (u32 k = thread_index(); ok && k < packets; k += team.threads) {
      if (k >> args.shift != team.rank && exists(k, args.reduce_from)) ok = slot.receive(args, k >> args.shift, k, operands[k]);
    }
    ok = barrier_all(ok);
    for (u32 i = thread_index(); ok && i < words && offset_of(i) < u32(call.stride); i += team.threads) {
      auto sum = Widened<Element, u64>::of(operands[i]);
      NO_UNROLL for (u32 k = i + words; k < packets; k += words) sum.combine(call.reduction, Widened<Element, u64>::of(operands[k]));
      if (unlikely(call.reduction == AVERAGE)) sum.divide(team.ranks);
      word = sum.rounded();
      NO_UNROLL for (u32 peer = 0; args.collect_from && peer < team.ranks; peer++) {
        if (peer != team.rank) slot.send(state->scratch[peer], packets + own + i, word);
      }
      write(own + i, word);
    }
  }

  for (u32 k = thread_index(); args.collect_from && ok && k < packets; k += team.threads) {
    if (!exists(k, args.collect_from)) continue;
    ok = slot.receive(args, k >> args.shift, args.reduce_from ? packets + k : k, word);
    if (ok) write(k, word);
  }

  // Flags repeat after 2^31 calls, so both slots are wiped well before an old one could pass as new.
  if (unlikely(calls % (1 << 30) < 2) && barrier_all(ok)) {
    for (u32 k = thread_index(); k < PACKETS_PER_SLOT; k += team.threads) store_pair_relaxed(slot.at(team.scratch, k), Pair{});
  }
}

// Small collectives, with the flag in the data. A packet holds a vector in four words, each with
// four bytes of it and the lap of the ring of slots, so its arrival proves itself and nobody fences.
//
// A block has a range of vectors in each chunk, and a thread one vector of one rank at a time.
// There are three phases, which a call uses as it needs: send, reduce (and pass on), collect.
#pragma once
#include "crew.h"
#include "element.h"
#include "greeting.h"

// Where a block's packets go, and what marks them. A packet's halves lie half a slot apart, so
// that a crew's stores are contiguous.
struct PacketSlot {
  static constexpr u32 HALF_BYTES = PACKETS_PER_SLOT * sizeof(Pair);
  u32 offset;
  u32 flag;

  DEVICE PacketSlot(PacketRing ring, u64 number)
      : offset(ring.area + (u32(number) & ((1 << ring.shift) - 1)) * 2 * HALF_BYTES), flag(number >> ring.shift | 1u << 31) {}

  DEVICE u64 at(u64 scratch, u32 index) const { return scratch + (offset + index * u32(sizeof(Pair))); }

  DEVICE void send(u64 scratch, u32 index, Vector data) const {
    store_pair_relaxed(at(scratch, index), bit_cast<Pair>(Vector{data.x, flag, data.y, flag}));
    store_pair_relaxed(at(scratch, index) + HALF_BYTES, bit_cast<Pair>(Vector{data.z, flag, data.w, flag}));
  }

  DEVICE bool receive(const Job& job, u32 peer, u32 index, Vector& data) const {
    const u64 address = at(job.team.scratch, index);
    return await(job, peer, [&]() INLINE {
      const auto low = bit_cast<Vector>(load_pair_relaxed(address)), high = bit_cast<Vector>(load_pair_relaxed(address + HALF_BYTES));
      data = {low.x, low.z, high.x, high.z};
      return ((low.y ^ flag) | (low.w ^ flag) | (high.y ^ flag) | (high.w ^ flag)) == 0;
    });
  }

  // Flags repeat after 2^31 laps, so a slot is wiped well before an old one could pass as new.
  DEVICE bool is_due_a_wipe() const { return flag % (1 << 30) == 0; }
};

// One vector of one rank's chunk. A crew's spots are adjacent.
struct Spot {
  u32 rank;
  // In the block's range, and in bytes from the chunk's start.
  u32 index, offset;
};

// The part of a call that its `block`-th block has.
template <class Element> struct PacketRun {
  const Team& team;
  const Exchange& exchange;
  const u32 block;
  // By rank, and then the results in place of the first rank's.
  Vector* operands;
  const u32 vectors = exchange.vectors, spots = team.ranks * vectors;

  // This rank's own come first. Sources go round the other way, so packets are awaited in the order of sending.
  DEVICE Spot target(u32 number) const { return spot(number, team.rank, 1); }
  DEVICE Spot source(u32 number) const { return spot(number, team.rank + team.ranks, -1); }

  DEVICE bool exists(Spot spot, u64 ranks) const { return (ranks >> spot.rank & 1) && spot.offset < exchange.stride; }

  DEVICE Vector read(Spot spot) const {
    const u32 at = spot.rank * exchange.input_stride + spot.offset;
    const i32 valid = bytes_from(spot, at);
    return valid > 0 ? load_vector(exchange.call.input + at, valid) : Vector{};
  }

  DEVICE bool reduce(const Job& job, PacketSlot slot, bool ok) const {
    for (u32 number = thread_index(); ok && number < spots; number += team.threads) {
      const Spot from = source(number);
      if (from.offset >= exchange.stride) continue;
      const u32 place = from.rank * vectors + from.index;
      Vector data;
      if (number < vectors) data = read(from);
      else ok = slot.receive(job, from.rank, place, data);
      operands[place] = data;
    }
    ok = barrier_all(ok);
    admit_next_kernel();
    const u32 reduction = exchange.call.reduction;
    using Sum = Widened<Element, u64>;
    u64* words = (u64*)operands;
    NO_UNROLL for (u32 own = thread_index(); own < 2 * vectors; own += team.threads) {
      Sum sum = Sum::of(words[own]);
      NO_UNROLL for (u32 k = own + 2 * vectors; k < 2 * spots; k += 2 * vectors) sum.combine(reduction, Sum::of(words[k]));
      sum.finish(reduction, team.ranks);
      words[own] = sum.rounded();
    }
    barrier();
    return ok;
  }

  // After a reduction, its packets go to the second half of the spots' places.
  DEVICE void pass_on(PacketSlot slot) const {
    for (u32 number = vectors + thread_index(); number < spots; number += team.threads) {
      const Spot to = target(number);
      if (to.offset < exchange.stride) slot.send(state_of(team)->scratch[to.rank], spots + team.rank * vectors + to.index, operands[to.index]);
    }
  }

  // A crew stays together here whatever fails, since it may have to write as one.
  DEVICE bool collect(const Job& job, PacketSlot slot, bool ok) const {
    const u32 end = exchange.collect_from == 1ull << team.rank ? vectors : spots, first = exchange.reduces ? spots : 0;
    for (u32 number = thread_index(); number < end; number += team.threads) {
      const Spot from = source(number);
      if (!(exchange.collect_from >> from.rank & 1)) continue;
      Vector data = {};
      if (number < vectors) data = exchange.reduces ? operands[number] : read(from);
      else if (ok && from.offset < exchange.stride) ok = slot.receive(job, from.rank, first + from.rank * exchange.sender_stride + from.index, data);
      write(from, data, ok);
    }
    return ok;
  }

private:
  DEVICE Spot spot(u32 number, u32 first, u32 step) const {
    const u32 row = u64(2 * number) * exchange.reciprocal >> 32, index = number - row * vectors, rank = first + row * step;
    return {min(rank, rank - team.ranks), index, (block * vectors + index) * u32(sizeof(Vector))};
  }

  // To the end of the chunk, for the spot that is `at` in its buffer. Shards past the buffer's end
  // are exchanged all the same, but neither read nor written.
  DEVICE i32 bytes_from(Spot spot, u32 at) const { return min(i32(exchange.stride - spot.offset), i32(exchange.end - at)); }

  // A word at a time, since widened bytes would need too many registers.
  DEVICE Vector biased(Vector data, Vector bias) const {
    Pair words = bit_cast<Pair>(data), addends = bit_cast<Pair>(bias);
    NO_UNROLL for (u32 i = 0; i < 2; i++) words = {words.y, with_bias<Element, u64>(exchange.call.reduction, words.x, addends.x)}, addends = addends.yy;
    return bit_cast<Vector>(words);
  }

  DEVICE void write(Spot spot, Vector data, bool ok) const {
    static_assert(MAX_OPERANDS / 2 + PACKET_THREADS < MAX_OPERANDS, "the trays lie past the results");
    const CallArgs& call = exchange.call;
    const u32 at = spot.rank * exchange.output_stride + spot.offset;
    const i32 valid = bytes_from(spot, at);
    if (unlikely(call.bias) && valid > 0) data = biased(data, load_vector(call.bias + at, valid));
    const u32 crew_bytes = max(min(valid + i32(own_offset()), i32(CREW_BYTES)), 0);
    if (unlikely((call.output + at | crew_bytes) % sizeof(Vector))) {
      Vector* tray = operands + MAX_OPERANDS / 2 + crew_index() * CREW;
      store_shifted<1>(tray, call.output + at - own_offset(), &data, ok ? crew_bytes : 0);
    } else if (ok && valid > 0) {
      *global<Vector>(call.output + at) = data;
    }
  }
};

// This block is the `block`-th of call `index`, of the `calls` in its launch.
template <class Element>
DEVICE void exchange_packets(const Team& team, PacketRing ring, const Exchange& exchange, u32 block, u32 index, u32 calls) {
  SHARED Vector operands[MAX_OPERANDS];
  const PacketRun<Element> run = {team, exchange, block, operands};

  // The addresses never change. All else that the first store needs is asked for at once.
  const Greeter greeter(team);
  u32 number = run.vectors + thread_index();
  Spot to = run.target(min(number, run.spots - 1));
  u64 scratch = state_of(team)->scratch[to.rank];
  await_previous_kernel();
  const Counters counters = read_counters(team);
  bool ok = !is_stopped(team);
  bool sends = number < run.spots && run.exists(to, exchange.send_to);
  Vector data = sends ? run.read(to) : Vector{};

  const Job job = {team, counters.calls + index, signature_of(exchange.call)};
  const PacketSlot slot(ring, counters.slots + block_index());
  if (ok && block == 0) greeter.greet(job);
  while (ok) {
    if (sends) slot.send(scratch, team.rank * exchange.sender_stride + to.index, data);
    if ((number += team.threads) >= run.spots) break;
    to = run.target(number), sends = run.exists(to, exchange.send_to);
    if (sends) scratch = state_of(team)->scratch[to.rank], data = run.read(to);
  }
  barrier();
  write_counters(team, {counters.calls + calls, counters.slots + team.blocks});
  if (block == 0) ok = ok && greeter.check(job);

  if (exchange.reduces) {
    ok = run.reduce(job, slot, ok);
    if (ok && exchange.collect_from != 1ull << team.rank) run.pass_on(slot);
  }
  ok = run.collect(job, slot, ok);

  if (unlikely(slot.is_due_a_wipe()) && barrier_all(ok)) {
    for (u32 k = thread_index(); k < 2 * PACKETS_PER_SLOT; k += team.threads) store_pair_relaxed(slot.at(team.scratch, k), Pair{});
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

// The general kernel, which runs any plan of rccl-plan.
//
// A block is a lane: it takes every `blocks`-th tile, has cells of its own, and meets only the
// blocks of the same number on the other ranks, once a round.
//
// No peer waits for the last stage, which writes no cell. So a round has two halves: a lane raises
// its flags after the other stages, and runs the last while they travel. That takes a third copy of
// each cell, since a peer may be writing the next tile while this lane still reads the one before.
#pragma once
#include "greeting.h"
#include "lane.h"
#include "reduce.h"

template <class Element> struct PlanRun {
  using Wide = typename Element::Wide;
  const PlanArgs& args;
  Lane& lane;
  // By rank, for a reduction that scales.
  Wide* scalars;
  bool is_aligned;

  // Greets the peers, settles on a plan with them and prepares its first round. False if the communicator has stopped.
  DEVICE bool begin() {
    const Team& team = args.team;
    const CallArgs& call = args.call;
    const Greeter greeter(team);
    const u32 peer = greeter.peer;
    const bool leads = block_index() == 0;

    // The programs and the addresses never change, so they need not wait for the previous kernel.
    Schedule chosen = args.staged;
    if (lends()) chosen = args.direct;
    lane.load(chosen);
    if (greeter.has_peer) lane.flags[peer] = FIELD(ScratchHeader, greeter.peer_scratch, flags[block_index()][team.rank]);
    await_previous_kernel();
    const Counters counters = read_counters(team);
    const u64 barriers = load_relaxed(FIELD(State, team.state, barriers[block_index()]));
    const bool was_running = !is_stopped(team);
    bool ok = was_running;
    const Job job = {team, counters.calls, signature_of(call)};

    u32 round = 0;
    if (lends()) {
      // The greetings serve as the plan's first barrier. If a peer keeps its buffers, all ranks stage.
      Pair theirs = {1, 1};
      bool is_writable = true;
      if (ok && greeter.has_peer) {
        if (leads) greeter.lend(job, Pair{args.lent[peer][0], args.lent[peer][1]}, args.read_only);
        ok = greeter.borrow(job, theirs, is_writable);
        UNROLL for (u32 i = 0; i < 2; i++) lane.borrowed[peer][i] = theirs[i];
      }
      if (barrier_all(theirs.x && is_writable)) round = 1;
      else if (barrier_all(theirs.x)) round = 1, lane.load(chosen = args.reading);
      else lane.load(chosen = args.staged);
    } else if (ok && leads) {
      greeter.greet(job);
    }
    if (unlikely(call.reduction == PRE_MUL_SUM) && ok && peer < team.ranks) {
      const u64 scalar = args.scalar_address ? load_word(args.scalar_address, sizeof(typename Element::Stored)) : args.scalar;
      if (greeter.has_peer) store_relaxed(FIELD(LaneFlags, lane.flags[peer], scalars[barriers % 2]), scalar);
      else scalars[peer] = widen(scalar);
    }

    const bool are_own_aligned = lane.resolve(team, call, chosen);
    lane.prepare(team, chosen, round, barriers % CELL_COPIES);
    if (thread_index() == 0) {
      // Dividing a float by a power of two is the same as multiplying by the reciprocal.
      const bool scales = call.reduction == AVERAGE && !IS_INTEGER<Wide> && (team.ranks & (team.ranks - 1)) == 0;
      lane.factor = scales ? bit_cast<float>((127 - __builtin_ctz(team.ranks)) << 23) : 1;
      lane.is_sum = (call.reduction == SUM || scales) && !call.bias;
      lane.workers = CREWS - (team.ranks + WAVE - 1) / WAVE * (WAVE / CREW);
      lane.first_copy = (barriers + CELL_COPIES - round) % CELL_COPIES;
      lane.schedule = chosen, lane.is_staged = round == 0;
      lane.sequence = job.sequence, lane.barriers_before = barriers - round;
    }
    is_aligned = barrier_all(ok && are_own_aligned);
    if (unlikely(!is_aligned) && !barrier_all(ok)) {
      if (was_running) withdraw_buffers(job);
      return false;
    }
    write_counters(team, {counters.calls + 1, counters.slots});
    return true;
  }

  // Tells the peers that this lane has reached `round`, prepares it, and waits until they have too.
  DEVICE bool meet_peers(u32 round) const {
    const Team& team = args.team;
    const Greeter greeter(team);
    const u32 peer = greeter.peer;
    const Job job = {team, lane.sequence, signature_of(args.call)};
    const u64 barriers = lane.barriers_before + round;
    if (greeter.has_peer) publish(FIELD(LaneFlags, lane.flags[peer], round), barriers);
    lane.prepare(team, lane.schedule, round, lane.first_copy + round);
    bool ok = round > 1 || block_index() > 0 || greeter.check(job);
    if (greeter.has_peer && ok) {
      const u64 flags = FIELD(ScratchHeader, team.scratch, flags[block_index()][peer]);
      ok = await(job, peer, [&]() INLINE { return poll(FIELD(LaneFlags, flags, round)) >= barriers; });
      acquire();
      if (unlikely(args.call.reduction == PRE_MUL_SUM) && round == 1) {
        scalars[peer] = widen(load_relaxed(FIELD(LaneFlags, flags, scalars[(barriers - 1) % 2])));
      }
    }
    if (barrier_all(ok)) return true;
    withdraw_buffers(job);
    return false;
  }

  DEVICE void run_half(const Round& round, bool is_second) const {
    const u32 first = round.bounds[is_second], steps = round.bounds[is_second + 1] - first;
    // The second half starts with the crews that had least of the first. The last ones wrap around and get none.
    const u32 crew = is_second ? lane.workers - 1 - crew_index() : crew_index();
    deal_pieces(crew, is_second ? lane.workers : CREWS, steps, lane.schedule.tile_bytes, [&](u32 task, u32 offset) INLINE {
      const Step step = lane.step(first + task);
      const u32 size = PIECE_BYTES >> step.parts / 2, tile_bytes = round.bytes[first + task];
      offset += step.part * size;
      if (offset >= tile_bytes) return;
      const u32 bytes = min(tile_bytes - offset, size);
      run_piece(step, &round.places[lane.schedule.steps + step.first_place], {offset, bytes, bytes == size, is_aligned, lane.is_staged});
    });
  }

private:
  static DEVICE Wide widen(u64 bits) { return Widened<Element, u64>::of(bits).at[0]; }
  DEVICE bool lends() const { return args.direct.stages; }

  // The user may free them after a failure, so a peer that comes late must not find them on offer.
  DEVICE void withdraw_buffers(const Job& job) const {
    if (lends() && block_index() == 0) Greeter(args.team).greet(job);
  }

  DEVICE void run_piece(Step step, const Place* places, Piece piece) const {
    if (!step.parts && !unlikely(args.call.bias && places[1].is_user())) return copy_piece(places, step.targets, piece);
    // Widened bytes would need too many registers.
    if constexpr (sizeof(typename Element::Stored) > 1) {
      if (!unlikely(!lane.is_sum || step.sources < 2 || step.sources > 8)) {
        if (step.parts == 1) return sum_piece<Element, 2>(step, places, lane.factor, piece);
        if (step.parts == 2) return sum_piece<Element, 4>(step, places, lane.factor, piece);
        return sum_piece<Element, 8>(step, places, lane.factor, piece);
      }
    }
    reduce_piece<Element>(args.team, args.call, step, places, scalars, piece);
  }
};

template <class Element> DEVICE void run_plan(const PlanArgs& args) {
  SHARED Lane lane;
  SHARED typename Element::Wide scalars[MAX_RANKS];
  PlanRun<Element> run = {args, lane, scalars};
  if (!run.begin()) return;

  // One loop over the halves, so that the code for the data is there once.
  for (u32 half = lane.is_staged ? 0 : 2;; half++) {
    run.run_half(lane.rounds[half / 2 % 2], half % 2);
    if (half == 2 * last_round(lane.schedule)) break;
    if (half % 2 == 0) {
      release_to(crew_index() >= lane.workers, BULK_THREADS);
    } else {
      if (!run.meet_peers(half / 2 + 1)) return;
      // No sooner, since the next kernel would hold compute units while it waits.
      if (half / 2 + 1 == last_round(lane.schedule)) admit_next_kernel();
    }
  }
  if (thread_index() == 0) state_of(args.team)->barriers[block_index()] = lane.barriers_before + last_round(lane.schedule);
}

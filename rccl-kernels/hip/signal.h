// Signals, which a rank sends and waits for with no call of its peer's. Both ends count them.
// A thread serves one peer. The puts before a signal are an earlier kernel's copies.
#pragma once
#include "wait.h"

DEVICE void run_signals(const SignalArgs& args) {
  const Team& team = args.team;
  const u32 peer = thread_index();
  await_previous_kernel();
  release_barrier();
  if (peer >= team.ranks || is_stopped(team)) return;
  const u64 sent = state_of(team)->signals_sent[peer] += args.sent[peer];
  const u64 awaited = state_of(team)->signals_awaited[peer] += args.awaited[peer];
  auto flag = [](u64 scratch, u32 sender) INLINE { return FIELD(ScratchHeader, scratch, flags[0][sender].signals); };

  if (peer != team.rank && args.sent[peer]) publish(flag(state_of(team)->scratch[peer], team.rank), sent);
  if (!args.awaited[peer]) return;
  const Job job = {team, read_counters(team).calls, {}};
  await(job, peer, [&]() INLINE { return (peer == team.rank ? sent : poll(flag(team.scratch, peer))) >= awaited; });
  acquire();
}

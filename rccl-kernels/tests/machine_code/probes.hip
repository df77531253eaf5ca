// Each primitive that ranks synchronise with, alone in a kernel, so that its instructions can be read.
#include "layout.h"

KERNEL(BULK_THREADS) relaxed(u64 from, u64 to) { store_relaxed(to, load_relaxed(from)); }

KERNEL(BULK_THREADS) packet(u64 from, u64 to) { store_pair_relaxed(to, load_pair_relaxed(from)); }

KERNEL(BULK_THREADS) send(u64 data, u64 flag) {
  *global<u32>(data) = thread_index();
  release_barrier();
  publish(flag, 1);
}

KERNEL(BULK_THREADS) send_early(u64 data, u64 flag) {
  *global<u32>(data) = thread_index();
  release_to(true, BULK_THREADS);
  publish(flag, 1);
}

KERNEL(BULK_THREADS) receive(u64 data, u64 flag) {
  while (!poll(flag)) relax();
  acquire();
  barrier();
  global<u32>(data)[thread_index()] += 1;
}

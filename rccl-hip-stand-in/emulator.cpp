// The kernels' source, unchanged, with the hooks that its host branch calls.
#include "kernels.hip"

// The twins of those in src/block.rs.
enum Pause : u8 { BARRIER, POLL, CREW_BARRIER };
struct Hooks {
  u32 thread, block;
  void (*pause)(Hooks*, Pause);
};

static thread_local Hooks* hooks;

extern "C" {
__attribute__((visibility("default"))) void emulator_enter(Hooks* block) { hooks = block; }
u32 emulator_thread_index() { return hooks->thread; }
u32 emulator_block_index() { return hooks->block; }
void emulator_barrier() { hooks->pause(hooks, BARRIER); }
void emulator_relax() { hooks->pause(hooks, POLL); }
void emulator_crew_barrier() { hooks->pause(hooks, CREW_BARRIER); }
}

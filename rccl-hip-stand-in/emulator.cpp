// The kernels' source, unchanged, with the hooks that its host branch calls.
#include "kernels.hip"

// The twin of `Hooks` in src/block.rs.
struct Hooks {
  u32 thread, block;
  void (*pause)(Hooks*, bool at_barrier);
};

static thread_local Hooks* hooks;

extern "C" {
__attribute__((visibility("default"))) void emulator_enter(Hooks* block) { hooks = block; }
u32 emulator_thread_index() { return hooks->thread; }
u32 emulator_block_index() { return hooks->block; }
void emulator_barrier() { hooks->pause(hooks, true); }
void emulator_relax() { hooks->pause(hooks, false); }
}

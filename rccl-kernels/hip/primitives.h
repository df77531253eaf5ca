// Everything that differs between AMD, NVIDIA and the host, where tests run this same source.
//
// Orderings and cache hints are written by hand: clang up to 22 loses the wait after AMD's L2
// write-back, and the scope and hints of some PTX operations.
#pragma once

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
using i32 = int;
using i64 = long long;

// 16 bytes, the widest access.
using Vector = u32 __attribute__((ext_vector_type(4)));
// Two words that travel together. Each is indivisible; the pair is not.
using Pair = u64 __attribute__((ext_vector_type(2)));

#if defined(__AMDGCN__)
#define DEVICE inline __attribute__((device, always_inline))
#define KERNEL(threads) extern "C" __attribute__((global, amdgpu_flat_work_group_size(1, threads))) void
#define SHARED static __attribute__((shared))
#define GLOBAL __attribute__((address_space(1)))
#elif defined(__NVPTX__)
#define DEVICE inline __attribute__((device, always_inline))
#define KERNEL(threads) extern "C" __attribute__((global, launch_bounds(threads, 1))) void
#define SHARED static __attribute__((shared))
#define GLOBAL __attribute__((address_space(1)))
#else
#define DEVICE inline
#define KERNEL(threads) extern "C" __attribute__((visibility("default"))) void
#define SHARED static thread_local
#define GLOBAL
#endif

#define INLINE __attribute__((always_inline))
#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("nounroll")

template <class T> DEVICE GLOBAL T* global(u64 address) { return (GLOBAL T*)address; }
template <class T> DEVICE T min(T a, T b) { return b < a ? b : a; }
template <class T> DEVICE T max(T a, T b) { return a < b ? b : a; }
template <class To, class From> DEVICE To bit_cast(From from) { return __builtin_bit_cast(To, from); }
DEVICE bool unlikely(bool condition) { return __builtin_expect(condition, false); }
// Ends a branch that the compiler is not to turn into selections.
DEVICE void keep_branch() { asm volatile(""); }

// Each platform provides:
//   WAVE                       the most threads that run in step
//   thread_index(), block_index()
//   barrier()                  of the whole block
//   barrier_all(ok)            the same, and whether every thread passed true
//   await_previous_kernel()    before the first memory access, since a launch may be early
//   admit_next_kernel()        lets the next launch be early, once every block has called it
//   relax()                    between two polls
//   opaque(value)              the value, of which the compiler then knows nothing
//   crew_barrier()             of one crew, for shared memory
//   load_relaxed, store_relaxed   of a word or a Pair, at system scope
//   load_streaming, store_streaming   of a Vector that is not worth caching
//   load_cached                of one that may be
// and these, which hand a block's stores to a peer:
//   sender:    every thread  release_barrier();  then one thread  publish(flag, value)
//              or  release_to(publishes, threads),  which need not hold up a wave that does not
//   receiver:  one thread  poll(flag)  until it has the value, acquire();  then a barrier

#if defined(__NVPTX__)

constexpr u32 WAVE = 32;

DEVICE u32 thread_index() { return __nvvm_read_ptx_sreg_tid_x(); }
DEVICE u32 block_index() { return __nvvm_read_ptx_sreg_ctaid_x(); }
DEVICE void barrier() { asm volatile("barrier.sync 0;" ::: "memory"); }
DEVICE bool barrier_all(bool ok) {
  u32 all;
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %1, 0; barrier.red.and.pred p, 0, p; selp.u32 %0, 1, 0, p; }"
               : "=r"(all) : "r"(u32(ok)) : "memory");
  return all;
}
DEVICE void await_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}
DEVICE void admit_next_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}
DEVICE void relax() {}
DEVICE u32 opaque(u32 value) {
  asm volatile("" : "+r"(value));
  return value;
}
DEVICE void crew_barrier() { asm volatile("bar.warp.sync 0xffffffff;" ::: "memory"); }

DEVICE u64 load_relaxed(u64 address) {
  u64 value;
  asm volatile("ld.relaxed.sys.global.u64 %0, [%1];" : "=l"(value) : "l"(address) : "memory");
  return value;
}
DEVICE void store_relaxed(u64 address, u64 value) {
  asm volatile("st.relaxed.sys.global.u64 [%0], %1;" ::"l"(address), "l"(value) : "memory");
}
DEVICE Pair load_pair_relaxed(u64 address) {
  u64 a, b;
  asm volatile("ld.relaxed.sys.global.v2.u64 {%0, %1}, [%2];" : "=l"(a), "=l"(b) : "l"(address) : "memory");
  return {a, b};
}
DEVICE void store_pair_relaxed(u64 address, Pair pair) {
  asm volatile("st.relaxed.sys.global.v2.u64 [%0], {%1, %2};" ::"l"(address), "l"(pair.x), "l"(pair.y) : "memory");
}
DEVICE Vector load_streaming(u64 address) {
  u32 x, y, z, w;
  asm volatile("ld.global.cs.v4.u32 {%0, %1, %2, %3}, [%4];" : "=r"(x), "=r"(y), "=r"(z), "=r"(w) : "l"(address));
  return {x, y, z, w};
}
DEVICE Vector load_cached(u64 address) {
  u32 x, y, z, w;
  asm volatile("ld.global.v4.u32 {%0, %1, %2, %3}, [%4];" : "=r"(x), "=r"(y), "=r"(z), "=r"(w) : "l"(address));
  return {x, y, z, w};
}
DEVICE void store_streaming(u64 address, Vector v) {
  asm volatile("st.global.cs.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(address), "r"(v.x), "r"(v.y), "r"(v.z), "r"(v.w));
}

// A release here is cumulative: it covers what the barrier ordered before it.
DEVICE void release_barrier() { barrier(); }
DEVICE void release_to(bool publishes, u32 threads) {
  if (publishes) asm volatile("barrier.sync 1, %0;" ::"r"(threads) : "memory");
  else asm volatile("barrier.arrive 1, %0;" ::"r"(threads) : "memory");
}
DEVICE void publish(u64 flag, u64 value) {
  asm volatile("st.release.sys.global.u64 [%0], %1;" ::"l"(flag), "l"(value) : "memory");
}
// An acquiring load only drops this multiprocessor's L1, which costs less than a fence afterwards.
DEVICE u64 poll(u64 flag) {
  u64 value;
  asm volatile("ld.acquire.sys.global.u64 %0, [%1];" : "=l"(value) : "l"(flag) : "memory");
  return value;
}
DEVICE void acquire() {}

#else

constexpr u32 WAVE = 64;

DEVICE u64 load_relaxed(u64 address) {
  return __scoped_atomic_load_n(global<u64>(address), __ATOMIC_RELAXED, __MEMORY_SCOPE_SYSTEM);
}
DEVICE void store_relaxed(u64 address, u64 value) {
  __scoped_atomic_store_n(global<u64>(address), value, __ATOMIC_RELAXED, __MEMORY_SCOPE_SYSTEM);
}
DEVICE Pair load_pair_relaxed(u64 address) { return {load_relaxed(address), load_relaxed(address + 8)}; }
DEVICE void store_pair_relaxed(u64 address, Pair pair) {
  store_relaxed(address, pair.x);
  store_relaxed(address + 8, pair.y);
}
DEVICE Vector load_cached(u64 address) { return *global<Vector>(address); }
DEVICE void await_previous_kernel() {}
DEVICE void admit_next_kernel() {}
DEVICE u64 poll(u64 flag) { return load_relaxed(flag); }

#if defined(__AMDGCN__)

DEVICE u32 thread_index() { return __builtin_amdgcn_workitem_id_x(); }
DEVICE u32 block_index() { return __builtin_amdgcn_workgroup_id_x(); }
DEVICE void barrier() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}
DEVICE void relax() { __builtin_amdgcn_s_sleep(1); }
DEVICE u32 opaque(u32 value) {
  asm volatile("" : "+v"(value));
  return value;
}
DEVICE void crew_barrier() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
  __builtin_amdgcn_wave_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}
DEVICE Vector load_streaming(u64 address) { return __builtin_nontemporal_load(global<Vector>(address)); }
DEVICE void store_streaming(u64 address, Vector v) { __builtin_nontemporal_store(v, global<Vector>(address)); }
DEVICE void release() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "");
#if defined(__GFX9__)
  asm volatile("s_waitcnt vmcnt(0)" ::: "memory");
#endif
}
DEVICE void acquire() { __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, ""); }

#else

// The emulator runs a block on one thread, and switches between its lanes in the last three.
extern "C" u32 emulator_thread_index(), emulator_block_index();
extern "C" void emulator_barrier(), emulator_relax(), emulator_crew_barrier();

DEVICE u32 thread_index() { return emulator_thread_index(); }
DEVICE u32 block_index() { return emulator_block_index(); }
DEVICE void barrier() { emulator_barrier(); }
DEVICE void relax() { emulator_relax(); }
DEVICE u32 opaque(u32 value) { return value; }
DEVICE void crew_barrier() { emulator_crew_barrier(); }
DEVICE Vector load_streaming(u64 address) { return *global<Vector>(address); }
DEVICE void store_streaming(u64 address, Vector v) { *global<Vector>(address) = v; }
DEVICE void release() { __atomic_thread_fence(__ATOMIC_RELEASE); }
DEVICE void acquire() { __atomic_thread_fence(__ATOMIC_ACQUIRE); }

#endif

DEVICE bool barrier_all(bool ok) {
  SHARED bool all;
  if (thread_index() == 0) all = true;
  barrier();
  if (!ok) all = false;
  barrier();
  bool result = all;
  barrier();
  return result;
}

// A wave can wait only for its own stores, so each one releases before the barrier.
DEVICE void release_barrier() {
  release();
  barrier();
}
DEVICE void release_to(bool, u32) { release_barrier(); }
DEVICE void publish(u64 flag, u64 value) {
  release();
  store_relaxed(flag, value);
}

#endif

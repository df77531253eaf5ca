// The entry points. Signed integers use the unsigned kernels, and collectives that only copy uint8's.
#include "linked_plan.h"
#include "linked_transfer.h"
#include "packet.h"
#include "plan.h"
#include "signal.h"
#include "transfer.h"

#define COLLECTIVES(name, Element)                                                                   \
  KERNEL(PACKET_THREADS) rccl_packets_##name(const PacketArgs args) { run_packets<Element>(args); } \
  KERNEL(PACKET_THREADS) rccl_fused_##name(const FusedArgs args) { run_fused<Element>(args); }      \
  KERNEL(BULK_THREADS) rccl_plan_##name(const PlanArgs args) { run_plan<Element>(args); }

COLLECTIVES(uint8, Native<u8>)
COLLECTIVES(uint32, Native<u32>)
COLLECTIVES(uint64, Native<u64>)
COLLECTIVES(float16, Float16)
COLLECTIVES(float32, Native<float>)
COLLECTIVES(float64, Native<double>)
COLLECTIVES(bfloat16, Bfloat16)
COLLECTIVES(float8e4m3, Float8<3>)
COLLECTIVES(float8e5m2, Float8<2>)

KERNEL(BULK_THREADS) rccl_transfers(const TransferArgs args) { run_transfers(args); }
KERNEL(BULK_THREADS) rccl_signals(const SignalArgs args) { run_signals(args); }

// For communicators of several teams.
KERNEL(BULK_THREADS) rccl_linked_plan(const LinkedArgs args) { run_linked_plan(args); }
KERNEL(BULK_THREADS) rccl_linked_transfers(const LinkedTransferArgs args) { run_linked_transfers(args); }

// Carries part of a table that is too long for one launch's arguments. Unlike a copy from host
// memory, it leaves nothing that has to outlive a captured graph.
KERNEL(MAX_WAVE) rccl_upload(const UploadArgs args) {
  await_previous_kernel();
  for (u32 i = thread_index(); i < UPLOAD_WORDS; i += MAX_WAVE) global<u64>(args.table)[i] = args.words[i];
}

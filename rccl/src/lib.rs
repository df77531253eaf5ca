//! Collective communication for GPUs and CPUs, compatible with RCCL and NCCL.

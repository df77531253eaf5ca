//! The C ABI of RCCL and NCCL.

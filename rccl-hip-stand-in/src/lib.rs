//! A stand-in for `libamdhip64.so`, for tests. The unchanged HIP back end opens it, and it runs the
//! kernels' own source on the host. `cargo xtask stand-in` builds it; `docs/amd.md` has its settings.
//!
//! What HIP answers with an error gets that error. What HIP leaves undefined ends the process with
//! a message, so that no caller can swallow it.
//!
//! To add a call that goes on a stream, write an [`entry!`](call::entry) that hands a closure to
//! [`stream::enqueue`]. Order, capture and failure on demand then come by themselves.

#![allow(non_snake_case, reason = "the names are HIP's")]

mod block;
mod call;
mod capture;
mod code_object;
mod copy;
mod device;
mod engine;
mod event;
mod graph;
mod ipc;
mod kernel;
mod machine;
mod memory;
mod pages;
mod pointer;
mod stream;
mod task;
mod vmm;

//! The C ABI of RCCL and NCCL. It only converts and delegates to [`rccl`].
//!
//! `cargo xtask header` writes `include/rccl.h` from this crate, so the comments on the entry
//! points are addressed to C programmers.
//!
//! # Conventions
//! - No entry point can be called from Rust. Their parameters' types state what C has to pass: an
//!   `Option<&mut T>` is NULL or valid for a write, and a handle is NULL or readable. Those that
//!   take addresses of unknown extent are `unsafe`, and trust the caller as the header describes.
//! - C's enumerations arrive as integers, and are checked.
//! - Each body runs inside [`boundary::enter`], which catches panics and keeps the message.

#![allow(non_camel_case_types, non_snake_case, non_upper_case_globals)]

/// cbindgen:ignore
mod aliases;
mod boundary;
mod collectives;
mod config;
mod convert;
/// cbindgen:ignore
mod dump;
mod group;
mod handle;
mod init;
mod library;
mod life;
mod memory;
mod operators;
mod parameters;
/// cbindgen:ignore
mod python;
mod queries;
mod signals;
mod streams;
mod transfers;
/// cbindgen:ignore
mod unsupported;
mod windows;

//! The GPU kernels, their argument layouts, and the SIMD reductions of the host.

//! Element types, and one small interface over HIP, CUDA and the host.

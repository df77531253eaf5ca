//! Runs plans and point-to-point transfers on the CPU.

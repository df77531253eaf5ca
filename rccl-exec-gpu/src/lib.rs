//! Runs plans and point-to-point transfers on a GPU.

//! Direct access to a peer's memory.

//! Whole-system tests of the built library, through its C ABI.

fn main() {}

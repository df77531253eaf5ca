//! Shared host memory between the ranks of a node.

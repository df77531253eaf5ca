//! Each kind of network alone, through one shared body of tests.

mod body;
mod pair;
mod tcp;

//! Each kind of network alone, through one shared body of tests.

mod body;
mod gpu;
mod pair;
mod plugin;
mod switchboard;
mod tcp;
mod verbs;

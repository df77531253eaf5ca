//! Collective algorithms as data, with their verifier and cost model.

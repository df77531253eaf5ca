//! The crate as its users see it, in one binary so that it links once.

mod corpus;
mod detection;
mod files;
mod rings;
mod routes;
mod support;

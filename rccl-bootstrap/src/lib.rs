//! How ranks find each other, and how they learn that one has failed.

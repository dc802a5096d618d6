//! The channels that need no server: the conformance suite, and what is particular to each.

mod conformance;
mod memory;

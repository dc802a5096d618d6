//! The channels that need no server: the conformance suite, and what is particular to each.

mod conformance;
mod file;
mod memory;
mod spillable;
#[path = "../support/mod.rs"]
mod support;

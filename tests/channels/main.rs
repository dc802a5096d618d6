//! The channels that need no server: the conformance suite, and what is particular to each.

mod conformance;
mod file;
#[allow(dead_code, reason = "the tests of `channel-inspect` use the rest")]
#[path = "../inspect/fixture.rs"]
mod fixture;
mod forwarded;
mod ids;
mod memory;
mod producers;
mod spillable;
#[path = "../support/mod.rs"]
mod support;

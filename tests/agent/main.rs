//! Configuration, the flow, and the agent around them.

#[path = "../support/mod.rs"]
mod support;

mod batching;
mod check;
mod command;
mod docs;
mod encryption;
mod fan_out;
mod kit;
mod lifecycle;
mod reload;
mod routing;
mod sinks;
mod stuck;
mod syntax;

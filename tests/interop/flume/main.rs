//! The network sources, sinks and clients against real peers. Run it with `tests/interop/run flume`.

#[path = "../../support/mod.rs"]
mod support;

mod agents;
mod clients;
mod parity;
mod peers;
mod pipeline;
mod stores;
mod takeover;
mod tools;

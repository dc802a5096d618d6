//! The interceptors, and the sources that read neither files nor sockets.

mod exec;
mod generator;
mod guards;
mod interceptors;
mod redact;
#[path = "../support/mod.rs"]
mod support;

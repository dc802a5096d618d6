//! channel-inspect and the takeover.

mod fixture;
mod flume_reader;

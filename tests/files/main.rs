//! The file sources and sinks.

//! The network sources, sinks and clients.

//! Tests against real flume peers.

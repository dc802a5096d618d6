//! Tests against real postgres peers.

//! Tests against real kafka peers.

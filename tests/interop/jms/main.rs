//! Tests against real jms peers.

//! Tests against real hdfs peers.

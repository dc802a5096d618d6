//! Readers of the files that Flume stores.

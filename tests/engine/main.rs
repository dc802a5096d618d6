//! The file channel, through its public API on real files.

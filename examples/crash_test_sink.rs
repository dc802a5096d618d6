//! Crash-tests a sink of your own.

fn main() {}

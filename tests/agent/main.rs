//! Configuration, flows and the command line.

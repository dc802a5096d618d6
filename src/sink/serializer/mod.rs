//! Turning events into the bytes of a file.

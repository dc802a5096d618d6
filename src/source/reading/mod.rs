//! Turning the bytes of files and pipes into events.

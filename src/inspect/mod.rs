//! Reading, verifying and repairing channel directories.

//! The file channel under crashes and bad disks.

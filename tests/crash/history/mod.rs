//! Restores, clones, and directories that come and go.

mod cases;
pub mod files;

//! The shared rigs.

#![allow(unused_imports, reason = "each file uses a part")]

pub use crate::support::*;

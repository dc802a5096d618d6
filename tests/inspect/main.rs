//! channel-inspect and the takeover.

#[path = "../support/mod.rs"]
mod support;

mod advice;
mod agreement;
mod changes;
mod fixture;
mod flume_encrypted;
mod flume_reader;
mod forgeries;
mod forgotten;
mod healing;
mod key_stores;
mod keys;
mod lost_keys;
mod reading;
mod replay;
mod runbook;
mod specimen;
mod strays;
mod takeover;
mod tool;
mod troubles;

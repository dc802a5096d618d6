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
mod key_stores;
mod reading;
mod runbook;
mod specimen;
mod takeover;
mod tool;
mod troubles;

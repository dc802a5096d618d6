//! The taildir and spooldir sources and the file_roll sink, alone and from file to file.

#[path = "../support/mod.rs"]
mod support;

mod adoption;
mod costs;
mod crashes;
mod file_roll;
mod real_agent;
mod rig;
mod rotation;
mod spooldir;
mod taildir;

//! The taildir and spooldir sources and the file_roll sink, alone and from file to file.

#[path = "../support/mod.rs"]
mod support;

mod adoption;
mod archives;
mod containers;
mod costs;
mod crashes;
mod file_roll;
mod flow;
mod generations;
mod histories;
mod interceptor_costs;
mod last_lines;
mod losses;
mod mix_ups;
mod multiline;
mod neighbours;
mod no_birth_times;
mod real_agent;
mod real_rig;
mod resuming;
mod rig;
mod rotation;
mod split_records;
mod spooldir;
mod stored_bytes;
mod taildir;
mod unfilled;
mod wildcards;

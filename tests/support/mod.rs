//! The rigs that the suites share, a file for each job. A test imports all of them from `crate::support`.

#![allow(dead_code, unused_imports, reason = "each test binary uses a part")]

mod channel;
mod events;
mod java;
mod ports;
mod process;
mod proxy;
mod relay;
mod scale;
mod tls;
mod wait;

pub use self::{
    channel::*, events::*, java::*, ports::*, process::*, proxy::*, relay::*, scale::*, tls::*, wait::*,
};

#[cfg(feature = "agent")]
mod agent;
#[cfg(feature = "agent")]
mod build;
#[cfg(feature = "agent")]
mod config;
#[cfg(feature = "agent")]
mod driven;
#[cfg(feature = "agent")]
mod feed;
#[cfg(feature = "agent")]
mod kills;
#[cfg(feature = "agent")]
mod monitor;
#[cfg(feature = "agent")]
mod sink;
#[cfg(feature = "agent")]
mod source;

#[cfg(feature = "agent")]
pub use self::{agent::*, build::*, config::*, driven::*, feed::*, kills::*, monitor::*, sink::*, source::*};

#[cfg(feature = "network")]
mod listener;

#[cfg(feature = "network")]
pub use self::listener::*;

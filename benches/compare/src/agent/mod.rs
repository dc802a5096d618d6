//! The real agent, driven from outside as its users would.

mod destinations;
mod latency;
mod plugin;
mod process;
mod records;
mod throughput;

use anyhow::Result;

use crate::{Arguments, load};

/// With its line end.
const LINE_BYTES: usize = 201;

pub fn run(arguments: &Arguments) -> Result<()> {
    type Measurement = fn(&Arguments) -> Result<()>;
    let all = [
        ("flows", throughput::flows as Measurement),
        ("records", records::formats),
        ("many files", throughput::many_files),
        ("many connections", throughput::many_connections),
        ("java", plugin::json_interceptor),
        ("s3", destinations::s3),
        ("bulk", destinations::bulk),
        ("idle", latency::idle),
        ("restart", latency::restart),
    ];
    all.into_iter().filter(|(name, _)| arguments.wants(name)).try_for_each(|(_, measure)| measure(arguments))
}

fn lines(count: usize) -> Vec<u8> {
    load::bodies(count, LINE_BYTES - 1).into_iter().flat_map(|body| body.into_iter().chain([b'\n'])).collect()
}

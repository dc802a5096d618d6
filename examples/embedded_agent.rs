//! An agent inside a program: `cargo run --example embedded_agent`.
//!
//! The program puts events, and the agent keeps them in a file channel until its sink has written them.

use std::error::Error;

use logchute::agent::{Agent, Configuration, Registry, Role};
use logchute::{Batch, Event};

fn main() -> Result<(), Box<dyn Error>> {
    let scratch = tempfile::tempdir()?;
    let dir = scratch.path().display();
    let flow = format!(
        "a1.sources = app
         a1.channels = c1
         a1.sinks = k1
         a1.sources.app.type = embedded
         a1.sources.app.channels = c1
         a1.channels.c1.type = file
         a1.channels.c1.checkpointDir = {dir}/checkpoint
         a1.channels.c1.dataDirs = {dir}/data
         a1.sinks.k1.type = file_roll
         a1.sinks.k1.sink.directory = {dir}/out
         a1.sinks.k1.channel = c1"
    );
    let agent = Agent::start(Registry::default(), Configuration::parse("flow", flow)?, "a1")?;

    let events: Vec<Event> = (1..=3).map(|order| Event::new(format!("order {order} was paid"))).collect();
    // When this returns, the events are on disk.
    agent.put("app", &Batch::from_iter(&events))?;

    let status = agent.status();
    let backlog =
        || status.components().into_iter().filter(|c| c.role == Role::Channel).filter_map(|c| c.stats);
    while backlog().any(|stats| stats.events > 0) {
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    agent.stop();

    for file in std::fs::read_dir(scratch.path().join("out"))? {
        print!("{}", std::fs::read_to_string(file?.path())?);
    }
    Ok(())
}

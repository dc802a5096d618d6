//! logchute beside the disk's limit and its peers. `docs/performance.md` has the method and the results.

mod agent;
mod contenders;
mod load;
mod queues;
mod report;
mod scaling;
mod slow_disk;

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{Parser, ValueEnum};

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Suite {
    /// The file channel, the disk and other durable queues.
    Queues,
    /// Event sizes, many segments, a cold cache and a slow disk.
    Scaling,
    /// The real agent, and Flume if its jars are given.
    Agent,
}

#[derive(Parser)]
struct Arguments {
    /// What to run; everything if none is named.
    suites: Vec<Suite>,
    /// A folder on the disk to measure. The work is done in a new folder inside it.
    #[arg(long, default_value = ".")]
    dir: PathBuf,
    /// How often each measurement is taken.
    #[arg(long, default_value_t = 7, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
    /// Only the measurements whose name contains this.
    #[arg(long, default_value = "")]
    only: String,
    /// Draws the steady state's table as an SVG file.
    #[arg(long)]
    chart: Option<PathBuf>,
    /// The agent to drive.
    #[arg(long, default_value = "logchute")]
    logchute: PathBuf,
    /// A folder with Flume's jars.
    #[arg(long)]
    flume: Option<PathBuf>,
    /// An older agent, whose Avro hop takes turns with this one's.
    #[arg(long)]
    baseline_agent: Option<PathBuf>,
    /// A bucket's URL, such as http://127.0.0.1:9000/bench. It needs AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and
    /// AWS_REGION.
    #[arg(long)]
    s3: Option<String>,
    /// The URL of an Elasticsearch or OpenSearch server, in which indexes are made and deleted.
    #[arg(long)]
    bulk: Option<String>,
}

impl Arguments {
    fn wants(&self, name: &str) -> bool {
        name.contains(&self.only)
    }

    fn scratch(&self) -> Result<tempfile::TempDir> {
        let dir = std::path::absolute(&self.dir)?;
        let scratch = tempfile::Builder::new().prefix("bench-").tempdir_in(&dir);
        scratch.with_context(|| format!("cannot make a folder in {}", dir.display()))
    }
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let runs = |suite| arguments.suites.is_empty() || arguments.suites.contains(&suite);
    if runs(Suite::Queues) {
        queues::run(&arguments)?;
    }
    if runs(Suite::Scaling) {
        scaling::run(&arguments)?;
    }
    if runs(Suite::Agent) {
        agent::run(&arguments)?;
    }
    Ok(())
}

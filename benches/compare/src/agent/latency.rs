//! How soon the agent delivers: when it is idle, and after a kill.

use std::fs::{self, File};
use std::io::Write;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;
use logchute::FileChannel;

use super::process::{Agent, FILE_ROLL, Program, bytes_in, taildir};
use super::{LINE_BYTES, lines};
use crate::Arguments;
use crate::contenders::file_channel::options;
use crate::load::{self, Budget};
use crate::report::{self, Rounds, figure};

const STEP: Duration = Duration::from_micros(100);
const QUIET: Duration = Duration::from_secs(3);

pub fn idle(arguments: &Arguments) -> Result<()> {
    report::table("An idle agent", &["Agent", "A lone line, ms", "Resident MiB", "Wake-ups a second"]);
    let flume = arguments.flume.as_deref().map(|jars| ("Flume", Program::Flume(jars)));
    for (name, program) in [("logchute", Program::Logchute(&arguments.logchute))].into_iter().chain(flume) {
        let dir = arguments.scratch()?;
        let (mut log, line) = (File::create_new(dir.path().join("in.log"))?, lines(1));
        let mut agent = Agent::start(program, dir.path(), &(taildir(dir.path()) + FILE_ROLL))?;
        let mut times = Vec::new();
        for count in 1..=1 + 2 * u64::from(arguments.rounds) {
            let start = Instant::now();
            log.write_all(&line)?;
            agent.wait_for_output(STEP, count * LINE_BYTES as u64)?;
            times.push(start.elapsed());
            sleep(QUIET / 4);
        }
        let sleeps = agent.sleeps()?;
        sleep(QUIET);
        let wake_ups = figure((agent.sleeps()? - sleeps) / QUIET.as_secs_f64());
        // The first line waited for the agent to start.
        let times = Rounds::from_iter(&times[1..]);
        report::row(&[name, &times.summary(1e3), &figure(agent.memory("VmRSS")?), &wake_ups]);
    }
    Ok(())
}

pub fn restart(arguments: &Arguments) -> Result<()> {
    const ROOM: &str = "channels.c.capacity = 1000000000\n";
    const BUSY_SOURCE: &str =
        "sources = r\nsources.r.channels = c\nsources.r.type = stress\nsources.r.size = 200";
    let columns =
        ["Queued", "Start to first delivery, ms", "Peak MiB", "Disk bytes per event beyond its body"];
    report::table("After a kill in the middle of putting; 200-byte events, batch 100", &columns);
    let (dir, program, mut queued) = (arguments.scratch()?, Program::Logchute(&arguments.logchute), 0);
    for events in [1_000_000, 2_000_000, 10_000_000, 50_000_000] {
        let channel = FileChannel::open_with(options(dir.path()))?;
        let (before, data) = (channel.len(), dir.path().join("data"));
        let budget = Budget { time: Duration::MAX, bytes: (events - queued) * 200 };
        let bytes_before = bytes_in(&data)?;
        load::put_in_flight(&channel, 8, &load::bodies(100, 200), budget)?;
        let overhead = (bytes_in(&data)? - bytes_before) as f64 / (channel.len() - before) as f64 - 200.0;
        channel.close()?;
        queued = events;
        let (mut times, mut peak) = (Vec::new(), 0f64);
        for _ in 0..arguments.rounds {
            let killed = Agent::start(program, dir.path(), &format!("{ROOM}{BUSY_SOURCE}"))?;
            sleep(Duration::from_millis(fastrand::u64(150..250)));
            drop(killed);
            fs::remove_dir_all(dir.path().join("out"))?;
            let start = Instant::now();
            let mut agent = Agent::start(program, dir.path(), &format!("{ROOM}{FILE_ROLL}"))?;
            agent.wait_for_output(STEP, 1)?;
            times.push(start.elapsed());
            peak = peak.max(agent.memory("VmHWM")?);
        }
        let times = Rounds::from_iter(&times).summary(1e3);
        report::row(&[&format!("{} million", events / 1_000_000), &times, &figure(peak), &figure(overhead)]);
    }
    Ok(())
}

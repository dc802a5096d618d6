//! `logchute drain`.

use std::collections::BTreeSet;
use std::error::Error;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::Args;

use super::run::{Signals, TICK};
use super::{Outcome, Target};
use crate::agent::plan::{Extent, Plan};
use crate::agent::{Agent, AgentStatus, ComponentStatus, Registry, Role, dead_letters};
use crate::cli::{self, Unit};
use crate::config::properties::read_file;
use crate::fs::At;

#[derive(Args)]
pub(super) struct DrainArgs {
    #[command(flatten)]
    target: Target,
    /// Gives up after this many seconds, and says what is left.
    #[arg(long, value_name = "SECONDS")]
    timeout: Option<u64>,
}

/// A channel that is not known to be empty.
struct Backlog {
    channel: String,
    /// The count, or why the channel cannot be read.
    events: Result<u64, String>,
    has_sink: bool,
}

pub(super) fn drain(registry: Registry, DrainArgs { target, timeout }: &DrainArgs) -> Outcome {
    target.launch.prepare()?;
    let signals = Signals::register()?;
    let began = Instant::now();
    let configuration = target.parse(&read_file(&target.conf_file)?)?;
    let status = AgentStatus::new(configuration.choose(target.name.as_deref())?);
    let (plan, findings) = Plan::build(&registry, &configuration, &status, Extent::Whole);
    // With an unset variable in it a path means nothing, and the start reports that.
    if findings.unset.is_empty() {
        expect_directories(&plan)?;
    }
    let agent =
        Agent::start_with(signals.stop_flag(), registry, configuration, status.clone(), Extent::SinksOnly)?;

    let progress = cli::progress_bar("draining", Unit::Count("events"), Some(0));
    let mut left = loop {
        let components = status.components();
        let (left, done) = (backlogs(&status, &components), taken(&components));
        progress
            .set_length(done + left.iter().filter_map(|backlog| backlog.events.as_ref().ok()).sum::<u64>());
        progress.set_position(done);
        let is_late = timeout.is_some_and(|seconds| began.elapsed() >= Duration::from_secs(seconds));
        if is_late || signals.should_stop() || !left.iter().any(|backlog| backlog.has_sink) {
            break left
                .into_iter()
                .map(|backlog| (taken_from(&components, &backlog.channel), backlog))
                .collect::<Vec<_>>();
        }
        std::thread::sleep(TICK);
    };
    progress.finish_and_clear();
    agent.stop();

    // The sinks went on until they were stopped. A take that was syncing is in neither `events` nor
    // `taken_before`, so this can fall short, and never proves a channel empty.
    let components = status.components();
    for (taken_before, backlog) in &mut left {
        let since = taken_from(&components, &backlog.channel) - *taken_before;
        backlog.events.iter_mut().for_each(|events| *events = events.saturating_sub(since));
    }
    summarise(&components, left.iter().map(|(_, backlog)| backlog))?;
    let mut is_empty = left.is_empty();
    let channel_dirs = plan.channels.iter().flat_map(|channel| channel.keeper.factory.directories());
    let mut found = dead_letters::find(channel_dirs.chain([plan.dead_letter_home.clone()]))?;
    found.extend(plan.channels.iter().filter_map(|channel| channel.keeper.factory.dead_letter_dir()));
    for dir in plan.dead_letters.iter().chain(&found).collect::<BTreeSet<_>>() {
        if let count @ 1.. = dead_letters::count(dir)? {
            let dir = dir.to_string_lossy();
            cli::print(format_args!(
                "{} holds {count} dead letters; see channel-inspect",
                cli::escape(&*dir)
            ))?;
            is_empty = false;
        }
    }
    Ok(if is_empty { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Opening a channel in the wrong place would create an empty one, and call the real one drained.
fn expect_directories(plan: &Plan) -> Result<(), Box<dyn Error>> {
    for channel in &plan.channels {
        if let Some(dir) = channel.keeper.factory.directories().first()
            && !dir.try_exists().at("look for", dir)?
        {
            let (name, dir) = (&channel.part.name, std::path::absolute(dir)?);
            let advice = "run `drain` as the agent's user, in the agent's working directory";
            return Err(format!("channel {name} is not in {}; {advice}", dir.display()).into());
        }
    }
    Ok(())
}

fn backlogs(status: &AgentStatus, components: &[ComponentStatus]) -> Vec<Backlog> {
    let backlog = |channel: &ComponentStatus| Backlog {
        channel: channel.name.clone(),
        events: count_events(status, channel),
        has_sink: components.iter().any(|sink| sink.channels.contains(&channel.name)),
    };
    channels(components).map(backlog).filter(|backlog| backlog.events != Ok(0)).collect()
}

fn count_events(status: &AgentStatus, channel: &ComponentStatus) -> Result<u64, String> {
    let open = status.find(Role::Channel, &channel.name).and_then(|lasting| lasting.link.channel().ok());
    match open.filter(|open| open.check().is_ok()) {
        Some(open) => open.backlog().map_err(|error| error.to_string()),
        None => Err(channel.last_error.clone().map_or_else(|| "it is not open".into(), |(_, error)| error)),
    }
}

fn channels(components: &[ComponentStatus]) -> impl Iterator<Item = &ComponentStatus> {
    components.iter().filter(|component| component.role == Role::Channel)
}

fn taken_from(components: &[ComponentStatus], name: &str) -> u64 {
    let channel = channels(components).find(|channel| channel.name == name);
    channel.map_or(0, |channel| channel.counters.named("EventTakeSuccessCount").get())
}

fn taken(components: &[ComponentStatus]) -> u64 {
    channels(components).map(|channel| taken_from(components, &channel.name)).sum()
}

fn summarise<'a>(
    components: &[ComponentStatus],
    left: impl Iterator<Item = &'a Backlog>,
) -> std::io::Result<()> {
    cli::print(format_args!("drained {} events", taken(components)))?;
    for Backlog { channel, events, has_sink } in left {
        let state = match events {
            Err(cause) => format!("could not be read ({})", cli::escape(cause)),
            Ok(0) => "may still hold events; run `drain` again".into(),
            Ok(events) => format!("still holds {events} events"),
        };
        let why = if *has_sink { "" } else { ", and has no sink" };
        cli::print(format_args!("channel {} {state}{why}", cli::escape(channel)))?;
    }
    Ok(())
}

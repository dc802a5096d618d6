//! An agent inside a program.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::plan::{Extent, Plan};
use super::supervisor::{Restart, Supervisor};
use super::{AgentStatus, ComponentStatus, Configuration, Registry, Role, StartError};
use crate::api::{
    ChannelError, ComponentError, EventDrivenSource, Guarantee, Intake, LifecycleState, Source,
};
use crate::config::{ConfigError, SourceType};
use crate::event::Batch;

/// Why an agent could not start, reload or take events.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum AgentError {
    /// The configuration has these errors.
    #[error("{}", .0.iter().map(ConfigError::to_string).collect::<Vec<_>>().join("\n"))]
    Config(Vec<ConfigError>),
    /// A component needs a person's help.
    #[error(transparent)]
    Start(#[from] StartError),
    /// A reload would have closed a memory channel that could not be drained.
    #[error("channel {channel} holds {events} events in memory that no sink took; reload once it is empty")]
    Undrained {
        /// The channel's name.
        channel: String,
        /// The events in it.
        events: u64,
    },
    /// Going back after a failed reload would have left this channel without the key that it has begun to use.
    #[error("channel {0} now uses a key that the old settings lack")]
    Rekeyed(String),
    /// There is no running `embedded` source of this name.
    #[error("no source `{0}` of type `embedded` is running")]
    NoSource(String),
    /// A channel refused the events, or failed.
    #[error(transparent)]
    Channel(#[from] ChannelError),
}

impl From<ConfigError> for AgentError {
    fn from(error: ConfigError) -> Self {
        Self::Config(vec![error])
    }
}

/// A running agent. It logs through the `log` crate and handles no signals. Dropping it stops it.
///
/// ```
/// use logchute::agent::{Agent, Configuration, Registry};
/// use logchute::{Batch, Event};
///
/// let flow = "
///     a1.sources = app
///     a1.channels = c1
///     a1.sinks = k1
///     a1.sources.app.type = embedded
///     a1.sources.app.channels = c1
///     a1.channels.c1.type = memory
///     a1.sinks.k1.type = logger
///     a1.sinks.k1.channel = c1
/// ";
/// let agent = Agent::start(Registry::default(), Configuration::parse("flow", flow)?, "a1")?;
/// agent.put("app", &Batch::from_iter([&Event::new("hello")]))?;
/// agent.stop();
/// # Ok::<(), logchute::agent::AgentError>(())
/// ```
pub struct Agent {
    registry: Registry,
    configuration: Configuration,
    extent: Extent,
    supervisor: Supervisor,
    /// Set from a reload that failed after it had stopped components, until one succeeds.
    fallback: Option<Fallback>,
}

/// How much of a flow could be set up after a failed reload. Its components may still have failed to start.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Fallback {
    Whole,
    Partial,
}

impl Agent {
    /// Starts the agent called `name`. A peer that is down does not fail this; it is tried again and again.
    pub fn start(registry: Registry, configuration: Configuration, name: &str) -> Result<Self, AgentError> {
        Self::start_with(Arc::default(), registry, configuration, name, Extent::Whole)
    }

    /// Once `is_stopping` is set, neither this nor a reload waits for components to start.
    pub(super) fn start_with(
        is_stopping: Arc<AtomicBool>,
        registry: Registry,
        configuration: Configuration,
        name: &str,
        extent: Extent,
    ) -> Result<Self, AgentError> {
        let supervisor = Supervisor::new(AgentStatus::new(name), is_stopping);
        let mut agent = Self { registry, configuration, extent, supervisor, fallback: None };
        let plan = agent.plan(&agent.configuration)?;
        agent.supervisor.apply(plan, Restart::Changed)?;
        Ok(agent)
    }

    /// Commits events through a source of type `embedded`, from any thread.
    pub fn put(&self, source: &str, batch: &Batch) -> Result<(), AgentError> {
        let intake = self.supervisor.intake(source, SOURCE.name);
        intake.ok_or_else(|| AgentError::NoSource(source.to_owned()))?.put(batch, &[])?;
        Ok(())
    }

    /// A view of the components and their counters.
    pub fn status(&self) -> AgentStatus {
        self.supervisor.status.clone()
    }

    /// Changes to a new configuration, restarting only what differs. After an error the old one is back,
    /// and [`status`](Self::status) shows any of its components that could not start again.
    pub fn reload(&mut self, configuration: Configuration) -> Result<(), AgentError> {
        self.reload_with(Ok(configuration), Restart::Changed)
    }

    pub(super) fn reload_with(
        &mut self,
        parsed: Result<Configuration, ConfigError>,
        restart: Restart,
    ) -> Result<(), AgentError> {
        let changed =
            parsed.map_err(AgentError::from).and_then(|configuration| self.change(configuration, restart));
        self.status().reloaded(changed.is_ok());
        changed
    }

    fn change(&mut self, configuration: Configuration, restart: Restart) -> Result<(), AgentError> {
        let applied = self.supervisor.apply(self.plan(&configuration)?, restart);
        if applied.is_ok() {
            (self.configuration, self.fallback) = (configuration, None);
        } else if let Err(error) = self.force() {
            // The new flow has queued events that going back would lose.
            log::error!("the new flow stays, since the old one cannot be restored: {error}");
            self.configuration = configuration;
            return self.force();
        }
        applied
    }

    /// Runs all that can be run of its configuration.
    fn force(&mut self) -> Result<(), AgentError> {
        let (plan, findings) = Plan::build(&self.registry, &self.configuration, &self.status(), self.extent);
        findings.errors.iter().for_each(|error| log::error!("a part of the flow is left out: {error}"));
        let applied = self.supervisor.apply(plan, Restart::Regardless);
        let is_whole = applied.is_ok() && findings.errors.is_empty();
        self.fallback = Some(if is_whole { Fallback::Whole } else { Fallback::Partial });
        applied
    }

    /// Names what is not running after a failed reload. A source or sink that no reload has stopped does not count.
    pub(super) fn stopped_parts(&self) -> Vec<String> {
        let is_stopped = |it: &ComponentStatus| {
            it.state == LifecycleState::Error && (self.fallback.is_some() || it.role == Role::Channel)
        };
        let stopped = self.status().components().into_iter().filter(is_stopped);
        let left_out = (self.fallback == Some(Fallback::Partial)).then(|| "what was left out".to_owned());
        stopped.map(|it| format!("{} {}", it.role.name(), it.name)).chain(left_out).collect()
    }

    /// Stops the sources, drains the memory channels, stops the sinks and closes the channels.
    pub fn stop(self) {}

    fn plan(&self, configuration: &Configuration) -> Result<Plan, AgentError> {
        configuration.choose(Some(self.status().name()))?;
        let (plan, mut findings) = Plan::build(&self.registry, configuration, &self.status(), self.extent);
        findings.warnings.extend(configuration.stray_lines());
        findings.warnings.sort();
        for warning in findings.warnings {
            log::warn!(target: super::logging::UNLIMITED, "{warning}");
        }
        findings.errors.append(&mut findings.unset);
        findings.errors.sort();
        findings.errors.dedup();
        if findings.errors.is_empty() { Ok(plan) } else { Err(AgentError::Config(findings.errors)) }
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        self.supervisor.stop();
    }
}

pub(super) const SOURCE: SourceType = SourceType {
    name: "embedded",
    aliases: &["org.apache.flume.agent.embedded.EmbeddedSource"],
    summary: "Takes events from the program that embeds the agent, through `Agent::put`.",
    keys: &[],
    ignored: &[],
    build: |_, _| Ok(Source::EventDriven(Box::new(EmbeddedSource))),
};

/// It has nothing to do, since [`Agent::put`] goes straight to its intake.
struct EmbeddedSource;

impl EventDrivenSource for EmbeddedSource {
    fn start(&mut self, _: Arc<dyn Intake>) -> Result<(), ComponentError> {
        Ok(())
    }

    fn check(&mut self) -> Result<(), ComponentError> {
        Ok(())
    }

    fn stop(&mut self) -> Result<(), ComponentError> {
        Ok(())
    }

    fn outlasts_reloads(&self) -> bool {
        true
    }

    fn guarantee(&self) -> Guarantee {
        Guarantee::AtLeastOnce("a put whose outcome is unknown may be repeated")
    }
}

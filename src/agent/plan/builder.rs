//! Builds a plan, and gathers all that is wrong with it on the way.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use super::keys::{
    AgentSettings, ChainSettings, GROUP_KEYS, GroupSettings, Keys, SINK_KEYS, SOURCE_KEYS, SinkSettings,
    SourceSettings, TYPE_KEY,
};
use super::{ChannelPlan, Extent, GroupPlan, Plan, Signature, SourcePlan};
use crate::agent::configuration::{Configuration, Findings};
use crate::agent::registry::{Registry, Types};
use crate::agent::status::{AgentStatus, Lasting, Part, Role};
use crate::agent::unread::{self, Scope, Scopes, likely};
use crate::agent::{dead_letters, embedded};
use crate::api::{ChannelFactory, Environment, Interceptor, Source};
use crate::backoff::BackoffSettings;
use crate::config::{ComponentType, ConfigError, Context, Key, Words};
use crate::flow::channel_keeper::ChannelKeeper;
use crate::flow::group::{Group, Member};
use crate::flow::source_runner::SourceRunner;
use crate::flow::{DeadLetters, Routing, SinkDriver};

/// The most names in one list.
const MAX_LISTED: usize = 1000;

impl Plan {
    /// Builds what it can of the agent that `status` names. The plan may only run if there are no errors.
    pub(in crate::agent) fn build(
        registry: &Registry,
        configuration: &Configuration,
        status: &AgentStatus,
        extent: Extent,
    ) -> (Self, Findings) {
        let mut findings = Findings::default();
        let agent = configuration.context(status.name(), &mut findings);
        let mut builder = Builder {
            registry,
            status,
            agent: &agent,
            findings,
            scopes: Scopes::new(),
            channels: BTreeMap::new(),
            directories: BTreeMap::new(),
            plan: Self::default(),
        };
        let built = builder.agent(extent);
        builder.keep(built);
        let Builder { mut findings, scopes, plan, .. } = builder;
        findings.warnings.extend(agent.take_warnings());
        unread::report(&agent, &scopes, &mut findings);
        // What follows from an unset variable says nothing new.
        let unset: BTreeSet<_> = findings.unset.iter().map(|error| error.location.clone()).collect();
        findings.errors.retain(|error| !unset.contains(&error.location));
        findings.warnings.retain(|warning| !unset.contains(&warning.location));
        findings.hide_secrets();
        (plan, findings)
    }
}

struct Builder<'a> {
    registry: &'a Registry,
    status: &'a AgentStatus,
    agent: &'a Context,
    findings: Findings,
    scopes: Scopes,
    /// Every listed channel, with its factory unless it is faulty.
    channels: BTreeMap<String, (Lasting, Option<Arc<dyn ChannelFactory>>)>,
    /// Who locks which directory.
    directories: BTreeMap<PathBuf, String>,
    plan: Plan,
}

/// A sink that is yet to join a group.
struct LooseSink {
    part: Part,
    signature: Signature,
    member: Member,
}

impl Builder<'_> {
    fn keep<T>(&mut self, result: Result<T, ConfigError>) -> Option<T> {
        result.map_err(|error| self.findings.errors.push(error)).ok()
    }

    fn agent(&mut self, extent: Extent) -> Result<(), ConfigError> {
        let agent = self.agent;
        let settings = AgentSettings::read(agent)?;
        let channels = names(agent, "channels", settings.channels)?;
        let sources = names(agent, "sources", settings.sources)?;
        let sinks = names(agent, "sinks", settings.sinks)?;
        let groups = names(agent, "sinkgroups", settings.groups)?;
        if agent.text("configfilters").is_some() {
            return Err(agent.error(
                "configfilters",
                "these are not supported; pass secrets in through `${file:PATH}` or `${env:NAME}`",
            ));
        }
        if channels.is_empty() {
            return Err(agent.error("channels", "must name at least one channel"));
        }
        self.plan.drain_timeout = settings.drain_timeout.0;
        self.plan.dead_letter_home = dead_letters::home(agent, self.status.name());
        self.declare(agent, "an agent".into(), &[AgentSettings::KEYS], &[]);
        for name in &channels {
            self.component("channels", name, Self::channel);
        }
        for name in &sources {
            match extent {
                Extent::Whole => self.component("sources", name, Self::source),
                Extent::SinksOnly => self.component("sources", name, |_, _, _| Ok(())),
            };
        }
        let mut loose: Vec<LooseSink> =
            sinks.iter().filter_map(|name| self.component("sinks", name, Self::sink)).collect();
        loose.iter_mut().for_each(|sink| sink.member.lingers = matches!(extent, Extent::Whole));
        let mut ungrouped = sinks.clone();
        for name in &groups {
            self.component("sinkgroups", name, |builder, name, group| {
                builder.group(name, group, &mut ungrouped, &mut loose)
            });
        }
        self.plan.groups.extend(loose.into_iter().map(|LooseSink { part, signature, member }| GroupPlan {
            title: None,
            parts: vec![part],
            signature,
            group: Group::single(member),
        }));
        self.warn_of_dead_ends(&sinks);
        Ok(())
    }

    /// Builds one listed component, and records what is wrong with it.
    fn component<T>(
        &mut self,
        list: &str,
        name: &str,
        build: impl FnOnce(&mut Self, &str, &Context) -> Result<T, ConfigError>,
    ) -> Option<T> {
        let context = self.agent.child(list).child(name);
        self.scopes.insert(context.full_key(""), Scope::default());
        let built = build(self, name, &context).map_err(|error| match error.location {
            Some(_) => error,
            None => self.agent.error(
                list,
                format!(
                    "`{name}` has no settings; add `{}`, or take it off the list",
                    context.full_key("type")
                ),
            ),
        });
        self.completed(&context, built.is_ok());
        let noted = context.take_errors().into_iter();
        let is_further = |error: &ConfigError| built.as_ref().is_err_and(|first| first != error);
        self.findings.errors.extend(noted.filter(|error| error.location.is_some() && is_further(error)));
        self.keep(built)
    }

    fn declare(
        &mut self,
        context: &Context,
        title: String,
        keys: &[&'static [Key]],
        ignored: &'static [(&'static str, &'static str)],
    ) {
        let keys = keys.iter().copied().flatten().collect();
        self.scopes.insert(context.full_key(""), Scope { title, keys, ignored, complete: false });
    }

    fn completed(&mut self, context: &Context, complete: bool) {
        self.scopes.entry(context.full_key("")).or_default().complete = complete;
    }

    fn find_type<T>(
        &mut self,
        types: &Types<ComponentType<T>>,
        context: &Context,
        common: Keys,
    ) -> Result<ComponentType<T>, ConfigError> {
        self.scopes.entry(context.full_key("")).or_default();
        let kind = types.find(context)?;
        let keys = [kind.keys, common, &[std::slice::from_ref(TYPE_KEY)]].concat();
        self.declare(context, format!("the `{}` {}", kind.name, types.role), &keys, kind.ignored);
        Ok(kind)
    }

    fn lasting(&self, role: Role, name: &str) -> (Lasting, Environment) {
        let lasting = self.status.find(role, name).unwrap_or_else(|| Lasting::new(role, name));
        let (counters, stalls) = (lasting.counters.clone(), lasting.health.stalls.clone());
        let environment = Environment { counters, stalls, ..Environment::new(name) };
        (lasting, environment)
    }

    fn channel(&mut self, name: &str, context: &Context) -> Result<(), ConfigError> {
        let (lasting, environment) = self.lasting(Role::Channel, name);
        self.channels.insert(name.to_owned(), (lasting.clone(), None));
        let kind = self.find_type(&self.registry.channels, context, &[])?;
        let factory: Arc<dyn ChannelFactory> = (kind.build)(context, &environment)?.into();
        self.channels.insert(name.to_owned(), (lasting.clone(), Some(Arc::clone(&factory))));
        for dir in factory.directories() {
            self.claim(dir, format!("channel {name}")).map_err(|cause| {
                context.error(
                    "type",
                    format!("{cause}; give each channel its own `checkpointDir` and `dataDirs`"),
                )
            })?;
        }
        let guarantee = factory.guarantee();
        let keeper = ChannelKeeper { factory, link: lasting.link.clone(), health: lasting.health.clone() };
        let part = Part {
            role: Role::Channel,
            name: name.into(),
            kind: kind.name,
            channels: Vec::new(),
            guarantee,
            lasting,
        };
        self.plan.channels.push(ChannelPlan { part, signature: signature(context), keeper });
        Ok(())
    }

    fn claim(&mut self, dir: PathBuf, user: String) -> Result<(), String> {
        let resolved =
            dir.canonicalize().or_else(|_| std::path::absolute(&dir)).unwrap_or_else(|_| dir.clone());
        match self.directories.entry(resolved).or_insert_with(|| user.clone()) {
            first if *first == user => Ok(()),
            first => Err(format!("{first} uses the directory {} too", dir.display())),
        }
    }

    fn source(&mut self, name: &str, context: &Context) -> Result<(), ConfigError> {
        let (lasting, environment) = self.lasting(Role::Source, name);
        // First, so that faulty interceptors are reported along with a faulty source.
        let listed = names(context, "interceptors", ChainSettings::read(context)?.interceptors)?;
        let interceptors: Vec<_> =
            listed.iter().map(|name| self.interceptor(context, name, &environment)).collect();
        let kind = self.find_type(&self.registry.sources, context, SOURCE_KEYS)?;
        let source = match kind.name == embedded::SOURCE.name {
            true => Ok(Source::EventDriven(Box::new(lasting.inlet.clone()))),
            false => (kind.build)(context, &environment),
        };
        context.note_errors([source.as_ref().err()]);
        let channels = names(context, "channels", Some(SourceSettings::read(context)?.channels))?;
        let links = channels
            .iter()
            .map(|channel| Ok(self.listed_channel(context, "channels", channel)?.link.clone()));
        let links = links.collect::<Result<_, ConfigError>>()?;
        let source = source?;
        let (guarantee, batch_size) = match &source {
            Source::Pollable(source) => (source.guarantee(), source.batch_size()),
            Source::EventDriven(source) => (source.guarantee(), source.batch_size()),
        };
        self.check_batch_size(context, batch_size, &channels);
        let all_built = interceptors.iter().all(Option::is_some);
        let routing = Routing::configure(context, links, interceptors.into_iter().flatten().collect())?;
        let part =
            Part { role: Role::Source, name: name.into(), kind: kind.name, channels, guarantee, lasting };
        let routing = Arc::new(routing.with_dead_letters(self.dead_letters(context, &part)?));
        let backoff = BackoffSettings::read(context)?.into();
        let runner =
            SourceRunner { source, environment, routing, backoff, health: part.lasting.health.clone() };
        self.plan.sources.extend(all_built.then(|| SourcePlan {
            part,
            signature: signature(context),
            runner,
        }));
        Ok(())
    }

    fn interceptor(
        &mut self,
        source: &Context,
        name: &str,
        environment: &Environment,
    ) -> Option<Box<dyn Interceptor>> {
        let context = source.child("interceptors").child(name);
        let built = self.find_type(&self.registry.interceptors, &context, &[]).and_then(|kind| {
            (kind.build)(&context, &Environment { name: name.into(), ..environment.clone() })
        });
        let listed_at = || source.error("interceptors", "").location;
        self.completed(&context, built.is_ok());
        self.keep(built.map_err(|error| ConfigError { location: error.location.or_else(listed_at), ..error }))
    }

    fn sink(&mut self, name: &str, context: &Context) -> Result<LooseSink, ConfigError> {
        let (lasting, environment) = self.lasting(Role::Sink, name);
        let kind = self.find_type(&self.registry.sinks, context, SINK_KEYS)?;
        let sink = (kind.build)(context, &environment);
        context.note_errors([sink.as_ref().err()]);
        let channel = SinkSettings::read(context)?.channel;
        if channel.contains(char::is_whitespace) {
            return Err(context.error("channel", "must be a single name; a sink takes from one channel"));
        }
        let (link, sink) = (self.listed_channel(context, "channel", &channel)?.link.clone(), sink?);
        let (channels, guarantee) = (vec![channel], sink.guarantee());
        self.check_batch_size(context, sink.batching().take_events, &channels);
        let part =
            Part { role: Role::Sink, name: name.into(), kind: kind.name, channels, guarantee, lasting };
        let driver =
            SinkDriver::new(&environment, sink, link).with_dead_letters(self.dead_letters(context, &part)?);
        let member =
            Member::new(name, driver, BackoffSettings::read(context)?.into(), part.lasting.health.clone());
        Ok(LooseSink { part, signature: signature(context), member })
    }

    fn group(
        &mut self,
        name: &str,
        context: &Context,
        ungrouped: &mut Vec<String>,
        loose: &mut Vec<LooseSink>,
    ) -> Result<(), ConfigError> {
        self.declare(context, "a sink group".into(), GROUP_KEYS, &[]);
        let (mut parts, mut members, mut signature) = (Vec::new(), Vec::new(), signature(context));
        for sink in names(context, "sinks", Some(GroupSettings::read(context)?.sinks))? {
            if ungrouped.extract_if(.., |name| *name == sink).count() == 0 {
                let list = self.agent.full_key("sinks");
                return Err(context
                    .error("sinks", format!("`{sink}` is not listed in `{list}`, or is in another group")));
            }
            for sink in loose.extract_if(.., |loose| loose.part.name == sink) {
                parts.push(sink.part);
                members.push(sink.member);
                signature.extend(sink.signature);
            }
        }
        let group = Group::configure(context, members)?;
        let title = Some(format!("{name}, {}", context.text("processor.type").unwrap_or("default")));
        self.plan.groups.push(GroupPlan { title, parts, signature, group });
        Ok(())
    }

    fn listed_channel(&self, context: &Context, key: &str, name: &str) -> Result<&Lasting, ConfigError> {
        self.channels.get(name).map(|(lasting, _)| lasting).ok_or_else(|| {
            let listed = || self.channels.keys().map(String::as_str);
            let hint = likely(name, listed()).map_or_else(
                || format!(", which has: {}", listed().collect::<Vec<_>>().join(" ")),
                |near| format!("; did you mean `{near}`?"),
            );
            context
                .error(key, format!("`{name}` is not listed in `{}`{hint}", self.agent.full_key("channels")))
        })
    }

    fn factories<'a>(
        &'a self,
        names: &'a [String],
    ) -> impl Iterator<Item = (&'a String, &'a Arc<dyn ChannelFactory>)> {
        names.iter().filter_map(|name| Some((name, self.channels.get(name)?.1.as_ref()?)))
    }

    fn check_batch_size(&self, context: &Context, batch_size: Option<usize>, channels: &[String]) {
        let smallest =
            self.factories(channels).map(|(name, factory)| (factory.transaction_capacity(), name)).min();
        if let (Some(size), Some((capacity, channel))) = (batch_size, smallest)
            && size > capacity
        {
            let names_it = |key: &&str| key.to_lowercase().replace('-', "").ends_with("batchsize");
            let cause =
                format!("batches of {size} are cut to {capacity}, the `transactionCapacity` of {channel}");
            context.warn(context.keys().find(names_it).unwrap_or("type"), cause);
        }
    }

    fn dead_letters(&mut self, context: &Context, part: &Part) -> Result<DeadLetters, ConfigError> {
        let on_disk = |(name, factory): (_, &Arc<dyn ChannelFactory>)| {
            Some((name, factory.directories().into_iter().next()?))
        };
        let (channel, beside): (Option<&String>, _) =
            self.factories(&part.channels).find_map(on_disk).unzip();
        let margin = match (part.role, channel) {
            // These only move events that are stored already, and a full channel drains by it.
            (Role::Sink, _) => Some(0),
            (_, Some(name)) => self.agent.child("channels").child(name).get("minimumRequiredSpace")?,
            (_, None) => None,
        };
        let dir = dead_letters::directory(context, [self.status.name(), &part.name], part.role, beside)?;
        for own in [dir.join("data"), dir.join("checkpoint")] {
            self.claim(own, part.lasting.health.label.to_string())
                .map_err(|cause| context.error("deadLetterDir", cause))?;
        }
        self.plan.dead_letters.push(dir.clone());
        Ok(dead_letters::in_directory(dir, margin))
    }

    fn warn_of_dead_ends(&self, sinks: &[String]) {
        let taken: BTreeSet<_> =
            sinks.iter().filter_map(|sink| self.agent.text(&format!("sinks.{sink}.channel"))).collect();
        let is_fed = |name| self.plan.sources.iter().any(|source| source.part.channels.contains(name));
        for ChannelPlan { part, .. } in self.plan.channels.iter().filter(|channel| channel.is_volatile()) {
            if is_fed(&part.name) && !taken.contains(part.name.as_str()) {
                let cause = format!(
                    "no sink takes from `{}`, so it will fill up, and a stop loses its events",
                    part.name
                );
                self.agent.warn("channels", cause);
            }
        }
    }
}

/// The names in a list, each once.
fn names(context: &Context, key: &str, listed: Option<Words>) -> Result<Vec<String>, ConfigError> {
    let mut names = listed.unwrap_or_default().0;
    if names.len() > MAX_LISTED {
        return Err(context.error(key, format!("may list {MAX_LISTED} names at most")));
    }
    if names.iter().any(|name| name.contains([',', '#', ';', '"'])) {
        return Err(
            context.error(key, "must be names separated by spaces, with no commas, quotes or comment")
        );
    }
    let mut seen = BTreeSet::new();
    for repeated in names.extract_if(.., |name| !seen.insert(name.clone())) {
        context.warn(key, format!("`{repeated}` is listed twice"));
    }
    Ok(names)
}

fn signature(context: &Context) -> Signature {
    context.properties().map(|property| (property.key.clone(), property.value.trim().to_owned())).collect()
}

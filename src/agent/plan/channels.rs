//! Builds the channels, and works out what sources and sinks need of theirs.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::ChannelPlan;
use super::builder::{Builder, signature};
use crate::agent::dead_letters;
use crate::agent::status::{Part, Role};
use crate::agent::unread::likely;
use crate::api::ChannelFactory;
use crate::config::Context;
use crate::flow::channel_keeper::ChannelKeeper;
use crate::flow::{DeadLetters, Link};

impl Builder<'_> {
    pub(super) fn channel(&mut self, name: &str, context: &Context) -> Option<()> {
        let (handles, environment) = self.handles(Role::Channel, name);
        self.links.insert(name.to_owned(), handles.link.clone());
        let kind = self.find_type(&self.registry.channels, context, &[])?;
        let factory = self.read(context, |context| (kind.build)(context, &environment))?;
        for dir in factory.directories() {
            if let Err(cause) = self.claim(dir, format!("channel {name}")) {
                let advice = "give each channel its own `checkpointDir` and `dataDirs`";
                return self.fail(context, "type", format!("{cause}; {advice}"));
            }
        }
        let (channels, guarantee) = (Vec::new(), factory.guarantee());
        let (link, health) = (handles.link.clone(), handles.health.clone());
        let keeper = ChannelKeeper { factory: factory.into(), link, health };
        let part = Part {
            role: Role::Channel,
            name: name.into(),
            kind: kind.name,
            channels,
            guarantee,
            deduplicated_by: None,
            handles,
        };
        let mut signature = signature(context);
        // A key store can change while the settings stay the same.
        signature
            .push((context.full_key("encryption"), crate::key_store::fingerprint(&keeper.factory.keys())));
        self.plan.channels.push(ChannelPlan { part, signature, keeper });
        Some(())
    }

    fn claim(&mut self, dir: PathBuf, user: String) -> Result<(), String> {
        let resolved =
            dir.canonicalize().or_else(|_| std::path::absolute(&dir)).unwrap_or_else(|_| dir.clone());
        match self.directories.entry(resolved).or_insert_with(|| user.clone()) {
            first if *first == user => Ok(()),
            first => Err(format!("{first} uses the directory {} too", dir.display())),
        }
    }

    /// The channel that a source or sink names in `key`.
    pub(super) fn link(&mut self, context: &Context, key: &str, name: &str) -> Option<Link> {
        self.links.get(name).cloned().or_else(|| {
            let listed = || self.links.keys().map(String::as_str);
            let hint = likely(name, listed()).map_or_else(
                || format!(", which has: {}", listed().collect::<Vec<_>>().join(" ")),
                |near| format!("; did you mean `{near}`?"),
            );
            let list = self.agent.full_key("channels");
            self.fail(context, key, format!("`{name}` is not listed in `{list}`{hint}"))
        })
    }

    fn factories<'a>(
        &'a self,
        names: &'a [String],
    ) -> impl Iterator<Item = (&'a String, &'a dyn ChannelFactory)> {
        let find = |name: &String| self.plan.channels.iter().find(|channel| channel.part.name == *name);
        names.iter().filter_map(move |name: &String| Some((name, &*find(name)?.keeper.factory)))
    }

    pub(super) fn check_batch_size(&self, context: &Context, batch_size: Option<usize>, channels: &[String]) {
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

    pub(super) fn dead_letters(&mut self, context: &Context, part: &Part) -> Option<DeadLetters> {
        let (beside, margin) = self
            .factories(&part.channels)
            .find_map(|(_, it)| Some((it.directories().into_iter().next()?, it.minimum_required_space())))
            .unzip();
        // A sink's only move events that are stored already, and a full channel drains by it.
        let margin = if part.role == Role::Sink { Some(0) } else { margin.flatten() };
        let dir =
            self.keep(dead_letters::directory(context, [self.status.name(), &part.name], part.role, beside))?;
        for own in [dir.join("data"), dir.join("checkpoint")] {
            if let Err(cause) = self.claim(own, part.handles.health.label.to_string()) {
                return self.fail(context, "deadLetterDir", cause);
            }
        }
        self.plan.dead_letters.push(dir.clone());
        let keys = dead_letters::keys(self.factories(&part.channels).map(|(_, factory)| factory.keys()));
        let keys = self.keep(keys.map_err(|error| context.error("channels", error)))?;
        Some(dead_letters::in_directory(dir, margin, keys))
    }

    pub(super) fn warn_of_dead_ends(&self, sinks: &[String]) {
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

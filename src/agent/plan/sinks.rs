//! Builds the sinks, and joins them in groups.

use super::builder::{Builder, names, signature};
use super::keys::{GROUP_KEYS, GroupSettings, SINK_KEYS, SinkSettings};
use super::{Extent, GroupPlan};
use crate::agent::status::{Part, Role};
use crate::api::Waker;
use crate::backoff::BackoffSettings;
use crate::config::Context;
use crate::flow::SinkDriver;
use crate::flow::group::{Group, Member};
use crate::flow::runner::Control;

/// The listed sinks that are yet to join a group, by name, each as a group of one. A faulty one is `None`.
type Ungrouped<'a> = Vec<(&'a String, Option<GroupPlan>)>;

impl Builder<'_> {
    pub(super) fn sinks(&mut self, sinks: &[String], groups: &[String], extent: Extent) {
        let build = |builder: &mut Self, name: &str, context: &Context| builder.sink(name, context, extent);
        let mut ungrouped: Ungrouped<'_> =
            sinks.iter().map(|name| (name, self.component(self.agent, "sinks", name, build))).collect();
        for name in groups {
            self.component(self.agent, "sinkgroups", name, |builder, name, context| {
                builder.group(name, context, &mut ungrouped)
            });
        }
        self.plan.groups.extend(ungrouped.into_iter().filter_map(|(_, alone)| alone));
    }

    fn sink(&mut self, name: &str, context: &Context, extent: Extent) -> Option<GroupPlan> {
        let (handles, mut environment) = self.handles(Role::Sink, name);
        let own = self.plan.channels.iter().find(|it| context.text("channel") == Some(&it.part.name));
        environment.keys = own.map(|channel| channel.keeper.factory.keys()).unwrap_or_default();
        let kind = self.find_type(&self.registry.sinks, context, SINK_KEYS)?;
        let sink = self.read(context, |context| (kind.build)(context, &environment));
        let backoff = self.read(context, BackoffSettings::read);
        let channel = self.read(context, SinkSettings::read)?.channel;
        if channel.contains(char::is_whitespace) {
            return self.fail(context, "channel", "must be a single name; a sink takes from one channel");
        }
        let (link, sink) = (self.link(context, "channel", &channel)?, sink?);
        let (channels, guarantee, deduplicated_by) =
            (vec![channel], sink.guarantee(), sink.deduplicated_by());
        self.check_batch_size(context, sink.batching().take_events, &channels);
        let part = Part {
            role: Role::Sink,
            name: name.into(),
            kind: kind.name,
            channels,
            guarantee,
            deduplicated_by,
            handles,
        };
        let driver =
            SinkDriver::new(&environment, sink, link).with_dead_letters(self.dead_letters(context, &part)?);
        let control = Control::new(&part.handles.health, Waker::default());
        let mut member = Member::new(name, driver, backoff?.into(), control);
        member.lingers = extent == Extent::Whole;
        let group = Group::single(member);
        Some(GroupPlan { title: None, parts: vec![part], signature: signature(context), group })
    }

    fn group(&mut self, name: &str, context: &Context, ungrouped: &mut Ungrouped<'_>) -> Option<()> {
        self.declare(context, "a sink group".into(), GROUP_KEYS, &[]);
        let (mut parts, mut members, mut signature) = (Vec::new(), Vec::new(), signature(context));
        for sink in self.read(context, |it| names(it, "sinks", Some(GroupSettings::read(it)?.sinks)))? {
            let Some((_, built)) = ungrouped.extract_if(.., |(name, _)| **name == sink).next() else {
                let list = self.agent.full_key("sinks");
                let cause = format!("`{sink}` is not listed in `{list}`, or is in another group");
                return self.fail(context, "sinks", cause);
            };
            if let Some(alone) = built {
                parts.extend(alone.parts);
                members.extend(alone.group.members);
                signature.extend(alone.signature);
            }
        }
        let group = self.read(context, |context| Group::configure(context, members))?;
        let title = Some(format!("{name}, {}", context.text("processor.type").unwrap_or("default")));
        self.plan.groups.push(GroupPlan { title, parts, signature, group });
        Some(())
    }
}

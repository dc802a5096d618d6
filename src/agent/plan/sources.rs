//! Builds a source, with its interceptors and selector.

use std::sync::Arc;

use super::SourcePlan;
use super::builder::{Builder, names, signature};
use super::keys::{ChainSettings, SOURCE_KEYS, SourceSettings};
use crate::agent::status::{Part, Role};
use crate::api::{Environment, Interceptor, Source};
use crate::backoff::BackoffSettings;
use crate::config::Context;
use crate::flow::Routing;
use crate::flow::intake_monitor::STALL_LAPSE;
use crate::flow::reloadable_intake::ReloadableIntake;
use crate::flow::runner::Control;
use crate::flow::source_runner::SourceRunner;
use crate::interceptor::{FilterSettings, MASKS};

impl Builder<'_> {
    pub(super) fn source(&mut self, name: &str, context: &Context) -> Option<()> {
        let (handles, environment) = self.handles(Role::Source, name);
        // First, so that faulty interceptors are reported along with a faulty source.
        let interceptors = self.interceptors(context, &environment);
        let kind = self.find_type(&self.registry.sources, context, SOURCE_KEYS)?;
        let source = self.read(context, |context| (kind.build)(context, &environment));
        let backoff = self.read(context, BackoffSettings::read);
        let channels =
            self.read(context, |it| names(it, "channels", Some(SourceSettings::read(it)?.channels)))?;
        let links =
            channels.iter().map(|channel| self.link(context, "channels", channel)).collect::<Option<_>>()?;
        let all_were_built = interceptors.is_some();
        let routing =
            self.read(context, |it| Routing::configure(it, links, interceptors.unwrap_or_default()));
        let (source, routing, backoff) = (source?, routing.filter(|_| all_were_built)?, backoff?.into());
        let (guarantee, batch_size) = match &source {
            Source::Pollable(source) => (source.guarantee(), source.batch_size()),
            Source::EventDriven(source) => (source.guarantee(), source.batch_size()),
        };
        self.check_batch_size(context, batch_size, &channels);
        let control = Control::new(&handles.health, environment.waker.clone());
        let part = Part {
            role: Role::Source,
            name: name.into(),
            kind: kind.name,
            channels,
            guarantee,
            deduplicated_by: None,
            handles,
        };
        let dead_letters = self.dead_letters(context, &part)?.reporting_to(&environment.stalls, STALL_LAPSE);
        let routing = Arc::new(routing.with_dead_letters(dead_letters));
        let runner = SourceRunner::new(source, ReloadableIntake::new(environment, control, routing), backoff);
        self.plan.sources.push(SourcePlan { part, signature: signature(context), runner });
        Some(())
    }

    fn interceptors(
        &mut self,
        source: &Context,
        environment: &Environment,
    ) -> Option<Vec<Box<dyn Interceptor>>> {
        let listed =
            self.read(source, |it| names(it, "interceptors", ChainSettings::read(it)?.interceptors))?;
        // The latest filter that dead-letters what it rejects.
        let mut filter: Option<Context> = None;
        let mut has_extractor = false;
        let mut build = |builder: &mut Self, name: &str, context: &Context| {
            let kind = builder.find_type(&builder.registry.interceptors, context, &[])?;
            if let Some(filter) = filter.as_ref().filter(|_| MASKS.contains(&kind.name)) {
                let cause = format!(
                    "the dead letters will hold what `{name}` takes out, since that runs later; \
                     if it masks secrets, list it first"
                );
                filter.warn(FilterSettings::KEYS[0].names[0], cause);
            }
            if kind.name == "redact" && has_extractor {
                context.warn("type", "comes after an extractor, which may copy a secret into a header of another name; list it first");
            }
            has_extractor |= kind.name.ends_with("_extractor");
            if kind.keys.contains(&FilterSettings::KEYS)
                && FilterSettings::read(context).is_ok_and(|it| it.dead_letter)
            {
                filter = Some(context.clone());
            }
            builder.read(context, |it| {
                (kind.build)(it, &Environment { name: name.into(), ..environment.clone() })
            })
        };
        let all: Vec<_> =
            listed.iter().map(|name| self.component(source, "interceptors", name, &mut build)).collect();
        all.into_iter().collect()
    }
}

//! `/metrics/prometheus`, in the OpenMetrics text format.

use std::collections::BTreeMap;
use std::fmt;
use std::time::UNIX_EPOCH;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, text};
use prometheus_client::metrics::MetricType::{self, Counter, Gauge};
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;

use super::{failing_for, fates, lost_bytes};
use crate::agent::{AgentStatus, ComponentStatus};
use crate::api::{ChannelStats, LifecycleState};

pub(super) const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
/// Those of Flume's counters that can fall.
const GAUGES: &[&str] = &["OpenConnectionCount", "KafkaConsumerLag"];

type Labels = Vec<(&'static str, String)>;

/// The samples of each metric, by its name.
#[derive(Debug, Default)]
struct Families(BTreeMap<String, Family>);

#[derive(Debug)]
struct Family {
    kind: MetricType,
    help: String,
    samples: Vec<(Labels, f64)>,
}

pub(super) fn metrics(status: &AgentStatus) -> Result<String, fmt::Error> {
    let mut families = Families::default();
    let reload_failed = u8::from(status.reload_failed().is_some()).into();
    let help = "Whether the last reload failed, so that an older configuration runs.";
    families.add("reload_failed", Gauge, help, &[("name", status.name())], reload_failed);
    for component in &status.components() {
        families.add_condition(component);
        families.add_counters(component);
        component.stats.iter().for_each(|stats| families.add_channel(&component.name, stats));
    }
    let (mut registry, mut out) = (Registry::with_prefix("logchute"), String::new());
    registry.register_collector(Box::new(families));
    text::encode(&mut out, &registry).map(|()| out)
}

impl Families {
    fn add(&mut self, name: &str, kind: MetricType, help: &str, labels: &[(&'static str, &str)], value: f64) {
        let new = || Family { kind, help: help.to_owned(), samples: Vec::new() };
        let labels = labels.iter().map(|(label, text)| (*label, text.to_string())).collect();
        self.0.entry(name.to_owned()).or_insert_with(new).samples.push((labels, value));
    }

    fn add_condition(&mut self, component: &ComponentStatus) {
        let labels = [("role", component.role.name()), ("name", &component.name), ("type", component.kind)];
        let failing = failing_for(component);
        let up = component.state == LifecycleState::Started && failing.is_none();
        let started = component.started.and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        let mut gauge = |name, help, value| self.add(name, Gauge, help, &labels, value);
        gauge("component_up", "Whether it runs and is not failing.", u8::from(up).into());
        let failing = failing.unwrap_or_default().as_secs_f64();
        gauge("component_failing_seconds", "How long it has been failing.", failing);
        if let Some(started) = started {
            gauge("component_start_time_seconds", "When it was started.", started.as_secs_f64());
        }
    }

    fn add_counters(&mut self, component: &ComponentStatus) {
        let (role, name) = (component.role.name(), component.name.as_str());
        for (counter, value) in component.counters.named_values() {
            let kind = if GAUGES.contains(&counter) { Gauge } else { Counter };
            let metric = format!("{role}{}", snake_case(counter.strip_suffix("Count").unwrap_or(counter)));
            self.add(&metric, kind, &format!("{counter} in /metrics."), &[("name", name)], value as f64);
        }
        for (fate, cause, events) in fates(component) {
            let help = format!("Events that were {}, by cause.", fate.replace('_', "-"));
            let labels = [("role", role), ("name", name), ("cause", cause)];
            self.add(&format!("events_{fate}"), Counter, &help, &labels, events as f64);
        }
        for (cause, bytes) in lost_bytes(component) {
            let help = "Input that was lost unread, where its events cannot be counted.";
            let labels = [("role", role), ("name", name), ("cause", cause)];
            self.add("bytes_lost", Counter, help, &labels, bytes as f64);
        }
    }

    fn add_channel(&mut self, name: &str, stats: &ChannelStats) {
        let number = |value: Option<u64>| value.map(|value| value as f64);
        let age = stats.oldest.map(|oldest| oldest.elapsed().unwrap_or_default().as_secs_f64());
        let age = age.or((stats.events == 0).then_some(0.0));
        let sync_time = stats.sync_time.as_secs_f64();
        let (healed, retained) = (stats.healed_blocks as f64, stats.retained_bytes as f64);
        for (metric, kind, help, value) in [
            ("channel_events", Gauge, "Queued events.", number(Some(stats.events))),
            ("channel_capacity_events", Gauge, "The most events that it holds.", number(stats.capacity)),
            ("channel_backlog_bytes", Gauge, "The room that queued events take.", number(stats.bytes)),
            ("channel_oldest_event_age_seconds", Gauge, "How long the oldest event has waited.", age),
            ("channel_free_space_bytes", Gauge, "Free space on its roomiest disk.", number(stats.free_space)),
            ("channel_syncs", Counter, "Syncs to its storage.", number(Some(stats.syncs))),
            ("channel_sync_seconds", Counter, "The time that they took.", Some(sync_time)),
            ("channel_healed_blocks", Counter, "Damaged blocks that were healed.", Some(healed)),
            ("channel_retained_bytes", Gauge, "The room that delivered events take.", Some(retained)),
        ] {
            value.into_iter().for_each(|value| self.add(metric, kind, help, &[("name", name)], value));
        }
    }
}

/// `EventReadFail` becomes `_event_read_fail`.
fn snake_case(name: &str) -> String {
    let mut snake = String::new();
    for c in name.chars() {
        if !c.is_ascii_lowercase() && !c.is_ascii_digit() {
            snake.push('_');
        }
        snake.extend(c.is_ascii_alphanumeric().then(|| c.to_ascii_lowercase()));
    }
    if snake.starts_with('_') { snake } else { format!("_{snake}") }
}

impl Collector for Families {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        for (name, Family { kind, help, samples }) in &self.0 {
            let mut family = encoder.encode_descriptor(name, help, None, *kind)?;
            for (labels, value) in samples {
                let sample = family.encode_family(labels)?;
                match kind {
                    Counter => ConstCounter::new(*value).encode(sample)?,
                    _ => ConstGauge::new(*value).encode(sample)?,
                }
            }
        }
        Ok(())
    }
}

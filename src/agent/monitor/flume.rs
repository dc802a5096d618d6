//! `/metrics`: the JSON that Flume serves, in which every value is a string.

use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::Value;

use crate::agent::{ComponentStatus, Role};

pub(super) fn metrics(components: &[ComponentStatus]) -> Value {
    let entries = components.iter().map(|component| {
        let role = component.role.name().to_ascii_uppercase();
        let values = values(component).into_iter().chain([("Type", role.clone())]);
        (format!("{role}.{}", component.name), Value::from_iter(values))
    });
    entries.collect()
}

fn values(component: &ComponentStatus) -> Vec<(&'static str, String)> {
    let millis = |time: Option<SystemTime>| {
        time.and_then(|time| time.duration_since(UNIX_EPOCH).ok()).unwrap_or_default().as_millis().to_string()
    };
    let counters = component.counters.named_values().into_iter();
    let mut values: Vec<_> = counters.map(|(name, value)| (name, value.to_string())).collect();
    values.extend([("StartTime", millis(component.started)), ("StopTime", millis(component.stopped))]);
    // A channel that is not open has no size, rather than one of 0 that would look like health.
    if let Some(stats) = &component.stats {
        let fill =
            stats.capacity.map_or(0.0, |capacity| 100.0 * stats.events as f64 / capacity.max(1) as f64);
        values.extend([
            ("ChannelSize", stats.events.to_string()),
            // Dashboards read it as a Java long.
            ("ChannelCapacity", stats.capacity.unwrap_or(0).min(i64::MAX as u64).to_string()),
            ("ChannelFillPercentage", format!("{fill:?}")),
        ]);
    }
    if component.role == Role::Channel {
        let open = component.stats.is_some() && component.failing_since.is_none();
        values.extend([
            ("Open", open.to_string()),
            ("Closed", u8::from(!open).to_string()),
            ("Unhealthy", u8::from(component.failing_since.is_some()).to_string()),
        ]);
    }
    values
}

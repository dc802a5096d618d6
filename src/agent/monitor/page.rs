//! The status page, and the JSON that it draws. That JSON is the page's own, and may change with it.

use std::time::{Duration, SystemTime};

use serde_json::{Value, json};

use super::{complaint, failing_for, fates, label, lost_bytes};
use crate::agent::{AgentStatus, ComponentStatus, Role};
use crate::api::{ChannelStats, LifecycleState};

/// The page's policy lets only the style and the script that carry the nonce run.
pub(super) fn html() -> String {
    include_str!("page.html")
        .replace("{nonce}", &uuid::Uuid::new_v4().simple().to_string())
        .replace("{style}", include_str!("page.css"))
        .replace("{script}", include_str!("page.js"))
}

pub(super) fn status(status: &AgentStatus, components: &[ComponentStatus], uptime: Duration) -> Value {
    // The cause may quote the file, so it stays in the log.
    let reload =
        status.reload_failed().map(|time| (time, "the file was not applied; the log says why".into()));
    let errors = components.iter().map(|it| (label(it), &it.last_error)).chain([("reload".into(), &reload)]);
    let mut errors: Vec<_> = errors.filter_map(|(of, error)| Some((of, error.as_ref()?))).collect();
    errors.sort_by_key(|(_, (time, _))| age(*time) as u64);
    let errors =
        errors.iter().map(|(of, (time, message))| json!({ "of": of, "age": age(*time), "message": message }));
    json!({
        "agent": status.name(),
        "version": env!("CARGO_PKG_VERSION"),
        "uptime": uptime.as_secs_f64(),
        "healthy": components.iter().find_map(complaint).is_none(),
        "reloadFailed": reload.is_some(),
        "components": components.iter().map(component).collect::<Value>(),
        "errors": errors.collect::<Value>(),
    })
}

fn component(component: &ComponentStatus) -> Value {
    let [came, went] = match component.role {
        Role::Source => ["EventReceivedCount", "EventAcceptedCount"],
        Role::Channel => ["EventPutSuccessCount", "EventTakeSuccessCount"],
        Role::Sink => ["EventDrainAttemptCount", "EventDrainSuccessCount"],
    };
    let fates = fates(component).into_iter().filter(|(.., events)| *events > 0);
    let fates = fates.map(|(fate, cause, events)| json!({ "fate": fate, "cause": cause, "events": events }));
    let lost = lost_bytes(component).into_iter().filter(|(_, bytes)| *bytes > 0);
    let lost = lost.map(|(cause, bytes)| json!({ "cause": cause, "size": bytes }));
    json!({
        "role": component.role.name(),
        "name": component.name,
        "type": component.kind,
        "channels": component.channels,
        "state": match component.state {
            LifecycleState::Idle => "idle",
            LifecycleState::Started => "running",
            LifecycleState::Stopped => "stopped",
            LifecycleState::Error => "failed",
        },
        "failingFor": failing_for(component).map(|time| time.as_secs()),
        "in": component.counters.named(came).get(),
        "out": component.counters.named(went).get(),
        "fates": fates.collect::<Value>(),
        "lostBytes": lost.collect::<Value>(),
        "queue": component.stats.as_ref().map(queue),
    })
}

fn queue(stats: &ChannelStats) -> Value {
    json!({
        "events": stats.events,
        "capacity": stats.capacity,
        "size": stats.bytes,
        "oldest": stats.oldest.map(age),
        "free": stats.free_space,
        "healed": stats.healed_blocks,
        "retained": stats.retained_bytes,
        "sync": (stats.syncs > 0).then(|| stats.sync_time.as_secs_f64() / stats.syncs as f64),
    })
}

fn age(time: SystemTime) -> f64 {
    time.elapsed().unwrap_or_default().as_secs_f64()
}

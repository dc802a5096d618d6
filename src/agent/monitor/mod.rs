//! The monitoring server: Flume's JSON metrics, Prometheus metrics, a health check and a status page.

mod flume;
mod page;
mod prometheus;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use hyper::header::{self, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Method, Response, StatusCode};

use super::{AgentStatus, ComponentStatus};
use crate::api::{ComponentError, Fate};
use crate::config::Context;
use crate::net::{Server, http};

/// A component that has been failing for this long makes the agent unhealthy.
const TOLERANCE: Duration = Duration::from_secs(10);
const SERVER_TYPES: [&str; 2] = ["http", "org.apache.flume.instrumentation.http.HTTPMetricsServer"];
const PROXY_HEADERS: [&str; 4] = ["forwarded", "x-forwarded-for", "x-real-ip", "via"];
const WITHHELD: &str = "the cause is in the log; set flume.monitoring.host to show it to other hosts";
const TEXT: &str = "text/plain; charset=utf-8";
const JSON: &str = "application/json; charset=utf-8";

crate::settings! {
    struct Settings {
        /// `http` switches monitoring on.
        "flume.monitoring.type" kind: Option<String>;
        /// The port to listen on.
        "flume.monitoring.port" port: u16 = "41414";
        /// The address to listen on. Unset, it is all of them, and only this host is shown error messages.
        "flume.monitoring.host" host: Option<String>;
    }
}

/// Starts the read-only server that the `flume.monitoring.*` properties ask for, if they do. Dropping it stops it.
pub(super) fn start(
    status: AgentStatus,
    properties: &BTreeMap<String, String>,
) -> Result<Option<Server>, ComponentError> {
    let context = Context::from_pairs(properties);
    let Settings { kind, port, host } = Settings::read(&context).map_err(ComponentError::setup)?;
    let Some(kind) = kind else {
        if context.text("flume.monitoring.port").is_some() {
            log::warn!("monitoring is off; add -Dflume.monitoring.type=http");
        }
        return Ok(None);
    };
    if !SERVER_TYPES.iter().any(|known| known.eq_ignore_ascii_case(&kind)) {
        log::warn!("monitoring is off: flume.monitoring.type must be `http`, not {kind:?}");
        return Ok(None);
    }
    let pages = Pages { status, since: Instant::now(), shows_errors_to_all: host.is_some() };
    let host = host.as_deref().unwrap_or("0.0.0.0");
    let advice = "see flume.monitoring.host and flume.monitoring.port";
    let server = http::serve("monitoring", host, port, move |request, peer| pages.answer(request, peer.ip()));
    server.map(Some).map_err(|cause| ComponentError::setup(format!("monitoring: {cause} ({advice})")))
}

struct Pages {
    status: AgentStatus,
    since: Instant,
    shows_errors_to_all: bool,
}

impl Pages {
    fn answer(&self, request: &Parts, client: IpAddr) -> Response<String> {
        let (status, content_type, body) = self.page(request, client);
        let mut response = Response::new(body);
        *response.status_mut() = status;
        let headers = [
            (header::ALLOW, "GET, HEAD"),
            (header::CONTENT_TYPE, content_type),
            (header::CACHE_CONTROL, "no-store"),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        ];
        response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
        response
    }

    /// The status, the content type and the body.
    fn page(&self, request: &Parts, client: IpAddr) -> (StatusCode, &'static str, String) {
        if !matches!(request.method, Method::GET | Method::HEAD) {
            return (StatusCode::METHOD_NOT_ALLOWED, TEXT, "monitoring is read-only\n".into());
        }
        let (status, components) = (&self.status, || self.components_for(request, client));
        let json = |value: serde_json::Value| (StatusCode::OK, JSON, value.to_string());
        match request.uri.path().trim_end_matches('/').to_ascii_lowercase().as_str() {
            "" => (StatusCode::OK, "text/html; charset=utf-8", page::html()),
            "/status" => json(page::status(status, &components(), self.since.elapsed())),
            "/health" => match String::from_iter(components().iter().filter_map(complaint)) {
                complaints if complaints.is_empty() => (StatusCode::OK, TEXT, "ok\n".into()),
                complaints => (StatusCode::SERVICE_UNAVAILABLE, TEXT, complaints),
            },
            "/metrics" => json(flume::metrics(&components())),
            "/metrics/prometheus" => match prometheus::metrics(status) {
                Ok(text) => (StatusCode::OK, prometheus::CONTENT_TYPE, text),
                Err(cause) => (StatusCode::INTERNAL_SERVER_ERROR, TEXT, format!("{cause}\n")),
            },
            _ => (StatusCode::NOT_FOUND, TEXT, "try /, /health, /metrics or /metrics/prometheus\n".into()),
        }
    }

    /// The components as this client may see them. Error messages name hosts and paths.
    fn components_for(&self, request: &Parts, client: IpAddr) -> Vec<ComponentStatus> {
        let mut components = self.status.components();
        let is_relayed = PROXY_HEADERS.iter().any(|name| request.headers.contains_key(*name));
        if !self.shows_errors_to_all && (is_relayed || !client.to_canonical().is_loopback()) {
            for (_, message) in components.iter_mut().filter_map(|component| component.last_error.as_mut()) {
                *message = WITHHELD.into();
            }
        }
        components
    }
}

/// The line of `/health` for a component that is unhealthy.
fn complaint(component: &ComponentStatus) -> Option<String> {
    let seconds = failing_for(component).filter(|time| *time >= TOLERANCE)?.as_secs();
    let cause = component.last_error.as_ref().map_or("", |(_, message)| message).replace('\n', " ");
    Some(format!("{} has been failing for {seconds} s: {cause}\n", label(component)))
}

fn label(component: &ComponentStatus) -> String {
    format!("{} {}", component.role.name(), component.name)
}

fn failing_for(component: &ComponentStatus) -> Option<Duration> {
    component.failing_since.map(|since| since.elapsed())
}

/// The events that did not flow on: what became of them, why, and how many.
fn fates(component: &ComponentStatus) -> Vec<(&'static str, &'static str, u64)> {
    let damage = component.stats.as_ref().map(|stats| (Fate::Lost, "damage", stats.lost_events));
    let name = |fate| match fate {
        Fate::Lost => "lost",
        Fate::DeadLettered => "dead_lettered",
        Fate::Filtered => "filtered",
        Fate::Refused => "refused",
    };
    let all = component.counters.fate_values().into_iter().chain(damage);
    all.map(|(fate, cause, events)| (name(fate), cause, events)).collect()
}

/// The bytes that were lost where their events cannot be counted, by cause.
fn lost_bytes(component: &ComponentStatus) -> Vec<(&'static str, u64)> {
    let damage = component.stats.as_ref().map(|stats| ("damage", stats.lost_bytes));
    component.counters.lost_byte_values().into_iter().chain(damage).collect()
}

#[cfg(test)]
mod tests {
    use hyper::Request;

    use super::*;
    use crate::agent::{Agent, Configuration, Registry, Role};

    #[test]
    fn error_messages_stay_on_this_host_unless_an_address_is_chosen() {
        let flow = Configuration::parse("flow", "a1.channels = c1\na1.channels.c1.type = memory").unwrap();
        let agent = Agent::start(Registry::default(), flow, "a1").unwrap();
        let channel = agent.status().find(Role::Channel, "c1").unwrap();
        channel.health.failed(&ComponentError::outage("db.internal is down"));
        for (client, header, shows_errors_to_all, is_shown) in [
            ("127.0.0.1", "accept", false, true),
            ("::ffff:127.0.0.1", "accept", false, true),
            ("127.0.0.1", "x-forwarded-for", false, false),
            ("192.0.2.7", "accept", false, false),
            ("192.0.2.7", "accept", true, true),
        ] {
            let pages = Pages { status: agent.status(), since: Instant::now(), shows_errors_to_all };
            let (request, ()) = Request::get("/status").header(header, "x").body(()).unwrap().into_parts();
            let body = pages.answer(&request, client.parse().unwrap()).into_body();
            assert_eq!(
                (body.contains("db.internal"), body.contains(WITHHELD)),
                (is_shown, !is_shown),
                "{client}"
            );
        }
    }
}

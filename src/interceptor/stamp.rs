//! The interceptors that set one header without looking at the body.

use std::sync::LazyLock;

use super::{Built, per_event};
use crate::api::{Environment, Verdict};
use crate::config::{Context, InterceptorType};
use crate::event::HeaderBuf;
use crate::java::host;

pub(super) const TYPES: &[InterceptorType] = &[
    InterceptorType {
        name: "timestamp",
        aliases: &["org.apache.flume.interceptor.TimestampInterceptor$Builder"],
        summary: "Sets a header to the current time, in milliseconds since 1970.",
        keys: &[TimestampSettings::KEYS],
        ignored: &[],
        build: timestamp,
    },
    InterceptorType {
        name: "host",
        aliases: &["org.apache.flume.interceptor.HostInterceptor$Builder"],
        summary: "Sets a header to this host's address or name.",
        keys: &[HostSettings::KEYS],
        ignored: &[],
        build: host,
    },
    InterceptorType {
        name: "static",
        aliases: &["org.apache.flume.interceptor.StaticInterceptor$Builder"],
        summary: "Sets a header to a fixed value.",
        keys: &[StaticSettings::KEYS],
        ignored: &[],
        build: fixed,
    },
    InterceptorType {
        name: "uuid",
        aliases: &["org.apache.flume.sink.solr.morphline.UUIDInterceptor$Builder"],
        summary: "Sets a header to a random UUID.",
        keys: &[UuidSettings::KEYS],
        ignored: &[],
        build: uuid,
    },
];

crate::settings! {
    struct TimestampSettings {
        /// The header to set.
        "headerName" header: String = "timestamp";
        /// Whether to leave the header alone if the event has it.
        "preserveExisting" preserve: bool = "false";
    }
}

crate::settings! {
    struct HostSettings {
        /// The header to set.
        "hostHeader" header: String = "host";
        /// Whether to give the address that the host's name resolves to, rather than its full name.
        "useIP" use_ip: bool = "true";
        /// Whether to leave the header alone if the event has it.
        "preserveExisting" preserve: bool = "false";
    }
}

crate::settings! {
    struct StaticSettings {
        /// The header to set.
        "key" header: String = "key";
        /// Its value.
        "value" value: String = "value";
        /// Whether to leave the header alone if the event has it.
        "preserveExisting" preserve: bool = "true";
    }
}

crate::settings! {
    struct UuidSettings {
        /// The header to set.
        "headerName" header: String = "id";
        /// Text to put before the UUID.
        "prefix" prefix: Option<String>;
        /// Whether to leave the header alone if the event has it.
        "preserveExisting" preserve: bool = "true";
    }
}

fn timestamp(context: &Context, _: &Environment) -> Built {
    let TimestampSettings { header, preserve } = TimestampSettings::read(context)?;
    stamp(vec![header.clone()], header, preserve, |headers, key| {
        headers.set_formatted(key, jiff::Timestamp::now().as_millisecond())
    })
}

fn host(context: &Context, _: &Environment) -> Built {
    let HostSettings { header, use_ip, preserve } = HostSettings::read(context)?;
    // Looked up at the first event, since checking a configuration must not ask a name server.
    let host =
        LazyLock::new(move || if use_ip { host::address().to_string() } else { host::canonical_name() });
    // A host's name and address can change across a restart, as a container's do.
    stamp(vec![header.clone()], header, preserve, move |headers, key| headers.set(key, &host))
}

fn fixed(context: &Context, _: &Environment) -> Built {
    let StaticSettings { header, value, preserve } = StaticSettings::read(context)?;
    stamp(Vec::new(), header, preserve, move |headers, key| headers.set(key, &value))
}

fn uuid(context: &Context, _: &Environment) -> Built {
    let UuidSettings { header, prefix, preserve } = UuidSettings::read(context)?;
    let prefix = prefix.unwrap_or_default();
    stamp(vec![header.clone()], header, preserve, move |headers, key| {
        headers.set_formatted(key, format_args!("{prefix}{}", uuid::Uuid::new_v4()))
    })
}

fn stamp(
    unstable_headers: Vec<String>,
    header: String,
    preserve: bool,
    set: impl Fn(&mut HeaderBuf, &str) + Send + Sync + 'static,
) -> Built {
    Ok(per_event(unstable_headers, move |event| {
        if !preserve || event.headers.get(&header).is_none() {
            set(&mut event.headers, &header);
        }
        Ok(Verdict::Keep)
    }))
}

//! The interceptors that set one header without looking at the body.

use std::sync::OnceLock;

use crate::api::{Environment, Interceptor};
use crate::config::{ConfigError, Context, InterceptorType};
use crate::event::Event;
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

struct Stamp {
    header: String,
    preserve: bool,
    value: StampValue,
}

enum StampValue {
    Now,
    /// Looked up at the first event, since checking a configuration must not ask a name server.
    Host {
        use_ip: bool,
        found: OnceLock<String>,
    },
    Fixed(String),
    Uuid {
        prefix: String,
    },
}

type Built = Result<Box<dyn Interceptor>, ConfigError>;

fn timestamp(context: &Context, _: &Environment) -> Built {
    let TimestampSettings { header, preserve } = TimestampSettings::read(context)?;
    Ok(Box::new(Stamp { header, preserve, value: StampValue::Now }))
}

fn host(context: &Context, _: &Environment) -> Built {
    let HostSettings { header, use_ip, preserve } = HostSettings::read(context)?;
    Ok(Box::new(Stamp { header, preserve, value: StampValue::Host { use_ip, found: OnceLock::new() } }))
}

fn fixed(context: &Context, _: &Environment) -> Built {
    let StaticSettings { header, value, preserve } = StaticSettings::read(context)?;
    Ok(Box::new(Stamp { header, preserve, value: StampValue::Fixed(value) }))
}

fn uuid(context: &Context, _: &Environment) -> Built {
    let UuidSettings { header, prefix, preserve } = UuidSettings::read(context)?;
    Ok(Box::new(Stamp { header, preserve, value: StampValue::Uuid { prefix: prefix.unwrap_or_default() } }))
}

fn local_host(use_ip: bool) -> String {
    if use_ip { host::address().to_string() } else { host::canonical_name() }
}

impl Interceptor for Stamp {
    fn intercept(&self, event: &mut Event) -> bool {
        if self.preserve && event.headers.get(&self.header).is_some() {
            return true;
        }
        let mut set = |value: &str| event.headers.set(&self.header, value);
        match &self.value {
            StampValue::Now => set(&jiff::Timestamp::now().as_millisecond().to_string()),
            StampValue::Host { use_ip, found } => set(found.get_or_init(|| local_host(*use_ip))),
            StampValue::Fixed(value) => set(value),
            StampValue::Uuid { prefix } => set(&format!("{prefix}{}", uuid::Uuid::new_v4())),
        }
        true
    }

    /// A host's name and address can change across a restart, as a container's do.
    fn unstable_headers(&self) -> Option<Vec<String>> {
        Some(if matches!(self.value, StampValue::Fixed(_)) { Vec::new() } else { vec![self.header.clone()] })
    }
}

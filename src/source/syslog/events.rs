//! Turning syslog messages into events with Flume's headers. No message is dropped for its form.

use std::fmt::{Display, Write};
use std::net::SocketAddr;

use jiff::Timestamp;

use super::custom::CustomFormat;
use super::header::{self, Fields};
use crate::config::{Value, choose};
use crate::event::{Batch, EventRef, HeaderBuf};
use crate::java::Zone;
use crate::net::host_name;
use crate::source::reading::{Charset, DecodeErrorPolicy};

const STATUS: &str = "flume.syslog.status";

/// Flume's multiport source has its own parser, whose headers differ a little from the others'.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Dialect {
    Single,
    Multiport,
}

/// `keepFields`
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct KeptFields {
    all: bool,
    /// The priority, version, time stamp and host.
    each: [bool; 4],
}

impl Value for KeptFields {
    fn parse(text: &str) -> Result<Self, String> {
        let fields = ["priority", "version", "timestamp", "hostname"];
        let sets = [("all", "all"), ("true", "all"), ("none", "none"), ("false", "none")];
        let (names, text) = ([fields.map(|field| (field, field)), sets].concat(), text.replace(',', " "));
        let named =
            text.split_whitespace().map(|word| choose(word, &names)).collect::<Result<Vec<_>, _>>()?;
        Ok(Self { all: named.contains(&"all"), each: fields.map(|field| named.contains(&field)) })
    }
}

/// How much of a message some bytes are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Part {
    Whole,
    First,
    Later,
}

pub(super) struct EventMaker {
    pub dialect: Dialect,
    pub kept: KeptFields,
    pub zone: Zone,
    pub custom: Option<CustomFormat>,
    pub address_header: Option<String>,
    pub name_header: Option<String>,
}

/// What is the same for all of a sender's messages.
pub(super) struct Sender<'a> {
    maker: &'a EventMaker,
    pub headers: HeaderBuf,
    /// Messages must be valid in it, if it is given.
    charset: Option<Charset>,
}

/// Adds one sender's messages to a batch.
pub(super) struct Events<'a> {
    sender: &'a Sender<'a>,
    batch: &'a mut Batch,
    now: Timestamp,
    headers: HeaderBuf,
    text: String,
    body: Vec<u8>,
}

impl EventMaker {
    /// This may wait for the name service.
    pub fn sender(&self, peer: SocketAddr, charset: Option<Charset>) -> Sender<'_> {
        let address = self.address_header.iter().map(|key| (key, peer.ip().to_string()));
        let name = self.name_header.iter().map(|key| (key, host_name(peer.ip())));
        Sender { maker: self, headers: address.chain(name).collect(), charset }
    }
}

impl Sender<'_> {
    pub fn events<'a>(&'a self, batch: &'a mut Batch) -> Events<'a> {
        let (headers, text, body) = Default::default();
        Events { sender: self, batch, now: Timestamp::now(), headers, text, body }
    }
}

impl Events<'_> {
    pub fn count(&self) -> usize {
        self.batch.len()
    }

    pub fn push(&mut self, message: &[u8], part: Part) {
        self.headers.clear();
        let fields = if part == Part::Later { None } else { self.describe(message, part) };
        if part != Part::Whole {
            self.headers.set(STATUS, "Incomplete");
        }
        let Sender { maker, headers, .. } = self.sender;
        headers.view().iter().for_each(|(key, value)| self.headers.set(key, value));
        let body = match fields.filter(|fields| !maker.kept.all && !fields.text.is_empty()) {
            None => message,
            Some(fields) if maker.kept == KeptFields::default() => fields.text,
            Some(fields) => with_kept_fields(&fields, maker.kept, &mut self.body),
        };
        self.batch.push(EventRef { headers: self.headers.view(), body });
    }

    /// Sets the headers that a message's beginning gives.
    fn describe<'m>(&mut self, message: &'m [u8], part: Part) -> Option<Fields<'m>> {
        let EventMaker { dialect, zone, custom, .. } = self.sender.maker;
        let priority = header::priority(message).and_then(|(digits, _)| header::number(digits));
        let fields = (priority.is_some() && (part == Part::First || self.is_text(message))).then(|| {
            let own = custom.as_ref().and_then(|custom| custom.parse(message, zone));
            own.or_else(|| header::parse(message, *dialect, &zone.0, self.now))
        });
        let (fields, single) = (fields.flatten(), *dialect == Dialect::Single);
        if single || fields.is_some() {
            self.set("Facility", priority.unwrap_or(0) / 8);
            self.set("Severity", priority.unwrap_or(0) % 8);
        }
        let Some(fields) = fields else {
            if !single || priority.is_none() {
                self.headers.set(STATUS, "Invalid");
            }
            return None;
        };
        let [priority_key, version_key] =
            if single { ["priority", "version"] } else { ["Priority", "Version"] };
        let host = if single && fields.host == b"-" { b"" } else { fields.host };
        for (key, value) in [(priority_key, fields.priority), (version_key, fields.version), ("host", host)] {
            if !value.is_empty() {
                self.headers.set(key, &String::from_utf8_lossy(value));
            }
        }
        if let Some(time) = fields.time.or((!single).then_some(self.now)) {
            self.set("timestamp", time.as_millisecond());
        }
        Some(fields)
    }

    fn is_text(&mut self, message: &[u8]) -> bool {
        self.text.clear();
        self.sender.charset.is_none_or(|set| set.decode(message, DecodeErrorPolicy::Fail, &mut self.text))
    }

    fn set(&mut self, key: &str, value: impl Display) {
        self.text.clear();
        write!(self.text, "{value}").expect("a string takes any number");
        self.headers.set(key, &self.text);
    }
}

fn with_kept_fields<'a>(fields: &Fields<'_>, kept: KeptFields, body: &'a mut Vec<u8>) -> &'a [u8] {
    let parts = [
        ("<", fields.priority, ">"),
        ("", fields.version, " "),
        ("", fields.stamp, " "),
        ("", fields.host, " "),
    ];
    body.clear();
    for ((before, field, after), keep) in parts.into_iter().zip(kept.each) {
        if keep && !field.is_empty() {
            [before.as_bytes(), field, after.as_bytes()]
                .iter()
                .for_each(|bytes| body.extend_from_slice(bytes));
        }
    }
    body.extend_from_slice(fields.text);
    body
}

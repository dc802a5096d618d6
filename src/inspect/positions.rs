//! Puts the cursors of the built-in sources and sinks into words.
//!
//! A stored layout never changes under its version, and only the leading fields are read here. One that is
//! not recognised is shown as far as it is text.

use super::{Numbers, count};
use crate::api::CursorValue;
use crate::codec::Decoder;

const VERSION: u8 = 1;

pub(super) fn describe(owner: &str, key: &str, value: &CursorValue) -> String {
    let (role, _) = owner.split_once(':').unwrap_or_default();
    let inner = if role == "source" { unwrap_envelope(value) } else { None };
    let (version, bytes) = inner.unwrap_or((value.version, &value.bytes));
    let known = match role {
        "sink" if key == "sql:delivered" && version <= 2 => Some(describe_sql(version, &mut Decoder(bytes))),
        _ if version != VERSION => None,
        "source" if inner.is_some() => describe_source(key, &mut Decoder(bytes)),
        "sink" => describe_sink(key, &mut Decoder(bytes)),
        _ => None,
    };
    known.or_else(|| text(bytes).map(str::to_owned)).unwrap_or_else(|| {
        let size =
            format!("{} in a layout of its owner's, version {version}", count(bytes.len() as u64, "byte"));
        match Decoder(bytes).bytes().and_then(text).filter(|name| name.len() > 3) {
            Some(name) => format!("{name}, {size}"),
            None => size,
        }
    })
}

pub(super) fn text(bytes: &[u8]) -> Option<&str> {
    str::from_utf8(bytes).ok().filter(|text| !text.contains(char::is_control))
}

/// The flow wraps a source's value in four numbers, a list of channels, and the value's version.
fn unwrap_envelope(value: &CursorValue) -> Option<(u8, &[u8])> {
    let fields = &mut Decoder(&value.bytes);
    nth_number(fields, 3).filter(|_| value.version == VERSION)?;
    fields.list(Decoder::number::<u64>)?;
    Some((fields.number()?, fields.rest()))
}

fn describe_source(key: &str, fields: &mut Decoder<'_>) -> Option<String> {
    if key == "taildir" {
        let started = std::time::UNIX_EPOCH + std::time::Duration::from_nanos(fields.number()?);
        return Some(format!("last started at {}", super::Time(started)));
    }
    // Kafka's keys are GROUP/TOPIC/PARTITION.
    let is_partition = key.matches('/').count() >= 2 && key.rsplit('/').next()?.parse::<u32>().is_ok();
    if let (true, ([_, offset], [])) = (is_partition, fields.0.as_chunks()) {
        return Some(format!("read up to offset {}", i64::from_le_bytes(*offset)));
    }
    let path = take_path(fields)?;
    Some(format!("{path} read up to byte {}", nth_number(fields, 3)?))
}

fn describe_sink(key: &str, fields: &mut Decoder<'_>) -> Option<String> {
    if key.starts_with("intent/") {
        let (start, end) = (nth_number(fields, 0)?, nth_number(fields, 1)?);
        return Some(format!("a write from byte {start} to byte {end} was begun"));
    }
    if key.starts_with("hdfs:") {
        let (root, path) = (fields.string()?, fields.string()?);
        return Some(format!("{path} in {root} written up to byte {}", nth_number(fields, 0)?));
    }
    let path = take_path(fields).filter(|path| path.ends_with(key))?;
    Some(format!("{path} written up to byte {}", nth_number(fields, 2)?))
}

/// In version 2, each run of events starts with its incarnation.
fn describe_sql(version: u8, fields: &mut Decoder<'_>) -> String {
    let runs = std::iter::from_fn(|| {
        let first = nth_number(fields, u64::from(version == 2))?;
        Some(first..first.checked_add(fields.number()?)?)
    });
    format!("last delivered events {}", runs.collect::<Numbers>())
}

fn take_path(fields: &mut Decoder<'_>) -> Option<String> {
    let path = String::from_utf8_lossy(fields.bytes()?).into_owned();
    (!path.is_empty() && !path.contains('\0')).then_some(path)
}

/// Takes numbers up to the one with this index, from 0.
fn nth_number(fields: &mut Decoder<'_>, index: u64) -> Option<u64> {
    (0..=index).try_fold(0, |_, _| fields.number())
}

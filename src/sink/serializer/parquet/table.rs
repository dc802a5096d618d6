//! Which columns a Parquet file has, and what an event puts in them.

use std::borrow::Cow;
use std::sync::Arc;

use parquet::basic::{self, LogicalType, Repetition, TimeUnit};
use parquet::schema::parser::parse_message_type;
use parquet::schema::types::Type;
use serde_json::value::RawValue;

use super::columns::{Cell, Column};
use crate::config::{Choice, ConfigError, Context, Value};
use crate::event::EventRef;
use crate::java::Zone;
use crate::json::{self, Object, Path, TimeFormat};
use crate::sink::serializer::Settings;

/// A body that is not UTF-8 goes in `body_bytes`, since readers refuse a whole file for one such string.
const EVENT_SCHEMA: &str = "message event {
    optional int64 time (TIMESTAMP(MILLIS, true));
    required group headers (MAP) {
        repeated group key_value { required binary key (STRING); required binary value (STRING); }
    }
    optional binary body (STRING);
    optional binary body_bytes;
}";

#[derive(Clone, Copy)]
enum Kind {
    String,
    Long,
    Double,
    Boolean,
    Timestamp,
    Json,
}

impl Choice for Kind {
    const CHOICES: &'static [(&'static str, Self)] = &[
        ("string", Self::String),
        ("long", Self::Long),
        ("double", Self::Double),
        ("boolean", Self::Boolean),
        ("timestamp", Self::Timestamp),
        ("json", Self::Json),
    ];
}

struct Field {
    name: String,
    kind: Kind,
    /// Unset, the field has the column's name.
    path: Option<Path>,
}

pub(super) struct Table {
    pub schema: Arc<Type>,
    /// Empty if the columns are those of [`EVENT_SCHEMA`].
    fields: Vec<Field>,
    time_format: Option<TimeFormat>,
    zone: Zone,
}

impl Table {
    pub fn read(context: &Context, settings: Settings) -> Result<Self, ConfigError> {
        let (mut paths, mut fields) = (settings.fields.0, Vec::<Field>::new());
        let refuse = |cause: String| context.error("serializer.columns", cause);
        let words = settings.columns.unwrap_or_default().0;
        for word in words.iter().flat_map(|word| word.split(',')).filter(|word| !word.is_empty()) {
            let column = word.rsplit_once(':').filter(|(name, _)| !name.is_empty());
            let (name, kind) =
                column.ok_or_else(|| refuse(format!("`{word}` is not of the form `name:type`")))?;
            if fields.iter().any(|field| field.name.eq_ignore_ascii_case(name)) {
                return Err(refuse(format!("has `{name}` twice")));
            }
            fields.push(Field {
                name: name.into(),
                kind: Kind::parse(kind).map_err(refuse)?,
                path: paths.remove(name),
            });
        }
        if let Some(name) = paths.keys().next() {
            return Err(
                context.error(&format!("serializer.fields.{name}"), "is not among `serializer.columns`")
            );
        }
        let schema = match fields.iter().map(Field::column).collect::<Result<Vec<_>, _>>() {
            Ok(columns) if columns.is_empty() => parse_message_type(EVENT_SCHEMA),
            columns => columns.and_then(|it| Type::group_type_builder("event").with_fields(it).build()),
        };
        let schema = schema.map_err(|cause| refuse(cause.to_string()))?.into();
        Ok(Self { schema, fields, time_format: settings.time_format, zone: Zone::or_default(None, context)? })
    }

    /// Adds the event to all columns, or says why it fits none.
    pub fn add_row(&self, event: EventRef<'_>, columns: &mut Vec<Column>) -> Result<(), String> {
        if self.fields.is_empty() {
            add_whole(event, columns);
            return Ok(());
        }
        let object = Object::parse(event.body).ok_or("its body is not a JSON object in UTF-8")?;
        let cell = |Field { name, kind, path }: &Field| {
            let value = path.as_ref().map_or_else(|| object.get(name), |path| object.find(path));
            let cell = value.map_or(Ok(Cell::Null), |value| self.cell(*kind, value));
            cell.map_err(|cause| format!("its value for the column `{name}` does not fit: {cause}"))
        };
        let cells = self.fields.iter().map(cell).collect::<Result<Vec<_>, _>>()?;
        columns.resize_with(cells.len(), Column::default);
        columns.iter_mut().zip(cells).for_each(|(column, cell)| column.push(cell));
        Ok(())
    }

    /// A number or a truth value may be in quotes. The error does not quote the value, which may be private.
    fn cell<'j>(&self, kind: Kind, value: &'j RawValue) -> Result<Cell<'j>, String> {
        let Some(text) = json::text(value) else { return Ok(Cell::Null) };
        Ok(match kind {
            Kind::Json => Cell::Bytes(value.get().as_bytes().into()),
            Kind::String => Cell::Bytes(match text {
                Cow::Borrowed(text) => text.as_bytes().into(),
                Cow::Owned(text) => text.into_bytes().into(),
            }),
            Kind::Long => {
                let whole =
                    text.split_once('.').filter(|(_, fraction)| fraction.bytes().all(|digit| digit == b'0'));
                let whole = whole.map_or(&*text, |(whole, _)| whole);
                Cell::Long(whole.parse().map_err(|_| "it is not a whole number of 64 bits")?)
            }
            Kind::Double => {
                Cell::Double(text.parse().ok().filter(|it: &f64| it.is_finite()).ok_or("it is not a number")?)
            }
            Kind::Boolean => Cell::Boolean(text.parse().map_err(|_| "it is neither true nor false")?),
            Kind::Timestamp => {
                let usual = if value.get().starts_with('"') {
                    TimeFormat::Iso8601
                } else {
                    TimeFormat::Count(1_000_000)
                };
                Cell::Long(self.time_format.as_ref().unwrap_or(&usual).millis(&text, &self.zone)?)
            }
        })
    }
}

fn add_whole(event: EventRef<'_>, columns: &mut Vec<Column>) {
    columns.resize_with(5, Column::default);
    let [time, keys, values, body, body_bytes] = &mut columns[..] else { unreachable!("there are five") };
    // Readers cannot show every number as a time. The header keeps it in any case.
    let millis = event.headers.get("timestamp").and_then(|text| text.parse().ok());
    time.push(
        millis.filter(|it| jiff::Timestamp::from_millisecond(*it).is_ok()).map_or(Cell::Null, Cell::Long),
    );
    keys.push_all(event.headers.iter().map(|(key, _)| key));
    values.push_all(event.headers.iter().map(|(_, value)| value));
    let (used, unused) =
        if str::from_utf8(event.body).is_ok() { (body, body_bytes) } else { (body_bytes, body) };
    used.push(Cell::Bytes(event.body.into()));
    unused.push(Cell::Null);
}

impl Field {
    fn column(&self) -> parquet::errors::Result<Arc<Type>> {
        let (stored, meant) = match self.kind {
            Kind::String => (basic::Type::BYTE_ARRAY, Some(LogicalType::String)),
            Kind::Json => (basic::Type::BYTE_ARRAY, Some(LogicalType::Json)),
            Kind::Long => (basic::Type::INT64, None),
            Kind::Timestamp => (basic::Type::INT64, Some(LogicalType::timestamp(true, TimeUnit::MILLIS))),
            Kind::Double => (basic::Type::DOUBLE, None),
            Kind::Boolean => (basic::Type::BOOLEAN, None),
        };
        let column = Type::primitive_type_builder(&self.name, stored).with_logical_type(meant);
        column.with_repetition(Repetition::OPTIONAL).build().map(Arc::new)
    }
}

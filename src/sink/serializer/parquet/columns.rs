//! One column's values, until their row group is written.

use std::borrow::Cow;

use bytes::Bytes;
use parquet::column::writer::ColumnWriter;
use parquet::data_type::ByteArray;
use parquet::errors::Result;
use parquet::file::writer::SerializedColumnWriter;

pub(super) enum Cell<'a> {
    Null,
    Bytes(Cow<'a, [u8]>),
    Long(i64),
    Double(f64),
    Boolean(bool),
}

/// Only the values of the column's own type are used.
#[derive(Default)]
pub(super) struct Column {
    /// Parquet's definition level for each cell, which is 1 if it has a value, and its repetition level in a map.
    defined: Vec<i16>,
    repeated: Vec<i16>,
    bytes: Vec<u8>,
    ends: Vec<usize>,
    longs: Vec<i64>,
    doubles: Vec<f64>,
    booleans: Vec<bool>,
}

impl Column {
    pub fn push(&mut self, cell: Cell<'_>) {
        self.defined.push((!matches!(cell, Cell::Null)).into());
        match cell {
            Cell::Null => {}
            Cell::Bytes(bytes) => {
                self.bytes.extend_from_slice(&bytes);
                self.ends.push(self.bytes.len());
            }
            Cell::Long(value) => self.longs.push(value),
            Cell::Double(value) => self.doubles.push(value),
            Cell::Boolean(value) => self.booleans.push(value),
        }
    }

    /// Adds the keys, or the values, of one row's map.
    pub fn push_all<'a>(&mut self, texts: impl Iterator<Item = &'a str>) {
        let first = self.defined.len();
        texts.for_each(|text| self.push(Cell::Bytes(text.as_bytes().into())));
        if self.defined.len() == first {
            self.push(Cell::Null);
        }
        self.repeated.push(0);
        self.repeated.resize(self.defined.len(), 1);
    }

    pub fn write(self, mut writer: SerializedColumnWriter<'_>) -> Result<()> {
        let (defined, repeated) =
            (Some(&self.defined[..]), Some(&self.repeated[..]).filter(|it| !it.is_empty()));
        match writer.untyped() {
            ColumnWriter::Int64ColumnWriter(writer) => writer.write_batch(&self.longs, defined, repeated),
            ColumnWriter::DoubleColumnWriter(writer) => writer.write_batch(&self.doubles, defined, repeated),
            ColumnWriter::BoolColumnWriter(writer) => writer.write_batch(&self.booleans, defined, repeated),
            ColumnWriter::ByteArrayColumnWriter(writer) => {
                let (bytes, starts) =
                    (Bytes::from(self.bytes), [0].into_iter().chain(self.ends.iter().copied()));
                let values =
                    starts.zip(&self.ends).map(|(start, end)| ByteArray::from(bytes.slice(start..*end)));
                writer.write_batch(&Vec::from_iter(values), defined, repeated)
            }
            _ => unreachable!("no table has a column of another type"),
        }?;
        writer.close()
    }
}

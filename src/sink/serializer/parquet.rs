//! Parquet files, a row group at a time.
//!
//! A file that may end after any take gets a footer after each. Readers go by the last and skip the others, so the
//! file is whole wherever recovery cuts it, and a restored channel has no footer to put back.

mod columns;
mod table;

use std::io;
use std::sync::Arc;

use parquet::basic;
use parquet::file::metadata::{FileMetaData, ParquetMetaData, ParquetMetaDataWriter};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::SchemaDescriptor;

use self::columns::Column;
use self::table::Table;
use super::{Compression, EncodeError, Settings};
use crate::config::{ConfigError, Context};
use crate::event::EventRef;

/// Each footer repeats the ones before, so a file is full with this many.
const MAX_FOOTERS: usize = 64;

pub(super) struct File {
    table: Arc<Table>,
    properties: Arc<WriterProperties>,
    /// The rows of the next row group.
    columns: Vec<Column>,
    rows: usize,
    /// From the first row group on. It counts the file's bytes, and keeps none.
    writer: Option<SerializedFileWriter<Vec<u8>>>,
    footers: usize,
}

/// A copy is a new file.
impl Clone for File {
    fn clone(&self) -> Self {
        Self::new(Arc::clone(&self.table), Arc::clone(&self.properties))
    }
}

impl File {
    pub fn read(context: &Context, settings: Settings) -> Result<Self, ConfigError> {
        let compression = match settings.compression.unwrap_or(Compression::Zstd) {
            Compression::None => basic::Compression::UNCOMPRESSED,
            Compression::Deflate => basic::Compression::GZIP(Default::default()),
            Compression::Snappy => basic::Compression::SNAPPY,
            Compression::Zstd => basic::Compression::ZSTD(Default::default()),
        };
        let properties = WriterProperties::builder()
            .set_compression(compression)
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_offset_index_disabled(true)
            .set_column_dictionary_enabled("body".into(), false)
            .set_created_by(concat!("logchute version ", env!("CARGO_PKG_VERSION")).into());
        Ok(Self::new(Table::read(context, settings)?.into(), properties.build().into()))
    }

    fn new(table: Arc<Table>, properties: Arc<WriterProperties>) -> Self {
        Self { table, properties, columns: Vec::new(), rows: 0, writer: None, footers: 0 }
    }

    pub fn push(&mut self, event: EventRef<'_>) -> Result<(), EncodeError> {
        if self.footers == MAX_FOOTERS {
            return Err(EncodeError::NeedsNewFile);
        }
        self.table.add_row(event, &mut self.columns).map_err(EncodeError::Invalid)?;
        self.rows += 1;
        Ok(())
    }

    pub fn end_row_group(&mut self, out: &mut Vec<u8>) -> io::Result<()> {
        if std::mem::take(&mut self.rows) == 0 {
            return Ok(());
        }
        let writer = match &mut self.writer {
            Some(writer) => writer,
            none => {
                let (schema, properties) = (Arc::clone(&self.table.schema), Arc::clone(&self.properties));
                none.insert(SerializedFileWriter::new(Vec::new(), schema, properties)?)
            }
        };
        let mut group = writer.next_row_group()?;
        for column in std::mem::take(&mut self.columns) {
            column.write(group.next_column()?.expect("the table has a buffer for each column"))?;
        }
        group.close()?;
        move_bytes(writer, out)
    }

    #[cfg(feature = "s3")]
    pub fn footer_memory(&self) -> usize {
        /// The metadata of one column in one row group, with its statistics.
        const CHUNK_BYTES: usize = 1 << 10;
        let groups = self.writer.as_ref().map_or(&[][..], |writer| writer.flushed_row_groups());
        groups.first().map_or(0, |group| groups.len() * group.num_columns() * CHUNK_BYTES)
    }

    pub fn put_footer(&mut self, out: &mut Vec<u8>) -> io::Result<()> {
        let Some(writer) = &mut self.writer else { return Ok(()) };
        let (groups, mut footer) = (writer.flushed_row_groups().to_vec(), Vec::new());
        let (rows, creator) =
            (groups.iter().map(|group| group.num_rows()).sum(), self.properties.created_by().into());
        let schema = Arc::new(SchemaDescriptor::new(Arc::clone(&self.table.schema)));
        let file = FileMetaData::new(1, rows, Some(creator), None, schema, None);
        ParquetMetaDataWriter::new(&mut footer, &ParquetMetaData::new(file, groups)).finish()?;
        self.footers += 1;
        writer.write_all(&footer).and_then(|()| move_bytes(writer, out))
    }
}

fn move_bytes(writer: &mut SerializedFileWriter<Vec<u8>>, out: &mut Vec<u8>) -> io::Result<()> {
    writer.flush().map(|()| out.extend_from_slice(&std::mem::take(writer.inner_mut())))
}

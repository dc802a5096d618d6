//! Other durable queues and logs, each set up to sync every commit and otherwise to be fast.

use std::hint::black_box;
use std::path::Path;

use anyhow::Result;
use parking_lot::Mutex;
use protobuf::well_known_types::BytesValue;
use queue_file::QueueFile;
use raft_engine::{Command, LogBatch, MessageExt, ReadableSize};

use super::{Backlog, Contender, Queue};

const SEGMENT_BYTES: u32 = 16 << 20;

pub const ALL: &[Contender] = &[
    Contender { name: "okaywal", open: open_okaywal },
    Contender { name: "raft-engine", open: open_raft_engine },
    Contender { name: "queue-file", open: open_queue_file },
    Contender { name: "SQLite", open: open_sqlite },
];

fn open_okaywal(dir: &Path, backlog: Backlog) -> Result<Box<dyn Queue>> {
    // A checkpoint is how it lets go of entries, so a log that keeps them has none.
    let checkpoint = if backlog == Backlog::Steady { u64::from(SEGMENT_BYTES) * 3 / 4 } else { u64::MAX };
    let settings = okaywal::Configuration::default_for(dir).preallocate_bytes(SEGMENT_BYTES);
    let settings = settings.checkpoint_after_bytes(checkpoint).buffer_bytes(256 << 10);
    Ok(Box::new(settings.open(okaywal::LogVoid)?))
}

impl Queue for okaywal::WriteAheadLog {
    fn put(&self, _thread: usize, bodies: &[Vec<u8>]) -> Result<()> {
        let mut entry = self.begin_entry()?;
        for body in bodies {
            entry.write_chunk(body)?;
        }
        entry.commit()?;
        Ok(())
    }

    fn take(&self, _events: usize) -> Result<Option<usize>> {
        Ok(None)
    }
}

/// Each thread has a Raft group. An entry's first eight bytes are its index.
struct RaftEngine(raft_engine::Engine);

struct Indexed;

impl MessageExt for Indexed {
    type Entry = BytesValue;

    fn index(entry: &BytesValue) -> u64 {
        entry.value.first_chunk().map_or(0, |bytes| u64::from_le_bytes(*bytes))
    }
}

fn open_raft_engine(dir: &Path, _: Backlog) -> Result<Box<dyn Queue>> {
    let settings = raft_engine::Config {
        dir: dir.display().to_string(),
        batch_compression_threshold: ReadableSize(0),
        target_file_size: ReadableSize(SEGMENT_BYTES.into()),
        enable_log_recycle: true,
        ..Default::default()
    };
    Ok(Box::new(RaftEngine(raft_engine::Engine::open(settings)?)))
}

impl RaftEngine {
    fn remove_before(&self, group: u64, index: u64) -> Result<()> {
        let mut batch = LogBatch::default();
        batch.add_command(group, Command::Compact { index });
        self.0.write(&mut batch, true)?;
        Ok(())
    }
}

impl Queue for RaftEngine {
    fn put(&self, thread: usize, bodies: &[Vec<u8>]) -> Result<()> {
        let group = thread as u64;
        let entry = |(index, body): (u64, &Vec<u8>)| {
            let mut value = body.clone();
            value[..8].copy_from_slice(&index.to_le_bytes());
            BytesValue { value, ..Default::default() }
        };
        let entries: Vec<_> = (self.0.last_index(group).unwrap_or(0) + 1..).zip(bodies).map(entry).collect();
        let mut batch = LogBatch::default();
        batch.add_entries::<Indexed>(group, &entries)?;
        self.0.write(&mut batch, true)?;
        Ok(())
    }

    fn take(&self, events: usize) -> Result<Option<usize>> {
        let Some((first, last)) = self.0.first_index(0).zip(self.0.last_index(0)) else { return Ok(Some(0)) };
        let (end, mut entries) = ((last + 1).min(first + events as u64), Vec::new());
        self.0.fetch_entries_to::<Indexed>(0, first, end, None, &mut entries)?;
        self.remove_before(0, end)?;
        Ok(Some(black_box(entries).len()))
    }

    fn clear(&self) -> Result<()> {
        for group in self.0.raft_groups() {
            self.remove_before(group, self.0.last_index(group).unwrap_or(0) + 1)?;
        }
        self.0.purge_expired_files()?;
        Ok(())
    }
}

fn open_queue_file(dir: &Path, backlog: Backlog) -> Result<Box<dyn Queue>> {
    // It shrinks to this when it is empty.
    let capacity = if backlog == Backlog::Steady { 128 << 20 } else { 4096 };
    let mut queue = QueueFile::with_capacity(dir.join("queue"), capacity)?;
    queue.set_sync_writes(true);
    queue.set_overwrite_on_remove(false);
    Ok(Box::new(Mutex::new(queue)))
}

impl Queue for Mutex<QueueFile> {
    fn put(&self, _thread: usize, bodies: &[Vec<u8>]) -> Result<()> {
        Ok(self.lock().add_n(bodies)?)
    }

    fn take(&self, events: usize) -> Result<Option<usize>> {
        let mut queue = self.lock();
        let count = queue.iter().take(events).map(black_box).count();
        queue.remove_n(count)?;
        Ok(Some(count))
    }

    fn clear(&self) -> Result<()> {
        Ok(self.lock().clear()?)
    }
}

fn open_sqlite(dir: &Path, _: Backlog) -> Result<Box<dyn Queue>> {
    let connection = rusqlite::Connection::open(dir.join("queue.db"))?;
    connection.execute_batch(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;
         CREATE TABLE queue (id INTEGER PRIMARY KEY, body BLOB)",
    )?;
    Ok(Box::new(Mutex::new(connection)))
}

impl Queue for Mutex<rusqlite::Connection> {
    fn put(&self, _thread: usize, bodies: &[Vec<u8>]) -> Result<()> {
        let mut connection = self.lock();
        let transaction = connection.transaction()?;
        let mut insert = transaction.prepare_cached("INSERT INTO queue (body) VALUES (?)")?;
        for body in bodies {
            insert.execute([body])?;
        }
        drop(insert);
        Ok(transaction.commit()?)
    }

    fn take(&self, events: usize) -> Result<Option<usize>> {
        let (connection, mut last) = (self.lock(), 0i64);
        let mut select = connection.prepare_cached("SELECT id, body FROM queue ORDER BY id LIMIT ?")?;
        let mut rows = select.query([events as i64])?;
        while let Some(row) = rows.next()? {
            last = row.get(0)?;
            black_box(row.get_ref(1)?);
        }
        Ok(Some(connection.prepare_cached("DELETE FROM queue WHERE id <= ?")?.execute([last])?))
    }

    fn clear(&self) -> Result<()> {
        Ok(self.lock().execute_batch("DELETE FROM queue")?)
    }
}

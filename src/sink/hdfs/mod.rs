//! The `hdfs` sink: events become files in HDFS or on a local disk, bucketed by time and headers.
//!
//! Each file in use has a cursor with its committed length. After a crash or a failure the file is cut as far
//! as `sink::files` allows, and gets its final name.

mod buckets;
mod descriptors;
mod file;
mod format;
mod hadoop_config;
mod journal;
mod layout;
mod location;
mod parallel;
mod record;
mod recovery;
mod session;
mod settings;
mod store;

#[cfg(feature = "internals")]
pub use layout::fuzz_path;

use std::collections::BTreeSet;

use self::buckets::Buckets;
use self::journal::Journal;
use self::session::Session;
use self::settings::{Plan, Settings};
use super::serializer::Serializer;
use crate::api::{Batching, ComponentError, CursorStore, Delivery, Environment, Guarantee, Sink};
use crate::config::SinkType;
use crate::event::{Batch, EventRef};

/// The types that this module registers.
pub const TYPES: &[SinkType] = &[SinkType {
    name: "hdfs",
    aliases: &["org.apache.flume.sink.hdfs.HDFSEventSink"],
    summary: "Writes files to HDFS or a local disk, in directories named after each event's time and headers.",
    keys: &[Settings::KEYS, Serializer::KEYS],
    ignored: &[
        ("hdfs.rollTimerPoolSize", "files are rolled by the sink's own thread"),
        ("hdfs.closeTries", "the sink never gives up on finishing a file"),
        ("hdfs.minBlockReplicas", "files are not rolled when a block loses a replica"),
        ("hdfs.useRawLocalFileSystem", "local files never get a checksum file"),
        ("hdfs.txnEventMax", "`hdfs.batchSize` sets the size of a transaction"),
    ],
    build: |context, env| {
        let plan = Plan::read(context)?;
        let journal = Journal::new(&plan, env);
        let (buckets, unsynced) = (Buckets::new(env), BTreeSet::new());
        Ok(Box::new(HdfsSink {
            shared: Shared { plan, env: env.clone(), journal, buckets, unsynced },
            session: None,
        }))
    },
}];

struct HdfsSink {
    shared: Shared,
    session: Option<Session>,
}

/// What outlasts a failure.
struct Shared {
    plan: Plan,
    env: Environment,
    journal: Journal,
    buckets: Buckets,
    /// The keys of files that failed before any of their bytes were synced.
    unsynced: BTreeSet<String>,
}

impl HdfsSink {
    fn parts(&mut self) -> Result<(&mut Session, &mut Shared), ComponentError> {
        let session =
            self.session.as_mut().ok_or_else(|| ComponentError::setup("the sink is not started"))?;
        Ok((session, &mut self.shared))
    }
}

impl Sink for HdfsSink {
    fn start(&mut self, cursors: &dyn CursorStore) -> Result<(), ComponentError> {
        self.shared.plan.layout.look_up_host();
        self.session = Some(Session::start(&mut self.shared, cursors)?);
        Ok(())
    }

    fn postpones(&mut self, event: EventRef<'_>) -> Option<&str> {
        self.session.as_ref()?.postpones(&mut self.shared, event)
    }

    fn write(&mut self, batch: &Batch, delivery: &mut Delivery<'_>) -> Result<(), ComponentError> {
        let (session, shared) = self.parts()?;
        session.write(shared, batch, delivery)
    }

    fn flush(&mut self) -> Result<(), ComponentError> {
        let (session, shared) = self.parts()?;
        session.flush(shared)
    }

    fn maintain(&mut self, cursors: &dyn CursorStore) -> Result<(), ComponentError> {
        let (session, shared) = self.parts()?;
        session.maintain(shared, cursors)
    }

    fn stop(&mut self, cursors: &dyn CursorStore) -> Result<(), ComponentError> {
        self.session.take().map_or(Ok(()), |session| session.stop(&mut self.shared, cursors))?;
        self.shared.journal.close()
    }

    fn abort(&mut self) {
        if let Some(session) = self.session.take() {
            self.shared.unsynced.extend(session.unsynced_files());
        }
    }

    fn guarantee(&self) -> Guarantee {
        Guarantee::ExactlyOnce
    }

    fn batching(&self) -> Batching {
        // Small files are synced one by one anyway, so sharing would only delay the commit.
        let size = self.shared.plan.batch_size;
        if !self.shared.plan.rolling.makes_small_files() {
            Batching::joined(size)
        } else {
            Batching::per_take(size)
        }
    }
}

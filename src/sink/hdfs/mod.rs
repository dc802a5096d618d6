//! The `hdfs` sink: events become files in HDFS or on a local disk, bucketed by time and headers.
//!
//! Each file in use has a cursor with its committed length. Whatever a crash or a failure leaves
//! beyond that length is cut off before the file gets its final name.

mod file;
mod format;
mod journal;
mod layout;
mod location;
mod parallel;
mod record;
mod recovery;
mod session;
mod settings;
mod store;

#[doc(hidden)]
pub use layout::fuzz_path;

use self::journal::Journal;
use self::session::Session;
use self::settings::{Plan, Settings};
use super::serializer::Serializer;
use crate::api::{ComponentError, CursorStore, Delivery, Environment, Guarantee, Sink};
use crate::config::SinkType;
use crate::event::Batch;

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
        Ok(Box::new(HdfsSink { plan, env: env.clone(), journal, session: None }))
    },
}];

struct HdfsSink {
    plan: Plan,
    env: Environment,
    journal: Journal,
    session: Option<Session>,
}

/// What a session borrows from the sink for one call.
struct Shared<'a> {
    plan: &'a Plan,
    env: &'a Environment,
    journal: &'a mut Journal,
}

impl HdfsSink {
    fn parts(&mut self) -> Result<(&mut Session, Shared<'_>), ComponentError> {
        let session =
            self.session.as_mut().ok_or_else(|| ComponentError::setup("the sink is not started"))?;
        Ok((session, Shared { plan: &self.plan, env: &self.env, journal: &mut self.journal }))
    }
}

impl Sink for HdfsSink {
    fn start(&mut self, cursors: &dyn CursorStore) -> Result<(), ComponentError> {
        self.plan.layout.look_up_host();
        let shared = Shared { plan: &self.plan, env: &self.env, journal: &mut self.journal };
        self.session = Some(Session::start(shared, cursors)?);
        Ok(())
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
        let shared = Shared { plan: &self.plan, env: &self.env, journal: &mut self.journal };
        self.session.take().map_or(Ok(()), |session| session.stop(shared, cursors))?;
        self.journal.close()
    }

    fn abort(&mut self) {
        self.session = None;
    }

    fn guarantee(&self) -> Guarantee {
        Guarantee::ExactlyOnce
    }

    fn batch_size(&self) -> Option<usize> {
        self.plan.batch_size
    }

    fn shares_flushes(&self) -> bool {
        // Small files are synced one by one anyway, so sharing would only delay the commit.
        !self.plan.rolling.makes_small_files()
    }
}

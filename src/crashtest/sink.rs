//! Crash-tests any sink that writes through the file-system seam.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::subject::Layout;
use super::{Violation, ensure};
use crate::api::{
    Channel, ChannelError, ComponentError, Cursor, CursorStore, CursorUpdate, Delivery, Guarantee, Origin,
    Sink,
};
use crate::fs::FileSystem;
use crate::fs::sim::{Crash, SimDisk};
use crate::{Batch, EventRef, FileChannel};

const OWNER: &str = "sink:tested";
const CRASHES: [Crash; 4] = [Crash::Kill, Crash::PowerCutLosingAll, Crash::PowerCut, Crash::PowerCut];

/// Drains a file channel into a sink, crashing at every file operation, and holds the output to the
/// sink's own [`Guarantee`]. The channel is under `/channel`; the sink may use the rest of the disk.
pub struct SinkTest<Build, Read> {
    /// Builds the sink on the given disk, as after a restart.
    pub build: Build,
    /// Reads back the body of every event that the sink delivered, in order. Each is short ASCII text.
    pub read_output: Read,
    /// How many events to deliver.
    pub events: usize,
    /// Decides what survives each power cut.
    pub seed: u64,
}

impl<Build, Read, S> SinkTest<Build, Read>
where
    Build: Fn(Arc<dyn FileSystem>) -> S,
    Read: Fn(&SimDisk) -> Vec<Vec<u8>>,
    S: Sink,
{
    /// Runs the test, and returns the number of crashes that the sink came through.
    pub fn run(&self) -> Result<u64, Violation> {
        let bodies: Vec<_> =
            (0..self.events).map(|n| format!("event {n} {}", "x".repeat(n % 97)).into_bytes()).collect();
        let disk = SimDisk::new(self.seed);
        let batch: Batch = bodies.iter().map(|body| EventRef::new(body)).collect();
        open(&disk)?.put_batch(&batch, OWNER, &[]).map_err(Violation::failed("filling the channel"))?;

        let (sender, moments) = std::sync::mpsc::channel();
        disk.observe(move |operation, fork| sender.send((operation.to_string(), fork)).unwrap_or_default());
        self.finish(&disk, &bodies).map_err(|violation| violation.during("with no crash"))?;
        let mut crashes = 0;
        for (operation, moment) in moments.try_iter() {
            for crash in CRASHES {
                crashes += 1;
                let context = format!("crash {crashes}, a {crash:?} before {operation}");
                self.finish(&moment.image(crash, crashes), &bodies)
                    .map_err(|violation| violation.during(context))?;
            }
        }
        Ok(crashes)
    }

    /// Delivers what is left, cuts the power, and judges the output.
    fn finish(&self, disk: &SimDisk, bodies: &[Vec<u8>]) -> Result<(), Violation> {
        let mut sink = (self.build)(disk.fs());
        drain(&open(disk)?, &mut sink).map_err(Violation::failed("the sink"))?;
        let output = (self.read_output)(&disk.crash(Crash::PowerCutLosingAll));
        let (given, delivered): (BTreeSet<_>, BTreeSet<_>) =
            (bodies.iter().collect(), output.iter().collect());
        if let Some(stranger) = delivered.difference(&given).next() {
            return Err(Violation::new(format!(
                "the output holds \"{}\", which is no event",
                stranger.escape_ascii()
            )));
        }
        let (lost, repeated) = (given.len() - delivered.len(), output.len() - delivered.len());
        let guarantee = sink.guarantee();
        ensure!(lost == 0 || matches!(guarantee, Guarantee::CanLose(_)), "{lost} events are lost");
        ensure!(repeated == 0 || guarantee != Guarantee::ExactlyOnce, "{repeated} events are repeated");
        Ok(())
    }
}

fn open(disk: &SimDisk) -> Result<FileChannel, Violation> {
    Layout::default().open(disk)
}

/// Calls the sink as the agent's runner does.
fn drain(channel: &dyn Channel, sink: &mut dyn Sink) -> Result<(), ComponentError> {
    let store = Store(channel);
    sink.start(&store)?;
    loop {
        let mut take = channel.start_take();
        let count = take.fill(sink.batch_size().unwrap_or(10), usize::MAX, Duration::ZERO)?;
        if count == 0 {
            return sink.stop(&store);
        }
        let sequences: Vec<u64> = (0..count).filter_map(|index| take.sequence(index)).collect();
        let origin = channel.id().map(|channel| Origin { channel, sequences: &sequences });
        let mut delivery = Delivery::new(&store, origin);
        sink.write(take.events(), &mut delivery)?;
        sink.flush()?;
        take.commit(OWNER, &delivery.cursors)?;
        sink.maintain(&store)?;
    }
}

struct Store<'a>(&'a dyn Channel);

impl CursorStore for Store<'_> {
    fn load(&self) -> Result<Vec<Cursor>, ChannelError> {
        self.0.cursors(OWNER)
    }

    fn store(&self, updates: &[CursorUpdate]) -> Result<(), ChannelError> {
        self.0.commit_cursors(OWNER, updates)
    }
}

//! Crash-tests any sink that writes through the file-system seam.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use super::subject::Layout;
use super::{Violation, ensure};
use crate::api::{
    Acknowledgement, Channel, ChannelCursors, ComponentError, Delivery, EventIds, Guarantee, Origin, Sink,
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
        let bodies = self.bodies();
        let disk = SimDisk::new(self.seed);
        put(&open(&disk)?, &bodies)?;
        let moments = observe(&disk);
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

    /// Backs the channel up at every file operation while half of the events are delivered. Once the rest are
    /// too, it restores each backup, which must take no event from the output. Returns the number of restores.
    pub fn run_restores(&self) -> Result<u64, Violation> {
        let (bodies, channel_disk, disk) = (self.bodies(), SimDisk::new(self.seed), SimDisk::new(self.seed));
        let (channel, mut sink) = (open(&channel_disk)?, (self.build)(disk.fs()));
        let (early, late) = bodies.split_at(bodies.len() / 2);
        put(&channel, early)?;
        let backups = observe(&channel_disk);
        sink.start(&store(&channel))
            .and_then(|()| deliver(&channel, &mut sink))
            .map_err(Violation::failed("the sink"))?;
        channel_disk.stop_observing();
        put(&channel, late)?;
        deliver(&channel, &mut sink).map_err(Violation::failed("the sink"))?;
        let killed = disk.fork();
        sink.stop(&store(&channel)).map_err(Violation::failed("the sink"))?;

        let mut restores = 0;
        for (operation, backup) in backups.try_iter() {
            for (end, disk) in [("kill", killed.fork()), ("stop", disk.fork())] {
                restores += 1;
                drain(&open(&backup.fork())?, &mut (self.build)(disk.fs()))
                    .map_err(Violation::failed("the sink"))?;
                let output = BTreeSet::from_iter((self.read_output)(&disk.crash(Crash::PowerCutLosingAll)));
                let lost = bodies.iter().filter(|body| !output.contains(*body)).count();
                ensure!(
                    lost == 0,
                    "{lost} events are lost when a backup from before {operation} is restored after a {end}"
                );
            }
        }
        Ok(restores)
    }

    fn bodies(&self) -> Vec<Vec<u8>> {
        (0..self.events).map(|n| format!("event {n} {}", "x".repeat(n % 97)).into_bytes()).collect()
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

fn put(channel: &dyn Channel, bodies: &[Vec<u8>]) -> Result<(), Violation> {
    let batch: Batch = bodies.iter().map(|body| EventRef::new(body)).collect();
    channel.put_batch(&batch, OWNER, &[]).map(drop).map_err(Violation::failed("filling the channel"))
}

/// Each changing operation from now on, with the disk as it was before.
fn observe(disk: &SimDisk) -> Receiver<(String, SimDisk)> {
    let (sender, moments) = mpsc::channel();
    disk.observe(move |operation, fork| sender.send((operation.to_string(), fork)).unwrap_or_default());
    moments
}

fn drain(channel: &dyn Channel, sink: &mut dyn Sink) -> Result<(), ComponentError> {
    sink.start(&store(channel))?;
    deliver(channel, sink)?;
    sink.stop(&store(channel))
}

/// Calls a started sink as the agent's runner does, until the channel is empty.
fn deliver(channel: &dyn Channel, sink: &mut dyn Sink) -> Result<(), ComponentError> {
    let store = store(channel);
    loop {
        let mut take = channel.start_take();
        let count = take.fill(sink.batching().take_events.unwrap_or(10), usize::MAX, Duration::ZERO)?;
        if count == 0 {
            return Ok(());
        }
        let sequences: Vec<u64> = (0..count).filter_map(|index| take.sequence(index)).collect();
        let origin = channel.id().map(|channel| Origin { channel, sequences: &sequences });
        let mut delivery = Delivery { ids: EventIds::of(&*take), ..Delivery::new(&store, origin) };
        sink.write(take.events(), &mut delivery)?;
        let (acknowledgement, answer) = Acknowledgement::channel();
        sink.submit(acknowledgement);
        answer.recv().map_err(ComponentError::outage)??;
        let cursors = delivery.cursors;
        take.commit(OWNER, &cursors)?;
        sink.maintain(&store)?;
    }
}

fn store(channel: &dyn Channel) -> ChannelCursors<'_> {
    ChannelCursors { channel, owner: OWNER }
}

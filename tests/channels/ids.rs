//! Events' ids, as sinks see them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use logchute::api::{
    Answer, Batching, Channel, ComponentError, Delivery, Environment, EventId, Guarantee, Refusal, Sink,
};
use logchute::channel::file::Options;
use logchute::crashtest::SinkTest;
use logchute::flow::{Link, SinkDriver};
use logchute::fs::sim::{Crash, SimDisk};
use logchute::fs::{At, FileSystem, Open, Privacy};
use logchute::sink::Destination;
use logchute::{Batch, EventRef, FileChannel};

use crate::conformance::{numbers, put, take};
use crate::file::{simulated, stored};
use crate::support::text;

fn open_without_syncs(disk: &SimDisk) -> FileChannel {
    let sync_interval = Some(Duration::from_secs(3600));
    FileChannel::open_with(Options { sync_interval, ..simulated(disk) }).unwrap()
}

/// The id of each queued event, by the number in its body.
fn ids(channel: &dyn Channel) -> BTreeMap<u64, Option<EventId>> {
    let take = take(channel, channel.stats().events as usize);
    numbers(&*take).into_iter().enumerate().map(|(index, number)| (number, take.event_id(index))).collect()
}

type Request = Vec<(u64, Option<EventId>)>;

/// Records every request. It fails the first, and refuses those of over three events.
struct Picky(Arc<Mutex<Vec<Request>>>);

impl Destination for Picky {
    type Request = Request;

    fn batching(&self) -> Batching {
        Batching::joined(Some(7)).events(20).in_flight(2)
    }

    fn encode(&self, event: EventRef<'_>, request: &mut Request) -> Result<(), String> {
        self.encode_with_id(event, || None, request)
    }

    fn encode_with_id(
        &self,
        event: EventRef<'_>,
        id: impl FnOnce() -> Option<EventId>,
        request: &mut Request,
    ) -> Result<(), String> {
        request.push((text(event.body).parse().unwrap(), id()));
        Ok(())
    }

    fn send(&self, request: Request) -> Answer {
        let mut requests = self.0.lock().unwrap();
        requests.push(request.clone());
        match (requests.len(), request.len()) {
            (1, _) => Err(ComponentError::outage("it is down")),
            (_, 4..) => Err(Refusal::TooLarge("it has over three events".into()).into()),
            _ => Ok(Vec::new()),
        }
    }
}

#[test]
fn an_event_keeps_its_id_through_restarts_retries_and_splits() {
    let (disk, mut expected) = (SimDisk::new(1), BTreeMap::new());
    for first in [0, 10, 20] {
        let channel = open_without_syncs(&disk);
        put(&channel, first..first + 10);
        expected.extend(ids(&channel).split_off(&first));
    }
    assert_eq!(BTreeSet::from_iter(expected.values().flatten()).len(), 30);

    let (channel, requests) = (Arc::new(open_without_syncs(&disk)), Arc::default());
    let sink = Picky(Arc::clone(&requests)).into_sink();
    let mut driver = SinkDriver::new(&Environment::new("k1"), sink, Link::new("c1", channel.clone()));
    let failures = (0..40).filter(|_| driver.step(Duration::ZERO).is_err()).count();
    let seen = requests.lock().unwrap().concat();
    assert!(channel.is_empty() && failures <= 1 && seen.len() > 60, "{failures} failures, and {seen:?}");
    assert_eq!(BTreeSet::from_iter(seen), BTreeSet::from_iter(expected));
}

#[test]
fn a_number_that_a_power_cut_gives_out_again_is_in_another_id() {
    let disk = SimDisk::new(1);
    let channel = open_without_syncs(&disk);
    put(&channel, 0..1);
    let lost = ids(&channel)[&0].unwrap();
    let channel = open_without_syncs(&disk.crash(Crash::PowerCutLosingAll));
    put(&channel, 0..1);
    let new = ids(&channel)[&0].unwrap();
    assert!(new.sequence == lost.sequence && new != lost, "{lost} and {new}");
}

/// An event in memory has none, and one that got an id by spilling would pass for another.
#[test]
fn a_spillable_channel_gives_no_ids_even_from_its_disk() {
    let subject = stored("spillablememory", Vec::new());
    let channel = subject.open();
    put(&*channel, 0..1);
    assert_eq!(ids(&*channel)[&0], None);
    channel.close().unwrap();
    assert_eq!(ids(&*subject.open())[&0], None);
}

/// Writes each event to a file that is named by its id, so a repeat replaces the first.
struct FilePerId(Arc<dyn FileSystem>);

impl Sink for FilePerId {
    fn write(&mut self, batch: &Batch, delivery: &mut Delivery<'_>) -> Result<(), ComponentError> {
        for (index, event) in batch.iter().enumerate() {
            let path = &PathBuf::from(format!("/{}.event", delivery.ids.get(index).unwrap()));
            let exists = self.0.exists(path).at("find", path)?;
            let mode = if exists { Open::Write } else { Open::CreateNew(Privacy::Umask) };
            let file = self.0.open(path, mode).at("open", path)?;
            file.write_all_at(event.body, 0).and_then(|()| file.sync()).at("write", path)?;
            self.0.sync_dir(Path::new("/")).at("sync the folder of", path)?;
        }
        Ok(())
    }

    fn abort(&mut self) {}

    fn guarantee(&self) -> Guarantee {
        Guarantee::ExactlyOnce
    }
}

#[test]
fn the_crash_test_kit_gives_ids_that_make_a_sink_exactly_once() {
    let read_output = |disk: &SimDisk| {
        let files = disk.files().into_iter().filter(|path| path.extension() == Some("event".as_ref()));
        files.map(|path| disk.read(path).unwrap()).collect()
    };
    assert!(SinkTest { build: FilePerId, read_output, events: 3, seed: 1 }.run().unwrap() > 0);
}

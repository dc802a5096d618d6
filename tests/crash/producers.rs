//! The producers' table over time, and after what can happen to the files.

use std::ops::Range;
use std::time::Duration;

use logchute::api::ProducerIds;
use logchute::api::PutOutcome::{self, Duplicate, Stored};
use logchute::channel::file::Options;
use logchute::fs::sim::{Crash, Damage, SimDisk};
use logchute::internals::Layout;
use logchute::{Event, FileChannel};

use crate::encryption::keys;
use crate::scenarios::{body, drain, locate, open};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

fn once(channel: &FileChannel, producer: &str, ids: Range<u64>) -> PutOutcome {
    let mut put = channel.begin_put();
    ids.clone().for_each(|id| put.put(&Event::new(body(id))).unwrap());
    put.commit_once(&ProducerIds::new(producer, ids)).unwrap()
}

#[test]
fn a_producer_is_forgotten_after_thirty_quiet_days() {
    let disk = SimDisk::new(1);
    let channel = open(&disk);
    assert_eq!([once(&channel, "quiet", 0..1), once(&channel, "busy", 0..1)], [Stored, Stored]);
    disk.advance_clock(30 * DAY - Duration::from_secs(60));
    channel.maintain().unwrap();
    assert_eq!([once(&channel, "quiet", 0..1), once(&channel, "busy", 1..2)], [Duplicate, Stored]);
    disk.advance_clock(Duration::from_secs(120));
    channel.maintain().unwrap();

    let channel = open(&disk.crash(Crash::PowerCutLosingAll));
    assert_eq!(channel.cursors("producer:quiet").unwrap(), []);
    assert_eq!([once(&channel, "quiet", 0..1), once(&channel, "busy", 0..2)], [Stored, Duplicate]);
}

#[test]
fn an_encrypted_table_is_unreadable_and_outlives_its_key() {
    let (mut disk, name) = (SimDisk::new(1), "confidential");
    for (id, (active, others)) in (0..).zip([("a", &[][..]), ("b", &["a"]), ("b", &[])]) {
        let options = Options { keys: keys(Some(active), others), ..Layout::default().options(&disk) };
        let channel = FileChannel::open_with(options).unwrap();
        assert_eq!([once(&channel, name, id..id + 1), once(&channel, name, 0..id + 1)], [Stored, Duplicate]);
        assert_eq!(drain(&channel), [id]);
        disk = disk.crash(Crash::PowerCut);
        for path in disk.files() {
            assert_eq!(memchr::memmem::find(&disk.read(path).unwrap(), name.as_bytes()), None);
        }
    }
}

#[test]
fn damage_that_heals_lets_no_duplicate_in() {
    let disk = SimDisk::new(1);
    assert_eq!(once(&open(&disk), "a", 0..20), Stored);
    let (path, offset) = locate(&disk, 3);
    disk.damage(path, Damage::ZeroBlock(offset / 4096)).unwrap();
    let channel = open(&disk);
    assert_eq!(drain(&channel), Vec::from_iter(0..20));
    assert_eq!(once(&channel, "a", 0..20), Duplicate);
}

#[test]
fn a_restored_channel_knows_the_ids_of_its_own_events_alone() {
    let disk = SimDisk::new(1);
    assert_eq!(once(&open(&disk), "a", 0..20), Stored);
    let backup = disk.fork();
    assert_eq!(once(&open(&disk), "a", 20..40), Stored);
    let channel = open(&backup);
    assert_eq!([once(&channel, "a", 0..20), once(&channel, "a", 20..40)], [Duplicate, Stored]);
    assert_eq!(drain(&channel), Vec::from_iter(0..40));
}

#[test]
fn the_retry_of_a_damaged_event_gets_in_however_many_losses_came_before() {
    let disk = SimDisk::new(1);
    let open = |disk: &SimDisk| {
        Layout { segment_bytes: 256 << 10, checkpoint_on_close: false, ..Layout::default() }
            .open(disk)
            .unwrap()
    };
    let flip = |disk: &SimDisk, numbers: &mut dyn Iterator<Item = u64>| {
        for (path, offset) in Vec::from_iter(numbers.map(|number| locate(disk, number))) {
            disk.damage(path, Damage::Flip { offset, mask: 1 }).unwrap();
        }
    };
    let channel = open(&disk);
    assert_eq!(once(&channel, "a", 0..1_200), Stored);
    // Every column of the parity gets several bad blocks.
    flip(&disk, &mut (0..1_120).step_by(4));
    assert_eq!((drain(&channel).len(), channel.losses().len()), (920, 256));

    assert_eq!([once(&channel, "a", 1_200..1_250), once(&channel, "a", 1_250..1_300)], [Stored, Stored]);
    let disk = disk.crash(Crash::Kill);
    flip(&disk, &mut (1_220..1_221));
    assert_eq!(once(&open(&disk), "a", 1_220..1_221), Stored);
}

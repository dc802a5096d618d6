//! Stored files with arbitrary contents, for fuzzers. No contents may make the channel panic or hang.
//!
//! Random bytes would never get past a checksum, so most edits here put the checksum right again.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::Duration;

use super::anatomy::{Anatomy, FIXED_BYTES, SLOT_CONTENT_AT};
use super::audit::is_refusal;
use super::damage::{Ending, Sample};
use super::script::Step::{
    Checkpoint, Commit, Crash, Cursors, Maintain, Produce, Put, Reconfigure, Rollback, Take, Wait,
};
use super::script::{Script, Step};
use super::stored::stem;
use super::tools::Job;
use crate::api::{Channel, ChannelError, CursorUpdate, ProducerIds};
use crate::crashtest::Layout;
use crate::crashtest::subject::FOR_A_DAY;
use crate::crashtest::test_value::TestValue;
use crate::fs::if_found;
use crate::fs::sim::{Crash::Kill, SimDisk};
use crate::{Batch, EventRef, FileChannel, varint};

const CHECKPOINT: &str = "/channel/checkpoint/queue.checkpoint";
const PUT_WITH_HEADERS: u64 = 2;

static SAMPLE: LazyLock<Sample> = LazyLock::new(|| sample(Layout::default(), &[], Ending::Idle));
static HEALABLE: LazyLock<Sample> = LazyLock::new(|| sample(Layout::default(), &[], Ending::Checkpointed));
/// It has used two keys, knows a producer, and keeps delivered segments.
static ENCRYPTED: LazyLock<Sample> = LazyLock::new(|| {
    let layout = Layout { has_keys: true, active_key: Some(0), retention: FOR_A_DAY, ..Layout::default() };
    let delivery = [Take { taker: 0, events: 10 }, Commit(0), Maintain];
    let rotation = [Reconfigure(Layout { active_key: Some(1), ..layout }), Produce(3), Cursors];
    sample(layout, &[delivery, rotation].concat(), Ending::Idle)
});
/// Two clones of [`SAMPLE`] that have gone their own ways, and the original.
static RELATIVES: LazyLock<[SimDisk; 3]> = LazyLock::new(|| {
    [0, 1, 2].map(|rounds| {
        let disk = SAMPLE.disk.image(Kill, rounds);
        for _ in 0..rounds {
            let (channel, batch) =
                (SAMPLE.layout.open(&disk), Batch::from_iter([EventRef::new(&[7; 9_000])]));
            channel.expect("the sample is sound").put_batch(&batch, "", &[]).expect("there is room");
        }
        disk
    })
});

/// Every kind of record, in three segments, with a checkpoint in the last. Then come the `last` steps.
fn sample(layout: Layout, last: &[Step], ending: Ending) -> Sample {
    let fill = [Put { events: 4, bytes: 2_500 }, Wait, Cursors];
    let takes = [Take { taker: 0, events: 1 }, Take { taker: 1, events: 2 }, Commit(1), Rollback(0), Wait];
    let small = [Put { events: 2, bytes: 20 }, Wait];
    let steps = [
        &fill[..],
        &takes,
        &[Crash(Kill, None)],
        &fill.repeat(3),
        &takes,
        &[Checkpoint],
        &small,
        &takes,
        last,
    ];
    Sample::new(&Script::new(1, layout, steps.concat()), ending).expect("the sample is sound")
}

/// Edits one segment as `input` says, perhaps deletes the checkpoint, and uses the channel.
pub fn forge_segment(input: &[u8]) {
    exercise(&with_forged_segment(&SAMPLE, input), SAMPLE.layout);
}

/// The same for an encrypted channel, which is then also replayed.
pub fn forge_encrypted(input: &[u8]) {
    let disk = with_forged_segment(&ENCRYPTED, input);
    Job::REPLAY.run(&disk.fork(), ENCRYPTED.layout).unwrap_or_default();
    exercise(&disk, ENCRYPTED.layout);
}

fn with_forged_segment(sample: &Sample, input: &[u8]) -> SimDisk {
    let disk = sample.disk.fork();
    let Some((choice, edits)) = input.split_first() else { return disk };
    let (path, mut bytes) = segment(&disk, choice >> 2);
    // Parity would undo most edits.
    if choice & 2 == 0 {
        Anatomy::ruin(&mut bytes, |_| {});
    }
    let open_blocks = Anatomy::of(&bytes).slots.map(|slot| slot + SLOT_CONTENT_AT);
    let starts = [&[0][..], &open_blocks, &trailer_frames(&bytes)].concat();
    disk.write(path, forged(bytes, &starts, edits)).expect("the file exists");
    if choice & 1 == 0 {
        disk.write(CHECKPOINT, []).expect("the file exists");
    }
    disk
}

/// Damages a block, and edits the slots and indexes that would heal it. No damaged event may be delivered.
pub fn forge_trailer(input: &[u8]) {
    let (disk, Some(([choice, place], edits))) = (HEALABLE.disk.fork(), input.split_first_chunk()) else {
        return;
    };
    let (path, mut bytes) = segment(&disk, *choice);
    let (starts, at) = (trailer_frames(&bytes), usize::from(*place) * bytes.len() / 256);
    bytes[at] ^= 1;
    disk.write(path, forged(bytes, &starts, edits)).expect("the file exists");
    if let Ok(channel) = HEALABLE.layout.open(&disk.fork()) {
        let mut take = channel.start_take();
        take.fill(usize::MAX, usize::MAX, Duration::ZERO).unwrap_or_default();
        take.events()
            .iter()
            .try_for_each(|event| TestValue::of_event(event).map(drop))
            .expect("events are whole");
    }
    exercise(&disk, HEALABLE.layout);
}

/// Edits the checkpoint as `input` says, and uses the channel.
pub fn forge_checkpoint(input: &[u8]) {
    let disk = SAMPLE.disk.fork();
    disk.read(CHECKPOINT)
        .and_then(|bytes| disk.write(CHECKPOINT, forged(bytes, &[0], input)))
        .expect("the file exists");
    exercise(&disk, SAMPLE.layout);
}

/// Brings in files of related channels, under any ending and perhaps edited, and repairs the outcome.
/// A refusal to open must change nothing.
pub fn mix_files(input: &[u8]) {
    const ENDINGS: [&str; 6] = ["wal", "damaged", "stray", "2.stray", "4096.tail", "1767225600.delivered"];
    let disk = RELATIVES[2].fork();
    for [relative, file, act, edit @ ..] in input.as_chunks::<7>().0.iter().take(16) {
        let from = &RELATIVES[usize::from(*relative) % RELATIVES.len()];
        let files = from.files();
        let path = &files[usize::from(*file) % files.len()];
        let bytes = from.read(path).expect("the file exists");
        let outcome = match usize::from(act % 10) {
            ending @ 0..6 if stem(path).is_some() => disk.write(path.with_extension(ENDINGS[ending]), bytes),
            6 | 7 => if_found(disk.remove_all(path)).map(drop),
            8 => disk.write(path, forged(bytes, &[0], edit)),
            _ => disk.write(path, bytes),
        };
        outcome.expect("the disk works");
    }
    let trial = disk.fork();
    if FileChannel::open_with(SAMPLE.layout.options(&trial)).is_err_and(|error| is_refusal(&error)) {
        let stored = |disk: &SimDisk| {
            let files = disk.files().into_iter().filter(|path| !path.ends_with("in_use.lock"));
            Vec::from_iter(files.map(|path| (disk.read(&path).ok(), path)))
        };
        assert!(stored(&trial) == stored(&disk), "a refusal changed the files");
    }
    disk.set_free_space(16 << 20);
    Job::REPAIR.run(&disk, SAMPLE.layout).unwrap_or_default();
    exercise(&disk, SAMPLE.layout);
}

fn segment(disk: &SimDisk, choice: u8) -> (PathBuf, Vec<u8>) {
    let is_segment = |path: &PathBuf| stem(path).is_some() && path.extension().is_some_and(|it| it != "tail");
    let mut segments = Vec::from_iter(disk.files().into_iter().filter(is_segment));
    let path = segments.swap_remove(usize::from(choice) % segments.len());
    let bytes = disk.read(&path).expect("the file exists");
    (path, bytes)
}

/// Where runs of frames begin in a segment's trailer.
fn trailer_frames(file: &[u8]) -> Vec<usize> {
    let Anatomy { slots, indexes, .. } = Anatomy::of(file);
    slots.into_iter().flat_map(|slot| [0, 20, 40].map(|offset| slot + offset)).chain(indexes).collect()
}

/// Each four bytes name a frame, a place in it, a kind of edit and a value. Runs of frames begin at `starts`.
fn forged(mut bytes: Vec<u8>, starts: &[usize], edits: &[u8]) -> Vec<u8> {
    let frames = Vec::from_iter(starts.iter().flat_map(|start| frames(&bytes, *start)));
    let mut len = bytes.len();
    for &[frame, place, kind, value] in edits.as_chunks().0.iter().take(64).filter(|_| !frames.is_empty()) {
        let (start, payload) = frames[usize::from(frame) % frames.len()].clone();
        let anywhere = start + usize::from(place) % (payload.end - start);
        match kind % 16 {
            0 => bytes[anywhere] = value,
            1 => len = anywhere,
            _ if payload.is_empty() => {}
            kind => {
                let before = crc32fast::hash(&bytes[payload.clone()]);
                let field = &mut bytes[payload.start + usize::from(place) % payload.len()..payload.end];
                // A run of high bytes makes a huge number.
                let number = std::iter::repeat_n(0xff, usize::from(kind).saturating_sub(6)).chain([value]);
                field.iter_mut().zip(number).for_each(|(byte, new)| *byte = new);
                let change = (before ^ crc32fast::hash(&bytes[payload])).to_le_bytes();
                bytes[start..].iter_mut().zip(change).for_each(|(byte, change)| *byte ^= change);
            }
        }
    }
    bytes.truncate(len);
    bytes
}

/// The start and the payload of each frame in an undamaged run.
fn frames(bytes: &[u8], start: usize) -> Vec<(usize, Range<usize>)> {
    let frame_at = |start: usize| {
        let mut rest = bytes.get(start + FIXED_BYTES..)?;
        let word = varint::take(&mut rest).filter(|word| word & 3 != 0)?;
        if word & 3 == PUT_WITH_HEADERS {
            varint::take(&mut rest)?;
        }
        let (payload, len) = (bytes.len() - rest.len(), (word >> 2) as usize);
        (len <= rest.len()).then(|| (start, payload..payload + len))
    };
    std::iter::successors(frame_at(start), |(_, payload)| frame_at(payload.end)).collect()
}

/// Any error is a fair answer.
fn exercise(disk: &SimDisk, layout: Layout) {
    disk.set_free_space(4 << 20);
    for _ in 0..2 {
        let Ok(channel) = layout.open(disk) else { return };
        let work = || -> Result<(), ChannelError> {
            channel.maintain()?;
            channel.scrub()?;
            channel.put_batch(
                &Batch::from_iter([EventRef::new(b"new")]),
                "a",
                &[CursorUpdate::set("k", 1, [1])],
            )?;
            let (_, _outcome) = channel.start_put_batch_once(
                &Batch::from_iter([EventRef::new(b"again")]),
                "",
                &[],
                &ProducerIds::new("p", 2..3),
            )?;
            for most in [3, 1_000] {
                let mut take = channel.start_take();
                take.fill(most, usize::MAX, Duration::ZERO)?;
                take.commit("", &[])?;
                channel.stats();
            }
            channel.maintain().and_then(|()| channel.close())
        };
        work().unwrap_or_default();
    }
}

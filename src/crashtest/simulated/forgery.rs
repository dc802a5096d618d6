//! Stored files with arbitrary contents, for fuzzers. No contents may make the channel panic or hang.
//!
//! Random bytes would never get past a checksum, so most edits here put the checksum right again.

use std::ops::Range;
use std::sync::LazyLock;
use std::time::Duration;

use super::anatomy::{Anatomy, FIXED_BYTES};
use super::damage::{Ending, Sample};
use super::script::Script;
use super::script::Step::{Checkpoint, Commit, Crash, Cursors, Put, Rollback, Take, Wait};
use crate::api::{Channel, ChannelError, CursorUpdate};
use crate::crashtest::Layout;
use crate::fs::sim::{Crash::Kill, SimDisk};
use crate::{Batch, EventRef, varint};

const PUT_WITH_HEADERS: u64 = 2;

/// Every kind of record, in three segments, with a checkpoint in the last.
static SAMPLE: LazyLock<Sample> = LazyLock::new(|| {
    let fill = [Put { events: 4, bytes: 2_500 }, Wait, Cursors];
    let takes = [Take { taker: 0, events: 1 }, Take { taker: 1, events: 2 }, Commit(1), Rollback(0), Wait];
    let small = [Put { events: 2, bytes: 20 }, Wait];
    let steps =
        [&fill[..], &takes, &[Crash(Kill, None)], &fill.repeat(3), &takes, &[Checkpoint], &small, &takes];
    Sample::new(&Script::new(1, Layout::default(), steps.concat()), Ending::Idle)
        .expect("the sample is sound")
});

/// Edits one segment as `input` says, perhaps deletes the checkpoint, and uses the channel.
pub fn forge_segment(input: &[u8]) {
    let Some((choice, edits)) = input.split_first() else { return };
    let disk = SAMPLE.disk.fork();
    let is_segment = |name: &str| name.ends_with(".wal") && !name.contains("spare");
    let (segments, others): (Vec<_>, Vec<_>) =
        disk.files().into_iter().partition(|path| is_segment(&path.to_string_lossy()));
    let path = &segments[usize::from(choice >> 2) % segments.len()];
    let mut bytes = disk.read(path).expect("the file exists");
    // Parity would undo most edits.
    if choice & 2 == 0 {
        Anatomy::ruin(&mut bytes, |_| {});
    }
    let Anatomy { slots, indexes, .. } = Anatomy::of(&bytes);
    let in_slots = slots.into_iter().flat_map(|slot| [0, 20, 40, 96].map(|offset| slot + offset));
    let starts = Vec::from_iter([0].into_iter().chain(in_slots).chain(indexes));
    disk.write(path, forged(bytes, &starts, edits)).expect("the file exists");
    for path in others.iter().filter(|path| choice & 1 == 0 && path.ends_with("queue.checkpoint")) {
        disk.write(path, []).expect("the file exists");
    }
    exercise(&disk);
}

/// Edits the checkpoint as `input` says, and uses the channel.
pub fn forge_checkpoint(input: &[u8]) {
    let disk = SAMPLE.disk.fork();
    let path = "/channel/checkpoint/queue.checkpoint";
    disk.read(path).and_then(|bytes| disk.write(path, forged(bytes, &[0], input))).expect("the file exists");
    exercise(&disk);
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
fn exercise(disk: &SimDisk) {
    disk.set_free_space(4 << 20);
    for _ in 0..2 {
        let Ok(channel) = SAMPLE.layout.open(disk) else { return };
        let work = || -> Result<(), ChannelError> {
            channel.maintain()?;
            channel.scrub()?;
            channel.put_batch(
                &Batch::from_iter([EventRef::new(b"new")]),
                "a",
                &[CursorUpdate::set("k", 1, [1])],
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

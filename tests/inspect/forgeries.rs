//! Logs that pass their checksums and make no sense. Any error or loss is a fair answer, and a panic is not.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use fastrand::Rng;
use logchute::FileChannel;
use logchute::api::{Channel, ChannelError};
use logchute::fs::sim::{Crash, Damage, SimDisk};
use logchute::inspect::{Filter, Origin, RecordType, Tails};

use crate::specimen::{backlog, event, inspector, open, options, place_of, put, ruin, take};

/// A frame's check, guard and stamp.
const FIXED_BYTES: usize = 8;

/// A channel that has recovered once, and has recorded a loss and a rollback since.
fn eventful() -> SimDisk {
    let disk = backlog(Some(Crash::Kill));
    let (path, offset) = place_of(&disk, 9);
    ruin(&disk, &path, offset);
    let channel = open(&disk);
    take(&channel, 5);
    channel.begin_take().take_batch(2, Duration::ZERO).unwrap();
    put(&channel, 60..65);
    channel.maintain().unwrap();
    disk.crash(Crash::Kill)
}

/// Where the records other than Put lie.
fn control_frames(disk: &SimDisk) -> Vec<(PathBuf, Range<usize>)> {
    let mut frames = Vec::new();
    let dumped = inspector(disk).dump(&[], &Filter::default(), |row| {
        if ![RecordType::Put, RecordType::Gap, RecordType::Ignorable].contains(&row.record_type) {
            let bytes = row.offset as usize..(row.offset + row.bytes) as usize;
            frames.push((Path::new("/q/data").join(row.file), bytes));
        }
        Ok(())
    });
    dumped.unwrap();
    frames
}

/// Changes a byte of the frame's payload, and puts the check right.
fn forge_field(disk: &SimDisk, (path, frame): &(PathBuf, Range<usize>), rng: &mut Rng) {
    let mut file = disk.read(path).unwrap();
    let (fixed, rest) = file[frame.clone()].split_at_mut(FIXED_BYTES);
    let word_bytes = rest.iter().position(|byte| *byte < 0x80).unwrap() + 1;
    let payload = &mut rest[word_bytes..];
    let before = crc32fast::hash(payload);
    let byte = &mut payload[rng.usize(..payload.len())];
    // Keeping the high bit keeps the other fields in their places.
    *byte =
        *byte & 0x80 | [0, 1, byte.wrapping_add(1), byte.wrapping_sub(1), rng.u8(..)][rng.usize(..5)] & 0x7f;
    let change = (before ^ crc32fast::hash(payload)).to_le_bytes();
    fixed.iter_mut().zip(change).for_each(|(byte, change)| *byte ^= change);
    disk.write(path, file).unwrap();
}

/// Cuts, deletes, renumbers or copies a file. A segment's checks do not cover its number.
fn rearrange(disk: &SimDisk, rng: &mut Rng) {
    let path = rng.choice(disk.files()).unwrap();
    let (name, bytes) = (path.file_name().unwrap().to_str().unwrap(), disk.read(&path).unwrap());
    let number = [0, rng.u64(..12), rng.u64(..12), (1 << 60) - 1][rng.usize(..4)];
    let renumbered = name.split_once('-').map(|(_, rest)| format!("/q/data/{number:010}-{rest}"));
    match (rng.u8(..5), renumbered) {
        (0, _) => disk.damage(path, Damage::Cut(rng.u64(..=bytes.len() as u64))).unwrap(),
        (1, Some(copy)) => disk.write(copy, bytes).unwrap(),
        (2, Some(new)) => disk.damage(path, Damage::Delete).and_then(|()| disk.write(new, bytes)).unwrap(),
        (3, _) if !bytes.is_empty() => {
            disk.damage(path, Damage::ZeroBlock(rng.u64(..bytes.len() as u64) / 4_096)).unwrap()
        }
        _ => disk.damage(path, Damage::Delete).unwrap(),
    }
}

/// Says whether the channel opened and drained.
fn run_engine(disk: &SimDisk) -> bool {
    let work = |channel: FileChannel| -> Result<(), ChannelError> {
        channel.put_batch(&[&event(99)].into_iter().collect(), "", &[])?;
        for _ in 0..10 {
            let mut take = channel.begin_take();
            take.take_batch(10, Duration::ZERO)?;
            take.commit()?;
            channel.maintain()?;
        }
        channel.close()
    };
    let outcome = FileChannel::open_with(options(disk, "/q")).map_err(ChannelError::from).and_then(work);
    // The engine catches its own panics, and fails with them.
    assert!(!format!("{outcome:?}").to_lowercase().contains("panic"), "{outcome:?}");
    outcome.is_ok()
}

fn run_commands(disk: &SimDisk) {
    let (inspector, all) = (inspector(disk), Filter::default());
    inspector.stat().ok();
    inspector.verify().ok();
    inspector.dump(&[], &all, |_| Ok(())).ok();
    for origin in [Origin::Queue, Origin::Tails, Origin::SetAside, Origin::Delivered] {
        inspector.export(origin, &all, |_, _| Ok(())).ok();
    }
    inspector.repair(Tails::PutBack).ok();
    inspector.drop_events(&Filter { numbers: Some((20..30).into()), ..all }, "/q/dropped".as_ref()).ok();
}

#[test]
fn neither_the_engine_nor_a_command_panics() {
    let samples =
        [backlog(None), backlog(Some(Crash::Kill)), eventful()].map(|disk| (control_frames(&disk), disk));
    let seeds = if std::env::var_os("LOGCHUTE_THOROUGH").is_some() { 0..4_000 } else { 0..20 };
    let mut opened = 0;
    for seed in seeds {
        let mut rng = Rng::with_seed(seed);
        let (frames, disk) = &samples[rng.usize(..samples.len())];
        let disk = disk.fork();
        (0..rng.u8(..12)).for_each(|_| forge_field(&disk, &frames[rng.usize(..frames.len())], &mut rng));
        (0..rng.u8(..4)).for_each(|_| rearrange(&disk, &mut rng));
        println!("seed {seed}");
        run_commands(&disk.fork());
        opened += u64::from(run_engine(&disk) && run_engine(&disk));
        run_commands(&disk);
    }
    assert!(opened > 5, "the forgeries hardly get past the open");
}

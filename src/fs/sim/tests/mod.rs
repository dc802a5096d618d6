mod harms;
mod operator;
mod states;

use std::collections::BTreeSet;
use std::io::ErrorKind;

use super::*;
use crate::fs::{File, Open, Privacy};

fn create(disk: &SimDisk, path: &str) -> Box<dyn File> {
    disk.open(path.as_ref(), Open::CreateNew(Privacy::Owner)).unwrap()
}

fn existing(bytes: &[u8]) -> (SimDisk, Box<dyn File>) {
    let disk = SimDisk::new(1);
    disk.write("/f", bytes).unwrap();
    let file = disk.open("/f".as_ref(), Open::Write).unwrap();
    (disk, file)
}

/// Everything that `look` sees over many power cuts.
fn outcomes<T: Ord>(disk: &SimDisk, look: impl Fn(&SimDisk) -> T) -> BTreeSet<T> {
    (0..400).map(|variant| look(&disk.image(Crash::PowerCut, variant))).collect()
}

fn listing(disk: &SimDisk) -> String {
    let show = |path: &PathBuf| format!("{}={}", path.display(), disk.read(path).unwrap().escape_ascii());
    disk.files().iter().map(show).collect::<Vec<_>>().join(" ")
}

#[test]
fn any_version_of_each_unsynced_sector_survives() {
    let (disk, file) = existing(&[0; 1024]);
    file.write_all_at(&[1; 1024], 0).unwrap();
    file.write_all_at(&[2; 512], 512).unwrap();
    let sectors = |disk: &SimDisk| disk.read("/f").map(|bytes| (bytes[0], bytes[1023])).unwrap();
    assert_eq!(outcomes(&disk, sectors), [(0, 0), (0, 1), (0, 2), (1, 0), (1, 1), (1, 2)].into());
    assert_eq!(sectors(&disk.image(Crash::Kill, 0)), (1, 2));
    assert_eq!(sectors(&disk.fork().crash(Crash::PowerCutLosingAll)), (0, 0));
    file.sync().unwrap();
    assert_eq!(outcomes(&disk, sectors), [(1, 2)].into());
}

#[test]
fn a_disk_that_tears_no_block_still_tears_a_write_between_blocks() {
    let (disk, file) = existing(&[0; 2 * BLOCK_BYTES]);
    disk.tear_blocks(false);
    file.write_all_at(&[1; 2 * BLOCK_BYTES], 0).unwrap();
    let ends = |disk: &SimDisk| {
        let bytes = disk.read("/f").unwrap();
        [0, BLOCK_BYTES - 1, BLOCK_BYTES, 2 * BLOCK_BYTES - 1].map(|offset| bytes[offset])
    };
    assert_eq!(outcomes(&disk.fork(), ends), [[0; 4], [0, 0, 1, 1], [1, 1, 0, 0], [1; 4]].into());
}

#[test]
fn garbage_reaches_the_unchanged_bytes_of_a_written_block_and_no_other() {
    let (disk, file) = existing(&[7; 2 * BLOCK_BYTES + 1]);
    file.write_all_at(&[8], BLOCK_BYTES as u64).unwrap();
    let kept = |disk: &SimDisk| {
        let bytes = disk.read("/f").unwrap();
        [BLOCK_BYTES - 1, 2 * BLOCK_BYTES - 1, 2 * BLOCK_BYTES].map(|offset| bytes[offset] == 7)
    };
    assert_eq!(outcomes(&disk, kept), [[true; 3]].into());
    disk.garble_at_power_cuts(true);
    assert_eq!(outcomes(&disk.fork(), kept), [[true; 3], [true, false, true]].into());
    file.sync().unwrap();
    assert_eq!(outcomes(&disk, kept), [[true; 3]].into());
}

#[test]
fn an_unreadable_block_outlasts_a_crash_and_reads_once_it_is_written() {
    let (disk, _) = existing(&[7; 2 * BLOCK_BYTES]);
    disk.damage("/f", Damage::UnreadableBlock(1)).unwrap();
    let file = disk.crash(Crash::PowerCut).open("/f".as_ref(), Open::Write).unwrap();
    let reads = || [0, BLOCK_BYTES as u64].map(|offset| file.read_at(&mut [0], offset).is_ok());
    assert_eq!(reads(), [true, false]);
    file.write_all_at(&[7; BLOCK_BYTES], BLOCK_BYTES as u64).unwrap();
    assert_eq!(reads(), [true, true]);
}

#[test]
fn dropping_the_cache_after_a_sync_shows_what_the_disk_lacks() {
    let (disk, file) = existing(b"old");
    let other = disk.open("/f".as_ref(), Open::Read).unwrap();
    file.write_all_at(b"new", 0).unwrap();
    disk.inject(Fault::io_error(Op::Sync));
    file.sync().unwrap_err();
    other.drop_cache().unwrap();
    assert_eq!(disk.read("/f").unwrap(), b"new");
    file.drop_cache().unwrap();
    assert_eq!(disk.read("/f").unwrap(), disk.image(Crash::PowerCut, 0).read("/f").unwrap());
}

#[test]
fn length_and_data_survive_apart() {
    let (disk, file) = existing(b"a");
    file.write_all_at(b"b", 1).unwrap();
    assert_eq!(outcomes(&disk, listing), ["/f=a", "/f=a\\x00", "/f=ab"].map(String::from).into());
}

#[test]
fn a_cut_leaves_zeros_behind_it() {
    let (disk, file) = existing(b"abc");
    file.set_len(1).unwrap();
    file.set_len(2).unwrap();
    assert_eq!(disk.read("/f").unwrap(), b"a\0");
    assert_eq!(outcomes(&disk, listing), ["/f=a", "/f=a\\x00", "/f=abc"].map(String::from).into());
}

#[test]
fn names_survive_in_any_subset_until_their_directory_is_synced() {
    let disk = SimDisk::new(1);
    create(&disk, "/a").sync().unwrap();
    create(&disk, "/b").sync().unwrap();
    assert_eq!(outcomes(&disk, listing), ["", "/a=", "/b=", "/a= /b="].map(String::from).into());
    disk.sync_dir("/".as_ref()).unwrap();
    assert_eq!(outcomes(&disk, listing).len(), 1);
}

#[test]
fn a_rename_is_atomic_and_precedes_the_reuse_of_its_name() {
    let (disk, _file) = existing(b"old");
    disk.rename("/f".as_ref(), "/g".as_ref()).unwrap();
    create(&disk, "/f");
    assert_eq!(outcomes(&disk, listing), ["/f=old", "/g=old", "/f= /g=old"].map(String::from).into());
}

#[test]
fn an_unsynced_directory_takes_its_files_with_it() {
    let disk = SimDisk::new(1);
    disk.create_dir("/d".as_ref(), Privacy::Owner).unwrap();
    disk.fs().replace_file("d/f".as_ref(), b"x", Privacy::Owner).unwrap();
    assert_eq!(outcomes(&disk, listing), ["", "/d/f=x"].map(String::from).into());
}

#[test]
fn after_a_failed_sync_the_next_succeeds_and_the_disk_lacks_the_bytes() {
    let (disk, file) = existing(&[0; 1 << 16]);
    file.write_all_at(&[1; 1 << 16], 0).unwrap();
    disk.inject(Fault::io_error(Op::Sync).times(1));
    assert!(file.sync().is_err());
    file.sync().unwrap();
    assert!(!disk.read("/f").unwrap().contains(&0));
    assert!(disk.image(Crash::PowerCut, 0).read("/f").unwrap().contains(&0));
    disk.drop_caches();
    assert!(disk.read("/f").unwrap().contains(&0));
}

#[test]
fn dropped_syncs_leave_everything_at_risk() {
    for (fault, left) in [(Fault::dropped_syncs(), "/f="), (Fault::dropped_dir_syncs(), "")] {
        let disk = SimDisk::new(1);
        disk.inject(fault);
        disk.fs().replace_file("/f".as_ref(), b"x", Privacy::Owner).unwrap();
        assert_eq!(listing(&disk.crash(Crash::PowerCutLosingAll)), left);
    }
}

#[test]
fn a_fault_strikes_only_where_and_when_it_is_told() {
    let (disk, file) = existing(&[0; 100]);
    disk.inject(Fault::io_error(Op::Read).on("other"));
    disk.inject(Fault::io_error(Op::Read).within(50..60).after(1).times(1));
    let failed = [55, 0, 55, 55].map(|offset| file.read_at(&mut [0], offset).is_err());
    assert_eq!((failed, disk.faults_struck()), ([false, false, true, false], 1));
    disk.inject(Fault::short_writes());
    assert!((0..20).any(|_| file.write_at(&[1; 100], 0).unwrap() < 100));
}

#[test]
fn a_full_disk_allows_overwriting_and_nothing_more() {
    let (disk, file) = existing(&[0; BLOCK_BYTES]);
    disk.set_free_space(BLOCK_BYTES as u64);
    assert_eq!(file.write_at(&[1; 3 * BLOCK_BYTES], 0).unwrap(), 2 * BLOCK_BYTES);
    assert_eq!(file.write_at(&[1], 2 * BLOCK_BYTES as u64).unwrap_err().kind(), ErrorKind::StorageFull);
    disk.remove_file("/f".as_ref()).unwrap();
    assert_eq!(disk.available_space("/".as_ref()).unwrap(), 0);
    drop(file);
    assert_eq!(disk.available_space("/".as_ref()).unwrap(), 2 * BLOCK_BYTES as u64);
}

#[test]
fn an_inode_is_reused_once_its_file_is_removed_and_closed() {
    let (disk, file) = existing(b"");
    let id = file.metadata().unwrap().id;
    disk.remove_file("/f".as_ref()).unwrap();
    assert_ne!(create(&disk, "/g").metadata().unwrap().id, id);
    drop(file);
    assert_eq!(create(&disk, "/h").metadata().unwrap().id, id);
    assert!(outcomes(&disk, listing).iter().all(|files| !(files.contains("/f") && files.contains("/h"))));
}

#[test]
fn direct_transfers_must_be_aligned() {
    let (disk, _file) = existing(b"");
    let file = disk.open("/f".as_ref(), Open::WriteDirect).unwrap();
    let memory = vec![1; 3 * BLOCK_BYTES];
    let aligned = &memory[memory.as_ptr().align_offset(BLOCK_BYTES)..];
    for (bytes, offset) in
        [(&aligned[1..=BLOCK_BYTES], 0), (&aligned[..512], 0), (&aligned[..BLOCK_BYTES], 512)]
    {
        assert_eq!(file.write_at(bytes, offset).unwrap_err().kind(), ErrorKind::InvalidInput);
    }
    file.write_all_at(&aligned[..BLOCK_BYTES], 0).unwrap();
    assert_eq!(listing(&disk.crash(Crash::PowerCutLosingAll)), "/f=");
}

#[test]
fn a_halted_disk_keeps_its_moment_and_a_crash_frees_its_locks() {
    let (disk, file) = existing(b"");
    let _lock = disk.lock("/f".as_ref()).unwrap();
    assert_eq!(disk.lock("/f".as_ref()).unwrap_err().kind(), ErrorKind::WouldBlock);
    disk.halt_after(1);
    assert_eq!([0, 1, 2].map(|offset| file.write_at(b"x", offset).is_ok()), [true, false, false]);
    let next = disk.crash(Crash::Kill);
    assert_eq!(listing(&next), "/f=x");
    next.lock("/f".as_ref()).unwrap();
}

#[test]
fn an_observer_sees_the_disk_before_each_change() {
    let (disk, file) = existing(b"a");
    let (sender, seen) = std::sync::mpsc::channel();
    disk.observe(move |operation, fork| sender.send(format!("{operation}: {}", listing(&fork))).unwrap());
    file.write_all_at(b"b", 0).unwrap();
    file.sync().unwrap();
    assert_eq!(seen.try_iter().collect::<Vec<_>>(), ["Write /f 0..1: /f=a", "Sync /f: /f=b"]);
}

#[test]
fn damage_reaches_the_disk() {
    let flip = Damage::Flip { offset: 1, mask: 1 };
    for (damage, left) in [
        (flip, "/f=ac"),
        (Damage::ZeroBlock(0), "/f=\\x00\\x00"),
        (Damage::Cut(1), "/f=a"),
        (Damage::Delete, ""),
    ] {
        let (disk, _file) = existing(b"ab");
        disk.damage("/f", damage).unwrap();
        assert_eq!(outcomes(&disk, listing), [left.to_owned()].into());
    }
}

#[test]
fn the_seed_decides_everything() {
    let run = |seed| {
        let disk = SimDisk::new(seed);
        (0..20).for_each(|n| create(&disk, &n.to_string()).write_all_at(b"x", 0).unwrap());
        let order = disk.list_dir("/".as_ref()).unwrap();
        (order, disk.random().unwrap(), disk.now(), listing(&disk.crash(Crash::PowerCut)))
    };
    assert_eq!(run(1), run(1));
    assert_ne!(run(1).0, run(2).0);
}

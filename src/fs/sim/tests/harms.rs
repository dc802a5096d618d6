//! Each harm really happens, and is in the ledger.

use std::ops::Range;

use super::HarmKind::*;
use super::*;

const BLOCK: u64 = BLOCK_BYTES as u64;

pub(super) fn brief(harms: Vec<Harm>) -> Vec<(HarmKind, Range<u64>)> {
    harms.into_iter().map(|harm| (harm.kind, harm.bytes)).collect()
}

fn stored(disk: &SimDisk, path: &str) -> Vec<u8> {
    disk.image(Crash::PowerCutLosingAll, 0).read(path).unwrap()
}

/// From the first byte that is not 7 to the last.
fn changed(bytes: &[u8]) -> Option<Range<u64>> {
    Some(
        bytes.iter().position(|byte| *byte != 7)? as u64
            ..bytes.iter().rposition(|byte| *byte != 7)? as u64 + 1,
    )
}

#[test]
fn damage_is_entered_with_the_bytes_that_it_changed() {
    for (damage, kind, bytes) in [
        (Damage::Flip { offset: 9, mask: 1 }, Flipped, 9..10),
        (Damage::ZeroBlock(1), Zeroed, BLOCK..2 * BLOCK),
        (Damage::Hole { offset: 9, len: u64::MAX }, Zeroed, 9..10_000),
        (Damage::Noise { offset: 4000, len: 200 }, Noise, 4000..4200),
        (Damage::UnreadableBlock(2), Unreadable, 2 * BLOCK..10_000),
        (Damage::Unreadable { offset: 4000, len: 200 }, Unreadable, 0..2 * BLOCK),
    ] {
        let (disk, file) = existing(&[7; 10_000]);
        disk.damage("/f", damage).unwrap();
        assert_eq!(changed(&stored(&disk, "/f")), Some(bytes.clone()));
        assert_eq!(file.read_at(&mut [0], bytes.end - 1).is_err(), kind == Unreadable);
        assert_eq!(brief(disk.crash(Crash::PowerCut).harms()), [(kind, bytes)]);
        assert!(kind.excuses_loss());
    }
}

#[test]
fn damage_that_changes_nothing_is_not_entered() {
    let (disk, _) = existing(&[0; 100]);
    let (offset, len) = (u64::MAX, u64::MAX);
    for damage in [
        Damage::ZeroBlock(0),
        Damage::Cut(100),
        Damage::Flip { offset, mask: 1 },
        Damage::Noise { offset, len },
        Damage::Unreadable { offset, len },
        Damage::UnreadableBlock(offset),
    ] {
        disk.damage("/f", damage).unwrap();
    }
    assert_eq!((disk.ledger(), disk.read("/f").unwrap()), (vec![], vec![0; 100]));
}

#[test]
fn several_harms_stand_together_and_a_deletion_until_its_path_is_used() {
    let (disk, _) = existing(&[7; 100]);
    disk.damage("/f", Damage::Flip { offset: 60, mask: 1 }).unwrap();
    disk.damage("/f", Damage::Cut(50)).unwrap();
    assert_eq!(brief(disk.harms()), [(Flipped, 60..61), (Cut, 50..100)]);
    disk.damage("/f", Damage::Delete).unwrap();
    assert_eq!(brief(disk.harms()), [(Deleted, 0..50)]);
    disk.write("/f", "new").unwrap();
    assert_eq!((disk.harms().len(), disk.ledger().len()), (0, 3));
}

#[test]
fn harm_follows_its_file_and_not_its_name_or_inode() {
    let (disk, _) = existing(b"abc");
    disk.damage("/f", Damage::ZeroBlock(0)).unwrap();
    disk.rename("/f".as_ref(), "/g".as_ref()).unwrap();
    let harm = disk.harms().remove(0);
    assert_eq!((harm.path, disk.path_of(harm.file)), ("/f".into(), Some("/g".into())));
    assert_eq!(disk.key_of("/g").unwrap(), harm.file);
    disk.remove_file("/g".as_ref()).unwrap();
    create(&disk, "/g");
    assert_ne!(disk.key_of("/g").unwrap(), harm.file);
    assert_eq!((disk.harms().len(), disk.path_of(harm.file)), (0, None));
    assert_eq!(disk.crash(Crash::PowerCutLosingAll).harms().len(), 1);
}

#[test]
fn harm_ends_just_where_a_later_write_reaches_the_disk() {
    let (disk, file) = existing(&[7; 2000]);
    disk.damage("/f", Damage::ZeroBlock(0)).unwrap();
    file.write_all_at(&[7; 500], 100).unwrap();
    assert_eq!(brief(disk.harms()), [(Zeroed, 0..2000)]);
    let harmed = |disk: &SimDisk| Vec::from_iter(disk.harms().into_iter().flat_map(|harm| harm.bytes));
    let sizes = outcomes(&disk, |disk| {
        let bytes = disk.read("/f").unwrap();
        assert_eq!(harmed(disk), Vec::from_iter((0..2000).filter(|at| bytes[*at as usize] == 0)));
        harmed(disk).len()
    });
    assert_eq!(sizes, [1500, 1588, 1912, 2000].into());
    file.set_len(1000).and_then(|()| file.sync()).unwrap();
    assert_eq!(brief(disk.harms()), [(Zeroed, 0..100), (Zeroed, 600..1000)]);
    assert_eq!(brief(disk.ledger()), [(Zeroed, 0..2000)]);
}

#[test]
fn a_lost_write_is_acknowledged_and_synced_and_never_stored() {
    let (disk, file) = existing(b"abc");
    file.write_all_at(b"B", 1).unwrap();
    disk.inject(Fault::lost_writes().times(1));
    file.write_all_at(b"axyz", 0).unwrap();
    assert_eq!(brief(disk.harms()), [(LostWrite, 1..4)]);
    file.sync().unwrap();
    assert_eq!((listing(&disk).as_str(), &stored(&disk, "/f")[..]), ("/f=axyz", &b"aBc\0"[..]));
    assert_eq!(brief(disk.harms()), [(LostWrite, 1..4)]);
    disk.drop_caches();
    assert_eq!(disk.read("/f").unwrap(), b"aBc\0");
    file.write_all_at(b"xyz", 1).and_then(|()| file.sync()).unwrap();
    assert_eq!((disk.harms(), stored(&disk, "/f")), (vec![], b"axyz".to_vec()));
}

#[test]
fn a_lost_direct_write_shows_at_once() {
    let (disk, _) = existing(&[7; BLOCK_BYTES]);
    let (file, memory) = (disk.open("/f".as_ref(), Open::WriteDirect).unwrap(), vec![1; 2 * BLOCK_BYTES]);
    disk.inject(Fault::lost_writes());
    file.write_all_at(&memory[memory.as_ptr().align_offset(BLOCK_BYTES)..][..BLOCK_BYTES], 0).unwrap();
    assert_eq!(changed(&disk.read("/f").unwrap()), None);
    assert_eq!(brief(disk.harms()), [(LostWrite, 0..BLOCK)]);
}

#[test]
fn a_misdirected_write_harms_two_places() {
    let (disk, file) = existing(b"abc");
    disk.write("/g", "1234").unwrap();
    disk.inject(Fault::misdirected_to("/g", 2));
    file.write_all_at(b"xyz", 0).and_then(|()| file.sync()).unwrap();
    assert_eq!(outcomes(&disk, listing), ["/f=abc /g=12xy".to_owned()].into());
    assert_eq!(brief(disk.harms()), [(StrayWrite, 2..4), (LostWrite, 0..3)]);
    assert_eq!(Vec::from_iter(disk.harms().into_iter().map(|harm| harm.path)), ["/g", "/f"].map(Path::new));
}

#[test]
fn the_seed_sends_a_misdirected_write_to_any_block_of_the_files_that_are_named() {
    let landing = |seed| {
        let disk = SimDisk::new(seed);
        for path in ["/d/a", "/d/b", "/other"] {
            disk.write(path, [7; 2 * BLOCK_BYTES]).unwrap();
        }
        disk.inject(Fault::misdirected_writes().on("/d/"));
        disk.open("/d/a".as_ref(), Open::Write).unwrap().write_all_at(b"x", 5).unwrap();
        let harm = disk.harms().into_iter().find(|harm| harm.kind == StrayWrite)?;
        let path = harm.path.to_str().unwrap();
        assert_eq!(changed(&stored(&disk, path)), Some(harm.bytes.clone()));
        Some(format!("{path} {}", harm.bytes.start))
    };
    let places = Vec::from_iter((0..60).filter_map(landing));
    assert_eq!(places, Vec::from_iter((0..60).filter_map(landing)));
    assert_eq!(BTreeSet::from_iter(places), ["/d/a 4101", "/d/b 5", "/d/b 4101"].map(String::from).into());
}

#[test]
fn garbage_from_a_power_cut_is_entered_and_spares_other_directories() {
    let disk = SimDisk::new(1);
    for path in ["/d/f", "/f"] {
        disk.write(path, [7; BLOCK_BYTES]).unwrap();
        disk.open(path.as_ref(), Open::Write).unwrap().write_all_at(&[7], 0).unwrap();
    }
    disk.garble_only_under("/d");
    let counts = outcomes(&disk, |disk| {
        let garbage = changed(&disk.read("/d/f").unwrap()).map(|bytes| (PowerCutGarbage, bytes));
        assert_eq!(brief(disk.harms()), Vec::from_iter(garbage));
        assert_eq!(disk.read("/f").unwrap(), [7; BLOCK_BYTES]);
        disk.ledger().len()
    });
    assert_eq!((counts, PowerCutGarbage.excuses_loss()), ([0, 1].into(), false));
}

#[test]
fn an_outage_of_reads_passes_and_leaves_no_harm_standing() {
    let (start, second) = (existing(b"abc").0.now(), Duration::from_secs(1));
    let outage = || Fault::io_error(Op::Read);
    for (fault, failures) in [
        (outage().lasting_operations(3), [true, true, false, false]),
        (outage().after(1).lasting(second), [false, true, false, false]),
        (outage().during(start + second..start + 3 * second), [false, true, true, false]),
    ] {
        let (disk, file) = existing(b"abc");
        disk.inject(fault);
        let read = |_| {
            let failed = file.read_at(&mut [0; 2], 1).is_err();
            file.metadata().unwrap();
            disk.pause(second);
            failed
        };
        assert_eq!([0; 4].map(read), failures);
        let count = failures.iter().filter(|failed| **failed).count();
        assert_eq!((brief(disk.ledger()), disk.harms()), (vec![(FailedRead, 1..3); count], vec![]));
    }
}

#[test]
fn a_wrong_read_is_entered() {
    let ((disk, file), mut read) = (existing(b"abc"), [1; 3]);
    disk.inject(Fault::wrong_reads(1..9));
    file.read_at(&mut read, 0).unwrap();
    assert_eq!((&read, brief(disk.ledger())), (b"a\0\0", vec![(WrongRead, 1..3)]));
}

#[test]
fn a_full_disk_refuses_holes_and_new_names_and_enters_that() {
    let (disk, file) = existing(&[0; BLOCK_BYTES]);
    file.set_len(2 * BLOCK).unwrap();
    disk.set_directory_block(1);
    disk.set_free_space(0);
    file.write_all_at(b"x", 0).unwrap();
    let refusals = [
        file.write_all_at(b"x", BLOCK),
        disk.create_dir("/d".as_ref(), Privacy::Owner),
        disk.rename("/f".as_ref(), "/g".as_ref()),
    ];
    assert_eq!(refusals.map(|refusal| refusal.unwrap_err().kind()), [ErrorKind::StorageFull; 3]);
    assert_eq!(brief(disk.ledger()), [(NoSpace, BLOCK..BLOCK + 1), (NoSpace, 0..0), (NoSpace, 0..0)]);
}

#[test]
fn a_directory_that_grows_uses_space() {
    let disk = SimDisk::new(1);
    disk.set_free_space(BLOCK);
    let created = (0..100).map(|n| disk.open(format!("/{n:0120}").as_ref(), Open::CreateNew(Privacy::Owner)));
    assert_eq!(created.take_while(Result::is_ok).count(), BLOCK_BYTES / 128 + 1);
}

#[test]
fn random_damage_repeats_finds_the_data_and_is_of_every_kind() {
    let run = |seed| {
        let disk = SimDisk::new(seed);
        disk.write("/f", "spared").unwrap();
        disk.write("/d/f", [&[7; 100], &[0; 64 << 10][..]].concat()).unwrap();
        assert_eq!(disk.damage_at_random("/d").unwrap().unwrap().0, Path::new("/d/f"));
        disk.ledger()
    };
    let harms = Vec::from_iter((0..100).flat_map(run));
    assert_eq!(harms, Vec::from_iter((0..100).flat_map(run)));
    assert!(harms.iter().filter(|harm| harm.bytes.start < BLOCK).count() > harms.len() / 2);
    assert_eq!(
        BTreeSet::from_iter(harms.iter().map(|harm| harm.kind)),
        [Flipped, Zeroed, Noise, Unreadable].into()
    );
    assert_eq!(SimDisk::new(1).damage_at_random("/").unwrap(), None);
}

/// What an oracle relies on, against plain vectors: each byte is as last written, or the ledger says why not.
#[test]
fn every_wrong_byte_lies_in_a_standing_harm() {
    const LEN: usize = 3 * BLOCK_BYTES + 100;
    let mut kinds = BTreeSet::new();
    for seed in 0..60 {
        let (mut disk, mut rng) = (SimDisk::new(seed), fastrand::Rng::with_seed(seed));
        let mut model = [("/a", vec![7; LEN]), ("/b", vec![0; LEN])];
        model.iter().for_each(|(path, bytes)| disk.write(path, bytes).unwrap());
        for _ in 0..20 {
            let (path, bytes) = &mut model[rng.usize(..2)];
            let file = disk.open(path.as_ref(), Open::Write).unwrap();
            match rng.u8(..12) {
                0 => disk.inject(Fault::lost_writes().times(1)),
                1 => disk.inject(Fault::misdirected_writes().times(1)),
                2 => drop(disk.damage_at_random("/").unwrap()),
                3 => disk.drop_caches(),
                4 => disk = disk.crash(Crash::Kill),
                5 => file.sync().unwrap(),
                6 => {
                    bytes.resize(rng.usize(..LEN), 0);
                    file.set_len(bytes.len() as u64).unwrap();
                }
                _ => {
                    let (at, new) = (rng.usize(..LEN), vec![rng.u8(..3); rng.usize(1..LEN)]);
                    file.write_all_at(&new, at as u64).unwrap();
                    bytes.resize(bytes.len().max(at + new.len()), 0);
                    bytes[at..at + new.len()].copy_from_slice(&new);
                }
            }
            let synced = disk.fork();
            synced.sync_all();
            for view in [disk.fork(), synced.crash(Crash::PowerCut)] {
                for (path, bytes) in &model {
                    let mut found = view.read(path).unwrap();
                    for harm in view.harms().into_iter().filter(|harm| harm.path == Path::new(path)) {
                        let [start, end] =
                            [harm.bytes.start, harm.bytes.end].map(|at| bytes.len().min(at as usize));
                        found[start..end].copy_from_slice(&bytes[start..end]);
                        kinds.insert(harm.kind);
                    }
                    assert!(found == *bytes, "seed {seed}: {path} is wrong outside {:?}", view.harms());
                }
            }
        }
    }
    assert_eq!(kinds, [Flipped, Zeroed, Noise, Unreadable, LostWrite, StrayWrite].into());
}

//! Telling states apart, finding those with something at stake, and keeping large ones cheap.

use std::collections::BTreeMap;

use super::*;

#[test]
fn fingerprints_are_equal_just_where_names_and_bytes_are() {
    let (disk, file) = existing(&[0; 1024]);
    // Hashes are kept, and must not outlive what they describe.
    for (byte, offset) in [(1, 0), (2, 1), (0, 0), (0, 1), (1, BLOCK_BYTES), (1, 64 * BLOCK_BYTES)] {
        let before = disk.fingerprint();
        file.write_all_at(&[byte], offset as u64).unwrap();
        assert_ne!(disk.fingerprint(), before);
    }
    file.set_len(5000).unwrap();
    disk.rename("/f".as_ref(), "/g".as_ref()).unwrap();
    let states = outcomes(&disk, |disk| {
        let path = disk.files().remove(0);
        ((disk.read(&path).unwrap(), path), disk.fingerprint())
    });
    let prints = BTreeSet::from_iter(states.iter().map(|(_, print)| *print));
    assert!(states.len() > 20 && prints.len() == states.len());
    assert_eq!(BTreeMap::from_iter(states).len(), prints.len());
}

#[test]
fn a_fingerprint_knows_places_and_unreadable_blocks_but_not_history() {
    let print = |path: &str, blocks: &[u8]| {
        let disk = SimDisk::new(blocks.len() as u64);
        blocks.iter().for_each(|byte| disk.append(path, [*byte; BLOCK_BYTES]).unwrap());
        disk.fingerprint()
    };
    let prints = [print("/f", &[1, 2]), print("/f", &[2, 1]), print("/d/f", &[1, 2]), print("/f/d", &[1, 2])];
    assert_eq!(BTreeSet::from(prints).len(), 4);
    let (disk, file) = existing(b"other");
    file.set_len(0).and_then(|()| file.set_len(BLOCK_BYTES as u64)).unwrap();
    assert_eq!(disk.fingerprint(), print("/f", &[0]));
    disk.damage("/f", Damage::UnreadableBlock(0)).unwrap();
    assert_ne!(disk.fingerprint(), print("/f", &[0]));
}

#[test]
fn a_watcher_learns_what_is_at_stake_and_where_to_halt() {
    let work = |disk: &SimDisk| disk.fs().replace_file("/f".as_ref(), &[1; 600], Privacy::Owner);
    let (disk, (sender, seen)) = (SimDisk::new(1), std::sync::mpsc::channel());
    disk.watch(move |moment| {
        let Unsynced { sectors, lengths, names } = moment.unsynced();
        let halted = SimDisk::new(1);
        halted.halt_after(moment.number());
        work(&halted).unwrap_err();
        assert_eq!(halted.fingerprint(), moment.fork().fingerprint());
        sender.send(format!("{:?} {sectors} {lengths} {names}", moment.operation.op)).unwrap();
    });
    work(&disk).unwrap();
    let expected =
        ["Remove 0 0 0", "Create 0 0 0", "Write 0 0 1", "Sync 2 1 1", "Rename 0 0 1", "SyncDir 0 0 2"];
    assert_eq!(Vec::from_iter(seen.try_iter()), expected);
    assert!(disk.unsynced().is_empty());
}

/// Without sharing, this would need 32 GiB.
#[test]
fn copies_of_a_real_segment_share_its_memory_and_stay_apart() {
    let (disk, file) = existing(b"");
    file.write_all_at(&vec![0; 16 << 20], 0).and_then(|()| file.sync()).unwrap();
    let images = Vec::from_iter((0..2048).map(|block| {
        file.write_all_at(&[1], block * BLOCK_BYTES as u64).and_then(|()| file.sync()).unwrap();
        disk.image(Crash::PowerCut, 0).open("/f".as_ref(), Open::Read).unwrap()
    }));
    for (block, image) in images.iter().enumerate() {
        let mut bytes = [9; BLOCK_BYTES + 1];
        image.read_at(&mut bytes, (block * BLOCK_BYTES) as u64).unwrap();
        assert_eq!((bytes[0], bytes[BLOCK_BYTES], image.first_hole().unwrap()), (1, 0, 16 << 20));
    }
}

#[test]
fn each_sector_of_a_run_of_zeros_survives_by_itself() {
    let (disk, file) = existing(&[7; 2 * BLOCK_BYTES]);
    file.write_all_at(&[0; 2 * BLOCK_BYTES], 0).unwrap();
    let sectors = |disk: &SimDisk| disk.read("/f").map(|bytes| [0, 512, 4096].map(|at| bytes[at])).unwrap();
    assert_eq!((outcomes(&disk, sectors).len(), disk.unsynced().sectors), (8, 16));
}

#[test]
fn paths_may_be_roundabout() {
    let disk = SimDisk::new(1);
    disk.write("/d/f", "x").unwrap();
    for path in ["d/f", "//d/./f", "/d/../d/f", "./d/f/"] {
        assert_eq!(disk.read(path).unwrap(), b"x");
    }
    let kinds = ["/d/g", "/d/f/g"].map(|path| disk.read(path).unwrap_err().kind());
    assert_eq!(kinds, [ErrorKind::NotFound, ErrorKind::NotADirectory]);
}

//! Unmounting, copying and removing.

use super::harms::brief;
use super::*;

#[test]
fn an_unmounted_volume_and_its_mount_point_hide_each_other_across_crashes() {
    let disk = SimDisk::new(1);
    disk.fs().create_dirs("/m/d".as_ref(), Privacy::Owner).unwrap();
    create(&disk, "/m/d/f").write_all_at(b"unsynced", 0).unwrap();
    assert!(disk.remount("/m").is_err());
    disk.unmount("/m").unwrap();
    assert!(disk.unmount("/m").is_err() && disk.remove_all("/m").is_err());
    assert_eq!(disk.list_dir("/m".as_ref()).unwrap().len(), 0);
    disk.write("/m/stray", "x").unwrap();
    create(&disk, "/doubtful");
    let disk = disk.crash(Crash::PowerCutLosingAll);
    assert_eq!(
        (listing(&disk), brief(disk.harms())),
        ("/m/stray=x".into(), vec![(HarmKind::Unmounted, 0..0)])
    );
    disk.remount("/m").unwrap();
    assert_eq!(outcomes(&disk, listing), ["/m/d/f=unsynced".to_owned()].into());
    assert_eq!((disk.harms().len(), disk.path_of(disk.ledger()[0].file)), (0, Some("/m".into())));
    disk.unmount("/m").unwrap();
    assert_eq!(listing(&disk), "/m/stray=x");
    disk.remount("/m").and_then(|()| disk.unmount("/m")).unwrap();
    assert_eq!((disk.harms().len(), disk.ledger().len()), (1, 3));
}

#[test]
fn a_restore_is_durable_and_makes_new_files_with_the_old_times() {
    let disk = SimDisk::new(1);
    disk.write("/c/d/f", "old").unwrap();
    disk.create_dir("/c/empty".as_ref(), Privacy::Owner).unwrap();
    let (backup, old) = (disk.fork(), disk.metadata("/c/d/f".as_ref()).unwrap());
    disk.write("/c/d/f", "new").unwrap();
    disk.write("/c/g", "later").unwrap();
    disk.copy_from(&backup, "/c", "/c", Holes::Kept).unwrap();
    assert_eq!(outcomes(&disk, listing), ["/c/d/f=old /c/g=later".to_owned()].into());
    let new = disk.metadata("/c/d/f".as_ref()).unwrap();
    assert!(new.modified == old.modified && new.created > old.created);
    disk.remove_all("/c").unwrap();
    assert_eq!(outcomes(&disk, |disk| disk.list_dir("/".as_ref()).unwrap()), [vec![]].into());
    disk.copy_from(&backup, "c", "/x/y", Holes::Kept).unwrap();
    disk.copy("/x/y/d/f", "/one", Holes::Kept).unwrap();
    disk.append("/one", "er").unwrap();
    assert_eq!(listing(&disk), "/one=older /x/y/d/f=old");
    assert!(disk.fs().exists("/x/y/empty".as_ref()).unwrap() && disk.ledger().is_empty());
    assert!(disk.copy("/x", "/one", Holes::Kept).is_err() && disk.copy("/one", "/x", Holes::Kept).is_err());
}

#[test]
fn a_copy_keeps_punches_or_fills_holes() {
    let (disk, file) = existing(&[[7; BLOCK_BYTES], [0; BLOCK_BYTES]].concat());
    file.set_len(3 * BLOCK_BYTES as u64).unwrap();
    for (holes, blocks) in [(Holes::Punched, 1), (Holes::Kept, 2), (Holes::Filled, 3)] {
        disk.copy("/f", "/g", holes).unwrap();
        let first_hole = disk.open("/g".as_ref(), Open::Read).unwrap().first_hole().unwrap();
        assert_eq!(
            (first_hole, disk.read("/g").unwrap()),
            (blocks * BLOCK_BYTES as u64, disk.read("/f").unwrap())
        );
    }
}

#[test]
fn a_copy_carries_the_harm_of_its_original() {
    let (disk, _) = existing(b"abc");
    disk.damage("/f", Damage::UnreadableBlock(0)).unwrap();
    let other = SimDisk::new(2);
    other.copy_from(&disk, "/f", "/g", Holes::Kept).unwrap();
    assert_eq!(other.fs().read_file("/g".as_ref(), 3).unwrap(), [0; 3]);
    assert_eq!(brief(other.harms()), [(HarmKind::Zeroed, 0..3)]);
    assert_eq!(other.harms()[0].file, other.key_of("/g").unwrap());
}

//! Spare files are not what they seem.

use logchute::fs::sim::Holes;

use super::*;
use crate::scenarios::body;

#[test]
fn a_spare_in_a_directory_that_comes_back_is_wiped_before_it_holds_encrypted_events() {
    let (disk, clear) = (SimDisk::new(1), Layout { data_dirs: 2, has_keys: true, ..Layout::default() });
    let encrypting = Layout { active_key: Some(0), ..clear };
    let channel = clear.open(&disk).unwrap();
    put(&channel, 0..5).unwrap();
    let used = disk.read(segment_of(&disk, 0)).unwrap();
    drain(&channel);
    drop(channel);
    (0..2).for_each(|_| drop(Layout { data_dirs: 1, ..encrypting }.open(&disk).unwrap()));
    files_ending(&disk, ".wal")
        .iter()
        .filter(|path| stem(path).is_none())
        .for_each(|path| _ = cut(&disk, path));
    disk.write("/channel/data-1/spare-0000000000000001.wal", used).unwrap();
    let _channel = encrypting.open(&disk).unwrap();
    assert_eq!(events_in(&disk, "wal").len(), 0);
}

#[test]
fn sparse_spares_are_no_reserve_that_a_damaged_head_could_be_set_aside_for() {
    let disk = SimDisk::new(1);
    let channel = open(&disk);
    put(&channel, 0..5).unwrap();
    drain(&channel);
    channel.maintain().unwrap();
    let (head, disk) = (segment_of(&disk, 0), disk.crash(Crash::Kill));
    ruin(&disk, &head, |log| log[20] ^= 1);
    cut(&disk, CHECKPOINT);
    let backup = disk.fork();
    for spare in files_ending(&disk, ".wal").iter().filter(|path| stem(path).is_none()) {
        disk.copy_from(&backup, spare, spare, Holes::Punched).unwrap();
    }
    disk.fill();
    (0..3).for_each(|_| assert!(drain(&open(&disk)).is_empty()));
}

#[test]
fn a_clones_empty_segment_does_not_become_a_stray_while_it_is_wiped() {
    let (disk, encrypting) =
        (SimDisk::new(1), Layout { has_keys: true, active_key: Some(0), ..Layout::default() });
    drop(open(&disk));
    let clone = disk.image(Crash::Kill, 1);
    drop(open(&clone));
    disk.advance_clock(Duration::from_secs(60));
    drop(open(&disk));
    paste(&disk, copy(&clone).iter().filter(|(path, _)| path.to_str().unwrap().contains("/0000000003-")));
    for killed in kills_during(&disk, || encrypting.open(&disk).unwrap()) {
        (0..24).for_each(|variant| drop(encrypting.open(&killed.image(Crash::PowerCut, variant)).unwrap()));
    }
}

#[test]
fn a_cut_segment_is_not_lengthened_under_its_name_which_would_show_its_slots_again() {
    let disk = SimDisk::new(1);
    let channel = open(&disk);
    put(&channel, 0..3).unwrap();
    let (disk, path) = (disk.crash(Crash::PowerCut), segment_of(&disk, 0));
    let len = disk.read(&path).unwrap().len() as u64;
    disk.damage(&path, Damage::Cut(len - 1)).unwrap();
    zero(&disk, &path, 20..40);
    files_ending(&disk, "queue.checkpoint").iter().for_each(|it| disk.damage(it, Damage::Delete).unwrap());
    for kill in kills_during(&disk, || open(&disk).maintain().unwrap()) {
        let is_whole_again = kill.read(&path).is_ok_and(|bytes| bytes.len() as u64 >= len);
        assert!(!is_whole_again, "the next start would take it for a stray");
        open(&kill.crash(Crash::PowerCut));
    }
}

#[test]
fn a_torn_tail_is_not_made_whole_by_the_zeros_that_its_file_is_reused_with() {
    let (disk, encrypting) =
        (SimDisk::new(1), Layout { has_keys: true, active_key: Some(0), ..Layout::default() });
    let channel = open(&disk);
    let mut transaction = channel.begin_put();
    transaction.put(&logchute::Event::new([body(0).into_bytes(), vec![0; 9000]].concat())).unwrap();
    transaction.commit().unwrap();
    let disk = disk.crash(Crash::PowerCut);
    let (path, offset) = locate(&disk, 0);
    disk.damage(&path, Damage::Flip { offset: offset + 5000, mask: 1 }).unwrap();
    let before_recycling = kills_during(&disk, || open(&disk)).into_iter().rfind(|it| it.read(&path).is_ok());
    let disk = before_recycling.unwrap().crash(Crash::PowerCut);
    disk.advance_clock(Duration::from_secs(60));
    let moments = kills_during(&disk, || encrypting.open(&disk).unwrap());
    assert!(moments[0].read(&path).is_ok() && disk.read(&path).is_err());
    for killed in moments.iter().filter(|it| it.image(Crash::PowerCutLosingAll, 0).read(&path).is_ok()) {
        (0..24).for_each(|variant| drop(encrypting.open(&killed.image(Crash::PowerCut, variant)).unwrap()));
    }
}

#[test]
fn a_padding_alone_does_not_make_a_stray_since_any_zeros_can_complete_one() {
    let disk = SimDisk::new(1);
    drop(open(&disk));
    let clone = disk.image(Crash::Kill, 1);
    drop(open(&clone));
    disk.advance_clock(Duration::from_secs(60));
    drop(open(&disk));
    let (path, mut bytes) =
        copy(&clone).into_iter().find(|(path, _)| path.to_str().unwrap().contains("/0000000003-")).unwrap();
    bytes[..20].fill(0);
    bytes[4096..].fill(0);
    disk.write(path, bytes).unwrap();
    assert!(drain(&open(&disk)).is_empty());
}

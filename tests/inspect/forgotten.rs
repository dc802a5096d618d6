//! A channel remembers only its last losses.

use logchute::fs::sim::{Damage, SimDisk};
use logchute::inspect::{Filter, RecordType, Tails};

use crate::specimen::*;

#[test]
fn the_events_of_forgotten_losses_come_back_once_before_their_files_are_called_spent() {
    let disk = SimDisk::new(1);
    put(&open(&disk), 0..600);
    let every_other =
        Filter { numbers: Some((0..300).map(|n| 2 * n..2 * n + 1).collect()), ..Filter::default() };
    let holds_events = |path: &_| memchr::memmem::find(&disk.read(path).unwrap(), b"event 0").is_some();
    let backup =
        Vec::from_iter(disk.files().into_iter().filter(holds_events).map(|it| (disk.read(&it).unwrap(), it)));
    inspector(&disk).drop_events(&every_other, "/q/dropped".as_ref()).unwrap();
    backup.iter().for_each(|(_, path)| disk.damage(path, Damage::Delete).unwrap());
    assert_eq!(inspector(&disk).repair(Tails::PutBack).unwrap().lost_events, 300);

    backup.iter().for_each(|(bytes, path)| disk.write(path, bytes).unwrap());
    let advice = || inspector(&disk).verify().unwrap().advice.join("\n");
    assert!(advice().contains("can put back") && !advice().contains("can be deleted"), "{}", advice());
    let plan = inspector(&disk).plan_repair(Tails::PutBack).unwrap();
    assert!(plan.steps.concat().contains("may have been delivered"), "{:?}", plan.steps);
    assert_eq!(inspector(&disk).repair(Tails::PutBack).unwrap().queued_events, plan.queued_events);
    let (back, _) = drain_channel(&open(&disk));
    assert!(back.is_sorted_by(|one, next| one.body < next.body));
    assert!((0..300).all(|n| back.contains(&event(2 * n + 1))));
    // Of the dropped ones, only those in doubt come back.
    assert!(back.len() < 450, "{}", plan.salvaged);
    assert_eq!(inspector(&disk).repair(Tails::PutBack).unwrap().steps, [""; 0]);
    assert!(advice().contains("can be deleted") && !advice().contains("can put back"), "{}", advice());
}

#[test]
fn a_repair_of_more_damage_than_is_remembered_queues_nothing_again() {
    let disk = SimDisk::new(1);
    put(&open(&disk), 0..600);
    let puts = records(&disk).into_iter().filter(|(_, _, kind, _)| *kind == RecordType::Put);
    puts.step_by(2).for_each(|(path, bytes, ..)| ruin(&disk, &path, bytes.end - 1));
    let repair = inspector(&disk).repair(Tails::PutBack).unwrap();
    assert!(repair.lost_events > 256 && repair.lost_events + repair.queued_events == 600, "{repair:?}");
    drain_channel(&open(&disk));
    assert_eq!(inspector(&disk).repair(Tails::PutBack).unwrap().queued_events, 0);
}

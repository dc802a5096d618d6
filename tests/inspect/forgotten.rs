//! A channel remembers only its last losses.

use logchute::fs::sim::{Damage, SimDisk};
use logchute::inspect::{Filter, Tails};

use crate::specimen::{inspector, open, put};

#[test]
fn a_file_that_may_hold_the_events_of_forgotten_losses_is_not_called_spent() {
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
    assert_eq!(inspector(&disk).repair(Tails::PutBack).unwrap().queued_events, 256);
    let advice = inspector(&disk).verify().unwrap().advice.join("\n");
    assert!(advice.contains("forgotten 44 lost events") && !advice.contains("can be deleted"), "{advice}");
}

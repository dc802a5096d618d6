//! Reading past a key that is lost, and giving it up.

use std::fs;
use std::time::Duration;

use logchute::FileChannel;
use logchute::api::{Channel, CursorUpdate};
use logchute::channel::file::{Keys, LossCause, Options};
use logchute::fs::sim::SimDisk;
use logchute::inspect::{Error, Filter, Origin, Repair, Tails};

use crate::keys::{encrypted, has_plaintext, with_keys};
use crate::specimen::*;
use crate::tool::{contents, expect, run};

/// Events 3 to 19 under the key `one`, and an hour later 20 to 39 under `two`. The sink `k` has a cursor.
fn rotated() -> SimDisk {
    let disk = SimDisk::new(1);
    for (key, numbers) in [("one", 0..20), ("two", 20..40)] {
        disk.fs().pause(Duration::from_secs(3600));
        let channel = FileChannel::open_with(encrypted(&disk, "/q", key)).unwrap();
        put(&channel, numbers);
        if key == "one" {
            take(&channel, 3);
        }
        channel.commit_cursors("k", &[CursorUpdate::set("file", 1, key)]).unwrap();
    }
    disk.fork()
}

fn only(name: &str) -> Keys {
    let mut keys = Keys::default();
    keys.add(name, name.repeat(8).as_bytes()).unwrap();
    keys.activate(name).unwrap();
    keys
}

fn open_with_only(disk: &SimDisk, name: &str) -> FileChannel {
    FileChannel::open_with(Options { keys: only(name), ..options(disk, "/q") }).unwrap()
}

fn give_up(disk: &SimDisk, lost: &str, kept: &[&str]) -> Result<Repair, Error> {
    with_keys(disk, "/q", kept).giving_up_key(lost).repair(Tails::PutBack)
}

fn repair(disk: &SimDisk, keys: &[&str]) -> Repair {
    with_keys(disk, "/q", keys).repair(Tails::PutBack).unwrap()
}

#[test]
fn an_export_needs_only_the_keys_of_what_it_chooses() {
    let disk = rotated();
    let numbers = |run: std::ops::Range<u64>| Filter { numbers: Some(run.into()), ..Filter::default() };
    let between = Some(disk.fs().now() - Duration::from_secs(1800));
    let cases = [
        ("two", numbers(20..99), 20..40),
        ("one", numbers(5..20), 5..20),
        ("two", Filter { since: between, ..Filter::default() }, 20..40),
        ("one", Filter { until: between, ..Filter::default() }, 3..20),
    ];
    for (key, filter, expected) in cases {
        let exported = export(&with_keys(&disk, "/q", &[key]), Origin::Queue, &filter);
        assert!(exported == Vec::from_iter(expected.map(|seq| (seq, event(seq)))), "{filter:?}");
    }
    let refusal = with_keys(&disk, "/q", &["one"]).export(Origin::Queue, &numbers(5..21), |_, _| panic!());
    let message = refusal.unwrap_err().to_string();
    assert!(message.contains("`two`") && message.contains("`channel-inspect repair`"), "{message}");
}

#[test]
fn a_key_is_given_up_only_if_it_is_lacking_and_the_rest_can_go_on_encrypted() {
    let disk = rotated();
    assert!(matches!(give_up(&disk, "one", &["one", "two"]), Err(Error::KeyNotLost(_))));
    assert!(matches!(give_up(&disk, "won", &["two"]), Err(Error::UnknownKey(_))));
    assert!(give_up(&disk, "one", &[]).unwrap_err().to_string().contains("`two`"));
    assert!(matches!(give_up(&disk, "two", &["one", "three"]), Err(Error::NoActiveKey)));
    let both = inspector(&disk).giving_up_key("one").giving_up_key("two");
    assert!(matches!(both.repair(Tails::PutBack), Err(Error::NoKeyLeft(_))));
    assert!(repair(&disk, &["two"]).lacking_keys[0].contains("`one`"));
    assert!(queued(&with_keys(&disk, "/q", &["one", "two"])) == events(3..40));
    assert_eq!(files_ending(&disk, ".damaged").len(), 0);

    assert_eq!(both.accepting_plaintext().repair(Tails::PutBack).unwrap().lost_events, 37);
    assert!(open(&disk).is_empty());
}

#[test]
fn a_key_is_given_up_and_found_again_wherever_a_crash_comes() {
    for (lost, kept, gone, left) in [("one", "two", 3..20, 20..40), ("two", "one", 20..40, 3..20)] {
        let states = crash_states(&rotated(), |disk| {
            let done = give_up(disk, lost, &[kept]).unwrap();
            assert_eq!(
                (done.lost_events, done.queued_events),
                (gone.end - gone.start, left.end - left.start)
            );
        });
        for disk in states.into_iter().rev().step_by(5) {
            give_up(&disk, lost, &[kept]).unwrap();
            let advice = assert_clean(&disk).advice.concat();
            assert!(
                advice.contains("was given up encrypts") && !advice.contains("can be deleted"),
                "{advice}"
            );
            assert_eq!(repair(&disk, &[kept]).steps, [""; 0]);

            let channel = open_with_only(&disk, kept);
            // A sink cuts no output for a cursor that is suspect or gone.
            let cursors = Vec::from_iter(channel.cursors("k").unwrap().iter().map(|it| it.suspect));
            assert_eq!(cursors, if lost == "one" { vec![true] } else { vec![] });
            assert!(drain_channel(&channel) == (events(left.clone()), gone.clone().into()));
            assert_eq!(channel.losses().iter().filter(|it| it.cause == LossCause::LostKey).count(), 1);
            drop(channel);

            repair(&disk, &["one", "two"]);
            assert!(drain_channel(&open_with_only(&disk, kept)).0 == events(gone.clone()));
            assert!(!has_plaintext(&disk));
        }
    }
}

#[test]
fn damage_among_the_events_of_a_lost_key_is_counted_once() {
    let (disk, mut places) = (rotated(), Vec::new());
    let note = |row: &logchute::inspect::Row<'_>| {
        places.push((std::path::Path::new("/q/data").join(row.file), row.offset + 50));
        Ok(())
    };
    let puts = [logchute::inspect::RecordType::Put];
    with_keys(&disk, "/q", &["one", "two"]).dump(&puts, &Filter::default(), note).unwrap();
    ruin(&disk, &places[6].0, places[6].1);
    assert_eq!(give_up(&disk, "one", &["two"]).unwrap().lost_events, 17);
    assert_eq!(assert_clean(&disk).history.iter().map(|it| it.events.len()).sum::<u64>(), 17);
    repair(&disk, &["one", "two"]);
    assert!(queued(&with_keys(&disk, "/q", &["two"])) == events((20..40).chain(3..6).chain(7..20)));
}

#[test]
fn events_come_back_though_their_losses_are_forgotten() {
    let disk = SimDisk::new(1);
    put(&open_with_only(&disk, "one"), 0..530);
    let odd =
        Filter { numbers: Some((0..265).map(|it| 2 * it + 1..2 * it + 2).collect()), ..Filter::default() };
    with_keys(&disk, "/q", &["one"]).drop_events(&odd, "/saved".as_ref()).unwrap();
    assert_eq!(give_up(&disk, "one", &["two"]).unwrap().lost_events, 265);
    assert_eq!(repair(&disk, &["two"]).steps, [""; 0]);
    repair(&disk, &["one", "two"]);
    let back = queued(&with_keys(&disk, "/q", &["two"]));
    assert!((0..530).step_by(2).all(|seq| back.contains(&event(seq))));
}

#[test]
fn the_tool_names_the_way_out_and_plans_it() {
    let dir = tempfile::tempdir().unwrap();
    for (name, numbers) in [("one", 0..5), ("two", 5..15)] {
        let mut keys = only("one");
        keys.add("two", "two".repeat(8).as_bytes()).unwrap();
        keys.activate(name).unwrap();
        let options = Options { keys, minimum_required_space: 0, ..Options::new(dir.path().join("q")) };
        put(&FileChannel::open_with(options).unwrap(), numbers);
    }
    fs::write(dir.path().join("keys"), format!("two = {}", "74776f".repeat(8))).unwrap();
    let before = contents(dir.path());
    for command in ["verify", "repair"] {
        expect(&dir, &format!("{command} q --key-store keys"), 0, "repair --give-up-key one`");
    }
    expect(&dir, "repair q --key-store keys --give-up-key ONE", 0, "count 5 events (0-4) as lost");
    assert!(contents(dir.path()) == before);
    expect(&dir, "repair q --key-store keys --give-up-key two --apply", 2, "is not lost");
    expect(&dir, "repair q --key-store keys --give-up-key one --apply", 0, "the queue holds 10 events");
    assert_eq!(run(&dir, "export q --key-store keys", 0).lines().count(), 10);
}

//! Reading and taking over a backlog that Flume encrypted.

use std::sync::LazyLock;

use logchute::Event;
use logchute::channel::file::{Keys, Options};
use logchute::flume::{self, Backlog, Fetched, Problem, ReadErrors, Store};
use logchute::fs::sim::{Damage, SimDisk};
use logchute::inspect::{Filter, Inspector, Origin};
use logchute::internals::{TakeoverError, open_with_takeover};

use crate::fixture::Fixture;
use crate::key_stores::{self, path};
use crate::specimen::{drain_channel, export, options};

static FIXTURE: LazyLock<Fixture> = LazyLock::new(|| Fixture::load("encrypted").trimmed());
const LOG: &str = "/q/data/log-3";

fn keys_of(store: &str, active: &str) -> Keys {
    let mut keys = key_stores::read(&path(store)).unwrap().keys;
    keys.activate(active).unwrap();
    keys
}

fn keys() -> Keys {
    keys_of("store.keys", "key-2")
}

/// The right keys, but for that of [`LOG`].
fn keys_with(key_1: Option<&[u8]>) -> Keys {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, std::fs::read_to_string(path("store.keys")).unwrap().replace("key-1", "#"))
        .unwrap();
    let mut keys = key_stores::read(file.path()).unwrap().keys;
    key_1.iter().for_each(|secret| keys.add("key-1", secret).unwrap());
    keys
}

pub fn find(disk: &SimDisk, keys: &Keys) -> Result<Store, flume::Error> {
    let data = ["/q/data".into()];
    Store::find_with_keys(disk.fs(), "/q/checkpoint".as_ref(), &data, ReadErrors::Fail, keys)
        .map(Option::unwrap)
}

fn read(disk: &SimDisk, keys: &Keys) -> (Backlog, Vec<Event>) {
    let backlog = find(disk, keys).unwrap().replay(&mut |_| {}).unwrap();
    let (mut queue, mut events) = (backlog.events(), Vec::new());
    while let Some((_, fetched)) = queue.next_event().unwrap() {
        if let Fetched::Event(event) = fetched {
            events.push(event.to_event());
        }
    }
    (backlog, events)
}

fn with(keys: Keys, disk: &SimDisk) -> Options {
    Options { keys, ..options(disk, "/q") }
}

#[test]
fn logs_under_several_keys_are_read_with_or_without_the_checkpoint() {
    let disk = FIXTURE.disk();
    let inspector = Inspector::new(with(keys(), &disk)).unwrap();
    let exported = export(&inspector, Origin::Queue, &Filter::default());
    FIXTURE.assert_delivered(&Vec::from_iter(exported.into_iter().map(|(_, event)| event)));
    disk.damage("/q/checkpoint/checkpoint", Damage::Delete).unwrap();
    let (backlog, events) = read(&disk, &keys());
    assert!(!backlog.is_damaged(), "{:?}", backlog.problems);
    FIXTURE.assert_delivered(&events);
}

#[test]
fn the_takeover_delivers_them_once_and_then_needs_flumes_keys_no_more() {
    let disk = FIXTURE.disk();
    drop(open_with_takeover(with(keys(), &disk)).unwrap());
    let mut fewer = keys_with(None);
    fewer.activate("key-2").unwrap();
    FIXTURE.assert_delivered(&drain_channel(&open_with_takeover(with(fewer, &disk)).unwrap()).0);
    assert!(open_with_takeover(with(keys(), &disk)).unwrap().is_empty());
}

#[test]
fn a_wrong_or_missing_key_is_refused_with_nothing_changed() {
    let refusal = |disk: &SimDisk, keys| {
        let before = disk.operations();
        let Err(TakeoverError::Flume(error)) = open_with_takeover(with(keys, disk)) else {
            panic!("not refused")
        };
        assert_eq!(disk.operations(), before);
        error.to_string()
    };
    let disk = FIXTURE.disk();
    assert!(
        refusal(&disk, keys_with(None)).contains("log-3 with the key `KEY-1`, which is not in the key store")
    );
    // Damage must not make a wrong key pass for more damage.
    for damage in [None, Some(Damage::Flip { offset: 0, mask: 0xff })] {
        damage.into_iter().for_each(|damage| disk.damage(LOG, damage).unwrap());
        for wrong in [&[7; 16][..], &[7; 32], &[7; 64]] {
            assert!(
                refusal(&disk, keys_with(Some(wrong)))
                    .contains("`KEY-1` is not the one that Flume encrypted")
            );
        }
    }
    let disk = FIXTURE.disk();
    disk.damage(format!("{LOG}.meta"), Damage::Delete).unwrap();
    assert!(refusal(&disk, keys()).contains("is needed to decrypt it"));
}

#[test]
fn no_damaged_byte_of_a_meta_file_turns_a_log_into_loss() {
    let (whole, keys, meta) = (FIXTURE.disk(), keys(), format!("{LOG}.meta"));
    let mut refused = 0;
    for offset in 0..whole.read(&meta).unwrap().len() as u64 {
        let disk = whole.fork();
        disk.damage(&meta, Damage::Flip { offset, mask: 0x41 }).unwrap();
        match find(&disk, &keys) {
            Ok(_) => FIXTURE.assert_delivered(&read(&disk, &keys).1),
            Err(_) => refused += 1,
        }
    }
    assert!(refused > 16, "{refused}");
}

#[test]
fn damage_under_the_right_key_costs_only_what_it_touches() {
    let (disk, keys) = (FIXTURE.disk(), keys());
    let mut bytes = disk.read(LOG).unwrap();
    bytes[..40].fill(0);
    disk.write(LOG, bytes).unwrap();
    let (backlog, events) = read(&disk, &keys);
    assert_eq!((backlog.lost_events, events.len()), (1, FIXTURE.expected.len() - 1));
    assert!(events.iter().all(|event| FIXTURE.expected.contains(event)));
}

#[test]
fn a_torn_or_unused_log_is_no_wrong_key() {
    let (disk, keys, last) = (FIXTURE.disk(), keys(), "/q/data/log-4");
    let whole = disk.read(last).unwrap();
    for kept in 0..50 {
        let mut bytes = whole.clone();
        bytes[kept..].fill(0x80);
        disk.write(last, bytes).unwrap();
        let (backlog, _) = read(&disk, &keys);
        assert!(backlog.problems.iter().all(|problem| matches!(problem, Problem::TornTail { .. })), "{kept}");
        assert_eq!((backlog.problems.len(), backlog.lost_events), (kept.min(1), 0), "{kept}");
    }
}

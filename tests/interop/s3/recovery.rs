//! Each event is in one object, whatever fails when.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use logchute::FileChannel;
use logchute::api::Channel;

use crate::store::{Bucket, KINDS, Kind, Store};
use crate::support::{Feed, KillTrial, Passage, Relay, assert_each_once, copy_dir, put};
use crate::{dealt, sink, try_sink};

fn assert_whole(bucket: &Bucket, events: u64) {
    assert_each_once(&bucket.store.url(), bucket.lines().iter().map(String::as_str), events);
    assert_eq!(bucket.unfinished_uploads(), [""; 0]);
}

fn through(relay: &Relay, bucket: &Bucket) -> String {
    format!("{}; endpoint = http://127.0.0.1:{}; threads = 1", bucket.settings("%{part}"), relay.port)
}

#[test]
fn no_lost_request_or_answer_repeats_an_event_or_leaves_an_upload() {
    for kind in KINDS {
        let (bucket, dir, mut sent) = (Bucket::new(&Store::shared(kind)), tempfile::tempdir().unwrap(), 0);
        let relay = Relay::to(bucket.store.port);
        let settings = through(&relay, &bucket);
        for passage in [Passage::RequestLost, Passage::AnswerLost] {
            for index in 0.. {
                let channel = FileChannel::open(dir.path()).unwrap();
                put(&channel, &dealt(sent..sent + 6, 2));
                sent += 6;
                let has_broken = relay.break_at(index, passage);
                let outcome = try_sink("s3", &settings, &channel).and_then(|mut sink| sink.step(5, true));
                relay.set_rule(|_| Passage::Whole);
                assert_eq!(
                    outcome.is_err(),
                    has_broken.load(SeqCst),
                    "{kind:?}, {passage:?} at {index}: {outcome:?}"
                );
                drop(channel);
                let channel = FileChannel::open(dir.path()).unwrap();
                let mut sink = sink(&settings, &channel);
                sink.drain(4).unwrap();
                assert_eq!(sink.cursor_count(), 0);
                if outcome.is_ok() {
                    assert_eq!(index, 7);
                    break;
                }
            }
        }
        assert_whole(&bucket, sent);
    }
}

#[test]
fn takes_that_did_not_commit_are_passed_over_also_in_a_backup() {
    for kind in KINDS {
        let (bucket, dir) = (Bucket::new(&Store::shared(kind)), tempfile::tempdir().unwrap());
        let [live, backup] = ["live", "backup"].map(|name| dir.path().join(name));
        let (channel, settings) = (FileChannel::open(&live).unwrap(), bucket.settings("%{part}"));
        put(&channel, &dealt(0..10, 3));
        sink(&settings, &channel).step(7, false).unwrap();
        sink(&settings, &channel).step(10, false).unwrap();
        drop(channel);
        copy_dir(&live, &backup);
        for (dir, numbers) in [(live, 10..15), (backup, 15..20)] {
            let channel = FileChannel::open(dir).unwrap();
            put(&channel, &dealt(numbers, 3));
            sink(&settings, &channel).drain(3).unwrap();
        }
        assert_whole(&bucket, 20);
    }
}

#[test]
fn takes_that_did_not_commit_are_passed_over_again_and_at_another_endpoint() {
    let (bucket, dir) = (Bucket::new(&Store::shared(Kind::Minio)), tempfile::tempdir().unwrap());
    let (channel, relay) = (FileChannel::open(dir.path()).unwrap(), Relay::to(bucket.store.port));
    put(&channel, &dealt(0..6, 2));
    sink(&bucket.settings("%{part}"), &channel).step(4, false).unwrap();
    let mut sink = sink(&through(&relay, &bucket), &channel);
    // As after a refusal: a later take is written, and the earlier one comes back.
    let mut earlier = channel.start_take();
    earlier.fill(4, usize::MAX, std::time::Duration::ZERO).unwrap();
    relay.set_rule(|_| Passage::RequestLost);
    sink.step(2, true).unwrap_err();
    relay.set_rule(|_| Passage::Whole);
    drop(earlier);
    sink.drain(6).unwrap();
    assert_whole(&bucket, 6);
}

#[test]
fn a_move_to_another_store_with_the_same_bucket_loses_nothing() {
    for (from, to) in [(0, 1), (1, 2), (2, 0)].map(|(from, to)| (KINDS[from], KINDS[to])) {
        let (old, dir) = (Bucket::new(&Store::shared(from)), tempfile::tempdir().unwrap());
        let new = Bucket { store: Store::shared(to), name: old.name.clone() };
        new.create();
        let channel = FileChannel::open(dir.path()).unwrap();
        put(&channel, &dealt(0..6, 2));
        sink(&old.settings("%{part}"), &channel).step(4, false).unwrap();
        sink(&new.settings("%{part}"), &channel).drain(6).unwrap();
        assert_whole(&new, 6);
    }
}

/// Has the store lose the upload for partition 1 of three, when that for partition 0 is complete.
fn lose_an_upload(bucket: &Bucket, channel: &dyn Channel) {
    let (relay, store, mut completions) = (Relay::to(bucket.store.port), Arc::clone(&bucket.store), 0..);
    relay.set_rule(move |line| {
        if line.starts_with("POST") && line.contains("uploadId") && completions.next() == Some(1) {
            store.request("DELETE", line.split(' ').nth(1).unwrap()).unwrap();
        }
        Passage::Whole
    });
    put(channel, &dealt(0..9, 3));
    let mut sink = sink(&through(&relay, bucket), channel);
    assert!(sink.step(9, true).unwrap_err().to_string().contains("has lost the upload"));
    sink.restart().and_then(|()| sink.drain(4)).unwrap();
}

#[test]
fn only_the_events_of_an_upload_that_the_store_has_lost_go_again() {
    for kind in KINDS {
        let (bucket, dir) = (Bucket::new(&Store::shared(kind)), tempfile::tempdir().unwrap());
        lose_an_upload(&bucket, &FileChannel::open(dir.path()).unwrap());
        assert_whole(&bucket, 9);
    }
}

#[test]
fn an_event_that_was_rejected_is_not_passed_over() {
    let (bucket, dir) = (Bucket::new(&Store::shared(Kind::Minio)), tempfile::tempdir().unwrap());
    let (channel, settings, mut events) =
        (FileChannel::open(dir.path()).unwrap(), bucket.settings("%{part}"), dealt(0..3, 1));
    events.insert(1, logchute::Event::new("unfit").with_header("part", &"x".repeat(300)));
    put(&channel, &events);
    sink(&settings, &channel).step(4, false).unwrap();
    let mut sink = sink(&settings, &channel);
    sink.drain(4).unwrap();
    assert!(
        matches!(&sink.rejected[..], [(body, reason)] if body == b"unfit" && reason.contains("too long"))
    );
    assert_whole(&bucket, 3);
}

fn kill_agent_and_store(kind: Kind) {
    let (bucket, feed, trial) =
        (Bucket::new(&Store::new(kind, "us-east-1")), Feed::new(), KillTrial::from_env());
    let sink = format!(
        "type = s3; {}; rollInterval = 1; rollCount = {}; maxBackoffSleep = 200",
        bucket.settings("%{part}"),
        trial.events / 400
    );
    let dealer = "interceptors = i\ninterceptors.i.type = regex_extractor\ninterceptors.i.regex = ([01]).$\n\
                  interceptors.i.serializers = s\ninterceptors.i.serializers.s.name = part";
    let config = feed.config("type = file\nminimumRequiredSpace = 1048576", &sink.replace(';', "\n"))
        + &String::from_iter(dealer.lines().map(|line| format!("a1.sources.r1.{line}\n")));
    let progress = || bucket.listed("list-type=2&prefix=0", "Key").len() as u64;
    let agent = trial.run(&feed, &config, progress, || {
        bucket.store.kill();
        bucket.store.start();
    });
    agent.wait_until("all have arrived", || bucket.lines().len() as u64 >= trial.events);
    agent.stop();
    assert_whole(&bucket, trial.events);
}

#[test]
fn each_event_arrives_once_though_the_agent_and_minio_are_killed() {
    kill_agent_and_store(Kind::Minio);
}

#[test]
fn each_event_arrives_once_though_the_agent_and_seaweedfs_are_killed() {
    kill_agent_and_store(Kind::SeaweedFs);
}

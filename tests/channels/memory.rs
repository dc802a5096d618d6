use logchute::api::{ChannelError, Full};
use logchute::{Batch, Event};

use crate::conformance::{self, Limits, Subject, deliver, numbered, put, take};

fn subject(limits: &Limits) -> Subject {
    Subject::new("memory", limits.settings(), ())
}

fn with(settings: &[(&'static str, &str)]) -> Subject {
    let settings = [("keep-alive", "0")].iter().chain(settings).map(|(key, value)| (*key, value.to_string()));
    Subject::new("memory", settings.collect(), ())
}

conformance::suite!(conforms, subject, [queue, shared, bounded, cursors, tickets]);

#[test]
fn a_put_is_safe_only_once_all_before_it_are_delivered() {
    let channel = with(&[]).open();
    let (first, second) = (put(&*channel, 0..2), put(&*channel, 2..4));
    let (older, newer) = (take(&*channel, 2), take(&*channel, 2));
    newer.commit("", &[]).unwrap();
    let cursors_alone = put(&*channel, 0..0);
    assert!([first, second, cursors_alone].iter().all(|ticket| !channel.is_safe(*ticket).unwrap()));
    drop(older);
    deliver(&*channel, [0]);
    assert!(!channel.is_safe(first).unwrap());
    deliver(&*channel, [1]);
    assert!(channel.is_safe(cursors_alone).unwrap());
}

#[test]
fn bytes_are_limited_but_no_event_is_refused_for_ever() {
    let channel = with(&[("byteCapacity", "1000")]).open();
    let put = |bytes| channel.put_batch(&Batch::from_iter([&Event::new(vec![0; bytes])]), "", &[]);
    put(5000).unwrap();
    take(&*channel, 1).commit("", &[]).unwrap();
    put(700).unwrap();
    assert!(matches!(put(101), Err(ChannelError::Full(Full::Bytes { capacity: 800 }))));
    put(100).unwrap();
    assert_eq!(channel.stats().bytes, Some(800));
}

#[test]
fn reopening_takes_new_limits_even_below_the_backlog() {
    let large = with(&[]).open();
    let ticket = put(&*large, 0..50);
    let small = with(&[("capacity", "10")]).factory.reopen(&large).unwrap();
    assert_eq!(small.transaction_capacity(), 10);
    assert!(matches!(small.put_batch(&numbered(50..51), "", &[]), Err(ChannelError::Full(_))));
    assert!(!small.is_safe(ticket).unwrap());
    deliver(&*small, 0..50);
    assert!(small.is_safe(ticket).unwrap());
}

#[test]
fn a_backlog_of_many_blocks_keeps_its_order_around_a_stuck_take() {
    let channel = with(&[("capacity", "100000"), ("transactionCapacity", "7000")]).open();
    (0..50_000).step_by(5000).for_each(|from| _ = put(&*channel, from..from + 5000));
    let stuck = take(&*channel, 3);
    deliver(&*channel, 3..45_000);
    drop(stuck);
    deliver(&*channel, (0..3).chain(45_000..50_000));
    assert_eq!(channel.stats().bytes, Some(0));
}

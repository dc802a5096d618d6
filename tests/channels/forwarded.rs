//! Events that come with their sender's ids, through interceptors and selectors into file channels.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use fastrand::Rng;
use logchute::api::{Channel, ChannelError, Environment, EventId, Intake, Interceptor};
use logchute::channel::file::Options;
use logchute::flow::{ChannelProcessor, DeadLetters, Link, Routing};
use logchute::fs::sim::{Crash, Fault, Op, SimDisk};
use logchute::{Batch, Event, FileChannel};

use crate::file::simulated;
use crate::support::{batch, bodies, context, take_all};

const BY_KIND: &str = "selector.type = multiplexing; selector.header = kind; selector.mapping.0 = c0 c2; \
                       selector.mapping.1 = c1; selector.mapping.2 = c2";
const ONLY_C0: &str = "selector.type = multiplexing; selector.header = kind; selector.mapping.0 = c0";
const EVENTS: u64 = 60;

/// Drops every seventh event. If it is fickle, it also gives each a new kind at random.
struct Sorter {
    fickle: Option<parking_lot::Mutex<Rng>>,
}

impl Interceptor for Sorter {
    fn intercept(&self, event: &mut Event) -> bool {
        let number: u64 = str::from_utf8(&event.body).unwrap().parse().unwrap();
        let kind = self.fickle.as_ref().map_or(number % 4, |random| random.lock().u64(1..3));
        event.headers.set("kind", &kind.to_string());
        number % 7 != 6
    }

    fn unstable_headers(&self) -> Option<Vec<String>> {
        Some(Vec::from_iter(self.fickle.as_ref().map(|_| "kind".into())))
    }
}

/// An agent with the channels `c0` to `c2`, and dead letters as a fourth.
struct Receiver {
    channels: [Arc<FileChannel>; 4],
    intake: ChannelProcessor,
}

impl Receiver {
    fn start(disk: &SimDisk, selector: &str, sorter: Option<Sorter>, capacity: u64) -> Self {
        let channels = [0, 1, 2, 3].map(|number| {
            let Options { checkpoint_dir, data_dirs, .. } = Options::new(format!("/c{number}"));
            let capacity = if number < 3 { capacity } else { 10_000 };
            let options = Options { checkpoint_dir, data_dirs, capacity, ..simulated(disk) };
            Arc::new(FileChannel::open_with(options).unwrap())
        });
        let links = (0..3).map(|number| Link::new(&format!("c{number}"), channels[number].clone()));
        let interceptors = sorter.into_iter().map(|it| Box::new(it) as Box<dyn Interceptor>);
        let routing =
            Routing::configure(&context(selector), links.collect(), interceptors.collect()).unwrap();
        let dead: Arc<dyn Channel> = channels[3].clone();
        let routing = routing.with_dead_letters(DeadLetters::new("c3", move || Ok(dead.clone())));
        let intake = ChannelProcessor::with_routing(&Environment::new("r1"), Arc::new(routing)).unwrap();
        Self { channels, intake }
    }

    fn send(&self, numbers: Range<u64>) -> Result<Vec<EventId>, ChannelError> {
        let ids = Vec::from_iter(numbers.clone().map(|number| Some(id(number))));
        self.intake.put_once(&batch(numbers.map(|number| number.to_string())), &ids)
    }

    fn take_all(&self) -> [Vec<u64>; 4] {
        let numbers = |events: Batch| bodies(&events).iter().map(|body| body.parse().unwrap()).collect();
        self.channels.each_ref().map(|channel| numbers(take_all(&**channel)))
    }
}

/// The sender was restarted now and then.
fn id(sequence: u64) -> EventId {
    EventId { incarnation: 1 + sequence / 25, sequence }
}

/// Sends in requests of any size, with answers lost, channels full and the power cut. Returns what each channel got.
fn send_all(seed: u64, selector: &str, sorter: impl Fn(u64) -> Option<Sorter>) -> [Vec<u64>; 4] {
    let (mut random, mut disk) = (Rng::with_seed(seed), SimDisk::new(seed));
    let (capacity, mut stored, mut next) = (random.u64(5..30), <[Vec<u64>; 4]>::default(), 0);
    let mut receiver = Receiver::start(&disk, selector, sorter(random.u64(..)), capacity);
    while next < EVENTS {
        let (end, is_cut) = (EVENTS.min(next + random.u64(1..20)), random.u8(..4) == 0);
        if is_cut {
            disk.halt_after(random.u64(..12));
        }
        let outcome = receiver.send(next..end);
        if is_cut {
            disk = disk.crash(Crash::PowerCut);
            receiver = Receiver::start(&disk, selector, sorter(random.u64(..)), capacity);
        }
        match outcome {
            Ok(_) if random.bool() => next = end,
            Err(error) if !is_cut => assert!(matches!(error, ChannelError::Full(_)), "{error}"),
            _ => {}
        }
        if next == EVENTS || random.u8(..3) == 0 {
            stored.iter_mut().zip(receiver.take_all()).for_each(|(all, new)| all.extend(new));
        }
    }
    stored
}

fn those(is_wanted: impl Fn(u64) -> bool) -> Vec<u64> {
    (0..EVENTS).filter(|number| is_wanted(*number)).collect()
}

fn copies(channels: &[Vec<u64>]) -> BTreeMap<u64, usize> {
    let mut copies = BTreeMap::new();
    channels.iter().flatten().for_each(|number| *copies.entry(*number).or_default() += 1);
    copies
}

#[test]
fn replicated_events_reach_each_channel_once() {
    for seed in 0..15 {
        assert_eq!(send_all(seed, "", |_| None)[..3], [(); 3].map(|()| those(|_| true)), "seed {seed}");
    }
}

#[test]
fn multiplexed_events_reach_their_channels_once_and_no_dead_letter_is_lost() {
    for seed in 0..25 {
        let stored = send_all(seed, BY_KIND, |_| Some(Sorter { fickle: None }));
        let of_kinds = |kinds: &[u64]| those(|number| kinds.contains(&(number % 4)) && number % 7 != 6);
        assert_eq!(stored[..3], [of_kinds(&[0]), of_kinds(&[1]), of_kinds(&[0, 2])], "seed {seed}");
        assert_eq!(Vec::from_iter(copies(&stored[3..]).into_keys()), of_kinds(&[3]), "seed {seed}");
    }
}

#[test]
fn balanced_events_reach_one_channel_once() {
    for (seed, policy) in (0..16).zip(["round_robin", "random"].into_iter().cycle()) {
        let stored =
            send_all(seed, &format!("selector.type = load_balancing; selector.policy = {policy}"), |_| None);
        assert_eq!(copies(&stored), (0..EVENTS).map(|number| (number, 1)).collect(), "seed {seed}");
        assert!(stored[..3].iter().all(|share| share.len() > 10), "{stored:?}");
    }
}

#[test]
fn events_that_are_routed_differently_each_time_are_not_lost() {
    let fickle = |seed| Some(Sorter { fickle: Some(Rng::with_seed(seed).into()) });
    for seed in 0..25 {
        let arrived = Vec::from_iter(copies(&send_all(seed, BY_KIND, fickle)).into_keys());
        assert_eq!(arrived, those(|number| number % 7 != 6), "seed {seed}");
    }
    // Only a put that is half done repeats any.
    let receiver = Receiver::start(&SimDisk::new(1), BY_KIND, fickle(1), 100);
    [0..6, 0..6, 3..6].into_iter().for_each(|numbers| drop(receiver.send(numbers).unwrap()));
    assert_eq!(copies(&receiver.take_all()), (0..6).map(|number| (number, 1)).collect());
}

#[test]
fn a_selector_that_is_changed_before_the_retry_loses_nothing() {
    let disk = SimDisk::new(1);
    let all_to = |channel| {
        format!("selector.type = multiplexing; selector.mapping.x = c0 c1; selector.default = {channel}")
    };
    let receiver = Receiver::start(&disk, &all_to("c1"), None, 5);
    receiver.channels[1].put_batch(&batch(["99"; 5]), "", &[]).unwrap();
    receiver.send(0..3).unwrap_err();
    drop(receiver);
    let receiver = Receiver::start(&disk, &all_to("c0"), None, 5);
    receiver.send(0..3).unwrap();
    assert_eq!(receiver.take_all()[0], [0, 1, 2]);
}

#[test]
fn equal_events_of_another_sender_do_not_pass_for_a_retry() {
    let receiver = Receiver::start(&SimDisk::new(1), "", None, 5);
    let send =
        |incarnation| receiver.intake.put_once(&batch(["1"]), &[Some(EventId { incarnation, sequence: 0 })]);
    receiver.channels[2].put_batch(&batch(["99"; 5]), "", &[]).unwrap();
    send(1).unwrap_err();
    take_all(&*receiver.channels[2]);
    send(2).and_then(|_| send(1)).unwrap();
    assert_eq!(receiver.take_all()[..3], [[1, 1]; 3]);
}

#[test]
fn a_duplicate_is_not_acknowledged_while_its_original_may_yet_fail() {
    let disk = SimDisk::new(1);
    let receiver = Receiver::start(&disk, "selector.optional = c1 c2", None, 100);
    let ids = logchute::api::ProducerIds::new(format!("{:016x}", id(0).incarnation), 0..1);
    let _in_flight = receiver.channels[0].start_put_batch_once(&batch(["0"]), "", &[], &ids).unwrap();
    disk.inject(Fault::io_error(Op::Sync));
    assert!(matches!(receiver.send(0..1), Err(ChannelError::Unknown(_))));
}

#[test]
fn a_retry_is_told_the_highest_ids_that_were_known() {
    let receiver = Receiver::start(&SimDisk::new(1), "", None, 100);
    assert_eq!(receiver.send(20..40).unwrap(), []);
    assert_eq!(receiver.send(15..30).unwrap(), [id(24), id(24), id(29), id(39)]);
}

#[test]
fn ten_thousand_senders_are_told_apart_through_a_restart_of_each() {
    let open = |disk: &SimDisk| {
        let options = Options {
            max_file_size: 16 << 20,
            sync_interval: Some(std::time::Duration::MAX),
            ..simulated(disk)
        };
        let channel = Arc::new(FileChannel::open_with(options).unwrap());
        let intake = ChannelProcessor::new(&Environment::new("r1"), vec![Link::new("c1", channel.clone())]);
        (channel, intake.unwrap())
    };
    let send = |intake: &ChannelProcessor, incarnations: &[u64]| {
        let ids =
            Vec::from_iter(incarnations.iter().map(|it| Some(EventId { incarnation: *it, sequence: 0 })));
        intake.put_once(&batch(vec!["line"; ids.len()]), &ids).unwrap();
    };
    let disk = SimDisk::new(1);
    let (channel, intake) = open(&disk);
    (0..10_000).for_each(|sender| send(&intake, &[sender]));
    channel.close().unwrap();
    let (channel, intake) = open(&disk);
    (0..10_000).for_each(|sender| send(&intake, &[sender, 10_000 + sender]));
    assert_eq!(channel.len(), 20_000);
}

#[test]
fn channels_that_refused_learn_no_id_before_its_dead_letter_is_kept() {
    let disk = SimDisk::new(1);
    let start = |disk: &SimDisk| Receiver::start(disk, ONLY_C0, Some(Sorter { fickle: None }), 5);
    let receiver = start(&disk);
    receiver.channels[0].put_batch(&batch(["99"; 5]), "", &[]).unwrap();
    receiver.send(0..1).unwrap_err();
    take_all(&*receiver.channels[0]);
    receiver.channels[3].close().unwrap();
    receiver.send(0..2).unwrap_err();
    let receiver = start(&disk.crash(Crash::Kill));
    receiver.send(0..2).unwrap();
    assert_eq!(receiver.take_all(), [vec![0], vec![], vec![], vec![1]]);
}

#[test]
fn a_request_of_countless_incarnations_takes_few_transactions() {
    let receiver = Receiver::start(&SimDisk::new(1), "selector.optional = c1 c2", None, 10_000);
    let ids = Vec::from_iter((0..1000).map(|incarnation| Some(EventId { incarnation, sequence: 0 })));
    receiver.intake.put_once(&batch(["1"; 1000]), &ids).unwrap();
    let stats = receiver.channels[0].stats();
    assert!(stats.events == 1000 && stats.syncs < 100, "{stats:?}");
}

//! Random batching against a server that fails, dawdles and refuses, over a file channel.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fastrand::Rng;
use logchute::FileChannel;
use logchute::api::{Answer, Batching, Channel, ComponentError, Refusal};
use logchute::sink::Destination;

use super::{Flow, Scripted};

struct Server {
    random: Rng,
    most_events: usize,
    has_outages: bool,
    loses_answers: bool,
    stored: Vec<String>,
}

impl Server {
    fn answer(&mut self, request: Vec<String>) -> Answer {
        if self.has_outages && self.random.u8(..12) == 0 {
            return Err(ComponentError::outage("it is down"));
        } else if request.len() > self.most_events || request.iter().any(|body| body.starts_with("huge")) {
            return Err(Refusal::TooLarge("huge".into()).into());
        } else if request.iter().any(|body| body.starts_with("bad")) {
            return Err(Refusal::Invalid("bad".into()).into());
        }
        self.stored.extend(request.iter().filter(|body| body.starts_with("good")).cloned());
        if self.loses_answers && self.random.u8(..12) == 0 {
            return Err(ComponentError::outage("the answer is lost"));
        }
        let named = request.iter().enumerate().filter(|(_, body)| body.starts_with("named"));
        Ok(named.map(|(index, _)| (index, "named".into())).collect())
    }
}

fn run(seed: u64, channel: Arc<dyn Channel>) {
    let mut random = Rng::with_seed(seed);
    let in_flight = [1, random.usize(2..6)][seed as usize % 2];
    let (has_outages, loses_answers) = [(false, false), (true, false), (true, true)][seed as usize / 2 % 3];
    let take_events = random.bool().then(|| random.usize(1..20));
    let batching = if random.u8(..4) == 0 { Batching::per_take } else { Batching::joined }(take_events)
        .events(random.usize(1..50))
        .bytes(random.usize(20..600))
        .linger(Duration::from_millis(random.u64(..3)))
        .in_flight(in_flight);
    let most_events = random.usize(3..60);
    let server = Server { random: random.fork(), most_events, has_outages, loses_answers, stored: vec![] };
    let server = Arc::new(Mutex::new(server));
    let shared = Arc::clone(&server);
    let destination = Scripted(batching, move |request| {
        let delay = shared.lock().unwrap().random.u64(..500);
        std::thread::sleep(Duration::from_micros(delay));
        shared.lock().unwrap().answer(request)
    });
    let mut flow = Flow::new(channel, destination.into_sink());

    // The last bad event needs a good one behind it.
    let mut given = Vec::new();
    while given.len() < 100 || flow.channel.stats().events > 0 {
        assert!(given.len() < 1000, "seed {seed}: the channel does not drain");
        let first = given.len();
        for number in first..first + if first < 100 { random.usize(..40) } else { 1 } {
            let kinds = ["bad", "huge", "named", "garbled"];
            let kind = kinds.get(random.usize(..40)).filter(|_| first < 100).unwrap_or(&"good");
            given.push(format!("{kind} {number}"));
        }
        flow.put(&given[first..]);
        if let Err(error) = flow.driver.step(Duration::from_millis(2)) {
            let is_expected = ["it is down", "is lost", "the events wait"]
                .iter()
                .any(|text| error.to_string().contains(text));
            assert!(is_expected, "seed {seed}: {error}");
        }
        while first >= 100 && flow.step().is_ok_and(|events| events > 0) {}
    }

    let (good, mut faulty): (Vec<_>, Vec<_>) = given.into_iter().partition(|body| body.starts_with("good"));
    let mut dead = flow.dead();
    assert!(
        dead.iter().all(|(body, reason)| reason.ends_with(body.split(' ').next().unwrap())),
        "seed {seed}"
    );
    dead.sort();
    faulty.sort();
    assert_eq!(Vec::from_iter(dead.into_iter().map(|(body, _)| body)), faulty, "seed {seed}");

    let mut stored = server.lock().unwrap().stored.clone();
    let (count, mut seen) = (stored.len(), BTreeSet::new());
    stored.retain(|body| seen.insert(body.clone()));
    assert_eq!(seen, BTreeSet::from_iter(good.clone()), "seed {seed}");
    assert!(in_flight > 1 || stored == good, "seed {seed}: out of order");
    assert!(loses_answers || (has_outages && in_flight > 1) || count == good.len(), "seed {seed}: repeats");
}

#[test]
fn every_event_is_delivered_or_dead_lettered() {
    let dir = tempfile::tempdir().unwrap();
    let channel = Arc::new(FileChannel::open(dir.path()).unwrap());
    (0..12).for_each(|seed| run(seed, channel.clone()));
}

//! Batches that are acknowledged later, in any order.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::JoinHandle;

use logchute::Batch;
use logchute::api::{
    Acknowledgement, Batching, Channel, ComponentError, CursorUpdate, Delivery, Guarantee, Sink,
};

use super::{Flow, Watched};
use crate::support::{PATIENCE, bodies, memory, take_all, wait_until};

/// Has three batches of two events in flight, and leaves their answers to the test.
struct Deferring(Sender<Acknowledgement>);

impl Sink for Deferring {
    fn write(&mut self, batch: &Batch, delivery: &mut Delivery<'_>) -> Result<(), ComponentError> {
        delivery.cursors.push(CursorUpdate::set("last", 1, bodies(batch).concat()));
        Ok(())
    }

    fn submit(&mut self, acknowledgement: Acknowledgement) {
        self.0.send(acknowledgement).unwrap();
    }

    fn abort(&mut self) {}

    fn guarantee(&self) -> Guarantee {
        Guarantee::AtLeastOnce("")
    }

    fn batching(&self) -> Batching {
        Batching::joined(Some(1)).events(2).in_flight(3)
    }
}

struct Stepping {
    channel: Arc<Watched>,
    submitted: Receiver<Acknowledgement>,
    step: JoinHandle<(Result<usize, String>, Flow)>,
}

impl Stepping {
    /// Begins a step with four batches to send.
    fn begin() -> Self {
        let (watched, (sender, submitted)) = (Arc::new(Watched::new(memory(100, 10), |_| {})), channel());
        let mut flow = Flow::new(watched.clone(), Box::new(Deferring(sender)));
        flow.put(&["a", "b", "c", "d", "e", "f", "g", "h"]);
        Self { channel: watched, submitted, step: std::thread::spawn(move || (flow.step(), flow)) }
    }

    fn next(&self) -> Acknowledgement {
        self.submitted.recv_timeout(PATIENCE).unwrap()
    }

    fn cursor(&self) -> Option<Vec<u8>> {
        self.channel.cursors("sink:k1").unwrap().pop().map(|cursor| cursor.value.bytes)
    }
}

#[test]
fn batches_commit_in_order_whatever_the_order_of_their_answers() {
    let stepping = Stepping::begin();
    let [first, second, third] = [(); 3].map(|()| stepping.next());
    wait_until("no body is kept", || stepping.channel.resident.load(SeqCst) == 0);
    third.give(Ok(vec![(1, "not this one".into())]));
    first.give(Ok(vec![]));
    let fourth = stepping.next();
    assert_eq!((stepping.channel.stats().events, stepping.cursor()), (6, Some(b"b".to_vec())));
    fourth.give(Ok(vec![]));
    second.give(Ok(vec![]));
    wait_until("all have committed", || stepping.cursor() == Some(b"h".to_vec()));
    let (outcome, flow) = stepping.step.join().unwrap();
    assert_eq!((outcome, flow.dead()), (Ok(8), vec![("f".into(), "not this one".into())]));
}

#[test]
fn a_failure_rolls_back_all_that_has_not_committed() {
    let failures: [(fn(Acknowledgement), _); 3] = [
        (|acknowledgement| acknowledgement.give(Err(ComponentError::outage("it is down"))), "it is down"),
        (drop, "unanswered"),
        (|acknowledgement| acknowledgement.give(Ok(vec![(2, String::new())])), "not given"),
    ];
    for (fail, expected) in failures {
        let stepping = Stepping::begin();
        let [first, second, third] = [(); 3].map(|()| stepping.next());
        third.give(Ok(vec![(0, "not this one".into())]));
        fail(second);
        first.give(Ok(vec![]));
        let (outcome, flow) = stepping.step.join().unwrap();
        assert!(outcome.unwrap_err().contains(expected));
        assert_eq!((bodies(&take_all(&*flow.channel)).concat(), flow.dead()), ("cdefgh".into(), vec![]));
    }
}

#[test]
fn a_client_that_panics_fails_its_batch_and_leaves_its_thread() {
    let mut flow = Flow::scripted(Batching::joined(None).in_flight(2), |request| {
        assert!(request.len() > 1, "on purpose");
        Ok(vec![])
    });
    flow.put(&["a"]);
    (0..3).for_each(|_| drop(flow.step().unwrap_err()));
    flow.put(&["b"]);
    assert_eq!(flow.step(), Ok(2));
}

#[test]
fn the_text_of_a_panic_on_another_thread_is_in_the_error() {
    let mut flow = Flow::scripted(Batching::joined(None).in_flight(2), |_| panic!("on purpose"));
    flow.put(&["a"]);
    let error = flow.step().unwrap_err();
    assert!(error.contains("on purpose"), "{error}");
}

#[test]
fn a_verdict_finds_its_event_across_takes_and_past_those_that_were_not_encoded() {
    let mut flow = Flow::scripted(Batching::joined(Some(2)), |request| {
        assert_eq!(request, ["a", "b", "c", "d"]);
        Ok(vec![(2, "no".into())])
    });
    flow.put(&["a", "garbled", "b", "c", "d"]);
    assert_eq!(flow.step(), Ok(5));
    assert_eq!(flow.dead(), [("garbled".into(), "it is garbled".into()), ("c".into(), "no".into())]);
}

//! Dead letters that are slow, or cannot be written.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use logchute::api::{Batching, Channel, ComponentError, Environment, Intake, Refusal};
use logchute::flow::{ChannelProcessor, DeadLetters, Link, Routing};
use logchute::{Batch, Event, MAX_HEADER_BYTES};

use super::{Flow, Watched};
use crate::support::{bodies, memory, take_all, wait_until};

#[test]
fn events_that_a_search_finds_and_cannot_dead_letter_hold_up_no_other() {
    // Like a table, it names a bad event only when that comes alone.
    let mut flow = Flow::scripted(Batching::joined(None).events(2), |request| match &request[..] {
        [only] if only == "bad" => Ok(vec![(0, "no good".into())]),
        _ if request.contains(&"bad".into()) => Err(Refusal::Invalid("no good".into()).into()),
        _ => Ok(vec![]),
    });
    let place = Arc::new(Mutex::new(None::<Arc<dyn Channel>>));
    let shared = Arc::clone(&place);
    let open = move || shared.lock().unwrap().clone().ok_or_else(|| ComponentError::setup("no room"));
    flow.driver = flow.driver.with_dead_letters(DeadLetters::new("memory", open));
    flow.put(&["bad", "bad", "a", "b"]);
    assert!(flow.step().unwrap_err().contains("no room"));
    assert_eq!(flow.step(), Ok(2));

    let dead = memory(10, 10);
    *place.lock().unwrap() = Some(dead.clone());
    assert_eq!(flow.step(), Ok(2));
    assert_eq!(bodies(&take_all(&*dead)), ["bad", "bad"]);
}

#[test]
fn the_dead_letters_of_two_senders_are_written_at_once() {
    let puts = Arc::new(AtomicUsize::new(0));
    let dead = Arc::new(Watched::new(memory(10, 10), move |_| {
        puts.fetch_add(1, SeqCst);
        wait_until("both puts are under way", || puts.load(SeqCst) == 2);
    }));
    let kept = Arc::clone(&dead);
    let routing = Routing::replicating(vec![Link::new("c1", memory(10, 10))]);
    let routing = routing.with_dead_letters(DeadLetters::new("memory", move || Ok(kept.clone())));
    let intake = ChannelProcessor::with_routing(&Environment::new("r1"), Arc::new(routing)).unwrap();
    std::thread::scope(|scope| {
        for body in ["a", "b"] {
            let (intake, too_large) =
                (&intake, Event::new(body).with_header("k", &"x".repeat(MAX_HEADER_BYTES)));
            scope.spawn(move || intake.put(&Batch::from_iter([&too_large]), &[]).unwrap());
        }
    });
    // Each is kept in two pieces, its headers and its body.
    assert_eq!(dead.stats().events, 4);
}

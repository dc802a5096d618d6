//! Batches that are refused whole.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use logchute::api::{Batching, ComponentError, Refusal};

use super::{Flow, HOUR, numbered};
use crate::support::take_all;

#[derive(Default)]
struct Server {
    requests: usize,
    stored: Vec<String>,
}

/// A flow to a server that stores a request unless `judge`, given the server as it was, has an error for it.
fn flow(
    judge: impl Fn(&Server, &[String]) -> Option<ComponentError> + Send + Sync + 'static,
) -> (Flow, Arc<Mutex<Server>>) {
    let server = Arc::<Mutex<Server>>::default();
    let shared = Arc::clone(&server);
    let flow = Flow::scripted(Batching::joined(None), move |request| {
        let mut server = shared.lock().unwrap();
        server.requests += 1;
        judge(&server, &request).map_or(Ok(()), Err)?;
        server.stored.extend(request);
        Ok(vec![])
    });
    (flow, server)
}

fn invalid(request: &[String]) -> Option<ComponentError> {
    request.iter().any(|body| body == "bad").then(|| Refusal::Invalid("no good".into()).into())
}

#[test]
fn one_bad_event_is_found_in_a_logarithmic_number_of_requests() {
    for place in [0, 1, 1365, 2048, 4094] {
        let (mut flow, server) = flow(|_, request| invalid(request));
        flow.put(&[numbered(0..place), vec!["bad".into()], numbered(place..4095)].concat());
        assert_eq!((flow.step(), flow.dead()), (Ok(4096), vec![("bad".into(), "no good".into())]));
        let server = server.lock().unwrap();
        assert_eq!(server.stored, numbered(0..4095));
        assert!(server.requests <= 2 * 12 + 3, "{} requests for place {place}", server.requests);
    }
}

#[test]
fn what_is_too_large_is_split_and_the_next_batches_are_smaller() {
    let (mut flow, server) = flow(|_, request| {
        (request.concat().len() > 400).then(|| Refusal::TooLarge("over 400 bytes".into()).into())
    });
    flow.put(&numbered(0..1000));
    assert_eq!(flow.step(), Ok(1000));
    flow.put(&numbered(1000..1200));
    let before = server.lock().unwrap().requests;
    assert!(flow.step().unwrap() <= 100);
    assert_eq!(server.lock().unwrap().requests, before + 1);

    let huge = "x".repeat(401);
    flow.put(&[vec![huge.clone()], numbered(1200..1210)].concat());
    while flow.step().unwrap() > 0 {}
    assert_eq!(flow.dead(), [(huge, "over 400 bytes".into())]);
    assert_eq!(server.lock().unwrap().stored, numbered(0..1210));
}

#[test]
fn an_event_larger_than_a_search_may_hold_is_still_judged() {
    let (mut flow, _) =
        flow(|_, request| (request[0].len() > 1).then(|| Refusal::TooLarge("".into()).into()));
    flow.put(&["x".repeat(33 << 20), "a".into()]);
    assert_eq!((flow.step(), flow.dead().len()), (Ok(2), 1));
}

#[test]
fn a_destination_that_refuses_everything_costs_no_event_and_few_requests() {
    for refusal in [Refusal::Invalid, Refusal::TooLarge, |reason| Refusal::NoPlace(reason, Duration::ZERO)] {
        let (mut flow, server) =
            flow(move |server, _| (server.requests < 1000).then(|| refusal("who are you".into()).into()));
        flow.put(&numbered(0..2000));
        for _ in 0..3 {
            assert!(flow.step().unwrap_err().starts_with("who are you; the events wait"));
            flow.clock.advance_clock(HOUR);
        }
        assert!(std::mem::replace(&mut server.lock().unwrap().requests, 1000) < 200);
        while flow.step().unwrap() > 0 {}
        assert_eq!((&server.lock().unwrap().stored, flow.dead()), (&numbered(0..2000), vec![]));
    }
}

#[test]
fn an_event_is_tried_again_once_a_later_one_is_accepted() {
    let (mut flow, server) =
        flow(|server, _| (server.requests < 3).then(|| Refusal::Invalid("".into()).into()));
    flow.put(&["a", "b"]);
    assert_eq!((flow.step(), flow.dead()), (Ok(2), vec![]));
    assert_eq!(server.lock().unwrap().stored, ["b", "a"]);
}

#[test]
fn an_outage_in_a_search_neither_dead_letters_nor_repeats() {
    for failing in 1..=6 {
        let (mut flow, server) = flow(move |server, request| {
            (server.requests == failing).then(|| ComponentError::outage("it is down")).or(invalid(request))
        });
        flow.put(&["a", "b", "c", "bad", "d", "e"]);
        assert_eq!((flow.step(), flow.dead()), (Err("it is down".into()), vec![]), "{failing}");
        flow.put(&["f"]);
        while flow.step().unwrap() > 0 {}
        assert_eq!((server.lock().unwrap().stored.concat(), flow.dead().len()), ("abcdef".into(), 1));
    }
}

#[test]
fn events_with_no_place_wait_their_time_and_for_most_others_to_be_accepted() {
    // A letter for each event, `u` with no place; then how many are dead-lettered once the time has passed.
    let run = |letter: &str, count| letter.repeat(count);
    for (letters, dead) in [
        ("wuww".into(), 1),
        ("uwwwu".into(), 1),
        ("wwwuw".into(), 0),
        (run("u", 40) + &run("w", 400), 40),
        (run("w", 100) + "uww" + &run("u", 200) + "w", 0),
    ] {
        let (mut flow, _) = flow(|_, request| {
            request.contains(&"u".into()).then(|| Refusal::NoPlace("no partition".into(), HOUR).into())
        });
        flow.put(&Vec::from_iter(letters.chars().map(String::from)));
        (0..2).for_each(|_| drop(flow.step().unwrap_err()));
        assert_eq!(flow.dead(), [], "{letters}");
        flow.clock.advance_clock(HOUR);
        (0..2).for_each(|_| drop(flow.step()));
        assert_eq!(flow.dead().len(), dead, "{letters}");
    }
}

#[test]
fn a_batch_that_was_accepted_before_the_refusals_began_is_no_evidence() {
    // The second batch overtakes the first, and then somebody breaks the destination.
    let mut flow = Flow::scripted(Batching::joined(None).events(2).in_flight(2), |request| {
        if request == ["c", "d"] { Ok(vec![]) } else { Err(Refusal::Invalid("who are you".into()).into()) }
    });
    flow.put(&["a", "b", "c", "d"]);
    let outcome = flow.step();
    assert_eq!((flow.dead(), flow.channel.stats().events), (vec![], 2));
    assert!(outcome.unwrap_err().contains("the events wait"));
}

#[test]
fn a_trickle_brings_evidence_though_several_batches_may_be_in_flight() {
    let mut flow = Flow::scripted(Batching::per_take(Some(1)).in_flight(4), |request| {
        invalid(&request).map_or(Ok(vec![]), Err)
    });
    flow.put(&["bad"]);
    flow.step().unwrap_err();
    flow.put(&["a"]);
    assert_eq!((flow.step(), flow.dead().len()), (Ok(2), 1));
}

#[test]
fn evidence_against_an_event_that_another_sink_took_counts_against_no_other() {
    let (mut flow, _) = flow(|_, request| {
        let has_stray = request.iter().any(|body| body.starts_with("stray"));
        has_stray.then(|| Refusal::NoPlace("no partition".into(), HOUR).into())
    });
    flow.put(&[vec!["stray".into()], numbered(0..10)].concat());
    flow.step().unwrap_err();
    // Another sink of the group delivers the stray.
    take_all(&*flow.channel);
    assert_eq!(flow.step(), Ok(0));
    flow.clock.advance_clock(HOUR);
    flow.put(&["stray of today"]);
    let outcome = flow.step();
    assert_eq!((flow.dead(), outcome.is_err()), (vec![], true));
}

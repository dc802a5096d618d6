use std::time::Instant;

use crate::support::{PolledSource, numbers};

#[test]
fn seq_counts_without_gaps_past_a_full_channel() {
    let mut seq = PolledSource::start("seq", &[("totalEvents", "25"), ("batchSize", "10")]).unwrap();
    seq.poll_until(|seq| !seq.bodies().is_empty()).unwrap();
    seq.intake.set_full(true);
    seq.poll_until_idle().unwrap_err();
    seq.intake.set_full(false);
    seq.poll_until_idle().unwrap();
    assert_eq!((seq.bodies(), seq.batch_sizes()), (numbers(0..25), vec![10, 10, 5]));
}

#[test]
fn stress_stops_at_the_lower_of_its_limits() {
    let settings = [("size", "2"), ("maxTotalEvents", "900"), ("maxSuccessfulEvents", "250")];
    let mut stress = PolledSource::start("stress", &settings).unwrap();
    stress.poll_until_idle().unwrap();
    assert_eq!(stress.bodies(), vec![r"\x7f\x7f"; 250]);
}

#[test]
fn stress_is_never_ahead_of_its_rate() {
    let began = Instant::now();
    let mut stress = PolledSource::start("stress", &[("maxEventsPerSecond", "2")]).unwrap();
    stress.poll_until_idle().unwrap();
    assert!((1..=1 + began.elapsed().as_millis() / 500).contains(&(stress.bodies().len() as u128)));
}

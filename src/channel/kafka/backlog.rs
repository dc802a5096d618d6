//! How many records the whole group has yet to deliver. Only Kafka knows, so it is asked when somebody looks.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::Plan;
use crate::kafka::{Error, Member, Partition, within};

/// A slower answer serves the next caller.
const PATIENCE: Duration = Duration::from_secs(1);
const MAX_AGE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Backlog {
    records: Arc<AtomicU64>,
    asked: Mutex<Option<Instant>>,
}

impl Backlog {
    /// The latest figure known.
    pub fn records(&self, plan: &Plan) -> u64 {
        let mut asked = self.asked.lock();
        let is_asking = Arc::strong_count(&self.records) > 1;
        if !is_asking && asked.is_none_or(|asked| asked.elapsed() >= MAX_AGE) {
            *asked = Some(Instant::now());
            let (plan, records) = (plan.clone(), Arc::clone(&self.records));
            let measure = move || measure(&plan).map(|count| records.store(count, Ordering::Relaxed));
            if let Err(error) | Ok(Some(Err(error))) = within(PATIENCE, measure) {
                log::debug!("the size of a Kafka channel is not known: {error}");
            }
        }
        self.records.load(Ordering::Relaxed)
    }
}

fn measure(plan: &Plan) -> Result<u64, Error> {
    let onlooker = Member::new(&plan.consumer, &plan.env)?;
    let count: usize = onlooker.topics(Some(&plan.topic))?.into_values().sum();
    let partitions =
        Vec::from_iter((0..count as i32).map(|number| Partition { topic: plan.topic.clone(), number }));
    let committed = onlooker.committed(&partitions)?;
    let lags = partitions.iter().map(|partition| {
        let (oldest, end) = onlooker.bounds(partition)?;
        let next = committed.get(partition).map_or(oldest, |position| position.offset.max(oldest));
        Ok(u64::try_from(end - next).unwrap_or(0))
    });
    lags.sum()
}

//! Batches that linger, overlap and are refused.

mod dead_letters;
mod example;
mod in_flight;
mod linger;
mod model;
mod refusals;
mod watched;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use logchute::api::{Answer, Batching, Channel, Environment, Sink};
use logchute::flow::{DeadLetters, Link, SinkDriver};
use logchute::fs::sim::SimDisk;
use logchute::sink::Destination;
use logchute::{Batch, EventRef};

use self::watched::Watched;
use crate::support::{batch, bodies, memory};

const HOUR: Duration = Duration::from_secs(3600);

/// A destination that answers with a closure. It cannot encode a body that starts with `garbled`.
struct Scripted<F>(Batching, F);

impl<F: Fn(Vec<String>) -> Answer + Send + Sync + 'static> Destination for Scripted<F> {
    type Request = Vec<String>;

    fn batching(&self) -> Batching {
        self.0
    }

    fn encode(&self, event: EventRef<'_>, request: &mut Vec<String>) -> Result<(), String> {
        if event.body.starts_with(b"garbled") {
            return Err("it is garbled".into());
        }
        request.push(String::from_utf8(event.body.to_vec()).unwrap());
        Ok(())
    }

    fn send(&self, request: Vec<String>) -> Answer {
        self.1(request)
    }
}

/// A sink behind its driver, with dead letters in memory and a clock that stands still.
struct Flow {
    channel: Arc<dyn Channel>,
    driver: SinkDriver,
    dead: Arc<Mutex<Vec<(String, String)>>>,
    clock: SimDisk,
}

impl Flow {
    fn new(channel: Arc<dyn Channel>, sink: Box<dyn Sink>) -> Self {
        let (dead, clock) = (Arc::<Mutex<Vec<_>>>::default(), SimDisk::new(1));
        let kept = Arc::clone(&dead);
        let dead_letters = DeadLetters::new("memory", move || {
            let kept = Arc::clone(&kept);
            let keep = move |letters: &Batch| {
                let reasons =
                    letters.iter().map(|event| event.headers.get("logchute.dead.reason").unwrap().into());
                kept.lock().unwrap().extend(bodies(letters).into_iter().zip(reasons));
            };
            Ok(Arc::new(Watched::new(memory(10_000, 10_000), keep)))
        });
        let driver =
            SinkDriver::new(&Environment::on("k1", clock.fs()), sink, Link::new("c1", channel.clone()));
        Self { channel, driver: driver.with_dead_letters(dead_letters), dead, clock }
    }

    fn scripted(batching: Batching, answer: impl Fn(Vec<String>) -> Answer + Send + Sync + 'static) -> Self {
        Self::new(memory(10_000, 5000), Scripted(batching, answer).into_sink())
    }

    fn put<S: AsRef<[u8]>>(&self, bodies: &[S]) {
        self.channel.put_batch(&batch(bodies), "", &[]).unwrap();
    }

    fn step(&mut self) -> Result<usize, String> {
        self.driver.step(Duration::ZERO).map_err(|error| error.to_string())
    }

    /// Takes the dead letters, each as its body and its reason.
    fn dead(&self) -> Vec<(String, String)> {
        std::mem::take(&mut self.dead.lock().unwrap())
    }
}

fn numbered(numbers: std::ops::Range<usize>) -> Vec<String> {
    numbers.map(|number| format!("{number:04}")).collect()
}

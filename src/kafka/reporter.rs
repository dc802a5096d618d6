//! Passing on what librdkafka has to say, under the component's name.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::ConsumerContext;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};

/// The client repeats a complaint that still holds every 30 seconds.
const ERROR_LIFE: Duration = Duration::from_secs(60);

/// A client's context. `T` is what its other callbacks need.
pub(super) struct Reporter<T = ()> {
    pub callbacks: T,
    pub name: String,
    /// The broker that the client's questions go to, for as long as it answers. Left to itself, the client
    /// would wait for the controller, which a cluster may lack while it serves records.
    pub preferred_broker: Mutex<Option<i32>>,
    /// The most severe level that it logs at.
    ceiling: log::Level,
    last_error: Mutex<Option<(Instant, String)>>,
    has_reported: AtomicBool,
}

impl<T> Reporter<T> {
    pub fn new(name: &str, callbacks: T, ceiling: log::Level) -> Self {
        let (preferred_broker, last_error, has_reported) = Default::default();
        Self { callbacks, name: name.to_owned(), preferred_broker, ceiling, last_error, has_reported }
    }

    /// The client's latest complaint, which often explains a time-out, worded for the end of a message.
    pub fn last_error(&self) -> String {
        let last_error = self.last_error.lock();
        let recent = last_error.as_ref().filter(|(at, _)| at.elapsed() < ERROR_LIFE);
        recent.map(|(_, error)| format!("; the client's last error was: {error}")).unwrap_or_default()
    }

    /// Whether anything was reported since the last call. A poll that served a report returns nothing,
    /// although more may wait.
    pub fn take_has_reported(&self) -> bool {
        self.has_reported.swap(false, Ordering::Relaxed)
    }
}

impl<T: Send + Sync> ClientContext for Reporter<T> {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        let level = match level {
            // A failed connection comes as an error too.
            _ if facility == "FAIL" => log::Level::Debug,
            RDKafkaLogLevel::Debug | RDKafkaLogLevel::Info => log::Level::Debug,
            RDKafkaLogLevel::Notice => log::Level::Info,
            _ => log::Level::Warn,
        };
        self.has_reported.store(true, Ordering::Relaxed);
        log::log!(level.max(self.ceiling), "{}: {message}", self.name);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.has_reported.store(true, Ordering::Relaxed);
        if error.rdkafka_error_code() != Some(RDKafkaErrorCode::AllBrokersDown) {
            log::log!(self.ceiling, "{}: {reason}", self.name);
            *self.last_error.lock() = Some((Instant::now(), reason.to_owned()));
        }
    }
}

impl ConsumerContext for Reporter {}

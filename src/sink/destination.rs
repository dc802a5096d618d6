//! A sink that is only an encoder and a blocking client.

use std::sync::Arc;

use super::senders::Senders;
use crate::api::{Acknowledgement, Answer, Batching, ComponentError, Delivery, EventId, Guarantee, Sink};
use crate::event::{Batch, EventRef};

/// A place that takes events in requests, one for each batch. [`into_sink`](Self::into_sink) makes it a [`Sink`]
/// that delivers at least once; `examples/batching_sink.rs` is a whole one.
pub trait Destination: Send + Sync + Sized + 'static {
    /// What the events of a batch are gathered in, such as a `Vec<u8>`.
    type Request: Default + Send;

    /// How large requests are, how long they linger, and how many may be in flight.
    fn batching(&self) -> Batching;

    /// Adds an event to the request. An error, which must leave the request as it was, dead-letters the event.
    fn encode(&self, event: EventRef<'_>, request: &mut Self::Request) -> Result<(), String>;

    /// What the sink calls for each event. Implement it too if requests are to carry the events' ids, with which the
    /// destination can tell a repeat. `id` gives `None` if the channel has no ids.
    fn encode_with_id(
        &self,
        event: EventRef<'_>,
        _id: impl FnOnce() -> Option<EventId>,
        request: &mut Self::Request,
    ) -> Result<(), String> {
        self.encode(event, request)
    }

    /// Sends a request, and waits for the answer under a time limit. Its indexes count the events that the request
    /// holds. With several requests in flight, each is sent on a thread of its own.
    fn send(&self, request: Self::Request) -> Answer;

    /// The sink that a [`SinkType`](crate::config::SinkType) builds.
    fn into_sink(self) -> Box<dyn Sink> {
        let (request, places, written, senders) = Default::default();
        Box::new(DestinationSink { destination: Arc::new(self), request, places, written, senders })
    }
}

struct DestinationSink<D: Destination> {
    destination: Arc<D>,
    request: D::Request,
    /// For each event in the request, its index among those that were `written`.
    places: Vec<usize>,
    written: usize,
    senders: Senders,
}

impl<D: Destination> DestinationSink<D> {
    /// Ends the request, and returns the call that sends it.
    fn finish(&mut self) -> impl FnOnce() -> Answer + use<D> {
        let (request, places) = (std::mem::take(&mut self.request), std::mem::take(&mut self.places));
        let destination = Arc::clone(&self.destination);
        self.written = 0;
        move || {
            let rejected = if places.is_empty() { Vec::new() } else { destination.send(request)? };
            let place = |index: usize| places.get(index).copied().unwrap_or(usize::MAX);
            Ok(rejected.into_iter().map(|(index, reason)| (place(index), reason)).collect())
        }
    }
}

impl<D: Destination> Sink for DestinationSink<D> {
    fn write(&mut self, batch: &Batch, delivery: &mut Delivery<'_>) -> Result<(), ComponentError> {
        for (index, event) in batch.iter().enumerate() {
            match self.destination.encode_with_id(event, || delivery.ids.get(index), &mut self.request) {
                Ok(()) => self.places.push(self.written + index),
                Err(reason) => delivery.reject(index, reason),
            }
        }
        self.written += batch.len();
        Ok(())
    }

    /// Only a caller other than the runner gets here, and it has no way to learn of a rejection.
    fn flush(&mut self) -> Result<(), ComponentError> {
        self.finish()()?.pop().map_or(Ok(()), |(_, reason)| Err(ComponentError::outage(reason)))
    }

    fn submit(&mut self, acknowledgement: Acknowledgement) {
        let send = self.finish();
        self.senders.run(self.destination.batching().in_flight, acknowledgement, send);
    }

    fn abort(&mut self) {
        drop(self.finish());
    }

    fn guarantee(&self) -> Guarantee {
        Guarantee::AtLeastOnce("a request whose answer is lost is sent again")
    }

    fn batching(&self) -> Batching {
        self.destination.batching()
    }
}

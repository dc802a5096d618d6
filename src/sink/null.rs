//! The `null` sink.

use std::num::NonZeroUsize;

use crate::api::{Batching, ComponentError, Delivery, Guarantee, Sink};
use crate::config::SinkType;
use crate::event::Batch;

/// The types that this module registers.
pub const TYPES: &[SinkType] = &[SinkType {
    name: "null",
    aliases: &["org.apache.flume.sink.NullSink"],
    summary: "Discards events.",
    keys: &[NullSink::KEYS],
    ignored: &[("logEveryNEvents", "the sink's counters say how many events it has discarded")],
    build: |context, _| Ok(Box::new(NullSink::read(context)?)),
}];

crate::settings! {
    struct NullSink {
        /// The most events in a transaction; unset, what is ready.
        "batchSize" batch_size: Option<NonZeroUsize>;
    }
}

impl Sink for NullSink {
    fn write(&mut self, _: &Batch, _: &mut Delivery<'_>) -> Result<(), ComponentError> {
        Ok(())
    }

    fn abort(&mut self) {}

    fn guarantee(&self) -> Guarantee {
        Guarantee::CanLose("the null sink discards events")
    }

    fn batching(&self) -> Batching {
        Batching::joined(self.batch_size.map(NonZeroUsize::get))
    }
}

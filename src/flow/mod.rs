//! The flow: from a source through interceptors and a selector into channels, and from there to sinks.
//!
//! [`ChannelProcessor`] and [`SinkDriver`] start no thread, so a test can step a component by hand:
//!
//! ```
//! use std::sync::Arc;
//! use std::time::Duration;
//!
//! use logchute::api::{Channel, ComponentError, Environment, Intake, Sink};
//! use logchute::flow::{ChannelProcessor, Link, SinkDriver};
//! use logchute::{Batch, Event};
//!
//! fn deliver_one(channel: Arc<dyn Channel>, sink: Box<dyn Sink>) -> Result<(), ComponentError> {
//!     let link = Link::new("c1", channel);
//!     // A source takes this as its intake: `source.start(&intake)`, `source.poll(&intake)`.
//!     let intake = ChannelProcessor::new(&Environment::new("r1"), vec![link.clone()])?;
//!     intake.put(&Batch::from_iter([&Event::new("hello")]), &[])?;
//!
//!     let mut driver = SinkDriver::new(&Environment::new("k1"), sink, link);
//!     driver.start()?;
//!     assert_eq!(driver.step(Duration::ZERO)?, 1);
//!     driver.stop()
//! }
//! ```

pub(crate) mod channel_keeper;
mod dead_letters;
pub(crate) mod group;
pub(crate) mod health;
pub(crate) mod intake_monitor;
mod interceptors;
mod link;
mod optional;
mod processor;
pub(crate) mod reloadable_intake;
mod required;
mod retries;
pub(crate) mod routing;
pub(crate) mod runner;
mod selection;
mod sender_ids;
mod sink_driver;
mod source_cursors;
pub(crate) mod source_runner;
mod watchdog;

pub use dead_letters::DeadLetters;
pub use link::Link;
pub use processor::ChannelProcessor;
pub use routing::Routing;
pub use sink_driver::SinkDriver;

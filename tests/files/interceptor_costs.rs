//! What a chain of interceptors costs in allocations.

use std::sync::Arc;

use logchute::api::{Channel, Environment, Intake};
use logchute::channel::file::Options;
use logchute::config::Context;
use logchute::flow::{ChannelProcessor, Link, Routing};
use logchute::interceptor::BUILT_IN;
use logchute::{Batch, EventRef, FileChannel};

use crate::costs::ALLOCATIONS;
use crate::support::built_in;

#[test]
fn interceptors_make_no_allocation_per_event() {
    let (dir, source) = (tempfile::tempdir().unwrap(), Environment::new("r1"));
    let mut options = Options::new(dir.path());
    (options.background, options.minimum_required_space) = (false, 0);
    let channel = Arc::new(FileChannel::open_with(options).unwrap());
    let context = Context::from_pairs([("regex", "wanted")]);
    let chain = ["timestamp", "uuid", "static", "regex_filter", "json_filter"]
        .map(|kind| (built_in(BUILT_IN, kind).build)(&context, &source).unwrap());
    let routing = Routing::configure(&context, vec![Link::new("c1", channel.clone())], chain.into());
    let intake = ChannelProcessor::with_routing(&source, Arc::new(routing.unwrap())).unwrap();
    let bodies = [&br#"{"wanted":1}"#[..], b"other"].repeat(1000);
    let batch: Batch = bodies.into_iter().map(EventRef::new).collect();
    intake.put(&batch, &[]).unwrap();

    let before = ALLOCATIONS.get();
    intake.put(&batch, &[]).unwrap();
    let count = ALLOCATIONS.get() - before;
    assert_eq!(channel.stats().events, 2000);
    assert!(count < 100, "a batch of 2,000 events made {count} allocations");
}

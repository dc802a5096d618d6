//! A body for `redact`. One that is valid JSON must stay so.
#![no_main]

use logchute::api::Environment;
use logchute::config::Context;
use logchute::{Event, interceptor};

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    let build = |name, settings: &[(&str, &str)]| {
        let kind = interceptor::BUILT_IN.iter().copied().flatten().find(|kind| kind.name == name).unwrap();
        (kind.build)(&Context::from_pairs(settings.iter().copied()), &Environment::new("i1")).unwrap()
    };
    let (is_json, mut event) = (build("json_filter", &[]), Event::new(body));
    let was_json = is_json.intercept(&mut event);
    build("redact", &[("fields", "p u.s"), ("patterns", "card email")]).intercept(&mut event);
    assert!(!was_json || is_json.intercept(&mut event));
});

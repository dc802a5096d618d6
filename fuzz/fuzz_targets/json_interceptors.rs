//! A path, a time format and a body, a line each.
#![no_main]

use logchute::api::Environment;
use logchute::config::Context;
use logchute::{Event, interceptor};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let mut lines = data.splitn(3, |byte| *byte == b'\n');
    let mut line = || lines.next().unwrap_or_default();
    let (path, format, body) = (String::from_utf8_lossy(line()), String::from_utf8_lossy(line()), line());
    let context =
        Context::from_pairs([("headers.h", &*path), ("timeField", &*path), ("timeFormat", &*format)]);
    for kind in interceptor::BUILT_IN.iter().copied().flatten().filter(|kind| kind.name.starts_with("json_"))
    {
        if let Ok(interceptor) = (kind.build)(&context, &Environment::new("i1")) {
            let mut event = Event::new(body);
            interceptor.intercept(&mut event);
            assert_eq!(event.body, body);
        }
    }
});

//! The `logger` sink.

use crate::api::{ComponentError, Delivery, Guarantee, Sink};
use crate::cli::escape;
use crate::config::SinkType;
use crate::event::{Batch, EventRef};

/// The types that this module registers.
pub const TYPES: &[SinkType] = &[SinkType {
    name: "logger",
    aliases: &["org.apache.flume.sink.LoggerSink"],
    summary: "Shows each event in the agent's log, at the level INFO. It is meant for trying out a flow.",
    keys: &[LoggerSink::KEYS],
    ignored: &[],
    build: |context, _| Ok(Box::new(LoggerSink::read(context)?)),
}];

crate::settings! {
    struct LoggerSink {
        /// The most bytes of a body to show.
        "maxBytesToLog" max_bytes: usize = "1024";
    }
}

/// One line, with nothing in it that a terminal would act on.
fn describe(event: EventRef<'_>, max_bytes: usize) -> String {
    let headers = event.headers.iter().map(|(key, value)| format!("{}={}", escape(key), escape(value)));
    let headers = headers.collect::<Vec<_>>().join(", ");
    let (shown, rest) = event.body.split_at(event.body.len().min(max_bytes));
    let more = if rest.is_empty() { String::new() } else { format!("... ({} bytes)", event.body.len()) };
    format!("Event: {{ headers:{{{headers}}} body: {}{more} }}", escape(shown))
}

impl Sink for LoggerSink {
    fn write(&mut self, batch: &Batch, _: &mut Delivery<'_>) -> Result<(), ComponentError> {
        batch.iter().for_each(|event| log::info!("{}", describe(event, self.max_bytes)));
        Ok(())
    }

    fn abort(&mut self) {}

    fn guarantee(&self) -> Guarantee {
        Guarantee::CanLose("the logger sink only shows events, and keeps none")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::event::Event;

    #[test]
    fn an_event_is_one_harmless_line() {
        let event = Event::new(b"\"\xc3\xbc\"\x1b[2J\xff and more").with_header("k", "a\nb");
        let expected = r#"Event: { headers:{k=a\nb} body: "ü"\u{1b}[2J\xff... (18 bytes) }"#;
        assert_eq!(describe(event.view(), 9), expected);
    }
}

//! The `logchute` command line, with a source, an interceptor and a sink of its own:
//!
//! ```text
//! cargo run --example custom_agent -- agent -f examples/custom_agent.conf
//! ```

use std::io::Write;
use std::process::ExitCode;
use std::time::Duration;

use logchute::agent::{self, Registry};
use logchute::api::{
    ComponentError, CursorStore, CursorUpdate, Delivery, Guarantee, Intake, Interceptor, PollableSource,
    Sink, Source, Status,
};
use logchute::config::{InterceptorType, SinkType, SourceType};
use logchute::{Batch, Event, EventRef};

fn main() -> ExitCode {
    agent::main(registry())
}

/// The built-in types, and the three below.
pub fn registry() -> Registry {
    Registry::default().with_source(COUNTDOWN).with_interceptor(SHOUT).with_sink(STDOUT)
}

logchute::settings! {
    struct CountdownSettings {
        /// The number to start from.
        "from" from: u64 = "10";
    }
}

const COUNTDOWN: SourceType = SourceType {
    name: "countdown",
    aliases: &["com.example.CountdownSource"],
    summary: "Counts down to 1, and resumes where it was after a restart.",
    keys: &[CountdownSettings::KEYS],
    ignored: &[],
    build: |context, _| {
        let from = CountdownSettings::read(context)?.from;
        Ok(Source::Pollable(Box::new(Countdown { from, next: from })))
    },
};

struct Countdown {
    from: u64,
    next: u64,
}

const CURSOR_VERSION: u8 = 1;

impl PollableSource for Countdown {
    fn start(&mut self, intake: &dyn Intake) -> Result<(), ComponentError> {
        self.next = match intake
            .cursors()?
            .0
            .pop()
            .map(|cursor| (cursor.value.version, cursor.value.bytes.try_into()))
        {
            None => self.from,
            Some((CURSOR_VERSION, Ok(bytes))) => u64::from_le_bytes(bytes),
            Some(_) => return Err(ComponentError::setup("the stored position is from another version")),
        };
        Ok(())
    }

    fn poll(&mut self, intake: &dyn Intake) -> Result<Status, ComponentError> {
        let Some(after) = self.next.checked_sub(1) else { return Ok(Status::Idle(Duration::from_secs(60))) };
        let body = format!("t minus {}", self.next);
        // The position commits with the event, so a crash can neither lose nor repeat it.
        let position = CursorUpdate::set("next", CURSOR_VERSION, after.to_le_bytes());
        intake.put(&Batch::from_iter([EventRef::new(body.as_bytes())]), &[position])?;
        self.next = after;
        Ok(Status::Ready)
    }

    fn stop(&mut self, _: &dyn Intake) -> Result<(), ComponentError> {
        Ok(())
    }

    fn guarantee(&self) -> Guarantee {
        Guarantee::ExactlyOnce
    }

    fn replays(&self) -> bool {
        true
    }
}

const SHOUT: InterceptorType = InterceptorType {
    name: "shout",
    aliases: &[],
    summary: "Turns the body into upper case.",
    keys: &[],
    ignored: &[],
    build: |_, _| Ok(Box::new(Shout)),
};

struct Shout;

impl Interceptor for Shout {
    fn intercept(&self, event: &mut Event) -> bool {
        event.body.make_ascii_uppercase();
        true
    }

    fn unstable_headers(&self) -> Option<Vec<String>> {
        Some(Vec::new())
    }
}

const STDOUT: SinkType = SinkType {
    name: "stdout",
    aliases: &[],
    summary: "Prints each body as a line, and dead-letters one that is not text.",
    keys: &[],
    ignored: &[],
    build: |_, _| Ok(Box::new(Stdout)),
};

struct Stdout;

impl Sink for Stdout {
    fn start(&mut self, _: &dyn CursorStore) -> Result<(), ComponentError> {
        Ok(())
    }

    fn write(&mut self, batch: &Batch, delivery: &mut Delivery<'_>) -> Result<(), ComponentError> {
        for (index, event) in batch.iter().enumerate() {
            match str::from_utf8(event.body) {
                Ok(line) => writeln!(std::io::stdout(), "{line}").map_err(ComponentError::outage)?,
                Err(error) => delivery.reject(index, error.to_string()),
            }
        }
        Ok(())
    }

    fn stop(&mut self, _: &dyn CursorStore) -> Result<(), ComponentError> {
        Ok(())
    }

    fn abort(&mut self) {}

    fn guarantee(&self) -> Guarantee {
        Guarantee::AtLeastOnce("a crash before the commit prints lines again")
    }
}

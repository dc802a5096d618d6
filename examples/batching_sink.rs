//! The `logchute` command line with a sink of its own, which sends batches of lines over TCP.
//!
//! Each batch has a connection. The server reads to the end, and answers `OK`, `TOO LARGE`, or `INVALID` and a
//! reason. The runner does the rest: it batches, retries, splits, and dead-letters the one line that is invalid.
//!
//! ```text
//! a1.sinks.k1.type = tcp_lines
//! a1.sinks.k1.address = 127.0.0.1:4000
//! ```
//!
//! With those lines in a flow, run `cargo run --example batching_sink -- agent -f flow.conf`.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream, ToSocketAddrs};
use std::process::ExitCode;
use std::time::Duration;

use logchute::EventRef;
use logchute::agent::{self, Registry};
use logchute::api::{Answer, Batching, ComponentError, Refusal};
use logchute::config::{Millis, SinkType};
use logchute::sink::Destination;

const TIMEOUT: Duration = Duration::from_secs(30);

fn main() -> ExitCode {
    agent::main(Registry::default().with_sink(TCP_LINES))
}

/// The type that a configuration names.
pub const TCP_LINES: SinkType = SinkType {
    name: "tcp_lines",
    aliases: &[],
    summary: "Sends each body as a line, in batches that a server acknowledges.",
    keys: &[TcpLines::KEYS],
    ignored: &[],
    build: |context, _| Ok(TcpLines::read(context)?.into_sink()),
};

logchute::settings! {
    struct TcpLines {
        /// The server, as `host:port`.
        "address" address: String;
        /// The most events in a request.
        "batchSize" batch_size: usize = "1000";
        /// Milliseconds that a request waits for more events.
        "linger" linger: Millis = "500";
        /// How many requests may await their answers. With more than 1, they can arrive out of order.
        "maxInFlight" in_flight: usize = "1";
    }
}

impl Destination for TcpLines {
    type Request = Vec<u8>;

    fn batching(&self) -> Batching {
        Batching::joined(None).events(self.batch_size).linger(self.linger.0).in_flight(self.in_flight)
    }

    fn encode(&self, event: EventRef<'_>, lines: &mut Vec<u8>) -> Result<(), String> {
        if event.body.contains(&b'\n') {
            return Err("its body is more than one line".into());
        }
        lines.extend_from_slice(event.body);
        lines.push(b'\n');
        Ok(())
    }

    fn send(&self, lines: Vec<u8>) -> Answer {
        let outage = |cause: String| ComponentError::outage(format!("{}: {cause}", self.address));
        match self.exchange(&lines).map_err(|error| outage(error.to_string()))?.trim() {
            "OK" => Ok(Vec::new()),
            answer @ "TOO LARGE" => Err(Refusal::TooLarge(answer.into()).into()),
            answer if answer.starts_with("INVALID") => Err(Refusal::Invalid(answer.into()).into()),
            answer => Err(outage(format!("it answered {answer:?}"))),
        }
    }
}

impl TcpLines {
    fn exchange(&self, lines: &[u8]) -> io::Result<String> {
        let address = self.address.to_socket_addrs()?.next().ok_or(io::ErrorKind::NotFound)?;
        let mut stream = TcpStream::connect_timeout(&address, TIMEOUT)?;
        stream.set_write_timeout(Some(TIMEOUT))?;
        stream.set_read_timeout(Some(TIMEOUT))?;
        stream.write_all(lines)?;
        stream.shutdown(Shutdown::Write)?;
        io::read_to_string(stream.take(1000))
    }
}

//! The `netcat` and `netcatudp` sources: one event for each line.

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::time::Duration;

use super::reading::{Charset, LineFormat};
use crate::api::{Environment, Source};
use crate::config::{ConfigError, Context, SourceType};
use crate::event::{Batch, EventRef, HeaderBuf, MAX_BODY_BYTES};
use crate::net::{
    AckMode, CloseReason, Connection, DatagramSettings, End, FilterSettings, ListenConfig, Protocol, PutPool,
    Splitter, read_stream, tcp_keys, tcp_source, udp_source,
};

/// The types that this module registers.
pub const TYPES: &[SourceType] = &[
    SourceType {
        name: "netcat",
        aliases: &["org.apache.flume.source.NetcatSource"],
        summary: "Turns each line on a TCP connection into an event, and answers `OK` once it has committed.",
        keys: tcp_keys![TcpSettings],
        ignored: &[],
        build: build_tcp,
    },
    SourceType {
        name: "netcatudp",
        aliases: &["org.apache.flume.source.NetcatUdpSource"],
        summary: "Turns each line in a UDP datagram into an event.",
        keys: &[UdpSettings::KEYS, DatagramSettings::KEYS, FilterSettings::KEYS],
        ignored: &[],
        build: build_udp,
    },
];

crate::settings! {
    struct TcpSettings {
        /// The address to listen on, or 0.0.0.0 for all.
        "bind" bind: String;
        /// The port to listen on.
        "port" port: u16;
        /// The most characters in a line. A longer one is answered `FAILED`, and ends the connection.
        /// Without `ack-every-event` it is dropped and counted.
        "max-line-length" max_line_length: NonZeroUsize = "1048576";
        /// Whether to answer each line with `OK`.
        "ack-every-event" acknowledge: bool = "true";
        /// The senders' character set. Bodies are UTF-8; bytes from UTF-8 senders are kept as they are.
        "encoding" encoding: Charset = "UTF-8";
    }
}

crate::settings! {
    struct UdpSettings {
        /// The address to listen on.
        "bind" bind: String = "0.0.0.0";
        /// The port to listen on.
        "port" port: u16;
        /// A header to set to the sender's address, as `/192.0.2.1:5000`.
        "remoteAddress" | "remoteAddressHeader" address_header: Option<String>;
    }
}

fn build_tcp(context: &Context, env: &Environment) -> Result<Source, ConfigError> {
    let TcpSettings { bind, port, max_line_length, acknowledge, encoding } = TcpSettings::read(context)?;
    let ack_mode = if acknowledge {
        AckMode::AnsweredStream
    } else {
        AckMode::OneWayStream("without `ack-every-event` a sender cannot know which lines were stored")
    };
    let listen = ListenConfig { ack_mode, ..ListenConfig::read(context, bind, vec![port], Duration::ZERO)? };
    Ok(tcp_source(listen, Netcat::new(encoding, max_line_length.get()), env))
}

fn build_udp(context: &Context, env: &Environment) -> Result<Source, ConfigError> {
    let UdpSettings { bind, port, address_header } = UdpSettings::read(context)?;
    let decode = move |mut datagram: &[u8], sender: SocketAddr, batch: &mut Batch| {
        let headers: HeaderBuf = address_header.iter().map(|key| (key, format!("/{sender}"))).collect();
        while let Some(line) = LineFormat::default().split(datagram, 0, true) {
            batch.push(EventRef { headers: headers.view(), body: &datagram[..line.text] });
            datagram = &datagram[line.whole..];
        }
    };
    udp_source(context, bind, port, decode, env)
}

/// Each connection splits its lines with a copy.
#[derive(Clone, Copy, Default)]
struct Netcat {
    format: LineFormat,
    max_chars: usize,
    is_past_mark: bool,
    /// How many bytes of the unfinished line are known to hold no line feed.
    scanned: usize,
    is_skipping: bool,
}

impl Protocol for Netcat {
    async fn serve(&self, connection: &mut Connection, puts: &PutPool) -> Result<(), CloseReason> {
        read_stream(connection, puts, *self).await
    }
}

impl Netcat {
    fn new(input: Charset, max_chars: usize) -> Self {
        let format = LineFormat { input, ..LineFormat::default() };
        Self { format, max_chars: max_chars.min(MAX_BODY_BYTES), ..Self::default() }
    }

    /// No character takes more than four bytes.
    fn max_line_bytes(&self) -> usize {
        (4 * (self.max_chars + 1)).min(MAX_BODY_BYTES + 4)
    }
}

impl Splitter for Netcat {
    fn split(&mut self, bytes: &[u8], end: End, limit: usize, batch: &mut Batch) -> Result<usize, String> {
        let (mut used, at_end) = (0, end != End::Open);
        if !self.is_past_mark {
            if !at_end && matches!(bytes, [0xef] | [0xef, 0xbb] | [0xfe | 0xff]) {
                return Ok(0);
            }
            (self.format, used) = self.format.after_mark(bytes);
            self.is_past_mark = true;
        }
        let (Self { format, max_chars, .. }, mut scratch) = (*self, Default::default());
        if self.is_skipping {
            let rest = &bytes[used..];
            let Some(line) = format.split(rest, 0, at_end) else {
                return Ok(bytes.len() - rest.len() % format.unit());
            };
            (used, self.is_skipping) = (used + line.whole, false);
        }
        let too_long = || format!("a line has more than {max_chars} characters (`max-line-length`)");
        while batch.len() < limit {
            let rest = &bytes[used..];
            let body = match format.split(rest, std::mem::take(&mut self.scanned), at_end) {
                Some(line) => match format.body(&rest[..line.text], &mut scratch) {
                    Ok(body) if body.len() > max_chars && count_chars(body) > max_chars => Err(too_long()),
                    Ok(body) => Ok((body, line.whole)),
                    Err(error) => Err(error.to_string()),
                },
                None if rest.len() > self.max_line_bytes() => Err(too_long()),
                None => {
                    self.scanned = rest.len();
                    break;
                }
            };
            match body {
                Ok((body, whole)) => {
                    batch.push(EventRef::new(body));
                    used += whole;
                }
                Err(why) if used == 0 => {
                    self.is_skipping = true;
                    return Err(why);
                }
                Err(_) => break,
            }
        }
        Ok(used)
    }

    fn may_advance(&self, left_over: usize, fresh: &[u8]) -> bool {
        // In UTF-16LE, a zero completes a line feed.
        fresh.contains(&b'\n') || fresh.starts_with(&[0]) || left_over + fresh.len() > self.max_line_bytes()
    }

    fn encode(&self, answer: &str) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.format.input.encode(answer, &mut bytes);
        bytes
    }
}

fn count_chars(text: &[u8]) -> usize {
    text.utf8_chunks().map(|chunk| chunk.valid().chars().count() + chunk.invalid().len()).sum()
}

/// Splits `bytes` into lines, in a character set that the first byte chooses.
#[cfg(feature = "internals")]
pub fn fuzz(bytes: &[u8]) {
    let Some((choice, bytes)) = bytes.split_first() else { return };
    let name = ["UTF-8", "UTF-16", "UTF-16LE", "GBK"][usize::from(choice & 3)];
    let lines = Netcat::new(crate::config::Value::parse(name).unwrap_or_default(), 40);
    crate::net::split_in_steps(lines, bytes, usize::from(choice >> 2) + 1);
}

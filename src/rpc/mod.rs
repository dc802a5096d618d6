//! Flume's Avro and Thrift protocols, and a client for them.
//!
//! ```no_run
//! use logchute::Event;
//! use logchute::rpc::{Address, Client, Options, Protocol};
//!
//! let collectors = [Address::new("collector-1", 4141), Address::new("collector-2", 4141)];
//! let mut client = Client::new(Options::new(Protocol::Avro, collectors))?;
//! client.append(&Event::new("hello").with_header("app", "billing"))?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod avro;
mod client;
mod connection;
mod ids;
mod options;
mod server;
mod thrift;
mod wire;

pub use client::{Client, Error};
pub use options::{Address, Options, Protocol, Strategy};
pub(crate) use options::{AvroSettings, ClientSettings, ThriftSettings, refuse_kerberos};
pub(crate) use server::{AvroServer, ThriftServer};

/// Runs both protocols' decoders of calls and replies over `bytes`, as they are and inflated.
#[cfg(feature = "internals")]
pub(crate) fn fuzz(bytes: &[u8]) {
    use std::io::{Cursor, ErrorKind};
    use std::task::{Context, Poll, Waker};

    use tokio::io::AsyncReadExt;

    let mut inflated = Vec::new();
    if bytes.first() == Some(&0x78) {
        let mut stream = crate::net::Deflating::new(Cursor::new(bytes.to_vec()), None).take(1 << 20);
        let reading = std::pin::pin!(stream.read_to_end(&mut inflated));
        let read = reading.poll(&mut Context::from_waker(Waker::noop())).map_err(|error| error.kind());
        assert!(matches!(read, Poll::Ready(Ok(_) | Err(ErrorKind::InvalidData))));
    }
    for bytes in [bytes, &inflated] {
        let mut batch = crate::Batch::new();
        for has_handshake in [false, true] {
            drop(avro::Call::read(bytes, has_handshake).and_then(|call| call.events(&mut batch)));
        }
        drop(thrift::Call::read(bytes).and_then(|call| call.events(&mut batch)));
        drop((avro::read_handshake_reply(bytes), avro::read_reply(bytes), thrift::read_reply(bytes)));
        assert!(batch.size() <= 10 * bytes.len());
    }
}

//! HTTP/1.1 on a connection.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::pin::pin;
use std::time::Duration;

use hyper::body::Incoming;
use hyper::http::request::Parts;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::sync::Semaphore;
use tokio::task::block_in_place;

use super::server::Handler;
use super::{Connection, Exchange, Hangup, Listen, Server};
use crate::api::{ComponentError, Environment};

pub(crate) const IDLE_TIMEOUT: Duration = Duration::from_secs(60);
/// The most bytes in a request's line and headers: twice Flume's. It also sizes each connection's buffer.
const MAX_HEAD_BYTES: usize = 16 << 10;

/// Answers a connection's requests until it ends.
pub(crate) async fn converse<F>(
    connection: &mut Connection,
    answer: impl Fn(Request<Incoming>) -> F,
) -> Result<(), Hangup>
where
    F: Future<Output = Response<String>>,
{
    let service = service_fn(|request| {
        let response = answer(request);
        async { Ok::<_, Infallible>(response.await) }
    });
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(connection.edge.listen.idle_timeout);
    builder.max_buf_size(MAX_HEAD_BYTES).half_close(true);
    let mut serving = pin!(builder.serve_connection(TokioIo::new(&mut connection.stream), service));
    let served = tokio::select! {
        biased;
        served = &mut serving => served,
        _ = connection.socket.closing() => {
            serving.as_mut().graceful_shutdown();
            tokio::time::timeout(Duration::from_secs(1), serving).await.map_err(|_| Hangup::Closing)?
        }
    };
    match served {
        Err(error) if error.is_parse() => {
            Err(Hangup::Unacceptable(format!("its request is not HTTP/1: {error}")))
        }
        Err(error) => {
            log::debug!("{}: {error}", connection.peer);
            Ok(())
        }
        Ok(()) => Ok(()),
    }
}

/// Starts a small server of pages. `answer` is also told who asks, and may block.
pub(crate) fn serve(
    name: &str,
    host: &str,
    port: u16,
    answer: impl Fn(&Parts, SocketAddr) -> Response<String> + Send + Sync + 'static,
) -> Result<Server, ComponentError> {
    let listen = Listen {
        host: host.to_owned(),
        ports: vec![port],
        tls: None,
        deflate: false,
        filter: super::filter::IpFilter::default(),
        max_connections: 128,
        idle_timeout: Some(IDLE_TIMEOUT),
        max_buffered_bytes: 0,
        overflow_directory: None,
        max_overflow_bytes: 0,
        slow_sender_timeout: IDLE_TIMEOUT,
    };
    Server::start(name, listen, &Environment::new(name), Pages { answer, turns: Semaphore::new(4) })
}

struct Pages<A> {
    answer: A,
    turns: Semaphore,
}

impl<A: Fn(&Parts, SocketAddr) -> Response<String> + Send + Sync + 'static> Handler for Pages<A> {
    fn exchange(&self) -> Exchange {
        Exchange::Requests
    }

    async fn serve(&self, connection: &mut Connection) -> Result<(), Hangup> {
        let peer = connection.peer;
        converse(connection, |request| async move {
            let (head, _) = request.into_parts();
            let _turn = self.turns.acquire().await;
            block_in_place(|| (self.answer)(&head, peer))
        })
        .await
    }
}

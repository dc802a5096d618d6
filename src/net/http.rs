//! HTTP/1.1 on a connection.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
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
use super::{CloseReason, Connection, ListenConfig, Server};
use crate::api::{ComponentError, Environment};
use crate::config::Context;

pub(crate) const IDLE_TIMEOUT: Duration = Duration::from_secs(60);
/// The most bytes in a request's line and headers: twice Flume's. It also sizes each connection's buffer.
const MAX_HEAD_BYTES: usize = 16 << 10;

/// Answers a connection's requests until it ends.
pub(crate) async fn serve_requests<F>(
    connection: &mut Connection,
    answer: impl Fn(Request<Incoming>) -> F,
) -> Result<(), CloseReason>
where
    F: Future<Output = Response<String>>,
{
    let service = service_fn(|request| {
        let response = answer(request);
        async { Ok::<_, Infallible>(response.await) }
    });
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(connection.server.listen.idle_timeout);
    builder.max_buf_size(MAX_HEAD_BYTES).half_close(true);
    let mut serving = pin!(builder.serve_connection(TokioIo::new(&mut connection.stream), service));
    let served = tokio::select! {
        biased;
        served = &mut serving => served,
        _ = connection.socket.closing() => {
            serving.as_mut().graceful_shutdown();
            tokio::time::timeout(Duration::from_secs(1), serving).await.map_err(|_| CloseReason::Closing)?
        }
    };
    match served {
        Err(error) if error.is_parse() => {
            Err(CloseReason::Unacceptable(format!("its request is not HTTP/1: {error}")))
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
    let limits = Context::from_pairs([("max-connections", "128")]);
    let listen = ListenConfig::read(&limits, host.to_owned(), vec![port], IDLE_TIMEOUT)
        .map_err(ComponentError::setup)?;
    let pages = Arc::new((answer, Semaphore::new(4)));
    let handler: Handler = Box::new(move |connection| {
        let (pages, peer) = (Arc::clone(&pages), connection.peer);
        Box::pin(serve_requests(connection, move |request| {
            let (pages, (head, _)) = (Arc::clone(&pages), request.into_parts());
            async move {
                let (answer, turns) = &*pages;
                let _turn = turns.acquire().await;
                block_in_place(|| answer(&head, peer))
            }
        }))
    });
    Server::tcp(name, listen, &Environment::new(name), handler)
}

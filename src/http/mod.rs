//! The blocking HTTP client of the sinks. Every wait and every answer has a limit, and no error holds a secret.
//!
//! It follows no redirect, which would turn a POST into a GET without the events, whose 200 would pass for delivery.

mod endpoint;
mod pause;
mod proxy;
mod transport;

use std::io::Read;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

pub(crate) use endpoint::Endpoint;
use ureq::Agent;
use ureq::http::header::EXPECT;
pub(crate) use ureq::http::{HeaderValue, Request, Response, StatusCode, header};

use crate::api::ComponentError;
use crate::tls::TlsError;

/// For a body this large we ask first, since a refusal while it is being sent may never reach us.
const ASK_FIRST_BYTES: usize = 512 << 10;
const MAX_IDLE_CONNECTIONS: usize = 64;
/// A deadline that is further off could overflow.
const MAX_TIMEOUT: Duration = Duration::from_millis(u32::MAX as u64);

#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    /// For a name lookup, and for a connection with its handshake.
    pub connect_timeout: Duration,
    /// For each write, for the head of the answer, and for its body.
    pub request_timeout: Duration,
    pub max_response_bytes: u64,
}

/// An answer's body. One that is too long or does not arrive whole is an `Err` with its beginning.
pub(crate) type Body = Result<Vec<u8>, Vec<u8>>;

/// A client of one endpoint. Threads may share it: each request under way has a connection of its own, and notes
/// its [progress](crate::api::progress) for the thread that sends it.
pub(crate) struct Client {
    pub endpoint: Arc<Endpoint>,
    agent: Agent,
    max_response_bytes: u64,
    /// False once the server has refused to be asked.
    asks_first: AtomicBool,
}

impl Client {
    /// Reads the TLS stores. It connects when it needs to.
    pub fn new(endpoint: &Arc<Endpoint>, limits: Limits) -> Result<Self, TlsError> {
        let (connect, request) =
            (limits.connect_timeout.min(MAX_TIMEOUT), limits.request_timeout.min(MAX_TIMEOUT));
        let config = Agent::config_builder()
            .max_redirects(0)
            .proxy(None)
            .http_status_as_error(false)
            .max_idle_connections(MAX_IDLE_CONNECTIONS)
            .max_idle_connections_per_host(MAX_IDLE_CONNECTIONS)
            .timeout_resolve(Some(connect))
            .timeout_connect(Some(connect))
            .timeout_recv_response(Some(request))
            .timeout_recv_body(Some(request))
            .user_agent(concat!("logchute/", env!("CARGO_PKG_VERSION")))
            .build();
        let tls = endpoint.tls.as_ref().map(|tls| tls.config()).transpose()?;
        let connector = transport::Connector { tls, write_timeout: request, proxy: endpoint.proxy.clone() };
        let agent = Agent::with_parts(config, connector, proxy::Resolver(endpoint.proxy.clone()));
        let (endpoint, max_response_bytes) = (Arc::clone(endpoint), limits.max_response_bytes);
        Ok(Self { endpoint, agent, max_response_bytes, asks_first: AtomicBool::new(true) })
    }

    /// Sends a request that [`Endpoint::post`] made. Any status is an answer. Having none is an outage, though the
    /// server may have acted on the request.
    pub fn send(&self, request: &Request<&[u8]>) -> Result<Response<Body>, ComponentError> {
        self.endpoint.pause.check()?;
        let asks_first = request.body().len() > ASK_FIRST_BYTES && self.asks_first.load(Ordering::Relaxed);
        let cause = match transport::noting_failed_write(|| self.exchange(request.clone(), asks_first)) {
            (Ok(response), _) if asks_first && response.status() == StatusCode::EXPECTATION_FAILED => {
                self.asks_first.store(false, Ordering::Relaxed);
                return self.send(request);
            }
            (Ok(response), None) => return Ok(response),
            // A request that was not sent whole can be refused, but cannot have succeeded.
            (Ok(response), Some(_)) if !response.status().is_success() => return Ok(response),
            (_, Some(cause)) | (Err(cause), None) => cause,
        };
        let method = request.method().as_str().to_lowercase();
        let cause = self.endpoint.quote(cause.to_string().trim_start_matches("io: ").as_bytes());
        let through = self.endpoint.proxy.as_ref().map(|it| format!(" through {it}")).unwrap_or_default();
        Err(ComponentError::outage(format!("cannot {method} to {}{through}: {cause}", self.endpoint.origin)))
    }

    fn exchange(&self, mut request: Request<&[u8]>, asks_first: bool) -> Result<Response<Body>, ureq::Error> {
        if asks_first {
            request.headers_mut().insert(EXPECT, HeaderValue::from_static("100-continue"));
        }
        Ok(self.agent.run(request)?.map(|body| {
            let mut bytes = Vec::new();
            match body.into_reader().take(self.max_response_bytes + 1).read_to_end(&mut bytes) {
                Ok(len) if len as u64 <= self.max_response_bytes => return Ok(bytes),
                Ok(_) => {}
                Err(error) => {
                    log::debug!("{}: the rest of an answer did not arrive: {error}", self.endpoint.origin)
                }
            }
            Err(bytes)
        }))
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;
    use crate::config::{Context, Secret, Table};

    #[test]
    fn threads_share_a_client_and_a_cut_answer_is_not_taken_for_whole() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let url = Secret(format!("http://{}", listener.local_addr().unwrap()));
        let endpoint =
            Endpoint::read(&Context::new([]), "url", &url, &Table(Default::default())).map(Arc::new).unwrap();
        let limits =
            Limits { connect_timeout: MAX_TIMEOUT, request_timeout: MAX_TIMEOUT, max_response_bytes: 4 };
        let client = Client::new(&endpoint, limits).unwrap();
        let mut bodies = std::thread::scope(|scope| {
            let requests =
                [(); 3].map(|()| scope.spawn(|| client.send(&endpoint.post(b"x")).unwrap().into_body()));
            // None is answered before all have connected.
            let peers = ["4\r\n\r\nfour", "5\r\n\r\nfive!", "4\r\n\r\ncu"]
                .map(|end| (listener.accept().unwrap().0, end));
            for (peer, end) in &peers {
                write!(&*peer, "HTTP/1.1 200 OK\r\nContent-Length: {end}").unwrap();
                peer.shutdown(std::net::Shutdown::Write).unwrap();
            }
            requests.map(|request| request.join().unwrap())
        });
        bodies.sort();
        assert_eq!(bodies, [Ok(b"four".into()), Err(b"cu".into()), Err(b"five!".into())]);
    }
}

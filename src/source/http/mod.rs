//! The `http` source.

mod body;
mod handler;
mod java;
mod json;
mod tidy;

use std::sync::Arc;

use handler::{Handler, Kind, Refusal};
use hyper::body::Incoming;
use hyper::header::{ALLOW, CONNECTION, CONTENT_TYPE, HeaderValue, RETRY_AFTER, WWW_AUTHENTICATE};
use hyper::{Method, Request, Response, StatusCode};
use java::{Ends, JavaHandler};
#[cfg(feature = "internals")]
pub use json::fuzz;
use std::time::Duration;

use crate::api::{ChannelError, Environment, Source, Stalls};
use crate::config::{ConfigError, Context, Millis, SourceType};
use crate::event::Batch;
use crate::net::{
    BearerTokens, Buffer, CloseReason, Connection, ListenConfig, Protocol, PutPool, ServerState, http,
    tcp_keys, tcp_source,
};
use crate::plugin::{Cause, OrJava};
use hyper::http::request::Parts;

/// The types that this module registers.
pub const TYPES: &[SourceType] = &[SourceType {
    name: "http",
    aliases: &["org.apache.flume.source.http.HTTPSource"],
    summary: "Receives events in HTTP requests, as JSON or one in each body, and answers 200 once they have committed.",
    keys: tcp_keys![Settings, Handler, BearerTokens],
    ignored: &[
        ("QueuedThreadPool.*", NO_JETTY),
        ("HttpConfiguration.*", NO_JETTY),
        ("ServerConnector.*", NO_JETTY),
    ],
    build,
}];

/// A Java handler that could not run counts as failing for this long, unless a request passes.
const STALL_LAPSE: Duration = Duration::from_secs(8);
const STALL_SUBJECT: &str = "handler";
const NO_JETTY: &str = "it tunes Jetty, which is not used";

crate::settings! {
    struct Settings {
        /// The address to listen on.
        "bind" bind: String = "0.0.0.0";
        /// The port to listen on.
        "port" port: u16;
        /// Jetty's form of `idle-timeout`, in milliseconds.
        "ServerConnector.idleTimeout" idle_timeout: Option<Millis>;
    }
}

fn build(context: &Context, env: &Environment) -> Result<Source, ConfigError> {
    if let Some(key) = context.keys().find(|key| key.starts_with("SslContextFactory.")) {
        return Err(
            context.error(key, "Jetty's TLS settings cannot be honoured; use `truststore` and `client-auth`")
        );
    }
    let Settings { bind, port, idle_timeout } = Settings::read(context)?;
    let listen =
        ListenConfig::read(context, bind, vec![port], idle_timeout.map_or(http::IDLE_TIMEOUT, |set| set.0))?;
    let (handler, mut plugin) = (Handler::read(context)?, None);
    if let OrJava::Java(class) = &handler.kind {
        OrJava::<Kind>::find(context, "handler", class)?;
        plugin = Some(JavaHandler::read(context, class, listen.tls.is_some())?);
    }
    let tokens = BearerTokens::read(context, &listen)?;
    Ok(tcp_source(listen, Http { tokens, handler, plugin, stalls: env.stalls.clone() }, env))
}

struct Http {
    tokens: Option<BearerTokens>,
    handler: Handler,
    plugin: Option<JavaHandler>,
    stalls: Stalls,
}

impl Protocol for Http {
    async fn serve(&self, connection: &mut Connection, puts: &PutPool) -> Result<(), CloseReason> {
        let (server, peer) = (&Arc::clone(&connection.server), connection.peer);
        let ends = Ends { peer, local: connection.local };
        let blank = &connection.input.another();
        let answer = |request| async move {
            let Err(refusal) = self.accept(request, ends, blank.another(), server, puts).await else {
                return Response::default();
            };
            let what = format!("answered {}: {}", refusal.0, refusal.1);
            if refusal.0.is_client_error() {
                server.report_fault(peer, what)
            } else {
                server.warn(peer, what)
            }
            respond(refusal)
        };
        http::serve_requests(connection, answer).await
    }
}

impl Http {
    async fn accept(
        &self,
        request: Request<Incoming>,
        ends: Ends,
        mut body: Buffer,
        server: &ServerState,
        puts: &PutPool,
    ) -> Result<(), Refusal> {
        let (head, incoming) = request.into_parts();
        if self.tokens.as_ref().is_some_and(|tokens| !tokens.admit(&head.headers)) {
            return Err(Refusal(
                StatusCode::UNAUTHORIZED,
                "send the source's token as `Authorization: Bearer TOKEN`".into(),
            ));
        }
        if ![Method::POST, Method::GET].contains(&head.method) {
            return Err(Refusal(StatusCode::METHOD_NOT_ALLOWED, "send events with POST".into()));
        }
        // A plugin gets the body as it was sent, and sees to its coding itself.
        let is_gzip = self.plugin.is_none() && body::is_gzip(&head)?;
        body::read(is_gzip, incoming, self.handler.max_bytes(), &mut body).await?;
        let put = puts
            .put(body.bytes().len(), |batch| self.events(&head, ends, body.bytes(), server, batch))
            .await?;
        server.count("AppendBatchReceivedCount");
        put.map_err(|error| match error {
            ChannelError::TooLarge(limit) => limit.into(),
            // The details name this host's directories, which are none of the sender's business.
            ChannelError::Full(_) => {
                Refusal(StatusCode::SERVICE_UNAVAILABLE, "the channel is full; try again".into())
            }
            _ => Refusal(StatusCode::SERVICE_UNAVAILABLE, "the channel is unavailable; try again".into()),
        })?;
        server.count("AppendBatchAcceptedCount");
        Ok(())
    }

    fn events(
        &self,
        head: &Parts,
        ends: Ends,
        body: &[u8],
        server: &ServerState,
        batch: &mut Batch,
    ) -> Result<(), Refusal> {
        let Some(plugin) = &self.plugin else { return self.handler.events(head, body, batch) };
        let outcome = plugin.events(head, ends, body, batch);
        match &outcome {
            Ok(()) => _ = self.stalls.clear(STALL_SUBJECT),
            Err(failure) if failure.cause == Cause::BadRequest => {}
            Err(failure) if matches!(failure.cause, Cause::Threw | Cause::Io) => {
                server.report_fault(ends.peer, &failure.discreet)
            }
            Err(failure) => {
                server.warn(ends.peer, &failure.discreet);
                self.stalls.report_for(
                    STALL_LAPSE,
                    STALL_SUBJECT,
                    format!("its handler cannot run: {}", failure.discreet),
                );
            }
        }
        outcome.map_err(|failure| Refusal::from(&failure))
    }
}

impl From<CloseReason> for Refusal {
    fn from(reason: CloseReason) -> Self {
        let late = matches!(reason, CloseReason::Idle(_) | CloseReason::Slow(_));
        Self(
            if late { StatusCode::REQUEST_TIMEOUT } else { StatusCode::SERVICE_UNAVAILABLE },
            reason.to_string(),
        )
    }
}

fn respond(Refusal(status, why): Refusal) -> Response<String> {
    let mut response = Response::new(why + "\n");
    *response.status_mut() = status;
    let extra = match status {
        StatusCode::SERVICE_UNAVAILABLE => Some((RETRY_AFTER, "1")),
        StatusCode::UNAUTHORIZED => Some((WWW_AUTHENTICATE, "Bearer")),
        StatusCode::METHOD_NOT_ALLOWED => Some((ALLOW, "POST, GET")),
        StatusCode::REQUEST_TIMEOUT | StatusCode::PAYLOAD_TOO_LARGE => Some((CONNECTION, "close")),
        _ => None,
    };
    for (name, value) in extra.into_iter().chain([(CONTENT_TYPE, "text/plain; charset=utf-8")]) {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

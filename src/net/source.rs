//! The sources that listen.

use std::sync::Arc;

use super::datagram::{self, Decode};
use super::exposure::describe_senders;
use super::server::Handler;
use super::{CloseReason, Connection, ListenConfig, PutPool, Server};
use crate::api::{ComponentError, Environment, EventDrivenSource, Guarantee, Intake, Source};

/// The keys of a TCP source: those of its own settings, then those that [`ListenConfig::read`] reads.
macro_rules! tcp_keys {
    ($($own:ty),+) => {
        &[
            $(<$own>::KEYS,)+
            $crate::net::LimitSettings::KEYS,
            $crate::net::FilterSettings::KEYS,
            $crate::tls::ServerSettings::KEYS,
            $crate::tls::SharedSettings::KEYS,
        ]
    };
}
pub(crate) use tcp_keys;

/// How one kind of source talks to its senders.
pub(crate) trait Protocol: Send + Sync + 'static {
    /// Serves a connection to its end.
    fn serve(
        &self,
        connection: &mut Connection,
        puts: &PutPool,
    ) -> impl Future<Output = Result<(), CloseReason>> + Send;
}

pub(crate) fn tcp_source(listen: ListenConfig, protocol: impl Protocol, env: &Environment) -> Source {
    let protocol = Arc::new(protocol);
    let handler = move |puts| -> Handler {
        let (puts, protocol) = (Arc::new(puts), Arc::clone(&protocol));
        Box::new(move |connection| {
            let (puts, protocol) = (Arc::clone(&puts), Arc::clone(&protocol));
            Box::pin(async move { protocol.serve(connection, &puts).await })
        })
    };
    listening_source(listen, Transport::Tcp(Box::new(handler)), env)
}

pub(super) fn listening_source(listen: ListenConfig, transport: Transport, env: &Environment) -> Source {
    Source::EventDriven(Box::new(ListeningSource { listen, transport, env: env.clone(), server: None }))
}

pub(super) enum Transport {
    Tcp(Box<dyn Fn(PutPool) -> Handler + Send>),
    Udp(Decode),
}

struct ListeningSource {
    listen: ListenConfig,
    transport: Transport,
    env: Environment,
    server: Option<Server>,
}

impl EventDrivenSource for ListeningSource {
    fn start(&mut self, intake: Arc<dyn Intake>) -> Result<(), ComponentError> {
        self.server = None;
        let (name, listen) = (format!("source {}", self.env.name), self.listen.clone());
        self.server = Some(match &self.transport {
            Transport::Tcp(handler) => {
                Server::tcp(&name, listen, &self.env, handler(PutPool::new(intake, self.listen.batch_size)))?
            }
            Transport::Udp(decode) => datagram::serve(&name, listen, &self.env, Arc::clone(decode), intake)?,
        });
        Ok(())
    }

    fn check(&mut self) -> Result<(), ComponentError> {
        match &self.server {
            Some(server) if !server.is_serving() => Err(ComponentError::outage("its server has ended")),
            _ => Ok(()),
        }
    }

    fn stop(&mut self) -> Result<(), ComponentError> {
        self.server = None;
        Ok(())
    }

    fn guarantee(&self) -> Guarantee {
        if self.listen.takes_ids {
            let why = "a sender that misses the answer repeats events, unless it is logchute after 0.1.0 with a file channel";
            return Guarantee::ExactlyOnceWithLogchute(why);
        }
        self.listen.ack_mode.guarantee()
    }

    fn batch_size(&self) -> Option<usize> {
        self.listen.batch_size
    }

    fn outlasts_reloads(&self) -> bool {
        true
    }

    fn refresh(&mut self) -> Result<(), ComponentError> {
        self.server.iter().try_for_each(Server::renew_certificates)
    }

    fn audience(&self) -> Option<String> {
        Some(describe_senders(&self.listen))
    }
}

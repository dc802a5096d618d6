//! A source made of a server and a protocol.

use std::sync::Arc;

use super::exposure::describe_senders;
use super::server::Handler;
use super::{AckMode, CloseReason, Connection, ListenConfig, PutPool, Server};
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
    fn ack_mode(&self) -> AckMode {
        AckMode::Requests
    }

    /// Serves a connection to its end.
    fn serve(
        &self,
        connection: &mut Connection,
        puts: &PutPool,
    ) -> impl Future<Output = Result<(), CloseReason>> + Send;

    fn guarantee(&self) -> Guarantee {
        Guarantee::AtLeastOnce("a sender that misses the answer sends again")
    }

    /// The batch size that the user set.
    fn batch_size(&self) -> Option<usize> {
        None
    }
}

pub(crate) struct TcpSource<P> {
    listen: ListenConfig,
    protocol: Arc<P>,
    env: Environment,
    server: Option<Server>,
}

impl<P: Protocol> TcpSource<P> {
    pub fn source(listen: ListenConfig, protocol: P, env: &Environment) -> Source {
        let (protocol, env) = (Arc::new(protocol), env.clone());
        Source::EventDriven(Box::new(Self { listen, protocol, env, server: None }))
    }
}

impl<P: Protocol> EventDrivenSource for TcpSource<P> {
    fn start(&mut self, intake: Arc<dyn Intake>) -> Result<(), ComponentError> {
        self.server = None;
        let (protocol, name) = (Arc::clone(&self.protocol), format!("source {}", self.env.name));
        let puts = Arc::new(PutPool::new(intake, protocol.batch_size()));
        let handler: Handler = Box::new(move |connection| {
            let (puts, protocol) = (Arc::clone(&puts), Arc::clone(&protocol));
            Box::pin(async move { protocol.serve(connection, &puts).await })
        });
        let ack_mode = self.protocol.ack_mode();
        self.server = Some(Server::start(&name, self.listen.clone(), &self.env, ack_mode, handler)?);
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
        self.protocol.guarantee()
    }

    fn batch_size(&self) -> Option<usize> {
        self.protocol.batch_size()
    }

    fn outlasts_reloads(&self) -> bool {
        true
    }

    fn refresh(&mut self) -> Result<(), ComponentError> {
        self.server.iter().try_for_each(Server::renew_certificates)
    }

    fn audience(&self) -> Option<String> {
        let ListenConfig { host, ports, filter, tls, .. } = &self.listen;
        Some(describe_senders(host, ports, filter, tls.as_ref()))
    }
}

//! The sources that listen.

use std::sync::Arc;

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
    let (protocol, env) = (Arc::new(protocol), env.clone());
    Source::EventDriven(Box::new(ListeningSource {
        audience: describe_senders(&listen.host, &listen.ports, &listen.filter, listen.tls.as_ref()),
        guarantee: listen.ack_mode.guarantee(),
        batch_size: listen.batch_size,
        server: None,
        start: move |intake| {
            let (puts, protocol) = (Arc::new(PutPool::new(intake, listen.batch_size)), Arc::clone(&protocol));
            let handler: Handler = Box::new(move |connection| {
                let (puts, protocol) = (Arc::clone(&puts), Arc::clone(&protocol));
                Box::pin(async move { protocol.serve(connection, &puts).await })
            });
            Server::tcp(&format!("source {}", env.name), listen.clone(), &env, handler)
        },
    }))
}

/// A source that has a server while it runs.
pub(super) struct ListeningSource<F> {
    pub start: F,
    pub server: Option<Server>,
    pub guarantee: Guarantee,
    pub batch_size: Option<usize>,
    pub audience: String,
}

impl<F: Fn(Arc<dyn Intake>) -> Result<Server, ComponentError> + Send> EventDrivenSource
    for ListeningSource<F>
{
    fn start(&mut self, intake: Arc<dyn Intake>) -> Result<(), ComponentError> {
        self.server = None;
        self.server = Some((self.start)(intake)?);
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
        self.guarantee.clone()
    }

    fn batch_size(&self) -> Option<usize> {
        self.batch_size
    }

    fn outlasts_reloads(&self) -> bool {
        true
    }

    fn refresh(&mut self) -> Result<(), ComponentError> {
        self.server.iter().try_for_each(Server::renew_certificates)
    }

    fn audience(&self) -> Option<String> {
        Some(self.audience.clone())
    }
}

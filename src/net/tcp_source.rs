//! A source made of a server and a protocol.

use std::sync::Arc;

use super::audience::audience;
use super::server::Handler;
use super::{Connection, Exchange, Hangup, Inlet, Listen, Server};
use crate::api::{ComponentError, Environment, EventDrivenSource, Guarantee, Intake, Source};

/// How one kind of source talks to its senders.
pub(crate) trait Protocol: Send + Sync + 'static {
    fn exchange(&self) -> Exchange {
        Exchange::Requests
    }

    /// Serves a connection to its end.
    fn serve(
        &self,
        connection: &mut Connection,
        inlet: &Inlet,
    ) -> impl Future<Output = Result<(), Hangup>> + Send;

    fn guarantee(&self) -> Guarantee {
        Guarantee::AtLeastOnce("a sender that misses the answer sends again")
    }

    /// The batch size that the user set.
    fn batch_size(&self) -> Option<usize> {
        None
    }
}

pub(crate) struct TcpSource<P> {
    listen: Listen,
    protocol: Arc<P>,
    env: Environment,
    server: Option<Server>,
}

impl<P: Protocol> TcpSource<P> {
    pub fn source(listen: Listen, protocol: P, env: &Environment) -> Source {
        Source::EventDriven(Box::new(Self {
            listen,
            protocol: Arc::new(protocol),
            env: env.clone(),
            server: None,
        }))
    }
}

struct Serving<P>(Arc<P>, Inlet);

impl<P: Protocol> Handler for Serving<P> {
    fn exchange(&self) -> Exchange {
        self.0.exchange()
    }

    fn serve(&self, connection: &mut Connection) -> impl Future<Output = Result<(), Hangup>> + Send {
        self.0.serve(connection, &self.1)
    }
}

impl<P: Protocol> EventDrivenSource for TcpSource<P> {
    fn start(&mut self, intake: Arc<dyn Intake>) -> Result<(), ComponentError> {
        self.server = None;
        let serving = Serving(Arc::clone(&self.protocol), Inlet::new(intake, self.protocol.batch_size()));
        let name = format!("source {}", self.env.name);
        self.server = Some(Server::start(&name, self.listen.clone(), &self.env, serving)?);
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
        let Listen { host, ports, filter, tls, .. } = &self.listen;
        Some(audience(host, ports, filter, tls.as_ref()))
    }
}

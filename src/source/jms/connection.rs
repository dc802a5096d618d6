//! A connection with one receiving link, behind blocking calls.

use std::fmt::{Debug, Display};
use std::sync::Arc;
use std::time::Duration;

use fe2o3_amqp::connection::ConnectionHandle;
use fe2o3_amqp::link::RecvError;
use fe2o3_amqp::link::delivery::DeliveryInfo;
use fe2o3_amqp::link::receiver::CreditMode;
use fe2o3_amqp::sasl_profile::SaslProfile;
use fe2o3_amqp::session::SessionHandle;
use fe2o3_amqp::types::definitions::SenderSettleMode;
use fe2o3_amqp::types::messaging::{
    DistributionMode, Outcome, Released, Source, TerminusDurability, TerminusExpiryPolicy,
};
use fe2o3_amqp::types::primitives::{Symbol, Value};
use fe2o3_amqp::{Connection, Receiver, Session};
use serde_amqp::described::Described;
use serde_amqp::descriptor::Descriptor;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::brokers::Broker;
use super::convert::Message;
use super::open_frame::{Recording, topic_prefix};
use super::{Kind, Settings};
use crate::api::ComponentError;
use crate::runtime::Runtime;
use crate::tls;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);
/// A broker that is silent for this long counts as gone.
const IDLE_MILLIS: u32 = 60_000;
const NO_LOCAL_FILTER: u64 = 0x0000_468C_0000_0003;
const SELECTOR_FILTER: u64 = 0x0000_468C_0000_0004;

/// What acknowledges a message, and the message or why it cannot be decoded.
type Received = (DeliveryInfo, Result<Message, String>);

pub(super) struct BrokerConnection {
    /// Dropped first, and the socket with it: a receiver that is dropped while connected closes its
    /// link, and that would delete a durable subscription.
    driver: Driver,
    receiver: Receiver,
    _session: SessionHandle<()>,
    connection: ConnectionHandle<()>,
    /// How many messages the broker may send ahead of their acknowledgements.
    pub credit: usize,
}

/// The thread that serves the socket, also while a put waits.
struct Driver {
    runtime: Runtime,
    broker: String,
}

impl Driver {
    fn error(&self, action: &str, cause: impl Display) -> ComponentError {
        ComponentError::outage(format!("cannot {action} the broker at {}: {cause}", self.broker))
    }

    fn call<T: Send, E: Display + Send>(
        &self,
        action: &str,
        call: impl Future<Output = Result<T, E>> + Send,
    ) -> Result<T, ComponentError> {
        self.runtime
            .wait(REQUEST_TIMEOUT, call)
            .map_err(|_| self.error(action, "it did not answer"))?
            .map_err(|cause| self.error(action, cause))
    }
}

impl BrokerConnection {
    pub fn open(
        broker: &Broker,
        settings: &Settings,
        tls: Option<&tls::Client>,
        batch_size: usize,
    ) -> Result<Self, ComponentError> {
        let mut runtime = Runtime::with_threads("jms", 1, 1).map_err(ComponentError::outage)?;
        // The socket's task must have ended by the time that the receiver is dropped.
        runtime.drop_timeout = Duration::from_secs(60);
        let driver = Driver { runtime, broker: broker.to_string() };
        let socket = driver.call("reach", async {
            let socket = TcpStream::connect((broker.host.as_str(), broker.port)).await?;
            socket.set_nodelay(true).map(|()| socket)
        })?;
        let (mut connection, prefix) = match tls {
            None => log_in(&driver, socket, broker, settings)?,
            Some(tls) => {
                let connector = TlsConnector::from(tls.config()?);
                let secured = driver
                    .call("speak TLS with", connector.connect(tls::server_name(&broker.host)?, socket))?;
                log_in(&driver, secured, broker, settings)?
            }
        };
        let mut session = driver.call("begin a session with", Session::begin(&mut connection))?;
        let name = settings.subscription.clone().filter(|_| settings.durable).unwrap_or_else(unique_name);
        let credit = batch_size.clamp(100, 10_000) * 2;
        let receiver = Receiver::builder()
            .name(name)
            .source(source(settings, &prefix))
            .sender_settle_mode(SenderSettleMode::Unsettled)
            .auto_accept(false)
            .credit_mode(CreditMode::Auto(credit as u32));
        let receiver = driver.call("subscribe at", receiver.attach(&mut session))?;
        log::info!("reading {} at {broker}", settings.destination);
        Ok(Self { driver, receiver, _session: session, connection, credit })
    }

    /// The next message, if it comes within `wait`.
    pub fn receive(&mut self, wait: Duration) -> Result<Option<Received>, ComponentError> {
        match self.driver.runtime.wait(wait, self.receiver.recv()) {
            Err(_elapsed) => Ok(None),
            Ok(Ok(delivery)) => Ok(Some((DeliveryInfo::from(&delivery), Ok(delivery.into_message())))),
            Ok(Err(RecvError::MessageDecode(error))) => Ok(Some((error.info, Err(error.source.to_string())))),
            Ok(Err(error)) => Err(self.driver.error("read from", error)),
        }
    }

    pub fn accept(&self, deliveries: Vec<DeliveryInfo>) -> Result<(), ComponentError> {
        self.driver.call("acknowledge to", self.receiver.accept_all(deliveries))
    }

    pub fn reject(&self, delivery: DeliveryInfo) -> Result<(), ComponentError> {
        self.driver.call("return a message to", self.receiver.reject(delivery, None))
    }

    /// Leaves once the broker has every acknowledgement. A durable subscription stays.
    pub fn close(mut self) -> Result<(), ComponentError> {
        let detach = async { self.receiver.detach().await.map_err(|(_, error)| error) };
        self.driver.call("detach from", detach)?;
        self.driver.call("take leave of", self.connection.close())
    }
}

/// Opens the connection, and returns the broker's prefix for topics too.
fn log_in(
    driver: &Driver,
    stream: impl AsyncRead + AsyncWrite + Debug + Send + Unpin + 'static,
    broker: &Broker,
    settings: &Settings,
) -> Result<(ConnectionHandle<()>, String), ComponentError> {
    let password = settings.password().map_err(ComponentError::setup)?.0;
    let login = settings.user.clone().map(|username| SaslProfile::Plain { username, password });
    let recorded = Arc::default();
    let builder = Connection::builder()
        .container_id(settings.client_id.clone().unwrap_or_else(unique_name))
        .hostname(broker.host.as_str())
        .idle_time_out(IDLE_MILLIS)
        .sasl_profile(login.unwrap_or(SaslProfile::Anonymous));
    let (stream, output) = tokio::io::split(stream);
    let stream = tokio::io::join(Recording { stream, recorded: Arc::clone(&recorded) }, output);
    let connection = driver.call("log in to", builder.open_with_stream(stream))?;
    Ok((connection, topic_prefix(&recorded.lock()).unwrap_or_default()))
}

fn unique_name() -> String {
    format!("logchute-{:016x}", fastrand::u64(..))
}

/// The terminus that a JMS client would ask for.
fn source(settings: &Settings, topic_prefix: &str) -> Source {
    let (prefix, capability) = match settings.kind {
        Kind::Queue => ("", "queue"),
        Kind::Topic => (topic_prefix, "topic"),
    };
    let name = &settings.destination;
    let mut source = Source::builder()
        .address(format!("{prefix}{}", name.strip_prefix(prefix).unwrap_or(name)))
        .capabilities(vec![Symbol::from(capability)])
        .expiry_policy(TerminusExpiryPolicy::LinkDetach)
        // A crash of ours is not the message's fault, and should not count towards its dead-lettering.
        .default_outcome(Outcome::Released(Released {}));
    let filter = |code, value| Described { descriptor: Descriptor::Code(code), value };
    if settings.durable {
        source = source
            // Flume subscribes with this, and a broker empties a subscription whose filters change.
            .add_to_filter("no-local", filter(NO_LOCAL_FILTER, Value::List(Vec::new())))
            .durable(TerminusDurability::UnsettledState)
            .expiry_policy(TerminusExpiryPolicy::Never)
            .distribution_mode(DistributionMode::Copy);
    }
    if let Some(selector) = &settings.selector {
        source = source.add_to_filter("jms-selector", filter(SELECTOR_FILTER, Value::from(&**selector)));
    }
    source.build()
}

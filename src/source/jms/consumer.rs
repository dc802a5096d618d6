//! Messages on their way from one connection into the intake, and their acknowledgements on the way back.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use fe2o3_amqp::link::delivery::DeliveryInfo;

use super::connection::BrokerConnection;
use super::{JmsSource, Settings, convert};
use crate::api::{ChannelError, ComponentError, Counters, Fate, Intake, Receipt};
use crate::event::Batch;

const BATCH_BYTES: usize = 4 << 20;
/// How long a poll waits for a message, and how long while acknowledgements are waiting too.
const QUIET_WAIT: Duration = Duration::from_millis(200);
const BUSY_WAIT: Duration = Duration::from_millis(5);

pub(super) struct Consumer {
    connection: BrokerConnection,
    settings: Arc<Settings>,
    counters: Counters,
    batch_limit: usize,
    /// Received, and not yet put.
    held: Batch,
    held_deliveries: Vec<DeliveryInfo>,
    not_yet_safe: VecDeque<(Receipt, Vec<DeliveryInfo>)>,
}

impl Consumer {
    pub fn new(source: &JmsSource, connection: BrokerConnection, batch_limit: usize) -> Self {
        let (settings, counters) = (Arc::clone(&source.settings), source.counters.clone());
        let (held, held_deliveries, not_yet_safe) = Default::default();
        Self { connection, settings, counters, batch_limit, held, held_deliveries, not_yet_safe }
    }

    /// Acknowledges what is safe, and puts one batch.
    pub fn step(&mut self, intake: &dyn Intake) -> Result<(), ComponentError> {
        self.acknowledge_safe(intake)?;
        if self.held.is_empty() {
            self.receive(if self.not_yet_safe.is_empty() { QUIET_WAIT } else { BUSY_WAIT })?;
        }
        self.put_held(intake)
    }

    /// Puts what has been fetched, where the broker will not send it again, and counts what cannot be put.
    pub fn put_last_messages(&mut self, intake: &dyn Intake) {
        let (mut refusal, mut lost) = (None, 0);
        // The broker has sent no more than its credit, which is not renewed meanwhile.
        let mut credit = self.connection.credit;
        loop {
            if refusal.is_none() {
                refusal = self.put_held(intake).err();
            }
            lost += self.release(self.held.len()).len() as u64;
            // A connection that has failed yields what it had fetched, and then only its error, which `close` reports.
            if credit > 0
                && let Err(error) = self.receive(BUSY_WAIT)
            {
                log::debug!("no more is fetched of {}: {error}", self.settings.destination);
            }
            if self.held.is_empty() {
                break;
            }
            credit = credit.saturating_sub(self.held.len());
        }
        if let Some(cause) = refusal.filter(|_| lost > 0) {
            self.counters.fate(Fate::Lost, "stopped").add(lost);
            let destination = &self.settings.destination;
            log::error!("lost {lost} messages of {destination}, whose subscription is not durable: {cause}");
        }
    }

    pub fn close(mut self, intake: &dyn Intake) -> Result<(), ComponentError> {
        self.acknowledge_safe(intake)?;
        self.connection.close()
    }

    fn receive(&mut self, mut wait: Duration) -> Result<(), ComponentError> {
        for _ in 0..self.batch_limit {
            let Some((delivery, message)) = self.connection.receive(std::mem::take(&mut wait))? else {
                break;
            };
            match message.and_then(|message| convert::to_event(message, self.settings.charset)) {
                Ok(event) => {
                    self.held.push(&event);
                    self.held_deliveries.push(delivery);
                }
                Err(cause) => self.reject(delivery, "unreadable", &cause)?,
            }
            if self.held.size() >= BATCH_BYTES {
                break;
            }
        }
        Ok(())
    }

    /// Puts the held events, in smaller parts if the channel wants that. What it refuses for now stays held.
    fn put_held(&mut self, intake: &dyn Intake) -> Result<(), ComponentError> {
        let mut count = self.held.len();
        while !self.held.is_empty() {
            count = count.min(self.held.len());
            let part = (count < self.held.len()).then(|| self.held.iter().take(count).collect());
            match intake.put(part.as_ref().unwrap_or(&self.held), &[]) {
                Ok(receipt) => {
                    let deliveries = self.release(count);
                    self.not_yet_safe.push_back((receipt, deliveries));
                }
                Err(ChannelError::TooLarge(_)) if count > 1 => count /= 2,
                Err(ChannelError::TooLarge(limit)) => {
                    for delivery in self.release(1) {
                        self.reject(delivery, "too_large", &limit.to_string())?;
                    }
                    count = self.held.len();
                }
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    /// Lets go of the first `count` held events.
    fn release(&mut self, count: usize) -> Vec<DeliveryInfo> {
        if count == self.held.len() {
            self.held.clear();
        } else {
            self.held = self.held.iter().skip(count).collect();
        }
        self.held_deliveries.drain(..count).collect()
    }

    fn reject(&self, delivery: DeliveryInfo, label: &'static str, cause: &str) -> Result<(), ComponentError> {
        let destination = &self.settings.destination;
        log::error!("leaving a message of {destination} to the broker's dead letters: {cause}");
        self.counters.fate(Fate::Refused, label).add(1);
        self.connection.reject(delivery)
    }

    fn acknowledge_safe(&mut self, intake: &dyn Intake) -> Result<(), ComponentError> {
        while let Some((receipt, deliveries)) = self.not_yet_safe.front_mut()
            && intake.is_safe(receipt)?
        {
            self.connection.accept(std::mem::take(deliveries))?;
            self.not_yet_safe.pop_front();
        }
        Ok(())
    }
}

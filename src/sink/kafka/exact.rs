//! Exactly once: a batch is one of Kafka's transactions.
//!
//! Just before it commits, the channel is told its events and its receipt. So whatever fails, the next start can ask Kafka
//! for the receipt, and leave out the events if it is there. Their take's commit clears that record.

use std::collections::BTreeSet;

use base64::Engine;
use ring::digest;

use super::ledger::Ledger;
use crate::api::{ComponentError, CursorStore, Delivery, EventId};
use crate::event::Batch;
use crate::kafka::{Client, Failure, Layout, Receipt, Route, Transactor};

pub(super) struct Exact {
    prefix: String,
    /// A start draws a new id, so that clones of a channel part. Through an outage, one that has not committed is kept.
    unused_id: Option<String>,
    session: Option<(Transactor, Ledger)>,
    /// The events of the batch's earlier takes, which commit together with its last.
    earlier: Vec<EventId>,
}

impl Exact {
    pub fn new(prefix: String) -> Self {
        Self { prefix, unused_id: None, session: None, earlier: Vec::new() }
    }

    pub fn start(
        &mut self,
        client: &Client,
        layout: Layout,
        cursors: &dyn CursorStore,
    ) -> Result<(), ComponentError> {
        let mut ledger = Ledger::load(cursors)?;
        let receipt = ledger.pending.as_ref().map(|(_, receipt)| receipt);
        if !ledger.transactional_id.is_empty() && Transactor::end(client, &ledger.transactional_id, receipt)?
        {
            ledger.confirm();
        }
        let id = self
            .unused_id
            .get_or_insert_with(|| format!("{}-{}", self.prefix, uuid::Uuid::new_v4().simple()));
        let transactor = Transactor::new(client, layout, id)?;
        (ledger.transactional_id, ledger.pending) = (id.clone(), None);
        cursors.store(&[ledger.to_cursor()])?;
        self.session = Some((transactor, ledger));
        Ok(())
    }

    pub fn write(
        &mut self,
        batch: &Batch,
        mut routes: Vec<Route<'_>>,
        delivery: &mut Delivery<'_>,
    ) -> Result<(), ComponentError> {
        let (transactor, ledger) =
            self.session.as_mut().ok_or_else(|| ComponentError::outage("it is not started"))?;
        let mut leaving = std::mem::take(&mut self.earlier);
        // A channel gives ids to all of its events, or to none.
        let ids = Vec::from_iter((0..batch.len()).map_while(|index| delivery.ids.get(index)));
        let is_due = |index: usize| !ids.get(index).is_some_and(|id| ledger.has_delivered(*id));
        delivery.rejected.retain(|(index, _)| is_due(*index));
        routes.retain(|route| is_due(route.index));
        delivery.skipped = batch.len() - routes.len() - delivery.rejected.len();
        while !routes.is_empty() {
            let receipt = receipt(batch, &ids, &routes);
            let announce = || {
                let pending = routes.iter().filter_map(|route| ids.get(route.index).copied());
                ledger.pending = Some((pending.collect(), receipt.clone()));
                delivery.store.store(&[ledger.to_cursor()])
            };
            match transactor.publish(batch, &routes, &receipt, announce) {
                Ok(()) => {
                    self.unused_id = None;
                    break;
                }
                Err(Failure::Rejected(rejected)) => {
                    let indexes = BTreeSet::from_iter(rejected.iter().map(|(index, _)| *index));
                    routes.retain(|route| !indexes.contains(&route.index));
                    delivery.rejected.extend(rejected);
                }
                Err(Failure::Other(error)) => return Err(error),
            }
        }
        leaving.extend(ids);
        if delivery.more_follows {
            ledger.confirm();
            self.earlier = leaving;
        } else {
            ledger.forget(&leaving);
            delivery.cursors.push(ledger.to_cursor());
        }
        Ok(())
    }

    /// Notes that no transaction is open.
    pub fn stop(&mut self, cursors: &dyn CursorStore) -> Result<(), ComponentError> {
        let Some((_, mut ledger)) = self.session.take() else { return Ok(()) };
        ledger.transactional_id.clear();
        Ok(cursors.store(&[ledger.to_cursor()])?)
    }

    pub fn abort(&mut self) {
        self.session = None;
        self.earlier.clear();
    }
}

/// It covers what the events hold, since a machine that is cloned while it runs gives their ids to others.
fn receipt(batch: &Batch, ids: &[EventId], routes: &[Route<'_>]) -> Receipt {
    let mut hasher = digest::Context::new(&digest::SHA256);
    for (id, event) in routes.iter().filter_map(|route| ids.get(route.index).zip(batch.get(route.index))) {
        let headers = event.headers.encoded();
        let numbers = [id.incarnation, id.sequence, headers.len() as u64, event.body.len() as u64];
        [numbers.map(u64::to_le_bytes).as_flattened(), headers, event.body]
            .iter()
            .for_each(|it| hasher.update(it));
    }
    // The configured topic is the likeliest to have the right that this needs.
    let topic = &routes.iter().find(|route| !route.own_topic).unwrap_or(&routes[0]).topic;
    let text = format!("logchute:{}", base64::prelude::BASE64_STANDARD_NO_PAD.encode(hasher.finish()));
    Receipt { topic: topic.to_string(), text }
}

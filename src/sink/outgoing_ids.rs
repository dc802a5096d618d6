//! The ids that a sink sends to another agent, which leaves out the events whose ids it knows.
//!
//! A process that is copied with its memory, as when a virtual machine is cloned or set back to a snapshot, gives the
//! same ids to other events. The receiver says which ids it knew, so the copy notices that, and does without them.

use std::collections::BTreeSet;

use crate::api::{ChannelError, ComponentError, CursorStore, CursorUpdate, Delivery, Environment, EventId};
use crate::event::Batch;

/// With an incarnation's id in hex, the key of an empty cursor which says that another process has it too.
const SHARED_KEY: &str = "shared-incarnation:";

pub(crate) struct OutgoingIds {
    sink: String,
    shared: BTreeSet<u64>,
    /// The last id of which the receiver has had the same event as this channel.
    confirmed: Option<EventId>,
}

impl OutgoingIds {
    pub fn new(environment: &Environment) -> Self {
        Self { sink: environment.name.clone(), shared: BTreeSet::new(), confirmed: None }
    }

    pub fn load(&mut self, cursors: &dyn CursorStore) -> Result<(), ChannelError> {
        let incarnation = |key: &str| u64::from_str_radix(key.strip_prefix(SHARED_KEY)?, 16).ok();
        self.shared.extend(cursors.load()?.iter().filter_map(|cursor| incarnation(&cursor.key)));
        Ok(())
    }

    /// Has `send` deliver a batch with its ids, and add those that the receiver says it knew to the last argument.
    pub fn send(
        &mut self,
        batch: &Batch,
        delivery: &mut Delivery<'_>,
        mut send: impl FnMut(
            &Batch,
            &mut Delivery<'_>,
            &[Option<EventId>],
            &mut Vec<EventId>,
        ) -> Result<(), ComponentError>,
    ) -> Result<(), ComponentError> {
        loop {
            let is_own = |id: &EventId| !self.shared.contains(&id.incarnation);
            let ids =
                Vec::from_iter((0..batch.len()).map(|index| delivery.ids.to_forward(index).filter(is_own)));
            let mut known = Vec::new();
            let outcome = send(batch, delivery, &ids, &mut known);
            let mut foreign = None;
            while let Some(id) = known.pop() {
                if is_own(&id) && !delivery.ids.another_take_may_have_had(id) {
                    foreign = Some(id);
                    break;
                }
                // The receiver can compare only the event with its highest id, so one that is still queued goes ahead.
                let is_in_doubt = is_own(&id) && self.confirmed != Some(id) && !ids.contains(&Some(id));
                if is_in_doubt
                    && outcome.is_ok()
                    && let Some(event) = delivery.ids.peek(id)?
                {
                    let alone = Batch::from_iter([event.view()]);
                    send(&alone, &mut Delivery::new(delivery.store, None), &[Some(id)], &mut known)?;
                    self.confirmed = Some(id);
                }
            }
            let Some(EventId { incarnation, .. }) = foreign else { return outcome };
            self.shared.insert(incarnation);
            log::warn!(
                "sink {}: the next agent has had other events under this agent's ids, most likely since this machine \
                 was cloned or set back while it ran. Nothing is lost, but a crash can repeat the events that it queues before its next start",
                self.sink
            );
            delivery.store.store(&[CursorUpdate::set(format!("{SHARED_KEY}{incarnation:016x}"), 1, [])])?;
            outcome?;
        }
    }
}

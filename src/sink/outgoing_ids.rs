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
}

impl OutgoingIds {
    pub fn new(environment: &Environment) -> Self {
        Self { sink: environment.name.clone(), shared: BTreeSet::new() }
    }

    pub fn load(&mut self, cursors: &dyn CursorStore) -> Result<(), ChannelError> {
        let incarnation = |key: &str| u64::from_str_radix(key.strip_prefix(SHARED_KEY)?, 16).ok();
        self.shared.extend(cursors.load()?.iter().filter_map(|cursor| incarnation(&cursor.key)));
        Ok(())
    }

    /// Has `send` deliver the batch with its ids, and add those that the receiver says it knew to the last argument.
    pub fn send(
        &mut self,
        batch: &Batch,
        delivery: &mut Delivery<'_>,
        mut send: impl FnMut(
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
            let outcome = send(delivery, &ids, &mut known);
            let foreign =
                known.into_iter().filter(is_own).find(|id| !delivery.ids.another_take_may_have_had(*id));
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

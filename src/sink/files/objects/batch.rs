//! The objects of one batch, from its first event until all are uploaded.

use std::collections::HashMap;
use std::sync::OnceLock;
use std::time::SystemTime;

use super::object::{Object, PART_BYTES};
use super::record::{BatchRecord, Begun, IdSet};
use super::{ObjectPlan, Session};
use crate::api::{ChannelError, ComponentError, CursorStore, CursorUpdate, EventId, Limit, Refusal};
use crate::event::EventRef;
use crate::fs::FileSystem;
use crate::s3::Error;
use crate::sink::files::plan::Extent;
use crate::sink::files::{Result, millis};
use crate::sink::serializer::EncodeError;

/// About the most that a batch holds in memory. Beyond it, objects are uploaded early.
const MEMORY_BYTES: usize = 96 << 20;
/// An object's events are compressed in blocks of this size, unless memory is short.
const BLOCK_BYTES: usize = 16 << 20;
/// Their record must leave room in the channel for other cursors.
const MAX_OBJECTS: u64 = 5000;

pub(super) struct Objects {
    now: SystemTime,
    all: Vec<Object>,
    /// The index of each bucket's latest object.
    latest: HashMap<String, usize>,
    ids: IdSet,
    /// The size of all events, headers included.
    bytes: u64,
    pub begun: Vec<Begun>,
}

impl Objects {
    pub fn new(now: SystemTime) -> Self {
        let (all, latest, ids, bytes, begun) = Default::default();
        Self { now, all, latest, ids, bytes, begun }
    }

    pub fn now_millis(&self) -> i64 {
        millis(self.now)
    }

    /// The inner error says why no object can hold the event.
    #[inline]
    pub fn push(
        &mut self,
        plan: &ObjectPlan,
        fs: &dyn FileSystem,
        bucket: &str,
        (event, id): (EventRef<'_>, Option<EventId>),
    ) -> Result<Result<(), String>> {
        // The next batch's size is a guess, and a little too much should not make an object of its own.
        let limit =
            Extent { bytes: plan.rolling.bytes.saturating_add(plan.rolling.bytes / 8), ..plan.rolling };
        let (sequence, now) = (id.map(|id| id.sequence), self.now);
        let latest =
            self.latest.get(bucket).map(|index| &mut self.all[*index]).filter(|it| !it.extent.fills(&limit));
        let mut pushed =
            latest.map_or(Err(EncodeError::NeedsNewFile), |object| object.push(event, sequence, now));
        if pushed == Err(EncodeError::NeedsNewFile) {
            let (what, count) = ("objects in a batch", self.all.len() as u64 + 1);
            Limit::check(what, count, MAX_OBJECTS, "begin fewer at once").map_err(ChannelError::from)?;
            let [token, high, low] = [(); 3].map(|()| fs.random().map_err(ComponentError::outage));
            let name =
                format!(".{}-{:016x}{}", self.now_millis() + self.all.len() as i64, token?, plan.suffix);
            let mut object =
                Object::new(bucket, &name, plan.encoder.for_file(u128::from(high?) << 64 | u128::from(low?)));
            pushed = object.push(event, sequence, now);
            if pushed.is_ok() {
                self.latest.insert(bucket.to_owned(), self.all.len());
                self.all.push(object);
            }
        }
        match pushed {
            Ok(()) => id.into_iter().for_each(|id| self.ids.insert(id)),
            Err(EncodeError::Outage(cause)) => return Err(ComponentError::outage(cause)),
            Err(error) => return Ok(Err(error.to_string())),
        }
        self.bytes += event.size() as u64;
        Ok(Ok(()))
    }

    /// Compresses and uploads as much as it takes to stay within the memory.
    pub fn relieve(&mut self, plan: &ObjectPlan, session: &Session, cursors: &dyn CursorStore) -> Result<()> {
        let memory = |objects: &Self| objects.all.iter().map(Object::memory).sum::<usize>();
        let is_short = memory(self) > MEMORY_BYTES;
        let due = self.all.iter_mut().filter(|it| it.held_bytes >= if is_short { 1 } else { BLOCK_BYTES });
        session.workers.try_each(due.collect(), Object::end_block).map_err(ComponentError::outage)?;
        if !is_short || memory(self) <= MEMORY_BYTES / 4 * 3 {
            return Ok(());
        }
        let rest = |object: &Object| object.memory() - object.sendable_bytes();
        let (mut left, mut largest) =
            (self.all.iter().map(rest).sum::<usize>(), Vec::from_iter(&mut self.all));
        largest.sort_by_key(|object| rest(object));
        while left > MEMORY_BYTES / 4 * 3
            && let Some(object) = largest.pop()
        {
            left -= rest(object);
            object.seal().map_err(ComponentError::outage)?;
        }
        self.upload(plan, session, cursors)
    }

    /// Uploads the rest, and commits the record that has the objects completed whatever happens next.
    pub fn stage(
        &mut self,
        plan: &ObjectPlan,
        session: &Session,
        cursors: &dyn CursorStore,
    ) -> Result<Option<BatchRecord>> {
        if self.all.is_empty() {
            return Ok(None);
        }
        session
            .workers
            .try_each(Vec::from_iter(&mut self.all), Object::seal)
            .map_err(ComponentError::outage)?;
        self.upload(plan, session, cursors)?;
        let record = BatchRecord {
            cursor_key: BatchRecord::cursor_key(session.random()?),
            root: session.root.clone(),
            fingerprint: plan.fingerprint,
            now_millis: self.now_millis(),
            ids: std::mem::take(&mut self.ids),
            objects: self.all.iter().map(|object| object.staged.clone()).collect(),
        };
        let deletions = self.begun.iter().map(|begun| CursorUpdate::delete(&begun.cursor_key));
        cursors.store(&Vec::from_iter(deletions.chain([record.to_cursor()])))?;
        self.begun.clear();
        Ok(Some(record))
    }

    fn upload(&mut self, plan: &ObjectPlan, session: &Session, cursors: &dyn CursorStore) -> Result<()> {
        let Session { client, workers, .. } = session;
        let mut due = Vec::from_iter(self.all.iter_mut().filter(|object| object.is_sendable()));
        let new =
            Vec::from_iter(due.iter_mut().map(|it| &mut it.staged.upload).filter(|it| it.id.is_empty()));
        if !new.is_empty() {
            let keys = new.iter().map(|upload| upload.key.clone()).collect();
            let begun = Begun::new(session.random()?, session.root.clone(), keys);
            cursors.store(&[begun.to_cursor()])?;
            self.begun.push(begun);
        }
        workers.try_each(new, |upload| client.begin(&upload.key).map(|id| upload.id = id)).map_err(
            |error| {
                // An event's headers may have chosen a name that the store refuses.
                let may_be_own = plan.pattern.has_header() && (error.is_bad_name() || error.is_forbidden());
                if may_be_own {
                    Refusal::Invalid(error.to_string()).into()
                } else {
                    ComponentError::from(error)
                }
            },
        )?;
        let tags =
            Vec::from_iter(due.iter().map(|it| Vec::from_iter(it.sendable_parts().map(|_| OnceLock::new()))));
        let parts = due.iter().zip(&tags).flat_map(|(object, tags)| {
            object.sendable_parts().zip(tags).map(|(part, tag)| (&object.staged.upload, part, tag))
        });
        workers.try_each(parts.collect(), |(upload, (number, bytes), slot)| {
            let tag = client.put_part(upload, number, bytes)?;
            slot.get_or_init(|| tag);
            Ok::<_, Error>(())
        })?;
        due.into_iter()
            .zip(tags)
            .for_each(|(it, tags)| it.note_sent(tags.into_iter().filter_map(OnceLock::into_inner)));
        Ok(())
    }

    /// How large a batch of such events should be for its busiest bucket to fill one object, within the memory.
    pub fn best_size(&self, rolling: &Extent) -> Option<Extent> {
        let mut by_bucket = HashMap::<&str, [u64; 3]>::new();
        for Object { staged, extent, .. } in &self.all {
            let [events, bytes, stored] =
                by_bucket.entry(&staged.upload.key[..staged.bucket_bytes]).or_default();
            (*events, *bytes, *stored) =
                (*events + extent.events, *bytes + extent.bytes, *stored + staged.upload.bytes);
        }
        let [most_events, most_bytes] = [0, 1].map(|index| by_bucket.values().map(|it| it[index]).max());
        let (events, stored) =
            by_bucket.values().fold((0, 0), |(events, stored), it| (events + it[0], stored + it[2]));
        let scaled =
            |limit: u64, all: u64, part: u64| (limit as f64 * all as f64 / part.max(1) as f64) as u64;
        let usable = MEMORY_BYTES / 8 * 5;
        // Each bucket keeps up to a part in memory.
        let fitting = if by_bucket.len() * PART_BYTES <= usable {
            u64::MAX
        } else {
            scaled(usable as u64, self.bytes, stored)
        };
        let filling = scaled(rolling.bytes, self.bytes, most_bytes?);
        let bytes = if filling == 0 { fitting } else { filling.min(fitting) };
        Some(Extent { events: scaled(rolling.events, events, most_events?), bytes, ..*rolling })
    }
}

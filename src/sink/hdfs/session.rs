//! The files in use between a start and the next stop or failure.

use std::collections::BTreeMap;
use std::time::{Instant, UNIX_EPOCH};

use super::Shared;
use super::file::OutputFile;
use super::parallel::try_each;
use super::record::Record;
use super::recovery::Recovery;
use super::store::Store;
use crate::api::{ComponentError, CursorStore, CursorUpdate, Delivery};
use crate::event::{Batch, EventRef};
use crate::sink::serializer::Refusal;

pub(super) struct Session {
    /// The file that takes each bucket's events.
    open: BTreeMap<String, OutputFile>,
    /// Files that take no more, and get their final names once their events have committed.
    rolled: Vec<OutputFile>,
    recovery: Recovery,
    last_number: u64,
    events: u64,
    /// Last, so that its files are dropped before it.
    store: Box<dyn Store>,
}

/// What holds for all the events of one batch.
struct Round<'a> {
    shared: &'a Shared<'a>,
    now_millis: i64,
    is_journaled: bool,
}

impl Session {
    pub fn start(mut shared: Shared<'_>, cursors: &dyn CursorStore) -> Result<Self, ComponentError> {
        let connected = shared.plan.location.connect(shared.env);
        let store = connected.inspect_err(|_| shared.env.counters.named("ConnectionFailedCount").add(1))?;
        // The journal comes last and wins: a channel that needs one may have forgotten a commit.
        let recovery = Recovery::from_cursors(cursors.load()?.iter().chain(&shared.journal.load()?))?;
        let mut session =
            Self { open: BTreeMap::new(), rolled: Vec::new(), recovery, last_number: 0, events: 0, store };
        session.finish_files(&mut shared, cursors)?;
        Ok(session)
    }

    pub fn write(
        &mut self,
        shared: Shared<'_>,
        batch: &Batch,
        delivery: &mut Delivery<'_>,
    ) -> Result<(), ComponentError> {
        let is_journaled = delivery.origin.is_none() && shared.journal.is_usable();
        let now = shared.env.fs.now().duration_since(UNIX_EPOCH).unwrap_or_default();
        let round = Round { shared: &shared, now_millis: now.as_millis() as i64, is_journaled };
        let (mut bucket, mut planned) = (String::new(), Vec::new());
        for (index, event) in batch.iter().enumerate() {
            let placed = match shared.plan.layout.bucket(event.headers, round.now_millis, &mut bucket) {
                Ok(()) => self.place(&round, &bucket, event, &mut planned)?,
                Err(reason) => Err(Refusal::Invalid(reason)),
            };
            if let Err(refusal) = placed {
                delivery.reject(index, refusal.to_string());
            }
        }
        // A file is recorded before it exists, so that no crash can leave one that nobody knows of.
        if !planned.is_empty() {
            delivery.store.store(&planned)?;
            shared.env.counters.named("ConnectionCreatedCount").add(planned.len() as u64);
            if is_journaled {
                shared.journal.store(&planned)?;
            }
        }
        for file in self.open.values_mut().chain(&mut self.rolled).filter(|file| file.is_in_batch()) {
            file.end_batch()?;
            delivery.cursors.push(file.record.to_cursor());
        }
        Ok(())
    }

    /// Adds the event to its bucket's file. The records of new files go into `planned`.
    fn place(
        &mut self,
        round: &Round<'_>,
        bucket: &str,
        event: EventRef<'_>,
        planned: &mut Vec<CursorUpdate>,
    ) -> Result<Result<(), Refusal>, ComponentError> {
        let rolling = &round.shared.plan.rolling;
        self.events += 1;
        if let Some(file) = self.open.get_mut(bucket) {
            let pushed = file.push(event, round.now_millis, self.events);
            if file.is_full(rolling) || pushed == Err(Refusal::NeedsNewFile) {
                self.rolled.extend(self.open.remove(bucket));
            }
            if pushed != Err(Refusal::NeedsNewFile) {
                return Ok(pushed);
            }
        }
        let mut file = self.plan_file(round, bucket)?;
        if let Err(refusal) = file.push(event, round.now_millis, self.events) {
            return Ok(Err(refusal));
        }
        planned.push(file.record.to_cursor());
        if file.is_full(rolling) {
            self.rolled.push(file);
        } else {
            self.make_room(rolling.max_open_files);
            self.open.insert(bucket.to_owned(), file);
        }
        Ok(Ok(()))
    }

    fn plan_file(&mut self, round: &Round<'_>, bucket: &str) -> Result<OutputFile, ComponentError> {
        let Shared { plan, env, .. } = round.shared;
        let random = || env.fs.random().map_err(ComponentError::outage);
        self.last_number = (self.last_number + 1).max(round.now_millis as u64);
        let record = Record {
            root: self.store.root().to_owned(),
            trailer: plan.format.trailer().to_vec(),
            ..plan.layout.name_file(bucket, self.last_number, random()?)
        };
        let encoder = plan.format.begin_file(u128::from(random()?) << 64 | u128::from(random()?));
        Ok(OutputFile::new(record, encoder, round.is_journaled))
    }

    fn make_room(&mut self, max_open_files: usize) {
        if self.open.len() >= max_open_files {
            let idlest = self.open.iter().min_by_key(|(_, file)| file.last_event);
            let bucket = idlest.map(|(bucket, _)| bucket.clone());
            self.rolled.extend(bucket.and_then(|bucket| self.open.remove(&bucket)));
        }
    }

    pub fn flush(&mut self, shared: Shared<'_>) -> Result<(), ComponentError> {
        let files = self.open.values().chain(&self.rolled);
        let grown = files.filter(|file| file.is_journaled && file.needs_flush());
        let lengths: Vec<_> = grown.map(|file| file.record.to_cursor()).collect();

        let store = &*self.store;
        let rolled = self.rolled.iter_mut().map(|file| (file, true));
        let open = self.open.values_mut().filter(|file| file.needs_flush()).map(|file| (file, false));
        try_each(rolled.chain(open).collect(), shared.plan.threads, |(file, is_rolled)| {
            if is_rolled { file.close(store) } else { file.flush(store) }
        })?;
        shared.journal.store(&lengths)
    }

    pub fn maintain(
        &mut self,
        mut shared: Shared<'_>,
        cursors: &dyn CursorStore,
    ) -> Result<(), ComponentError> {
        let now = Instant::now();
        let due = self.open.extract_if(.., |_, file| file.is_due(&shared.plan.rolling, now));
        self.rolled.extend(due.map(|(_, file)| file));
        self.finish_files(&mut shared, cursors)
    }

    pub fn stop(mut self, mut shared: Shared<'_>, cursors: &dyn CursorStore) -> Result<(), ComponentError> {
        self.rolled.extend(std::mem::take(&mut self.open).into_values());
        self.recovery.make_due();
        self.finish_files(&mut shared, cursors)?;
        for record in self.recovery.pending() {
            log::warn!("{}{} stays in use until the next start", record.root, record.in_use);
        }
        Ok(())
    }

    /// Publishes the rolled files and recovers those that are due. What fails is tried again later,
    /// and holds up no events meanwhile.
    fn finish_files(
        &mut self,
        shared: &mut Shared<'_>,
        cursors: &dyn CursorStore,
    ) -> Result<(), ComponentError> {
        let store = &*self.store;
        let mut finished = self.recovery.run(store, shared.plan);
        let published =
            try_each(self.rolled.iter_mut().collect(), shared.plan.threads, |file| file.publish(store));
        if let Err(error) = published {
            log::warn!("sink {}: {error}; the file will be finished later", shared.env.name);
        }
        for file in self.rolled.drain(..) {
            if file.is_published() { finished.push(file.record) } else { self.recovery.add(file.record) }
        }
        if finished.is_empty() {
            return Ok(());
        }
        shared.env.counters.named("ConnectionClosedCount").add(finished.len() as u64);
        let deletions: Vec<_> = finished.iter().map(Record::deletion).collect();
        shared.journal.store(&deletions)?;
        Ok(cursors.store(&deletions)?)
    }
}

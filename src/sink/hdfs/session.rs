//! The files in use between a start and the next stop or failure.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::{Instant, UNIX_EPOCH};

use super::Shared;
use super::buckets::Site;
use super::descriptors::Descriptors;
use super::file::OutputFile;
use super::parallel::try_each;
use super::record::Record;
use super::recovery::Recovery;
use super::store::Store;
use crate::api::{ChannelError, ComponentError, CursorStore, CursorUpdate, Delivery, Environment, Limit};
use crate::event::{Batch, EventRef};
use crate::sink::files::Intent;
use crate::sink::serializer::Refusal;

/// The most bytes in the records of the files that stay in use, and again in those that one step begins.
/// The rest of a channel's room for cursors is for its sources and its other sinks.
const RECORD_BYTES: usize = 4 << 20;

pub(super) struct Session {
    /// The file that takes each bucket's events.
    open: BTreeMap<String, OutputFile>,
    /// Files that take no more, and get their final names once their events have committed.
    rolled: Vec<OutputFile>,
    /// The records of the files that this step begins, and their size.
    planned: Vec<CursorUpdate>,
    planned_bytes: usize,
    recovery: Recovery,
    descriptors: Descriptors,
    last_number: u64,
    events: u64,
    /// Last, so that its files are dropped before it.
    store: Box<dyn Store>,
}

fn now_millis(env: &Environment) -> i64 {
    env.fs.now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as i64
}

impl Session {
    pub fn start(shared: &mut Shared, cursors: &dyn CursorStore) -> Result<Self, ComponentError> {
        let connected = shared.plan.location.connect(&shared.env);
        let store = connected.inspect_err(|_| shared.env.counters.named("ConnectionFailedCount").add(1))?;
        let journal = shared.journal.load(cursors.channel_id());
        let mut session = Self {
            open: BTreeMap::new(),
            rolled: Vec::new(),
            planned: Vec::new(),
            planned_bytes: 0,
            recovery: Recovery::load(cursors.load()?, journal, &mut shared.unsynced)?,
            descriptors: Descriptors::new(shared.plan.threads),
            last_number: 0,
            events: 0,
            store,
        };
        session.maintain(shared, cursors)?;
        Ok(session)
    }

    pub fn postpones<'a>(&self, shared: &'a mut Shared, event: EventRef<'_>) -> Option<&'a str> {
        if !shared.buckets.has_failures() {
            return None;
        }
        let (layout, now_millis, mut bucket) = (&shared.plan.layout, now_millis(&shared.env), String::new());
        layout
            .bucket(event.headers, now_millis, &mut bucket)
            .ok()
            .filter(|()| !self.open.contains_key(&bucket))?;
        shared.buckets.reason_to_wait(Site { store: &*self.store, layout, now_millis }, &bucket)
    }

    pub fn write(
        &mut self,
        shared: &mut Shared,
        batch: &Batch,
        delivery: &mut Delivery<'_>,
    ) -> Result<(), ComponentError> {
        let (now_millis, mut bucket) = (now_millis(&shared.env), String::new());
        for (index, event) in batch.iter().enumerate() {
            let placed = match shared.plan.layout.bucket(event.headers, now_millis, &mut bucket) {
                Ok(()) => self.place(shared, &bucket, event, now_millis)?,
                Err(reason) => Err(Refusal::Invalid(reason)),
            };
            placed.or_else(|refusal| refusal.report(index, delivery))?;
        }
        for file in self.open.values_mut().chain(&mut self.rolled).filter(|file| file.is_in_batch()) {
            file.end_batch()?;
            delivery.cursors.push(file.record.to_cursor());
        }
        if delivery.more_follows { Ok(()) } else { self.prepare(shared, delivery) }
    }

    /// Adds the event to its bucket's file.
    fn place(
        &mut self,
        shared: &mut Shared,
        bucket: &str,
        event: EventRef<'_>,
        now_millis: i64,
    ) -> Result<Result<(), Refusal>, ComponentError> {
        let rolling = &shared.plan.rolling;
        self.events += 1;
        if let Some(file) = self.open.get_mut(bucket) {
            let pushed = file.push(event, now_millis, self.events);
            if file.is_full(rolling) || pushed == Err(Refusal::NeedsNewFile) {
                self.rolled.extend(self.open.remove(bucket));
            }
            if pushed != Err(Refusal::NeedsNewFile) {
                return Ok(pushed);
            }
        }
        let site = Site { store: &*self.store, layout: &shared.plan.layout, now_millis };
        if let Some(reason) = shared.buckets.refusal(site, bucket)? {
            return Ok(Err(Refusal::Invalid(reason)));
        }
        let mut file = self.plan_file(shared, bucket, now_millis)?;
        if let Err(refusal) = file.push(event, now_millis, self.events) {
            return Ok(Err(refusal));
        }
        self.planned.push(file.record.to_cursor());
        self.planned_bytes += file.cursor_bytes;
        let (what, advice) = ("bytes in the records of new files", "begin fewer files at once");
        Limit::check(what, self.planned_bytes as u64, RECORD_BYTES as u64, advice)
            .map_err(ChannelError::from)?;
        if file.is_full(rolling) {
            self.rolled.push(file);
        } else {
            self.make_room(rolling.max_open_files);
            self.open.insert(bucket.to_owned(), file);
        }
        Ok(Ok(()))
    }

    fn plan_file(
        &mut self,
        shared: &Shared,
        bucket: &str,
        now_millis: i64,
    ) -> Result<OutputFile, ComponentError> {
        let Shared { plan, env, .. } = shared;
        let random = || env.fs.random().map_err(ComponentError::outage);
        self.last_number = (self.last_number + 1).max(now_millis as u64);
        let record = Record {
            root: self.store.root().to_owned(),
            trailer: plan.format.trailer().to_vec(),
            ..plan.layout.name_file(bucket, self.last_number, random()?)
        };
        let encoder = plan.format.begin_file(u128::from(random()?) << 64 | u128::from(random()?));
        Ok(OutputFile::new(record, encoder, bucket))
    }

    fn make_room(&mut self, max_open_files: usize) {
        if self.open.len() >= max_open_files {
            let idlest = self.open.iter().min_by_key(|(_, file)| file.last_event);
            let bucket = idlest.map(|(bucket, _)| bucket.clone());
            self.rolled.extend(bucket.and_then(|bucket| self.open.remove(&bucket)));
        }
    }

    /// Rolls the idlest files until the descriptors and the cursors can hold the rest. This waits for the end
    /// of a step, so that a bucket's events in that step share a file.
    fn roll_excess(&mut self) {
        let most_files = self.reserve_descriptors();
        let mut files: Vec<_> = self.open.values().map(|file| (file.last_event, file.cursor_bytes)).collect();
        files.sort_unstable_by_key(|(last_event, _)| Reverse(*last_event));
        let mut bytes = 0;
        let first_excess = files.into_iter().enumerate().find(|(index, (_, cursor_bytes))| {
            bytes += cursor_bytes;
            *index >= most_files || bytes > RECORD_BYTES
        });
        if let Some((_, (last_event, _))) = first_excess {
            let excess = self.open.extract_if(.., |_, file| file.last_event <= last_event);
            self.rolled.extend(excess.map(|(_, file)| file));
        }
    }

    /// Returns how many files may stay in use.
    fn reserve_descriptors(&mut self) -> usize {
        let needed = if self.store.holds_descriptors() { self.open.len() } else { 0 };
        self.open.len() - (needed - self.descriptors.reserve(needed))
    }

    /// Commits what recovery must know before the step's bytes are written. A file is recorded before it
    /// exists, so that no crash can leave one that nobody knows of.
    fn prepare(&mut self, shared: &mut Shared, delivery: &mut Delivery<'_>) -> Result<(), ComponentError> {
        let new_files = self.planned.len();
        if new_files > 0 {
            self.roll_excess();
        }
        self.rolled.iter_mut().for_each(OutputFile::seal);
        self.planned_bytes = 0;
        let mut files: Vec<_> = self.open.values_mut().chain(&mut self.rolled).collect();
        let updates = store_intents(std::mem::take(&mut self.planned), &mut files, delivery.store)?;
        delivery.cursors.extend(updates[new_files..].iter().map(|intent| CursorUpdate::delete(&intent.key)));
        let follows_writes = shared.journal.follows_writes();
        shared.journal.store(if follows_writes { &updates } else { &updates[..new_files] });
        shared.env.counters.named("ConnectionCreatedCount").add(new_files as u64);

        for file in files {
            while file.unwritten().has_several_parts() {
                let store = &*self.store;
                attempt(file, |file| file.write_part(store)).map_err(|failed| failed.note(shared, store))?;
                let intent = store_intents(Vec::new(), &mut [file], delivery.store)?;
                shared.journal.store(if follows_writes { &intent } else { &[] });
            }
        }
        Ok(())
    }

    pub fn flush(&mut self, shared: &mut Shared) -> Result<(), ComponentError> {
        let files = self.open.values().chain(&self.rolled).filter(|_| shared.journal.follows_writes());
        let grown = files.filter(|file| file.needs_flush()).map(|file| &file.record);
        let lengths: Vec<_> =
            grown.flat_map(|record| [record.to_cursor(), Intent::deletion(&record.cursor_key())]).collect();

        let store = &*self.store;
        // The rolled files go first, since they give their descriptors back.
        let rolled = self.rolled.iter_mut().map(|file| (file, true));
        let open = self.open.values_mut().filter(|file| file.needs_flush()).map(|file| (file, false));
        let flushed =
            try_each(rolled.chain(open).collect(), self.descriptors.threads(), |(file, is_rolled)| {
                attempt(file, |file| if is_rolled { file.close(store) } else { file.flush(store) })
            });
        flushed.map_err(|failed| failed.note(shared, store))?;
        shared.journal.store(&lengths);
        Ok(())
    }

    pub fn maintain(&mut self, shared: &mut Shared, cursors: &dyn CursorStore) -> Result<(), ComponentError> {
        let now = Instant::now();
        let due = self.open.extract_if(.., |_, file| file.is_due(&shared.plan.rolling, now));
        self.rolled.extend(due.map(|(_, file)| file));
        self.finish_files(shared, cursors)?;
        self.reserve_descriptors();
        let (layout, now_millis) = (&shared.plan.layout, now_millis(&shared.env));
        shared.buckets.maintain(Site { store: &*self.store, layout, now_millis });
        Ok(())
    }

    pub fn stop(mut self, shared: &mut Shared, cursors: &dyn CursorStore) -> Result<(), ComponentError> {
        self.rolled.extend(std::mem::take(&mut self.open).into_values());
        self.recovery.make_due();
        self.finish_files(shared, cursors)?;
        for record in self.recovery.pending() {
            log::warn!("{}{} stays in use until the next start", record.root, record.in_use);
        }
        Ok(())
    }

    /// The keys of the files that have no synced byte.
    pub fn unsynced_files(&self) -> impl Iterator<Item = String> {
        let files = self.open.values().chain(&self.rolled);
        files.filter(|file| file.unwritten().synced_length() == 0).map(|file| file.record.key.clone())
    }

    /// Publishes the rolled files and recovers those that are due. What fails is tried again later,
    /// and holds up no events meanwhile.
    fn finish_files(&mut self, shared: &mut Shared, cursors: &dyn CursorStore) -> Result<(), ComponentError> {
        let (store, threads) = (&*self.store, self.descriptors.threads());
        let mut finished = self.recovery.run(store, &shared.plan, &shared.env, threads);
        if let Err(error) = try_each(self.rolled.iter_mut().collect(), threads, |file| file.publish(store)) {
            log::warn!("sink {}: {error}; the file will be finished later", shared.env.name);
        }
        for file in self.rolled.drain(..) {
            if file.is_published() { finished.push(file.record) } else { self.recovery.add(file.record) }
        }
        if finished.is_empty() {
            return Ok(());
        }
        shared.env.counters.named("ConnectionClosedCount").add(finished.len() as u64);
        let deletions: Vec<_> = finished.iter().flat_map(Record::deletions).collect();
        shared.journal.delete(&deletions);
        Ok(store_deletions(&deletions, cursors)?)
    }
}

/// Commits the `updates` and, after them, each file's next intent. Returns all of those.
fn store_intents(
    mut updates: Vec<CursorUpdate>,
    files: &mut [&mut OutputFile],
    cursors: &dyn CursorStore,
) -> Result<Vec<CursorUpdate>, ChannelError> {
    let records = updates.len();
    loop {
        updates.truncate(records);
        updates.extend(files.iter().filter_map(|file| file.intent()));
        let stored = if updates.is_empty() { Ok(()) } else { cursors.store(&updates) };
        let Err(refusal) = stored else { return Ok(updates) };
        if files.iter_mut().map(|file| usize::from(file.shorten_parts(&refusal))).sum::<usize>() == 0 {
            return Err(refusal);
        }
    }
}

/// Commits the deletions in their order. On a full disk the channel has room for only so many at once.
fn store_deletions(deletions: &[CursorUpdate], cursors: &dyn CursorStore) -> Result<(), ChannelError> {
    match cursors.store(deletions) {
        Err(ChannelError::Full(_)) if deletions.len() > 1 => {
            deletions.chunks(deletions.len().div_ceil(2)).try_for_each(|half| store_deletions(half, cursors))
        }
        stored => stored,
    }
}

/// A write that failed, with its bucket and its size.
struct FailedWrite(ComponentError, String, usize);

fn attempt(
    file: &mut OutputFile,
    write: impl FnOnce(&mut OutputFile) -> Result<(), ComponentError>,
) -> Result<(), FailedWrite> {
    write(file).map_err(|error| FailedWrite(error, file.bucket.clone(), file.unwritten().bytes.len()))
}

impl FailedWrite {
    fn note(self, shared: &mut Shared, store: &dyn Store) -> ComponentError {
        let Self(error, bucket, bytes) = self;
        let site = Site { store, layout: &shared.plan.layout, now_millis: now_millis(&shared.env) };
        shared.buckets.failed(site, &bucket, bytes, &error);
        error
    }
}

//! Opening the channel under test, and reading all that it holds.

use std::sync::LazyLock;
use std::time::Duration;

use fastrand::Rng;

use super::oracle::{Inventory, delivered};
use super::{Violation, ensure};
use crate::FileChannel;
use crate::api::Channel;
use crate::channel::file::{Keys, LossCause, Options, Retention};
use crate::fs::sim::SimDisk;

pub(super) const SYNC_INTERVAL: Duration = Duration::from_secs(5);
pub(super) const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(8);
pub(super) const SCRUB_INTERVAL: Duration = Duration::from_secs(20);
pub(super) const FOR_A_DAY: Retention =
    Retention { time: Some(Duration::from_secs(24 * 60 * 60)), bytes: None };

const KEY_NAMES: [&str; 2] = ["old", "new"];
static KEYS: LazyLock<Keys> = LazyLock::new(|| {
    let mut keys = Keys::default();
    KEY_NAMES.iter().for_each(|name| keys.add(name, name.repeat(8).as_bytes()).expect("the key is sound"));
    keys
});

/// The settings of a channel under `/channel` on a simulated disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    /// How many data directories it has.
    pub data_dirs: usize,
    /// `maxFileSize`.
    pub segment_bytes: u64,
    /// `capacity`.
    pub capacity: u64,
    /// `checkpointOnClose`.
    pub checkpoint_on_close: bool,
    /// `useDualCheckpoints`.
    pub dual_checkpoints: bool,
    /// `fsyncPerTransaction`. Without it, a commit counts as acknowledged only once the channel calls it safe.
    pub syncs_each_commit: bool,
    /// Whether the checkpoint is in another directory than at first.
    pub moves_checkpoint: bool,
    /// Whether the channel is given two keys.
    pub has_keys: bool,
    /// Which of them encrypts, if any.
    pub active_key: Option<usize>,
    /// `retention` and `retentionBytes`.
    pub retention: Retention,
}

impl Default for Layout {
    fn default() -> Self {
        Self {
            data_dirs: 1,
            // Five blocks of records, and the trailer.
            segment_bytes: 52 << 10,
            capacity: 1_000_000,
            checkpoint_on_close: true,
            dual_checkpoints: false,
            syncs_each_commit: true,
            moves_checkpoint: false,
            has_keys: false,
            active_key: None,
            retention: Retention::default(),
        }
    }
}

impl Layout {
    pub(super) fn random(rng: &mut Rng) -> Self {
        Self {
            data_dirs: rng.usize(1..=3),
            segment_bytes: [16, 52, 52, 64, 128, 208][rng.usize(..6)] << 10,
            capacity: [40, 300, 300, 300][rng.usize(..4)],
            checkpoint_on_close: rng.bool(),
            dual_checkpoints: rng.u8(..4) == 0,
            syncs_each_commit: rng.u8(..3) > 0,
            moves_checkpoint: rng.u8(..4) == 0,
            has_keys: true,
            active_key: (rng.u8(..3) == 0).then(|| rng.usize(..KEY_NAMES.len())),
            retention: match rng.u8(..8) {
                0 | 1 => FOR_A_DAY,
                2 => Retention { time: None, bytes: Some(150 << 10) },
                _ => Retention::default(),
            },
        }
    }

    /// Options that start no thread and never wait, so that a run is deterministic.
    pub fn options(&self, disk: &SimDisk) -> Options {
        let mut options = Options::new("/channel");
        options.fs = disk.fs();
        options.background = false;
        options.keep_alive = Duration::ZERO;
        options.minimum_required_space = 0;
        options.transaction_capacity = 1_000_000;
        options.data_dirs = (0..self.data_dirs).map(|n| format!("/channel/data-{n}").into()).collect();
        options.max_file_size = self.segment_bytes;
        options.capacity = self.capacity;
        options.checkpoint_on_close = self.checkpoint_on_close;
        options.sync_interval = (!self.syncs_each_commit).then_some(SYNC_INTERVAL);
        options.checkpoint_interval = CHECKPOINT_INTERVAL;
        options.scrub_interval = Some(SCRUB_INTERVAL);
        options.retention = self.retention;
        if self.moves_checkpoint {
            options.checkpoint_dir = "/channel/checkpoint-moved".into();
        }
        if self.has_keys {
            options.keys = KEYS.clone();
            if let Some(key) = self.active_key {
                options.keys.activate(KEY_NAMES[key % KEY_NAMES.len()]).expect("the key is there");
            }
        }
        options.backup_checkpoint_dir = self.dual_checkpoints.then(|| "/channel/checkpoint-backup".into());
        options
    }

    /// Opens the channel.
    pub fn open(&self, disk: &SimDisk) -> Result<FileChannel, Violation> {
        FileChannel::open_with(self.options(disk)).map_err(Violation::failed("opening"))
    }
}

/// Every key that a channel on a simulated disk is ever given.
pub(super) fn keys() -> &'static Keys {
    &KEYS
}

/// A crash may leave a torn tail, and nothing worse.
pub(super) fn check_undamaged(channel: &FileChannel) -> Result<(), Violation> {
    if let Some(loss) = channel.losses().iter().find(|loss| loss.cause != LossCause::DiscardedTail) {
        return Err(Violation::new(format!("damage is reported on an undamaged disk: {loss}")));
    }
    ensure!(channel.stats().lost_events == 0, "events are counted as lost on an undamaged disk");
    Ok(())
}

/// Reads all that the channel holds, which must fit one transaction, and rolls back.
pub(super) fn peek(channel: &dyn Channel) -> Result<Inventory, Violation> {
    let mut take = channel.start_take();
    while take.fill(usize::MAX, usize::MAX, Duration::ZERO).map_err(Violation::failed("a take"))? > 0 {}
    Ok(Inventory { events: delivered(&*take, 0)?, ..Inventory::cursors_of(channel)? })
}

/// Takes all that the channel holds, in several commits.
pub(super) fn drain(channel: &dyn Channel) -> Result<Inventory, Violation> {
    let mut events = Vec::new();
    loop {
        let mut take = channel.start_take();
        if take.fill(64, usize::MAX, Duration::ZERO).map_err(Violation::failed("a take"))? == 0 {
            let left = channel.stats().events;
            ensure!(left == 0, "{left} events are counted as queued, and none can be taken");
            return Ok(Inventory { events, ..Inventory::cursors_of(channel)? });
        }
        events.extend(delivered(&*take, 0)?);
        take.commit("", &[]).map_err(Violation::failed("a take's commit"))?;
    }
}

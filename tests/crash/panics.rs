//! A panic under the engine closes the channel, like a failed write.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc;
use std::time::Duration;

use logchute::api::{Channel, ChannelError};
use logchute::channel::file::Options;
use logchute::fs::sim::{Fault, Op, SimDisk};
use logchute::internals::Layout;
use logchute::{Batch, EventRef, FileChannel};

use crate::scenarios::{all_but, backlog, drain, open, put};

/// Only a hung test waits this long.
const PATIENCE: Duration = Duration::from_secs(120);

/// Runs `work` on a thread that is left behind if it hangs.
fn within_patience(work: impl FnOnce() + Send + 'static) {
    let (done, is_done) = mpsc::channel();
    std::thread::spawn(move || done.send(catch_unwind(AssertUnwindSafe(work)).is_ok()));
    assert_eq!(is_done.recv_timeout(PATIENCE), Ok(true));
}

#[test]
fn a_panic_in_any_call_closes_the_channel_and_loses_nothing() {
    type Call = fn(&FileChannel) -> Result<(), ChannelError>;
    let calls: [(Op, Call); 6] = [
        (Op::Write, |channel| put(channel, 200..201)),
        (Op::Sync, |channel| put(channel, 200..201)),
        (Op::Read, |channel| channel.begin_take().take().map(drop)),
        (Op::Rename, FileChannel::maintain),
        (Op::Create, FileChannel::checkpoint),
        (Op::Write, FileChannel::close),
    ];
    for (op, call) in calls {
        within_patience(move || {
            let (disk, channel) = backlog();
            disk.inject(Fault::panic(op).times(1));
            assert!(call(&channel).is_err());
            let error = channel.check().unwrap_err();
            assert!(error.to_string().contains("a panic was injected"), "{error}");
            assert!(matches!(put(&channel, 201..202), Err(ChannelError::Closed)));
            channel.close().unwrap();
            assert_eq!(drain(&open(&disk))[..200], all_but(0..0));
        });
    }
}

#[test]
fn a_panic_on_either_thread_wakes_all_who_wait() {
    // The flusher writes a commit that nobody waits for, and the housekeeper writes checkpoints.
    for fault in [Fault::panic(Op::Write).on(".wal"), Fault::panic(Op::Create).on("checkpoint")] {
        within_patience(move || {
            let (disk, checkpoint_interval) = (SimDisk::new(1), Duration::ZERO);
            let options = Layout { capacity: 1, ..Layout::default() }.options(&disk);
            let options =
                Options { background: true, checkpoint_interval, keep_alive: PATIENCE * 2, ..options };
            let channel = FileChannel::open_with(options).unwrap();
            disk.inject(fault);
            let batch = Batch::from_iter([EventRef::new(b"event")]);
            channel.start_put_batch(&batch, "", &[]).unwrap();
            std::thread::scope(|scope| {
                scope.spawn(|| channel.put_batch(&batch, "", &[]).unwrap_err());
                let mut takes = [channel.begin_take(), channel.begin_take()];
                assert!(takes.iter_mut().any(|take| take.take_batch(1, PATIENCE * 2).is_err()));
            });
            assert!(channel.check().is_err());
        });
    }
}

use logchute::channel::file::OpenError;
use tempfile::tempdir;

use super::*;

fn in_dirs(root: &Path, names: &[&str]) -> Options {
    Options { data_dirs: names.iter().map(|name| root.join(name)).collect(), ..small(root) }
}

#[test]
fn a_directory_serves_one_channel_at_a_time() {
    let dir = tempdir().unwrap();
    let first = open(&small(dir.path()));
    let sharing_data = Options { checkpoint_dir: dir.path().join("other"), ..small(dir.path()) };
    let error = FileChannel::open_with(sharing_data.clone()).unwrap_err();
    assert!(
        matches!(error, OpenError::Locked { holder: Some(pid), .. } if pid == std::process::id()),
        "{error}"
    );
    drop(first);
    open(&sharing_data);
}

#[test]
fn flumes_files_are_refused_untouched() {
    let dir = tempdir().unwrap();
    fs::create_dir(dir.path().join("data")).unwrap();
    fs::write(dir.path().join("data/log-1"), "x").unwrap();
    assert!(matches!(FileChannel::open(dir.path()), Err(OpenError::FlumeFiles { .. })));
    assert_eq!(files(dir.path()), [dir.path().join("data")]);
    assert_eq!(files(&dir.path().join("data")), [dir.path().join("data/log-1")]);
}

#[test]
fn every_option_can_change_with_a_backlog() {
    let dir = tempdir().unwrap();
    let root = dir.path();
    let changes = [
        in_dirs(root, &["a"]),
        in_dirs(root, &["a", "b", "c", "a"]),
        Options { max_file_size: 1, checkpoint_on_close: false, ..in_dirs(root, &["c", "b"]) },
        Options { max_file_size: 1 << 30, ..in_dirs(root, &["d"]) },
        Options {
            checkpoint_dir: root.join("d"),
            backup_checkpoint_dir: Some(root.join("e")),
            ..in_dirs(root, &["d"])
        },
        Options { sync_interval: Some(Duration::from_secs(5)), ..in_dirs(root, &["d", "a"]) },
    ];
    for (round, options) in (0..).zip(&changes) {
        let channel = open(options);
        put(&channel, round * 400..round * 400 + 400);
        assert_eq!(take(&channel, 50), range(round * 50..round * 50 + 50));
    }
    let channel = open(&Options { capacity: 100, ..in_dirs(root, &["d"]) });
    assert_eq!((drain(&channel), channel.losses()), (range(300..2400), vec![]));
}

#[test]
fn segments_go_to_every_data_directory() {
    let dir = tempdir().unwrap();
    put(&open(&in_dirs(dir.path(), &["a", "b"])), 0..1000);
    for name in ["a", "b"] {
        assert!(files(&dir.path().join(name)).len() > 4);
    }
}

#[test]
fn an_unmounted_data_directory_is_refused_until_it_is_back() {
    for names in [&["a"][..], &["a", "b"]] {
        let dir = tempdir().unwrap();
        let options = in_dirs(dir.path(), names);
        put(&open(&options), 0..500);
        let (mount_point, away) = (dir.path().join("a"), dir.path().join("away"));
        fs::rename(&mount_point, &away).unwrap();
        for _ in 0..2 {
            let error = FileChannel::open_with(options.clone()).unwrap_err();
            assert!(matches!(&error, OpenError::LogMissing { dir } if *dir == mount_point), "{error}");
        }
        fs::rename(&away, &mount_point).unwrap();
        assert_eq!(drain(&open(&options)), range(0..500));
    }
}

#[test]
fn an_unmounted_data_directory_is_refused_even_if_the_checkpoint_went_with_it() {
    for (restarts, gone) in (1..4).flat_map(|restarts| [(restarts, "a"), (restarts, "b")]) {
        let dir = tempdir().unwrap();
        let options = Options {
            checkpoint_dir: dir.path().join(gone).join("checkpoint"),
            ..in_dirs(dir.path(), &["a", "b"])
        };
        put(&open(&options), 0..150);
        for _ in 0..restarts {
            let channel = open(&options);
            take(&channel, 40);
            put(&channel, 0..100);
        }
        fs::remove_dir_all(dir.path().join(gone)).unwrap();
        let outcome = FileChannel::open_with(options);
        assert!(
            matches!(outcome, Err(OpenError::LogMissing { .. })),
            "{restarts} restarts, {gone}: {outcome:?}"
        );
    }
}

#[test]
fn the_logs_of_two_channels_are_never_mixed() {
    let dir = tempdir().unwrap();
    put(&open(&small(&dir.path().join("one"))), 0..10);
    put(&open(&small(&dir.path().join("two"))), 10..20);
    let error = FileChannel::open_with(in_dirs(dir.path(), &["one/data", "two/data"])).unwrap_err();
    assert!(matches!(error, OpenError::Conflict { .. }), "{error}");
    let with_foreign_checkpoint =
        Options { data_dirs: vec![dir.path().join("two/data")], ..small(&dir.path().join("one")) };
    assert_eq!(drain(&open(&with_foreign_checkpoint)), range(10..20));
}

#[test]
fn a_copy_never_reaches_into_the_original() {
    let (original, copy) = (tempdir().unwrap(), tempdir().unwrap());
    put(&open(&small(original.path())), 0..500);
    copy_channel(original.path(), copy.path());
    fs::remove_file(&files(&copy.path().join("data"))[1]).unwrap();
    assert!(drain(&open(&small(copy.path()))).len() < 500);
    assert_eq!(drain(&open(&small(original.path()))), range(0..500));
}

#[test]
fn deleting_the_lock_files_lets_no_second_writer_in_and_they_come_back() {
    let dir = tempdir().unwrap();
    let (options, locks) =
        (small(dir.path()), ["data", "checkpoint"].map(|it| dir.path().join(it).join("in_use.lock")));
    let channel = open(&options);
    locks.iter().for_each(|path| fs::remove_file(path).unwrap());
    assert!(matches!(FileChannel::open_with(options.clone()), Err(OpenError::Locked { .. })));
    channel.maintain().unwrap();
    for path in &locks {
        assert_eq!(options.fs.lock_holder(path).unwrap(), Some(std::process::id()));
    }
}

#[test]
fn a_missing_segment_is_stepped_over_though_the_lock_file_is_gone_too() {
    let dir = tempdir().unwrap();
    let (channel, data) = (open(&small(dir.path())), dir.path().join("data"));
    put(&channel, 0..300);
    let first = files(&data).into_iter().find(|path| path.extension().is_some_and(|it| it == "wal")).unwrap();
    [first, data.join("in_use.lock")].iter().for_each(|path| fs::remove_file(path).unwrap());
    assert_eq!(drain(&channel).last(), Some(&299));
}

//! The `jdbc` channel and the `sql` sink on SQLite. `tests/interop/postgres` runs the same on PostgreSQL.

#[path = "../channels/conformance.rs"]
mod conformance;
mod refusals;
mod restores;
mod sink;
#[path = "../support/mod.rs"]
mod support;
mod tls;
mod values;

use logchute::api::{ChannelError, Environment, Full};
use logchute::fs::sim::SimDisk;
use rusqlite::types::ValueRef;
use tempfile::{TempDir, tempdir};

use crate::conformance::{Limits, Subject};
use crate::refusals::Flow;
use crate::support::{build_error, numbered, put};

/// A new, empty database.
struct Database(TempDir);

impl Database {
    fn new() -> Self {
        Self(tempdir().unwrap())
    }

    fn url(&self) -> String {
        format!("jdbc:sqlite:{}", self.0.path().join("test.db").display())
    }

    /// Gives the table `logs` a trigger that refuses the rows for which `condition` holds.
    fn refuse_when(&self, condition: &str) {
        self.sql(&format!(
            "CREATE TRIGGER guard BEFORE INSERT ON logs WHEN {condition} \
             BEGIN SELECT RAISE(ROLLBACK, 'the trigger says no'); END"
        ));
    }

    /// The rows that a statement returns, with `|` between their values.
    fn sql(&self, sql: &str) -> Vec<String> {
        let connection = rusqlite::Connection::open(self.0.path().join("test.db")).unwrap();
        let mut statement = connection.prepare(sql).unwrap();
        let columns = statement.column_count();
        let show = |value: ValueRef<'_>| match value {
            ValueRef::Null => String::new(),
            ValueRef::Integer(number) => number.to_string(),
            ValueRef::Text(bytes) => String::from_utf8(bytes.to_vec()).unwrap(),
            ValueRef::Blob(bytes) => {
                format!("\\x{}", bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>())
            }
            ValueRef::Real(number) => number.to_string(),
        };
        let mut rows = statement.query([]).unwrap();
        let mut shown = Vec::new();
        while let Some(row) = rows.next().unwrap() {
            shown.push(
                (0..columns).map(|column| show(row.get_ref_unwrap(column))).collect::<Vec<_>>().join("|"),
            );
        }
        shown
    }
}

fn subject(limits: &Limits) -> Subject {
    let database = Database::new();
    let more = [("driver.url", database.url()), ("minimumRequiredSpace", "0".into())];
    Subject::new("jdbc", [limits.settings(), more.into()].concat(), database)
}

conformance::suite!(sqlite, subject, [queue, shared, bounded, cursors, durable]);

#[test]
fn by_default_the_queue_is_a_private_file_that_one_agent_uses() {
    use std::os::unix::fs::PermissionsExt;
    let home = tempdir().unwrap();
    let subject = Subject::new("jdbc", vec![("sysprop.user.home", home.path().display().to_string())], ());
    let _first = subject.open();
    let file = home.path().join(".flume/jdbc-channel/c1.sqlite");
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o077, 0);
    assert!(subject.factory.open().map(drop).unwrap_err().to_string().contains("the queue `c1` is in use"));
}

#[test]
fn a_full_disk_stops_puts_and_not_takes() {
    let database = Database::new();
    let keeping_free = |bytes: u64| {
        Subject::new(
            "jdbc",
            vec![("driver.url", database.url()), ("minimumRequiredSpace", bytes.to_string())],
            (),
        )
    };
    conformance::put(&*keeping_free(0).open(), 0..3);
    let channel = keeping_free(u64::MAX).open();
    let refused = channel.put_batch(&conformance::numbered(3..4), "", &[]);
    assert!(matches!(refused, Err(ChannelError::Full(Full::Disk { .. }))));
    conformance::deliver(&*channel, 0..3);
}

#[test]
fn numbers_are_not_given_out_again_and_foreign_deletions_are_survived() {
    let database = Database::new();
    let subject =
        Subject::new("jdbc", vec![("driver.url", database.url()), ("minimumRequiredSpace", "0".into())], ());
    let first = subject.open();
    conformance::put(&*first, 0..2);
    conformance::deliver(&*first, 0..2);
    let second = subject.factory.reopen(&first).unwrap();
    conformance::put(&*second, 2..5);
    assert_eq!((second.id(), conformance::take(&*second, 1).sequence(0)), (first.id(), Some(2)));

    database.sql("DELETE FROM logchute_event WHERE sequence = 3");
    second.start_take().fill(9, usize::MAX, conformance::PATIENCE).unwrap_err();
    second.check().unwrap_err();
    let third = subject.factory.reopen(&second).unwrap();
    conformance::deliver(&*third, [2, 4]);
    assert_eq!(third.stats().lost_events, 1);
}

#[test]
fn what_cannot_be_honoured_is_refused_without_showing_the_password() {
    for (key, value, expected) in [
        ("driver.url", "jdbc:derby:/var/db;password=hunter2", "drain it with Flume"),
        ("driver.url", "jdbc:mysql://host/db?password=hunter2", "needs SQLite or PostgreSQL"),
        ("driver.url", "jdbc:oracle:thin:me/hunter2@host", "no database that is supported"),
        ("driver.url", "jdbc:sqlite::memory:", "must name a file"),
        ("driver.url", "postgresql://user:hunter2@host:port/db", "not of the form"),
        ("driver.url", "jdbc:postgresql://host/db?password=a&hunter2", "has an option other than"),
        ("driver.url", "jdbc:postgresql://host/db?ssl=true;password=hunter2", "`ssl` that is none of"),
        ("driver.url", "jdbc:postgresql://host/db;password=hunter2", "belongs after a `?`"),
        ("driver.url", "jdbc:mysql://host/db?user=me;password=hunter2", "belongs after a `?`"),
        ("driver.url", "jdbc:mysql://host/db?useSSL=true;password=hunter2", "`useSSL` that is none of"),
        ("driver.url", "jdbc:mysql://address=(host=db)(password=hunter2)/db", "not of the form"),
        ("driver.url", "jdbc:mysql://host/db;password=hunter2", "not of the form"),
        ("driver.url", "jdbc:mysql://me:1/hunter2@host/db", "not of the form"),
        ("driver.url", "jdbc:postgresql://host/db?ssl=true&sslmode=disable", "allows plain text"),
        ("driver.url", "jdbc:postgresql://host/db?sslmode=verify-ca", "needs `sslrootcert`"),
        ("driver.url", "jdbc:postgresql://host/db?sslmode=disable&sslrootcert=ca.pem", "remove one"),
        ("db.type", "POSTGRESQL", "needs a `driver.url`"),
        ("connection.properties.file", "db.properties", "is not read"),
    ] {
        let message =
            build_error(logchute::channel::BUILT_IN, "jdbc", &[(key, value), ("sysprop.user.home", "home")]);
        assert!(message.contains(expected) && !message.contains("hunter2"), "{value}: {message}");
    }
}

#[test]
fn malformed_json_is_the_rows_fault() {
    let mut flow = Flow::new(&["CREATE TABLE logs (body TEXT, host TEXT AS (body ->> 'host') STORED)"], &[]);
    flow.put_bodies(&["{}", "{", "[]"]);
    flow.drain(&[]).unwrap();
    assert_eq!((flow.bodies(), flow.dead()), (vec!["[]".into(), "{}".into()], vec!["{".into()]));
}

#[test]
fn no_row_is_written_to_a_file_that_was_deleted() {
    let site = sink::Site::new("");
    let mut sink = site.sink(&[]);
    for entry in std::fs::read_dir(site.database.0.path()).unwrap() {
        std::fs::remove_file(entry.unwrap().path()).unwrap();
    }
    put(&site.channel, &numbered(0..3));
    assert!(sink.drain(9).unwrap_err().to_string().contains("was moved or deleted"));
    sink.restart().unwrap();
    sink.drain(9).unwrap();
    assert_eq!(site.database.sql("SELECT count(*) FROM logs"), ["3"]);
}

#[test]
fn an_agent_whose_lock_file_was_deleted_gives_way_to_the_next() {
    let database = Database::new();
    let subject =
        Subject::new("jdbc", vec![("driver.url", database.url()), ("minimumRequiredSpace", "0".into())], ());
    let delete_lock = || std::fs::remove_file(database.0.path().join("test.db.c1.lock")).unwrap();
    let first = subject.open();
    conformance::put(&*first, 0..3);
    let take = conformance::take(&*first, 2);
    delete_lock();
    let second = subject.open();
    assert!(take.commit("sink:k1", &[]).unwrap_err().to_string().contains("lock file"));
    assert!(subject.factory.reopen(&first).map(drop).unwrap_err().to_string().contains("is in use"));
    conformance::deliver(&*second, 0..1);

    // Nor does it put or take, and an idle one notices too.
    delete_lock();
    second.put_batch(&conformance::numbered(3..4), "", &[]).unwrap_err();
    let third = subject.factory.reopen(&second).unwrap();
    delete_lock();
    third.check().unwrap_err();
    third.start_take().fill(1, usize::MAX, conformance::PATIENCE).unwrap_err();
    conformance::deliver(&*subject.factory.reopen(&third).unwrap(), 1..3);
}

#[test]
fn a_tables_name_is_not_taken_for_a_columns() {
    let table = "CREATE TABLE logs (logs TEXT, tenant TEXT NOT NULL)";
    let mut flow = Flow::new(&[table], &[("bodyColumn", "logs")]);
    flow.put_bodies(&["a", "b"]);
    flow.drain(refusals::A_DAY).unwrap_err();
    assert_eq!(flow.dead(), [""; 0]);
}

#[test]
fn puts_keep_a_reserve_for_a_disk_that_others_fill() {
    let database = Database::new();
    let settings = vec![("driver.url", database.url()), ("minimumRequiredSpace", (4 << 20).to_string())];
    conformance::put(&*Subject::new("jdbc", settings, ()).open(), 0..1);
    assert_eq!(database.0.path().join("test.db.c1.reserve").metadata().unwrap().len(), 2 << 20);
}

#[test]
fn a_ticket_of_another_channel_is_refused() {
    let database = Database::new();
    let settings = vec![("driver.url", database.url()), ("minimumRequiredSpace", "0".into())];
    let channel = Subject::new("jdbc", settings, ()).open();
    let foreign = conformance::put(&*support::memory(10, 10), 0..1);
    assert!(matches!(channel.is_safe(foreign), Err(ChannelError::Closed)));
    assert!(matches!(channel.wait(foreign), Err(ChannelError::Closed)));
    assert!(channel.is_safe(conformance::put(&*channel, 0..1)).unwrap());
}

#[test]
fn stats_give_the_free_space_that_the_last_check_measured() {
    let (database, disk) = (Database::new(), SimDisk::new(1));
    // SQLite itself opens the real file.
    database.sql("VACUUM");
    disk.set_free_space(1 << 30);
    let settings = vec![("driver.url", database.url())];
    let channel = Subject::within(&Environment::on("c1", disk.fs()), "jdbc", settings, ()).open();
    let at_first = channel.stats().free_space.unwrap();
    disk.set_free_space(1 << 20);
    assert_eq!(channel.stats().free_space, Some(at_first));
    channel.check().unwrap();
    assert_eq!(channel.stats().free_space, Some(1 << 20));
}

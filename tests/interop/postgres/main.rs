//! The `jdbc` channel and the `sql` sink against real PostgreSQL, read back by `psql`.

#[path = "../../channels/conformance.rs"]
mod conformance;
mod faults;
#[path = "../../sql/refusals.rs"]
mod refusals;
mod server;
#[path = "../../sql/sink.rs"]
mod sink;
#[path = "../../support/mod.rs"]
mod support;
#[path = "../../sql/values.rs"]
mod values;

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, Weak};

use logchute::Event;
use logchute::api::ComponentError;

use crate::conformance::{Limits, Subject};
use crate::server::Server;
use crate::sink::Site;
use crate::support::{Agent, Feed, SteppedSink, assert_each_once, lines, numbered, put, wait_until};

/// A new, empty schema, on a server that the tests running now share.
struct Database {
    server: Arc<Server>,
    schema: String,
}

impl Database {
    fn new() -> Self {
        static SHARED: Mutex<Weak<Server>> = Mutex::new(Weak::new());
        static SCHEMAS: AtomicU32 = AtomicU32::new(0);
        let mut shared = SHARED.lock().unwrap();
        let server = shared.upgrade().unwrap_or_else(|| Arc::new(Server::new()));
        *shared = Arc::downgrade(&server);
        drop(shared);
        let schema = format!("test{}", SCHEMAS.fetch_add(1, Ordering::Relaxed));
        server.sql(&format!("CREATE SCHEMA {schema}"));
        Self { server, schema }
    }

    fn url(&self) -> String {
        format!("{}&currentSchema={}", self.server.url(), self.schema)
    }

    /// Gives the table `logs` a trigger that refuses the rows for which `condition` holds.
    fn refuse_when(&self, condition: &str) {
        self.add_trigger(&format!(
            "IF {condition} THEN RAISE 'the trigger says no' USING ERRCODE = 'U0001'; END IF"
        ));
    }

    fn add_trigger(&self, statements: &str) {
        self.sql(&format!(
            "CREATE FUNCTION guard() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {statements}; RETURN NEW; END $$; \
             CREATE TRIGGER guard BEFORE INSERT ON logs FOR EACH ROW EXECUTE FUNCTION guard()"
        ));
    }

    fn sql(&self, sql: &str) -> Vec<String> {
        self.server.sql(&format!("SET search_path = {}; {sql}", self.schema))
    }
}

fn subject(limits: &Limits) -> Subject {
    let database = Database::new();
    Subject::new("jdbc", [limits.settings(), vec![("driver.url", database.url())]].concat(), database)
}

conformance::suite!(postgres, subject, [queue, shared, bounded, cursors, durable]);

#[test]
fn a_queue_has_one_agent_and_a_database_many_queues() {
    let database = Database::new();
    let queue =
        |name: &str| Subject::new("jdbc", vec![("driver.url", database.url()), ("queue", name.into())], ());
    let (one, two) = (queue("one").open(), queue("two").open());
    assert!(queue("one").factory.open().map(drop).unwrap_err().to_string().contains("is in use"));
    conformance::put(&*one, 0..3);
    conformance::put(&*two, 7..9);
    conformance::deliver(&*two, 7..9);
    conformance::deliver(&*one, 0..3);
}

#[test]
fn values_take_their_columns_types_or_are_rejected() {
    let site = Site::new("body JSONB, status INTEGER UNIQUE DEFERRABLE INITIALLY DEFERRED, at TIMESTAMPTZ");
    let event =
        |body: &[u8], status| Event::new(body).with_header("status", status).with_header("timestamp", "1500");
    let bad = [event(b"{", "1"), event(b"\"\xff\"", "2"), event(b"3", "three"), event(b"4", "200")];
    put(&site.channel, &[&[event(b"{\"a\":1}", "200")], &bad[..]].concat());
    let table = format!("{}.logs", site.database.schema);
    let mut sink = site.sink(&[("columns.status", "status"), ("columns.at", "timestamp"), ("table", &table)]);
    sink.drain(1).unwrap();
    assert_eq!(site.database.sql("SELECT * FROM logs"), ["{\"a\": 1}|200|1970-01-01 00:00:01.5+00"]);
    assert!(sink.rejected.iter().map(|(body, _)| body).eq(bad.iter().map(|event| &event.body)));
}

#[test]
fn a_commit_that_outlives_its_session_is_not_repeated() {
    let site = Site::new("body TEXT");
    // A commit hangs until the table `released` has a row.
    site.database.sql(
        "CREATE TABLE released (); \
         CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN \
             WHILE NOT EXISTS (SELECT FROM released) LOOP PERFORM pg_sleep(0.01); END LOOP; RETURN NULL; END $$; \
         CREATE CONSTRAINT TRIGGER stall AFTER INSERT ON logs INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION stall()",
    );
    // Such a commit holds a lock on that table.
    let hanging =
        "SELECT pid FROM pg_locks WHERE relation = 'released'::regclass AND pid <> pg_backend_pid()";
    put(&site.channel, &numbered(0..1));
    // On a busy machine the sink may give up before it gets as far as the commit.
    wait_until("a commit has outlived its sink", || {
        let impatient = site.try_sink("k1", &[("timeout", "1")]).and_then(|mut sink| sink.drain(9));
        assert!(matches!(impatient, Err(ComponentError::Outage(_))));
        !site.database.sql(hanging).is_empty()
    });
    std::thread::scope(|scope| {
        let successor = scope.spawn(|| site.sink(&[]).drain(9).unwrap());
        // It either waits for that commit, or is about to repeat it.
        let rivals = format!(
            "SELECT FROM pg_stat_activity WHERE pg_blocking_pids(pid) && ARRAY({hanging}) \
             OR (SELECT count(*) FROM ({hanging}) AS commits) > 1"
        );
        let count = format!("SELECT count(*) FROM ({rivals}) AS rivals");
        wait_until("the next sink has met it", || {
            successor.is_finished() || site.database.sql(&count) != ["0"]
        });
        site.database.sql("INSERT INTO released DEFAULT VALUES");
    });
    assert_eq!(site.bodies(), lines(0..1));
}

#[test]
fn the_server_and_the_password_are_checked() {
    let site = Site::new("body TEXT");
    let server = &site.database.server;
    let connect = |host: &str, options: &str| {
        let url = format!("{}&{options}", site.database.url().replace("127.0.0.1", host));
        site.try_sink("k1", &[("url", &url)]).map(drop).map_err(|error| error.to_string())
    };
    let [own, other] =
        ["data/server.crt", "stranger.crt"].map(|name| format!("sslrootcert={}", server.file(name)));
    connect("localhost", &format!("sslmode=verify-full&{own}")).unwrap();
    connect("127.0.0.1", &format!("sslmode=verify-ca&{own}")).unwrap();
    assert!(connect("127.0.0.1", &format!("ssl=true&{own}")).unwrap_err().contains("certificate"));
    assert!(connect("localhost", &format!("sslmode=require&{other}")).unwrap_err().contains("certificate"));
    let refused = connect("127.0.0.1", "password=hunter2").unwrap_err();
    assert!(refused.contains("password authentication failed") && !refused.contains("hunter2"), "{refused}");
}

#[test]
fn sslrootcert_admits_neither_plain_text_nor_an_expired_certificate() {
    let mut server = Server::new();
    let channel = logchute::channel::memory::MemoryChannel::new(Default::default());
    let refusal = |server: &Server| {
        let url = format!("{}&sslmode=prefer&sslrootcert={}", server.url(), server.file("data/server.crt"));
        let (settings, env) =
            ([("url", url.as_str()), ("table", "logs")], logchute::api::Environment::new("k1"));
        SteppedSink::try_start("sql", &settings, &channel, &env).map(drop).unwrap_err().to_string()
    };
    server.expire_certificate();
    assert!(refusal(&server).contains("Expired"), "{}", refusal(&server));
    server.switch_off_tls();
    assert!(refusal(&server).contains("does not support TLS"), "{}", refusal(&server));
}

#[test]
fn a_client_certificate_logs_in() {
    let site = Site::new("");
    let server = &site.database.server;
    server.sql("CREATE ROLE localhost LOGIN SUPERUSER");
    let connect = |options: &str| {
        let url = format!("{}&user=localhost{options}", site.database.url());
        site.try_sink("k1", &[("url", &url)]).map(drop).map_err(|error| error.to_string())
    };
    assert!(connect("").unwrap_err().contains("client certificate"));
    connect(&format!("&sslcert={0}.crt&sslkey={0}.key", server.file("stranger"))).unwrap();
}

#[test]
fn the_next_host_is_tried_and_may_be_a_unix_socket() {
    let site = Site::new("body TEXT");
    let server = &site.database.server;
    let url = site.database.url().replace(&format!("127.0.0.1:{}", server.port), "");
    let url = format!("{url}&host={}&host={}&port={}", server.file("none"), server.file("data"), server.port);
    put(&site.channel, &numbered(0..3));
    site.sink(&[("url", &url)]).drain(9).unwrap();
    assert_eq!(site.bodies(), lines(0..3));
}

/// Sends 100,000 events to the server's table `logs`, killing the agent three times and then the server twice.
fn kill_agent_and_server(what: &str, channel: impl Fn(&Server) -> String) {
    let (mut server, feed) = (Server::new(), Feed::new());
    server.sql("CREATE TABLE logs (body TEXT)");
    let config = |server: &Server, batch: u64| {
        feed.config(
            &channel(server),
            &format!("type = sql\ntable = logs\nurl = {}\nbatchSize = {batch}", server.url()),
        )
    };
    let rows = |server: &Server| server.sql("SELECT count(*) FROM logs")[0].parse::<u64>().unwrap();
    let mut agent = Agent::start(feed.dir(), &config(&server, 100));
    for round in 0..5 {
        let before = rows(&server);
        feed.send(round * 20_000..(round + 1) * 20_000);
        agent.wait_until("more rows are written", || rows(&server) > before + 500);
        if round < 3 {
            agent.kill();
            agent = Agent::start(feed.dir(), &config(&server, 170 + round * 111));
        } else {
            server.kill();
            server.start();
        }
    }
    let last = format!("SELECT 1 FROM logs WHERE body = '{}'", lines(99_999..100_000)[0]);
    agent.wait_until("the last row is written", || !server.sql(&last).is_empty());
    agent.stop();
    assert_each_once(what, server.sql("SELECT body FROM logs").iter().map(String::as_str), 100_000);
}

#[test]
fn every_row_arrives_once_from_a_file_channel_though_agent_and_server_are_killed() {
    kill_agent_and_server("file channel to PostgreSQL", |_| "type = file".into());
}

#[test]
fn every_row_arrives_once_from_a_postgres_channel_though_agent_and_server_are_killed() {
    kill_agent_and_server("PostgreSQL channel to PostgreSQL", |server| {
        format!("type = jdbc\ndriver.url = {}", server.url())
    });
}

#[test]
fn every_row_arrives_once_from_an_sqlite_channel_though_agent_and_server_are_killed() {
    kill_agent_and_server("SQLite channel to PostgreSQL", |_| "type = jdbc\nminimumRequiredSpace = 0".into());
}

#[test]
fn a_user_who_may_not_delete_positions_writes_each_row_once() {
    let (site, dir) = (Site::new("body TEXT"), tempfile::tempdir().unwrap());
    let user = &site.database.schema;
    site.database.sql(&format!(
        "CREATE TABLE logchute_position (channel BIGINT NOT NULL, target TEXT NOT NULL, version BIGINT NOT NULL, \
         written BYTEA NOT NULL, PRIMARY KEY (channel, target)); CREATE ROLE {user} LOGIN PASSWORD 'made up'; \
         GRANT USAGE ON SCHEMA {user} TO {user}; GRANT INSERT ON logs TO {user}; \
         GRANT SELECT, INSERT, UPDATE ON logchute_position TO {user}"
    ));
    let url = site.database.url();
    let settings = [("url", url.as_str()), ("table", "logs"), ("user", user), ("password", "made up")];
    let start_and_deliver = |numbers| {
        let channel = logchute::FileChannel::open(dir.path()).unwrap();
        put(&channel, &numbered(numbers));
        let mut sink = SteppedSink::start("sql", &settings, &channel);
        sink.step(3, false).unwrap();
        sink.drain(2).unwrap();
    };
    start_and_deliver(0..5);
    start_and_deliver(5..10);
    assert_eq!(site.database.sql("SELECT count(*) FROM logchute_position"), ["2"]);
    site.database.sql(&format!("GRANT DELETE ON logchute_position TO {user}"));
    start_and_deliver(10..15);
    assert_eq!(site.database.sql("SELECT count(*) FROM logchute_position"), ["2"]);
    assert_eq!(site.bodies(), lines(0..15));
}

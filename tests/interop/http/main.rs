//! The `http` sink's batches against a real ClickHouse, and a real proxy.

#[path = "../../support/mod.rs"]
mod support;

use std::fs;

use logchute::Event;
use logchute::api::Environment;
use parking_lot::Mutex;
use tempfile::TempDir;

use crate::support::{
    DrivenSink, Feed, KillTrial, Process, Proxy, assert_each_once, command, event, free_port, memory, put,
    succeed, wait_for_port,
};

struct ClickHouse {
    port: u16,
    process: Mutex<Option<Process>>,
    dir: TempDir,
}

impl ClickHouse {
    fn new() -> Self {
        let server = Self { port: free_port(), process: Mutex::new(None), dir: tempfile::tempdir().unwrap() };
        let config = format!(
            "<yandex><listen_host>127.0.0.1</listen_host><http_port>{}</http_port><path>./</path>\
             <mark_cache_size>1000000</mark_cache_size><logger><log>log</log></logger><users_config>config.xml</users_config>\
             <profiles><default/></profiles><quotas><default/></quotas><users><default><password/>\
             <networks><ip>127.0.0.1</ip></networks><profile>default</profile><quota>default</quota></default></users></yandex>",
            server.port
        );
        fs::write(server.dir.path().join("config.xml"), config).unwrap();
        server.start();
        server
    }

    fn start(&self) {
        let mut server = command("/usr/sbin/clickhouse-server --config-file=config.xml");
        let log = fs::File::create(self.dir.path().join("output")).unwrap();
        *self.process.lock() =
            Some(Process::spawn(server.current_dir(&self.dir).stdout(log.try_clone().unwrap()).stderr(log)));
        wait_for_port(self.port);
    }

    fn query(&self, sql: &str) -> String {
        succeed(
            command(&format!("curl -s --fail-with-body http://127.0.0.1:{}/ --data-binary", self.port))
                .arg(sql),
        )
    }

    fn create(&self, table: &str, column: &str) {
        self.query(&format!("CREATE TABLE {table} ({column}) ENGINE = MergeTree ORDER BY tuple()"));
    }

    fn endpoint(&self, table: &str, format: &str) -> String {
        format!(
            "endpoint = http://127.0.0.1:{}/?query=INSERT%20INTO%20{table}%20FORMAT%20{format}",
            self.port
        )
    }
}

fn sink(settings: &str, events: &[Event]) -> DrivenSink {
    let channel = memory(1000, 1000);
    put(&*channel, events);
    DrivenSink::new("http", &format!("batchFormat = lines; {settings}"), channel, &Environment::new("k1"))
}

#[test]
fn the_one_bad_row_is_found_and_no_other_is_repeated() {
    let server = ClickHouse::new();
    for (tables, bad) in [(&["one"][..], 37), (&["even", "odd"], 37), (&["first", "second"], 0)] {
        tables.iter().for_each(|table| server.create(table, "n UInt32"));
        let row = |n: usize| if n == bad { "{\"n\":\"bad\"}".into() } else { format!("{{\n\"n\": {n}}}") };
        let events = Vec::from_iter((0..100).map(|n| event(&row(n), &[("table", tables[n % tables.len()])])));
        let mut sink = sink(
            &format!("{}; gzip = true; rollback.500 = false", server.endpoint("%{table}", "JSONEachRow")),
            &events,
        );
        support::wait_until("all are through", || sink.drain().is_ok());
        let all =
            server.query(&format!("SELECT count(), sum(n) FROM merge(default, '^({})$')", tables.join("|")));
        assert_eq!(all, format!("99\t{}\n", 4950 - bad));
        assert!(
            matches!(&sink.dead_letters()[..], [(body, why)] if *body == row(bad) && why.contains("Cannot parse"))
        );
    }
}

#[test]
fn a_table_that_is_missing_repeats_no_row_of_another() {
    let server = ClickHouse::new();
    server.create("early", "n UInt32");
    let events =
        [("1", "early"), ("1", "early"), ("2", "late")].map(|(row, table)| event(row, &[("table", table)]));
    let mut sink = sink(&server.endpoint("%{table}", "TSV"), &events);
    for _ in 0..3 {
        sink.drain().unwrap_err();
    }
    server.create("late", "n UInt32");
    sink.drain().unwrap();
    assert_eq!(
        ["early", "late"].map(|table| server.query(&format!("SELECT n FROM {table}"))),
        ["1\n1\n", "2\n"]
    );
}

#[test]
fn a_blank_event_does_not_show_that_the_server_works() {
    let server = ClickHouse::new();
    server.create("logs", "n UInt32");
    let mut sink = sink(&server.endpoint("logs", "(("), &["1", "2", "", "3", ""].map(Event::new));
    assert!(sink.drain().unwrap_err().to_string().contains("400"));
    assert_eq!(sink.dead_letters(), []);
}

#[test]
fn a_missing_table_and_a_wrong_login_at_the_proxy_are_named_and_lose_nothing() {
    let (server, proxy) = (ClickHouse::new(), Proxy::start());
    let through = |password| {
        let settings = format!("{}; proxy = {}", server.endpoint("logs", "TSV"), proxy.url(password));
        sink(&settings, &["1", "2"].map(Event::new))
    };
    let error = through("wr0ng").drain().unwrap_err().to_string();
    assert!(error.contains("answered 40") && !error.contains("wr0ng"), "{error}");
    let mut sink = through(Proxy::PASSWORD);
    assert!(sink.drain().unwrap_err().to_string().contains("default.logs doesn't exist"));
    server.create("logs", "n UInt32");
    sink.drain().unwrap();
    assert_eq!(server.query("SELECT n FROM logs"), "1\n2\n");
    assert!(proxy.log().contains(&format!("POST http://127.0.0.1:{}/?query=INSERT", server.port)));
}

#[test]
fn nothing_is_lost_though_the_agent_and_the_server_are_killed() {
    let (server, feed, trial) = (ClickHouse::new(), Feed::new(), KillTrial::from_env());
    server.create("logs", "line String");
    let sink = format!(
        "type = http\n{}\nbatchFormat = lines\nmaxInFlight = 4\nmaxBackoffSleep = 200",
        server.endpoint("logs", "TSV")
    );
    let count =
        |what: &str| server.query(&format!("SELECT {what} FROM logs")).trim().parse::<u64>().unwrap_or(0);
    let config = feed.config("type = file\nminimumRequiredSpace = 1048576", &sink);
    let agent = trial.run(
        &feed,
        &config,
        || count("count()"),
        || {
            server.process.lock().take().unwrap().kill();
            server.start();
        },
    );
    agent.wait_until("all have arrived", || count("uniqExact(line)") >= trial.events);
    agent.stop();
    assert_each_once("distinct rows", server.query("SELECT DISTINCT line FROM logs").lines(), trial.events);
    println!("{} rows were repeats", count("count()") - trial.events);
}

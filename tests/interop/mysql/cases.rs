//! What is particular to MySQL and MariaDB.

use logchute::api::{ComponentError, Environment};
use logchute::{Event, FileChannel};

use super::IS_MARIADB;
use super::refusals::{A_DAY, Flow};
use super::sink::Site;
use crate::server::Server;
use crate::support::{Feed, KillTrial, SteppedSink, assert_each_once, lines, numbered, put};

#[test]
fn the_default_table_keeps_any_body_and_all_headers() {
    let site = Site::new("");
    let event = Event::new([0xff, 0, b'\'']).with_header("host", "wé\u{1f600}\"\\").with_header("nul", "\0");
    put(&site.channel, &[event.with_header("timestamp", "1500")]);
    let columns = [("columns.machine", "host"), ("columns.absent", "absent"), ("columns.at", "timestamp")];
    site.sink(&columns).drain(9).unwrap();
    let values = "hex(body), json_unquote(json_extract(headers, '$.host')), machine, absent IS NULL, at";
    assert_eq!(
        site.database.sql(&format!("SELECT {values} FROM logs")),
        ["FF0027|wé\u{1f600}\"\\|wé\u{1f600}\"\\|1|1500"]
    );
}

#[test]
fn values_take_their_columns_types_or_are_dead_lettered_and_never_cut() {
    let table = "CREATE TABLE logs (body VARCHAR(5) UNIQUE, status TINYINT NOT NULL CHECK (status > 0), \
                 at TIMESTAMP(3) NULL, data JSON, kind ENUM('a'))";
    let columns = [
        ("columns.status", "status"),
        ("columns.at", "timestamp"),
        ("columns.data", "data"),
        ("columns.kind", "kind"),
    ];
    let mut flow = Flow::new(&[table], &columns);
    let event = |body: &[u8], name, value| {
        Event::new(body).with_header("status", "1").with_header("timestamp", "1500").with_header(name, value)
    };
    let bad = [
        event(b"too long", "", ""),
        event(b"\xff", "", ""),
        event(b"first", "", ""),
        event(b"1", "status", "one"),
        event(b"2", "status", "300"),
        event(b"3", "status", "0"),
        event(b"4", "timestamp", "soon"),
        event(b"5", "data", "{"),
        event(b"6", "kind", "b"),
        Event::new("7"),
    ];
    flow.put(&[&[event(b"first", "", "")], &bad[..], &[event(b"last", "kind", "a")]].concat());
    flow.drain(&[0; 3]).unwrap();
    let rows = flow.database.sql("SELECT body, at FROM logs ORDER BY body");
    assert_eq!(rows, ["first|1970-01-01 00:00:01.500", "last|1970-01-01 00:00:01.500"]);
    assert_eq!(flow.dead().len(), bad.len());
}

#[test]
fn a_triggers_error_of_any_kind_costs_only_its_own_row() {
    let signals = ["08000", "70100", "42000", "HY000"].map(|state| format!("SIGNAL SQLSTATE '{state}'"));
    for action in signals.iter().map(String::as_str).chain(["SET NEW.at = str_to_date(NEW.body, '%Y')"]) {
        let trigger = format!(
            "CREATE TRIGGER guard BEFORE INSERT ON logs FOR EACH ROW IF NEW.body = 'bad' THEN {action}; END IF"
        );
        let mut flow = Flow::new(&["CREATE TABLE logs (body TEXT, at DATE)"], &[]);
        flow.database.sql_in_mode("STRICT_ALL_TABLES", &trigger);
        flow.put_bodies(&["a", "b", "bad", "c"]);
        flow.drain(&[0; 3]).unwrap();
        assert_eq!((flow.bodies().concat(), flow.dead().concat()), ("abc".into(), "bad".into()), "{action}");
    }
}

#[test]
fn a_trigger_can_make_one_row_wait() {
    let trigger = "CREATE TRIGGER guard BEFORE INSERT ON logs FOR EACH ROW \
                   IF NEW.body = 'b' THEN SIGNAL SQLSTATE '55000'; END IF";
    let mut flow = Flow::new(&["CREATE TABLE logs (body TEXT)", trigger], &[]);
    flow.put_bodies(&["a", "b", "c"]);
    flow.drain(A_DAY).unwrap_err();
    flow.database.sql("DROP TRIGGER guard");
    flow.drain(&[]).unwrap();
    assert_eq!((flow.bodies().concat(), flow.dead()), ("abc".into(), vec![]));
}

#[test]
fn a_days_last_moment_keeps_its_date_and_a_zero_stays_a_zero() {
    let table = "CREATE TABLE logs (body TEXT, day DATE, at DATETIME, id INT AUTO_INCREMENT KEY)";
    let columns = [("columns.day", "timestamp"), ("columns.at", "timestamp"), ("columns.id", "id")];
    let mut flow = Flow::new(&[table], &columns);
    flow.put(&[Event::new("a").with_header("timestamp", "86399999").with_header("id", "0")]);
    flow.drain(&[]).unwrap();
    assert_eq!(flow.database.sql("SELECT day, at, id FROM logs"), ["1970-01-01|1970-01-01 23:59:59|0"]);
}

#[test]
fn only_a_row_that_is_over_the_servers_packet_by_itself_is_dead_lettered() {
    let mut flow = Flow::new(&[], &[]);
    flow.put(&[900 << 10, 3500 << 10, 5 << 20, 1].map(|bytes| Event::new(vec![b'x'; bytes])));
    flow.drain(&[]).unwrap();
    assert_eq!(flow.database.sql("SELECT length(body) >> 10 FROM logs ORDER BY 1"), ["0", "900", "3500"]);
    assert_eq!(flow.dead().len(), 1);
}

#[test]
fn rows_wait_for_a_partition_that_comes_late() {
    let table = "CREATE TABLE logs (body VARCHAR(20)) \
                 PARTITION BY RANGE COLUMNS (body) (PARTITION early VALUES LESS THAN ('event 000147'))";
    let mut flow = Flow::new(&[table], &[]);
    flow.put(&numbered(0..300));
    let error = flow.drain(A_DAY).unwrap_err().to_string();
    assert!(error.contains("no partition"), "{error}");
    flow.database.sql("ALTER TABLE logs ADD PARTITION (PARTITION late VALUES LESS THAN (MAXVALUE))");
    flow.drain(&[]).unwrap();
    assert_eq!((flow.bodies(), flow.dead()), (lines(0..300), vec![]));
}

#[test]
fn a_table_without_transactions_is_refused() {
    let site = Site::new("body TEXT");
    put(&site.channel, &numbered(0..3));
    for table in ["logs", "logchute_position"] {
        let mut running = site.sink(&[]);
        running.step(1, true).unwrap();
        site.database.sql(&format!("ALTER TABLE {table} ENGINE = MyISAM"));
        for outcome in [running.drain(9), site.try_sink("k1", &[]).and_then(|mut sink| sink.drain(9))] {
            let error = outcome.unwrap_err().to_string();
            // MySQL itself may refuse first.
            assert!(
                error.contains(&format!("`{table}` is MyISAM")) || error.contains("(error 1785)"),
                "{error}"
            );
        }
        site.database.sql(&format!("ALTER TABLE {table} ENGINE = InnoDB"));
    }
    site.sink(&[]).drain(9).unwrap();
    assert_eq!(site.bodies(), lines(0..3));
}

#[test]
fn a_wrong_login_or_a_missing_table_does_not_end_the_agents_start() {
    let site = Site::new("");
    for (setting, cause) in [(("password", "wrong"), "Access denied"), (("createTable", "false"), "no table")]
    {
        let error = site.try_sink("k1", &[setting]).map(drop).unwrap_err();
        assert!(matches!(error, ComponentError::Outage(_)) && error.to_string().contains(cause), "{error:?}");
    }
}

#[test]
fn a_trigger_may_fill_a_mandatory_column() {
    let trigger = "CREATE TRIGGER fill BEFORE INSERT ON logs FOR EACH ROW SET NEW.size = length(NEW.body)";
    let mut flow = Flow::new(&["CREATE TABLE logs (body TEXT NOT NULL, size INT NOT NULL)", trigger], &[]);
    flow.put_bodies(&["abc"]);
    flow.drain(&[]).unwrap();
    assert_eq!(flow.database.sql("SELECT size FROM logs"), ["3"]);
}

#[test]
fn the_server_the_password_and_the_clients_certificate_are_checked() {
    let site = Site::new("body TEXT");
    let (server, user) = (&site.database.server, &site.database.name);
    let connect = |host: &str, options: &str| {
        let options = options.replace('@', &format!("{}/", server.certificates.dir().display()));
        let url = format!("{}&{options}", site.database.url().replace("127.0.0.1", host));
        site.try_sink("k1", &[("url", &url)]).map(drop).map_err(|error| error.to_string())
    };
    connect("127.0.0.1", "sslMode=VERIFY_IDENTITY&serverSslCert=@ca.crt").unwrap();
    connect("localhost", "sslMode=VERIFY_CA&trustCertificateKeyStoreUrl=file:@ca.crt").unwrap();
    connect("127.0.0.1", "useSSL=false&useUnicode=true").unwrap();
    connect("nowhere.invalid", &format!("localSocket={}", server.socket().display())).unwrap();
    for (host, options) in [
        ("localhost", "sslMode=VERIFY_IDENTITY&serverSslCert=@ca.crt"),
        ("127.0.0.1", "sslMode=VERIFY_CA&serverSslCert=@own.crt"),
        ("127.0.0.1", "sslMode=VERIFY_IDENTITY"),
    ] {
        assert!(connect(host, options).unwrap_err().contains("certificate"), "{options}");
    }
    let refused = connect("127.0.0.1", "password=hunter2").unwrap_err();
    assert!(refused.contains("Access denied") && !refused.contains("hunter2"), "{refused}");

    server.sql(&format!(
        "CREATE USER {user}@localhost REQUIRE X509; GRANT ALL ON {user}.* TO {user}@localhost"
    ));
    assert!(connect("127.0.0.1", &format!("user={user}&password=")).unwrap_err().contains("Access denied"));
    connect("127.0.0.1", &format!("user={user}&password=&keyStore=@client.pem")).unwrap();
}

#[test]
fn a_user_who_may_only_insert_writes_each_row_once() {
    let site = Site::new("body TEXT");
    let user = &site.database.name;
    site.database.sql(&format!(
        "CREATE TABLE logchute_position (channel BIGINT NOT NULL, target VARBINARY(256) NOT NULL, \
         version BIGINT NOT NULL, written LONGBLOB NOT NULL, PRIMARY KEY (channel, target)); \
         CREATE USER {user}@localhost IDENTIFIED BY 'made up'; GRANT INSERT ON logs TO {user}@localhost; \
         GRANT SELECT, INSERT, UPDATE, DELETE ON logchute_position TO {user}@localhost"
    ));
    put(&site.channel, &numbered(0..5));
    // With no TLS, MySQL's first login takes the server's public key.
    let (url, table) = (site.database.server.url("") + "&sslMode=DISABLED", format!("{user}.logs"));
    let mut sink = site.sink(&[("url", &url), ("table", &table), ("user", user), ("password", "made up")]);
    sink.step(3, false).unwrap();
    sink.drain(2).unwrap();
    assert_eq!(site.bodies(), lines(0..5));
}

#[test]
fn a_server_that_skips_syncs_or_lacks_tls_is_used_only_if_that_is_allowed() {
    let (server, dir) = (Server::new(IS_MARIADB), tempfile::tempdir().unwrap());
    server.sql("CREATE DATABASE logs");
    server.kill();
    server.start(false);
    let channel = FileChannel::open(dir.path()).unwrap();
    let start = |options: &str, allowed| {
        let url = server.url("logs") + options;
        let settings = [("url", url.as_str()), ("table", "logs"), ("allowUnsyncedCommits", allowed)];
        SteppedSink::try_start("sql", &settings, &channel, &Environment::new("k1"))
            .map_err(|error| error.to_string())
    };
    assert!(start("&useSSL=true", "false").map(drop).unwrap_err().contains("SSL"));
    let mut sink = start("", "false").unwrap();
    put(&channel, &numbered(0..3));
    server.sql("SET GLOBAL innodb_flush_log_at_trx_commit = 2");
    assert!(sink.drain(9).unwrap_err().to_string().contains("`innodb_flush_log_at_trx_commit` to 1"));
    // Only MySQL has a binary log by default.
    server.sql("SET GLOBAL innodb_flush_log_at_trx_commit = 1, GLOBAL sync_binlog = 0");
    assert_eq!(start("", "false").is_err_and(|error| error.contains("`sync_binlog` to 1")), !IS_MARIADB);
    server.sql("SET GLOBAL innodb_flush_log_at_trx_commit = 0");
    start("", "true").unwrap().drain(9).unwrap();
    assert_eq!(server.sql("SELECT count(*) FROM logs.logs"), ["3"]);
}

#[test]
fn each_row_arrives_once_though_the_agent_and_the_server_are_killed() {
    let (server, feed, trial) = (Server::new(IS_MARIADB), Feed::new(), KillTrial::from_env());
    server.sql("CREATE DATABASE logs; CREATE TABLE logs.logs (id SERIAL PRIMARY KEY, body TEXT)");
    let sink = format!(
        "type = sql\ntable = logs\nurl = {}\nbatchSize = 1000\nmaxBackoffSleep = 200",
        server.url("logs")
    );
    let number = |of: &str| server.sql(&format!("SELECT {of} FROM logs.logs"))[0].parse::<u64>().unwrap();
    let agent = trial.run(
        &feed,
        &feed.config("type = file", &sink),
        || number("coalesce(max(id), 0)"),
        || {
            server.kill();
            server.start(true);
        },
    );
    for share in 1..=10 {
        agent.wait_until("more rows are written", || number("count(*)") >= trial.events * share / 10);
    }
    agent.stop();
    assert_each_once(
        "to the table",
        server.sql("SELECT body FROM logs.logs").iter().map(String::as_str),
        trial.events,
    );
}

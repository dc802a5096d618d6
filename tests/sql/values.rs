//! What SQLite and PostgreSQL do with a row's values, and MySQL does otherwise.

use logchute::Event;

use crate::refusals::Flow;
use crate::sink::Site;
use crate::support::put;

#[test]
fn the_default_table_keeps_any_body_and_all_headers() {
    let site = Site::new("");
    put(
        &site.channel,
        &[Event::new([0xff, 0, b'\'']).with_header("host", "wéb\"1").with_header("nul", "\0")],
    );
    site.sink(&[("columns.machine", "host"), ("columns.absent", "absent")]).drain(9).unwrap();
    assert_eq!(
        site.database.sql("SELECT body, headers, machine, CAST(absent IS NULL AS INTEGER) FROM logs"),
        [r#"\xff0027|{"host":"wéb\"1","nul":"\u0000"}|wéb"1|1"#]
    );
}

#[test]
fn rows_that_break_a_rule_about_their_own_values_are_dead_lettered_however_many() {
    let table = "CREATE TABLE logs (body TEXT UNIQUE, host TEXT NOT NULL CHECK (host <> 'bad'))";
    let mut flow = Flow::new(&[table], &[("columns.host", "host")]);
    let row = |body: &str, host| Event::new(body).with_header("host", host);
    flow.put(&[vec![row("same", "a"); 50], vec![Event::new("no host"), row("other", "bad")]].concat());
    flow.drain(&[]).unwrap();
    assert_eq!((flow.bodies(), flow.dead().len()), (vec!["same".into()], 51));
}

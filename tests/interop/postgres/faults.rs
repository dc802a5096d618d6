//! Refusals that only PostgreSQL has.

use logchute::Event;

use crate::refusals::{A_DAY, Flow};
use crate::support::{lines, numbered};

#[test]
fn a_trigger_may_refuse_a_row_with_any_code() {
    for statement in [
        "SELECT 1 INTO STRICT NEW.body WHERE false",
        "ASSERT false",
        "RAISE 'no'",
        "RAISE 'no' USING ERRCODE = 'ZZ999'",
        "RAISE insufficient_privilege",
        "RAISE feature_not_supported",
        "RAISE check_violation",
    ] {
        let mut flow = Flow::new(&["CREATE TABLE logs (body TEXT)"], &[]);
        flow.database.add_trigger(&format!("IF NEW.body = 'bad' THEN {statement}; END IF"));
        flow.put_bodies(&["a", "bad", "b"]);
        flow.drain(&[]).expect(statement);
        assert_eq!((flow.bodies(), flow.dead()), (vec!["a".into(), "b".into()], vec!["bad".into()]));
    }
}

#[test]
fn a_value_that_its_type_cannot_hold_is_dead_lettered_at_once() {
    let extensions = "CREATE EXTENSION hstore; CREATE EXTENSION ltree; CREATE DOMAIN word AS TEXT NOT NULL CHECK (VALUE = 'a')";
    let mut flow = Flow::new(&[extensions], &[]);
    for (kind, good) in
        [("hstore", "a=>1"), ("ltree", "a.b"), ("tsquery", "a"), ("varchar(3)", "a"), ("word", "a")]
    {
        flow.database.sql(&format!("DROP TABLE IF EXISTS logs; CREATE TABLE logs (body {kind})"));
        flow.restart();
        let before = flow.dead().len();
        flow.put_bodies(&[good, "a b..=>,"]);
        flow.drain(&[]).expect(kind);
        assert_eq!((flow.database.sql("SELECT body FROM logs").len(), flow.dead().len()), (1, before + 1));
    }
}

const PARTITIONED: &str = "CREATE TABLE logs (body TEXT) PARTITION BY RANGE (body); \
                           CREATE TABLE early PARTITION OF logs FOR VALUES FROM ('e') TO ('event 000147')";

#[test]
fn rows_wait_for_a_partition_that_comes_late() {
    let mut flow = Flow::new(&[PARTITIONED], &[]);
    // A straggler from the old range follows the first rows of the new one.
    flow.put(&[numbered(0..146), numbered(147..1000), numbered(146..147)].concat());
    let error = flow.drain(A_DAY).unwrap_err().to_string();
    assert!(error.contains("no partition"), "{error}");
    flow.database.sql("CREATE TABLE late PARTITION OF logs DEFAULT");
    flow.drain(&[]).unwrap();
    assert_eq!((flow.bodies(), flow.dead()), (lines(0..1000), vec![]));
}

#[test]
fn strays_that_no_partition_takes_hold_up_the_rest_once() {
    let mut flow = Flow::new(&[PARTITIONED], &[]);
    let stray = [Event::new("1970")];
    flow.put(&[&stray[..], &numbered(0..10), &stray].concat());
    flow.drain(&[5, 30]).unwrap_err();
    assert_eq!(flow.dead(), [""; 0]);
    flow.drain(&[30, 0]).unwrap_err();
    flow.put(&numbered(10..20));
    flow.drain(&[]).unwrap();
    assert_eq!((flow.bodies(), flow.dead().len()), (lines(0..20), 2));
}

#[test]
fn a_sequence_that_lags_behind_its_table_costs_no_row() {
    let table = "CREATE TABLE logs (id SERIAL PRIMARY KEY, body TEXT); \
                 INSERT INTO logs SELECT generate_series(1, 20), 'old'";
    let mut flow = Flow::new(&[table], &[]);
    flow.put(&numbered(0..30));
    flow.drain(&[1; 9]).unwrap();
    assert_eq!((&flow.bodies()[..30], flow.dead()), (&lines(0..30)[..], vec![]));
}

#[test]
fn a_column_that_is_widened_takes_wider_values_at_once() {
    let mut flow = Flow::new(&["CREATE TABLE logs (body INTEGER)"], &[]);
    flow.put_bodies(&["1", "3000000000"]);
    flow.drain(&[]).unwrap();
    flow.database.sql("ALTER TABLE logs ALTER body TYPE BIGINT");
    flow.put_bodies(&["4000000000"]);
    flow.drain(&[0]).unwrap();
    assert_eq!(flow.dead(), ["3000000000"]);
    assert_eq!(flow.bodies(), ["1", "4000000000"]);
}

//! `rowtide verify --warehouse`

use std::sync::atomic::{AtomicBool, Ordering};
use std::{env, thread};

use rowtide_rig::Config;
use serde_json::{Value, json};

use super::site::{Site, entry, keys};
use crate::support::{COLUMNS, T, assert_mentions, capture, filled, loaded};

on_both!(
    each_difference_is_found_without_the_source_and_then_repaired;
    three_differences_are_found_under_writes_and_nothing_else,
    what_waits_for_the_loader_is_no_difference_unless_it_has_stopped,
    extra_rows_beside_an_incomplete_topic_are_reported_and_kept,
);

/// Returns the differences as `[difference, key, columns]`, and the summaries.
#[track_caller]
fn verify(site: &Site, config: &Config, arguments: &[&str], code: i32) -> (Value, Vec<Value>) {
    let arguments = [&["verify", "--warehouse", "--json"], arguments].concat();
    let output = site.rig.exec(config, &arguments).expect_code(code).stdout;
    let lines = output
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap());
    let (summaries, differences): (Vec<_>, Vec<_>) =
        lines.partition(|line| line["type"] == "summary");
    let brief = |line: &Value| json!([line["difference"], line["key"], line["columns"]]);
    let mut differences = Vec::from_iter(differences.iter().map(brief));
    differences.sort_by_key(Value::to_string);
    (differences.into(), summaries)
}

fn planted() -> Value {
    json!([["different", {"id": 2}, ["v"]], ["extra", {"id": 0}, []], ["missing", {"id": 1}, []]])
}

fn plant(site: &Site, table: &str) {
    site.exec(&format!(
        "DELETE FROM {table} WHERE id = 1; UPDATE {table} SET v = 'V2' WHERE id = 2; \
         INSERT INTO {table} (id, v) VALUES (0, 'extra')"
    ));
}

fn each_difference_is_found_without_the_source_and_then_repaired(site: &Site) {
    let connector = loaded(&site.rig, "all", 1..=5);
    let ways = ["dimension", "history", "mirror"];
    let mut entries = Vec::from(
        ways.map(|way| keys(entry(T, &format!("dw.{way}"), way), "keep_where = 'id < 0'")),
    );
    entries.push(entry(T, "dw.staging", "staging"));
    let loader = site.loader(entries);
    site.load(&loader);
    site.publish(
        &connector,
        "UPDATE dbo.t SET v = 'new' WHERE id = 5; DELETE FROM dbo.t WHERE id = 4",
    );
    site.load(&loader);
    for way in ways {
        plant(site, &format!("dw.{way}"));
        site.exec(&format!(
            "INSERT INTO dw.{way} (id, v) VALUES (-1, 'unknown')"
        ));
    }
    let results =
        |summaries: Vec<Value>| Value::from_iter(summaries.iter().map(|s| s["result"].clone()));

    for way in ways {
        let (differences, summaries) = verify(site, &loader, &[&format!("dw.{way}")], 1);
        assert_eq!(differences, planted(), "{way}");
        assert_eq!(
            (&summaries[0]["rows"], &summaries[0]["source"]),
            (&json!(4), &json!(T))
        );
    }
    let (_, summaries) = verify(site, &loader, &["dw.mirror", "--repair"], 1);
    assert_mentions(&summaries[0]["reason"], &["when it next runs"]);
    let mut running = site.rig.spawn(&loader, &["load"]);
    running.wait_until("the waiting repair", || {
        site.count("dw.rowtide_repairs") == 0
    });
    running.wait_until("every run", || {
        site.count("dw.rowtide_loads WHERE outcome = 'running'") == 4
    });
    let (_, summaries) = verify(site, &loader, &["--repair"], 0);
    running.stop();

    assert_eq!(
        results(summaries),
        json!(["repaired", "repaired", "equal", "unverifiable"])
    );
    assert_eq!(
        results(verify(site, &loader, &[], 0).1),
        json!(["equal", "equal", "equal", "unverifiable"])
    );
    for way in ["dimension", "mirror"] {
        assert_eq!(site.runs(way)[2], json!(["done", 0, 3]), "{way}");
    }
}

fn three_differences_are_found_under_writes_and_nothing_else(site: &Site) {
    let rows: i64 =
        env::var("ROWTIDE_TEST_VERIFY_ROWS").map_or(3000, |rows| rows.parse().expect("a number"));
    let sql = &site.rig.sql;
    sql.exec(format!("CREATE TABLE {T} ({COLUMNS})"));
    sql.exec(format!(
        "INSERT INTO {T} SELECT value, CONCAT('v', value) FROM GENERATE_SERIES(1, {rows})"
    ));
    capture(&site.rig, T, "all");
    let connector = site.rig.config().table(T).with("mode", "all");
    let loader = site.loader_of_t(&["mirror"]);
    site.rig.run_once(&connector);
    site.load(&loader);
    site.publish(&connector, "UPDATE dbo.t SET v = 'last' WHERE id = 3");
    site.load(&loader);
    plant(site, "dw.mirror");
    let (_running, mut loading) = (site.rig.run(&connector), site.rig.spawn(&loader, &["load"]));
    let (session, is_done) = (sql.session(), AtomicBool::new(false));

    thread::scope(|scope| {
        scope.spawn(|| {
            let (session, mut n) = (session, 0);
            while !is_done.load(Ordering::Relaxed) && 10 + 2 * n < rows {
                let (updated, deleted, added) = (10 + 2 * n, 11 + 2 * n, rows + 1 + n);
                session.exec(format!(
                    "UPDATE dbo.t SET v = 'new' WHERE id = {updated}; DELETE FROM dbo.t WHERE id = {deleted}; \
                     INSERT INTO dbo.t VALUES ({added}, 'added')"
                ));
                session.wait_for_capture();
                n += 1;
            }
        });
        let _done = SetOnDrop(&is_done);
        loading.wait_until("the first writes", || {
            site.count(&format!("dw.mirror WHERE id > {rows}")) > 0
        });
        for _ in 0..2 {
            assert_eq!(verify(site, &loader, &[], 1).0, planted());
        }
    });
}

struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

fn what_waits_for_the_loader_is_no_difference_unless_it_has_stopped(site: &Site) {
    let connector = loaded(&site.rig, "net", 1..=3);
    site.exec("CREATE TABLE narrow (id int PRIMARY KEY, v varchar(3))");
    let config = site.with_warehouse(connector.clone(), [entry(T, "narrow", "mirror")]);
    assert_mentions(
        &verify(site, &config, &[], 1).1[1]["reason"],
        &["has not been loaded"],
    );
    site.load(&config);
    site.publish(
        &connector,
        "UPDATE dbo.t SET v = 'too long' WHERE id = 1; DELETE FROM dbo.t WHERE id = 2",
    );

    let (_, summaries) = verify(site, &config, &[], 0);
    let brief = |s: &Value| {
        json!([
            s["table"].as_str().unwrap().ends_with("narrow"),
            s["result"],
            s["changing"]
        ])
    };
    assert_eq!(
        Value::from_iter(summaries.iter().map(brief)),
        json!([[false, "equal", 0], [true, "equal", 2]])
    );

    site.try_load(&config).expect_code(1);
    let (differences, summaries) = verify(site, &config, &[], 1);
    assert_eq!(differences[0], json!(["different", {"id": 1}, ["v"]]));
    assert_mentions(
        &summaries[1]["reason"],
        &["the loader has stopped it", "too long"],
    );
}

fn extra_rows_beside_an_incomplete_topic_are_reported_and_kept(site: &Site) {
    let connector = filled(&site.rig, "net", 1..=2).with("initial_load", false);
    site.rig.run_once(&connector);
    site.exec(&format!("CREATE TABLE m ({COLUMNS})"));
    site.exec("INSERT INTO m VALUES (1, 'v1'), (2, 'v2')");
    site.publish(&connector, "UPDATE dbo.t SET v = 'new' WHERE id = 1");
    let loader = site.loader([entry(T, "m", "mirror")]);
    let mut running = site.rig.spawn(&loader, &["load"]);
    running.wait_for_log(&["keeps 1 rows"]);

    let (differences, summaries) = verify(site, &loader, &["--repair"], 1);

    assert_eq!(differences, json!([["extra", {"id": 2}, []]]));
    assert_mentions(&summaries[0]["reason"], &["may be right", "rowtide resync"]);
    assert_eq!(site.count("m"), 2);
}

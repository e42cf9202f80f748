//! `apply = "history"`

use serde_json::{Value, json};

use super::site::{Site, entry, keys};
use crate::support::{T, TRACKING, command, loaded};

on_both!(
    each_version_gets_one_row_wherever_batches_end;
    a_version_begins_when_it_was_committed,
    a_repeat_a_resync_and_a_reload_add_no_row,
    a_filled_history_is_taken_over_and_its_stale_rows_are_closed,
    versions_that_another_tool_wrote_are_not_added_again,
);

fn versions(site: &Site, table: &str) -> Value {
    site.grid(&format!(
        "SELECT id, v, is_current FROM {table} ORDER BY id, __position"
    ))
}

/// Asserts that no version ends before it begins, or after a later one of its key begins.
#[track_caller]
fn assert_in_order(site: &Site, table: &str) {
    let overlapping = format!(
        "{table} AS a JOIN {table} AS b ON a.id = b.id AND a.__position < b.__position \
         WHERE a.valid_to IS NULL OR a.valid_to > b.valid_from"
    );
    let malformed = format!(
        "{table} WHERE valid_to < valid_from OR valid_to IS NULL AND is_current = '0' \
         OR valid_to IS NOT NULL AND is_current = '1'"
    );
    assert_eq!((site.count(&overlapping), site.count(&malformed)), (0, 0));
}

fn each_version_gets_one_row_wherever_batches_end(site: &Site) {
    let connector = loaded(&site.rig, "all", 1..=3);
    site.publish(
        &connector,
        "UPDATE dbo.t SET v = 'a' WHERE id = 1; UPDATE dbo.t SET v = 'A' WHERE id = 1; \
         DELETE FROM dbo.t WHERE id = 2; INSERT INTO dbo.t VALUES (2, 'v2'); DELETE FROM dbo.t WHERE id = 2; \
         BEGIN TRANSACTION; DELETE FROM dbo.t WHERE id IN (1, 3); \
         INSERT INTO dbo.t VALUES (1, 'b'), (3, 'v3'); COMMIT TRANSACTION",
    );

    for (table, batch_bytes) in [("dw.whole", 1 << 20), ("dw.single", 1)] {
        site.load(
            &site
                .loader([entry(T, table, "history")])
                .set("warehouse.batch_bytes", batch_bytes),
        );

        assert_eq!(
            versions(site, table),
            json!([
                [1, "v1", false],
                [1, "a", false],
                [1, "A", false],
                [1, "b", true],
                [2, "v2", false],
                [2, "v2", false],
                [3, "v3", true],
            ]),
            "{table}"
        );
        assert_in_order(site, table);
    }
}

fn a_version_begins_when_it_was_committed(site: &Site) {
    let (connector, loader) = (site.source(), site.loader_of_t(&["history"]));
    site.publish(
        &connector,
        "INSERT INTO dbo.t VALUES (1, 'a'); UPDATE dbo.t SET v = 'b'; DELETE FROM dbo.t",
    );

    site.load(&loader);

    let events = site
        .rig
        .messages(T)
        .into_iter()
        .filter(|message| message.record.value.is_some());
    let commits = Vec::from_iter(events.map(|event| event.source()["ts_ms"].clone()));
    let millis = |column: &str| {
        site.either(
            format!("(extract(epoch FROM {column}) * 1000)::bigint AS {column}"),
            format!(
                "DATEDIFF_BIG(millisecond, CAST('1970-01-01' AS datetime2), {column}) AS {column}"
            ),
        )
    };
    let (from, to) = (millis("valid_from"), millis("valid_to"));
    assert_eq!(
        site.grid(&format!("SELECT {from}, {to} FROM dw.history ORDER BY v")),
        json!([&commits[0..2], &commits[1..3]])
    );
}

fn a_repeat_a_resync_and_a_reload_add_no_row(site: &Site) {
    let (connector, loader) = (
        loaded(&site.rig, "all", 1..=2),
        site.loader_of_t(&["history"]),
    );
    site.publish(
        &connector,
        "UPDATE dbo.t SET v = 'a'; UPDATE dbo.t SET v = 'b' WHERE id = 1; DELETE FROM dbo.t WHERE id = 2",
    );
    site.load(&loader);
    let all = || site.grid("SELECT * FROM dw.history ORDER BY id, __position");
    let (before, topic) = (all(), site.rig.topic(T));
    assert_eq!(site.count("dw.history"), 5);

    // This is what a connector that delivers at least once does after a crash.
    for record in site
        .rig
        .messages(T)
        .into_iter()
        .map(|message| message.record)
    {
        if let (Some(key), Some(value)) = (record.key, record.value) {
            site.rig
                .kafka
                .produce_to(&topic, record.partition, &key, &value);
        }
    }
    site.load(&loader);
    assert_eq!(all(), before);
    site.resync(&connector);
    site.load(&loader);
    assert_eq!(all(), before);
    command(&site.rig, &loader, "load --reconcile");
    assert_eq!(all(), before);

    // An older copy gets back the versions that it lacks, and not only the last.
    site.publish(
        &connector,
        "UPDATE dbo.t SET v = 'c'; UPDATE dbo.t SET v = 'd'",
    );
    site.load(&loader);
    let whole = versions(site, "dw.history");
    site.exec(
        "DELETE FROM dw.history WHERE v IN ('c', 'd'); \
         UPDATE dw.history SET is_current = '1', valid_to = NULL WHERE v = 'b'",
    );
    site.load(&loader);
    assert_eq!(versions(site, "dw.history"), whole);
    assert_in_order(site, "dw.history");
}

fn a_filled_history_is_taken_over_and_its_stale_rows_are_closed(site: &Site) {
    let connector = loaded(&site.rig, TRACKING, 1..=2);
    let time = site.either("timestamp", "datetime");
    site.exec(&format!(
        "CREATE TABLE scd (id int, v varchar(50), valid_from {time}, valid_to {time}, flag char(1))"
    ));
    site.exec(
        "INSERT INTO scd VALUES (1, 'v0', '2000-01-01', '2001-01-01', 'N'), (1, 'v1', '2001-01-01', NULL, 'Y'), \
         (2, 'old', '2999-01-01', NULL, 'Y'), (3, 'gone', '2001-01-01', NULL, 'Y')",
    );
    let loader = site.loader([keys(
        entry(T, "scd", "history"),
        "active_column = 'flag'\nactive_values = ['Y', 'N']",
    )]);

    site.load(&loader);
    site.publish(&connector, "DELETE FROM dbo.t WHERE id = 1");
    site.load(&loader);

    assert_eq!(
        site.grid("SELECT id, v, flag FROM scd ORDER BY id, v"),
        json!([
            [1, "v0", "N"],
            [1, "v1", "N"],
            [2, "old", "N"],
            [2, "v2", "Y"],
            [3, "gone", "N"]
        ])
    );
    assert_eq!(
        site.count("scd WHERE flag = 'N' AND valid_to >= valid_from"),
        4
    );
    assert_eq!(
        site.count("scd WHERE v = 'v2' AND valid_from = '2999-01-01'"),
        1
    );
}

fn versions_that_another_tool_wrote_are_not_added_again(site: &Site) {
    let connector = loaded(&site.rig, "all", 1..=3);
    site.publish(
        &connector,
        "UPDATE dbo.t SET v = 'b'; UPDATE dbo.t SET v = 'c' WHERE id = 2; \
         DELETE FROM dbo.t WHERE id = 3",
    );
    let time = site.either("timestamp", "datetime2");
    site.exec(&format!(
        "CREATE TABLE scd (id int, v varchar(50), valid_from {time}, valid_to {time}, flag char(1))"
    ));
    for id in 1..=3 {
        site.exec(&format!(
            "INSERT INTO scd VALUES ({id}, 'v{id}', '2000-01-01', '2001-01-01', 'N'), \
             ({id}, 'b', '2001-01-01', NULL, 'Y')"
        ));
    }
    let loader = site.loader([keys(
        entry(T, "scd", "history"),
        "active_column = 'flag'\nactive_values = ['Y', 'N']\nkeep_where = 'id = 3'",
    )]);

    site.load(&loader);
    site.publish(&connector, "UPDATE dbo.t SET v = 'd' WHERE id = 1");
    site.load(&loader);

    assert_eq!(
        site.grid("SELECT id, v, flag FROM scd WHERE v NOT LIKE 'v%' ORDER BY id, v"),
        json!([
            [1, "b", "N"],
            [1, "d", "Y"],
            [2, "b", "N"],
            [2, "c", "Y"],
            [3, "b", "Y"]
        ])
    );
    assert_eq!(site.count("scd"), 8);
}

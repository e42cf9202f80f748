//! `state import`: taking over from SSIS, or from a Change Tracking job.

use rowtide_rig::sql::literal;
use rowtide_rig::{Config, Rig, brief};
use serde_json::json;

use crate::support::{
    OTHER, T, TRACKING, assert_exact, assert_mentions, command, create_filled, event, filled, ids,
    insert, is_reprocessing, last_change, shown,
};

const FROM_SSIS: &str = "state import --ssis dbo.cdc_states";
const STAMP: &str = "TS/2024-02-29T08:00:00.0000000/";

fn save_states(rig: &Rig, states: &[(&str, &str)]) {
    rig.sql
        .exec("CREATE TABLE dbo.cdc_states (name nvarchar(256) NOT NULL, state nvarchar(256))");
    let row = |(name, state): &(&str, &str)| format!("({}, {})", literal(name), literal(state));
    rig.sql.insert("dbo.cdc_states", states.iter().map(row));
}

/// Key 1 is older than capture, and keys 2 and 3 have the commits `{2}` and `{3}` in `state`.
fn after_a_package(rig: &Rig, state: &str) -> Config {
    let config = filled(rig, "net", 1..=1);
    let state = (2..=3).fold(state.to_owned(), |state, id| {
        insert(rig, T, id..=id);
        state.replace(&format!("{{{id}}}"), &last_change(rig, T).literal())
    });
    save_states(rig, &[("CDC_State", &format!("{state}{STAMP}"))]);
    config
}

#[track_caller]
fn assert_takes_over(state: &str, op: &str, keys: &[i64]) {
    let rig = Rig::start();
    let config = after_a_package(&rig, state);

    command(&rig, &config, &format!("{FROM_SSIS} --apply"));
    rig.run_once(&config);

    let messages = rig.messages(T);
    assert_eq!((&*ids(&messages, op), messages.len()), (keys, keys.len()));
    assert_mentions(
        &shown(&rig, &config, T)["notes"],
        &["state import", "CDC_State"],
    );
}

#[test]
fn a_clean_end_continues_after_the_processed_range() {
    assert_takes_over("TFEND/CS/{2}/", "c", &[3]);
}

#[test]
fn a_failed_range_is_published_whole() {
    assert_takes_over("TFSTART/CS/{2}/CE/{3}/", "c", &[3]);
}

#[test]
fn a_finished_load_continues_with_the_changes_that_overlapped_it() {
    assert_takes_over("ILEND/IR/{2}/{3}/", "c", &[2, 3]);
}

#[test]
fn an_unfinished_load_is_done_again() {
    assert_takes_over("ILSTART/IR/{2}//", "r", &[1, 2, 3]);
}

#[test]
fn a_row_that_the_package_may_have_delivered_is_still_deleted() {
    let rig = Rig::start();
    let config = after_a_package(&rig, "TFREDO/CS/{2}/CE/{3}/");
    rig.sql.exec("DELETE FROM dbo.t WHERE id = 3");
    rig.sql.wait_for_capture();

    assert_mentions(command(&rig, &config, FROM_SSIS), &["CDC_State", "--apply"]);
    assert_eq!(command(&rig, &config, "state show"), "");
    command(&rig, &config, &format!("{FROM_SSIS} --apply"));
    rig.run_once(&config);

    let messages = rig.messages(T);
    assert_eq!(ids(&messages, "d"), [3]);
    assert!(is_reprocessing(&messages[0]));
}

#[test]
fn a_state_that_cannot_be_trusted_moves_no_table() {
    let rig = Rig::start();
    create_filled(&rig, OTHER, "net", 1..=1);
    let config = filled(&rig, "net", 1..=1).table(OTHER);
    let sound = format!("TFEND/CS/{}/{STAMP}", rig.sql.max_lsn().literal());
    let states = [
        ("dbo.other", &*sound),
        ("failed", "ERROR/CS/0x01/ER/It failed/"),
        ("expired", "TFEND/CS/0x01/"),
        ("nonsense", "forty-two"),
    ];
    save_states(&rig, &states);
    let refusals = [
        ("", "--row"),
        (" --row failed", "error"),
        (" --row expired", "the server allows"),
        (" --row nonsense", "not an SSIS CDC state"),
        (" --row missing", "among: "),
        (" --value-column missing", "--value-column"),
    ];

    for (arguments, advice) in refusals {
        let line = format!("{FROM_SSIS}{arguments} --apply");
        let refused = rig.exec(&config, &Vec::from_iter(line.split(' ')));
        refused.expect_code(1).expect_log(&[advice]);
    }
    assert_eq!(command(&rig, &config, "state show"), "");

    let said = command(&rig, &config, &format!("{FROM_SSIS} --row dbo.other"));
    assert_mentions(said, &["dbo.t: ", "dbo.other: "]);
}

#[test]
fn a_versions_table_gives_each_table_its_own_version_or_a_load() {
    let rig = Rig::start();
    let tables = [T, OTHER, "dbo.unread"];
    let mut config = rig.config();
    rig.sql
        .exec("CREATE TABLE dbo.sync (source sysname, last_version bigint NULL)");
    for table in tables {
        create_filled(&rig, table, TRACKING, 1..=1);
        config = config.table(table).with("mode", TRACKING);
    }
    let save = |name: &str, version: &str| {
        rig.sql.exec(format!(
            "INSERT INTO dbo.sync VALUES (N'{name}', {version})"
        ));
    };
    save("[dbo].[Other]", "CHANGE_TRACKING_CURRENT_VERSION()");
    insert(&rig, OTHER, 2..=2);
    insert(&rig, T, 2..=2);
    save("t", "CHANGE_TRACKING_CURRENT_VERSION()");
    save("dbo.unread", "NULL");
    insert(&rig, T, 3..=3);

    let columns = "--name-column source --value-column last_version";
    command(
        &rig,
        &config,
        &format!("state import --versions dbo.sync {columns} --apply"),
    );
    rig.run_once(&config);

    assert_eq!(brief(&rig.messages(T)), json!([event("c", 3, "v3")]));
    assert_eq!(brief(&rig.messages(OTHER)), json!([event("c", 2, "v2")]));
    assert_exact(&rig, "dbo.unread");
}

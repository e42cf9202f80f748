//! The loader as a process: its limits, its log and its password's file.

use rowtide_rig::postgres::PASSWORD;

use super::site::{Site, entry};
use crate::support::T;

on_both!(
    a_name_may_be_as_long_as_the_warehouse_allows,
    a_full_log_stops_no_table,
);

fn a_name_may_be_as_long_as_the_warehouse_allows(site: &Site) {
    let connector = site.source();
    site.publish(&connector, "INSERT INTO dbo.t VALUES (1, 'a')");
    let (most, limit) = site.either((63, "63 bytes"), (128, "128 characters"));
    let load = |length| {
        let target = format!("dw.{}", "n".repeat(length));
        let loader = site.loader([entry(T, &target, "mirror")]);
        site.rig.spawn_capped(&loader, &["load", "--once"]).finish()
    };

    load(most).expect_code(0);
    load(most + 1).expect_code(1).expect_log(&["nnnn", limit]);
}

fn a_full_log_stops_no_table(site: &Site) {
    let connector = site.source();
    site.publish(&connector, "INSERT INTO dbo.t VALUES (1, 'a')");
    let command = site.rig.command_after("exec 2>/dev/full");

    let loader = site.loader_of_t(&["mirror"]);
    let mut load = site.rig.spawn_from(command, &loader, &["load", "--once"]);

    load.finish().expect_code(0);
    let rows = site.grid("SELECT id, v FROM dw.mirror");
    assert_eq!(rows, serde_json::json!([[1, "a"]]));
}

#[test]
#[ignore = "needs PostgreSQL: run `cargo xtask test`"]
fn postgres_is_sent_the_password_that_the_file_holds_now() {
    let site = Site::postgres();
    let connector = site.source();
    let path = site.rig.file(PASSWORD);
    let loader = (site.loader_of_t(&["mirror"]).unset("warehouse.password"))
        .set("warehouse.password_file", path.display().to_string());
    let mut load = site.follow(&loader, &["dw.mirror"]);

    // The server's password is shared, so its refusal is what shows that the new one was sent.
    std::fs::write(&path, "Not-the-passw0rd").unwrap();
    site.exec(
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity \
         WHERE datname = current_database() AND application_name = 'rowtide'",
    );
    site.publish(&connector, "INSERT INTO dbo.t VALUES (1, 'a')");

    load.wait_for_log(&["password authentication failed"]);
}

//! What a test can see a client leave open.

use crate::client::{start, wait_until};

#[test]
fn a_result_shows_as_unread_until_the_client_reads_on() {
    let (server, mut sql) = start();
    let query = "SELECT CAST('v' AS char(1000)) FROM GENERATE_SERIES(1, 2000)";

    sql.send_until(query, || !server.unread_results("test").open.is_empty());

    let unread = server.unread_results("test");
    assert_eq!(unread.open[0].statement, query);
    assert!(unread.longest >= unread.open[0].lasted);
    assert_eq!(server.unread_results("other").count, 0);

    assert_eq!(sql.row("SELECT 1"), "1");
    wait_until(|| server.unread_results("test").open.is_empty());
    assert!(server.unread_results("test").longest >= unread.longest);
}

#[test]
fn a_transaction_shows_until_it_or_its_connection_ends() {
    let (server, mut sql) = start();
    sql.run("BEGIN TRAN; BEGIN TRAN; COMMIT");
    assert_eq!(server.transactions("test").open.len(), 1);
    sql.run("COMMIT");
    assert_eq!(server.transactions("test").open, []);

    sql.run("BEGIN TRAN");
    assert_eq!(server.transactions("test").open[0].statement, "BEGIN TRAN");
    drop(sql);
    wait_until(|| server.transactions("test").open.is_empty());
    assert_eq!(server.transactions("test").count, 2);
}

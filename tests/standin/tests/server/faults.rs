//! Planted faults, and the journal.

use std::thread;
use std::time::Instant;

use rowtide_standin::{Action, Fault, FaultHandle, Options, Reads, Standin, Trigger};

use crate::client::{Client, PATIENCE, net, start, start_captured};

fn fail_read(
    server: &Standin,
    object: &str,
    after_rows: Option<u64>,
    action: Action,
) -> FaultHandle {
    let on = Trigger::Read {
        object: object.into(),
        application: Some("test".into()),
    };
    server.inject(Fault {
        on,
        after_rows,
        action,
        times: 1,
    })
}

#[test]
fn a_read_breaks_after_exactly_the_rows_asked_for() {
    for (action, code) in [(Action::Error(1205), Some(1205)), (Action::Close, None)] {
        let (server, mut sql) = start();
        sql.run("CREATE TABLE t (id int); INSERT t SELECT value FROM GENERATE_SERIES(1, 100)");
        let fault = fail_read(&server, "dbo.T", Some(50), action);
        assert_eq!(sql.rows("SELECT TOP (49) id FROM t").len(), 49);

        let (rows, outcome) = sql.partial("SELECT id FROM t");

        assert_eq!(
            (rows.len(), outcome.unwrap_err().code(), fault.hits()),
            (50, code, 1)
        );
        assert_eq!(Client::new(&server).rows("SELECT id FROM t").len(), 100);
        assert_eq!(
            server.reads("t", None),
            Reads {
                statements: 3,
                rows: 199,
                examined: 199,
                ..Reads::default()
            }
        );
    }
}

#[test]
fn a_cleanup_under_a_held_read_empties_it_or_fails_its_check() {
    for (after_rows, code) in [(Some(0), None), (None, Some(313))] {
        let (server, mut sql) = start_captured(Options::default());
        sql.run("INSERT t VALUES (1, 'a')");
        sql.capture();
        let lsn = sql.row("SELECT sys.fn_cdc_get_max_lsn()");
        let (mut reader, read) = (
            Client::new(&server),
            format!("SELECT id FROM cdc.fn_cdc_get_net_changes_dbo_t({lsn}, {lsn}, 'all')"),
        );
        let hold = fail_read(
            &server,
            "fn_cdc_get_net_changes_dbo_t",
            after_rows,
            Action::Hold,
        );
        let reading = thread::spawn(move || reader.partial(&read));
        assert!(hold.wait_reached(Instant::now() + PATIENCE));

        sql.run("INSERT t VALUES (2, 'b')");
        sql.capture();
        sql.run("DECLARE @to binary(10) = sys.fn_cdc_get_max_lsn(); EXEC sys.sp_cdc_cleanup_change_table 'dbo_t', @to");
        hold.release();

        let (rows, outcome) = reading.join().unwrap();
        assert_eq!(
            (rows.len(), outcome.err().and_then(|error| error.code())),
            (0, code)
        );
        assert_eq!(sql.row(&format!("SELECT id FROM {}", net("all"))), "2");
    }
}

#[test]
fn a_held_write_holds_no_lock_and_does_not_keep_the_server_up() {
    let (server, mut sql) = start();
    sql.run("CREATE TABLE t (id int)");
    let on = Trigger::Write {
        object: "t".into(),
        application: None,
    };
    let hold = server.inject(Fault {
        on,
        after_rows: None,
        action: Action::Hold,
        times: 1,
    });
    let mut writer = Client::new(&server);
    let writing = thread::spawn(move || writer.partial("INSERT t VALUES (1)").1);
    assert!(hold.wait_reached(Instant::now() + PATIENCE));

    assert_eq!(sql.row("INSERT t VALUES (2); SELECT id FROM t"), "2");
    drop(server);

    assert!(writing.join().unwrap().is_err());
}

#[test]
fn logins_fail_until_the_fault_is_released() {
    let (server, _sql) = start();
    let outage = server.inject(Fault {
        on: Trigger::Login,
        after_rows: None,
        action: Action::Error(40613),
        times: u32::MAX,
    });
    let refusal = || {
        Client::in_database(&server, "rowtide")
            .err()
            .and_then(|error| error.code())
    };

    assert_eq!([refusal(), refusal()], [Some(40613); 2]);
    outage.release();
    assert_eq!(refusal(), None);
}

#[test]
fn a_severe_error_closes_the_connection() {
    let (server, mut sql) = start();
    fail_read(&server, "sys.tables", None, Action::Error(40501));

    assert_eq!(sql.error("SELECT * FROM sys.tables"), 40501);
    assert!(sql.partial("SELECT 1").1.is_err());
}

#[test]
fn the_journal_counts_distinct_texts() {
    let (server, mut sql) = start();

    for number in 0..3 {
        sql.call("SELECT @P1", &[&number]).unwrap();
    }

    let [statement] = &server.statements()[..] else {
        panic!("one text was sent")
    };
    assert_eq!(
        (
            statement.text.as_str(),
            statement.parameters.as_deref(),
            statement.count
        ),
        ("SELECT @P1", Some("@P1 int"), 3)
    );
    assert_eq!(
        (statement.login.as_str(), statement.application.as_str()),
        ("sa", "test")
    );
}

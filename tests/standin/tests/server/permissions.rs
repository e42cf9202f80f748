//! Logins, and what they may see.

use rowtide_standin::Options;

use crate::client::{Client, net, reader, start, start_captured};

#[test]
fn a_login_needs_its_password_and_a_user_in_the_database() {
    let (server, mut sql) = start();
    sql.run("CREATE LOGIN outsider WITH PASSWORD = 'secret'");
    let refusal = |password, database| {
        Client::log_in(&server, "outsider", password, database)
            .err()
            .and_then(|error| error.code())
    };

    assert_eq!(refusal("wrong", "master"), Some(18456));
    assert_eq!(refusal("secret", "rowtide"), Some(4060));
    assert_eq!(refusal("secret", "missing"), Some(4060));
    assert_eq!(refusal("secret", "master"), None);
}

#[test]
fn without_rights_capture_looks_empty() {
    let (server, mut sql) = start_captured(Options::default());
    let mut reader = reader(&server, &mut sql);

    assert_eq!(reader.error("SELECT * FROM t"), 229);
    assert_eq!(
        reader.row("SELECT COUNT(*) FROM sys.tables WHERE name = 't'"),
        "0"
    );
    assert_eq!(
        reader.row("SELECT sys.fn_cdc_get_min_lsn('dbo_t')"),
        "0x00000000000000000000"
    );
    assert_eq!(
        reader.row(&format!("SELECT __$start_lsn, id FROM {}", net("all"))),
        "NULL|NULL"
    );
    assert!(
        reader
            .rows("EXEC sys.sp_cdc_help_change_data_capture")
            .is_empty()
    );
    assert_eq!(reader.error("EXEC sys.sp_cdc_stop_job"), 22904);
    assert_eq!(reader.error("SELECT * FROM sys.dm_server_services"), 300);
}

#[test]
fn select_on_the_source_covers_the_functions_but_not_the_tables_of_cdc() {
    let (server, mut sql) = start_captured(Options::default());
    let mut reader = reader(&server, &mut sql);
    sql.run("INSERT t VALUES (1, 'a'); GRANT SELECT ON t TO reader");
    sql.capture();

    assert_eq!(reader.row(&format!("SELECT id FROM {}", net("all"))), "1");
    assert_eq!(
        reader
            .rows("EXEC sys.sp_cdc_help_change_data_capture")
            .len(),
        1
    );
    assert_eq!(reader.row("SELECT COUNT(*) FROM cdc.lsn_time_mapping"), "2");
    assert_eq!(reader.error("SELECT * FROM cdc.change_tables"), 229);
    assert_eq!(reader.error("DELETE t"), 229);

    sql.run("GRANT SELECT ON SCHEMA::cdc TO reader");
    assert_eq!(reader.row("SELECT id FROM cdc.dbo_t_CT"), "1");
    sql.run("DENY SELECT ON cdc.dbo_t_CT TO reader");
    assert_eq!(reader.error("SELECT id FROM cdc.dbo_t_CT"), 229);
}

#[test]
fn a_gating_role_is_needed_as_well() {
    let (server, mut sql) = start_captured(Options::default());
    let mut reader = reader(&server, &mut sql);
    sql.run("EXEC sys.sp_cdc_enable_table 'dbo', 't', 'gated', @role_name = 'gate'; ALTER ROLE db_datareader ADD MEMBER reader");
    assert_eq!(
        reader.error("EXEC sys.sp_cdc_get_captured_columns 'gated'"),
        22981
    );

    sql.run("ALTER ROLE gate ADD MEMBER reader");

    assert_eq!(
        reader
            .rows("EXEC sys.sp_cdc_get_captured_columns 'gated'")
            .len(),
        2
    );
}

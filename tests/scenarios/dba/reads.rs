//! What loads and reads of changes make the server examine, sort and lock.

mod standin {
    use rowtide_rig::standin::{Action, Reads};
    use rowtide_rig::{APPLICATION, Rig};

    use crate::support::keys::{self, KEYED_ROWS, Key};
    use crate::support::{T, TRACKING, assert_exact, capture, command, loaded};

    const TRACKED_KEYS: &str = "dbo.t:changes";

    fn reads(rig: &Rig, object: &str) -> Reads {
        rig.standin().reads(object, Some(APPLICATION))
    }

    /// Runs `work`, and asserts that it examined the table once, give or take a tenth.
    #[track_caller]
    fn assert_one_pass(rig: &Rig, what: &str, work: impl FnOnce()) {
        let before = reads(rig, T).examined;
        work();
        let passes = (reads(rig, T).examined - before) as f64 / KEYED_ROWS as f64;
        println!("{what} examined {passes:.3} times the table");
        assert!((1.0..=1.1).contains(&passes), "{what}: {passes} passes");
    }

    macro_rules! for_keys {
        ($($name:ident: $key:ident,)+) => {
            mod each_row_is_examined_once {
                $(#[test]
                fn $name() {
                    super::each_row_is_examined_once(&super::keys::$key);
                })+
            }
        };
    }

    for_keys! {
        composite: COMPOSITE,
        descending: DESCENDING,
        mixed_directions: MIXED_DIRECTIONS,
        nonclustered: NONCLUSTERED,
        partitioned: PARTITIONED,
        text: TEXT,
    }

    fn each_row_is_examined_once(key: &Key) {
        let rig = Rig::start();
        // The server would look up the rows of a much smaller chunk without being told to.
        let config = key.create(&rig, "net").set("source.chunk_rows", 120);

        assert_one_pass(&rig, "the load", || drop(rig.run_once(&config)));
        assert_one_pass(&rig, "verify", || drop(command(&rig, &config, "verify")));

        rig.sql.exec("ALTER TABLE dbo.t ADD added int NULL");
        let instance = "@capture_instance = 'second', @supports_net_changes = 1";
        rig.sql.enable_capture(T, instance);
        let config = config.set("source.chunk_rows", 2);
        assert_one_pass(&rig, "the search for a backfill", || {
            rig.run_once(&config).expect_log(&["needs no backfill"]);
        });
    }

    #[test]
    fn a_read_that_resumes_inside_a_commit_seeks_to_its_place() {
        let rig = Rig::start();
        let config = loaded(&rig, "all", 0..=0).set("kafka.batch_bytes", 20_000);
        rig.sql
            .exec("INSERT INTO dbo.t SELECT value, 'v' FROM GENERATE_SERIES(1, 1000)");
        let changes = "cdc.dbo_t_CT";
        let end = rig.fail_read(changes, Some(900), Action::Hold);
        let mut connector = rig.run(&config);
        connector.wait_for_checkpoint(T, |saved| {
            saved.0["stream"]["range"]["resume"]["ordinal"].as_u64() > Some(800)
        });
        connector.stop();
        end.release();

        rig.run_once(&config);
        assert_exact(&rig, T);

        // Finding the range's end and the first read examine up to 1,000 rows each.
        let examined = reads(&rig, changes).examined;
        assert!(examined < 2500, "{examined} rows were examined");
    }

    #[test]
    fn a_backlog_of_tracked_changes_is_examined_once() {
        let rig = Rig::start();
        let config = loaded(&rig, TRACKING, 0..=0).set("source.range_changes", 10);
        rig.sql.exec(String::from_iter(
            (1..=300).map(|id| format!("INSERT INTO dbo.t VALUES ({id}, 'v');")),
        ));
        let before = reads(&rig, TRACKED_KEYS).examined;

        rig.run_once(&config.set("kafka.batch_bytes", 10_000));

        let examined = reads(&rig, TRACKED_KEYS).examined - before;
        assert!((300..=330).contains(&examined), "{examined} keys");
        assert_exact(&rig, T);
    }

    #[test]
    fn tracked_rows_with_a_large_object_do_not_lock_their_table() {
        let rig = Rig::start();
        rig.sql
            .exec("CREATE TABLE dbo.t (id int PRIMARY KEY, body nvarchar(max))");
        capture(&rig, T, TRACKING);
        let config = rig.config().stream(T).with("mode", TRACKING);
        rig.run_once(&config);
        rig.sql
            .exec("INSERT INTO dbo.t SELECT value, N'x' FROM GENERATE_SERIES(1, 5500)");

        rig.run_once(&config).expect_log(&["5500 events"]);

        assert_eq!(reads(&rig, T).lock_escalations, 0);
    }

    #[test]
    fn the_server_sends_only_the_changed_values_of_an_old_image() {
        let rig = Rig::start();
        // The mask has nine bytes, and the last columns lie beyond those that are tested in SQL.
        let columns = String::from_iter((0..70).map(|n| format!(", c{n} int DEFAULT {n}")));
        rig.sql
            .create_captured(T, &format!("id int PRIMARY KEY, text nchar(2000){columns}"));
        rig.sql
            .exec("INSERT INTO dbo.t (id, text) SELECT value, N'x' FROM GENERATE_SERIES(1, 100)");
        rig.sql.wait_for_capture();
        let relay = rig.source_relay();
        let config = rig.config().source_through(&relay).stream(T);
        let config = config.with("mode", "all-with-old");
        rig.run_once(&config);
        let mut old = rig.sql.rows("SELECT * FROM dbo.t WHERE id = 1").remove(0);
        rig.sql
            .exec("UPDATE dbo.t SET c0 = NULL, c31 = -1, c60 = -1, c61 = -1, c69 = -1");
        let before = relay.traffic();

        rig.run_once(&config);

        let sent = (relay.traffic() - before).from_server;
        assert!(sent < 150 * 4000, "the server sent {sent} bytes");
        for event in rig.messages(T) {
            old["id"] = event.key["id"].clone();
            assert_eq!(event.before().as_object(), Some(&old));
        }
        assert_eq!(rig.messages(T).len(), 100);
    }

    #[test]
    fn a_sort_asks_for_memory_by_each_columns_own_length() {
        let rig = Rig::start();
        let columns = String::from_iter((0..20).map(|n| format!(", c{n} varchar(50)")));
        rig.sql
            .create_captured(T, &format!("id varchar(20) PRIMARY KEY{columns}"));
        let config = rig.config().stream(T);
        rig.run_once(&config);
        rig.sql
            .exec("INSERT INTO dbo.t (id) SELECT value FROM GENERATE_SERIES(1, 100)");

        rig.run_once(&config).expect_log(&["100 events"]);

        // Half of an nvarchar(50) is 50 bytes. Half of an nvarchar(4000) would be 4,000.
        let per_row = reads(&rig, "cdc.dbo_t_CT").largest_sort_grant / 100;
        assert!((1000..1300).contains(&per_row), "{per_row} bytes a row");
    }
}

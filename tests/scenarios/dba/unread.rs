//! No query stays open while Kafka is down.

mod standin {
    use std::time::Duration;

    use rowtide_rig::kafka::{Action, Fault, On};
    use rowtide_rig::{APPLICATION, Config, Connector, Finished, Rig};

    use crate::support::{NET_CHANGES, T, TRACKING, assert_exact, capture};

    const ROWS: u64 = 3000;
    /// Twice the time after which a query is closed, which leaves room for a busy machine.
    const UNREAD_MAX: Duration = Duration::from_secs(10);

    fn create(rig: &Rig, key: &str, mode: &str) {
        rig.sql
            .exec(format!("CREATE TABLE {T} (id int {key}, v nvarchar(2000))"));
        capture(rig, T, mode);
    }

    /// The rows are far more than the sockets can buffer.
    fn fill(rig: &Rig) {
        rig.sql.exec(format!(
            "INSERT INTO {T} SELECT value, REPLICATE(N'x', 2000) FROM GENERATE_SERIES(1, {ROWS})"
        ));
    }

    /// Kafka's own timeout would close the query too, so it is out of reach.
    fn in_small_batches(config: Config) -> Config {
        let config = config.set("kafka.transaction_timeout", "10m");
        config.set("kafka.batch_bytes", 100_000)
    }

    fn stop_kafka(rig: &Rig) -> Fault {
        let events = On::produce(&rig.topic(T));
        rig.kafka.proxy.inject(events, Action::HoldRequest)
    }

    fn wait_until_closed(rig: &Rig, connector: &mut Connector) {
        let unread = || rig.standin().unread_results(APPLICATION).open;
        // A client that is only slow to read leaves shorter spans.
        let is_stuck = || unread().iter().any(|span| span.lasted.as_secs() >= 2);
        connector.wait_until("a result to be left unread", is_stuck);
        connector.wait_until("its query to be closed", || unread().is_empty());
    }

    in_modes!(a_read_of_changes_is_closed_and_resumes_from_its_cursor: net, all, change_tracking);
    fn a_read_of_changes_is_closed_and_resumes_from_its_cursor(mode: &str) {
        let rig = Rig::start();
        rig.sql
            .exec("ALTER DATABASE CURRENT SET ALLOW_SNAPSHOT_ISOLATION ON");
        create(&rig, "PRIMARY KEY", mode);
        let config = in_small_batches(rig.config().stream(T).with("mode", mode));
        rig.run_once(&config);
        fill(&rig);
        rig.let_capture_catch_up();
        let kafka = stop_kafka(&rig);
        let mut connector = rig.spawn(&config, &["run", "--once"]);

        wait_until_closed(&rig, &mut connector);
        let snapshots = || rig.standin().transactions(APPLICATION).open;
        connector.wait_until("its snapshot to end", || snapshots().is_empty());
        let changes = match mode {
            TRACKING => T,
            "net" => NET_CHANGES,
            _ => "cdc.dbo_t_CT",
        };
        let read = || rig.standin().reads(changes, Some(APPLICATION)).rows;
        let before = read();
        kafka.release();
        connector.finish().expect_code(0);

        assert!(rig.standin().unread_results(APPLICATION).longest < UNREAD_MAX);
        assert!(read() - before < ROWS, "it read from the start again");
        assert_exact(&rig, T);
    }

    /// Returns the run, and the longest time that a result stayed unread.
    fn load_through_an_outage(rig: &Rig, key: &str) -> (Finished, Duration) {
        create(rig, key, "all");
        fill(rig);
        rig.sql.wait_for_capture();
        // The table is too small to be divided, and its first chunk is all of it.
        let config = in_small_batches(rig.config().table(T).with("mode", "all"));
        let kafka = stop_kafka(rig);
        let config = config.set("source.query_timeout", "12s");
        let mut connector = rig.spawn(&config, &["run", "--once"]);

        wait_until_closed(rig, &mut connector);
        kafka.release();
        let run = connector.finish().expect_code(0);
        (run, rig.standin().unread_results(APPLICATION).longest)
    }

    #[test]
    fn a_chunk_is_closed_and_resumes_from_its_cursor() {
        let rig = Rig::start();
        let (_, unread) = load_through_an_outage(&rig, "PRIMARY KEY");
        assert!(unread < UNREAD_MAX, "{unread:?}");
        assert_exact(&rig, T);
    }

    #[test]
    fn a_load_without_a_key_waits_for_the_query_timeout_before_it_starts_again() {
        let (run, unread) = load_through_an_outage(&Rig::start(), "NULL");
        assert!(unread > Duration::from_secs(6), "{unread:?}");
        run.expect_log(&[T, "starts again"]);
    }
}

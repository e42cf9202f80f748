//! Transient faults of SQL Server are retried in place.

mod standin {
    use rowtide_rig::Rig;
    use rowtide_rig::standin::{Action, Fault, Trigger};

    use crate::support::{
        NET_CHANGES, OTHER, T, assert_inserted_once, assert_not_saved, begin, create, insert,
        last_change,
    };

    const DEADLOCK: Action = Action::Error(1205);

    /// Breaks the read of 100 rows after 50.
    fn half_a_result_then(action: Action) {
        // Small batches are published before the break, and large ones are not.
        for batch_bytes in [1024, 4 << 20] {
            let rig = Rig::start();
            let config = begin(&rig, &[T])
                .set("kafka.batch_bytes", batch_bytes)
                .set("source.query_timeout", "2s");
            insert(&rig, T, 1..=100);
            let fault = rig.fail_read(NET_CHANGES, Some(50), action);

            rig.run_once(&config);

            assert_eq!(fault.hits(), 1);
            assert_inserted_once(&rig, T, 1..=100);
        }
    }

    #[test]
    fn an_error_inside_a_result_is_not_taken_for_its_end() {
        half_a_result_then(DEADLOCK);
    }

    #[test]
    fn a_socket_closed_inside_a_result_is_not_taken_for_its_end() {
        half_a_result_then(Action::Close);
    }

    #[test]
    fn a_query_that_hangs_times_out_and_is_retried() {
        half_a_result_then(Action::Hold);
    }

    #[test]
    fn a_deadlock_in_discovery_is_retried() {
        let rig = Rig::start();
        let config = begin(&rig, &[T]);
        insert(&rig, T, 1..=3);
        let deadlock = rig.fail_read("sys.columns", None, DEADLOCK);

        rig.run_once(&config);

        assert_eq!(deadlock.hits(), 1);
        assert_inserted_once(&rig, T, 1..=3);
    }

    #[test]
    fn a_table_whose_read_hangs_holds_up_neither_the_others_nor_a_shutdown() {
        let rig = Rig::start();
        let config = begin(&rig, &[T, OTHER]);
        insert(&rig, T, 1..=100);
        let hang = rig.fail_read(NET_CHANGES, Some(50), Action::Hold);
        let mut connector = rig.run(&config);
        connector.wait_until("the read to hang", || hang.hits() > 0);

        insert(&rig, OTHER, 1..=3);
        connector.wait_caught_up(OTHER);
        connector.stop();

        assert_not_saved(&rig, T, last_change(&rig, T));
        rig.run_once(&config);
        assert_inserted_once(&rig, T, 1..=100);
        assert_inserted_once(&rig, OTHER, 1..=3);
    }

    #[test]
    fn connections_killed_while_idle_are_replaced() {
        let rig = Rig::start();
        let mut connector = rig.run(&create(&rig, &[T]));
        connector.wait_started(T);

        for id in 1..=3 {
            rig.standin().kill_connections();
            rig.sql.reconnect();
            insert(&rig, T, id..=id);
            connector.wait_caught_up(T);
        }

        connector.stop();
        assert_inserted_once(&rig, T, 1..=3);
    }

    #[test]
    fn a_database_that_goes_away_for_a_while_is_resumed_without_a_gap() {
        const NOT_CURRENTLY_AVAILABLE: u32 = 40613;

        let rig = Rig::start();
        let mut connector = rig.run(&begin(&rig, &[T]));
        insert(&rig, T, 1..=3);
        connector.wait_caught_up(T);

        let action = Action::Error(NOT_CURRENTLY_AVAILABLE);
        let outage = rig.standin().inject(Fault {
            on: Trigger::Login,
            after_rows: None,
            action,
            times: u32::MAX,
        });
        rig.standin().kill_connections();
        connector.wait_until("a refused login", || outage.hits() > 0);
        outage.release();
        rig.sql.reconnect();
        insert(&rig, T, 4..=6);
        connector.wait_caught_up(T);

        connector.stop();
        assert_inserted_once(&rig, T, 1..=6);
    }
}

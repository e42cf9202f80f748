//! Back-off, readiness and a single run's exit code go by whether a table's work shrinks.

use rowtide_rig::Rig;
use rowtide_rig::wait::wait_until;

use super::status;
use crate::support::{COLUMNS, OTHER, T, assert_inserted_once, begin, insert};

#[test]
fn a_single_run_fails_while_the_capture_job_is_stalled() {
    let rig = Rig::start();
    rig.sql.exec(format!("CREATE TABLE {OTHER} ({COLUMNS})"));
    rig.sql.enable_tracking(OTHER);
    let config = begin(&rig, &[T])
        .stream(OTHER)
        .with("mode", "change-tracking");
    rig.run_once(&config);
    insert(&rig, T, 1..=1);
    rig.sql.stop_capture();
    insert(&rig, T, 2..=2);
    insert(&rig, OTHER, 1..=1);
    let hasty = config.clone().set("health.capture_stall_after", "1s");
    wait_until("a stall", || rig.exec(&hasty, &["status"]).code == Some(1));

    let run = rig.exec(&hasty, &["run", "--once"]).expect_code(1);

    run.expect_log(&[T, "capture job is stalled", "sp_cdc_start_job"]);
    assert!(run.log_lines(&[T, "caught up"]).is_empty(), "{run}");
    assert_eq!((rig.messages(T).len(), rig.messages(OTHER).len()), (1, 1));
    rig.sql.start_capture();
    rig.run_once(&config);
    assert_inserted_once(&rig, T, 1..=2);
    status(&rig, &config, 0);
}

mod standin {
    use std::time::{Duration, Instant};

    use rowtide_rig::standin::{Action, Fault, FaultHandle, Trigger};
    use rowtide_rig::{APPLICATION, Config, Rig};

    use crate::support::{COLUMNS, Http, NET_CHANGES, OTHER, T, begin, insert};

    fn fail_every_read(rig: &Rig, after_rows: Option<u64>, action: Action) -> FaultHandle {
        rig.standin().inject(Fault {
            on: Trigger::Read {
                object: T.into(),
                application: Some(APPLICATION.into()),
            },
            after_rows,
            action,
            times: u32::MAX,
        })
    }

    fn without_key(rig: &Rig, config: Config, table: &str, rows: i64) -> Config {
        rig.sql
            .exec(format!("CREATE TABLE {table} (id int, v varchar(50))"));
        insert(rig, table, 1..=rows);
        rig.sql.enable_capture(table, "@supports_net_changes = 0");
        rig.sql.wait_for_capture();
        config.table(table).with("mode", "all")
    }

    #[test]
    fn a_load_without_a_key_that_is_always_cut_backs_off_and_stops() {
        let rig = Rig::start();
        let config = without_key(&rig, rig.config(), T, 3000).set("kafka.batch_bytes", 65_536);
        let cut = fail_every_read(&rig, Some(1000), Action::Close);

        let run = rig.spawn_capped(&config, &["run", "--once"]).finish();

        let run = run.expect_code(1);
        run.expect_log(&[T, "stopped", "5 times", "without a key", "connection"]);
        for pause in ["50ms", "100ms", "200ms", "400ms", "800ms"] {
            run.expect_log(&[T, &format!("next try in {pause}")]);
        }
        assert_eq!(cut.hits(), 5);
        assert!((5..5000).contains(&rig.messages(T).len()));

        let (mut connector, http) = Http::run(&rig, &config);
        http.wait_unready(&mut connector, &["dbo.t is stopped", "5 times"]);
        assert_eq!(cut.hits(), 5, "a restart has renewed the tries");
        cut.release();
        rig.exec(&config, &["resync", T]).expect_code(0);
        connector.wait_for_log(&["the load has read all 3000 rows"]);
        http.wait_ready(&mut connector);
    }

    #[test]
    fn a_load_that_keeps_failing_is_stalled_though_its_changes_flow() {
        let rig = Rig::start();
        rig.sql.create_captured(T, COLUMNS);
        let deadlock = fail_every_read(&rig, None, Action::Error(1205));
        let (mut connector, http) = Http::run(&rig, &rig.config().table(T));
        let mut ids = 1..;

        connector.wait_until("a stall", || {
            let id = ids.next().unwrap();
            insert(&rig, T, id..=id);
            let (_, reasons) = http.get("/readyz");
            reasons.contains("dbo.t is stalled") && reasons.contains("1205")
        });

        assert!(http.metric("events_total", &[T]) > Some(0.0));
        deadlock.release();
        connector.wait_caught_up(T);
        http.wait_ready(&mut connector);
    }

    #[test]
    fn a_read_that_hangs_stalls_its_table_and_the_one_that_waits_for_its_permit() {
        let rig = Rig::start();
        let config = begin(&rig, &[T, OTHER])
            .set("source.connections", 2)
            .set("health.stall_after", "3s");
        let (mut connector, http) = Http::run(&rig, &config);
        http.wait_ready(&mut connector);
        let read = rig.fail_read(NET_CHANGES, None, Action::Hold);
        insert(&rig, T, 1..=1);
        connector.wait_until("the read", || read.hits() > 0);
        insert(&rig, OTHER, 1..=1);

        http.wait_for_metric(&mut connector, "table_waits_for", &[T, "source"], 1.0);
        http.wait_for_metric(&mut connector, "table_waits_for", &[OTHER, "permit"], 1.0);

        http.wait_unready(
            &mut connector,
            &["dbo.t is stalled", "for SQL Server", "a permit"],
        );
        read.release();
        http.wait_for_metric(&mut connector, "events_total", &[OTHER], 1.0);
        http.wait_ready(&mut connector);
        assert_eq!(http.metric("table_waits_for", &[]), None);
    }

    #[test]
    fn a_slow_load_and_a_table_queued_behind_it_raise_no_alarm() {
        const STEP: Duration = Duration::from_millis(500);

        let rig = Rig::start();
        let config = without_key(&rig, rig.config(), T, 1100)
            .set("kafka.batch_bytes", 4096)
            .set("health.stall_after", "8s");
        let holds = (1..=20).map(|step| rig.fail_read(T, Some(step * 50), Action::Hold));
        let holds: Vec<_> = holds.collect();
        let (mut connector, http) = Http::run(&rig, &config.table("dbo.o*").with("mode", "all"));
        connector.wait_until("the load", || holds[0].hits() > 0);
        let (last, holds) = holds.split_last().unwrap();
        without_key(&rig, rig.config(), OTHER, 1);
        http.wait_for_metric(&mut connector, "table_phase", &[OTHER, "loading"], 1.0);

        for hold in holds {
            let began = Instant::now();
            connector.wait_until("a slow batch", || hold.hits() > 0 && began.elapsed() > STEP);
            hold.release();
            assert_eq!(http.get("/readyz"), (200, "ok\n".into()));
        }

        assert_eq!(http.metric("events_total", &[OTHER]), Some(0.0));
        last.release();
        http.wait_for_metric(&mut connector, "events_total", &[OTHER], 1.0);
    }
}

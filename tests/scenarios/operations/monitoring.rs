//! The HTTP server, the metrics, and logs as JSON.

use std::collections::BTreeSet;
use std::io::Write;
use std::net::{TcpListener, TcpStream};

use rowtide_rig::kafka::{Action, On};
use rowtide_rig::{Config, Rig};
use serde_json::Value;

use crate::support::{COLUMNS, Http, T, begin, create, insert};

fn metric_names(text: &str) -> BTreeSet<&str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words
        .filter(|word| word.len() > "rowtide_".len() && word.starts_with("rowtide_"))
        .collect()
}

#[test]
fn lag_and_progress_make_sense_during_a_load_and_when_idle() {
    let rig = Rig::start();
    rig.sql.create_captured(T, COLUMNS);
    insert(&rig, T, 1..=30);
    // Otherwise the rows could be published twice: by the load, and as changes.
    rig.sql.wait_for_capture();
    let config = rig.config().table(T).set("source.chunk_rows", 10);
    let held = rig
        .kafka
        .proxy
        .inject(On::produce(&rig.topic(T)).once(), Action::HoldRequest);
    let (mut connector, http) = Http::run(&rig, &config);

    // The load reads on while its first chunk waits for Kafka.
    http.wait_for_metric(&mut connector, "initial_load_rows", &[T], 30.0);
    assert_eq!(http.metric("initial_load_estimated_rows", &[T]), Some(30.0));
    assert_eq!(http.metric("table_phase", &[T, "loading"]), Some(1.0));
    assert_eq!(http.metric("events_total", &[T]), Some(0.0));
    assert!(
        http.metric("lag_seconds", &[T])
            .is_some_and(|lag| lag < 60.0)
    );
    held.release();

    http.wait_for_metric(&mut connector, "table_phase", &[T, "streaming"], 1.0);
    http.wait_for_metric(&mut connector, "events_total", &[T], 30.0);
    http.wait_for_metric(&mut connector, "lag_seconds", &[T], 0.0);
    http.wait_for_metric(
        &mut connector,
        "retention_left_seconds",
        &[T],
        3.0 * 86_400.0,
    );
    assert_eq!(http.metric("initial_load_rows", &[T]), None);
    assert!(http.metric("bytes_total", &[T]) > Some(30.0 * 10.0));
}

#[test]
fn replaced_text_is_counted_in_loads_and_in_changes() {
    let rig = Rig::start();
    rig.sql
        .exec("CREATE TABLE dbo.t (id int PRIMARY KEY, v nvarchar(9) NULL)");
    rig.sql
        .exec("INSERT INTO dbo.t VALUES (1, NCHAR(0xD800)), (2, N'whole')");
    rig.sql.enable_capture(T, "@supports_net_changes = 1");
    let (mut connector, http) = Http::run(&rig, &rig.config().table(T));
    http.wait_for_metric(&mut connector, "events_total", &[T], 2.0);
    assert_eq!(http.metric("replaced_values_total", &[T]), Some(1.0));

    rig.sql.exec("INSERT INTO dbo.t VALUES (3, NCHAR(0xDC00))");

    http.wait_for_metric(&mut connector, "events_total", &[T], 3.0);
    assert_eq!(http.metric("replaced_values_total", &[T]), Some(2.0));
}

#[test]
fn the_docs_the_alerts_and_the_dashboard_name_only_metrics_that_exist() {
    let rig = Rig::start();
    let (mut connector, http) = Http::run(&rig, &create(&rig, &[T]));
    http.wait_for_metric(&mut connector, "capture_health", &["running"], 1.0);
    let (_, scraped) = http.get("/metrics");
    let mut served = metric_names(&scraped);

    assert_eq!(
        metric_names(include_str!("../../../docs/operations.md")),
        served
    );
    // The loader's own scenario holds its page to what it serves.
    served.extend(metric_names(include_str!("../../../docs/warehouse.md")));
    let alerts = include_str!("../../../config/alerts.yml");
    for text in [
        alerts,
        include_str!("../../../config/grafana-dashboard.json"),
    ] {
        let used = metric_names(text);
        assert!(!used.is_empty() && used.is_subset(&served), "{used:?}");
    }
}

#[test]
fn every_alert_has_a_test_and_an_entry_in_the_runbook() {
    let after = |text: &'static str, start: &str| -> BTreeSet<&str> {
        let names = text
            .lines()
            .filter_map(|line| line.trim().strip_prefix(start));
        names.filter(|name| name.starts_with("Rowtide")).collect()
    };
    let alerts = after(include_str!("../../../config/alerts.yml"), "- alert: ");

    assert!(!alerts.is_empty());
    assert_eq!(
        after(include_str!("../../../docs/runbook.md"), "## "),
        alerts
    );
    assert_eq!(
        after(
            include_str!("../../../config/alerts.test.yml"),
            "alertname: "
        ),
        alerts
    );
}

#[test]
fn the_server_only_reads_and_outlasts_bad_requests() {
    let rig = Rig::start();
    let config = create(&rig, &[T]);
    let (mut connector, http) = Http::run(&rig, &config);
    http.wait_ready(&mut connector);

    let _silent = TcpStream::connect(&http.0).unwrap();
    TcpStream::connect(&http.0)
        .unwrap()
        .write_all(b"\x00\xff not HTTP\r\n\r\n")
        .unwrap();

    assert_eq!(http.request("POST", "/").0, 405);
    assert_eq!(http.get("/config").0, 404);
    assert_eq!(http.request("HEAD", "/healthz"), (200, String::new()));
    // As in an image's health check, which knows no other key.
    let asking = Config::default().set("http.listen", &*http.0);
    rig.exec(&asking, &["health", "--ready"]).expect_code(0);
    connector.stop();
    rig.exec(&asking, &["health"])
        .expect_code(1)
        .expect_log(&["no answer"]);
}

#[test]
fn a_port_that_is_taken_is_refused_before_anything_starts() {
    let rig = Rig::start();
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let config = create(&rig, &[T]).set("http.listen", taken.local_addr().unwrap().to_string());

    rig.run(&config)
        .finish()
        .expect_code(1)
        .expect_log(&["http.listen"]);

    assert!(!rig.kafka.topics().contains(&rig.state_topic()));
}

#[test]
fn json_logs_are_one_object_a_line_with_the_table_as_a_field() {
    let rig = Rig::start();
    let config = begin(&rig, &[T])
        .table("dbo.[no\n\"such]")
        .set("log.format", "json");
    let mut unreadable = rig.command();
    unreadable.arg("run").env("ROWTIDE_LOG__FORMAT", "json");

    let log = rig.try_run_once(&config).expect_code(1).stderr;
    let log = log
        + &rig
            .spawn_command(&mut unreadable)
            .finish()
            .expect_code(2)
            .stderr;

    let lines: Vec<Value> = log
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    let has = |level: &str, table: Value, words: &str| {
        let fits = |line: &&Value| line["level"] == level && line["table"] == table;
        lines
            .iter()
            .filter(fits)
            .any(|line| line["message"].as_str().unwrap().contains(words))
    };
    assert!(has("info", T.into(), "caught up"), "{log}");
    assert!(
        has("error", "dbo.[no\n\"such]".into(), "no such table"),
        "{log}"
    );
    assert!(has("error", Value::Null, "name is not set"), "{log}");
    for line in lines {
        chrono::DateTime::parse_from_rfc3339(line["time"].as_str().unwrap()).unwrap();
    }
}

mod standin {
    use std::time::Instant;

    use rowtide_rig::standin::{Action, Fault, FaultHandle, Trigger};
    use rowtide_rig::{APPLICATION, Rig};

    use super::{Http, T, create};

    fn fail_scans(rig: &Rig) -> FaultHandle {
        rig.standin().inject(Fault {
            on: Trigger::Read {
                object: "sys.dm_cdc_log_scan_sessions".into(),
                application: Some(APPLICATION.into()),
            },
            after_rows: None,
            action: Action::Error(1205),
            times: u32::MAX,
        })
    }

    #[test]
    fn questions_that_keep_failing_end_readiness_and_keep_the_retention() {
        let rig = Rig::start();
        let config = create(&rig, &[T]).set("health.stall_after", "1s");
        let (mut connector, http) = Http::run(&rig, &config);
        http.wait_ready(&mut connector);

        let failing = fail_scans(&rig);

        http.wait_unready(&mut connector, &["capture health is unknown", "1205"]);
        assert_eq!(http.metric("capture_health", &["unknown"]), Some(1.0));
        assert!(http.metric("retention_left_seconds", &[T]) > Some(86_400.0));
        connector.wait_for_log(&["WARN", "capture health", "unknown", "1205"]);
        failing.release();
        http.wait_ready(&mut connector);
    }

    #[test]
    fn a_failed_question_does_not_end_a_stall() {
        let rig = Rig::start();
        let config = create(&rig, &[T]).set("health.capture_stall_after", "1s");
        rig.sql.stop_capture();
        let (mut connector, http) = Http::run(&rig, &config);
        http.wait_unready(&mut connector, &["capture job is stalled"]);

        let failing = fail_scans(&rig);
        connector.wait_until("two failed questions", || failing.hits() >= 2);

        assert!(http.get("/readyz").1.contains("capture job is stalled"));
        assert_eq!(http.metric("capture_health", &["stalled"]), Some(1.0));
    }

    #[test]
    fn capture_that_stops_as_the_clocks_go_back_is_stalled() {
        let rig = Rig::start();
        let config = create(&rig, &[T]).set("health.capture_stall_after", "1s");
        rig.sql.stop_capture();
        rig.standin().set_utc_offset(-60);

        let (mut connector, http) = Http::run(&rig, &config);

        http.wait_unready(&mut connector, &["capture job is stalled"]);
        rig.sql.start_capture();
        http.wait_for_metric(&mut connector, "capture_health", &["running"], 1.0);
    }

    #[test]
    fn scrapes_send_the_source_no_statement() {
        let rig = Rig::start();
        let started = Instant::now();
        let (mut connector, http) = Http::run(&rig, &create(&rig, &[T]));
        http.wait_for_metric(&mut connector, "capture_health", &["running"], 1.0);

        for path in ["/", "/readyz", "/metrics"].repeat(20) {
            http.get(path);
        }

        let looks = rig
            .standin()
            .reads("sys.dm_cdc_log_scan_sessions", Some(APPLICATION));
        assert!((1..=1 + started.elapsed().as_secs() / 15).contains(&looks.statements));
    }
}

//! Data that is stuck shows in `status`, `/readyz` and a metric. `config/alerts.test.yml` takes
//! the same metrics on to their alerts.

use std::time::{Duration, Instant};

use rowtide_rig::kafka::{Action, ApiKey, On, ResponseError};
use rowtide_rig::wait::wait_until;
use rowtide_rig::{ClosedPort, Rig};

use super::{expect_line, row, status};
use crate::support::{COLUMNS, Http, OTHER, T, begin, create, insert};

#[test]
fn a_stopped_capture_job_shows_until_it_starts_again() {
    let rig = Rig::start();
    let stall_after = if rig.server.standin().is_some() {
        "2s"
    } else {
        "20s"
    };
    let config = begin(&rig, &[T]).set("health.capture_stall_after", stall_after);
    let (mut connector, http) = Http::run(&rig, &config);
    http.wait_for_metric(&mut connector, "capture_health", &["running"], 1.0);

    rig.sql.stop_capture();
    insert(&rig, T, 1..=1);

    http.wait_unready(&mut connector, &["capture job", "sp_cdc_start_job"]);
    assert_eq!(http.metric("capture_health", &["stalled"]), Some(1.0));
    assert_eq!(http.metric("table_phase", &[T, "stalled"]), Some(1.0));
    assert!(http.metric("capture_staleness_seconds", &[]) >= Some(2.0));
    assert_eq!(http.get("/healthz").0, 200);
    let shown = status(&rig, &config, 1);
    assert_eq!(shown["capture"]["health"], "stalled");
    assert_eq!(row(&shown, T)["phase"], "stalled");
    expect_line(
        &rig.exec(&config, &["check"]).expect_code(1),
        &["error", "capture job"],
    );
    connector.wait_for_log(&["WARN", "capture job is stalled"]);

    rig.sql.start_capture();
    http.wait_ready(&mut connector);
    http.wait_for_metric(&mut connector, "events_total", &[T], 1.0);
}

#[test]
fn a_gap_shows_for_its_table_until_a_resync() {
    let rig = Rig::start();
    let config = begin(&rig, &[T, OTHER]);
    insert(&rig, T, 1..=1);
    rig.sql.clean_up("dbo_t");
    let foreseen = status(&rig, &config, 1);
    let (mut connector, http) = Http::run(&rig, &config.clone().set("health.stall_after", "6s"));

    http.wait_unready(&mut connector, &["dbo.t is stopped", "gap"]);
    assert_eq!(http.metric("table_phase", &[T, "stopped"]), Some(1.0));
    assert_eq!(http.metric("errors_total", &[T]), Some(1.0));
    http.wait_for_metric(&mut connector, "retention_left_seconds", &[T], 0.0);
    http.wait_for_metric(&mut connector, "table_phase", &[OTHER, "streaming"], 1.0);
    for shown in [foreseen, status(&rig, &config, 1)] {
        assert_eq!(row(&shown, T)["phase"], "stopped");
        assert!(row(&shown, T)["error"].as_str().unwrap().contains("gap"));
        assert!(row(&shown, OTHER)["error"].is_null());
    }

    rig.exec(&config, &["resync", T]).expect_code(0);
    http.wait_ready(&mut connector);
    http.wait_for_metric(&mut connector, "events_total", &[T], 1.0);
}

#[test]
fn a_broker_that_advertises_a_wrong_address_ends_the_start() {
    let (rig, closed) = (Rig::start(), ClosedPort::reserve());
    let config = create(&rig, &[T]);
    rig.kafka.proxy.advertise(closed.address());

    let run = rig.try_run_once(&config).expect_code(1);

    run.expect_log(&["cannot reach Kafka", "advertised.listeners"]);
}

#[test]
fn an_unreachable_broker_shows_until_it_is_back() {
    let rig = Rig::start();
    let config = begin(&rig, &[T]);
    let (mut connector, http) = Http::run(&rig, &config);
    http.wait_ready(&mut connector);

    rig.kafka.proxy.down();
    insert(&rig, T, 1..=1);

    let shown = status(&rig, &config, 1);
    assert!(
        shown["problems"][0]
            .as_str()
            .unwrap()
            .contains("cannot reach Kafka")
    );
    assert_eq!(row(&shown, T)["phase"], "unknown");
    http.wait_unready(&mut connector, &["state: "]);
    assert_eq!(http.metric("dependency_up", &["state"]), Some(0.0));
    assert_eq!(http.metric("table_phase", &[T, "stalled"]), Some(1.0));
    assert_eq!(http.metric("events_total", &[T]), Some(0.0));
    assert!(http.metric("lag_seconds", &[T]) >= Some(1.0));

    rig.kafka.proxy.up();
    http.wait_ready(&mut connector);
    http.wait_for_metric(&mut connector, "events_total", &[T], 1.0);
}

#[test]
fn a_table_whose_capture_is_turned_off_shows_while_the_other_goes_on() {
    let rig = Rig::start();
    let (mut connector, http) = Http::run(&rig, &begin(&rig, &[T, OTHER]));
    http.wait_ready(&mut connector);

    rig.sql.disable_capture(T);
    insert(&rig, OTHER, 1..=2);

    http.wait_unready(&mut connector, &["dbo.t is stopped", "CDC is off"]);
    assert_eq!(http.metric("table_phase", &[T, "stopped"]), Some(1.0));
    http.wait_for_metric(&mut connector, "events_total", &[OTHER], 2.0);
}

#[test]
fn a_gap_in_the_only_table_stays_on_show() {
    let rig = Rig::start();
    let config = begin(&rig, &[T]);
    insert(&rig, T, 1..=1);
    rig.sql.clean_up("dbo_t");
    let (mut connector, http) = Http::run(&rig, &config);

    http.wait_unready(&mut connector, &["dbo.t is stopped", "gap"]);
    assert_eq!(row(&status(&rig, &config, 1), T)["phase"], "stopped");

    assert_eq!(http.metric("table_phase", &[T, "stopped"]), Some(1.0));
    connector.terminate().expect_code(1);
}

#[test]
fn a_table_that_is_refused_its_topic_shows_though_it_has_no_position() {
    let rig = Rig::start();
    begin(&rig, &[OTHER]);
    let config = create(&rig, &[T]);
    let refusal = Action::Refuse(ResponseError::PolicyViolation);
    let policy = rig
        .kafka
        .proxy
        .inject(On::api(ApiKey::CreateTopics), refusal);

    rig.try_run_once(&config.clone().table("dbo.mistyped"))
        .expect_code(1);

    let shown = status(&rig, &config, 1);
    assert_eq!(row(&shown, T)["phase"], "stopped");
    assert!(
        row(&shown, T)["error"]
            .as_str()
            .unwrap()
            .contains(&rig.topic(T))
    );
    assert!(
        !rig.exec(&config, &["state", "show"])
            .stdout
            .contains("mistyped")
    );
    policy.release();
    rig.run_once(&config);
    assert_eq!(row(&status(&rig, &config, 0), T)["phase"], "idle");
}

#[test]
fn lag_and_retention_left_count_the_time_before_a_restart() {
    const AWAY: Duration = Duration::from_secs(3);

    let rig = Rig::start();
    rig.sql.exec(format!("CREATE TABLE {T} ({COLUMNS})"));
    rig.sql.enable_tracking(T);
    let config = rig.config().stream(T).with("mode", "change-tracking");
    rig.run_once(&config);
    let ended = Instant::now();
    insert(&rig, T, 1..=1);
    wait_until("the change to age", || ended.elapsed() > AWAY);
    // Each stop is a save, which must not pass for progress.
    let config = config.with("exclude_columns", vec!["missing"]);
    rig.try_run_once(&config).expect_code(1);

    let away = ended.elapsed().as_secs() as f64;
    let (mut connector, http) = Http::run(&rig, &config);

    http.wait_unready(&mut connector, &["dbo.t is stopped"]);
    assert!(http.metric("lag_seconds", &[T]) >= Some(away));
    let left = connector.wait_for("a retention", || {
        http.metric("retention_left_seconds", &[T])
    });
    assert!(left <= 2.0 * 86_400.0 - away, "{left}");
    assert!(row(&status(&rig, &config, 1), T)["lag_seconds"].as_f64() >= Some(away));
}

//! Data that is stuck shows in `status`, `/readyz` and a metric. `config/alerts.test.yml` takes
//! the same metrics on to their alerts.

use rowtide_rig::Rig;

use super::{Http, expect_line, row, status};
use crate::common::{OTHER, T, begin, insert};

#[test]
fn a_stopped_capture_job_shows_until_it_starts_again() {
    let rig = Rig::start();
    let stall_after = if rig.server.standin().is_some() {
        "2s"
    } else {
        "20s"
    };
    let config = begin(&rig, &[T]).set("health.stall_after", stall_after);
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
    assert_eq!(http.metric("service_up", &["state"]), Some(0.0));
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

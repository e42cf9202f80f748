//! A server that accepts connections and never answers ends readiness, with the default settings and
//! while every table is idle.

use std::time::{Duration, Instant};

use rowtide_rig::kafka::{Action, ApiKey, On};
use rowtide_rig::{Connector, Rig};

use crate::support::{Http, T, create};

/// Silences a server, and holds each process to the documented time.
#[track_caller]
pub fn assert_noticed_in_time(silence: impl FnOnce(), watchers: &mut [(Connector, Http, &str)]) {
    for (process, http, _) in watchers.iter_mut() {
        http.wait_ready(process);
    }
    silence();
    let deadline = Instant::now() + Duration::from_secs(20);
    for (process, http, cause) in watchers {
        process.wait_until(format_args!("/readyz to name {cause}"), || {
            let is_late = Instant::now() > deadline;
            let (code, reasons) = http.get("/readyz");
            assert!(code == 503 || !is_late, "still ready without {cause}");
            reasons.contains(&format!("waiting for {cause}"))
        });
    }
}

#[test]
fn a_silent_source_or_broker_ends_readiness_within_20_seconds() {
    let (first, second) = (Rig::start(), Rig::start());
    let source = first.source_relay();
    let with_topic = create(&second, &[T]);
    let with_table = (with_topic.clone())
        .set("name", format!("{}-b", second.name))
        .set("state.store", "sqlserver")
        .set("kafka.delivery", "at-least-once");
    let mut watchers = [
        (
            &first,
            create(&first, &[T]).source_through(&source),
            "SQL Server",
        ),
        (&second, with_topic, "Kafka"),
        (&second, with_table, "Kafka"),
    ]
    .map(|(rig, config, cause)| {
        let (connector, http) = Http::run(rig, &config);
        (connector, http, cause)
    });
    let mut held = Vec::new();
    let silence = || {
        source.silence();
        let calls = [
            ApiKey::Metadata,
            ApiKey::ListOffsets,
            ApiKey::Fetch,
            ApiKey::Produce,
        ];
        held.extend(calls.map(|api| second.kafka.proxy.inject(On::api(api), Action::HoldRequest)));
    };

    assert_noticed_in_time(silence, &mut watchers);

    let dependencies = [("source", "source"), ("state", "kafka"), ("kafka", "kafka")];
    for ((connector, http, _), (server, cause)) in watchers.iter_mut().zip(dependencies) {
        http.wait_for_metric(connector, "dependency_up", &[server], 0.0);
        assert_eq!(http.metric("table_waits_for", &[T, cause]), Some(1.0));
    }
    source.resume();
    drop(held);
    for (connector, http, _) in &mut watchers {
        http.wait_ready(connector);
    }
}

//! The loader is not ready while a table's work does not shrink, or the warehouse is silent.

use rdkafka::ClientConfig;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rowtide_rig::wait::wait_timeout;
use rowtide_rig::{Config, Connector, Relay};

use super::site::{Site, entry};
use crate::operations::silence::assert_noticed_in_time;
use crate::support::{Http, T};

const MIRROR: &str = "dw.mirror";

/// Starts a loader, and waits until it is ready.
#[track_caller]
fn serve<'a>(site: &'a Site, config: Config) -> (Connector<'a>, Http) {
    let (mut loader, http) = Http::spawn(&site.rig, &config, "load");
    http.wait_ready(&mut loader);
    (loader, http)
}

#[test]
#[ignore = "needs PostgreSQL: run `cargo xtask test`"]
fn a_silent_warehouse_ends_readiness_within_20_seconds_though_no_event_waits() {
    let site = Site::postgres();
    let connector = site.source();
    site.publish(&connector, "INSERT INTO dbo.t VALUES (1, 'a')");
    let relay = Relay::before(site.database().address);
    let url = site.database().url_through(&relay);
    let (mut loader, http) = serve(
        &site,
        site.loader_of_t(&["mirror"]).set("warehouse.url", url),
    );
    http.wait_for_metric(&mut loader, "warehouse_rows_total", &[MIRROR], 1.0);
    let mut watchers = [(loader, http, "the warehouse")];

    assert_noticed_in_time(|| relay.silence(), &mut watchers);

    let [(loader, http, _)] = &mut watchers;
    assert_eq!(http.metric("warehouse_up", &[]), Some(0.0));
    relay.resume();
    http.wait_ready(loader);
}

#[test]
#[ignore = "needs Apache Kafka, since the mock cluster hides no open transaction"]
fn events_behind_an_open_transaction_are_work_that_does_not_shrink() {
    let site = Site::sqlserver();
    let (connector, topic) = (site.source(), site.rig.topic(T));
    let config = site
        .loader_of_t(&["mirror"])
        .set("health.stall_after", "2s");
    let (mut loader, http) = serve(&site, config);
    let mut settings = ClientConfig::new();
    settings.set("bootstrap.servers", site.rig.kafka.brokers());
    let other: BaseProducer = settings.set("transactional.id", &topic).create().unwrap();
    other.init_transactions(wait_timeout()).unwrap();
    other.begin_transaction().unwrap();
    other
        .send(BaseRecord::to(&topic).key("key").payload("value"))
        .unwrap();
    other.flush(wait_timeout()).unwrap();

    site.publish_unreadable(&connector, "INSERT INTO dbo.t VALUES (1, 'behind')");

    http.wait_unready(&mut loader, &["dw.mirror is stalled", "waiting for Kafka"]);
    other.abort_transaction(wait_timeout()).unwrap();
    http.wait_for_metric(&mut loader, "warehouse_rows_total", &[MIRROR], 1.0);
    http.wait_ready(&mut loader);
}

mod standin {
    use rowtide_rig::standin::{Action, Fault, Trigger};

    use super::{MIRROR, Site, T, entry, serve};

    #[test]
    fn a_write_that_hangs_stalls_its_table_and_the_one_that_waits_for_its_permit() {
        let site = Site::sqlserver();
        let connector = site.source();
        site.rig
            .sql
            .create_captured("dbo.other", "id int PRIMARY KEY");
        let connector = connector.table("dbo.other");
        site.rig.run_once(&connector);
        let config = site
            .loader([
                entry(T, MIRROR, "mirror"),
                entry("dbo.other", "dw.other", "mirror"),
            ])
            .set("warehouse.connections", 1)
            .set("health.stall_after", "2s");
        let (mut loader, http) = serve(&site, config);
        loader.wait_until("the targets", || {
            site.accepts("SELECT 1 FROM dw.mirror; SELECT 1 FROM dw.other")
        });
        let write = site.standin().inject(Fault {
            on: Trigger::Write {
                object: MIRROR.into(),
                application: None,
            },
            after_rows: None,
            action: Action::Hold,
            times: 1,
        });

        site.publish(&connector, "INSERT INTO dbo.t VALUES (1, 'a')");
        loader.wait_until("the write", || write.hits() > 0);
        site.publish(&connector, "INSERT INTO dbo.other VALUES (1)");

        http.wait_for_metric(
            &mut loader,
            "warehouse_waits_for",
            &[MIRROR, "warehouse"],
            1.0,
        );
        http.wait_for_metric(
            &mut loader,
            "warehouse_waits_for",
            &["dw.other", "permit"],
            1.0,
        );
        http.wait_unready(
            &mut loader,
            &["dw.mirror is stalled", "waiting for the warehouse"],
        );
        write.release();
        http.wait_for_metric(&mut loader, "warehouse_rows_total", &["dw.other"], 1.0);
        http.wait_ready(&mut loader);
    }
}

//! Work in the middle of which release 1 was killed.

use rowtide_rig::kafka::{Action, On, View};
use rowtide_rig::{Config, Rig};

use super::{Release1, assert_verified, loaded};
use crate::support::Store::{self, ControlTable, Kafka};
use crate::support::{T, TRACKING, assert_exact, capture, ids};

cases! {
    a_load_goes_on_in_net_mode: a_load_goes_on("net", Kafka),
    a_load_goes_on_under_change_tracking: a_load_goes_on(TRACKING, Kafka),
    a_load_goes_on_from_the_control_table: a_load_goes_on("all", ControlTable),
    a_load_goes_on_in_its_own_order: a_load_goes_on_by(REORDERED, "net", Kafka),
    a_range_goes_on_in_net_mode: a_range_goes_on("net", Kafka),
    a_range_goes_on_under_change_tracking: a_range_goes_on(TRACKING, Kafka),
    a_range_goes_on_from_the_control_table: a_range_goes_on("all-with-old", ControlTable),
    the_deletes_of_a_resync_go_on: a_sweep_goes_on(),
    a_resync_whose_checkpoint_names_no_topic_yet_goes_on: a_resync_goes_on(),
}

/// Lets release 1 publish one row in each batch, and kills it in the write after the third.
fn kill_after_three_writes(rig: &Rig, config: &Config, store: Store) {
    let action = match store {
        // The fourth event stays behind in an open transaction, which today's binary must abort.
        Kafka => Action::HoldReply,
        // Without transactions, an event that reached the broker would rightly come again.
        ControlTable => Action::HoldRequest,
    };
    let fourth = On::produce(&rig.topic(T)).after(3);
    let fourth = rig.kafka.proxy.inject(fourth, action);
    let config = config.clone().set("kafka.batch_bytes", 1);
    let mut old = Release1(rig).spawn(&config, &["run"]);
    old.wait_until("a fourth write", || fourth.hits() > 0);
    old.kill();
}

/// Counts the events of one operation, whether or not their transaction has committed.
fn sent(rig: &Rig, op: &str) -> usize {
    ids(&rig.read(&rig.topic(T), View::Uncommitted), op).len()
}

/// Release 1 read every key in ascending order, and across partitions.
const REORDERED: &str = "PRIMARY KEY (region, day, id DESC)) ON by_id (id)";

fn a_load_goes_on(mode: &str, store: Store) {
    a_load_goes_on_by("PRIMARY KEY (region, day, id))", mode, store);
}

fn a_load_goes_on_by(key: &str, mode: &str, store: Store) {
    let rig = Rig::start_on_real_kafka();
    rig.sql.exec(
        "CREATE PARTITION FUNCTION ids (int) AS RANGE RIGHT FOR VALUES (3, 6); \
         CREATE PARTITION SCHEME by_id AS PARTITION ids ALL TO ([PRIMARY])",
    );
    // The load's cursor holds a value of each of the key's types.
    rig.sql.exec(format!(
        "CREATE TABLE dbo.t (region nvarchar(9), day date, id int, v varchar(50) NULL, {key}"
    ));
    let rows = (1..=8).map(|id| format!("(N'Süd', '2024-02-29', {id}, 'v{id}')"));
    rig.sql.insert(T, rows);
    capture(&rig, T, mode);
    let config = store.keeps(rig.config().table(T).with("mode", mode));
    kill_after_three_writes(&rig, &config, store);
    assert!((3..=4).contains(&sent(&rig, "r")));

    rig.sql
        .exec("UPDATE dbo.t SET v = 'new' WHERE id IN (1, 7)");
    rig.sql.exec("DELETE FROM dbo.t WHERE id IN (2, 8)");
    rig.run_once(&config);

    assert_eq!(ids(&rig.messages(T), "r"), [1, 2, 3, 4, 5, 6, 7]);
    assert_exact(&rig, T);
    assert_verified(&rig, &config, &[T]);
}

fn a_range_goes_on(mode: &str, store: Store) {
    let rig = Rig::start_on_real_kafka();
    let config = loaded(&rig, store, mode, 6);
    // The second run leaves the load's overlap behind.
    Release1(&rig).run_once(&config);
    rig.sql.exec("UPDATE dbo.t SET v = 'new'");
    kill_after_three_writes(&rig, &config, store);
    assert!((3..=4).contains(&sent(&rig, "u")));

    rig.sql.exec("DELETE FROM dbo.t WHERE id = 1");
    rig.run_once(&config);

    let messages = rig.messages(T);
    for op in ["r", "u"] {
        assert_eq!(ids(&messages, op), [1, 2, 3, 4, 5, 6], "{op}");
    }
    assert_exact(&rig, T);
    assert_verified(&rig, &config, &[T]);
}

fn a_sweep_goes_on() {
    let rig = Rig::start_on_real_kafka();
    let config = loaded(&rig, Kafka, "net", 6).with("on_gap", "resync");
    rig.sql.exec("DELETE FROM dbo.t WHERE id < 6");
    rig.sql.clean_up("dbo_t");
    kill_after_three_writes(&rig, &config, Kafka);
    assert!((1..5).contains(&sent(&rig, "d")));

    rig.run_once(&config);

    let messages = rig.messages(T);
    assert_eq!(ids(&messages, "r"), [1, 2, 3, 4, 5, 6, 6]);
    assert_eq!(ids(&messages, "d"), [1, 2, 3, 4, 5]);
    assert_exact(&rig, T);
    assert_verified(&rig, &config, &[T]);
}

/// Release 1 forgets a table's topic as it takes a resync up, and names it again only once the
/// registry has answered.
fn a_resync_goes_on() {
    let rig = Rig::start_on_real_kafka();
    let config = loaded(&rig, Kafka, "net", 2);
    Release1(&rig).command(&config, "resync dbo.t");
    rig.registry.down();
    let mut old = Release1(&rig).spawn(&config, &["run"]);
    old.wait_for_checkpoint(T, |saved| saved.0["layout"].is_null());
    old.kill();
    rig.registry.up();

    rig.run_once(&config);

    assert_eq!(ids(&rig.messages(T), "r"), [1, 1, 2, 2]);
    assert_exact(&rig, T);
    assert_verified(&rig, &config, &[T]);
}

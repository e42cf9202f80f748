//! A load into a topic that is not empty deletes the keys that the table no longer has.

use rowtide_rig::Rig;
use rowtide_rig::kafka::{Action, On, View};
use serde_json::json;

use crate::support::{
    News, T, TRACKING, assert_exact, change_unseen, command, filled, ids, insert, killable, loaded,
};

in_modes!(a_resync_deletes_each_vanished_key_once);
fn a_resync_deletes_each_vanished_key_once(mode: &str) {
    let rig = Rig::start();
    let config = loaded(&rig, mode, 1..=60).set("kafka.batch_bytes", 4096);
    rig.sql.exec("DELETE FROM dbo.t WHERE id = 1");
    rig.run_once(&config);
    rig.sql.exec("DELETE FROM dbo.t WHERE id <= 40");
    if mode != TRACKING {
        rig.sql.wait_for_capture();
    }
    command(&rig, &config, "state set dbo.t --latest --apply");
    rig.run_once(&config);

    for _ in 0..2 {
        command(&rig, &config, "resync dbo.t");
        rig.run_once(&config);
        assert_eq!(ids(&rig.messages(T), "d"), Vec::from_iter(1..=40));
        assert_exact(&rig, T);
    }
}

#[test]
fn a_resync_deletes_in_the_flat_format_too() {
    let rig = Rig::start();
    let config = filled(&rig, "net", 1..=3).with("on_gap", "resync");
    let config = config.set("kafka.format", "flat");
    rig.run_once(&config);
    change_unseen(&rig);
    rig.sql.clean_up("dbo_t");

    rig.run_once(&config);

    let mut deletes = rig.messages(T);
    deletes.retain(|message| message.value["__status"] == 2);
    assert_eq!((deletes.len(), &deletes[0].value["id"]), (1, &json!(2)));
    assert_exact(&rig, T);
}

#[test]
fn a_kill_among_the_deletes_of_a_resync_leaves_no_ghost() {
    let rig = Rig::start();
    let config = killable(&rig, filled(&rig, "net", 1..=40)).with("on_gap", "resync");
    rig.run_once(&config);
    rig.sql.exec("DELETE FROM dbo.t");
    rig.sql.clean_up("dbo_t");
    let later = On::produce(&rig.topic(T)).after(4);
    let later = rig.kafka.proxy.inject(later, Action::HoldRequest);
    let mut connector = rig.run(&config.clone().set("kafka.batch_bytes", 1));
    connector.wait_until("some deletes", || later.hits() > 0);
    connector.kill();
    drop(later);
    let sent = ids(&rig.read(&rig.topic(T), View::Uncommitted), "d").len();
    assert!((1..40).contains(&sent), "{sent} deletes were sent");

    insert(&rig, T, 40..=40);
    rig.run_once(&config);

    rig.assert_delivered(T);
}

#[test]
fn a_first_load_deletes_the_ghosts_of_a_filled_topic_only_once_it_is_adopted() {
    let rig = Rig::start();
    let config = loaded(&rig, "net", 1..=3);
    change_unseen(&rig);
    let mut news = News::from_now(&rig, T);
    let successor = config.set("name", format!("{}-2", rig.name));
    let successor = successor.with("topic", rig.topic(T));

    rig.try_run_once(&successor).expect_code(1);
    assert_eq!(news.take().len(), 0);

    command(&rig, &successor, "resync dbo.t --adopt --apply");
    rig.run_once(&successor);
    assert_eq!(ids(&news.take(), "d"), [2]);
    rig.assert_replays(T);
}

#[test]
#[ignore = "needs Apache Kafka: run `cargo xtask test`"]
fn a_topic_that_was_made_again_stops_its_table_until_a_resync() {
    let rig = Rig::start_on_real_kafka();
    let (config, topic) = (loaded(&rig, "net", 1..=3), rig.topic(T));
    rig.kafka.recreate_topic(&topic);
    insert(&rig, T, 4..=4);

    let stopped = rig.try_run_once(&config).expect_code(1);
    stopped.expect_log(&[T, "made again", "rowtide resync"]);
    assert_eq!(rig.messages(T).len(), 0);

    command(&rig, &config, "resync dbo.t");
    rig.run_once(&config);
    assert_exact(&rig, T);
}

mod standin {
    use super::*;
    use crate::support::Turnstile;

    #[test]
    fn a_resync_in_the_middle_of_a_range_repeats_no_change() {
        let rig = Rig::start();
        let config = loaded(&rig, "all", 1..=1).set("kafka.batch_bytes", 1);
        insert(&rig, T, 2..=12);
        rig.sql.wait_for_capture();
        let hold = rowtide_rig::standin::Action::Hold;
        let read = rig.fail_read("cdc.dbo_t_CT", Some(5), hold);
        let mut connector = rig.run(&config);
        connector.wait_for_checkpoint(T, |saved| saved.has_range());

        command(&rig, &config, "resync dbo.t");
        read.release();
        connector.wait_for_log(&[T, "keys that the topic held"]);
        connector.wait_caught_up(T);
        connector.stop();

        assert_eq!(ids(&rig.messages(T), "c"), Vec::from_iter(2..=12));
        assert_exact(&rig, T);
    }

    #[test]
    fn a_gap_in_the_middle_of_a_load_leaves_no_ghost_of_its_first_rows() {
        let rig = Rig::start();
        let config = filled(&rig, "net", 1..=9).with("on_gap", "resync");
        let mut reads = Turnstile::after(&rig, 2);
        let mut connector = rig.run(&config.set("source.chunk_rows", 3));
        reads.turn(&mut connector);

        change_unseen(&rig);
        rig.sql.clean_up("dbo_t");
        drop(reads);
        connector.wait_for_log(&[T, "deleted 1 keys"]);
        connector.stop();

        assert_exact(&rig, T);
    }

    in_modes!(a_key_that_returns_during_a_resync_is_not_swept_away: net, change_tracking);
    fn a_key_that_returns_during_a_resync_is_not_swept_away(mode: &str) {
        let rig = Rig::start();
        let config = loaded(&rig, mode, 1..=6).set("source.chunk_rows", 2);
        change_unseen(&rig);
        if mode != TRACKING {
            rig.sql.wait_for_capture();
        }
        command(&rig, &config, "state reset dbo.t --apply");
        let mut reads = Turnstile::after(&rig, 2);
        let mut connector = rig.run(&config);
        reads.turn(&mut connector);

        insert(&rig, T, 2..=2);
        rig.sql.exec("DELETE FROM dbo.t WHERE id IN (1, 6)");
        drop(reads);
        connector.wait_caught_up(T);
        connector.stop();

        assert_exact(&rig, T);
    }
}

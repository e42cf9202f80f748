//! Several workers that share one connector's tables.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use rowtide_rig::kafka::{Action, ApiKey, On, View};
use rowtide_rig::wait::wait_until;
use rowtide_rig::{Config, Connector, Rig, Signal};

use crate::support::{COLUMNS, OTHER, T, assert_inserted_once, begin, create, insert};

fn shared(config: &Config) -> Config {
    config.clone().set("workers.enabled", true)
}

fn group(rig: &Rig) -> String {
    format!("{}-rowtide-workers", rig.name)
}

/// Waits until the workers have divided `tables` among them, and returns their shares.
#[track_caller]
fn wait_for_shares(workers: &mut [&mut Connector], tables: usize) -> Vec<usize> {
    rowtide_rig::wait::wait_for(format_args!("{tables} tables to be shared"), || {
        assert!(workers.iter_mut().all(|worker| worker.is_running()));
        let shares: Vec<_> = workers.iter().map(|w| w.share()).collect::<Option<_>>()?;
        (shares.iter().sum::<usize>() == tables).then_some(shares)
    })
}

/// Ends the load when a scenario does, also by failing.
struct StopOnDrop<'a>(&'a AtomicBool);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

#[test]
#[ignore = "needs Apache Kafka: run `cargo xtask test`"]
fn thirty_tables_outlast_a_killed_worker_and_a_paused_one() {
    let rig = Rig::start_on_real_kafka();
    let tables: Vec<_> = (0..30).map(|n| format!("dbo.t{n}")).collect();
    for table in &tables {
        rig.sql.exec(format!("CREATE TABLE {table} ({COLUMNS})"));
        rig.sql.enable_capture(table, "@supports_net_changes = 1");
    }
    let config = rig.config().stream("dbo.t*").with("mode", "all");
    let config = config.set("source.poll_interval", "250ms");
    rig.run_once(&config);
    let [mut killed, mut paused, mut last] = [(); 3].map(|()| rig.run(&shared(&config)));
    let shares = wait_for_shares(&mut [&mut killed, &mut paused, &mut last], 30);
    assert!(!shares.contains(&0), "{shares:?}");

    let (is_over, session) = (AtomicBool::new(false), rig.sql.session());
    let rows = thread::scope(|scope| {
        let stop = StopOnDrop(&is_over);
        let writer = scope.spawn(|| {
            let session = session;
            let ids = (1..).take_while(|_| !is_over.load(Ordering::Relaxed));
            let write = |id: &i64| {
                let insert = |table| format!("INSERT INTO {table} VALUES ({id}, 'v');");
                session.exec(tables.iter().map(insert).collect::<String>());
                thread::sleep(Duration::from_millis(500));
            };
            ids.inspect(write).last().expect("a write")
        });
        // Holding every commit makes sure that the victim leaves a transaction open.
        let strike = |victim: &mut Connector, signal, writers| {
            let commits = rig.kafka.proxy.inject(On::end_txn(), Action::HoldRequest);
            victim.wait_until("a commit of each worker", || commits.hits() >= writers);
            victim.signal(signal);
            (commits, Instant::now())
        };
        let wait_for_all = |survivor: &mut Connector, what: &str, since: Instant| {
            rig.sql.wait_for_capture();
            let wanted: Vec<_> = tables.iter().map(|t| rig.sql.last_change(t)).collect();
            for (table, wanted) in tables.iter().zip(wanted) {
                survivor.wait_for_checkpoint(table, |saved| saved.lsn() >= wanted);
            }
            println!("every table flowed {:.1?} after {what}", since.elapsed());
        };

        let (commits, at) = strike(&mut killed, Signal::SIGKILL, 3);
        drop(commits);
        wait_for_shares(&mut [&mut paused, &mut last], 30);
        wait_for_all(&mut last, "the kill", at);

        let (commits, at) = strike(&mut paused, Signal::SIGSTOP, 2);
        drop(commits);
        wait_for_shares(&mut [&mut last], 30);
        wait_for_all(&mut last, "the pause", at);

        paused.signal(Signal::SIGCONT);
        paused.wait_for_log(&["lost its tables"]);
        wait_for_shares(&mut [&mut paused, &mut last], 30);
        drop(stop);
        writer.join().expect("the writer")
    });
    for table in &tables {
        last.wait_caught_up(table);
    }
    paused.stop();
    last.stop();
    for table in &tables {
        assert_inserted_once(&rig, table, 1..=rows);
    }
}

#[test]
#[ignore = "needs Apache Kafka: run `cargo xtask test`"]
fn a_worker_that_has_not_heard_of_its_loss_cannot_commit() {
    let rig = Rig::start_on_real_kafka();
    let config = shared(&begin(&rig, &[T])).set("workers.session_timeout", "10m");
    let mut deaf = rig.run(&config);
    wait_for_shares(&mut [&mut deaf], 1);
    let heartbeat = On::api(ApiKey::Heartbeat).once();
    let held = rig.kafka.proxy.inject(heartbeat, Action::HoldRequest);
    deaf.wait_until("a heartbeat", || held.hits() > 0);
    rig.kafka.evict_members(&group(&rig));
    let mut heir = rig.run(&config);
    wait_for_shares(&mut [&mut heir], 1);

    // Both take the table for theirs, and the old owner goes first.
    heir.signal(Signal::SIGSTOP);
    insert(&rig, T, 1..=10);
    deaf.wait_for_log(&["WARN", "the group did not confirm"]);
    assert!(rig.messages(T).is_empty());
    heir.signal(Signal::SIGCONT);
    heir.wait_caught_up(T);

    held.release();
    deaf.wait_for_log(&["lost its tables"]);
    wait_for_shares(&mut [&mut deaf, &mut heir], 1);
    insert(&rig, T, 11..=20);
    heir.wait_caught_up(T);
    assert_inserted_once(&rig, T, 1..=20);
}

#[test]
#[ignore = "needs Apache Kafka: run `cargo xtask test`"]
fn going_from_one_copy_to_workers_and_back_keeps_the_positions() {
    let rig = Rig::start_on_real_kafka();
    let config = begin(&rig, &[T, OTHER]);
    let write = |connector: &mut Connector, ids: std::ops::RangeInclusive<i64>| {
        for table in [T, OTHER] {
            insert(&rig, table, ids.clone());
            connector.wait_caught_up(table);
        }
    };
    let mut alone = rig.run(&config);
    write(&mut alone, 1..=10);

    let [mut first, mut second] = [(); 2].map(|()| rig.run(&shared(&config)));
    alone.finish().expect_code(1).expect_log(&["fenced"]);
    wait_for_shares(&mut [&mut first, &mut second], 2);
    write(&mut first, 11..=20);
    // A worker that is stopped hands its tables over, and `status` shows them running.
    second.stop();
    wait_for_shares(&mut [&mut first], 2);
    for table in [T, OTHER] {
        first.wait_for_checkpoint(table, |saved| saved.0["last_run"]["outcome"] == "running");
    }

    // A lone copy starts while the worker is in a batch, and is late to read the new claim.
    let news = On::api(ApiKey::ListOffsets).once();
    let news = rig.kafka.proxy.inject(news, Action::HoldRequest);
    first.wait_until("a look at the state topic", || news.hits() > 0);
    let events = On::api(ApiKey::AddPartitionsToTxn).once();
    let held = rig.kafka.proxy.inject(events, Action::HoldRequest);
    insert(&rig, T, 21..=30);
    first.wait_until("a transaction", || held.hits() > 0);
    rig.run_once(&config);
    let saved = |view| rig.checkpoints(T, view).len();
    let before = saved(View::Uncommitted);
    held.release();
    wait_until("the worker's checkpoint", || {
        saved(View::Uncommitted) > before || !first.is_running()
    });
    news.release();
    first.finish().expect_code(1).expect_log(&["fenced"]);

    assert_inserted_once(&rig, T, 1..=30);
    assert_inserted_once(&rig, OTHER, 1..=20);
}

#[test]
#[ignore = "needs Apache Kafka: run `cargo xtask test`"]
fn a_group_coordinator_that_falls_silent_is_reported_and_outlasted() {
    let rig = Rig::start_on_real_kafka();
    let config = shared(&begin(&rig, &[T])).set("kafka.transaction_timeout", "3s");
    let mut worker = rig.run(&config);
    worker.wait_for_checkpoint(T, |saved| saved.0["last_run"]["outcome"] == "running");

    let offsets = On::api(ApiKey::TxnOffsetCommit);
    let silence = rig.kafka.proxy.inject(offsets, Action::HoldRequest);
    insert(&rig, T, 1..=10);
    worker.wait_for_log(&["WARN", "did not confirm this worker's tables in 3s"]);
    drop(silence);

    worker.wait_caught_up(T);
    worker.stop();
    assert_inserted_once(&rig, T, 1..=10);
}

#[test]
#[ignore = "needs Apache Kafka: run `cargo xtask test`"]
fn new_tables_on_different_workers_cannot_share_a_topic() {
    let rig = Rig::start_on_real_kafka();
    let tables: Vec<_> = (0..6).map(|n| format!("s{n}.t")).collect();
    let config = tables.iter().fold(rig.config(), |config, table| {
        rig.sql.exec(format!("CREATE SCHEMA {}", &table[..2]));
        rig.sql.exec(format!("CREATE TABLE {table} ({COLUMNS})"));
        rig.sql.enable_capture(table, "@supports_net_changes = 1");
        config.table(table).with("topic", "{name}.{table}")
    });

    let config = shared(&config);
    let [mut first, mut second] = [(); 2].map(|()| rig.run(&config));
    let shares = wait_for_shares(&mut [&mut first, &mut second], 6);
    assert!(!shares.contains(&0), "{shares:?}");
    rig.sql.wait_for_capture();
    for table in &tables {
        wait_until(format_args!("{table} to be refused"), || {
            let logs = first.stderr() + &second.stderr();
            let mut lines = logs.lines();
            lines.any(|line| {
                line.contains(&format!("name={table}")) && line.contains("also wanted by")
            })
        });
    }
    assert_eq!(rig.kafka.partitions(&format!("{}.t", rig.name)), 0);
}

#[test]
#[ignore = "needs Apache Kafka: run `cargo xtask test`"]
fn a_table_that_is_captured_while_it_has_no_owner_loses_no_rows() {
    let rig = Rig::start_on_real_kafka();
    create(&rig, &[T]);
    let config = shared(&rig.config().stream("dbo.*")).set("workers.session_timeout", "2s");
    let mut worker = rig.run(&config);
    worker.wait_started(T);
    rig.kafka.proxy.down();
    worker.wait_for_log(&["waits for its next share"]);
    create(&rig, &[OTHER]);
    insert(&rig, OTHER, 1..=3);
    rig.sql.wait_for_capture();
    rig.kafka.proxy.up();

    worker.wait_caught_up(OTHER);
    assert_inserted_once(&rig, OTHER, 1..=3);
}

#[test]
fn settings_that_cannot_be_shared_are_refused() {
    let rig = Rig::start();
    let alone = create(&rig, &[T]);
    let mut running = rig.run(&alone);
    running.wait_started(T);
    let config = shared(&alone);
    let unfenced = config.clone().set("kafka.delivery", "at-least-once");
    let refusal = rig.exec(&unfenced, &["run"]).expect_code(2);
    refusal.expect_log(&["workers.enabled", "exactly-once"]);
    for arguments in [&["run", "--once"][..], &["run", "--table", T]] {
        let refusal = rig.exec(&config, arguments).expect_code(2);
        refusal.expect_log(&[arguments[1], "workers.enabled"]);
    }

    rig.kafka.create_topic(&group(&rig), 3, &[]);
    let refusal = rig.exec(&config, &["run"]).expect_code(1);
    refusal.expect_log(&[&group(&rig), "3 partitions", "24"]);
    let check = rig.exec(&config, &["check"]).expect_code(1);
    assert!(check.stdout.contains("3 partitions"), "{check}");

    insert(&rig, T, 1..=1);
    running.wait_caught_up(T);
    running.stop();
}

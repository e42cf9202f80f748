//! The number of workers.

use rowtide_rig::Rig;
use rowtide_rig::wait::wait_until;

use crate::support::{T, assert_inserted_once, begin, insert};

#[test]
#[ignore = "needs Apache Kafka: run `cargo xtask test`"]
fn a_25th_worker_waits_and_names_the_limit() {
    let rig = Rig::start_on_real_kafka();
    let config = (begin(&rig, &[T]).set("workers.enabled", true)).set("source.poll_interval", "1s");

    let mut workers = [(); 25].map(|()| rig.spawn_capped(&config, &["run"]));

    wait_until("24 shares, and a worker without one", || {
        let is_spare = |log: String| log.contains("no more than 24 workers");
        let sharing = workers.iter().filter(|w| w.share().is_some()).count();
        sharing >= 24 && workers.iter().any(|worker| is_spare(worker.stderr()))
    });
    insert(&rig, T, 1..=3);
    workers[0].wait_caught_up(T);
    assert!(workers.iter_mut().all(|worker| worker.is_running()));
    assert_inserted_once(&rig, T, 1..=3);
}

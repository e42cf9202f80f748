//! A transaction coordinator that answers late, or never.

use rowtide_rig::Rig;
use rowtide_rig::kafka::{Action, ApiKey, On};

use crate::support::{T, assert_inserted_once, create, insert};

#[test]
#[ignore = "needs Apache Kafka: run `cargo xtask test`"]
fn a_coordinator_that_falls_silent_in_mid_transaction_is_reported_and_outlasted() {
    for api in [ApiKey::AddPartitionsToTxn, ApiKey::EndTxn] {
        let rig = Rig::start_on_real_kafka();
        let mut connector = rig.run(&create(&rig, &[T]).set("kafka.transaction_timeout", "3s"));
        connector.wait_started(T);

        let silence = rig.kafka.proxy.inject(On::api(api), Action::HoldRequest);
        insert(&rig, T, 1..=10);
        connector.wait_until("a request to the coordinator", || silence.hits() > 0);
        connector.wait_for_log(&["WARN", "next try"]);
        drop(silence);

        connector.wait_caught_up(T);
        connector.stop();
        assert_inserted_once(&rig, T, 1..=10);
    }
}

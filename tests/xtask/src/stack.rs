//! `cargo xtask stack`: the test servers, for trying the binary by hand.

use std::time::Duration;
use std::{process, thread};

use anyhow::Result;
use rowtide_rig::kafka::{Broker, Kafka};
use rowtide_rig::registry::Registry;
use rowtide_rig::sql::Server;
use rowtide_rig::standin::Options;
use rowtide_rig::wait::unwind_if_interrupted;

use crate::tools;

pub fn run(real_kafka: bool) -> Result<()> {
    // Real Kafka is served without the proxy, so that measurements are of the broker.
    let (broker, mock);
    let brokers = if real_kafka {
        broker = Broker::start(&tools::kafka_jars()?, "");
        broker.address().to_string()
    } else {
        mock = Kafka::mock();
        mock.brokers()
    };
    let server = Server::start(&format!("stack{}", process::id()), None, Options::default());
    let registry = Registry::start();

    let mut addresses = serde_json::to_value(&server.login)?;
    addresses["brokers"] = brokers.into();
    addresses["schema_registry"] = registry.url().into();
    println!("{addresses}");
    loop {
        unwind_if_interrupted();
        thread::sleep(Duration::from_millis(50));
    }
}

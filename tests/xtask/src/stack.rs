//! `cargo xtask stack`: the test servers, for trying the binary by hand.

use std::time::Duration;
use std::{process, thread};

use anyhow::Result;
use clap::{Args, ValueEnum};
use rowtide_rig::kafka::{Broker, Cluster, Kafka};
use rowtide_rig::registry::Registry;
use rowtide_rig::sql::Server;
use rowtide_rig::standin;
use rowtide_rig::wait::unwind_if_interrupted;

use crate::tools;

#[derive(Args)]
pub struct Options {
    /// Apache Kafka in place of the mock cluster. Needs Java and Maven.
    #[arg(long)]
    real_kafka: bool,
    /// How many nodes Apache Kafka has. Three are in three racks, and replicate as Kafka does by default.
    #[arg(long, default_value = "1", requires = "real_kafka")]
    brokers: Brokers,
}

#[derive(Clone, Copy, ValueEnum)]
enum Brokers {
    #[value(name = "1")]
    One,
    #[value(name = "3")]
    Three,
}

pub fn run(options: &Options) -> Result<()> {
    // Real Kafka is served without the proxy, so that measurements are of the broker.
    let (broker, cluster, mock);
    let brokers = match (options.real_kafka, options.brokers) {
        (true, Brokers::One) => {
            broker = Broker::start(&tools::kafka_jars()?, "");
            broker.address().to_string()
        }
        (true, Brokers::Three) => {
            cluster = Cluster::start(&tools::kafka_jars()?, "");
            cluster.brokers()
        }
        (false, _) => {
            mock = Kafka::mock();
            mock.brokers()
        }
    };
    let server = Server::start(
        &format!("stack{}", process::id()),
        None,
        standin::Options::default(),
    );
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

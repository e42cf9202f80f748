//! Servers and helpers for rowtide's scenarios.
//!
//! A [`Rig`] is one database, one Kafka and one Schema Registry, all on loopback. Its API blocks
//! and panics on failure, so a scenario is a plain `#[test]`. It shares no code with the
//! product, which it knows only as a binary. `docs/testing.md` has an example.

mod avro;
mod browser;
mod config;
mod connector;
pub mod debezium;
pub mod issuer;
pub mod kafka;
mod message;
mod name;
mod net;
pub mod postgres;
mod process;
pub mod registry;
mod relay;
mod replay;
pub mod sql;
mod state;
mod text;
pub mod tls;
pub mod wait;
mod watchdog;
mod web;

use std::env;

pub use rowtide_standin as standin;
use tempfile::TempDir;

use self::avro::Codecs;
pub use self::browser::Browser;
pub use self::config::Config;
pub use self::connector::Connector;
use self::kafka::{BROKER_VARIABLE, Broker, Cluster, Kafka, Lease, Record, View};
pub use self::message::{Message, assert_no_repeats, brief};
use self::name::TableName;
pub use self::net::ClosedPort;
pub use self::process::{Finished, Process, Signal};
use self::registry::Registry;
pub use self::relay::Relay;
pub use self::replay::Replay;
use self::sql::{Server, Sql};
use self::standin::{FaultHandle, Standin};
pub use self::state::Checkpoint;
pub use self::web::{basic_authorization, http_get};

/// The name under which the product logs in.
pub const APPLICATION: &str = "rowtide";

/// Departures from the default rig.
#[derive(Default)]
pub struct Setup<'a> {
    /// The database's collation.
    pub collation: Option<&'a str>,
    /// Has no effect on a real server.
    pub standin: standin::Options,
    /// A broker of the scenario's own, which it may kill.
    pub broker: Option<&'a Broker>,
    /// Three brokers, in place of one.
    pub cluster: Option<&'a Cluster>,
}

pub struct Rig {
    /// The connector's name. It is unique, so scenarios can share a real broker.
    pub name: String,
    /// An administrator's session in the rig's database.
    pub sql: Sql,
    pub server: Server,
    pub kafka: Kafka,
    pub registry: Registry,
    codecs: Codecs,
    folder: TempDir,
    // Declared last, so that the next scenario gets the cluster when this one has left it.
    lease: Option<Lease>,
}

impl Rig {
    /// Starts a rig on the stand-in and the mock cluster, or on the real servers that the
    /// environment names.
    pub fn start() -> Self {
        Self::start_with(Setup::default())
    }

    /// For scenarios that the mock cluster cannot judge.
    #[track_caller]
    pub fn start_on_real_kafka() -> Self {
        let available = env::var_os(BROKER_VARIABLE).is_some();
        assert!(
            available,
            "this scenario needs Apache Kafka: run it with `cargo xtask test`"
        );
        Self::start()
    }

    /// Starts a rig on the cluster that scenarios share. It may move its own topics' leaders.
    pub fn start_on_three_brokers() -> Self {
        Self::start_on(Lease::shared())
    }

    /// Waits to have that cluster to itself, so it may also break nodes and move coordinators.
    /// It need not bring them back.
    pub fn start_alone_on_three_brokers() -> Self {
        Self::start_on(Lease::exclusive())
    }

    fn start_on(lease: Lease) -> Self {
        let mut rig = Self::start_with(Setup {
            cluster: Some(lease.cluster),
            ..Setup::default()
        });
        rig.lease = Some(lease);
        rig
    }

    #[track_caller]
    pub fn cluster(&self) -> &'static Cluster {
        let lease = self.lease.as_ref();
        lease.expect("a rig that started on three brokers").cluster
    }

    pub fn start_with(setup: Setup<'_>) -> Self {
        let id = format!("{:08x}", rand::random::<u32>());
        let shared = || {
            env::var(BROKER_VARIABLE)
                .ok()
                .map(|address| address.parse().expect("a broker's address and port"))
        };
        let server = Server::start(&format!("db{id}"), setup.collation, setup.standin);
        Self {
            name: format!("rig{id}"),
            sql: Sql::connect(&server.login),
            server,
            kafka: match setup.cluster {
                Some(cluster) => Kafka::on_cluster(cluster),
                None => (setup.broker.map(Broker::address).or_else(shared))
                    .map_or_else(Kafka::mock, Kafka::real),
            },
            registry: Registry::start(),
            codecs: Codecs::default(),
            folder: TempDir::new().expect("a temporary directory"),
            lease: None,
        }
    }

    /// A configuration for this rig's servers, as yet without tables.
    pub fn config(&self) -> Config {
        Config::default()
            .set("name", &*self.name)
            .login(&self.server.login)
            .set("source.encrypt", false)
            .set("source.poll_interval", "20ms")
            .set("kafka.brokers", self.kafka.brokers())
            .set("kafka.schema_registry", self.registry.url())
    }

    /// For scenarios that plant faults or count statements. Their path must contain `standin`,
    /// which is how a run against a real server leaves them out.
    #[track_caller]
    pub fn standin(&self) -> &Standin {
        let name = std::thread::current()
            .name()
            .map(String::from)
            .unwrap_or_default();
        assert!(
            !name.contains("::") || name.contains("standin"),
            "put {name} in a module named `standin`"
        );
        self.server
            .standin()
            .expect("this scenario needs the stand-in: on a real server, pass `--skip standin`")
    }

    /// Plants a fault in the product's next read of `object`; see [`standin::Fault`].
    #[track_caller]
    pub fn fail_read(
        &self,
        object: &str,
        after_rows: Option<u64>,
        action: standin::Action,
    ) -> FaultHandle {
        let on = standin::Trigger::Read {
            object: object.into(),
            application: Some(APPLICATION.into()),
        };
        self.standin().inject(standin::Fault {
            on,
            after_rows,
            action,
            times: 1,
        })
    }

    /// The default topic of a table whose name is legal in Kafka.
    #[track_caller]
    pub fn topic(&self, table: &str) -> String {
        let TableName { schema, table } = TableName::parse(table);
        format!(
            "{}.{}.{schema}.{table}",
            self.name, self.server.login.database
        )
    }

    pub fn state_topic(&self) -> String {
        format!("{}-rowtide-state", self.name)
    }

    /// The key of a table's records in the state topic.
    pub fn checkpoint_key(&self, table: &str) -> String {
        Checkpoint::key(table)
    }

    /// A topic's records, decoded, by partition and then offset.
    pub fn read(&self, topic: &str, view: View) -> Vec<Message> {
        let records = self.kafka.records(topic, view).into_iter();
        records.map(|record| self.decode(record)).collect()
    }

    pub fn decode(&self, record: Record) -> Message {
        Message::decode(record, &self.codecs, &self.registry)
    }

    /// The committed records of a table's default topic.
    #[track_caller]
    pub fn messages(&self, table: &str) -> Vec<Message> {
        self.read(&self.topic(table), View::Settled)
    }

    /// Asserts that replaying a table's default topic gives the table.
    #[track_caller]
    pub fn assert_replays(&self, table: &str) {
        Replay::of(&self.messages(table)).assert_equals(&self.sql, table);
    }

    /// As [`Rig::assert_replays`], and on real Kafka also that no event is repeated. For
    /// scenarios with aborted transactions, whose events the mock cluster goes on showing.
    #[track_caller]
    pub fn assert_delivered(&self, table: &str) {
        self.assert_replays(table);
        if self.kafka.is_real() {
            assert_no_repeats(&self.messages(table));
        }
    }

    /// Every checkpoint of a table, oldest first.
    pub fn checkpoints(&self, table: &str, view: View) -> Vec<Checkpoint> {
        Checkpoint::history(&self.kafka.records(&self.state_topic(), view), table)
    }

    /// A table's newest committed checkpoint.
    #[track_caller]
    pub fn checkpoint(&self, table: &str) -> Checkpoint {
        self.checkpoints(table, View::Settled)
            .pop()
            .expect("the table has a checkpoint")
    }
}

//! Apache Kafka as a child process: one KRaft node on loopback.

use std::ffi::OsString;
use std::net::{SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, fs};

use rdkafka::producer::{BaseProducer, Producer};
use tempfile::TempDir;

use super::{DEFAULT_PARTITIONS, client_config};
use crate::net::ClosedPort;
use crate::process::Process;

/// Names the folder that holds the broker's jars.
pub const JARS_VARIABLE: &str = "ROWTIDE_TEST_KAFKA_JARS";

pub struct Broker {
    // Declared first, so that the process ends before its data is removed.
    process: Option<Process>,
    jars: PathBuf,
    home: TempDir,
    client_port: ClosedPort,
    _controller_port: ClosedPort,
}

/// What a broker has beyond one plain listener.
#[derive(Default)]
pub(super) struct Extras<'a> {
    pub listeners: &'a [(&'a str, SocketAddr)],
    pub format_arguments: &'a [String],
}

/// The jars that `cargo xtask test` fetched.
#[track_caller]
pub(super) fn jars_for_test() -> PathBuf {
    env::var_os(JARS_VARIABLE)
        .expect("this scenario needs Apache Kafka: run it with `cargo xtask test`")
        .into()
}

impl Broker {
    /// Starts a broker from the jars that `cargo xtask test` fetched.
    #[track_caller]
    pub fn start_for_test() -> Self {
        Self::start_strict(&jars_for_test())
    }

    /// Starts a broker that creates no topic unless asked to.
    pub fn start_strict(jars: &Path) -> Self {
        Self::start(jars, "auto.create.topics.enable=false")
    }

    /// Starts a broker; `settings` are further lines of `server.properties`.
    pub fn start(jars: &Path, settings: &str) -> Self {
        Self::start_with(jars, settings, &Extras::default())
    }

    pub(super) fn start_with(jars: &Path, settings: &str, extras: &Extras) -> Self {
        let listeners = extras.listeners.iter();
        let listeners = listeners.map(|(name, address)| format!(",{name}://{address}"));
        let listeners: String = listeners.collect();
        let home = TempDir::new().expect("a temporary directory");
        let (client_port, controller_port) = (ClosedPort::reserve(), ClosedPort::reserve());
        let (client, controller) = (client_port.address(), controller_port.address());
        let properties = format!(
            "process.roles=broker,controller
node.id=1
controller.quorum.voters=1@{controller}
controller.listener.names=CONTROLLER
listeners=PLAINTEXT://{client},CONTROLLER://{controller}{listeners}
log.dirs={data}
num.partitions={DEFAULT_PARTITIONS}
offsets.topic.num.partitions=1
offsets.topic.replication.factor=1
transaction.state.log.num.partitions=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
transaction.abort.timed.out.transaction.cleanup.interval.ms=1000
group.initial.rebalance.delay.ms=0
group.min.session.timeout.ms=2000
broker.heartbeat.interval.ms=500
broker.session.timeout.ms=6000
log.cleaner.dedupe.buffer.size=16777216
log.index.size.max.bytes=262144
{settings}
",
            data = home.path().join("data").display(),
        );
        fs::write(home.path().join("server.properties"), properties).expect("server.properties");
        let mut broker = Self {
            process: None,
            jars: jars.to_owned(),
            home,
            client_port,
            _controller_port: controller_port,
        };
        let mut format = broker.java("kafka.tools.StorageTool");
        format.args([
            "format",
            "--cluster-id",
            "cm93dGlkZS10ZXN0LXJpZw",
            "--config",
            "server.properties",
        ]);
        format.args(extras.format_arguments);
        Process::spawn("kafka-storage format", &mut format)
            .finish()
            .expect_code(0);
        broker.restart();
        broker
    }

    pub fn address(&self) -> SocketAddr {
        self.client_port.address()
    }

    /// Ends the broker with SIGKILL, keeping its data and its port.
    pub fn kill(&mut self) {
        self.process = None;
    }

    /// Starts the broker on its existing data, and waits until it serves clients.
    pub fn restart(&mut self) {
        self.kill();
        let address = self.address();
        let mut process =
            Process::spawn("kafka", self.java("kafka.Kafka").arg("server.properties"));
        process.wait_until("Kafka to listen", || TcpStream::connect(address).is_ok());
        let probe: BaseProducer = client_config(address).create().expect("a Kafka client");
        process.wait_until("Kafka to list itself", || {
            let metadata = probe.client().fetch_metadata(None, Duration::from_secs(1));
            metadata.is_ok_and(|metadata| !metadata.brokers().is_empty())
        });
        self.process = Some(process);
    }

    fn java(&self, class: &str) -> Command {
        let classpath: OsString = self.jars.join("*").into();
        let mut java = Command::new("java");
        java.current_dir(self.home.path())
            // The optimising compiler would compete with the tests for a small machine's cores.
            .args([
                "-Xmx1g",
                "-XX:+UseSerialGC",
                "-XX:TieredStopAtLevel=1",
                "-XX:-UsePerfData",
            ])
            .arg("-Dorg.slf4j.simpleLogger.defaultLogLevel=warn")
            .arg(format!("-Djava.io.tmpdir={}", self.home.path().display()))
            .arg("-cp")
            .arg(classpath)
            .arg(class);
        java
    }
}

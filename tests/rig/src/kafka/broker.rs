//! Apache Kafka as a child process: one KRaft node on loopback.

use std::ffi::OsString;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use tempfile::TempDir;

use super::wire::metadata;
use super::{DEFAULT_PARTITIONS, NodeId};
use crate::net::ClosedPort;
use crate::process::{Process, Signal};
use crate::watchdog::Watchdog;

/// Names the folder that holds the broker's jars.
pub const JARS_VARIABLE: &str = "ROWTIDE_TEST_KAFKA_JARS";

pub struct Broker {
    // Declared first, so that the process ends before its data is removed.
    running: Option<(Watchdog, Process)>,
    jars: PathBuf,
    _home_watchdog: Watchdog,
    home: TempDir,
    ports: Ports,
}

pub(super) struct Ports {
    pub node: NodeId,
    client: ClosedPort,
    controller: ClosedPort,
}

impl Ports {
    pub fn reserve(node: NodeId) -> Self {
        Self {
            node,
            client: ClosedPort::reserve(),
            controller: ClosedPort::reserve(),
        }
    }

    /// The node's entry in `controller.quorum.voters`.
    pub fn voter(&self) -> String {
        format!("{}@{}", self.node, self.controller.address())
    }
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
        let ports = Ports::reserve(1);
        let settings = format!(
            "controller.quorum.voters={voter}
offsets.topic.replication.factor=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
{settings}",
            voter = ports.voter()
        );
        Self::start_node(jars, ports, &settings, extras)
    }

    pub(super) fn start_node(jars: &Path, ports: Ports, settings: &str, extras: &Extras) -> Self {
        let listeners = extras.listeners.iter();
        let listeners = listeners.map(|(name, address)| format!(",{name}://{address}"));
        let listeners: String = listeners.collect();
        let home = TempDir::new().expect("a temporary directory");
        let (client, controller) = (ports.client.address(), ports.controller.address());
        let properties = format!(
            "process.roles=broker,controller
node.id={node}
controller.listener.names=CONTROLLER
listeners=PLAINTEXT://{client},CONTROLLER://{controller}{listeners}
log.dirs={data}
num.partitions={DEFAULT_PARTITIONS}
offsets.topic.num.partitions=1
transaction.state.log.num.partitions=1
transaction.abort.timed.out.transaction.cleanup.interval.ms=1000
group.initial.rebalance.delay.ms=0
group.min.session.timeout.ms=2000
broker.heartbeat.interval.ms=500
broker.session.timeout.ms=6000
log.cleaner.dedupe.buffer.size=16777216
log.index.size.max.bytes=262144
{settings}
",
            node = ports.node,
            data = home.path().join("data").display(),
        );
        fs::write(home.path().join("server.properties"), properties).expect("server.properties");
        let mut broker = Self {
            running: None,
            jars: jars.to_owned(),
            _home_watchdog: Watchdog::removing(home.path()),
            home,
            ports,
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
        self.ports.client.address()
    }

    /// Ends the broker with SIGKILL, keeping its data and its port.
    pub fn kill(&mut self) {
        self.running = None;
    }

    /// Sends SIGTERM, and waits for the exit.
    pub(super) fn stop(&mut self) {
        self.process().terminate();
        self.running = None;
    }

    pub(super) fn pause(&mut self) {
        self.process().signal(Signal::SIGSTOP);
    }

    pub(super) fn resume(&mut self) {
        self.process().signal(Signal::SIGCONT);
    }

    /// Resumes or restarts the broker, whichever it needs.
    pub(super) fn resume_or_restart(&mut self) {
        match self.running {
            Some(_) => self.resume(),
            None => self.restart(),
        }
    }

    /// Starts the broker on its existing data, and waits until it serves clients.
    pub fn restart(&mut self) {
        self.kill();
        let (node, address) = (self.ports.node, self.address());
        let mut process =
            Process::spawn("kafka", self.java("kafka.Kafka").arg("server.properties"));
        let watchdog = Watchdog::killing(&process);
        process.wait_until("Kafka to list itself", || {
            metadata(address).is_ok_and(|all| all.brokers.iter().any(|b| b.node_id == node))
        });
        self.running = Some((watchdog, process));
    }

    fn process(&mut self) -> &mut Process {
        &mut self.running.as_mut().expect("a running broker").1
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

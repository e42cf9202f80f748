//! A real PostgreSQL server on loopback, and `psql` as its client.

use std::fs::Permissions;
use std::net::SocketAddr;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use tempfile::{NamedTempFile, TempDir};

use crate::net::ClosedPort;
use crate::process::{Finished, Process, Signal};
use crate::relay::Relay;
use crate::sql::Row;
use crate::tls::Identity;

/// Names the folder that has `initdb`, `postgres` and `psql`.
pub const PROGRAMS_VARIABLE: &str = "ROWTIDE_TEST_POSTGRES_BIN";
/// Gives the address of the server that `cargo xtask test` has started.
pub const SHARED_VARIABLE: &str = "ROWTIDE_TEST_POSTGRES";
pub const USER: &str = "loader";
pub const PASSWORD: &str = "Postgres-Passw0rd";
const DEBIAN_VERSIONS: &str = "/usr/lib/postgresql";
/// The server refuses to run as root.
pub(crate) const NOBODY: u32 = 65_534;

/// One database of a running server.
#[derive(Clone)]
pub struct Database {
    pub address: SocketAddr,
    name: String,
}

impl Database {
    /// Creates a database on the server that the scenarios share. A new server would be far slower.
    #[track_caller]
    pub fn create() -> Self {
        Self::create_with("")
    }

    /// The options are those of `CREATE DATABASE`.
    #[track_caller]
    pub fn create_with(options: &str) -> Self {
        let address = env::var(SHARED_VARIABLE).expect("PostgreSQL: run `cargo xtask test`");
        let first = Self::first(address.parse().expect("an address and a port"));
        let name = format!("dw{:08x}", rand::random::<u32>());
        first.exec(format!("CREATE DATABASE {name} {options}"));
        Self { name, ..first }
    }

    fn first(address: SocketAddr) -> Self {
        let name = "postgres".into();
        Self { address, name }
    }

    /// The URL for `warehouse.url`, without the password.
    pub fn url(&self) -> String {
        format!("postgres://{USER}@{}/{}", self.address, self.name)
    }

    /// `psql`, connected and printing bare values.
    pub fn psql(&self) -> Command {
        let mut psql = Command::new(program("psql"));
        psql.args(["--no-psqlrc", "--quiet", "--no-align", "--tuples-only"])
            .args(["--set=ON_ERROR_STOP=1", &self.url()])
            .env("PGPASSWORD", PASSWORD)
            .env("PGCLIENTENCODING", "UTF8")
            .env("PGTZ", "UTC");
        psql
    }

    pub fn try_exec(&self, statements: impl AsRef<str>) -> Finished {
        let file = NamedTempFile::new().expect("a temporary file");
        fs::write(&file, statements.as_ref()).expect("a writable file");
        Process::spawn("psql", self.psql().arg("--file").arg(file.path())).finish()
    }

    /// Returns what the statements print, and panics if one fails.
    #[track_caller]
    pub fn exec(&self, statements: impl AsRef<str>) -> String {
        self.try_exec(statements).expect_code(0).stdout
    }

    #[track_caller]
    pub fn rows(&self, query: impl AsRef<str>) -> Vec<Row> {
        let lines = self.exec(format!(
            "SELECT row_to_json(q.*) FROM ({}) AS q",
            query.as_ref()
        ));
        let rows = serde_json::Deserializer::from_str(&lines).into_iter();
        rows.map(|row| row.expect("a JSON row")).collect()
    }

    /// The URL for `warehouse.url` that leads through a relay in front of this database.
    pub fn url_through(&self, relay: &Relay) -> String {
        let mut relayed = self.clone();
        relayed.address = relay.address();
        relayed.url()
    }
}

pub struct Postgres {
    pub database: Database,
    process: Option<Process>,
    _port: ClosedPort,
    settings: Vec<String>,
    home: TempDir,
    /// The user that the server runs as, or `None` if it is the user of this process.
    account: Option<u32>,
}

impl Postgres {
    /// Starts a server with `fsync` off. That is safe, because no scenario crashes the machine.
    pub fn start() -> Self {
        Self::start_with(&["fsync=off", "shared_buffers=32MB"])
    }

    pub fn start_with(settings: &[&str]) -> Self {
        let home = TempDir::new().expect("a temporary directory");
        let is_root = home.path().metadata().expect("the directory").uid() == 0;
        let account = is_root.then_some(NOBODY);
        chown(&home, account, account).expect("the directory changes hands");
        fs::write(home.path().join("password"), PASSWORD).expect("a writable file");
        let port = ClosedPort::reserve();
        let mut server = Self {
            database: Database::first(port.address()),
            process: None,
            _port: port,
            settings: settings.iter().map(ToString::to_string).collect(),
            home,
            account,
        };
        let mut initdb = server.as_owner(program("initdb"));
        initdb.args([
            "--no-sync",
            "--no-locale",
            "--encoding=UTF8",
            "--auth=scram-sha-256",
        ]);
        initdb.args(["--pwfile=password", "--username", USER, "data"]);
        Process::spawn("initdb", &mut initdb)
            .finish()
            .expect_code(0);
        server.restart();
        server
    }

    /// Ends the server as a crash does: it must recover from its log.
    pub fn crash(&mut self) {
        if let Some(mut process) = self.process.take()
            && process.is_running()
        {
            // Unlike SIGKILL, this takes the server's own children with it.
            process.signal(Signal::SIGQUIT);
            process.finish();
        }
    }

    /// Starts the server on its existing data, and waits until it answers.
    pub fn restart(&mut self) {
        self.crash();
        let mut postgres = self.as_owner(program("postgres"));
        postgres.args(["-D", "data", "-h", "127.0.0.1", "-k", "", "-p"]);
        postgres.arg(self.database.address.port().to_string());
        postgres.args(self.settings.iter().flat_map(|setting| ["-c", setting]));
        let mut process = Process::spawn("postgres", &mut postgres);
        process.wait_for_log(&["ready to accept", "connections"]);
        self.process = Some(process);
    }

    /// It has no primary, so it only replays its own log.
    pub fn restart_as_standby(&mut self) {
        self.database.exec("CHECKPOINT");
        self.crash();
        fs::write(self.home.path().join("data/standby.signal"), "").expect("a writable file");
        self.restart();
    }

    pub fn restart_with_tls(&mut self, identity: &Identity) {
        for (name, pem) in [("crt", &identity.certificate), ("key", &identity.key)] {
            let path = self.home.path().join("data/server").with_extension(name);
            fs::write(&path, pem).expect("a writable file");
            fs::set_permissions(&path, Permissions::from_mode(0o600)).expect("a private file");
            chown(&path, self.account, self.account).expect("the file changes hands");
        }
        self.settings.push("ssl=on".into());
        self.restart();
    }

    fn as_owner(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command.current_dir(&self.home).env("LC_ALL", "C");
        if let Some(account) = self.account {
            command.uid(account).gid(account);
        }
        command
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        // The functions of `wait` must not be called here, since they unwind after an interrupt.
        if let Some(process) = self.process.as_mut()
            && process.is_running()
        {
            process.signal(Signal::SIGQUIT);
            for _ in 0..500 {
                if !process.is_running() {
                    break;
                }
                std::thread::sleep(std::time::Duration::from_millis(10));
            }
        }
    }
}

/// From the folder that the environment names, Debian's newest version, or else the path.
fn program(name: &str) -> PathBuf {
    let versions = fs::read_dir(DEBIAN_VERSIONS)
        .into_iter()
        .flatten()
        .flatten();
    let folders = versions.map(|version| version.path().join("bin"));
    let debian = folders
        .filter(|folder| folder.join("initdb").exists())
        .max();
    let folder = env::var_os(PROGRAMS_VARIABLE).map(PathBuf::from).or(debian);
    folder.unwrap_or_default().join(name)
}

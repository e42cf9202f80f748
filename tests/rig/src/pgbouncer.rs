//! PgBouncer in front of a PostgreSQL server, pooling by transaction.

use std::fs;
use std::net::SocketAddr;
use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use crate::net::ClosedPort;
use crate::postgres::{Database, NOBODY, PASSWORD, USER};
use crate::process::Process;

/// Debian installs it here, which is not on a plain user's path.
const DEBIAN_PROGRAM: &str = "/usr/sbin/pgbouncer";

pub struct PgBouncer {
    /// The same database, reached through the pooler.
    pub database: Database,
    _process: Process,
    _port: ClosedPort,
    _home: TempDir,
}

impl PgBouncer {
    /// It shares two connections to the server among at most `clients_max` of its own.
    pub fn before(database: &Database, clients_max: u32) -> Self {
        let (home, port) = (
            TempDir::new().expect("a temporary directory"),
            ClosedPort::reserve(),
        );
        let (server, own): (SocketAddr, SocketAddr) = (database.address, port.address());
        let settings = format!(
            "[databases]\n* = host={} port={}\n[pgbouncer]\nlisten_addr = {}\nlisten_port = {}\n\
             unix_socket_dir =\nauth_type = scram-sha-256\nauth_file = users\n\
             pool_mode = transaction\ndefault_pool_size = 2\nserver_round_robin = 1\n\
             max_client_conn = {clients_max}\n",
            server.ip(),
            server.port(),
            own.ip(),
            own.port(),
        );
        let users = format!("\"{USER}\" \"{PASSWORD}\"\n");
        for (name, text) in [("pgbouncer.ini", settings), ("users", users)] {
            fs::write(home.path().join(name), text).expect("a writable file");
        }
        let is_debian = Path::new(DEBIAN_PROGRAM).exists();
        let mut command = Command::new(if is_debian {
            DEBIAN_PROGRAM
        } else {
            "pgbouncer"
        });
        command.arg("pgbouncer.ini").current_dir(&home);
        if home.path().metadata().expect("the directory").uid() == 0 {
            chown(&home, Some(NOBODY), Some(NOBODY)).expect("the directory changes hands");
            command.uid(NOBODY).gid(NOBODY);
        }
        let mut process = Process::spawn("pgbouncer", &mut command);
        process.wait_for_log(&["process up"]);
        let mut database = database.clone();
        database.address = own;
        Self {
            database,
            _process: process,
            _port: port,
            _home: home,
        }
    }
}

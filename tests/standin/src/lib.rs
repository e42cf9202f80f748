//! A TDS server that stands in for SQL Server in rowtide's tests.
//!
//! This is its interface alone: it binds a port but does not answer yet.
#![allow(dead_code)]

mod faults;
mod journal;
mod options;

use std::io;
use std::net::{Ipv4Addr, TcpListener};

pub use faults::{Action, Fault, FaultHandle, Trigger};
pub use journal::{Reads, Statement};
pub use options::Options;

/// A running server. Dropping it closes every connection and deletes its databases.
pub struct Standin {
    port: u16,
    faults: faults::Faults,
    journal: journal::Journal,
}

impl Standin {
    /// Starts a server on loopback, on threads of its own.
    pub fn start(options: Options) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, options.port))?;
        Ok(Self {
            port: listener.local_addr()?.port(),
            faults: Default::default(),
            journal: Default::default(),
        })
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// Every distinct text received so far.
    pub fn statements(&self) -> Vec<Statement> {
        self.journal.statements()
    }

    /// How much `object` (named as in a [`Trigger`]) was read, by one application or by all.
    pub fn reads(&self, object: &str, application: Option<&str>) -> Reads {
        self.journal.reads(object, application)
    }

    pub fn inject(&self, fault: Fault) -> FaultHandle {
        self.faults.plant(fault)
    }

    /// Closes every open connection, rolling back its transaction.
    pub fn kill_connections(&self) {}

    /// Moves the server's clock to another zone, as daylight saving does.
    pub fn set_utc_offset(&self, _minutes: i16) {}

    /// Runs Change Tracking's cleanup as if the retention of every version so far had passed.
    pub fn expire_change_tracking(&self, _database: &str) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

//! The open connections, so that they can be counted and killed.

use std::io;
use std::net::{Shutdown, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering};

use parking_lot::{Condvar, Mutex};

/// Session ids up to 50 are the server's own.
const FIRST_SPID: u16 = 51;

#[derive(Default)]
pub struct Connections {
    open: Mutex<Vec<Arc<Connection>>>,
    closed: Condvar,
}

pub struct Connection {
    pub spid: u16,
    pub killed: Arc<AtomicBool>,
    database: AtomicI32,
    socket: TcpStream,
}

/// A session's place among the connections. Dropping it closes the socket.
pub struct Ticket {
    pub connection: Arc<Connection>,
    connections: Arc<Connections>,
}

impl Connection {
    pub fn enter(&self, database: i32) {
        self.database.store(database, Ordering::Relaxed);
    }

    pub fn is_in(&self, database: i32) -> bool {
        self.database.load(Ordering::Relaxed) == database
    }

    fn close(&self) {
        self.killed.store(true, Ordering::Relaxed);
        // It fails only if the client has already gone.
        let _ = self.socket.shutdown(Shutdown::Both);
    }
}

impl Connections {
    pub fn admit(self: &Arc<Self>, socket: &TcpStream) -> io::Result<Ticket> {
        let mut open = self.open.lock();
        let spid =
            (FIRST_SPID..=u16::MAX).find(|&spid| open.iter().all(|other| other.spid != spid));
        let connection = Arc::new(Connection {
            spid: spid.ok_or(io::ErrorKind::QuotaExceeded)?,
            killed: Arc::default(),
            database: AtomicI32::new(0),
            socket: socket.try_clone()?,
        });
        open.push(connection.clone());
        Ok(Ticket {
            connection,
            connections: self.clone(),
        })
    }

    pub fn any(&self, wanted: impl Fn(&Connection) -> bool) -> bool {
        self.open.lock().iter().any(|connection| wanted(connection))
    }

    /// Returns once the victims have rolled back.
    pub fn kill(&self, wanted: impl Fn(&Connection) -> bool) {
        let mut open = self.open.lock();
        let victims: Vec<_> = open
            .iter()
            .filter(|connection| wanted(connection))
            .cloned()
            .collect();
        victims.iter().for_each(|victim| victim.close());
        self.closed.wait_while(&mut open, |open| {
            open.iter()
                .any(|connection| victims.iter().any(|victim| Arc::ptr_eq(victim, connection)))
        });
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.connection.close();
        self.connections
            .open
            .lock()
            .retain(|other| !Arc::ptr_eq(other, &self.connection));
        self.connections.closed.notify_all();
    }
}

//! A loopback port in front of any TCP server, which counts the bytes and can make that server
//! distant, slow or silent.

use std::io;
use std::net::SocketAddr;
use std::num::NonZeroU64;
use std::ops::Sub;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::{JoinHandle, JoinSet};

use crate::link::{Direction, Link, Tap};
use crate::net::{listen, runtime};

pub struct Relay {
    address: SocketAddr,
    shared: Arc<Shared>,
    accepting: JoinHandle<io::Result<()>>,
}

/// The bytes that a [`Relay`] has passed on, over all of its connections.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    pub to_server: u64,
    pub from_server: u64,
}

impl Traffic {
    pub fn total(self) -> u64 {
        self.to_server + self.from_server
    }
}

impl Sub for Traffic {
    type Output = Self;

    fn sub(self, earlier: Self) -> Self {
        Self {
            to_server: self.to_server - earlier.to_server,
            from_server: self.from_server - earlier.from_server,
        }
    }
}

struct Shared {
    server: SocketAddr,
    delay: Duration,
    is_silent: watch::Sender<bool>,
    cuts: watch::Sender<()>,
    unanswered: AtomicUsize,
    link: watch::Sender<Link>,
    to_server: AtomicU64,
    from_server: AtomicU64,
}

impl Relay {
    pub fn before(server: SocketAddr) -> Self {
        Self::with_delay(server, Duration::ZERO)
    }

    /// Passes each connection on only after `delay`.
    pub fn with_delay(server: SocketAddr, delay: Duration) -> Self {
        let listener = listen();
        let address = listener.local_addr().expect("a bound listener");
        let shared = Arc::new(Shared {
            server,
            delay,
            is_silent: watch::Sender::new(false),
            cuts: watch::Sender::new(()),
            unanswered: 0.into(),
            link: watch::Sender::default(),
            to_server: 0.into(),
            from_server: 0.into(),
        });
        Self {
            address,
            accepting: runtime().spawn(shared.clone().accept(listener)),
            shared,
        }
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Delays each later connection as a network does: by half of `round_trip` each way, without
    /// limiting its throughput. The timers add up to 1 ms each way.
    pub fn set_round_trip(&self, round_trip: Duration) {
        let link = &self.shared.link;
        link.send_modify(|link| link.round_trip = round_trip);
    }

    /// Limits what the server sends on each later connection. 0 lifts the limit.
    pub fn limit_speed(&self, bytes_per_second: u64) {
        let link = &self.shared.link;
        link.send_modify(|link| link.reply_speed = NonZeroU64::new(bytes_per_second));
    }

    pub fn traffic(&self) -> Traffic {
        Traffic {
            to_server: self.shared.to_server.load(Ordering::SeqCst),
            from_server: self.shared.from_server.load(Ordering::SeqCst),
        }
    }

    /// Goes on accepting connections, but passes nothing either way, on new or open ones.
    pub fn silence(&self) {
        self.shared.is_silent.send_replace(true);
    }

    /// Ends the silence, and passes on what was sent during it.
    pub fn resume(&self) {
        self.shared.is_silent.send_replace(false);
    }

    /// Closes every open connection.
    pub fn cut(&self) {
        self.shared.cuts.send_replace(());
    }

    /// How many times a silence has kept back a connection, a request or a reply.
    pub fn unanswered(&self) -> usize {
        self.shared.unanswered.load(Ordering::SeqCst)
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.accepting.abort();
    }
}

impl Shared {
    async fn accept(self: Arc<Self>, listener: std::net::TcpListener) -> io::Result<()> {
        listener.set_nonblocking(true)?;
        let listener = TcpListener::from_std(listener)?;
        // The connections end with this task.
        let mut connections = JoinSet::new();
        loop {
            let (client, _) = listener.accept().await?;
            let (shared, mut cuts) = (self.clone(), self.cuts.subscribe());
            let link = *self.link.borrow();
            connections.spawn(async move {
                tokio::select! {
                    biased;
                    _ = cuts.changed() => {}
                    _ = shared.serve(client, link) => {}
                }
            });
            while connections.try_join_next().is_some() {}
        }
    }

    async fn serve(&self, client: TcpStream, link: Link) -> io::Result<()> {
        if !self.delay.is_zero() {
            tokio::time::sleep(self.delay).await;
        }
        self.wait_out_silence().await;
        let server = TcpStream::connect(self.server).await?;
        link.carry(client, server, self).await
    }

    async fn wait_out_silence(&self) {
        if *self.is_silent.borrow() {
            self.unanswered.fetch_add(1, Ordering::SeqCst);
            let mut is_silent = self.is_silent.subscribe();
            drop(is_silent.wait_for(|is_silent| !is_silent).await);
        }
    }
}

impl Tap for Shared {
    async fn deliver(&self, direction: Direction, length: usize) {
        self.wait_out_silence().await;
        let count = match direction {
            Direction::ToServer => &self.to_server,
            Direction::FromServer => &self.from_server,
        };
        count.fetch_add(length as u64, Ordering::SeqCst);
    }
}

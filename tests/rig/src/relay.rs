//! A loopback port in front of any TCP server, which can make that server slow or silent.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::{JoinHandle, JoinSet};

use crate::net::{listen, runtime};

pub struct Relay {
    address: SocketAddr,
    shared: Arc<Shared>,
    accepting: JoinHandle<io::Result<()>>,
}

struct Shared {
    server: SocketAddr,
    delay: Duration,
    is_silent: watch::Sender<bool>,
    cuts: watch::Sender<()>,
    unanswered: AtomicUsize,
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
            connections.spawn(async move {
                tokio::select! {
                    biased;
                    _ = cuts.changed() => {}
                    _ = shared.serve(client) => {}
                }
            });
            while connections.try_join_next().is_some() {}
        }
    }

    async fn serve(&self, mut client: TcpStream) -> io::Result<()> {
        if !self.delay.is_zero() {
            tokio::time::sleep(self.delay).await;
        }
        self.wait_out_silence().await;
        let mut server = TcpStream::connect(self.server).await?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        let ((requests, to_client), (replies, to_server)) = (client.split(), server.split());
        tokio::try_join!(
            self.pass(requests, to_server),
            self.pass(replies, to_client)
        )?;
        Ok(())
    }

    async fn pass(&self, mut from: ReadHalf<'_>, mut to: WriteHalf<'_>) -> io::Result<()> {
        let mut buffer = vec![0; 64 << 10];
        loop {
            let length = from.read(&mut buffer).await?;
            self.wait_out_silence().await;
            if length == 0 {
                return to.shutdown().await;
            }
            to.write_all(&buffer[..length]).await?;
        }
    }

    async fn wait_out_silence(&self) {
        if *self.is_silent.borrow() {
            self.unanswered.fetch_add(1, Ordering::SeqCst);
            let mut is_silent = self.is_silent.subscribe();
            drop(is_silent.wait_for(|is_silent| !is_silent).await);
        }
    }
}

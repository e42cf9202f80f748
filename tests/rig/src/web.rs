//! Serves routes on a loopback port, over HTTP or HTTPS, and asks the product's own server.

use std::io;
use std::net::SocketAddr;
use std::sync::LazyLock;
use std::time::Duration;

use axum::Router;
use axum::serve::Listener;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;
use tokio::time::timeout;
use tokio_native_tls::{TlsAcceptor, TlsStream, native_tls};

use crate::net::{listen, runtime};
use crate::relay::Relay;
use crate::tls::Identity;
use crate::wait::wait_timeout;

pub(crate) struct WebServer {
    pub url: String,
    /// What the URL leads to, so that the server can be made silent.
    pub relay: Relay,
    /// The server stops when this is dropped.
    _running: oneshot::Sender<()>,
}

impl WebServer {
    pub fn start(routes: Router, identity: Option<&Identity>) -> Self {
        let listener = listen();
        listener
            .set_nonblocking(true)
            .expect("a non-blocking listener");
        let relay = Relay::before(listener.local_addr().expect("a bound listener"));
        let acceptor = identity.map(|Identity { certificate, key }| {
            let identity = native_tls::Identity::from_pkcs8(certificate.as_bytes(), key.as_bytes());
            let acceptor = native_tls::TlsAcceptor::new(identity.expect("an identity"));
            TlsAcceptor::from(acceptor.expect("an acceptor"))
        });
        let (running, dropped) = oneshot::channel();
        runtime().spawn(async move {
            let listener = TcpListener::from_std(listener)?;
            let stop = async { dropped.await.unwrap_or(()) };
            match acceptor {
                Some(acceptor) => {
                    let server = axum::serve(TlsListener(listener, acceptor), routes);
                    server.with_graceful_shutdown(stop).await
                }
                None => {
                    let server = axum::serve(listener, routes);
                    server.with_graceful_shutdown(stop).await
                }
            }
        });
        let scheme = identity.map_or("http", |_| "https");
        Self {
            url: format!("{scheme}://{}", relay.address()),
            relay,
            _running: running,
        }
    }
}

struct TlsListener(TcpListener, TlsAcceptor);

impl Listener for TlsListener {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            let (socket, peer) = Listener::accept(&mut self.0).await;
            // A client that refuses the certificate ends its handshake.
            if let Ok(Ok(stream)) = timeout(wait_timeout(), self.1.accept(socket)).await {
                return (stream, peer);
            }
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.0.local_addr()
    }
}

/// The body of an answer that comes in time and is a success.
pub fn http_get(server: SocketAddr, path: &str, timeout: Duration) -> Option<String> {
    static CLIENT: LazyLock<reqwest::Client> = LazyLock::new(|| {
        let client = reqwest::Client::builder().no_proxy();
        client.pool_max_idle_per_host(0).build().expect("a client")
    });
    runtime().block_on(async {
        let request = CLIENT.get(format!("http://{server}{path}"));
        let answer = request.timeout(timeout).send().await.ok()?;
        answer.error_for_status().ok()?.text().await.ok()
    })
}

/// The `Authorization` header of basic authentication.
pub fn basic_authorization(user: &str, password: &str) -> String {
    let pair = format!("{user}:{password}");
    format!("Basic {}", openssl::base64::encode_block(pair.as_bytes()))
}

//! The HTTP server's connections and requests.

use std::io::{Read, Write};
use std::net::TcpStream;

use rowtide_rig::wait::wait_timeout;
use rowtide_rig::{Connector, Rig};

use crate::support::{T, create};

/// A running connector, and the address that it serves on.
fn serve(rig: &Rig) -> (Connector<'_>, String) {
    let config = create(rig, &[T]).set("http.listen", "127.0.0.1:0");
    let mut connector = rig.spawn_capped(&config, &["run"]);
    let line = connector.wait_for_log(&["serving", "http://"]);
    let address = line.split_once("http://").unwrap().1.trim().to_owned();
    (connector, address)
}

#[test]
fn idle_connections_make_room_for_a_probe() {
    let rig = Rig::start();
    let (connector, address) = serve(&rig);
    let probe = rig.config().set("http.listen", &*address);
    let mut idle = Vec::new();

    for count in [64, 120, 120, 120] {
        idle.extend((0..count).map(|_| TcpStream::connect(&address).unwrap()));
        rig.exec(&probe, &["health"]).expect_code(0);
    }

    let is_open = |socket: &&TcpStream| {
        socket.set_nonblocking(true).unwrap();
        socket.peek(&mut [0]).is_err()
    };
    assert!(idle.iter().filter(is_open).count() <= 64);
    connector.stop();
}

#[test]
fn a_request_may_have_64_kib() {
    let rig = Rig::start();
    let (connector, address) = serve(&rig);
    let status = |bytes: usize| {
        let (start, end) = ("GET /healthz HTTP/1.0\r\nCookie: ", "\r\n\r\n");
        let cookie = "x".repeat(bytes - start.len() - end.len());
        let mut socket = TcpStream::connect(&address).unwrap();
        socket.set_read_timeout(Some(wait_timeout())).unwrap();
        let request = [start, &cookie, end].concat();
        socket.write_all(request.as_bytes()).unwrap();
        let mut line = [0; "HTTP/1.1 200".len()];
        socket.read_exact(&mut line).unwrap();
        String::from_utf8_lossy(&line[9..]).into_owned()
    };

    assert_eq!(status(64 << 10), "200");
    assert_eq!(status((64 << 10) + 1), "431");
    connector.stop();
}

//! The relay counts, delays and paces bytes as scenarios and benchmarks take it to.
//!
//! A busy machine only makes things slower, so times are bounded from below alone.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use rowtide_rig::wait::wait_timeout;
use rowtide_rig::{Relay, Traffic};

/// A relay, and the client's and the server's end of one connection through it.
fn connect(set_up: impl FnOnce(&Relay)) -> (Relay, TcpStream, TcpStream) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let relay = Relay::before(listener.local_addr().unwrap());
    set_up(&relay);
    let client = TcpStream::connect(relay.address()).unwrap();
    let (server, _) = listener.accept().unwrap();
    (relay, client, server)
}

/// Sends `length` bytes and closes that direction, and returns how long they took to arrive.
fn transfer(mut from: &TcpStream, mut to: &TcpStream, length: usize) -> Duration {
    let sent: Vec<_> = (0..=250).collect::<Vec<u8>>().repeat(length / 251 + 1);
    let (sent, mut received) = (&sent[..length], Vec::new());
    let began = Instant::now();
    thread::scope(|scope| {
        scope.spawn(move || {
            from.write_all(sent).unwrap();
            from.shutdown(Shutdown::Write).unwrap();
        });
        to.read_to_end(&mut received).unwrap();
    });
    assert!(received == sent, "the bytes changed on their way");
    began.elapsed()
}

#[test]
fn bytes_are_counted_each_way() {
    let (relay, client, server) = connect(|_| {});
    transfer(&client, &server, 300);
    let before = relay.traffic();
    transfer(&server, &client, 1_000_000);

    let traffic = |to_server, from_server| Traffic {
        to_server,
        from_server,
    };
    assert_eq!(relay.traffic(), traffic(300, 1_000_000));
    assert_eq!(relay.traffic() - before, traffic(0, 1_000_000));
}

/// One piece at a time, 64 MiB would take longer than any test may wait.
#[test]
fn a_round_trip_delays_each_way_and_keeps_many_bytes_in_flight() {
    let each_way = Duration::from_millis(400);
    let (_relay, client, server) = connect(|relay| relay.set_round_trip(each_way * 2));
    assert!(transfer(&client, &server, 1) >= each_way);
    assert!((each_way..wait_timeout()).contains(&transfer(&server, &client, 64 << 20)));
}

#[test]
fn a_distant_client_that_does_not_read_holds_the_server_back() {
    let (_relay, _client, mut server) =
        connect(|relay| relay.set_round_trip(Duration::from_millis(2)));
    let patience = Duration::from_millis(300);
    server.set_write_timeout(Some(patience)).unwrap();
    let error = io::copy(&mut io::repeat(0).take(256 << 20), &mut server).unwrap_err();
    assert_eq!(error.kind(), io::ErrorKind::WouldBlock);
}

#[test]
fn a_speed_limit_holds_for_what_the_server_sends() {
    let (_relay, client, server) = connect(|relay| relay.limit_speed(10_000));
    // At the limit, this would take 400 s.
    assert!(transfer(&client, &server, 4_000_000) < wait_timeout());
    assert!(transfer(&server, &client, 3_000) >= Duration::from_millis(290));
}

//! No reader of the log can hold a table up.

use std::io::read_to_string;
use std::net::TcpStream;

use rowtide_rig::wait::wait_until;
use rowtide_rig::{ClosedPort, Config, Connector, Rig};

use crate::support::{Http, Pipe, T, assert_inserted_once, begin, insert};

/// Starts `run` with a log that nobody reads, and waits until it has to drop lines.
fn overflow<'a>(rig: &'a Rig, config: &Config, log: &Pipe) -> (Connector<'a>, Http) {
    let port = ClosedPort::reserve();
    let http = Http(port.address().to_string());
    let config = (config.clone().set("http.listen", &*http.0)).set("source.poll_interval", "1ms");
    let mut command = rig.capped_command_after(&log.stalled_on(2));
    command.env("RUST_LOG", "trace,tiberius=trace");
    let mut connector = rig.spawn_from(command, &config, &["run"]);
    connector.wait_until("the HTTP server", || TcpStream::connect(&http.0).is_ok());
    connector.wait_until("dropped lines", || {
        http.metric("log_lines_dropped_total", &[]) > Some(0.0)
    });
    (connector, http)
}

#[test]
fn a_log_that_nobody_reads_holds_up_neither_a_table_nor_the_exit() {
    let rig = Rig::start();
    let config = begin(&rig, &[T]);
    let (mut connector, http) = overflow(&rig, &config, &Pipe::new(&rig));

    insert(&rig, T, 1..=3);
    connector.wait_caught_up(T);
    http.wait_ready(&mut connector);

    assert_eq!(connector.stop().stdout, "");
    assert_inserted_once(&rig, T, 1..=3);
}

#[test]
fn a_reader_that_comes_back_gets_the_count_of_dropped_lines_and_the_last_error() {
    let rig = Rig::start();
    let config = begin(&rig, &[T]).set("log.format", "json");
    let log = Pipe::new(&rig);
    let (mut connector, http) = overflow(&rig, &config, &log);
    let reader = log.reader();

    let _successor = rig.run(&config);
    wait_until("the first to give up", || {
        TcpStream::connect(&http.0).is_err()
    });
    let log = read_to_string(reader).unwrap();

    connector.finish().expect_code(1);
    let last = log
        .lines()
        .rfind(|line| line.contains(r#""level":"error""#));
    assert!(last.is_some_and(|l| l.contains("fenced")), "{last:?}");
    assert!(log.contains("log lines were dropped"));
}

#[test]
fn a_log_that_is_full_or_has_lost_its_reader_stops_nothing() {
    let rig = Rig::start();
    let config = begin(&rig, &[T]);
    let breakages = ["exec 2>/dev/full".into(), Pipe::new(&rig).abandoned_on(2)];

    for (id, breakage) in (1..).zip(breakages) {
        insert(&rig, T, id..=id);
        rig.sql.wait_for_capture();
        let run = |config: &Config| {
            let command = rig.command_after(&breakage);
            rig.spawn_from(command, config, &["run", "--once"]).finish()
        };

        run(&config).expect_code(0);
        run(&config.clone().set("source.connections", 0)).expect_code(2);
        assert_inserted_once(&rig, T, 1..=id);
    }
}

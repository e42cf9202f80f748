//! Input that never ends, and output that is not taken.

use std::io::{Read, Write};

use rowtide_rig::Rig;

use crate::support::{Pipe, T, begin, begin_with, insert};

/// More than a pipe holds.
const FLOOD_BYTES: usize = 100_000;

#[test]
fn a_signal_ends_a_command_that_waits_for_input() {
    let rig = Rig::start();
    let config = begin(&rig, &[T]);
    let file = rig.file(config.to_string()).display().to_string();
    let import = ["state", "import", "--debezium-offset", "-", "-c", &file];

    for arguments in [&["migrate", "-"][..], &import, &["run", "-c", "/dev/stdin"]] {
        let input = Pipe::new(&rig);
        let mut command = rig.command_after(&input.stalled_on(0));
        let mut process = rig.spawn_command(command.args(arguments));
        // This returns only once the command has begun to read.
        input.writer().write_all(&[b' '; FLOOD_BYTES]).unwrap();

        let ended = process.terminate().expect_code(1);
        ended.expect_log(&["interrupted"]);
    }
}

#[test]
fn a_signal_ends_a_tail_that_waits_for_its_reader() {
    let rig = Rig::start();
    let config = begin_with(&rig, "id int PRIMARY KEY, v varchar(max)");
    // JSON doubles each quote, so one line overfills the pipe.
    let quotes = format!("REPLICATE(CAST('\"' AS varchar(max)), {})", FLOOD_BYTES / 2);
    rig.sql
        .exec(format!("INSERT INTO {T} VALUES (1, {quotes})"));
    rig.run_once(&config);
    let output = Pipe::new(&rig);

    let command = rig.command_after(&output.stalled_on(1));
    let tail = rig.spawn_from(command, &config, &["tail", T]);
    output.reader().read_exact(&mut [0]).unwrap();

    tail.stop();
}

#[test]
fn output_that_cannot_be_written_is_an_error_unless_its_reader_has_left() {
    let rig = Rig::start();
    let config = begin(&rig, &[T]);
    insert(&rig, T, 1..=3);
    rig.run_once(&config);
    let commands = [
        &["--help"][..],
        &["completions", "bash"],
        &["check", "--offline"],
        &["status"],
        &["state", "show"],
        &["state", "reset", T],
        &["tail", T],
        &["verify"],
    ];

    for arguments in commands {
        let run = |redirect: &str| {
            let command = rig.command_after(redirect);
            rig.spawn_from(command, &config, arguments).finish()
        };

        let full = run("exec >/dev/full").expect_code(1);
        full.expect_log(&["cannot print"]);
        run(&Pipe::new(&rig).abandoned_on(1)).expect_code(0);
        run("exec >&-").expect_code(0);
    }
}

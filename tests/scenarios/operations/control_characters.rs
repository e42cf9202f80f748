//! A table's name cannot steer a terminal, or begin a line of its own.

use rowtide_rig::{Finished, Rig};

use crate::support::{COLUMNS, insert};

const NAME: &str = "dbo.[a\u{1b}[2J\nforged]";
const ESCAPED: &str = r"[2J\nforged]";

#[track_caller]
fn assert_is_escaped(finished: &Finished) {
    let text = format!("{}{}", finished.stdout, finished.stderr);
    assert!(text.contains(ESCAPED), "the table is not named: {text:?}");
    assert!(!text.contains('\u{1b}'), "{text:?}");
    assert!(!text.contains("\nforged"), "{text:?}");
}

#[test]
fn every_command_and_log_escapes_the_control_characters_of_a_name() {
    let rig = Rig::start();
    rig.sql.enable_database();
    rig.sql.exec(format!("CREATE TABLE {NAME} ({COLUMNS})"));
    insert(&rig, NAME, 1..=3);
    let config = rig.config().table(NAME);

    assert_is_escaped(&rig.exec(&config, &["check"]).expect_code(1));
    assert_is_escaped(&rig.exec(&config, &["enable", "--apply"]).expect_code(0));
    rig.sql.wait_for_capture();
    for arguments in [
        &["run", "--once"][..],
        &["check"],
        &["status"],
        &["state", "show"],
        &["state", "show", "--json"],
        &["verify"],
        &["state", "reset", NAME],
        &["resync", NAME, "--adopt"],
        &["resync", NAME],
    ] {
        assert_is_escaped(&rig.exec(&config, arguments).expect_code(0));
    }
    assert_is_escaped(&rig.run_once(&config.set("log.format", "json")));
}

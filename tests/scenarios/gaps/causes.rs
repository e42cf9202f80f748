//! Gaps of every kind, and each way out of one.

use rowtide_rig::{Config, Replay, Rig, Signal};
use serde_json::json;

use crate::support::{
    COLUMNS, News, OTHER, T, TRACKING, assert_exact, assert_mentions, capture, change_unseen,
    command, create_filled, event, filled, ids, insert, loaded, shown,
};

/// A way to lose changes. The topic holds keys 1 to 3, and key 2 vanishes unseen.
struct Gap {
    mode: &'static str,
    /// What the report says.
    cause: &'static str,
    open: fn(&Rig, &Config),
}

fn refill(rig: &Rig) {
    rig.sql
        .exec("INSERT INTO dbo.t VALUES (1, 'v1'), (3, 'unseen')");
}

const CLEANUP: Gap = Gap {
    mode: "net",
    cause: "cleanup",
    open: |rig, _| {
        change_unseen(rig);
        rig.sql.clean_up("dbo_t");
    },
};

const NEW_INSTANCE: Gap = Gap {
    mode: "all",
    cause: "capture instance",
    open: |rig, _| {
        change_unseen(rig);
        rig.sql.disable_capture(T);
        rig.sql
            .exec("ALTER TABLE dbo.t ALTER COLUMN v varchar(99) NULL");
        capture(rig, T, "all");
    },
};

const SWAP: Gap = Gap {
    mode: "net",
    cause: "another table",
    open: |rig, _| {
        rig.sql.disable_capture(T);
        rig.sql.exec("EXEC sp_rename 'dbo.t', 't_old'");
        create_filled(rig, T, "net", 1..=3);
        change_unseen(rig);
    },
};

const TRUNCATE: Gap = Gap {
    mode: TRACKING,
    cause: "truncated",
    open: |rig, config| {
        // The connector is caught up, so its version stays valid.
        rig.sql.exec("UPDATE dbo.t SET v = 'seen' WHERE id = 1");
        rig.run_once(config);
        rig.sql.exec("TRUNCATE TABLE dbo.t");
        refill(rig);
    },
};

/// No version has been given out since tracking began, so `begin_version` stays as it is.
const FIRST_TRUNCATE: Gap = Gap {
    mode: TRACKING,
    cause: "truncated",
    open: |rig, _| {
        rig.sql.exec("TRUNCATE TABLE dbo.t");
        refill(rig);
    },
};

/// The table has as many rows as before, less one.
const SWITCH: Gap = Gap {
    mode: "net",
    cause: "SWITCH",
    open: |rig, _| {
        rig.sql.exec(format!(
            "CREATE TABLE dbo.old ({COLUMNS}); CREATE TABLE dbo.new ({COLUMNS}); \
             INSERT INTO dbo.new VALUES (1, 'v1'), (3, 'unseen'); \
             ALTER TABLE dbo.t SWITCH TO dbo.old; ALTER TABLE dbo.new SWITCH TO dbo.t; \
             DROP TABLE dbo.old"
        ));
    },
};

const VERSIONS_RESTART: Gap = Gap {
    mode: TRACKING,
    cause: "gap",
    open: |rig, config| {
        for _ in 0..20 {
            rig.sql.exec("UPDATE dbo.t SET v = 'seen' WHERE id = 1");
        }
        rig.run_once(config);
        rig.sql.exec("ALTER TABLE dbo.t DISABLE CHANGE_TRACKING");
        rig.sql.set_database("CHANGE_TRACKING = OFF");
        change_unseen(rig);
        rig.sql.enable_tracking(T);
    },
};

/// The server ends up past the saved position, so the position alone looks sound.
fn restore(rig: &Rig, config: &Config) {
    change_unseen(rig);
    rig.sql.back_up();
    insert(rig, T, 2..=2);
    rig.run_once(config);
    rig.sql.restore();
    let saved = rig.checkpoint(T);
    let is_past = || match saved.version() {
        Some(version) => rig.sql.current_version() > version,
        None => Some(crate::support::last_change(rig, T)) > saved.lsn(),
    };
    rowtide_rig::wait::wait_until("the server to pass the checkpoint", || {
        rig.sql
            .exec("UPDATE dbo.t SET v = CAST(NEWID() AS varchar(50)) WHERE id = 3");
        is_past()
    });
}

const RESTORE: Gap = Gap {
    mode: "net",
    cause: "restored",
    open: restore,
};

const TRACKED_RESTORE: Gap = Gap {
    mode: TRACKING,
    ..RESTORE
};

impl Gap {
    fn opened(&self, rig: &Rig) -> Config {
        let config = loaded(rig, self.mode, 1..=3);
        (self.open)(rig, &config);
        config
    }

    fn stops_the_table_until_a_resync(&self) {
        let rig = Rig::start();
        let config = self.opened(&rig);
        let saved = rig.checkpoint(T);
        let mut news = News::from_now(&rig, T);

        let stopped = rig.try_run_once(&config).expect_code(1);
        stopped.expect_log(&[T, "gap", self.cause, "rowtide resync", "rowtide state set"]);
        assert_eq!(news.brief(), json!([]));
        for part in ["origin", "position"] {
            assert_eq!(rig.checkpoint(T).0["stream"][part], saved.0["stream"][part]);
        }
        let state = shown(&rig, &config, T);
        assert_eq!(state["phase"], "stopped");
        assert_mentions(&state["error"], &[self.cause]);

        command(&rig, &config, "resync dbo.t");
        rig.run_once(&config);
        assert_repaired(&rig, &mut news);
    }

    fn is_repaired_unasked_under_on_gap_resync(&self) {
        let rig = Rig::start();
        let config = self.opened(&rig).with("on_gap", "resync");
        let mut news = News::from_now(&rig, T);

        rig.run_once(&config).expect_log(&[T, "gap", self.cause]);

        assert_repaired(&rig, &mut news);
        assert_mentions(&shown(&rig, &config, T)["notes"], &[self.cause]);
    }

    fn can_be_accepted_without_a_load(&self) {
        let rig = Rig::start();
        let config = self.opened(&rig);
        rig.try_run_once(&config).expect_code(1);
        let mut news = News::from_now(&rig, T);

        command(&rig, &config, "state set dbo.t --latest --apply");
        insert(&rig, T, 4..=4);
        rig.run_once(&config);

        assert_eq!(news.brief(), json!([event("c", 4, "v4")]));
        rowtide_rig::assert_no_repeats(&rig.messages(T));
        let notes = &shown(&rig, &config, T)["notes"];
        assert_mentions(notes, &["state set", "never published"]);
    }
}

#[track_caller]
fn assert_repaired(rig: &Rig, news: &mut News) {
    let repair = news.take();
    assert_eq!(ids(&repair, "r"), [1, 3]);
    assert_eq!(ids(&repair, "d"), [2]);
    assert_eq!(ids(&repair, "tombstone"), [2]);
    assert_exact(rig, T);
}

macro_rules! gaps {
    ($($name:ident: $gap:ident),+) => {$(
        mod $name {
            #[test]
            fn stops_the_table_until_a_resync() {
                super::$gap.stops_the_table_until_a_resync();
            }

            #[test]
            fn is_repaired_unasked_under_on_gap_resync() {
                super::$gap.is_repaired_unasked_under_on_gap_resync();
            }

            #[test]
            fn can_be_accepted_without_a_load() {
                super::$gap.can_be_accepted_without_a_load();
            }
        }
    )+};
}

gaps!(
    a_cleanup: CLEANUP,
    a_new_instance: NEW_INSTANCE,
    a_swapped_table: SWAP,
    a_truncate: TRUNCATE,
    a_first_truncate: FIRST_TRUNCATE,
    a_switch: SWITCH,
    a_restart_of_versions: VERSIONS_RESTART,
    a_restore: RESTORE,
    a_restore_under_change_tracking: TRACKED_RESTORE
);

/// Opens a gap in [`T`] under a running connector, which also has [`OTHER`], and runs `remedy`.
fn while_running(on_gap: &str, remedy: Option<&str>) -> Rig {
    let rig = Rig::start();
    create_filled(&rig, OTHER, "net", 1..=3);
    let config = filled(&rig, "net", 1..=3).with("on_gap", on_gap);
    let config = config.table(OTHER);
    let mut connector = rig.run(&config);
    connector.wait_caught_up(T);
    connector.wait_caught_up(OTHER);
    connector.signal(Signal::SIGSTOP);
    (CLEANUP.open)(&rig, &config);
    connector.signal(Signal::SIGCONT);
    connector.wait_for_log(&[T, "gap"]);

    remedy.map(|line| command(&rig, &config, line));
    insert(&rig, T, 4..=4);
    insert(&rig, OTHER, 4..=4);
    connector.wait_until("the table to go on", || {
        let live = Replay::of(&rig.messages(T)).rows();
        live.iter().any(|row| row["id"] == 4)
    });
    connector.wait_caught_up(T);
    connector.wait_caught_up(OTHER);
    connector.stop();

    assert_eq!(ids(&rig.messages(OTHER), "r"), [1, 2, 3]);
    assert_exact(&rig, OTHER);
    rig
}

#[test]
fn a_running_connector_resyncs_that_table_alone_by_policy() {
    assert_exact(&while_running("resync", None), T);
}

#[test]
fn a_running_connector_resyncs_that_table_alone_on_request() {
    assert_exact(&while_running("stop", Some("resync dbo.t")), T);
}

#[test]
fn a_running_connector_goes_on_when_the_gap_is_accepted() {
    let rig = while_running("stop", Some("state set dbo.t --earliest --apply"));
    let messages = rig.messages(T);
    assert_eq!(ids(&messages, "r"), [1, 2, 3]);
    assert_eq!(ids(&messages, "d"), [0; 0]);
}

in_modes!(a_running_connector_repairs_a_restore: net, change_tracking);
fn a_running_connector_repairs_a_restore(mode: &str) {
    let rig = Rig::start();
    let config = loaded(&rig, mode, 1..=3).with("on_gap", "resync");
    rig.sql.back_up();
    let mut connector = rig.run(&config);
    insert(&rig, T, 4..=4);
    connector.wait_caught_up(T);

    rig.sql.restore();
    insert(&rig, T, 5..=5);
    connector.wait_for_log(&[T, "gap", "restore"]);
    connector.wait_for_log(&[T, "deleted 1 keys"]);
    connector.wait_caught_up(T);
    connector.stop();

    assert_eq!(ids(&rig.messages(T), "d"), [4]);
    assert_exact(&rig, T);
}

#[test]
fn a_running_connector_repairs_capture_that_is_turned_off_and_on() {
    let rig = Rig::start();
    create_filled(&rig, OTHER, "net", 1..=1);
    let config = filled(&rig, "net", 1..=3).with("on_gap", "resync");
    let mut connector = rig.run(&config.table(OTHER));
    connector.wait_caught_up(T);

    rig.sql.disable_capture(T);
    connector.wait_for_log(&["ERROR", T]);
    change_unseen(&rig);
    capture(&rig, T, "net");
    connector.wait_for_log(&[T, "deleted 1 keys"]);
    connector.stop();

    assert_exact(&rig, T);
}

in_modes!(maintenance_is_no_gap: net, change_tracking);
fn maintenance_is_no_gap(mode: &str) {
    let rig = Rig::start();
    let config = filled(&rig, mode, 1..=1).with("on_gap", "resync");
    let mut connector = rig.run(&config);
    connector.wait_caught_up(T);

    for (id, (away, back)) in (2..).zip([("OFFLINE", "ONLINE"), ("SINGLE_USER", "MULTI_USER")]) {
        rig.sql.exec("USE master");
        rig.sql
            .set_database(&format!("{away} WITH ROLLBACK IMMEDIATE"));
        rig.sql
            .set_database(&format!("{back} WITH ROLLBACK IMMEDIATE"));
        rig.sql.reconnect();
        rig.sql.back_up();
        insert(&rig, T, id..=id);
        connector.wait_caught_up(T);
    }

    assert_eq!(connector.stop().log_lines(&["gap"]), [""; 0]);
    assert_eq!(ids(&rig.messages(T), "r"), [1]);
    assert_exact(&rig, T);
}

#[test]
fn a_read_only_copy_is_loaded_and_judged_by_its_metadata_alone() {
    let rig = Rig::start();
    let config = filled(&rig, "net", 1..=3);
    rig.sql.stop_capture();
    rig.sql.set_database("READ_ONLY WITH ROLLBACK IMMEDIATE");

    command(&rig, &config, "run --once");
    command(&rig, &config, "run --once");

    assert_exact(&rig, T);
}

mod standin {
    use rowtide_rig::standin::{Action, Fault, Trigger};

    use super::*;

    const EXPIRY: Gap = Gap {
        mode: TRACKING,
        cause: "cleanup",
        open: |rig, _| {
            change_unseen(rig);
            let database = &rig.server.login.database;
            rig.standin().expire_change_tracking(database).unwrap();
        },
    };

    gaps!(an_expired_version: EXPIRY);

    in_modes!(a_restore_shows_by_its_position_where_the_fork_is_hidden: net, change_tracking);
    fn a_restore_shows_by_its_position_where_the_fork_is_hidden(mode: &str) {
        const NO_PERMISSION: u32 = 229;

        let rig = Rig::start();
        rig.standin().inject(Fault {
            on: Trigger::Read {
                object: "sys.database_recovery_status".into(),
                application: None,
            },
            after_rows: None,
            action: Action::Error(NO_PERMISSION),
            times: u32::MAX,
        });
        let config = filled(&rig, mode, 1..=3);
        rig.run_once(&config);
        rig.sql.back_up();
        (4..=20).for_each(|id| insert(&rig, T, id..=id));
        rig.run_once(&config);
        assert_exact(&rig, T);

        rig.sql.restore();

        let stopped = rig.try_run_once(&config).expect_code(1);
        stopped.expect_log(&[T, "gap", "went back"]);
    }
}

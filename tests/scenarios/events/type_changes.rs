//! Changes of type that the registry accepts, though consumers would misread older events.

use rowtide_rig::registry::Level;
use rowtide_rig::{Config, Rig};

use crate::support::{T, TRACKING, assert_mentions, capture, command};

/// [`T`] with one published row.
struct Table {
    rig: Rig,
    config: Config,
    subject: String,
}

impl Table {
    fn new(mode: &str, format: &str) -> Self {
        let rig = Rig::start();
        rig.sql.exec(
            "CREATE TABLE dbo.t (id int PRIMARY KEY, pay decimal(10,2), day date, at datetime2(3), \
             n int); INSERT INTO dbo.t VALUES (1, 5200, '2024-02-29', '2024-02-29', 1)",
        );
        capture(&rig, T, mode);
        let config = rig.config().set("kafka.format", format).table(T);
        let config = config.with("mode", mode);
        rig.run_once(&config);
        let subject = format!("{}-value", rig.topic(T));
        Self {
            rig,
            config,
            subject,
        }
    }

    /// Changes a column's type, and adds a row.
    fn retype(&self, column: &str) {
        self.alter(&format!("ALTER COLUMN {column}"));
    }

    fn alter(&self, change: &str) {
        self.rig.sql.exec(format!("ALTER TABLE dbo.t {change}"));
        self.rig
            .sql
            .exec("INSERT INTO dbo.t (id) SELECT MAX(id) + 1 FROM dbo.t");
    }

    #[track_caller]
    fn assert_stops(&self, words: &[&str]) {
        let (rig, subject) = (&self.rig, &self.subject);
        let published = || (rig.messages(T).len(), rig.registry.versions(subject).len());
        let before = published();
        let stopped = rig.try_run_once(&self.config).expect_code(1);
        stopped.expect_log(&[&[T, subject], words].concat());
        assert_eq!(published(), before);
    }

    /// Tells the table to go on, and asserts that once is enough.
    #[track_caller]
    fn allow(&self) {
        self.rig.registry.set_level(&self.subject, Level::None);
        self.rig.run_once(&self.config);
        self.rig.registry.set_level(&self.subject, Level::Backward);
        self.rig.sql.exec("UPDATE dbo.t SET id = id + 1");
        self.rig.run_once(&self.config);
    }
}

#[test]
fn another_scale_stops_the_table_until_its_own_subject_allows_it() {
    let table = Table::new("net", "envelope");
    let (rig, config) = (&table.rig, &table.config);
    table.retype("pay decimal(11,2)");
    rig.run_once(config);
    table.retype("pay decimal(13,4)");
    rig.registry.set_global_level(Level::None);

    let words = [
        "column pay",
        "decimal(11,2)",
        "decimal(13,4)",
        "NONE",
        "`topic`",
        "rowtide resync",
    ];
    table.assert_stops(&words);
    assert_mentions(rig.exec(config, &["check"]).expect_code(1).stdout, &words);
    table.allow();

    // The subject already has this schema.
    table.retype("pay decimal(11,2)");
    table.assert_stops(&["from decimal(13,4) to decimal(11,2)"]);
    table.allow();
    let requests = rig.registry.requests();
    rig.run_once(config);
    assert!(
        rig.registry.requests() - requests <= 3,
        "one to connect, and one for each subject"
    );

    table.retype("pay decimal(13,4)");
    table.assert_stops(&["from decimal(11,2) to decimal(13,4)"]);
}

#[test]
fn older_versions_count_until_the_table_has_a_new_topic() {
    let mut table = Table::new(TRACKING, "flat");
    table.alter("DROP COLUMN day, pay");
    table.retype("n bigint");
    table.rig.run_once(&table.config);

    table.alter("ADD day datetime2(0), pay decimal(12,4)");
    table.assert_stops(&["column pay", "column day", "from date to datetime2(0)"]);
    table.allow();
    table.alter("ADD other int");
    table.rig.run_once(&table.config);

    table.config = table.config.set("kafka.time_types", "millis");
    table.assert_stops(&[
        "column at",
        "local-timestamp-micros",
        "as timestamp-millis",
        "time_types",
    ]);
    let moved = table.config.with("topic", "{name}.moved");
    command(&table.rig, &moved, "resync dbo.t");
    table.rig.run_once(&moved);
    command(&table.rig, &moved, "verify");
}

#[test]
fn debeziums_types_are_judged_by_their_connect_names_and_scales() {
    let table = Table::new("all-with-old", "debezium");
    table.retype("at datetime2(6)");
    table.retype("pay decimal(12,4)");

    table.assert_stops(&[
        "column at",
        "time.Timestamp",
        "time.MicroTimestamp",
        "decimal(10,2)",
    ]);
    table.allow();
}

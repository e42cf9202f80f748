//! `cargo xtask demo`: the main job, from a table's changes to decoded events.

use std::env;

use anyhow::{Result, ensure};
use rowtide_rig::kafka::BROKER_VARIABLE;
use rowtide_rig::sql::SERVER_VARIABLE;
use rowtide_rig::{Connector, Message, Rig, assert_no_repeats};
use serde_json::Value;

use crate::child::{self, cargo};

const TABLE: &str = "dbo.Emp";
const COLUMNS: &str =
    "id int PRIMARY KEY, name nvarchar(50) NOT NULL, salary decimal(9, 2), hired date";

pub fn run() -> Result<()> {
    for variable in [SERVER_VARIABLE, BROKER_VARIABLE] {
        ensure!(
            env::var_os(variable).is_none(),
            "the demo runs on stand-ins: unset {variable}"
        );
    }
    child::run(cargo("build").args(["--quiet", "--bin", "rowtide"]))?;

    println!("This runs the real rowtide binary. Its servers are stand-ins: a test double for");
    println!("SQL Server, librdkafka's mock cluster for Kafka, and an in-process Schema Registry.");
    let rig = Rig::start();
    let mut demo = Demo {
        rig: &rig,
        shown: Vec::new(),
    };

    println!("\n== Create {TABLE}, turn capture on, and start `rowtide run`");
    println!("SQL> CREATE TABLE {TABLE} ({COLUMNS})");
    rig.sql.create_captured(TABLE, COLUMNS);
    let config = rig.config().stream(TABLE);
    let mut connector = rig.run(&config);
    connector.wait_started(TABLE);
    println!(
        "Events of topic {}, decoded from Avro, follow each statement.",
        rig.topic(TABLE)
    );

    demo.change(
        &mut connector,
        "INSERT INTO dbo.Emp VALUES (1, N'Employee 1', 50000, '2020-01-15'), \
         (2, N'Employee 2', 60000, '2021-06-01'), (3, N'Employee 3', 70000, '2023-11-20')",
        &["c", "c", "c"],
    )?;
    demo.change(
        &mut connector,
        "UPDATE dbo.Emp SET salary = salary + 2500.50 WHERE id < 3",
        &["u", "u"],
    )?;
    demo.change(
        &mut connector,
        "DELETE FROM dbo.Emp WHERE id = 3",
        &["d", "tombstone"],
    )?;

    println!("\n== Stop rowtide with SIGTERM and start it again");
    connector.stop();
    let mut connector = rig.run(&config);
    demo.change(
        &mut connector,
        "UPDATE dbo.Emp SET name = N'Employee 1, renamed' WHERE id = 1",
        &["u"],
    )?;
    connector.stop();

    let messages = rig.messages(TABLE);
    ensure!(
        messages.len() == demo.shown.len(),
        "the topic holds more than was shown: {messages:#?}"
    );
    assert_no_repeats(&messages);
    rig.assert_replays(TABLE);
    println!(
        "\nThe restart repeated nothing, and replaying the {} records gives the table.",
        messages.len()
    );
    Ok(())
}

struct Demo<'a> {
    rig: &'a Rig,
    shown: Vec<Message>,
}

impl Demo<'_> {
    /// Runs a statement, and prints and checks the records that it adds to the topic.
    fn change(
        &mut self,
        connector: &mut Connector<'_>,
        statement: &str,
        expected: &[&str],
    ) -> Result<()> {
        println!("\nSQL> {statement}");
        self.rig.sql.exec(statement);
        connector.wait_caught_up(TABLE);

        let mut new = self.rig.messages(TABLE);
        new.retain(|message| {
            self.shown
                .iter()
                .all(|shown| shown.record != message.record)
        });
        new.sort_by_key(|message| message.key["id"].as_i64());
        for message in &new {
            let row = [message.after(), message.before()]
                .into_iter()
                .find(|row| !row.is_null());
            let line = format!(
                "  {:<9} {} {}",
                message.op(),
                message.key,
                row.map(Value::to_string).unwrap_or_default()
            );
            println!("{}", line.trim_end());
        }
        ensure!(
            new.iter().map(Message::op).eq(expected.iter().copied()),
            "expected the operations {expected:?}"
        );
        self.shown.extend(new);
        Ok(())
    }
}

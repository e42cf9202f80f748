//! `cargo xtask demo`: the main job, from tables and their changes to events and `verify`.

use std::env;

use anyhow::{Result, ensure};
use rowtide_rig::kafka::BROKER_VARIABLE;
use rowtide_rig::sql::SERVER_VARIABLE;
use rowtide_rig::{Config, Connector, Message, Rig, assert_no_repeats};
use serde_json::Value;

use crate::child::{self, build_rowtide};

const EMP: &str = "dbo.Emp";
const DEPT: &str = "dbo.Dept";
const SET_UP: [&str; 4] = [
    "CREATE TABLE dbo.Emp (id int PRIMARY KEY, name nvarchar(50) NOT NULL, \
     salary decimal(9, 2), hired date)",
    "INSERT INTO dbo.Emp VALUES (1, N'Employee 1', 50000, '2020-01-15'), \
     (2, N'Employee 2', 60000, '2021-06-01')",
    "CREATE TABLE dbo.Dept (id int PRIMARY KEY, name nvarchar(50) NOT NULL)",
    "INSERT INTO dbo.Dept VALUES (1, N'Sales'), (2, N'Support')",
];

pub fn run() -> Result<()> {
    for variable in [SERVER_VARIABLE, BROKER_VARIABLE] {
        ensure!(
            env::var_os(variable).is_none(),
            "the demo runs on stand-ins: unset {variable}"
        );
    }
    child::run(&mut build_rowtide())?;

    println!("This runs the real rowtide binary. Its servers are stand-ins: a test double for");
    println!("SQL Server, librdkafka's mock cluster for Kafka, and an in-process Schema Registry.");
    let rig = Rig::start();

    println!("\n== Two tables with rows in them: {EMP} under CDC, {DEPT} under Change Tracking");
    for statement in SET_UP {
        println!("SQL> {statement}");
        rig.sql.exec(statement);
    }
    rig.sql.enable_capture(EMP, "@supports_net_changes = 1");
    rig.sql.wait_for_capture();
    rig.sql.enable_tracking(DEPT);
    let config = rig.config().table(EMP).table(DEPT);
    let config = config.with("mode", "change-tracking");
    let (mut emp, mut dept) = (Topic::of(&rig, EMP), Topic::of(&rig, DEPT));

    println!("\n== Start `rowtide run`. It loads both; the events are decoded from Avro");
    let mut connector = rig.run(&config);
    for topic in [&mut emp, &mut dept] {
        println!("\nTopic {}", rig.topic(topic.table));
        topic.print_new_records(&mut connector, &["r", "r"])?;
    }

    println!("\n== Changes to {EMP}, read through CDC");
    emp.change(
        &mut connector,
        "INSERT INTO dbo.Emp VALUES (3, N'Employee 3', 70000, '2023-11-20')",
        &["c"],
    )?;
    emp.change(
        &mut connector,
        "UPDATE dbo.Emp SET salary = salary + 2500.50 WHERE id < 3",
        &["u", "u"],
    )?;
    emp.change(
        &mut connector,
        "DELETE FROM dbo.Emp WHERE id = 3",
        &["d", "tombstone"],
    )?;

    println!("\n== Changes to {DEPT}, read through Change Tracking, which keeps no deleted values");
    dept.change(
        &mut connector,
        "INSERT INTO dbo.Dept VALUES (3, N'Legal')",
        &["c"],
    )?;
    dept.change(
        &mut connector,
        "UPDATE dbo.Dept SET name = N'Field sales' WHERE id = 1",
        &["u"],
    )?;
    dept.change(
        &mut connector,
        "DELETE FROM dbo.Dept WHERE id = 2",
        &["d", "tombstone"],
    )?;

    println!("\n== Stop rowtide with SIGTERM and start it again");
    connector.stop();
    let mut connector = rig.run(&config);
    emp.change(
        &mut connector,
        "UPDATE dbo.Emp SET name = N'Employee 1, renamed' WHERE id = 1",
        &["u"],
    )?;
    connector.stop();

    let records = emp.check()? + dept.check()?;
    println!(
        "\nThe restart repeated nothing, and replaying the {records} records gives both tables."
    );
    verify(&rig, &config)
}

fn verify(rig: &Rig, config: &Config) -> Result<()> {
    println!("\n== `rowtide verify` compares each topic with its table");
    let verified = rig.exec(config, &["verify"]);
    print!("{}", verified.stdout);
    let is_equal = |table| verified.stdout.contains(&format!("{table}: equal (2 rows"));
    ensure!(
        verified.code == Some(0) && is_equal(EMP) && is_equal(DEPT),
        "verify did not find both tables equal to their topics\n{verified}"
    );
    Ok(())
}

/// One table's topic, and what has been printed of it.
struct Topic<'a> {
    rig: &'a Rig,
    table: &'a str,
    shown: Vec<Message>,
}

impl<'a> Topic<'a> {
    fn of(rig: &'a Rig, table: &'a str) -> Self {
        let shown = Vec::new();
        Self { rig, table, shown }
    }

    /// Checks that the topic repeats nothing, and counts its records.
    fn check(&self) -> Result<usize> {
        let messages = self.rig.messages(self.table);
        ensure!(
            messages.len() == self.shown.len(),
            "the topic holds more than was shown: {messages:#?}"
        );
        assert_no_repeats(&messages);
        Ok(messages.len())
    }

    fn change(
        &mut self,
        connector: &mut Connector<'_>,
        statement: &str,
        expected: &[&str],
    ) -> Result<()> {
        println!("\nSQL> {statement}");
        self.rig.sql.exec(statement);
        self.print_new_records(connector, expected)
    }

    /// Prints the new records, and checks their operations and that the topic now gives the table.
    fn print_new_records(
        &mut self,
        connector: &mut Connector<'_>,
        expected: &[&str],
    ) -> Result<()> {
        connector.wait_caught_up(self.table);
        let mut new = self.rig.messages(self.table);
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
        self.rig.assert_replays(self.table);
        Ok(())
    }
}

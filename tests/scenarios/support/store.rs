//! The two state stores.

use rowtide_rig::kafka::View;
use rowtide_rig::sql::literal;
use rowtide_rig::{Config, Rig};

use super::modes::filled;
use super::tables::T;

/// Where the checkpoints and requests are kept.
#[derive(Clone, Copy)]
pub enum Store {
    Kafka,
    ControlTable,
}

impl Store {
    pub fn keeps(self, config: Config) -> Config {
        match self {
            Self::Kafka => config,
            Self::ControlTable => config
                .set("state.store", "sqlserver")
                .set("kafka.delivery", "at-least-once"),
        }
    }

    pub fn loaded(self, rig: &Rig) -> Config {
        let config = self.keeps(filled(rig, "net", 1..=3));
        rig.run_once(&config);
        config
    }

    /// Rewrites the stored checkpoint of [`T`].
    pub fn tamper(self, rig: &Rig, change: impl Fn(String) -> String) {
        let key = rig.checkpoint_key(T);
        match self {
            Self::Kafka => {
                let mut records = rig.kafka.records(&rig.state_topic(), View::Settled);
                records.retain(|record| record.key.as_deref() == Some(key.as_bytes()));
                let intact = String::from_utf8(records.pop().unwrap().value.unwrap()).unwrap();
                rig.kafka.produce(
                    &rig.state_topic(),
                    key.as_bytes(),
                    change(intact).as_bytes(),
                );
            }
            Self::ControlTable => {
                let row = format!("WHERE entry = {}", literal(&key));
                let intact = rig
                    .sql
                    .value(format!("SELECT state FROM dbo.rowtide_state {row}"));
                let changed = literal(&change(intact.as_str().unwrap().into()));
                rig.sql.exec(format!(
                    "UPDATE dbo.rowtide_state SET state = {changed} {row}"
                ));
            }
        }
    }
}

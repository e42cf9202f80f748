//! Debezium's stored offset, and the place in each table's changes that it stands for.
//!
//! Invariant: no change is skipped unless the offset proves that Debezium published it. Where an
//! offset fits two places, the earlier is taken.

use std::path::Path;

use rowtide_core::{Action, Error, Lsn, PinnedRange, Point, Result, Serial, Source, TableName};
use rowtide_sqlserver::inspect;
use serde_json::Value as Json;

use super::set::{History, effect};
use super::{Connector, Order};
use crate::config::{Config, TableConfig};
use crate::input::Input;
use crate::pipeline::splitter::columns::Projection;

#[derive(Debug, PartialEq)]
pub enum Offset {
    /// The snapshot did not finish.
    Loading,
    /// Every change up to this commit is published.
    After(Lsn),
    /// The last published change is these rows of this commit.
    Inside(Lsn, Serial),
}

/// Connect's name for the source of an offset.
#[derive(Clone)]
struct Partition {
    server: String,
    database: String,
}

impl Partition {
    fn of(config: &Config) -> Self {
        Self {
            server: config.kafka.debezium.options(&config.name).topic_prefix,
            database: config.source.database.clone(),
        }
    }

    fn is(&self, partition: &Json) -> bool {
        let database = partition["database"].as_str().map(str::to_lowercase);
        partition["server"] == *self.server && database == Some(self.database.to_lowercase())
    }

    fn missing(&self, place: &str) -> Error {
        Error::permanent(format!(
            "{place} has no offset for topic prefix {} and database {}. Check name or \
             kafka.debezium.topic_prefix, and source.database",
            self.server, self.database
        ))
    }
}

/// A converter may wrap its JSON in a schema.
fn payload(bytes: &[u8]) -> serde_json::Result<Json> {
    let mut json: Json = serde_json::from_slice(bytes)?;
    Ok(json.get_mut("payload").map(Json::take).unwrap_or(json))
}

impl Offset {
    /// The offset itself, or the answer of Connect's `GET /connectors/NAME/offsets`.
    pub fn from_file(config: &Config, path: &Path) -> Result<Self> {
        let place = path.display().to_string();
        let json = payload(Input::DEBEZIUM_OFFSET.read(path)?.as_bytes())
            .map_err(|error| Error::config(format!("{place} is not JSON: {error}")))?;
        let wanted = Partition::of(config);
        let offset = match json["offsets"].as_array() {
            None => &json,
            Some(entries) => {
                let entry = entries.iter().find(|entry| wanted.is(&entry["partition"]));
                &entry.ok_or_else(|| wanted.missing(&place))?["offset"]
            }
        };
        Self::parse(offset).map_err(|error| error.context(place))
    }

    pub async fn from_topic(
        config: &Config,
        connector: &Connector,
        topic: &str,
        chosen: Option<String>,
    ) -> Result<Self> {
        let (wanted, place) = (Partition::of(config), format!("topic {topic}"));
        let missing = match &chosen {
            Some(name) => wanted.missing(&format!("connector {name} in {place}")),
            None => wanted.missing(&place),
        };
        let owner = move |key: &[u8]| {
            let key = payload(key).ok().filter(|key| wanted.is(&key[1]))?;
            let name = key[0].as_str()?.to_owned();
            Some(name).filter(|name| chosen.as_ref().is_none_or(|chosen| chosen == name))
        };
        let found = connector.kafka.last_values(topic, owner).await?;
        if found.len() > 1 {
            return Err(Error::config(format!(
                "{place} has offsets of several connectors: {}. Name one with --debezium-connector",
                Vec::from_iter(found.into_keys()).join(", ")
            )));
        }
        let value = found.into_values().next().ok_or(missing)?;
        Self::parse(&payload(&value).unwrap_or_default()).map_err(|error| error.context(place))
    }

    fn parse(offset: &Json) -> Result<Self> {
        let invalid = |why: &str| {
            Error::config(format!(
                "this is not an offset of Debezium's SQL Server connector: {why}"
            ))
        };
        let lsn = |key: &str| match &offset[key] {
            Json::Null => Ok(None),
            Json::String(text) if text == "NULL" => Ok(None),
            Json::String(text) => text.parse::<Lsn>().map(Some),
            _ => Err(invalid(&format!("its {key} is not text"))),
        };
        let is_snapshot = !matches!(offset["snapshot"], Json::Null | Json::Bool(false));
        if is_snapshot && offset["snapshot_completed"] != true {
            return Ok(Self::Loading);
        }
        if offset.get("incremental_snapshot_collections").is_some() {
            tracing::warn!(
                "Debezium was in an incremental snapshot, which rowtide does not continue. Run \
                 `rowtide resync` on its tables once the connector runs"
            );
        }
        let commit = lsn("commit_lsn")?.ok_or_else(|| invalid("it has no commit_lsn"))?;
        let Some(change_lsn) = lsn("change_lsn")? else {
            // Debezium writes the key even when it is empty. Without it, a part may have been lost.
            offset
                .get("change_lsn")
                .ok_or_else(|| invalid("it has no change_lsn"))?;
            return Ok(Self::After(commit));
        };
        let rows = match &offset["event_serial_no"] {
            Json::Null => Some(0),
            number => number.as_u64().and_then(|rows| rows.try_into().ok()),
        };
        let rows = rows.ok_or_else(|| invalid("its event_serial_no is not a count"))?;
        Ok(Self::Inside(commit, Serial { change_lsn, rows }))
    }

    pub async fn order(
        &self,
        connector: &Connector,
        table: &TableName,
        entry: &TableConfig,
    ) -> Result<Order> {
        let order = |summary, action| Order {
            table: table.clone(),
            summary,
            action,
        };
        let (commit, last) = match *self {
            Self::After(commit) => (commit, None),
            Self::Inside(commit, last) => (commit, Some(last)),
            Self::Loading => {
                let summary = "state import: Debezium's snapshot did not finish, so load the table";
                return Ok(order(summary.into(), Action::Resync));
            }
        };
        let history = History::of(connector, table, entry).await?;
        let mut stream = history.stream_after(Point::Lsn(commit))?;
        let mut place = commit.to_string();
        if let Some(last) = last {
            // The server must still have the commit itself, or its rest could be gone unseen.
            let earlier = history.stream_after(Point::Lsn(commit.previous()))?;
            let capture = &earlier.origin.capture;
            let source = &connector.source;
            let projection =
                Projection::new(&source.describe(history.facts.table, capture).await?, entry)?;
            if let Some(resume) =
                inspect::resume_in_commit(source, &projection.read, capture, commit, last).await?
            {
                stream = earlier;
                stream.range = Some(PinnedRange {
                    to: Point::Lsn(commit),
                    resume: Some(resume),
                });
                place = format!("change {} of {commit}", last.change_lsn);
            }
        }
        // Debezium stores its offset some time after it publishes.
        stream.replay_through(history.newest);
        let summary = format!(
            "state import: move from {} to {place}, as Debezium's offset has it. {}",
            connector.position_text(table),
            effect(
                history.published(connector, table, &stream),
                stream.position
            ),
        );
        Ok(order(summary, Action::Move(Box::new(stream))))
    }
}

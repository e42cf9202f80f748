//! Finds what would stop a table's task as it starts, without writing anything.

use rowtide_core::topic::TopicReader;
use rowtide_core::warehouse::Warehouse;
use rowtide_core::{Error, Result};

use super::topics::{TopicFinder, does_not_exist};
use crate::config::warehouse::WarehouseTable;

/// Returns the warnings. The error is transient if the loader would wait, as it does for a topic
/// that the connector has yet to create. Without `warehouse`, only the topic is inspected.
pub async fn inspect_table(
    table: &WarehouseTable,
    finder: &TopicFinder,
    reader: &dyn TopicReader,
    warehouse: Option<&dyn Warehouse>,
) -> Result<Vec<String>> {
    let topic = finder.topic(table, reader).await?;
    let missing = || Error::transient(does_not_exist(&topic));
    reader.describe(&topic).await?.ok_or_else(missing)?;
    let row_schema = reader.schema(&topic).await?;
    match warehouse {
        Some(warehouse) => warehouse.check_table(&table.destination, &row_schema).await,
        None => Ok(Vec::new()),
    }
}

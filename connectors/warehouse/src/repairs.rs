//! The table through which `verify --repair` asks the loader for a reconcile.
//!
//! Invariant: a request is deleted only by its id, after a reconcile that began when it was there.
//! So one that is made during a reconcile gets a reconcile of its own.

use rowtide_core::{Result, TableName, Value};

use crate::column::text_field;
use crate::names::REPAIRS_TABLE;
use crate::server::{Dialect, Session, bigint, text};

pub async fn request(
    session: &mut dyn Session,
    dialect: &dyn Dialect,
    target: &TableName,
    id: i64,
) -> Result<()> {
    let table = TableName::new(&target.schema, REPAIRS_TABLE);
    let (name, p) = (dialect.table(&table), dialect.syntax().parameter);
    if session.table_id(&table).await?.is_none() {
        let text = dialect.declare(&text_field("", "nvarchar(128)"), false);
        let create = format!("CREATE TABLE {name} (target {text} PRIMARY KEY, id bigint NOT NULL)");
        session.execute(&create, &[]).await?;
    }
    let parameters = [Value::Text(target.table.clone()), Value::Long(id)];
    let delete = format!("DELETE FROM {name} WHERE target = {p}1");
    session.execute(&delete, &parameters[..1]).await?;
    let insert = format!("INSERT INTO {name} (target, id) VALUES ({p}1, {p}2)");
    session.execute(&insert, &parameters).await.map(drop)
}

pub async fn waiting(
    session: &mut dyn Session,
    dialect: &dyn Dialect,
    schema: &str,
) -> Result<Vec<(String, i64)>> {
    let table = TableName::new(schema, REPAIRS_TABLE);
    if session.table_id(&table).await?.is_none() {
        return Ok(Vec::new());
    }
    let query = format!("SELECT target, id FROM {}", dialect.table(&table));
    let request = |row: Vec<Value>| {
        let [target, id] = row.try_into().ok()?;
        text(target).zip(bigint(&id))
    };
    Ok(session
        .query(&query, &[])
        .await?
        .into_iter()
        .filter_map(request)
        .collect())
}

pub async fn finish(
    session: &mut dyn Session,
    dialect: &dyn Dialect,
    target: &TableName,
    id: i64,
) -> Result<()> {
    let name = dialect.table(&TableName::new(&target.schema, REPAIRS_TABLE));
    let p = dialect.syntax().parameter;
    let delete = format!("DELETE FROM {name} WHERE target = {p}1 AND id = {p}2");
    let parameters = [Value::Text(target.table.clone()), Value::Long(id)];
    session.execute(&delete, &parameters).await.map(drop)
}

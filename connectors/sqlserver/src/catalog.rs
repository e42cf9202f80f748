//! Reads the database's max positions, and which tables are captured from where.

use rowtide_core::{
    Capture, CaptureId, ExistingTables, Feed, Lsn, MaxPositions, Point, Result, TableFacts,
    TableName,
};

use crate::decode::{Cells, ServerTime};
use crate::pool::Pool;
use crate::statement::Statement;

const TABLES: &str = "\
SELECT s.name, t.name, t.object_id FROM sys.tables AS t \
JOIN sys.schemas AS s ON s.schema_id = t.schema_id WHERE t.is_ms_shipped = 0";

const INSTANCE_COLUMNS: &str = "\
c.capture_instance, c.create_date, c.start_lsn, c.supports_net_changes, \
CASE WHEN c.role_name IS NULL OR IS_MEMBER(c.role_name) = 1 OR IS_MEMBER(N'db_owner') = 1 \
THEN 1 ELSE 0 END, \
(SELECT COUNT(*) FROM cdc.ddl_history AS h \
WHERE h.object_id = c.object_id AND h.required_column_update = 1)";

pub async fn max_positions(pool: &Pool, feeds: &[Feed]) -> Result<MaxPositions> {
    let mut max_positions = MaxPositions::default();
    if feeds.is_empty() {
        return Ok(max_positions);
    }
    let function = |feed: &Feed| match feed {
        Feed::Cdc => "sys.fn_cdc_get_max_lsn()",
        Feed::Tracking => "CHANGE_TRACKING_CURRENT_VERSION()",
    };
    let functions: Vec<_> = feeds.iter().map(function).collect();
    let text = format!("SELECT {}", functions.join(", "));
    let mut row = pool.query_one(text.as_str()).await?;
    for feed in feeds {
        match feed {
            Feed::Cdc => max_positions.lsn = row.optional()?.filter(|lsn| *lsn != Lsn::ZERO),
            Feed::Tracking => max_positions.version = row.optional()?,
        }
    }
    pool.record_max_lsn(max_positions.lsn);
    Ok(max_positions)
}

pub async fn existing_tables(pool: &Pool) -> Result<ExistingTables> {
    let rows = pool.query(TABLES).await?;
    rows.into_iter()
        .map(|mut row| Ok((table_name(&mut row)?, row.get()?)))
        .collect()
}

pub async fn captured_tables(
    pool: &Pool,
    feed: Feed,
    object_id: Option<i32>,
) -> Result<Vec<TableFacts>> {
    let (columns, join, order) = match feed {
        Feed::Cdc => (
            INSTANCE_COLUMNS,
            "cdc.change_tables AS c ON c.source_object_id = t.object_id",
            "t.object_id, c.create_date, c.start_lsn",
        ),
        Feed::Tracking => (
            "c.begin_version, CHANGE_TRACKING_MIN_VALID_VERSION(t.object_id)",
            "sys.change_tracking_tables AS c ON c.object_id = t.object_id",
            "t.object_id",
        ),
    };
    let filter = object_id.map_or("", |_| " WHERE t.object_id = @P1");
    let text = format!(
        "SELECT s.name, t.name, t.object_id, t.modify_date, {columns} FROM sys.tables AS t \
         JOIN sys.schemas AS s ON s.schema_id = t.schema_id JOIN {join}{filter} ORDER BY {order}"
    );

    let mut tables: Vec<TableFacts> = Vec::new();
    let statement = Statement::new(&text, object_id);
    for mut row in pool.query(statement).await? {
        let table = TableFacts {
            name: table_name(&mut row)?,
            object_id: row.get()?,
            modified: row.get::<ServerTime>()?.text(),
            captures: vec![match feed {
                Feed::Cdc => instance(row)?,
                Feed::Tracking => tracking(row)?,
            }],
        };
        match tables.last_mut() {
            Some(last) if last.object_id == table.object_id => last.captures.extend(table.captures),
            _ => tables.push(table),
        }
    }
    Ok(tables)
}

pub fn table_name(row: &mut Cells) -> Result<TableName> {
    Ok(TableName::new(row.get::<String>()?, row.get::<String>()?))
}

fn instance(mut row: Cells) -> Result<Capture> {
    let id = CaptureId::Instance {
        name: row.get()?,
        created: row
            .optional::<ServerTime>()?
            .map(|at| at.text())
            .unwrap_or_default(),
    };
    // A start LSN of zero counts as unknown, because it would pass every retention check.
    let start = row.optional::<Lsn>()?.filter(|lsn| *lsn != Lsn::ZERO);
    Ok(Capture {
        id,
        min_position: start.map(|lsn| Point::Lsn(lsn.previous())),
        supports_net: row.optional()?.unwrap_or(false),
        is_readable: row.flag()?,
        retypes: row.get::<i32>()?.unsigned_abs(),
        columns: None,
    })
}

fn tracking(mut row: Cells) -> Result<Capture> {
    let begin_version = row.optional()?.unwrap_or(0);
    Ok(Capture {
        id: CaptureId::Tracking { begin_version },
        min_position: row.optional()?.map(Point::Version),
        supports_net: false,
        is_readable: true,
        retypes: 0,
        columns: None,
    })
}

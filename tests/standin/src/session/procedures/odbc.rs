//! The catalog procedures from which ODBC and JDBC drivers take their metadata.

use std::sync::Arc;

use super::procedure::{Arguments, Procedure};
use crate::catalog::{Column, Table};
use crate::context::Context;
use crate::error::Result;
use crate::session::results;
use crate::session::state::Session;
use crate::types::{Size, Type, Value, pattern};

const NULL: Value = Value::Null;
const TABLE: &str = "TABLE_QUALIFIER sysname?, TABLE_OWNER sysname?, TABLE_NAME sysname?";

pub static PROCEDURES: [Procedure; 4] = [
    Procedure {
        name: "sp_tables",
        parameters: "table_name nvarchar(384)?, table_owner nvarchar(384)?, \
            table_qualifier sysname?, table_type varchar(100)?",
        run: tables,
    },
    Procedure {
        name: "sp_columns_100",
        parameters: "table_name nvarchar(384), table_owner nvarchar(384)?, \
            table_qualifier sysname?, column_name nvarchar(384)?, NameScope int?, ODBCVer int?",
        run: columns,
    },
    Procedure {
        name: "sp_pkeys",
        parameters: "table_name sysname, table_owner sysname?, table_qualifier sysname?",
        run: primary_key,
    },
    Procedure {
        name: "sp_statistics_100",
        parameters: "table_name sysname, table_owner sysname?, table_qualifier sysname?, \
            index_name sysname?, is_unique char(1)?, accuracy char(1)?",
        run: indexes,
    },
];

/// Whether a name is the one that a parameter asks for.
type Wanted = fn(&Context, &str, &str) -> bool;

fn like(context: &Context, name: &str, wanted: &str) -> bool {
    pattern::matches(name, wanted, None, context.collation())
}

fn same(context: &Context, name: &str, wanted: &str) -> bool {
    context.collation().same_name(name, wanted)
}

/// The tables that the first three parameters name, by schema and name.
fn named_tables<'a>(
    context: &'a Context,
    arguments: &Arguments,
    is_wanted: Wanted,
) -> Result<Vec<&'a Arc<Table>>> {
    let database = arguments.text("table_qualifier");
    if database.is_some_and(|name| !context.database.is_named(name)) {
        bail!(
            15250,
            "The database name component of the object qualifier must be the name of the current database."
        );
    }
    let fits = |parameter, name| {
        let wanted = arguments.text(parameter);
        wanted.is_none_or(|wanted| is_wanted(context, name, wanted))
    };
    let mut tables: Vec<_> = context
        .visible_tables()
        .filter(|table| fits("table_owner", context.schema_name(table)))
        .filter(|table| fits("table_name", &table.name))
        .collect();
    tables.sort_by_key(|table| (context.schema_name(table), &table.name));
    Ok(tables)
}

/// The columns of [`TABLE`], and then `rest`.
fn described(context: &Context, table: &Table, rest: Vec<Value>) -> Vec<Value> {
    let name = row![
        &context.database.name,
        context.schema_name(table),
        &table.name
    ];
    [name, rest].concat()
}

fn tables(session: &mut Session, arguments: &Arguments) -> Result<()> {
    const COLUMNS: &str = "TABLE_TYPE varchar(32)?, REMARKS varchar(254)?";
    let context = session.context()?;
    let kinds = arguments.text("table_type");
    let rows = named_tables(&context, arguments, like)?
        .into_iter()
        .filter(|_| kinds.is_none_or(|kinds| kinds.contains("'TABLE'")))
        .map(|table| described(&context, table, row!["TABLE", NULL]));
    results::send_rows(
        session,
        "sp_tables",
        &format!("{TABLE}, {COLUMNS}"),
        rows.collect(),
    )
}

fn primary_key(session: &mut Session, arguments: &Arguments) -> Result<()> {
    const COLUMNS: &str = "COLUMN_NAME sysname?, KEY_SEQ smallint?, PK_NAME sysname?";
    let (context, mut rows) = (session.context()?, Vec::new());
    for table in named_tables(&context, arguments, same)? {
        let key = table.primary_key().map(|index| &index.name);
        for (column, ordinal) in table.primary_key_columns().into_iter().zip(1..) {
            rows.push(described(&context, table, row![&column.name, ordinal, key]));
        }
    }
    results::send_rows(session, "sp_pkeys", &format!("{TABLE}, {COLUMNS}"), rows)
}

/// A row for the table itself, then one for each key column of each index. No sizes are given.
fn indexes(session: &mut Session, arguments: &Arguments) -> Result<()> {
    const COLUMNS: &str = "NON_UNIQUE smallint?, INDEX_QUALIFIER sysname?, INDEX_NAME sysname?, \
        TYPE smallint?, SEQ_IN_INDEX smallint?, COLUMN_NAME sysname?, COLLATION char(1)?, \
        CARDINALITY int?, PAGES int?, FILTER_CONDITION varchar(128)?";
    let (context, mut rows) = (session.context()?, Vec::new());
    let only_unique = arguments.text("is_unique") == Some("Y");
    let wanted = arguments.text("index_name").unwrap_or("%");
    for table in named_tables(&context, arguments, same)? {
        let whole = [row![NULL, NULL, NULL, 0], vec![NULL; 6]].concat();
        rows.push(described(&context, table, whole));
        let mut indexes: Vec<_> = table.indexes.iter().collect();
        indexes.retain(|index| {
            (index.is_unique() || !only_unique) && like(&context, &index.name, wanted)
        });
        indexes.sort_by_key(|index| (!index.is_unique(), index.id != 1, &index.name));
        for index in indexes {
            let kind = if index.id == 1 { 1 } else { 3 };
            for (place, at) in table.key_positions(index).into_iter().enumerate() {
                let order = if index.keys[place].1 { "D" } else { "A" };
                let owner = row![!index.is_unique(), &table.name, &index.name, kind];
                let member = row![place + 1, &table.columns[at].name, order, NULL, NULL, NULL];
                rows.push(described(&context, table, [owner, member].concat()));
            }
        }
    }
    results::send_rows(
        session,
        "sp_statistics_100",
        &format!("{TABLE}, {COLUMNS}"),
        rows,
    )
}

fn columns(session: &mut Session, arguments: &Arguments) -> Result<()> {
    const COLUMNS: &str = "COLUMN_NAME sysname?, DATA_TYPE smallint?, TYPE_NAME sysname?, \
        PRECISION int?, LENGTH int?, SCALE smallint?, RADIX smallint?, NULLABLE smallint?, \
        REMARKS varchar(254)?, COLUMN_DEF nvarchar(4000)?, SQL_DATA_TYPE smallint?, \
        SQL_DATETIME_SUB smallint?, CHAR_OCTET_LENGTH int?, ORDINAL_POSITION int?, \
        IS_NULLABLE varchar(254)?, SS_IS_SPARSE smallint?, SS_IS_COLUMN_SET smallint?, \
        SS_IS_COMPUTED smallint?, SS_IS_IDENTITY smallint?, SS_UDT_CATALOG_NAME sysname?, \
        SS_UDT_SCHEMA_NAME sysname?, SS_UDT_ASSEMBLY_TYPE_NAME nvarchar(max)?, \
        SS_XML_SCHEMACOLLECTION_CATALOG_NAME sysname?, \
        SS_XML_SCHEMACOLLECTION_SCHEMA_NAME sysname?, SS_XML_SCHEMACOLLECTION_NAME sysname?, \
        SS_DATA_TYPE tinyint?";
    if arguments.number("ODBCVer") != Some(3) {
        unsupported!("the type codes of ODBC 2");
    }
    let (context, mut rows) = (session.context()?, Vec::new());
    let wanted = arguments.text("column_name").unwrap_or("%");
    for table in named_tables(&context, arguments, like)? {
        for (column, ordinal) in table.columns.iter().zip(1..) {
            if like(&context, &column.name, wanted) {
                rows.push(described(
                    &context,
                    table,
                    column_row(&context, table, column, ordinal),
                ));
            }
        }
    }
    results::send_rows(
        session,
        "sp_columns_100",
        &format!("{TABLE}, {COLUMNS}"),
        rows,
    )
}

/// The radix, the subtypes and the `SS_` names, which no test's client reads, are left NULL.
fn column_row(context: &Context, table: &Table, column: &Column, ordinal: i32) -> Vec<Value> {
    let (ty, facts) = (column.ty, column.ty.facts());
    let precision = match ty.size() {
        Some(Size::Fixed(length) | Size::Var(length)) => length.into(),
        Some(Size::Legacy) if facts.name == "ntext" => i64::from(i32::MAX / 2),
        Some(Size::Legacy) => i32::MAX.into(),
        _ if ty == Type::Guid => 36,
        _ if facts.precision == 0 => facts.max_length.max(0),
        _ => facts.precision,
    };
    let has_scale = ty.is_temporal() || (ty.is_number() && ty != Type::Bit && !ty.is_float());
    let (code, length) = (type_code(facts.name), facts.max_length.max(0));
    let default = context.rights.default_text(table, column);
    let is_nullable = if column.nullable { "YES" } else { "NO" };
    [
        row![
            &column.name,
            code,
            type_name(context, column),
            precision,
            length
        ],
        row![
            has_scale.then_some(facts.scale),
            NULL,
            column.nullable,
            NULL
        ],
        row![default, code, NULL, ty.size().map(|_| length), ordinal],
        row![is_nullable, column.sparse, false],
        row![column.computed.is_some(), column.identity.is_some()],
        vec![NULL; 7],
    ]
    .concat()
}

fn type_name(context: &Context, column: &Column) -> String {
    let mut aliases = context.catalog().aliases.iter();
    match (
        aliases.find(|alias| Some(alias.id) == column.alias),
        column.ty,
    ) {
        (Some(alias), _) => alias.name.clone(),
        (None, ty) if column.identity.is_none() => ty.name().into(),
        (None, ty @ Type::Decimal { .. }) => format!("{}() identity", ty.name()),
        (None, ty) => format!("{} identity", ty.name()),
    }
}

/// ODBC 3's `SQL_…` codes, and SQL Server's own from -150 down.
fn type_code(name: &str) -> i32 {
    match name {
        "char" => 1,
        "numeric" => 2,
        "decimal" | "money" | "smallmoney" => 3,
        "int" => 4,
        "smallint" => 5,
        "float" => 6,
        "real" => 7,
        "varchar" | "json" => 12,
        "date" => 91,
        "datetime" | "datetime2" | "smalldatetime" => 93,
        "text" => -1,
        "binary" | "timestamp" => -2,
        "varbinary" => -3,
        "image" => -4,
        "bigint" => -5,
        "tinyint" => -6,
        "bit" => -7,
        "nchar" => -8,
        "nvarchar" => -9,
        "ntext" => -10,
        "uniqueidentifier" => -11,
        "sql_variant" => -150,
        "xml" => -152,
        "time" => -154,
        "datetimeoffset" => -155,
        _ => -151,
    }
}
